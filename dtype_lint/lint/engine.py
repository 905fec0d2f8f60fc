"""Check or fix one file in memory. Nothing here writes, and nothing raises for a bad file."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

from dtype_lint.lint import collector
from dtype_lint.lint.failures import explain_failure
from dtype_lint.lint.settings import Policy
from dtype_lint.model.catalogue import NOT_CHECKED
from dtype_lint.model.diagnostics import (
    UNUSED_SUPPRESSION,
    Diagnostic,
    FlowEnd,
    Safety,
    generated_from,
)
from dtype_lint.model.findings import Finding, Related
from dtype_lint.source.loading import load_source
from dtype_lint.source.projects import link_out
from dtype_lint.source.python import Source, SourceError
from dtype_lint.source.workspace import Workspace

if TYPE_CHECKING:
    from dtype_lint.lint.checker import Checker
    from dtype_lint.lint.inspection import Inferred

Action = Literal["check", "fix", "fix-unsafe", "add-noqa", "find-unused", "remove-unused"]
Spot = tuple[str, int | None, int]  # A diagnostic's code, cell and line.

_MAX_EXCERPT = 2000


class FileJob(NamedTuple):
    """What to do with the file at an absolute path."""

    path: str
    policy: Policy
    action: Action = "check"
    data: bytes | None = None  # Stands in for the file's content.
    excused: frozenset[Spot] = frozenset()  # Findings that are neither edited nor reported.
    line_length: int | None = None  # That of the project, which fixes keep to.
    with_edits: bool = False  # Spell out the fix of each diagnostic, which costs time.


class NewContent(NamedTuple):
    """A file's new content, which parses and has not been written."""

    old: bytes
    new: bytes
    counts: Counter[str]  # The findings that it deals with, by code.
    diagnostics_before: list[Diagnostic]
    generated_from: str | None
    unsafe: bool = False  # Whether an unsafe fix is among them.


class FileResult(NamedTuple):
    """With a rewrite, `diagnostics` is what remains after it."""

    path: str
    diagnostics: list[Diagnostic]
    dependencies: frozenset[str] = frozenset()
    rewrite: NewContent | None = None
    warnings: tuple[str, ...] = ()
    repeatable: bool = True  # False after a failure that the file's content does not explain.


