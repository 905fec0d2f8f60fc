"""What a rule yields."""

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dtype_lint.analysis.frames import Flow, Site
from dtype_lint.analysis.values import ASSUMED, DOUBTFUL, HALF, Value
from dtype_lint.frameworks.api import BFLOAT16, BOTH, FLOAT16
from dtype_lint.model.edits import Fix
from dtype_lint.model.findings import Level, Related


class Hazard(NamedTuple):
    node: ast.AST
    level: Level
    message: str
    halves: int  # the half types in which it goes wrong
    related: tuple[Related, ...] = ()
    fix: Fix | None = None


Rule = Callable[[Flow], Iterator[Hazard]]


def place(node: ast.AST, site: Site, message: str) -> Related:
    return Related(site.frame.module.path, getattr(node, "lineno", 1), message)


def related(value: Value, message: str) -> Related:
    return place(value.node, value.site, message)


def graded(level: Level, evidence: int) -> Level:
    """Lower a level where it is only assumed that the code runs in half precision."""
    if evidence == DOUBTFUL:
        return "note"
    return "warning" if evidence == ASSUMED and level == "error" else level


def half_ops(flow: Flow, *kinds: str) -> Iterator[Value]:
    """Yield this file's operations of some kinds that run in half precision during a call."""
    for kind in kinds:
        for value in flow.ops.get(kind, ()):
            if value.dtype == HALF and value.halves and value.runs_in_half():
                yield value


def half_names(halves: int) -> str:
    return {FLOAT16: "float16", BFLOAT16: "bfloat16", BOTH: "half precision"}.get(halves, "")


def quoted(node: ast.AST, otherwise: str = "this value") -> str:
    """Return an expression for a message, if it is short."""
    short = getattr(node, "lineno", 0) == getattr(node, "end_lineno", -1)
    if not short or getattr(node, "end_col_offset", 0) - getattr(node, "col_offset", 0) > 40:
        return otherwise
    return f"`{ast.unparse(node.value if isinstance(node, ast.Starred) else node)}`"
