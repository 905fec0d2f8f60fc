"""`--fix` with `--verify` or `--check-with`: write the fixes on trial, and undo what does harm."""

import os
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from dtype_lint.cli import check_with
from dtype_lint.cli.console import say
from dtype_lint.lint.engine import Action
from dtype_lint.lint.journal import Journal, on_trial
from dtype_lint.lint.runner import Filter, LintRun, Runner, has_work
from dtype_lint.lint.settings import SettingsFinder, parse_modes
from dtype_lint.model.phrases import shown
from dtype_lint.model.setups import HALF_TYPES
from dtype_lint.runtime.progress import StatusLine

if TYPE_CHECKING:
    from dtype_lint.cli.command_proof import CommandProof

_BUDGET_SECONDS = 300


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
    budget = options.timeout or finder.for_folder(os.getcwd()).verify_timeout or _BUDGET_SECONDS
    with on_trial(say) as journal, StatusLine() as status:
        if command and has_work(runner.run(files, "check", keep=keep).diagnostics, action):
            before = check_with.run_command(command, "before the fixes")
        elif command:
            say("check: there is nothing to fix, so the command was not run")
        deadline, proof = time.monotonic() + budget, None
        if options.command:
            from dtype_lint.cli.command_proof import CommandProof

            proof = CommandProof(options.command, deadline, status)
        outcome = runner.run(files, action, keep=keep, write=journal.write)
        if proof:
            undone, failed = _prove(proof, journal, sorted(outcome.rewrites))
        elif options.verify:
            # With a command still to come, a model that runs proves nothing yet.
            on_proved = None if before else journal.proved.add
            undo = partial(journal.switch, fixed=False)
            undone, failed = _verify(options, outcome, files, finder, undo, on_proved, deadline)
        if before and (paths := sorted(outcome.rewrites.keys() - undone)):
            check = partial(check_with.run_command, command)
            undone += check_with.Bisection(check, journal, paths).run(before)
    if undone:
        outcome = outcome._replace(
            diagnostics=runner.run(files, "check", keep=keep).diagnostics,
            rewrites={path: each for path, each in outcome.rewrites.items() if path not in undone},
        )
    return outcome, failed


def _prove(proof: "CommandProof", journal: Journal, paths: list[str]) -> tuple[list[str], bool]:
    if not proof.can_judge:
        say("verify: so nothing was verified")
        return [], True
    undone = check_with.Bisection(proof.check, journal, paths).run() if paths else []
    used = proof.standing.imported if proof.standing else frozenset()
    if unused := [
        each for each in paths if each not in undone and os.path.realpath(each) not in used
    ]:
        say(f"verify: the command does not use the fixes in {', '.join(map(shown, unused))}")
    return undone, proof.has_failed or (bool(paths) and unused == paths)


def _verify(
    options: Namespace,
    outcome: LintRun,
    files: Sequence[str],
    finder: SettingsFinder,
    undo: Callable[[str], object],
    on_proved: Callable[[str], None] | None,
    deadline: float,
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
    return check_fixes(changes, undo, list(targets), defaults, on_proved, flags, deadline)
