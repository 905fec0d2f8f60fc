"""Apply any subset of a repair's steps, each of which is written against the original source.

Positions in an edited file are traced back to the original, so an expression keeps its number
whatever has been wrapped round it. That is what lets float32 be measured only once.
"""

import ast
import itertools
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from dtype_lint.fixers import wrapping
from dtype_lint.fixers.planning import plan
from dtype_lint.fixers.text import SourceText, own_width
from dtype_lint.lint.line_length import configured_line_length
from dtype_lint.model.edits import (
    Define,
    Edit,
    Enclose,
    InsertAfter,
    InsertBefore,
    Lift,
    Prefer,
    Remove,
    Span,
    Splice,
    Wrap,
)
from dtype_lint.repair.evidence import HOOK
from dtype_lint.repair.syntax import File, span_of
from dtype_lint.source.python import Source, SourceError

_Key = tuple[bool, int, int]
_OF_STATEMENTS = (Enclose, InsertAfter, InsertBefore, Remove)
_NOT_VALUES = (ast.Starred, ast.Slice)


class Step(NamedTuple):
    """Edits that stand or fall together, and the sentence that explains them."""

    path: str
    line: int
    edits: tuple[Edit, ...]
    sentence: str
    may_change_float32: bool = False
    narrows_back: bool = False  # It keeps later work in half, though nothing fails without it.


class Conflict(Exception):
    """The steps cannot be applied together."""


