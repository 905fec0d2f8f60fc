"""`--write-baseline` and `--prune-baseline`."""

import os
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import PurePath

from dtype_lint.cli.console import say
from dtype_lint.lint.baseline import Baseline
from dtype_lint.lint.git import GitError, not_checked_out, top_of
from dtype_lint.lint.runner import Runner
from dtype_lint.lint.settings import Settings, SettingsFinder
from dtype_lint.model.catalogue import NOT_CHECKED
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.errors import UsageError
from dtype_lint.model.phrases import plural, relative_path
from dtype_lint.source.projects import boundary, is_within, stays_in


def update_baselines(
    named: Sequence[str], files: Sequence[str], finder: SettingsFinder, runner: Runner, grow: bool
) -> list[Diagnostic]:
    """Update each file's baseline, and return what could not be read and so is not in it.

    Entries for other files and other rules stay.
    """
    checked: dict[str, dict[str, Collection[str]]] = {}
    for file in (None, *files):
        settings = finder.for_file(file) if file else finder.for_folder(os.getcwd())
        if settings.baseline:
            if settings.baseline not in checked:
                _check_place(settings.baseline, settings, finder)
            codes = checked.setdefault(settings.baseline, {})
            codes |= {file: settings.policy_for(file).codes} if file else {}
    if not checked:
        raise UsageError("name the baseline with --baseline FILE, or `baseline` in pyproject.toml")
    baselines = [
        Baseline(path) if grow and _is_blank(path) else Baseline.read(path) for path in checked
    ]
    wanted = runner.check(files) if grow else []
    # An entry that only another dtype or a note reports must outlive this run's settings.
    possible = runner.check_widely(files) if any(each.counts for each in baselines) else []
    is_deleted = partial(_is_deleted, [os.path.realpath(each) for each in named], {})
    for baseline in baselines:
        codes = checked[baseline.path]
        added, removed = baseline.update(
            codes,
            [each for each in possible if each.path in codes],
            [each for each in wanted if each.path in codes],
            is_deleted,
        )
        baseline.write()
        say(
            f"{relative_path(baseline.path)} lists {plural(baseline.counts.total(), 'finding')} "
            f"({added} added, {removed} removed)."
        )
    return [each for each in wanted or possible if each.code == NOT_CHECKED]


def _check_place(path: str, settings: Settings, finder: SettingsFinder) -> None:
    """A setting came with the clone, so only the flag may name a file elsewhere."""
    project = boundary(settings.root) or os.path.realpath(settings.root)
    if path != finder.overrides.baseline and not stays_in(path, project):
        raise UsageError(
            f"the setting `baseline` leads out of the project, to {os.path.realpath(path)}; "
            "to write there, name it with --baseline"
        )


def _is_deleted(named: Sequence[str], elsewhere: dict[str, set[str]], path: str) -> bool:
    """Tell a deleted file from one that is only missing from this copy of the project."""
    path = os.path.realpath(path)
    if os.path.lexists(path) or not any(is_within(path, each) for each in named):
        return False
    if (top := top_of(path)) is None:
        return True
    if top not in elsewhere:
        try:
            elsewhere[top] = set(not_checked_out(top))
        except GitError:
            return False
    return elsewhere[top].isdisjoint([path, *map(str, PurePath(path).parents)])


def _is_blank(path: str) -> bool:
    return not os.path.exists(path) or os.path.getsize(path) == 0
