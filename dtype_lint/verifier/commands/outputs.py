"""The float32 values of what a command read, kept to tell whether an edit has changed them.

The command may run in another environment, so ours need not have NumPy.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dtype_lint.runtime.jobs import Float32Change

MOST_KEPT, SAMPLE = 64, 256
_MASKED = -1e4


class Output(NamedTuple):
    shape: list[int]
    values: list[float]


def change(
    after: Sequence[Output], before: Sequence[Output], tolerance: float
) -> Float32Change | None:
    """Return None if nothing can be compared. An edit may add or drop some outputs."""
    errors, rest = [], iter(after)
    for shape, values in before:
        if new := next((each for each in rest if each.shape == shape), None):
            pairs = [e for e in zip(new.values, values, strict=True) if _MASKED <= e[1] < math.inf]
            size = math.hypot(*(wanted for _, wanted in pairs))
            errors.append(math.hypot(*(got - wanted for got, wanted in pairs)) / (size or 1))
    if not errors:
        return None
    if not all(each <= tolerance for each in errors):
        return "changed"
    return "rounding" if any(errors) else "identical"
