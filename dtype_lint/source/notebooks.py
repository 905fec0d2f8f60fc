"""A Jupyter notebook as one Python text, edited in place within its JSON."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from dtype_lint.model.edits import Splice
from dtype_lint.source.magics import prompts, python_lines
from dtype_lint.source.python import Source, SourceError, check_size, normalise_line_ends

_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[\s,:]*")
_LINE_END = re.compile(r"\r\n|\r|\n")
_JSON_CHARACTER = re.compile(r"(?i)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.")


class _Cell(NamedTuple):
    number: int  # From 1, counting Markdown cells too.
    opening_line: int  # In the joined text. An indented cell gets a line to open it.
    first_line: int
    source: str
    prompts: list[str]  # For each of its lines.


class _String(NamedTuple):
    """One JSON string of a cell's source. `start` and `end` lie just inside its quotes."""

    start: int
    end: int
    offset: int  # Of its first character in the cell's source.


class Notebook(Source):
    """The code cells, each followed by a blank line that stands for the end of that cell."""

    def __init__(self, path: str, data: bytes) -> None:
        try:
            self._json = data.decode()
            document = json.loads(self._json.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise SourceError(f"the notebook is not valid JSON: {error}") from None
        self._cells: list[_Cell] = []
        self._strings: dict[int, list[_String]] = {}
        lines: list[str] = []
        size = 0
        for number, source in _code_cells(document):
            written = _LINE_END.split(source)
            code = python_lines(written)
            first = next((line for line in code if line.strip() and line.lstrip()[0] != "#"), "")
            # IPython accepts a cell that is indented as a whole.
            opening = ["if True:"] if first.startswith((" ", "\t")) else []
            start = len(lines) + len(opening) + 1
            self._cells.append(_Cell(number, len(lines) + 1, start, source, prompts(written)))
            check_size(size := size + len(source))
            lines += [*self._readable([*opening, *code], len(lines), path), ""]
        super().__init__(path, data, "".join(line + "\n" for line in lines))

    def _readable(self, code: list[str], above: int, path: str) -> list[str]:
        """Return a cell's lines, or as many blank ones if it does not parse."""
        try:
            Source(path, b"", "\n".join(code) + "\n").check_syntax()
        except SourceError as error:
            line = above + min(error.line, len(code))
            cause = SourceError(f"this cell is left out: {error}", line, error.column)
            self.unreadable = [*self.unreadable, cause]
            return [""] * len(code)
        return code

    def locate(self, line: int) -> tuple[int | None, int]:
        if not self._cells:
            return None, line
        cell = self._cell_at(line)
        return cell.number, max(line - cell.first_line, 0) + 1

    def margin(self, line: int) -> str:
        return _prompt(self._cell_at(line), line) if self._cells else ""

    def file_line(self, line: int) -> int:
        if not self._cells:
            return line
        cell = self._cell_at(line)
        position = self._json_position(cell, _offset(cell, line, 0))
        return bisect_left(self._json_line_ends, position) + 1

    def parts(self) -> dict[int | None, str]:
        return {cell.number: normalise_line_ends(cell.source) for cell in self._cells}

    def _part_starts(self) -> list[int]:
        return [cell.opening_line - 1 for cell in self._cells]

    def text_line(self, cell: int | None, line: int) -> int:
        return next((each.first_line + line - 1 for each in self._cells if each.number == cell), 0)

    def line_end(self, cell: int | None, line: int) -> str:
        source = self._cell_at(self.text_line(cell, 1)).source
        return "\r\n" if "\r\n" in source else "\n"

    @cached_property
    def _json_line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self._json)]

    def _cell_at(self, line: int) -> _Cell:
        index = bisect_right(self._cells, line, key=lambda cell: cell.first_line)
        return self._cells[max(index - 1, 0)]

    def _with_splices(self, splices: Sequence[Splice]) -> Source:
        parts, done = [], 0
        for line, column, end_line, end_column, text in splices:
            cell = self._cell_at(line)
            if cell is not self._cell_at(end_line):
                raise SourceError("the edit spans two cells")
            if line - cell.first_line > len(_LINE_END.findall(cell.source)):
                text = "\n" + text.removesuffix("\n")  # It goes after the cell's last line.
            if _prompt(cell, line):
                text = text.replace("\n", "\n... ")
            start = self._json_position(cell, _offset(cell, line, column))
            parts += [self._json[done:start], self._encode(cell, text)]
            done = self._json_position(cell, _offset(cell, end_line, end_column))
        return Notebook(self.path, ("".join(parts) + self._json[done:]).encode())

    def _encode(self, cell: _Cell, text: str) -> str:
        """Write `text` as it would stand inside the cell's strings, one string to a line."""
        line_end = "\\r\\n" if "\r\n" in cell.source else "\\n"
        start = self._source_starts[cell.number]
        if self._json[start] == "[":
            indent = self._json[start + 1 : self._strings_of(cell)[0].start - 1]
            line_end += f'",{indent}"'
        lines = (json.dumps(line, ensure_ascii=False)[1:-1] for line in text.split("\n"))
        return line_end.join(lines)

    def _json_position(self, cell: _Cell, offset: int) -> int:
        strings = self._strings_of(cell)
        string = strings[bisect_right(strings, offset, key=lambda each: each.offset) - 1]
        characters = _JSON_CHARACTER.finditer(self._json, string.start, string.end)
        for index, character in enumerate(characters, string.offset):
            if index == offset:
                return character.start()
        return string.end

    def _strings_of(self, cell: _Cell) -> list[_String]:
        if cell.number not in self._strings:
            start = self._source_starts[cell.number]
            starts = _children(self._json, start) if self._json[start] == "[" else [start]
            strings, offset = [], 0
            for quote in starts:
                value, end = _DECODER.raw_decode(self._json, quote)
                strings.append(_String(quote + 1, end - 1, offset))
                offset += len(value)
            self._strings[cell.number] = strings
        return self._strings[cell.number]

    @cached_property
    def _source_starts(self) -> dict[int, int]:
        """Where the value of each cell's `source` starts in the JSON."""
        cells = _member(self._json, self._json.index("{"), "cells")
        starts = list(_children(self._json, cells))
        return {c.number: _member(self._json, starts[c.number - 1], "source") for c in self._cells}


