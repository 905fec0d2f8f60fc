"""What a check reports."""

from typing import Literal, NamedTuple

from dtype_lint.model.edits import Fix

Level = Literal["error", "warning", "note"]


class Related(NamedTuple):
    """Another end of a finding's data flow."""

    path: str
    line: int
    message: str
    cell: int | None = None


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
    cell: int | None = None
