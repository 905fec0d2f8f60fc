"""How a statement is reached: by which calls, and under which `if` tests."""

import ast
from collections.abc import Iterator

from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.outlines import walk

_BLOCKS = frozenset(ast.stmt.__subclasses__())
_CHOICES = (
    ast.IfExp, ast.BoolOp, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp,
)  # fmt: skip


def call_stack(site: Site) -> list[Site]:
    """Return a site and its callers, innermost first."""
    sites = [site]
    while sites[-1].frame.caller is not None:
        sites.append(sites[-1].frame.caller)
    return sites


def _enclosing(site: Site) -> Iterator[tuple[ast.AST, bool]]:
    """Yield the statements around a site, outermost first, and whether it is in their `else`."""
    line = getattr(site.statement, "lineno", 0)
    block = getattr(site.frame.node, "body", [])
    while isinstance(block, list):
        node = next((each for each in block if each.lineno <= line <= each.end_lineno), None)
        if node is None or node is site.statement:
            break
        in_else = bool(getattr(node, "orelse", None)) and line >= node.orelse[0].lineno
        yield node, in_else
        block = getattr(node, "orelse" if in_else else "body", None)


def conditions(site: Site) -> dict[str, bool]:
    """Return the tests of the `if` statements around a site, and whether each was true."""
    found: dict[str, bool] = {}
    for node, in_else in _enclosing(site):
        if isinstance(node, ast.If):
            test, taken = node.test, not in_else
            while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
                test, taken = test.operand, not taken
            found[ast.dump(test)] = taken
    return found


def nearest_test(site: Site) -> ast.expr | None:
    """Return the test of the innermost `if` whose own body holds a site."""
    tests = [n.test for n, in_else in _enclosing(site) if isinstance(n, ast.If) and not in_else]
    return tests[-1] if tests else None


def loops(site: Site) -> list[ast.For | ast.While]:
    return [node for node, _ in _enclosing(site) if isinstance(node, ast.For | ast.While)]


def around(site: Site) -> set[tuple[ast.AST, bool]]:
    """Return the blocks around a site that a run may skip."""
    return {pair for pair in _enclosing(site) if not isinstance(pair[0], ast.With)}


def is_caught(site: Site) -> bool:
    return any(isinstance(node, ast.Try) and node.handlers for node, _ in _enclosing(site))


def is_optional(node: ast.AST, statement: ast.AST) -> bool:
    """Tell whether a statement may run without one of its expressions, or repeat it."""
    choices = (each for each in walk(statement, _BLOCKS) if isinstance(each, _CHOICES))
    return any(each is not node and node in walk(each) for each in choices)
