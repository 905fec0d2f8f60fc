"""What a check reports."""

from typing import Literal, NamedTuple

from dtype_lint.model.intents import Fix

Level = Literal["error", "warning", "note"]


class Related(NamedTuple):
    """Another end of a finding's data flow."""

    path: str
    line: int
    message: str
    cell: int | None = None


class Anchor(NamedTuple):
    """Where a finding is, in terms that outlast formatting and edits elsewhere."""

    scope: str = ""  # The classes and functions around it, with dots between.
    statement: str = ""  # On one line, without its comments or its body.
    after: str = ""  # How the statement before it begins.


class Finding(NamedTuple):
    """One hazard. Lines and columns start at 1 and count characters; the end is exclusive."""

    code: str
    level: Level
    message: str
    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    related: tuple[Related, ...] = ()
    fix: Fix | None = None
    assumptions: tuple[str, ...] = ()  # The guesses from names that it rests on.
    anchor: Anchor = Anchor()
