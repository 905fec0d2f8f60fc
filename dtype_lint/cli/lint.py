"""`dtype-lint [PATH...]`: check or fix, and report."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from dtype_lint import report
from dtype_lint.cli import arguments
from dtype_lint.cli.console import say, write
from dtype_lint.lint import collector
from dtype_lint.lint.cache_files import DiskShelf
from dtype_lint.lint.discovery import find_files
from dtype_lint.lint.engine import Action
from dtype_lint.lint.runner import LintRun, Runner
from dtype_lint.lint.scope import build_filter
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.catalogue import NOT_CHECKED
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.phrases import relative_path
from dtype_lint.report import setups, summary
from dtype_lint.report.text import location

_MOST_PROJECTS = 3


def main(argv: Sequence[str]) -> int:
    options = arguments.parse(argv)
    with collector.paused():
        has_findings = _run(options)
        if argv == sys.argv[1:]:  # As opposed to a call from someone's program.
            collector.skip_at_exit()
    return int(has_findings and not options.exit_zero)


def _run(options: Namespace) -> bool:
    shelf = DiskShelf()
    finder = SettingsFinder(arguments.overrides(options), shelf=None if options.no_cache else shelf)
    try:
        return _lint(options, finder)
    finally:
        shelf.flush()


def _lint(options: Namespace, finder: SettingsFinder) -> bool:
    contents = _read_standard_input(options) if options.paths == ["-"] else {}
    if contents:
        files = [
            path
            for path in contents
            if not (options.force_exclude and finder.for_file(path).is_excluded(path))
        ]
    else:
        files = find_files(options.paths or ["."], finder, options.force_exclude)
    with_edits = options.output_format in report.WITH_EDITS and not options.statistics
    cache = not options.no_cache
    runner = Runner(
        finder, jobs=options.jobs, cache=cache, contents=contents, with_edits=with_edits
    )
    if options.write_baseline or options.prune_baseline:
        from dtype_lint.cli.baselines import update_baselines

        named = options.paths or ["."]
        unread = update_baselines(named, files, finder, runner, grow=options.write_baseline)
        _say_each(unread)
        return False
    action = _action(options)
    edits = action not in ("check", "find-unused") and not options.diff
    writer = None
    if edits and not contents:
        from dtype_lint.lint.journal import recover
        from dtype_lint.source.writing import write_atomically

        writer = write_atomically
        for line in recover(files):
            say(line)
    keep = build_filter(files, finder, options.changed_since, say)
    if options.verify or options.check_with:
        from dtype_lint.cli.proving import fix_and_prove

        outcome, failed = fix_and_prove(options, files, action, finder, runner, keep)
    else:
        outcome, failed = runner.run(files, action, keep=keep, write=writer), False
    if options.diff:
        _print_diff(outcome)
    elif edits and contents:
        _print_source(outcome, contents)
    else:
        _print_report(outcome.diagnostics, options)
    for path, warning in outcome.warnings:
        say(f"warning: {relative_path(path)}: {warning}")
    for line in summary.of_rewrites(outcome.rewrites, action, written=edits):
        say(line)
    planned = options.diff and bool(outcome.rewrites)
    for line in summary.of_findings(outcome.diagnostics, len(files), action, planned):
        say(line)
    for line in _inferences(files, finder, has_findings=bool(outcome.diagnostics)):
        say(line)
    return bool(failed or outcome.diagnostics or planned)


def _inferences(files: list[str], finder: SettingsFinder, has_findings: bool) -> list[str]:
    """A clean run mentions only what it left out."""
    lines: dict[str, None] = {}
    problems: dict[str, None] = {}
    folders = {each: finder.for_folder(each) for each in map(os.path.dirname, files)}
    projects = ((each.policy.plan, each.projects.known(name)) for name, each in folders.items())
    for stated, inferred in dict.fromkeys(projects):
        if inferred is None:
            continue
        problems |= dict.fromkeys(setups.problems(inferred))
        lines |= dict.fromkeys(setups.in_brief(stated, inferred, has_findings))
    return [*problems, *list(lines)[:_MOST_PROJECTS]]


def _action(options: Namespace) -> Action:
    edits = options.fix or options.diff
    if options.add_noqa:
        return "add-noqa"
    if options.unused_noqa:
        return "remove-unused" if edits else "find-unused"
    if edits:
        return "fix-unsafe" if options.unsafe_fixes else "fix"
    return "check"


def _read_standard_input(options: Namespace) -> dict[str, bytes]:
    data = sys.stdin.buffer.read() if sys.stdin else b""
    return {os.path.abspath(options.stdin_filename or "-"): data}


def _print_report(diagnostics: list[Diagnostic], options: Namespace) -> None:
    if options.statistics:
        from dtype_lint.report import statistics

        write(statistics.render(diagnostics, as_json=options.output_format == "json"))
        return
    if options.changed_since and options.output_format in report.FOR_REVIEWS:
        from dtype_lint.lint.changes import Changes

        diagnostics = list(map(Changes(options.changed_since, os.getcwd()).at_change, diagnostics))
    write(report.render(options.output_format, diagnostics))


def _print_diff(outcome: LintRun) -> None:
    from dtype_lint.report.diff import unified

    for path, rewrite in sorted(outcome.rewrites.items()):
        write(unified(path, rewrite.old, rewrite.new))
    _say_each([each for each in outcome.diagnostics if each.code == NOT_CHECKED])


def _print_source(outcome: LintRun, contents: dict[str, bytes]) -> None:
    """An editor replaces its buffer with this, so it is printed even if nothing was fixed."""
    for path, data in contents.items():
        write(outcome.rewrites[path].new if path in outcome.rewrites else data)
    _say_each(outcome.diagnostics)


def _say_each(diagnostics: list[Diagnostic]) -> None:
    for each in diagnostics:
        say(f"{location(each)}: {each.code} {each.message}")