class Engine:
    """Runs jobs one after another. It remembers imported modules, so `forget` those that change."""

    def __init__(self, workspace: Workspace | None = None) -> None:
        self._workspace = workspace
        self._checker: Checker | None = None
        self._dependencies: set[str] = set()
        self._warnings: list[str] = []

    def run(self, job: FileJob) -> FileResult:
        self._dependencies, self._warnings = set(), []
        collector.catch_up()
        source = None
        try:
            source = load_source(job.path, job.data)
            diagnostics, rewrite = self._act(job, source)
        except SourceError as error:
            return not_checked(job, error, source)
        except Exception as error:
            return not_checked(job, SourceError(explain_failure(error)), source)
        dependencies = frozenset(self._dependencies)
        return FileResult(job.path, diagnostics, dependencies, rewrite, tuple(self._warnings))

    def is_clean_anyhow(self, job: FileJob) -> bool:
        """Tell whether a file has no finding, whatever set-ups its project has."""
        from dtype_lint.analysis.domain.outlines import may_use_a_framework

        try:
            source = load_source(job.path, job.data)
            tree = source.parse()
            if source.unreadable or not may_use_a_framework(source.text):
                return not source.unreadable
            return self._get_checker().is_clean_anyhow(source.path, source.text, tree, job.policy)
        except Exception:  # The check itself will say why.
            return False

    def check(
        self, source: Source, tree: ast.Module, policy: Policy
    ) -> tuple[list[Finding], frozenset[str]]:
        """Return the `findings`, and the other paths that they depend on."""
        self._dependencies = set()
        return self.findings(source, policy, tree), frozenset(self._dependencies)

    def inferred(self, source: Source, tree: ast.Module, policy: Policy) -> list["Inferred"]:
        from dtype_lint.analysis.domain.outlines import uses_a_framework
        from dtype_lint.lint.inspection import inferred_dtypes

        if not uses_a_framework(tree):
            return []
        with self._get_checker().graph(
            source.path, source.text, tree, policy, record=True
        ) as graph:
            return inferred_dtypes(graph, source)

    def forget(self, path: str) -> None:
        if self._checker:
            self._checker.forget(path)

    def findings(
        self, source: Source, policy: Policy, tree: ast.Module | None = None, *, noqa: bool = True
    ) -> list[Finding]:
        """Return the findings that are selected and not suppressed, placed in `source.text`."""
        findings = [_with_configured_safety(e, policy) for e in self._analyse(source, policy, tree)]
        if source.unreadable and NOT_CHECKED in policy.codes:
            findings += [_as_finding(source.path, error) for error in source.unreadable]
            findings.sort(key=lambda finding: finding.line)
        if not findings:
            return findings
        from dtype_lint.lint.suppression import Suppressions, may_hide

        if not may_hide(source.text, {each.line for each in findings}):
            return findings
        suppressions = Suppressions(source.text, noqa=noqa)
        return [each for each in findings if not suppressions.hides(each.code, each.line)]

    def _analyse(self, source: Source, policy: Policy, tree: ast.Module | None) -> list[Finding]:
        from dtype_lint.analysis.domain.outlines import may_use_a_framework

        if tree is None and not may_use_a_framework(source.text):
            source.check_syntax()
            return []
        tree = tree or source.parse()
        checked = self._get_checker().check(source.path, source.text, tree, policy)
        self._dependencies |= checked.dependencies
        if not (checked.helpers and policy.plan.callers):
            return checked.findings
        from dtype_lint.lint.anchors import anchor_at

        seen = {each.line: each for each in self._seen_by_callers(source, policy, checked.helpers)}
        own = {each.line for each in checked.findings}
        more = [
            e._replace(anchor=anchor_at(tree, n, e.column)) for n, e in seen.items() if n not in own
        ]
        return sorted(checked.findings + more, key=lambda each: (each.line, each.column))

    def _seen_by_callers(
        self, source: Source, policy: Policy, helpers: frozenset[str]
    ) -> Iterator[Finding]:
        from dtype_lint.lint import callers

        workspace = self._workspace or Workspace()
        if _load_or_empty(source.path, workspace).text != source.text:
            return  # The callers would import the saved text, which has other lines.
        codes = tuple(each for each in callers.CODES if each in policy.codes)
        for path, plan in policy.plan.callers:
            self._dependencies.add(path)
            caller = _load_or_empty(path, workspace)
            if any(name in caller.text for name in helpers):
                plan = policy.plan._replace(checks=plan.checks, shown=plan.shown, callers=())
                with suppress(SourceError):  # That file gets its own finding when it is checked.
                    for finding in self.findings(caller, policy._replace(codes=codes, plan=plan)):
                        yield from callers.mirrored(finding, source)

    def _get_checker(self) -> "Checker":
        if self._checker is None:
            from dtype_lint.analysis.interpreter.project import Project
            from dtype_lint.lint.checker import Checker

            self._checker = Checker(Project(self._workspace))
        return self._checker

    def _act(self, job: FileJob, source: Source) -> tuple[list[Diagnostic], NewContent | None]:
        if job.action in ("find-unused", "remove-unused"):
            return self._unused(job, source)
        findings = self.findings(source, job.policy)
        excused = {
            (each.code, each.line)
            for each in findings
            if (each.code, *source.locate(each.line)) in job.excused
        }
        findings = [each for each in findings if (each.code, each.line) not in excused]
        before = _described(job, source, findings)
        edited, handled = source, list[Finding]()
        if job.action == "add-noqa" and findings:
            from dtype_lint.lint.suppression_edits import additions

            handled = [each for each in findings if each.code != NOT_CHECKED]
            findings = [each for each in findings if each.code == NOT_CHECKED]
            edited = source.apply(list(additions(source, handled)))
            edited.parse()
        elif job.action != "check" and any(each.fix for each in findings):
            from dtype_lint.lint.fixing import FixLoop

            def check(fixed: Source, tree: ast.Module) -> list[Finding]:
                return self.findings(fixed, job.policy, tree)

            loop = FixLoop(check, job.action == "fix-unsafe", excused, job.line_length)
            edited, findings, handled, self._warnings = loop.run(source, findings)
        muted = sorted({each.code for each in findings} & {*job.policy.muted})
        if muted and job.action.startswith("fix"):
            codes = ", ".join(muted)
            self._warnings.append(f"{codes} was left alone, as flake8's settings mute it here")
        if edited.data == source.data:
            return before, None
        counts = Counter(each.code for each in handled)
        unsafe = any(each.fix and not each.fix.safe for each in handled)
        origin = generated_from(source.text)
        rewrite = NewContent(source.data, edited.data, counts, before, origin, unsafe)
        return _described(job, edited, findings), rewrite

    def _unused(self, job: FileJob, source: Source) -> tuple[list[Diagnostic], NewContent | None]:
        from dtype_lint.lint.suppression import Suppressions
        from dtype_lint.lint.suppression_edits import find_unused, removal
        from dtype_lint.model.catalogue import RULES

        tree = source.parse()
        suppressions = Suppressions(source.text)
        if not suppressions.directives:
            return [], None
        # A comment is needed as long as any selection of rules would report its line.
        findings = self._analyse(source, job.policy._replace(codes=(*RULES,)).widest(), tree)
        unused = list(find_unused(suppressions, findings))
        before = describe(source, [each.as_finding(source.path) for each in unused])
        if job.with_edits:
            from dtype_lint.source.differences import edits_between

            before = [
                diagnostic._replace(
                    edits=edits_between(source, source.apply(removal(source, [it])))
                )
                for diagnostic, it in zip(before, unused, strict=True)
            ]
        if job.action == "find-unused" or not unused:
            return before, None
        edited = source.apply(removal(source, unused))
        edited.parse()
        counts = Counter({UNUSED_SUPPRESSION.code: len(unused)})
        return [], NewContent(source.data, edited.data, counts, before, generated_from(source.text))


