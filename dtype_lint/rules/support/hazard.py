"""What a rule yields."""

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dtype_lint.analysis import queries
from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.values import Evidence, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.model.findings import Level, Related
from dtype_lint.model.halves import BFLOAT16, BOTH, FLOAT16, Halves
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support.rewrite import Attempt

LEVELS: tuple[Level, ...] = ("note", "warning", "error")
_MOST_GUESSES = 2


class Rule(NamedTuple):
    """Each rule's module has one, as `RULE`. The module's name is the rule's."""

    code: str
    level: Level
    summary: str
    mode: Mode | None = None  # For a hazard that only one mode has.


class Hazard(NamedTuple):
    """`about` gives the place, the half types and the evidence, where nothing else does."""

    about: Value | None
    message: str
    related: tuple[Related, ...] = ()
    attempt: Attempt | None = None
    only: Halves = BOTH
    at: ast.AST | None = None
    at_most: Level | None = None  # For a milder case than the rule's usual one.
    evidence: Evidence | None = None
    guesses: tuple[str, ...] = ()
    mode: Mode | None = None  # If the code says which.

    @property
    def node(self) -> ast.AST:
        if self.at is not None:
            return self.at
        assert self.about is not None
        return self.about.node

    @property
    def halves(self) -> Halves:
        return self.only & self.about.halves if self.about else self.only

    def assumptions(self) -> tuple[str, ...]:
        return self.guesses + (guesses_behind(self.about) if self.about else ())


Check = Callable[[Graph], Iterator[Hazard]]


def guesses_behind(value: Value) -> tuple[str, ...]:
    """Return the guesses from names that a value rests on. That a layer gets half is none."""
    found: dict[str, None] = {}
    queue = [value]
    for each in queue:
        if each.guess and (each.evidence < Evidence.EXPECTED or each.has(Trait.GIVEN_MASK)):
            is_doubted = each.site.frame.evidence is Evidence.DOUBTFUL
            found[each.site.frame.doubt if is_doubted else each.guess] = None
        operands = queries.operands(each)
        sources = [s for s in each.inputs if s in operands or s.has(Trait.GIVEN_MASK)]
        queue += [source for source in sources if source not in queue][: 40 - len(queue)]
    return tuple(filter(None, found))[:_MOST_GUESSES]


def place(node: ast.AST, site: Site, message: str) -> Related:
    return Related(site.frame.module.path, getattr(node, "lineno", 1), message)


def related(value: Value, message: str) -> Related:
    return place(value.node, value.site, message)


def half_names(halves: Halves) -> str:
    return {FLOAT16: "float16", BFLOAT16: "bfloat16", BOTH: "half precision"}.get(halves, "")


def quoted(node: ast.AST, otherwise: str = "this value") -> str:
    """Return an expression for a message, if it is short."""
    short = getattr(node, "lineno", 0) == getattr(node, "end_lineno", -1)
    if not short or getattr(node, "end_col_offset", 0) - getattr(node, "col_offset", 0) > 40:
        return otherwise
    return f"`{ast.unparse(node.value if isinstance(node, ast.Starred) else node)}`"
