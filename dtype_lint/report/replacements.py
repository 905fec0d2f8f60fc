"""A fix as whole lines, for the places that show it or apply it with one click."""

from collections.abc import Sequence
from typing import NamedTuple

from dtype_lint.model.diagnostics import Diagnostic, TextEdit
from dtype_lint.source.loading import load_source
from dtype_lint.source.python import SourceError


class Replacement(NamedTuple):
    """New lines for those from `line` to `end_line`."""

    line: int
    end_line: int
    lines: list[str]


class Replacer:
    """It reads each file once. A notebook, or text that is not that on disk, gets nothing."""

    def __init__(self) -> None:
        self._lines: dict[str, Sequence[str]] = {}

    def lines_of(self, path: str) -> Sequence[str]:
        if path not in self._lines:
            try:
                self._lines[path] = load_source(path).lines
            except SourceError:
                self._lines[path] = ()
        return self._lines[path]

    def whole(self, diagnostic: Diagnostic) -> Replacement | None:
        """Return one range for all of a fix's edits, since a part of a fix may do harm."""
        lines = self._editable(diagnostic)
        return _applied(diagnostic.edits, lines) if lines else None

    def parts(self, diagnostic: Diagnostic) -> list[Replacement]:
        lines, groups = self._editable(diagnostic), list[list[TextEdit]]()
        for edit in sorted(diagnostic.edits) if lines else ():
            if groups and edit.line <= groups[-1][-1].end_line + 1:
                groups[-1].append(edit)
            else:
                groups.append([edit])
        return [_applied(each, lines) for each in groups]

    def _editable(self, diagnostic: Diagnostic) -> Sequence[str]:
        if not diagnostic.edits or diagnostic.cell is not None:
            return ()
        lines = self.lines_of(diagnostic.path)
        own = lines[diagnostic.line - 1 : diagnostic.line]
        return lines if own and own[0].startswith(diagnostic.source) else ()


def _applied(edits: Sequence[TextEdit], lines: Sequence[str]) -> Replacement:
    first = min(min(each.line for each in edits), len(lines))
    last = min(max(each.end_line for each in edits), len(lines))
    old = list(lines[first - 1 : last])
    text = "".join(f"{each}\n" for each in old)

    def offset(line: int, column: int) -> int:
        return sum(len(each) + 1 for each in old[: line - first]) + column - 1

    for edit in sorted(edits, reverse=True):
        start, end = offset(edit.line, edit.column), offset(edit.end_line, edit.end_column)
        text = text[:start] + edit.text.replace("\r\n", "\n").replace("\r", "\n") + text[end:]
    new = text.removesuffix("\n").split("\n") if text else []
    while old[1:] and new[1:] and old[-1] == new[-1]:  # An edit may end at the start of a line.
        old, new, last = old[:-1], new[:-1], last - 1
    return Replacement(first, last, new)
