"""One fix as edits that another program can apply. It imports libcst."""

import ast
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby

from dtype_lint.fixers import planning, wrapping
from dtype_lint.fixers.text import SourceText
from dtype_lint.lint.fixing import written_lines
from dtype_lint.model.diagnostics import TextEdit
from dtype_lint.model.edits import Fix, Splice
from dtype_lint.source.differences import differences, text_edits
from dtype_lint.source.python import Source, SourceError
from dtype_lint.source.workspace import Buffer


class FixSpeller:
    """Spells the fixes of one file, each as `--fix` would write it if it were the only one.

    A file may have hundreds, so each works on the function that it edits, and not on the file.
    """

    def __init__(self, source: Source, tree: ast.Module, width: int | None) -> None:
        self._source, self._text = source, SourceText(source.text)
        self._starts = sorted({1, *_unit_starts(tree.body, source), len(source.lines) + 1})
        self._width = width or wrapping.own_width(source.text)

    def edits(self, fix: Fix) -> tuple[TextEdit, ...]:
        """Return none for a fix that `--fix` would leave out too."""
        try:
            planned = planning.plan(self._text, [fix]).splices
            units = groupby(planned, lambda each: bisect_left(self._starts, each.line + 1))
            splices = [each for index, own in units for each in self._laid_out(index, list(own))]
            return text_edits(self._source, splices)
        except Exception:  # A bad fix costs only itself, and `--fix` says what is wrong with it.
            return ()

    def _laid_out(self, index: int, splices: Sequence[Splice]) -> Iterator[Splice]:
        first, end = self._starts[index - 1 : index + 1]
        header = ["class _:"] if self._source.line(first)[:1].isspace() else []
        lines = [*header, *self._source.lines[first - 1 : end - 1]]
        text = "\n".join(lines) + "\n" * (end <= len(self._source.lines))
        unit, shift = Buffer(self._source.path, text), first - 1 - len(header)
        splices = [_moved(each, -shift) for each in splices]
        edited = unit.apply(splices)
        if edited.compile_errors() - unit.compile_errors():
            raise SourceError("the result would not compile")
        written, indent = written_lines(splices), self._text.indent_unit()
        breaks = wrapping.wrap_lines(edited.text, edited.parse(), written, self._width, indent)
        return (_moved(each, shift) for each in differences(unit.text, edited.apply(breaks).text))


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
