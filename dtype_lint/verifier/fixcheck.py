"""`--fix --verify`: run the models in the fixed files before and after, and undo what got worse."""

import ast
import math
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dtype_lint.lint.verify_targets import ConfiguredTarget
from dtype_lint.model.errors import UsageError
from dtype_lint.model.phrases import shown
from dtype_lint.model.targets import Options, Target, parse_target
from dtype_lint.model.verdicts import Result
from dtype_lint.runtime.jobs import Import, Job
from dtype_lint.runtime.processes import Workers
from dtype_lint.runtime.progress import StatusLine
from dtype_lint.source.loading import is_notebook, load_source
from dtype_lint.source.writing import WriteError
from dtype_lint.verifier.running import Run, labelled, run_job, run_process

_LISTING_TASK = "dtype_lint.verifier.worker.listing:list_models"


class FixedSource(NamedTuple):
    """A file that has been fixed. `after` is already on disk."""

    path: str
    before: bytes
    after: bytes
    unsafe: bool


class FixVerdict(NamedTuple):
    """The paths whose fixes were undone, and whether a model fails or none could be run."""

    undone: list[str]
    failed: bool


def check_fixes(
    changes: Sequence[FixedSource],
    undo: Callable[[str], object],
    targets: Sequence[ConfiguredTarget] = (),
    defaults: Mapping[str, Any] | None = None,
    on_proved: Callable[[str], None] | None = None,
    flags: Mapping[str, Any] | None = None,
    deadline: float = math.inf,
) -> FixVerdict:
    """Verify the models in `changes`, and `targets`. Prints a line for each on standard error.

    `defaults` and `flags` are fields of `Options`. A target's settings override only the first.
    """

    def options(entry: ConfiguredTarget) -> Options:
        return entry.options(defaults or {}, flags or {})

    with Workers() as workers, StatusLine() as status:
        workers.deadline = deadline
        check = _FixCheck(workers, status, changes, undo, options)
        return check.run(targets, on_proved)


