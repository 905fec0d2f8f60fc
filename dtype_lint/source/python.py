"""Read, decode and parse Python source within fixed limits, and splice edits into its bytes."""

import ast
import codecs
import contextlib
import os
import stat
import symtable
import sys
import tokenize
import warnings
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from types import FrameType

from dtype_lint.model.edits import Splice

MAX_SOURCE_BYTES = 5_000_000
# Python's default limit. With it, the parser takes about 3,000 levels and stays within the C stack.
_PARSER_RECURSION = 1000
# No shorter text is deep enough to crash Python 3.10, whose `ast` has no limit of its own.
_SHALLOW_CHARACTERS = 40_000
_TOO_DEEP = "a chain of operators, calls or elifs is past the nesting limit of about 3,000 levels"
_LONGEST_HEADER = 4000
_NO_MEMORY = "the parser ran out of memory: the file is too large for it, or too deeply nested"
_NEWER_PYTHON = "; if it needs a Python newer than {}.{}, run dtype-lint on that one"


class SourceError(Exception):
    """A file cannot be read, parsed or edited. `line` and `column` start at 1."""

    def __init__(self, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


def read_bytes(path: str, limit: int = MAX_SOURCE_BYTES) -> bytes:
    """Return the content of a regular file that is no larger than `limit`."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # Opening a named pipe would wait for ever.
            if stat.S_ISDIR(status.st_mode):
                os.listdir(path)  # A folder gets here because it cannot be listed: find out why.
            raise SourceError("cannot read the file: it is not a regular file")
        check_size(status.st_size, limit)
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        dangling = isinstance(error, FileNotFoundError) and os.path.islink(path)
        cause = "it is a link to nothing" if dangling else error.strerror
        raise SourceError(f"cannot read the file: {cause}") from None


def check_size(size: int, limit: int = MAX_SOURCE_BYTES) -> None:
    if size > limit:
        raise SourceError(f"{size:,} bytes is over the size limit of {limit // 10**6} MB")


def read_text(path: str) -> str:
    """Return a file's text, without a byte order mark and with line feeds for line ends."""
    return PythonSource(path, read_bytes(path)).text


def parse_text(text: str, path: str) -> ast.Module:
    """Parse `text`, with the same nesting limit however deep the caller's own stack is."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(_stack_depth() + _PARSER_RECURSION)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Invalid escapes are another linter's business.
            if sys.version_info < (3, 11) and len(text) > _SHALLOW_CHARACTERS:
                _probe_depth(text)
            # With a real name, Python would read the file on disk to place a syntax error.
            return ast.parse(text, f"<{os.path.basename(path)}>")
    except RecursionError:
        raise SourceError(_TOO_DEEP) from None
    except MemoryError:  # It reports its own stack as memory too.
        raise SourceError(_NO_MEMORY) from None
    except (SyntaxError, ValueError) as error:
        raise _explain(error, text) from None
    finally:
        sys.setrecursionlimit(limit)


def parse_file(path: str) -> tuple[str, ast.Module]:
    text = read_text(path)
    return text, parse_text(text, path)


def normalise_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class Source:
    """A file's bytes, and the Python text in them. Positions are those of `text`."""

    unreadable: Sequence[SourceError] = ()  # Why each cell that is left out of `text` is.

    def __init__(self, path: str, data: bytes, text: str) -> None:
        self.path = path
        self.data = data
        self.text = text

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")  # `splitlines` also splits where Python does not.

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def parse(self) -> ast.Module:
        return parse_text(self.text, self.path)

    def check_syntax(self) -> None:
        """Raise what `parse` would. A symbol table needs no tree, and so takes half the time."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                symtable.symtable(self.text, "<syntax>", "exec")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self.parse()

    def compile_errors(self) -> set[str]:
        """Return what Python refuses in each of the `parts`, such as `x = *y`, which does parse."""
        errors = set()
        for start, end in pairwise([*self._part_starts(), len(self.lines)]):
            text = "\n".join(self.lines[start:end])
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    compile(text, "<fixed>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
            except SyntaxError as error:
                errors.add(error.msg)
            except (RecursionError, MemoryError):
                errors.add(_TOO_DEEP)
        return errors

    def locate(self, line: int) -> tuple[int | None, int]:
        """Return the notebook cell, if any, and the line number that the user knows."""
        return None, line

    def margin(self, line: int) -> str:
        """Return what the user sees before a line of the text, such as a prompt."""
        return ""

    def file_line(self, line: int) -> int:
        """Return the line of the file on disk that holds a line of the text."""
        return line

    def parts(self) -> dict[int | None, str]:
        """Return the text that the user sees, with line feeds: each cell's, or else the file's."""
        return {None: self.text}

    def _part_starts(self) -> list[int]:
        return [0]

    def text_line(self, cell: int | None, line: int) -> int:
        """Undo `locate`."""
        return line

    def line_end(self, cell: int | None, line: int) -> str:
        """Return how new lines must end, to be like a line of one of the `parts`."""
        return "\n"

    def apply(self, splices: Sequence[Splice]) -> "Source":
        """Return the source with sorted splices made, and every other byte as it was."""
        edited = self._with_splices([self._narrow(splice) for splice in splices])
        # Stateful encodings and notebook magics can make the bytes say something else.
        if _code_lines(edited.text) != _code_lines(self._expected_text(splices)):
            raise SourceError("the edit cannot be made without changing other text")
        return edited

    def _with_splices(self, splices: Sequence[Splice]) -> "Source":
        raise NotImplementedError

    @cached_property
    def _line_starts(self) -> list[int]:
        starts = [*accumulate((len(line) + 1 for line in self.lines), initial=0)]
        return [*starts[:-1], len(self.text)]

    def _bounds(self, splice: Splice) -> tuple[int, int]:
        starts = self._line_starts
        return (
            starts[splice.line - 1] + splice.column,
            starts[splice.end_line - 1] + splice.end_column,
        )

    def _expected_text(self, splices: Sequence[Splice]) -> str:
        parts, done = [], 0
        for splice in splices:
            start, end = self._bounds(splice)
            parts += [self.text[done:start], splice.text]
            done = end
        return "".join(parts) + self.text[done:]

    def _narrow(self, splice: Splice) -> Splice:
        """Leave out what a splice repeats at either end, so that those bytes are not rewritten."""
        start, end = self._bounds(splice)
        return narrowed(splice.line, splice.column, self.text[start:end], splice.text)


class PythonSource(Source):
    """A `.py` file in any encoding that Python accepts."""

    def __init__(self, path: str, data: bytes) -> None:
        check_size(len(data))
        self._bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        body = data[len(self._bom) :]
        self._encoding = "utf-8" if self._bom else _declared_encoding(body)
        super().__init__(path, data, normalise_line_ends(_decode(body, self._encoding)))

    def _with_splices(self, splices: Sequence[Splice]) -> Source:
        lines = [*self.data[len(self._bom) :].splitlines(keepends=True), b""]
        starts = [len(self._bom)]
        for line in lines:
            starts.append(starts[-1] + len(line))
        parts, done = [], 0
        for line_number, column, end_line, end_column, text in splices:
            first, last = line_number - 1, end_line - 1
            start = starts[first] + self._byte_column(lines[first], column)
            parts += [self.data[done:start], self._encode(text, _line_end(lines, first))]
            done = starts[last] + self._byte_column(lines[last], end_column)
        return PythonSource(self.path, b"".join(parts) + self.data[done:])

    def line_end(self, cell: int | None, line: int) -> str:
        return _line_end(self._byte_lines, line - 1)

    @cached_property
    def _byte_lines(self) -> list[bytes]:
        return self.data.splitlines(keepends=True)

    def _byte_column(self, line: bytes, column: int) -> int:
        if self._encoding == "utf-8":
            return len(line.decode()[:column].encode())
        # Encoding the prefix would not do: some encodings spell one character in two ways.
        decoder = codecs.getincrementaldecoder(self._encoding)("replace")
        offset = 0
        while column > 0 and offset < len(line):
            column -= len(decoder.decode(line[offset : offset + 1]))
            offset += 1
        return offset

    def _encode(self, text: str, line_end: str) -> bytes:
        try:
            return text.replace("\n", line_end).encode(self._encoding)
        except UnicodeError:
            raise SourceError(f"the new text cannot be written in {self._encoding}") from None


def _declared_encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        raise SourceError("the file is UTF-16 or UTF-32, which Python rejects; save it as UTF-8")
    first_lines = iter(data[:_LONGEST_HEADER].splitlines(keepends=True)[:2])
    try:
        # Only the declaration matters here. `_decode` says where a bad byte is.
        return tokenize.detect_encoding(
            lambda: next(first_lines).decode("ascii", "ignore").encode()
        )[0]
    except SyntaxError as error:
        raise SourceError(f"the file declares an {error.msg}") from None
    except LookupError as error:  # From Python 3.15 on, for a codec such as rot13.
        raise SourceError(f"the file cannot be decoded as it declares: {error}") from None


def _decode(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise SourceError(
            f"byte {error.object[error.start]:#04x} is not valid {encoding}; "
            "save the file as UTF-8 or declare its encoding",
            line=len(data[: error.start + 1].splitlines()),
        ) from None
    except (LookupError, UnicodeError):
        raise SourceError(f"the file cannot be decoded as {encoding}") from None


def _line_end(lines: Sequence[bytes], index: int) -> str:
    """Return the end of this line, or of the nearest line above that has one."""
    for line in reversed(lines[max(index - 2, 0) : index + 1]):
        if end := line[len(line.rstrip(b"\r\n")) :]:
            return end.decode()
    return "\n"


def narrowed(line: int, column: int, old: str, new: str) -> Splice:
    """Return the shortest splice that puts `new` for the `old` text that starts at a position."""
    head = _shared_length(old, new)
    tail = _shared_length(old[head:][::-1], new[head:][::-1])
    first = _advance(line, column, old[:head])
    last = _advance(line, column, old[: len(old) - tail])
    return Splice(*first, *last, new[head : len(new) - tail])


def _shared_length(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def _advance(line: int, column: int, text: str) -> tuple[int, int]:
    breaks = text.count("\n")
    return line + breaks, len(text.rpartition("\n")[2]) + (0 if breaks else column)


def _code_lines(text: str) -> list[str]:
    return list(filter(None, text.split("\n")))


def _probe_depth(text: str) -> None:
    """Raise `RecursionError` for a deep tree: building a symbol table does count levels."""
    with contextlib.suppress(SyntaxError):
        symtable.symtable(text, "<depth>", "exec")


def _stack_depth() -> int:
    frame: FrameType | None = sys._getframe()
    depth = 0
    while frame is not None:
        frame, depth = frame.f_back, depth + 1
    return depth


def _explain(error: SyntaxError | ValueError, text: str) -> SourceError:
    if "\0" in text:
        return SourceError("the file holds a NUL byte", text.count("\n", 0, text.index("\0")) + 1)
    if not isinstance(error, SyntaxError):
        return SourceError(f"cannot parse the file: {error}")
    lines = text.split("\n")
    number = min(max(error.lineno or 1, 1), len(lines))
    line = lines[number - 1]
    message = f"syntax error: {error.msg}"
    if error.msg == "too many nested parentheses":
        message = "brackets are nested past Python's limit of 200"
    elif error.msg == "too many levels of indentation":
        message = "blocks are nested past Python's limit of 100"
    elif line.startswith(("<<<<<<< ", "=======", ">>>>>>> ")):
        message = "the file holds an unresolved merge conflict"
    else:
        message += _NEWER_PYTHON.format(*sys.version_info)
    return SourceError(message, number, min(max(error.offset or 1, 1), len(line) + 1))
