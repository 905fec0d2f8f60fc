"""Add suppression comments, and find and remove those that hide nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dtype_lint.lint.suppression import NOQA, Directive, Selector, Suppressions, rows
from dtype_lint.model.diagnostics import UNUSED_SUPPRESSION
from dtype_lint.model.edits import Splice
from dtype_lint.model.findings import Finding
from dtype_lint.model.intents import Fix
from dtype_lint.source.python import Source


class Unused(NamedTuple):
    """The codes of one comment that hide nothing."""

    directive: Directive
    selectors: tuple[Selector, ...]

    def as_finding(self, path: str) -> Finding:
        line, start, end = self.directive[:3]
        words = ", ".join(each.word for each in self.selectors)
        subject = f"the suppression of {words}" if words else "this suppression"
        code, _, level, _ = UNUSED_SUPPRESSION
        message, fix = f"{subject} hides no finding", Fix((), True, "remove it")
        return Finding(code, level, message, path, line, start + 1, line, end + 1, fix=fix)


def additions(source: Source, findings: Iterable[Finding]) -> Iterator[Splice]:
    """Yield the splices that put each finding's code in a `noqa` comment on its line."""
    codes_by_line = defaultdict(set)
    for finding in findings:
        codes_by_line[finding.line].add(finding.code)
    for row in rows(source.text):
        codes = ", ".join(sorted({c for line in row.lines for c in codes_by_line.get(line, ())}))
        if not codes:
            continue
        line = row.lines[-1]
        column, text = len(source.line(line).rstrip()), f"  # noqa: {codes}"
        if row.comment and (existing := NOQA.search(row.comment.string)):
            column, text = row.comment.start[1] + existing.end(), f", {codes}"
        yield Splice(line, column, line, column, text)


def find_unused(suppressions: Suppressions, findings: Iterable[Finding]) -> Iterator[Unused]:
    """Judge our own codes and comments only: a bare `noqa` may serve another tool."""
    hidden = defaultdict(set)
    for finding in findings:
        for directive in suppressions.covering(finding.line):
            hidden[directive].add(finding.code)
    for directive in suppressions.directives:
        codes = hidden[directive]
        if directive.selectors is None:
            if not directive.is_noqa and not codes:
                yield Unused(directive, ())
        elif idle := tuple(s for s in directive.selectors if _is_idle(s, directive, codes)):
            yield Unused(directive, idle)


def removal(source: Source, unused: Iterable[Unused]) -> list[Splice]:
    """Return the splices that drop the idle codes, and each comment that has none left."""
    lines: dict[int, str] = {}
    for each in sorted(unused, key=lambda each: -each.directive.start):
        number = each.directive.line
        lines[number] = _without(lines.get(number, source.line(number)), each)
    return [Splice(n, 0, n, len(source.line(n)), text) for n, text in sorted(lines.items())]


def _without(line: str, unused: Unused) -> str:
    selectors = unused.directive.selectors or ()
    if kept := [each.word for each in selectors if each not in unused.selectors]:
        return line[: selectors[0].start] + ", ".join(kept) + line[selectors[-1].end :]
    before, after = line[: unused.directive.start], line[unused.directive.end :].lstrip(" \t,")
    if not after:
        return before.rstrip()
    # An explanation or another directive follows, and must stay a comment.
    return before + (after if after.startswith("#") else f"# {after}")


def _is_idle(selector: Selector, directive: Directive, hidden: set[str]) -> bool:
    if selector.prefix is None:  # A misspelling of ours, or another tool's code.
        return not directive.is_noqa or selector.word.upper().startswith("MXP")
    return not any(code.startswith(selector.prefix) for code in hidden)