def _with_configured_safety(finding: Finding, policy: Policy) -> Finding:
    if finding.fix is None or finding.code in (*policy.unfixable, *policy.muted):
        return finding._replace(fix=None)
    if finding.code in policy.unsafe_fixes:
        return finding._replace(fix=finding.fix._replace(safe=False))
    if finding.code in policy.safe_fixes:
        return finding._replace(fix=finding.fix._replace(safe=True))
    return finding


def _described(job: FileJob, source: Source, findings: Sequence[Finding]) -> list[Diagnostic]:
    diagnostics = describe(source, findings)
    if not (job.with_edits and any(each.fix for each in findings)):
        return diagnostics
    from dtype_lint.lint.fix_edits import edits_for

    fixes = [each.fix for each in findings if each.fix]
    edits = iter(edits_for(fixes, source, source.parse(), job.line_length))
    return [
        diagnostic._replace(edits=next(edits)) if finding.fix else diagnostic
        for diagnostic, finding in zip(diagnostics, findings, strict=True)
    ]


def describe(
    source: Source, findings: Sequence[Finding], workspace: Workspace | None = None
) -> list[Diagnostic]:
    """Place findings as the user knows their file, and attach the lines that they point at."""
    if not findings:
        return []
    sources: dict[str, Source] = {source.path: source}
    origin = generated_from(source.text)

    def place(related: Related) -> FlowEnd:
        if related.path not in sources:
            sources[related.path] = _load_or_empty(related.path, workspace or Workspace())
        other = sources[related.path]
        cell, line = other.locate(related.line)
        excerpt = other.line(related.line)[:_MAX_EXCERPT]
        return FlowEnd(
            related.path, line, cell, other.file_line(related.line), related.message, excerpt
        )

    diagnostics = []
    for finding in findings:
        cell, line = source.locate(finding.line)
        safety: Safety = "safe" if finding.fix and finding.fix.safe else "unsafe"
        diagnostics.append(
            Diagnostic(
                path=source.path,
                cell=cell,
                line=line,
                column=len(source.margin(finding.line)) + finding.column,
                end_line=line + finding.end_line - finding.line,
                end_column=len(source.margin(finding.end_line)) + finding.end_column,
                code=finding.code,
                level=finding.level,
                message=finding.message,
                file_line=source.file_line(finding.line),
                source=(source.margin(finding.line) + source.line(finding.line))[:_MAX_EXCERPT],
                related=tuple(map(place, finding.related)),
                fix=safety if finding.fix else None,
                fix_summary=finding.fix.summary if finding.fix else "",
                generated_from=origin,
                assumptions=finding.assumptions,
                anchor=finding.anchor,
            )
        )
    return diagnostics


def _load_or_empty(path: str, workspace: Workspace) -> Source:
    try:
        return workspace.load(path)
    except SourceError:
        return Source(path, b"", "")


def _as_finding(path: str, error: SourceError) -> Finding:
    line, column = error.line, error.column
    return Finding(NOT_CHECKED, "error", str(error), path, line, column, line, column + 1)


def not_checked(job: FileJob, error: SourceError, source: Source | None = None) -> FileResult:
    """Report a file that could not be handled, unless that is switched off for it."""
    finding = _as_finding(job.path, error)
    shown = NOT_CHECKED in job.policy.codes
    if source is not None and shown:
        from dtype_lint.lint.suppression import Suppressions

        shown = not Suppressions(source.text).hides(NOT_CHECKED, error.line)
    if source is None or link_out(job.path):  # What is not Python may be a file of secrets.
        source = Source(job.path, b"", "")
    diagnostics = describe(source, [finding] if shown else [])
    kept = [each for each in diagnostics if (each.code, each.cell, each.line) not in job.excused]
    return FileResult(job.path, kept, repeatable=False)
