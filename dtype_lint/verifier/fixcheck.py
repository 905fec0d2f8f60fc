"""`--fix --verify`: run the models in the fixed files before and after, and undo what got worse."""

from collections.abc import Sequence
from typing import NamedTuple


class Change(NamedTuple):
    """A file that has been fixed. `after` is already on disk."""

    path: str
    before: bytes
    after: bytes
    unsafe: bool


class Outcome(NamedTuple):
    """The paths whose fixes were undone, and whether any model fails as the files now stand."""

    undone: list[str]
    failed: bool


def check_fixes(
    changes: Sequence[Change], targets: Sequence[str] = (), dtypes: Sequence[str] = ("float16",)
) -> Outcome:
    """Verify the models in `changes`, and `targets`. Prints a line for each on standard error."""
    raise NotImplementedError
