"""Each fix as edits that another program can apply. It imports libcst."""

import ast
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from dtype_lint.fixers import planning, spelling, wrapping
from dtype_lint.fixers.text import SourceText, own_width
from dtype_lint.lint.fixing import written_lines
from dtype_lint.model.diagnostics import TextEdit
from dtype_lint.model.edits import Splice
from dtype_lint.model.intents import Fix
from dtype_lint.source.differences import differences, text_edits
from dtype_lint.source.python import Source, SourceError
from dtype_lint.source.workspace import Buffer


class _Unit(NamedTuple):
    """A function or a top-level statement, before and after one fix."""

    shift: int  # From its own lines to the file's.
    old: str
    new: Source
    changed: wrapping.Changed


def edits_for(
    fixes: Sequence[Fix], source: Source, tree: ast.Module, width: int | None
) -> list[tuple[TextEdit, ...]]:
    """Spell each fix as `--fix` would if it were the only one, or not at all if it would not.

    A file may have hundreds, so each works on the function that it edits, and not on the file.
    """
    text = SourceText(source.text)
    starts = sorted({1, *_unit_starts(tree.body, source), len(source.lines) + 1})
    edited: list[list[_Unit]] = []
    for fix in fixes:
        try:
            planned = planning.plan(text, [spelling.edits_of(fix, tree, text)]).splices
            units = groupby(planned, lambda each: bisect_left(starts, each.line + 1))
            edited.append([_edited(source, starts[n - 1], starts[n], own) for n, own in units])
        except Exception:  # A bad fix costs only itself, and `--fix` says what is wrong with it.
            edited.append([])
    changed = [unit.changed for own in edited for unit in own]
    width = width or own_width(source.text)
    breaks = iter(wrapping.rewrap(changed, width, text.indent_unit()))
    return [_as_edits(source, [(unit, next(breaks)) for unit in own]) for own in edited]


def _edited(source: Source, first: int, end: int, splices: Iterable[Splice]) -> _Unit:
    header = ["class _:"] if source.line(first)[:1].isspace() else []
    lines = [*header, *source.lines[first - 1 : end - 1]]
    old = Buffer(source.path, "\n".join(lines) + "\n" * (end <= len(source.lines)))
    shift = first - 1 - len(header)
    splices = [_moved(each, -shift) for each in splices]
    new = old.apply(splices)
    if new.compile_errors() - old.compile_errors():
        raise SourceError("the result would not compile")
    return _Unit(
        shift, old.text, new, wrapping.Changed(new.text, new.parse(), written_lines(splices))
    )


def _as_edits(source: Source, units: list[tuple[_Unit, list[Splice]]]) -> tuple[TextEdit, ...]:
    splices = [
        _moved(each, unit.shift)
        for unit, breaks in units
        for each in differences(unit.old, unit.new.apply(breaks).text)
    ]
    try:
        return text_edits(source, splices)
    except SourceError:
        return ()


def _unit_starts(body: list[ast.stmt], source: Source) -> Iterator[int]:
    """Yield the first line of each top-level statement, and of each later member of a class."""
    for node in body:
        yield from _own_start(node, source)
        for member in node.body[1:] if isinstance(node, ast.ClassDef) else ():
            yield from _own_start(member, source)


def _own_start(node: ast.stmt, source: Source) -> Iterator[int]:
    first = next(iter(getattr(node, "decorator_list", ())), node)
    if source.line(first.lineno)[: first.col_offset].strip() in ("", "@"):
        yield first.lineno


def _moved(splice: Splice, lines: int) -> Splice:
    return splice._replace(line=splice.line + lines, end_line=splice.end_line + lines)
