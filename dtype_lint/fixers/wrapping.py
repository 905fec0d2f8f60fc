"""Lay out the statements that a fix changed. ruff places the line breaks and brackets.

It would also respell the rest of a statement, so every other byte is taken from the original.
"""

import ast
import io
import math
import re
import subprocess
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from textwrap import indent
from typing import NamedTuple

from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

from dtype_lint.model.edits import PRAGMA, Splice
from dtype_lint.source.python import SourceError, parse_text
from dtype_lint.source.statements import statements_in

_WIDEST, _DEEPEST = 320, 24  # That ruff accepts, for a line and for one indentation.
_HEADERS = (ast.If, ast.While, ast.With, ast.For)
_LAYOUT = ("(", ")", ",", "")
_SEPARATOR = "__dtype_lint__\n"


class Changed(NamedTuple):
    text: str
    tree: ast.Module
    lines: Iterable[int]


class _Token(NamedTuple):
    gap: str  # The white space before it.
    text: str


def rewrap(texts: Sequence[Changed], width: int, unit: str) -> list[list[Splice]]:
    """Return the splices for each text. `unit` is one level of indentation."""
    wanted = [list(_statements(each, width)) for each in texts]
    old = [statement.text for own in wanted for statement in own]
    new = iter(_formatted(old, width, unit) if old else ())
    return [
        [
            statement._replace(text=laid_out)
            for statement in own
            if _is_better(laid_out := _respelt(next(new), statement.text), statement.text, width)
        ]
        for own in wanted
    ]


def _is_better(new: str, old: str, width: int) -> bool:
    """A statement that fits gains no line: its author may not use a formatter."""
    fits = all(len(line) <= width for line in old.split("\n"))
    return new != old and not (fits and new.count("\n") > old.count("\n"))


def _statements(changed: Changed, width: int) -> Iterator[Splice]:
    """Yield those that are now too long, or that a formatter had spread over several lines."""
    lines, done = changed.text.split("\n"), 0
    for number in sorted(set(changed.lines)):
        if number <= done or (statement := _statement_at(changed.tree, number)) is None:
            continue
        first, last = statement.lineno, statement.end_lineno or 0
        if isinstance(statement, _HEADERS):
            last = statement.body[0].lineno - 1
        own = lines[first - 1 : last]
        text = "\n".join(own)
        is_spread = own[1:] and own[0].endswith(("(", "[", "{")) and own[-1].lstrip()[:1] in ")]}"
        is_fragile = PRAGMA.search(text) or re.search(r"\"\"\"|'''|;", text) or not _syntax(text)
        if (len(lines[number - 1]) > width or is_spread) and number <= last and not is_fragile:
            done = last
            yield Splice(first, 0, last, len(own[-1]), text)


def _statement_at(tree: ast.Module, line: int) -> ast.stmt | None:
    """Return the innermost statement on a line, unless it shares the line or is a `match`."""
    node: ast.AST = tree
    while len(inner := list(statements_in(node, (line, 0), (line, math.inf)))) == 1:
        node = inner[0][0]
    return None if inner or isinstance(node, ast.Match) or not isinstance(node, ast.stmt) else node


def _margin(statement: str) -> str:
    return statement.removesuffix(statement.lstrip())


def _whole(statement: str, unit: str = " ") -> str:
    """Give a block's header a body."""
    is_header = re.match(r"\s*(if|while|with|for)\b", statement)
    return statement.lstrip() + f"\n{unit}pass" * bool(is_header)


def _syntax(statement: str) -> str:
    try:
        return ast.dump(parse_text(_whole(statement), ""))
    except SourceError:
        return ""


def _formatted(statements: list[str], width: int, unit: str) -> Iterator[str]:
    """Format them in one run, each as deep as it stands."""
    depths = [-(-len(_margin(each)) // len(unit)) for each in statements]
    source = _SEPARATOR.join(
        "".join(f"{unit * level}if 1:\n" for level in range(depth))
        + indent(_whole(statement, unit) + "\n", unit * depth)
        for statement, depth in zip(statements, depths, strict=True)
    )
    options = {
        "line-length": min(width, _WIDEST),
        "indent-width": 4 if "\t" in unit else min(len(unit), _DEEPEST),
        "format.indent-style": '"tab"' if "\t" in unit else '"space"',
        "format.quote-style": '"preserve"',
    }
    command = [find_ruff_bin(), "format", "--isolated", "--no-cache", "-"]
    command += [f"--config={key}={value}" for key, value in options.items()]
    done = subprocess.run(command, input=source.encode(errors="replace"), capture_output=True)
    parts = done.stdout.decode().split(_SEPARATOR)
    if len(parts) != len(statements):  # A long line is better than no fix.
        yield from statements
        return
    for part, statement, depth in zip(parts, statements, depths, strict=True):
        lines = part.strip("\n").split("\n")[depth:]
        lines = lines[: -1 if _whole(statement) != statement.lstrip() else None]
        yield indent(
            "\n".join(each.removeprefix(unit * depth) for each in lines), _margin(statement)
        )


def _tokens(statement: str) -> list[_Token]:
    starts = [0, *(each.end() for each in re.finditer("\n", statement)), len(statement)]
    found = tokenize.generate_tokens(io.StringIO(statement).readline)
    places = [
        [starts[line - 1] + column for line, column in (each.start, each.end)]
        for each in found
        if each.string.strip()
    ]
    pairs = pairwise([[0, 0], *places])
    return [
        _Token(statement[done:start], statement[start:end]) for (_, done), (start, end) in pairs
    ]


def _respelt(new: str, old: str) -> str:
    """Return the new layout with the old words, and the old spaces within each line."""
    tokens, earlier = _tokens(new), _tokens(old)
    mine, theirs = (
        [n for n, each in enumerate(own) if each.text not in _LAYOUT and each.text[0] != "#"]
        for own in (tokens, earlier)
    )
    if len(mine) != len(theirs):
        return old
    for here, there in zip(mine, theirs, strict=True):
        gap, text = earlier[there]
        is_moved = "\n" in gap + tokens[here].gap or tokens[here - 1].text in _LAYOUT
        tokens[here] = _Token(tokens[here].gap if is_moved else gap, text)
    result = "".join(gap + text for gap, text in tokens)
    return result if _syntax(result) == _syntax(old) else old
