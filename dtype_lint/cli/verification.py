"""`--fix --verify`: hand the fixed files to the verifier, and account for what it undid."""

import os
from collections.abc import Sequence

from dtype_lint.runner import Filter, Outcome, Runner
from dtype_lint.settings import SettingsFinder
from dtype_lint.verifier.fixcheck import Change, check_fixes


def verify_fixes(
    outcome: Outcome,
    files: Sequence[str],
    finder: SettingsFinder,
    runner: Runner,
    keep: Filter | None,
) -> tuple[Outcome, bool]:
    """Return the outcome as the files now stand, and whether a model fails."""
    projects = [finder.for_file(path) for path in outcome.rewrites or files]
    projects.append(finder.for_folder(os.getcwd()))
    targets = dict.fromkeys(target for each in projects for target in each.located_targets())
    dtypes = {dtype for each in projects[:-1] or projects for dtype in each.policy.target_dtypes}
    changes = [
        Change(path, rewrite.old, rewrite.new, rewrite.unsafe)
        for path, rewrite in sorted(outcome.rewrites.items())
    ]
    undone, failed = check_fixes(changes, list(targets), sorted(dtypes, reverse=True))
    if undone:
        outcome = outcome._replace(
            diagnostics=runner.run(files, "check", keep=keep).diagnostics,
            rewrites={path: each for path, each in outcome.rewrites.items() if path not in undone},
        )
    return outcome, failed
