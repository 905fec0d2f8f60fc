"""`--fix` with `--verify` or `--check-with`: write the fixes on trial, and undo what does harm."""

import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial

from dtype_lint.cli import check_with
from dtype_lint.cli.console import say
from dtype_lint.lint.engine import Action
from dtype_lint.lint.journal import on_trial
from dtype_lint.lint.runner import Filter, LintRun, Runner, has_work
from dtype_lint.lint.settings import SettingsFinder, parse_modes
from dtype_lint.model.setups import HALF_TYPES


def fix_and_prove(
    options: Namespace,
    files: Sequence[str],
    action: Action,
    finder: SettingsFinder,
    runner: Runner,
    keep: Filter | None,
) -> tuple[LintRun, bool]:
    """Return the outcome as the files now stand, and whether verifying them failed."""
    command, before, failed = options.check_with, None, False
    undone: list[str] = []
    with on_trial(say) as journal:
        if command and has_work(runner.run(files, "check", keep=keep).diagnostics, action):
            before = check_with.run_command(command, "before the fixes")
        elif command:
            say("check: there is nothing to fix, so the command was not run")
        outcome = runner.run(files, action, keep=keep, write=journal.write)
        if options.verify:
            # With a command still to come, a model that runs proves nothing yet.
            on_proved = None if before else journal.proved.add
            undo = partial(journal.switch, fixed=False)
            undone, failed = _verify(options, outcome, files, finder, undo, on_proved)
        if before and (paths := sorted(outcome.rewrites.keys() - undone)):
            undone += check_with.Bisection(command, journal, paths).run(before)
    if undone:
        outcome = outcome._replace(
            diagnostics=runner.run(files, "check", keep=keep).diagnostics,
            rewrites={path: each for path, each in outcome.rewrites.items() if path not in undone},
        )
    return outcome, failed


def _verify(
    options: Namespace,
    outcome: LintRun,
    files: Sequence[str],
    finder: SettingsFinder,
    undo: Callable[[str], object],
    on_proved: Callable[[str], None] | None,
) -> tuple[list[str], bool]:
    from dtype_lint.verifier.fixcheck import FixedSource, check_fixes

    projects = [finder.for_file(path) for path in outcome.rewrites or files]
    projects.append(finder.for_folder(os.getcwd()))
    targets = dict.fromkeys(target for each in projects for target in each.verify_targets)
    stated_types = (each.policy.plan.stated_types for each in projects[:-1] or projects)
    dtypes = {dtype for each in stated_types for dtype in each or HALF_TYPES}
    changes = [
        FixedSource(path, rewrite.old, rewrite.new, rewrite.unsafe)
        for path, rewrite in sorted(outcome.rewrites.items())
    ]
    flags: dict[str, object] = {"device": options.device or "auto"}
    if modes := options.mode and parse_modes(options.mode, "--mode"):
        flags["modes"] = tuple(sorted(modes, reverse=True))
    defaults: dict[str, object] = {"dtypes": tuple(sorted(dtypes, reverse=True))}
    if stated := {m for each in projects for m in each.policy.plan.stated_modes}:
        defaults["project_modes"] = tuple(sorted(stated, reverse=True))
    if options.target_dtype:
        flags["dtypes"] = defaults["dtypes"]
    return check_fixes(changes, undo, list(targets), defaults, on_proved, flags)
