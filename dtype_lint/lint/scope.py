"""Narrow a run to what is new: findings that no baseline lists, on lines that changed."""

import os
from collections.abc import Callable, Sequence

from dtype_lint.lint.runner import Filter
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.diagnostics import Diagnostic


def build_filter(
    files: Sequence[str],
    finder: SettingsFinder,
    changed_since: str | None = None,
    warn: Callable[[str], None] = lambda _: None,
) -> Filter | None:
    """Return None if every finding counts. A bad baseline or revision raises before any work."""
    if changed_since is None and not any(finder.for_file(path).baseline for path in files):
        return None
    from dtype_lint.lint.baseline import BaselineFilter

    not_accepted = BaselineFilter(finder)
    for path in files:
        not_accepted.baseline_for(path)
    if changed_since is None:
        return not_accepted
    from dtype_lint.lint.changes import Changes

    if not Changes(changed_since, os.getcwd()).has_common_history:
        warn(
            f"warning: HEAD has no history in common with {changed_since}, as in a shallow clone, "
            "so what changed there counts too; `git fetch --unshallow` mends that"
        )

    def keep(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        changes = Changes(changed_since, os.getcwd())  # Each round of fixes moves the lines.
        return [each for each in not_accepted(diagnostics) if changes.touches(each)]

    return keep
