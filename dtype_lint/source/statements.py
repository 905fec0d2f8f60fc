"""Find the statements at a place in a tree."""

import ast
from bisect import bisect_left
from collections.abc import Iterator

BLOCKS = ("body", "handlers", "orelse", "finalbody")
Position = tuple[int, float]  # A line, and an offset in it.


def statements_in(
    parent: ast.AST, start: Position, end: Position
) -> Iterator[tuple[ast.AST, ast.AST | None]]:
    """Yield a node's own statements and handlers that touch a range, each with the one before."""
    blocks = [getattr(parent, name, []) for name in BLOCKS]
    for block in blocks + [case.body for case in getattr(parent, "cases", ())]:
        index = bisect_left(block, start, key=lambda node: (node.end_lineno, node.end_col_offset))
        while index < len(block) and (block[index].lineno, block[index].col_offset) <= end:
            yield block[index], block[index - 1] if index else None
            index += 1
