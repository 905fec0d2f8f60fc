"""Apply one file's fixes, and check it again, until none is left. A bad fix costs only itself."""

import ast
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from dtype_lint.analysis.domain.outlines import walk
from dtype_lint.fixers import planning, spelling, wrapping
from dtype_lint.fixers.text import SourceText, own_width
from dtype_lint.lint.failures import explain_failure
from dtype_lint.model.edits import Edit, Splice
from dtype_lint.model.findings import Finding
from dtype_lint.model.intents import CastLike, InFloat32, MakeLike
from dtype_lint.source.python import Source, SourceError

Recheck = Callable[[Source, ast.Module], list[Finding]]
CodeAndLine = tuple[str, int]  # A rule's code, and a line of the text before any fix.

# One fix may uncover the next on its line. Beyond this many, they are going round in a circle.
_SPARE_FIXES = 4
_CAREFUL_PASSES = 3  # After these nothing waits, or time would grow with the square of the fixes.
_CHANGE_A_DTYPE = (MakeLike, CastLike, InFloat32)


class FixedFile(NamedTuple):
    source: Source
    remaining: list[Finding]
    fixed: list[Finding]
    warnings: list[str]


class _Spelt(NamedTuple):
    finding: Finding
    edits: tuple[Edit, ...]


class _Step(NamedTuple):
    source: Source
    tree: ast.Module
    applied: list[Finding]
    old_lines: list[int]  # For each line, the one before the step that it comes from.


class _Unsettled(Exception):
    def __init__(self, spots: set[CodeAndLine]) -> None:
        self.spots = spots