class Edited:
    """A file with some steps applied."""

    def __init__(self, file: File, source: Source, origins: Sequence[int | None]) -> None:
        self.file, self.source = file, source
        self._origins = origins  # For each character, its offset in the original, if it has one.

    @classmethod
    def unchanged(cls, file: File) -> "Edited":
        return cls(file, file.source, range(len(file.source.text)))

    def apply(self, edits: Iterable[Edit]) -> "Edited":
        wanted = [e for e in edits if not (isinstance(e, Define) and self._defines(e.text))]
        planned = plan(SourceText(self.source.text), [list(map(self._moved, wanted))])
        if not planned.splices:
            raise Conflict
        try:
            source = self.source.apply(planned.splices)
            source.parse()
        except SourceError:
            raise Conflict from None
        return Edited(self.file, source, self._traced(planned.splices))

    @cached_property
    def data(self) -> bytes:
        """The file as it is to be written, with its new lines kept to the project's length."""
        starts, text = self._starts, self.source.text
        written = [
            number
            for number, (start, end) in enumerate(itertools.pairwise(starts), 1)
            if None in self._origins[start : end - 1]
        ]
        width = configured_line_length(os.path.dirname(self.file.path))
        width = width or own_width(self.file.source.text)
        changed = wrapping.Changed(text, self.source.parse(), written)
        [breaks] = wrapping.rewrap([changed], width, SourceText(text).indent_unit())
        return self.source.apply(breaks).data

    def original_line(self, line: int) -> int:
        """Return the original line of a line, or of the one above it if it is new."""
        end = self._starts[min(line, len(self._starts) - 1)]
        known = (self._origins[i] for i in range(min(end, len(self._origins)) - 2, -1, -1))
        offset = next((each for each in known if each is not None), 0)
        return self.file.source.text.count("\n", 0, offset) + 1

    def instrumented(self) -> bytes:
        """Pass every numbered expression through the observer's hook, keeping line numbers."""
        marks = []
        for expression in self.file.by_node.values():
            if nodes := self._nodes.get(self._original_key(expression.span, False)):
                start, end = self._offsets(self.source, self._starts, span_of(nodes[0]))
                marks += [(start, 1, -end, f" {HOOK}({expression.number}, ("), (end, 0, 0, "))")]
        text, parts, done = self.source.text, [], 0
        for offset, opens, _, mark in sorted(marks):
            # A space is needed only after a keyword, as in `return(x)`; elsewhere it would indent.
            spaced = opens and offset > done and text[offset - 1].isalnum()
            parts += [text[done:offset], mark if spaced else mark.lstrip()]
            done = offset
        return _without_encoding_line("".join([*parts, text[done:]])).encode()

    def _defines(self, text: str) -> bool:
        return f"\n{text.strip()}\n" in f"\n{self.source.text}"

    def _moved(self, edit: Edit) -> Edit:
        if self.source is self.file.source:
            return edit
        if isinstance(edit, Define):
            start = self._original_starts[edit.line - 1]
            here = next(i for i, old in enumerate(self._origins) if (old or 0) >= start)
            return edit._replace(line=self.source.text.count("\n", 0, here) + 1)
        if isinstance(edit, Lift):
            repeats = tuple(self._now(each, (False,), 0) for each in edit.repeats)
            edit = edit._replace(statement=self._now(edit.statement, (True,), 0), repeats=repeats)
        kinds = (True,) if isinstance(edit, _OF_STATEMENTS) else (False, True)
        # A cast goes round earlier casts, but a call's own arguments are inside them.
        depth = 0 if isinstance(edit, Wrap | Prefer | Lift) else -1
        return edit._replace(span=self._now(edit.span, kinds, depth))

    def _now(self, span: Span, as_statement: Sequence[bool], depth: int) -> Span:
        for is_statement in as_statement:
            if nodes := self._nodes.get(self._original_key(span, is_statement)):
                return span_of(nodes[depth])
        raise Conflict

    def _traced(self, splices: Sequence[Splice]) -> list[int | None]:
        origins: list[int | None] = []
        done = 0
        for line, column, end_line, end_column, new in splices:
            start, end = self._starts[line - 1] + column, self._starts[end_line - 1] + end_column
            origins += self._origins[done:start]
            old = self.source.text[start:end]
            made: list[int | None] = [None] * len(new)
            if old and old in new:
                at = new.index(old)
                made[at : at + len(old)] = self._origins[start:end]
            elif old and new:  # A replacement stands for what it replaced.
                made[0], made[-1] = self._origins[start], self._origins[end - 1]
            origins += made
            done = end
        return [*origins, *self._origins[done:]]

    @cached_property
    def _starts(self) -> list[int]:
        return _line_starts(self.source)

    @cached_property
    def _original_starts(self) -> list[int]:
        return _line_starts(self.file.source)

    @staticmethod
    def _offsets(source: Source, starts: Sequence[int], span: Span) -> tuple[int, int]:
        def offset(line: int, column: int) -> int:
            return starts[line - 1] + len(source.line(line).encode()[:column].decode())

        return offset(span.line, span.column), offset(span.end_line, span.end_column)

    def _original_key(self, span: Span, is_statement: bool) -> _Key:
        start, end = self._offsets(self.file.source, self._original_starts, span)
        return self._key(is_statement, start, end)

    def _key(self, is_statement: bool, start: int, end: int) -> _Key:
        """Leave out brackets at either end, which a wrapper may take over."""
        text = self.file.source.text
        while start < end - 1 and text[start] in "( \t\n":
            start += 1
        while start < end - 1 and text[end - 1] in ") \t\n":
            end -= 1
        return is_statement, start, end

    @cached_property
    def _nodes(self) -> dict[_Key, list[ast.expr | ast.stmt]]:
        """The nodes that stand for each original span, outermost first."""
        nodes: dict[_Key, list[ast.expr | ast.stmt]] = {}
        tree = self.file.tree if self.source is self.file.source else self.source.parse()
        pending: list[ast.AST] = [tree]
        for node in pending:
            if not isinstance(node, ast.JoinedStr):
                pending += ast.iter_child_nodes(node)
            if isinstance(node, ast.expr | ast.stmt) and not isinstance(node, _NOT_VALUES):
                start, end = self._offsets(self.source, self._starts, span_of(node))
                first = self._first_known(range(start, end))
                last = self._first_known(range(end - 1, start - 1, -1))
                if first is not None and last is not None:
                    key = self._key(isinstance(node, ast.stmt), first, last + 1)
                    nodes.setdefault(key, []).append(node)
        return nodes

    def _first_known(self, offsets: range) -> int | None:
        return next((o for index in offsets if (o := self._origins[index]) is not None), None)


def _line_starts(source: Source) -> list[int]:
    return [0, *itertools.accumulate(len(line) + 1 for line in source.lines)]


def _without_encoding_line(text: str) -> str:
    """The instrumented copy is always UTF-8, whatever the original declares."""
    lines = text.split("\n", 2)
    return "\n".join(
        "#" if n < 2 and t.lstrip().startswith("#") else t for n, t in enumerate(lines)
    )


class Patcher:
    """Applies steps, and remembers the results, since trials share most of their steps."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, tuple[tuple[Edit, ...], ...]], Edited] = {}

    def apply(self, file: File, steps: Iterable[Step]) -> Edited:
        own = [step.edits for step in steps if step.path == file.path]
        # Indenting a statement comes last, when nothing inside it has to be found again.
        inner = [tuple(e for e in edits if not isinstance(e, Enclose)) for edits in own]
        outer = dict.fromkeys((e,) for edits in own for e in edits if isinstance(e, Enclose))
        return self._applied(file, (*filter(None, inner), *outer))

    def _applied(self, file: File, groups: tuple[tuple[Edit, ...], ...]) -> Edited:
        key = file.path, groups
        if key not in self._cache:
            if groups:
                self._cache[key] = self._applied(file, groups[:-1]).apply(groups[-1])
            else:
                self._cache[key] = Edited.unchanged(file)
        return self._cache[key]
