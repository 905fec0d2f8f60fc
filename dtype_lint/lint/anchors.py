"""Say where a finding is by its function and its statement, and not by its line."""

import ast
import copy

from dtype_lint.model.findings import Anchor
from dtype_lint.source.statements import BLOCKS, statements_in

_LONGEST_STATEMENT = 400
_LONGEST_NEIGHBOUR = 40


def anchor_at(tree: ast.Module, line: int, offset: int) -> Anchor:
    node: ast.AST = tree
    names, before = [], None
    while found := next(statements_in(node, (line, offset), (line, offset)), None):
        node, before = found
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.append(node.name)
    after = one_line(before)[:_LONGEST_NEIGHBOUR] if before else ""
    return Anchor(".".join(names), "" if node is tree else one_line(node), after)


def one_line(statement: ast.AST) -> str:
    """Spell a statement without its body, however it was formatted."""
    header = copy.copy(statement)
    for block in (*BLOCKS, "cases", "decorator_list"):
        if hasattr(header, block):
            setattr(header, block, [])
    try:
        return " ".join(ast.unparse(header).split())[:_LONGEST_STATEMENT]
    except (RecursionError, ValueError):  # It is very deep, or holds a very long integer.
        return type(statement).__name__