def _code_cells(document: Any) -> Iterator[tuple[int, str]]:
    if not isinstance(document, dict) or not isinstance(document.get("cells"), list):
        raise SourceError("the notebook has no list of cells; save it in notebook format 4")
    if not _may_be_python(document.get("metadata")):
        return
    for number, cell in enumerate(document["cells"], 1):
        if not isinstance(cell, dict):
            raise SourceError(f"cell {number} of the notebook is not a JSON object")
        if cell.get("cell_type") != "code":
            continue
        source = cell.get("source", "")
        pieces = source if isinstance(source, list) else [source]
        if not all(isinstance(piece, str) for piece in pieces):
            raise SourceError(f"the source of cell {number} of the notebook is not text")
        if text := "".join(pieces):
            yield number, text


def _may_be_python(metadata: Any) -> bool:
    names = []
    for section, key in (("kernelspec", "language"), ("language_info", "name")):
        table = metadata.get(section) if isinstance(metadata, dict) else None
        if isinstance(table, dict) and isinstance(name := table.get(key), str) and name:
            names.append(name)
    return not names or any(re.search("(?i)py|sage|conda", name) for name in names)


def _offset(cell: _Cell, line: int, column: int) -> int:
    starts = [0, *(match.end() for match in _LINE_END.finditer(cell.source))]
    index = max(line - cell.first_line, 0)
    column += len(_prompt(cell, line))
    return starts[index] + column if index < len(starts) else len(cell.source)


def _prompt(cell: _Cell, line: int) -> str:
    index = line - cell.first_line
    return cell.prompts[index] if 0 <= index < len(cell.prompts) else ""


def _children(text: str, start: int) -> Iterator[int]:
    """Yield where each item starts in the valid JSON array or object at `start`; keys count."""
    position = start + 1
    while True:
        gap = _GAP.match(text, position)
        assert gap is not None
        if text[gap.end()] in "]}":
            return
        yield gap.end()
        _, position = _DECODER.raw_decode(text, gap.end())


def _member(text: str, start: int, key: str) -> int:
    items = list(_children(text, start))
    keys = (_DECODER.raw_decode(text, position)[0] for position in items[::2])
    return dict(zip(keys, items[1::2], strict=True))[key]
