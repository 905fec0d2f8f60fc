"""Positions in source text. `ast` counts bytes, and splices count characters."""

import re
from collections.abc import Iterable
from functools import lru_cache

from dtype_lint.model.edits import Span, Splice

Position = tuple[int, int]
_TOP_LEVEL_HEADER = re.compile(r"((async |def |class |if |for |while |with |try|\)).*):")
_USUAL_WIDTHS = (79, 80, 88, 100, 120)


class CannotEdit(Exception):
    """The source around an edit is not as the edit needs it."""


class SourceText:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self._indent_unit = ""

    def point(self, line: int, offset: int) -> Position:
        content = self.lines[line - 1]
        return line, offset if content.isascii() else len(content.encode()[:offset].decode())

    def start(self, span: Span) -> Position:
        return self.point(span.line, span.column)

    def end(self, span: Span) -> Position:
        return self.point(span.end_line, span.end_column)

    def source(self, span: Span) -> str:
        return self._between(self.start(span), self.end(span))

    def _between(self, start: Position, end: Position) -> str:
        (line, column), (end_line, end_column) = start, end
        lines = self.lines[line - 1 : end_line]
        lines[-1] = lines[-1][:end_column]
        lines[0] = lines[0][column:]
        return "\n".join(lines)

    def edited(self, span: Span, splices: Iterable[Splice]) -> str:
        """Return the source of a span, with sorted splices inside it made."""
        parts, done = [], self.start(span)
        for splice in splices:
            parts += [self._between(done, splice[:2]), splice.text]
            done = splice[2:4]
        return "".join(parts) + self._between(done, self.end(span))

    def before(self, span: Span) -> str:
        """Return what stands before a span on its first line."""
        line, column = self.start(span)
        return self.lines[line - 1][:column]

    def after(self, span: Span) -> str:
        """Return what stands after a span on its last line."""
        line, column = self.end(span)
        return self.lines[line - 1][column:]

    def is_alone(self, statement: Span) -> bool:
        """Tell whether a statement shares its lines with nothing but a comment."""
        rest = self.after(statement).strip()
        return not self.before(statement).strip() and (not rest or rest.startswith("#"))

    def indent_unit(self) -> str:
        """Return one level of this file's indentation."""
        self._indent_unit = self._indent_unit or self._first_indent()
        return self._indent_unit

    def _first_indent(self) -> str:
        for previous, line in zip(self.lines, self.lines[1:], strict=False):
            opens_block = _TOP_LEVEL_HEADER.fullmatch(previous)
            if opens_block and (found := re.match(r"[ \t]+(?=[\w\"'@])", line)):
                return found[0]
        return "    "


def insertion(point: Position, text: str) -> Splice:
    return Splice(*point, *point, text)


def on_one_line(code: str) -> str:
    """Join code whose lines are held together by brackets."""
    code = re.sub(r"(?<=[(\[{])\s*\n\s*|\s*\n\s*(?=[)\]}.])", "", code)
    return re.sub(r"\s*\n\s*", " ", code)


@lru_cache(1)
def own_width(text: str) -> int:
    """Return the line length that a file keeps to. One line in a hundred may be a stray."""
    code = sorted(len(line) for line in text.split("\n") if "#" not in line and "://" not in line)
    kept = code[len(code) - 1 - len(code) // 100] if code else 0
    usual = next((each for each in _USUAL_WIDTHS if each >= kept), _USUAL_WIDTHS[-1])
    return max(_USUAL_WIDTHS[0], min(usual, max(code, default=0)))