class _FixCheck:
    def __init__(
        self,
        workers: Workers,
        status: StatusLine,
        changes: Sequence[FixedSource],
        undo: Callable[[str], object],
        options: Callable[[ConfiguredTarget], Options],
    ) -> None:
        self._take_back = undo
        self._workers, self._status, self._options_of = workers, status, options
        self._options = options(ConfiguredTarget(""))
        self._changes = {os.path.realpath(each.path): each for each in changes}
        self._originals = {
            path: workers.copy(path, each.before)
            for path, each in self._changes.items()
            if not is_notebook(path)
        }
        self._undone: list[str] = []
        self._count = ""
        self._imports: dict[str, tuple[Import, ...] | None] = {}

    def run(
        self, configured: Sequence[ConfiguredTarget], on_proved: Callable[[str], None] | None
    ) -> FixVerdict:
        listed, failed = [], False
        for entry in configured:
            try:
                listed.append((parse_target(entry.text), self._options_of(entry)))
            except UsageError as error:
                self._status.say(f"verify {entry.text}: not run: {error}")
                failed = True
        known = {(each.source, each.name or "run") for each, _ in listed}
        found = [target for path in self._originals for target in self._models_in(path)]
        pending = [(t, self._options) for t in found if (t.source, t.name) not in known] + listed
        standing: dict[tuple[Target, Options], Run] = {}
        while pending:
            target, undone = pending.pop(0), len(self._undone)
            self._count = f"[{len(standing) + 1}/{len(standing) + 1 + len(pending)}] "
            standing[target] = self._check(*target, len(pending))
            # An undone file may be what cured a model that was checked earlier.
            gone = set(self._undone[undone:])
            pending += [t for t, run in standing.items() if t != target and run.imported & gone]
            if on_proved:
                for path in self._covered(standing.values()) - {each.source for each, _ in pending}:
                    on_proved(self._changes[path].path)
        failed |= not self._account_for_coverage(standing.values())
        failed |= any(r.failed or r.cut_short for run in standing.values() for r in run.results)
        failed |= any(not _ran(standing[each]) for each in listed)
        return FixVerdict([self._changes[path].path for path in self._undone], failed)

    def _covered(self, runs: Collection[Run]) -> set[str]:
        """Return the files whose fixes still stand, and which a model that ran has imported."""
        imported = {path for run in runs if _ran(run) for path in run.imported}
        return (self._changes.keys() & imported) - set(self._undone)

    def _account_for_coverage(self, runs: Collection[Run]) -> bool:
        """Say what was not verified, and tell whether anything that had to be was."""
        hint = "list a model that runs in [tool.dtype-lint.verify], or use --check-with"
        if not any(map(_ran, runs)):
            if self._changes or runs:
                self._status.say(f"verify: nothing was verified, as no model ran; {hint}")
            return not (self._changes or runs)
        covered = self._covered(runs)
        if left := sorted(self._changes.keys() - covered - set(self._undone)):
            names = ", ".join(map(shown, left))
            self._status.say(f"verify: no model that ran uses the fixes in {names}; {hint}")
        return bool(covered or self._undone or not left)

    def _models_in(self, path: str) -> list[Target]:
        if not _may_define_a_model(path, self._changes[path].before):
            return []
        file = Target(shown(path), "file", path, is_discovered=True)
        job = Job(file, self._options, _LISTING_TASK, overlay=self._originals)
        run = run_process(self._workers, job, labelled(self._status, file.text))
        if not isinstance(run.value, list):
            self._status.say(f"verify {file.text}: not run: {run.failure}")
            return []
        self._imports[path] = run.loaded.imports if run.loaded else None
        return [replace(file, text=f"{file.text}:{name}", name=name) for name in run.value]

    def _run(self, job: Job, without: Collection[str], label: str) -> Run:
        """Run a job with the fixes of some files left out."""
        job = replace(job, overlay={path: self._originals[path] for path in without})
        progress = labelled(self._status, f"{self._count}{job.target.text}, {label}")
        return run_job(self._workers, job, progress, self._imports.get(job.target.source))

    def _check(self, target: Target, options: Options, waiting: int) -> Run:
        """Run a target before and after, undo what harms it, and return how it now stands."""
        # One large model must leave time for its own second run, and for the others.
        deadline, now = self._workers.deadline, time.monotonic()
        self._workers.deadline = now + (deadline - now) / (2 + min(waiting, 2))
        before = self._run(Job(target, options, explain=False), self._originals, "before")
        is_late, self._workers.deadline = time.monotonic() > self._workers.deadline, deadline
        if is_late:
            self._status.say(
                f"verify {target.text}: not run: too long for the time budget (see --timeout)"
            )
            before.results = [replace(e, verdict="not-run", cut_short=True) for e in before.results]
            return before
        first = before.results[0]
        if not _ran(before):
            where = " (to `dtype-lint verify`, or as a setting)" * ("add --" in first.reason)
            self._status.say(f"verify {target.text}: not run: {first.reason}{where}")
            return before
        # The same arguments and inputs, even where the fix would lead to other guesses.
        options = replace(before.job.options, init=first.init, inputs=first.inputs)
        job = Job(target, options, setup=before.job.setup, compare_float32=before.job.reference)
        after = self._run(job, (), "after")
        suspects = [
            path
            for path in self._originals
            if path in before.imported | after.imported and path not in self._undone
        ]
        note = ""
        if after.float32_change in ("changed", "rounding"):
            again = self._run(replace(job, explain=False), self._originals, "before, again")
            if again.float32_change != "identical":
                job, after.float32_change = replace(job, compare_float32=None), None
                note = "; float32 differs from run to run, so it was not compared"
        self._status.say(f"verify {target.text}: {_describe(before, after)}{note}")
        for warning in dict.fromkeys(text for each in after.results for text in each.warnings):
            self._status.say(f"  warning: {warning}")
        if not self._harm(before, after, suspects):
            return after
        for path in suspects if suspects[1:] else ():
            alone = self._run(job, set(suspects) - {path}, f"with {shown(path)} alone fixed")
            if harm := self._harm(before, alone, [path]):
                self._undo(path, f"{target.text} {harm}")
        if set(suspects) & set(self._undone):
            after = self._run(job, (), "after")
        rest = [path for path in suspects if path not in self._undone]
        if harm := self._harm(before, after, rest):
            for path in rest:
                self._undo(path, f"{target.text} {harm}")
            return before
        return after

    def _harm(self, before: Run, after: Run, paths: Collection[str]) -> str:
        if not paths:
            return ""
        for old, new in zip(before.results, after.results, strict=False):
            if new.verdict == "not-run" and not new.cut_short:
                return "no longer ran in float32"
            if old.verdict == "pass" != new.verdict:
                why = f" ({new.reason})" if new.cut_short else ""
                return f"no longer passed in {new.dtype}{why}"
        may_round = any(self._changes[path].unsafe for path in paths)
        if after.float32_change == "changed" or (
            after.float32_change == "rounding" and not may_round
        ):
            return "gave another float32 result"
        return ""

    def _undo(self, path: str, why: str) -> None:
        try:
            self._take_back(self._changes[path].path)
        except WriteError as error:
            raise UsageError(f"cannot undo the fixes in {shown(path)}: {error}") from None
        self._undone.append(path)
        self._status.say(f"undid the fixes in {shown(path)}: with them, {why}")


def _ran(run: Run) -> bool:
    return any(result.verdict != "not-run" for result in run.results)


def _may_define_a_model(path: str, data: bytes) -> bool:
    """Decide without running it, so that a script with no model is never imported."""
    for node in load_source(path, data).parse().body:
        if isinstance(node, ast.ClassDef) and node.bases:
            methods = {each.name for each in node.body if isinstance(each, ast.FunctionDef)}
            if methods & {"forward", "call", "__call__"}:
                return True
        elif isinstance(node, ast.FunctionDef) and node.name == "run":
            names = [each.arg for each in node.args.args]
            if names == ["dtype"]:
                return True
    return False


def _describe(before: Run, after: Run) -> str:
    def change(old: Result, new: Result) -> str:
        where = f" at {shown(new.origin.path)}:{new.origin.line}" if new.origin else ""
        where += f" ({new.reason})" if new.cut_short else ""
        mode = f" {new.mode}" if new.mode == "autocast" else ""
        return f"{new.dtype}{mode} {old.verdict} -> {new.verdict}{where}"

    first = before.results[0]
    parts = [change(*pair) for pair in zip(before.results, after.results, strict=False)]
    if after.float32_change:
        words = {"rounding": "changed by rounding"}
        parts.append(f"float32 {words.get(after.float32_change, after.float32_change)}")
    weights = ", random weights" if first.weights == "random" else ""
    return f"{', '.join(parts)} ({first.device}{weights})"