class FixLoop:
    """`excused` are the findings that must be neither fixed nor reported."""

    def __init__(
        self, check: Recheck, unsafe: bool, excused: set[CodeAndLine], width: int | None
    ) -> None:
        self._check, self._unsafe, self._excused, self._width = check, unsafe, excused, width
        self._barred: set[CodeAndLine] = set()
        self._warnings: dict[str, None] = {}

    def run(self, source: Source, findings: list[Finding]) -> FixedFile:
        self._width = self._width or own_width(source.text)
        while True:
            try:
                return self._settle(source, findings)
            except _Unsettled as unsettled:
                self._barred |= unsettled.spots
                for code, line in sorted(unsettled.spots):
                    self._warn(source, code, line, "it did not settle")

    def _settle(self, original: Source, findings: list[Finding]) -> FixedFile:
        source, tree, origins = original, original.parse(), list(range(len(original.lines) + 1))
        fixed: list[Finding] = []
        passes = 0
        first, applied = (
            Counter((each.code, each.line) for each in findings),
            Counter[CodeAndLine](),
        )
        while True:
            fixable = list(self._spelt(findings, source, tree, original, origins))
            # Where two fixes share a line, a note's would stand in the way of the graver one's.
            graver = {each.finding.line for each in fixable if each.finding.level != "note"}
            fixable = [
                e for e in fixable if e.finding.level != "note" or e.finding.line not in graver
            ]
            passes += 1
            ready = _unaffected(fixable, tree) if passes <= _CAREFUL_PASSES else fixable
            step = self._apply_sound_fixes(source, ready) if ready else None
            if step is None and ready != fixable:
                step = self._apply_sound_fixes(source, fixable)
            if step is None:
                return FixedFile(source, findings, fixed, list(self._warnings))
            fixed += step.applied
            applied.update((each.code, origins[each.line]) for each in step.applied)
            if circling := {s for s, count in applied.items() if count > first[s] + _SPARE_FIXES}:
                raise _Unsettled(circling)
            source, tree, origins = *step[:2], [origins[line] for line in step.old_lines]
            findings = self._check(source, tree)
            findings = [f for f in findings if (f.code, origins[f.line]) not in self._excused]

    def _spelt(
        self,
        findings: list[Finding],
        source: Source,
        tree: ast.Module,
        original: Source,
        origins: list[int],
    ) -> Iterator[_Spelt]:
        text = SourceText(source.text)
        for finding in findings:
            fix, code, line = finding.fix, finding.code, origins[finding.line]
            if fix is None or not (fix.safe or self._unsafe) or (code, line) in self._barred:
                continue
            try:
                edits = spelling.edits_of(fix, tree, text)
            except Exception as error:
                self._warn(original, code, line, explain_failure(error))
                continue
            # A baseline knows a finding by the text of its line.
            edited = {origins[each] for each in planning.edited_lines(edits, between=False)}
            if accepted := sorted(other for other, each in self._excused if each in edited):
                reason = (
                    f"it would edit the line of an accepted {accepted[0]}, and so bring that back"
                )
                self._warn(original, code, line, reason)
            else:
                yield _Spelt(finding, edits)

    def _warn(self, original: Source, code: str, line: int, reason: str) -> None:
        cell, number = original.locate(line)
        where = f"line {number}" + (f" of cell {cell}" if cell else "")
        self._warnings[f"the fix for {code} on {where} was not applied: {reason}"] = None

    def _apply_sound_fixes(self, source: Source, fixable: list[_Spelt]) -> _Step | None:
        try:
            return self._apply(source, fixable)
        except Exception:
            # Find the bad fix by trying each alone.
            sound = [each for each in fixable if self._attempt(source, [each])]
            return self._attempt(source, sound) if sound else None

    def _attempt(self, source: Source, fixable: list[_Spelt]) -> _Step | None:
        try:
            return self._apply(source, fixable)
        except Exception as error:
            reason = explain_failure(error)
            self._warnings[f"a fix for {fixable[0].finding.code} was not applied: {reason}"] = None
            return None

    def _apply(self, source: Source, fixable: list[_Spelt]) -> _Step | None:
        text = SourceText(source.text)
        planned = planning.plan(text, [each.edits for each in fixable])
        edited = source.apply(planned.splices)
        if edited.data == source.data:
            return None
        try:
            tree = edited.parse()
        except SourceError as error:
            raise SourceError(f"the result would not parse ({error})") from None
        if (errors := edited.compile_errors()) and (new := errors - source.compile_errors()):
            raise SourceError(f"the result would not compile ({min(new)})")
        old_lines = lines_before(planned.splices, len(source.lines))
        changed = wrapping.Changed(edited.text, tree, written_lines(planned.splices))
        if breaks := wrapping.rewrap([changed], self._width or 0, text.indent_unit())[0]:
            old_lines = [old_lines[line] for line in lines_before(breaks, len(edited.lines))]
            edited = edited.apply(breaks)
            tree = edited.parse()
        return _Step(edited, tree, [fixable[each].finding for each in planned.applied], old_lines)


def _unaffected(fixable: list[_Spelt], tree: ast.Module) -> list[_Spelt]:
    """A fix that changes a dtype may cure the later findings in its function, so those wait."""
    starts = sorted(each.lineno for each in walk(tree) if isinstance(each, ast.FunctionDef))
    ready, changed = [], set()
    for each in sorted(fixable, key=lambda each: each.finding.line):
        function, fix = bisect_right(starts, each.finding.line), each.finding.fix
        ready += [each] * (function not in changed)
        if fix and any(isinstance(change, _CHANGE_A_DTYPE) for change in fix.changes):
            changed.add(function)
    return ready


def lines_before(splices: Iterable[Splice], count: int) -> list[int]:
    """Return for each line after the splices, from 1, which of `count` lines it comes from."""
    lines, done = [0], 0
    for splice in splices:
        lines += range(done + 1, splice.line + 1)
        lines += [splice.line] * splice.text.count("\n")
        done = splice.end_line
        lines[-1] = done if splice.end_line > splice.line and not splice.end_column else lines[-1]
    return [*lines, *range(done + 1, count + 1)]


def written_lines(splices: Sequence[Splice]) -> Iterator[int]:
    """Yield the lines, after the splices, that hold new text."""
    shift = 0
    for splice in splices:
        added = splice.text.count("\n")
        # What begins with a line break leaves the line before it as it was.
        first = splice.line + shift + splice.text.startswith("\n")
        yield from range(first, splice.line + shift + added + 1)
        shift += added - (splice.end_line - splice.line)
