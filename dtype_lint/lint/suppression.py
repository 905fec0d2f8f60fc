"""Read `noqa` and `dtype-lint: ignore` comments, and tell which findings they hide."""

import io
import re
import tokenize
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import NamedTuple

from dtype_lint.lint.selection import prefix_of

# The same forms as flake8 accepts, so that the plugin and the command agree.
NOQA = re.compile(r"(?i)#\s?noqa(?::\s*(?P<codes>[A-Z]+[0-9]+(?:[,\s]+[A-Z]+[0-9]+)*))?")
_OURS = re.compile(
    r"(?i)#\s*dtype-lint:\s*ignore(?P<file>-file)?(?:\s*\[(?P<codes>[^\]#]*)\]|(?![-\w]|\s*\[))"
)
_FLAKE8_FILE = re.compile(r"(?i)# flake8[:=]\s*noqa(?!:\s?[A-Z]+[0-9])")
_ANY_MARK = re.compile(r"(?i)#\s*(?:noqa|flake8|dtype-lint)")
_JOINS_LINES = re.compile("\\\\\n|'{3}|\"{3}")
_WORD = re.compile(r"[^,\s]+")


class Selector(NamedTuple):
    """One code in a comment, as written, with its columns."""

    word: str
    prefix: str | None  # None if it names none of our rules.
    start: int
    end: int


class Directive(NamedTuple):
    """One comment. `start` and `end` are its columns on `line`, from 0."""

    line: int
    start: int
    end: int
    is_noqa: bool
    selectors: tuple[Selector, ...] | None  # None hides every rule.
    covers: range | None  # None covers the whole file.

    def hides(self, code: str) -> bool:
        if self.selectors is None:
            return True
        return any(each.prefix and code.startswith(each.prefix) for each in self.selectors)


class Suppressions:
    """The directives of one text."""

    def __init__(self, text: str, *, noqa: bool = True) -> None:
        """Without `noqa`, only our own comments count: flake8 applies the others itself."""
        found = _directives(text) if _ANY_MARK.search(text) else ()
        self.directives = [each for each in found if noqa or not each.is_noqa]
        self._by_line: dict[int | None, list[Directive]] = defaultdict(list)
        for directive in self.directives:
            for line in directive.covers or [None]:
                self._by_line[line].append(directive)

    def covering(self, line: int) -> list[Directive]:
        return self._by_line.get(line, []) + self._by_line.get(None, [])

    def hides(self, code: str, line: int) -> bool:
        return any(directive.hides(code) for directive in self.covering(line))


def may_hide(text: str, lines: Container[int]) -> bool:
    """Tell whether a comment may cover these lines. Tokenising costs more than the whole check."""
    line, counted = 1, 0
    for mark in _ANY_MARK.finditer(text):
        line += text.count("\n", counted, mark.start())
        counted = mark.start()
        start = text.rfind("\n", 0, counted) + 1
        joined = _JOINS_LINES.search(text, max(start - 2, 0), counted)
        if line in lines or joined or not mark[0].lower().endswith("noqa"):
            return True
    return False


class Row(NamedTuple):
    """Lines that backslashes or a string join, so that only the last can take a comment."""

    lines: range
    statement: range  # All the lines of the statement, if it ends here; otherwise `lines`.
    comment: tokenize.TokenInfo | None


def rows(text: str) -> Iterator[Row]:
    first = 1
    statement_start = comment = None
    stream = io.StringIO(text + "\n")  # Or a last line that is a comment would never end.
    try:
        for token in tokenize.generate_tokens(stream.readline):
            if token.type == tokenize.COMMENT:
                comment = token
            elif token.type in (tokenize.NL, tokenize.NEWLINE):
                lines = statement = range(first, token.start[0] + 1)
                if token.type == tokenize.NEWLINE:
                    statement = range(statement_start or first, lines.stop)
                    statement_start = None
                yield Row(lines, statement, comment)
                first, comment = lines.stop, None
            elif statement_start is None and token.type not in (tokenize.INDENT, tokenize.DEDENT):
                statement_start = token.start[0]
    except (tokenize.TokenError, SyntaxError, ValueError, SystemError):
        return  # A file that does not parse can still be silenced by a comment above the fault.


def _directives(text: str) -> Iterator[Directive]:
    for row in rows(text):
        if row.comment is None:
            continue
        comment, (line, column) = row.comment.string, row.comment.start
        if _FLAKE8_FILE.match(comment) and not row.comment.line[:column].strip():
            yield Directive(line, column, column + len(comment), True, None, None)
        for match in (*NOQA.finditer(comment), *_OURS.finditer(comment)):
            is_noqa = match.re is NOQA
            # A formatter that wraps a long line leaves our comment at the end of the statement.
            covers = row.lines if is_noqa else None if match["file"] else row.statement
            start, end = column + match.start(), column + match.end()
            yield Directive(line, start, end, is_noqa, _selectors(match, column), covers)


def _selectors(match: re.Match[str], column: int) -> tuple[Selector, ...] | None:
    if match["codes"] is None:
        return None
    return tuple(
        Selector(word[0], prefix_of(word[0]), column + word.start(), column + word.end())
        for word in _WORD.finditer(match.string, *match.span("codes"))
    )
