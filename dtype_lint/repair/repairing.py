"""One repair from start to finish, short of writing anything."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from dtype_lint.model.halves import BOTH, Half
from dtype_lint.model.phrases import percent, shown
from dtype_lint.model.targets import Options, Target
from dtype_lint.model.verdicts import Result
from dtype_lint.repair.command_bench import CommandBench
from dtype_lint.repair.keeping import Kept
from dtype_lint.repair.patching import Step
from dtype_lint.repair.search import Search
from dtype_lint.repair.syntax import Program
from dtype_lint.repair.target_bench import TargetBench
from dtype_lint.repair.trials import Bench, OutOfTime, Steps
from dtype_lint.runtime.jobs import Float32Change, Variant
from dtype_lint.runtime.processes import Workers
from dtype_lint.source.loading import load_source
from dtype_lint.source.python import Source, SourceError
from dtype_lint.verifier.commands.records import Settings
from dtype_lint.verifier.running import Progress

_MODULE_SEARCH = "dtype_lint.repair.module_search:find_modules"


@dataclass(frozen=True)
class Budget:
    seconds: float = 900.0
    float32_share: float = 0.5

    @property
    def spent(self) -> str:
        return f"The budget of {self.seconds:g} seconds ran out (see --budget)."


@dataclass
class Offer:
    """Modules of a checkpoint to keep in float32, and the results with them."""

    kept: Kept
    after: list[Result]
    moved_share: float | None
    float32_change: Float32Change


@dataclass
class Repair:
    """What a repair found. `files` maps each path to its old and new bytes."""

    before: list[Result]  # In both half types.
    wanted: list[Result]  # Those of `before` that were asked for.
    after: list[Result] = field(default_factory=list)
    steps: Steps = ()
    files: dict[str, tuple[bytes, bytes]] = field(default_factory=dict)
    float32_change: Float32Change | None = None
    float32_share: float | None = None  # Of the matmul work, after the patch...
    moved_share: float | None = None  # ...and how much of that the patch moved there.
    attempts: list[tuple[Sequence[Step], str]] = field(default_factory=list)
    closest: Result | None = None
    notes: list[str] = field(default_factory=list)
    offer: Offer | None = None

    @property
    def needed(self) -> bool:
        return any(result.failed for result in self.wanted)

    def for_page(self) -> tuple[Result, ...]:
        """Return the results that were asked for, before and after."""
        dtypes = {each.dtype for each in self.wanted}
        cured = self.after if self.files else self.offer.after if self.offer else []
        after = [each for each in cured if each.dtype in dtypes]
        return (*self.wanted, *(replace(e, target=f"{e.target}, repaired") for e in after))


def find_repair(
    target: Target,
    roots: Sequence[str],
    options: Options,
    limits: Budget,
    progress: Progress,
    *,
    profile: bool = False,
) -> Repair:
    with Workers() as workers:
        workers.deadline = time.monotonic() + limits.seconds
        bench = TargetBench(workers, target, options, progress, profile)
        before = bench.results
        repair = Repair(before, [each for each in before if each.dtype in options.dtypes])
        try:
            if repair.needed and target.kind == "checkpoint":
                repair.offer = _offer(bench, repair, limits)
            if repair.needed and roots:
                _Repairer(bench, repair, limits).run(roots)
        except OutOfTime:
            pass
        if not repair.files and (roots or not repair.offer) and time.monotonic() > workers.deadline:
            repair.notes.append(limits.spent)
        return repair


def find_command_repair(
    command: Sequence[str],
    roots: Sequence[str],
    settings: Settings,
    limits: Budget,
    progress: Progress,
) -> Repair:
    with Workers() as workers:
        workers.deadline = time.monotonic() + limits.seconds
        bench = CommandBench(workers, command, settings, progress)
        repair = Repair(bench.results, bench.results)
        try:
            if repair.needed:
                _Repairer(bench, repair, limits).run(roots)
        except OutOfTime:
            repair.notes.append(limits.spent)
        return repair


def _offer(bench: TargetBench, repair: Repair, limits: Budget) -> Offer | None:
    def refuse(reason: str) -> None:
        repair.notes.append(f"No modules in float32 are offered: {reason}.")

    kept, failing = Kept((), False), [_variant(each) for each in repair.wanted if each.failed]
    for variant in failing:
        found = bench.ask(_MODULE_SEARCH, variant, "choosing modules")
        if not isinstance(found.value, Kept):
            refuse(str(found.value or found.failure))
            return None
        kept = kept.joined(found.value)
    run = bench.verify((), kept.source())
    must_pass = {*failing, *(_variant(each) for each in repair.before if each.verdict == "pass")}
    shares = [bench.float32_share((), failing[0], lines) for lines in (kept.source(), "")]
    moved = None if shares[0] is None else max(0.0, shares[0] - (shares[1] or 0))
    if run.float32_change not in ("identical", "rounding"):
        refuse("they change the float32 result")
    elif left := [r for r in run.results if _variant(r) in must_pass and r.verdict != "pass"]:
        refuse(f"with them, {left[0].dtype} is {left[0].verdict} ({left[0].reason})")
    elif moved is not None and moved > limits.float32_share:
        refuse(f"they take {percent(moved)} of the matmul work (see --max-float32-share)")
    else:
        return Offer(kept, run.results, moved, run.float32_change)
    return None


class _SpoilsTheOtherHalf(Exception):
    """The plain spelling widens both half types, so one that names the failing type is needed."""


class _Repairer:
    def __init__(self, bench: Bench, repair: Repair, limits: Budget) -> None:
        self._bench, self._repair, self._limits = bench, repair, limits
        self._must_pass = {_variant(each) for each in repair.before if each.verdict == "pass"}
        self._share_before: dict[Variant, float] = {}

    def run(self, roots: Sequence[str]) -> None:
        bench, repair = self._bench, self._repair
        bench.program = Program(self._sources(roots))
        if not bench.program.files:
            where = ", ".join(map(shown, roots))
            repair.notes.append(f"No Python file from {where} was imported.")
            return
        steps: Steps = ()
        for result in (each for each in repair.wanted if each.failed):
            variant = _variant(result)
            self._must_pass.add(variant)
            if any(_variant(each) == variant and not each.failed for each in repair.after):
                continue  # The patch so far cures this one too.
            bench.study((result.checks or ("the probe",))[-1])
            try:
                found = self._search(variant, steps)
            except _SpoilsTheOtherHalf:
                failing = (Half(each.dtype) for each in repair.wanted if each.failed)
                bench.program.halves = frozenset(failing)
                found = self._search(variant, steps)
            if found is None:
                repair.after = []
                return
            steps = found
        repair.steps = tuple(sorted(steps, key=lambda step: (step.path, step.line)))
        for path, edited in bench.edited(steps).items():
            if edited.source.data != edited.file.source.data:
                repair.files[path] = edited.file.source.data, edited.data

    def _search(self, variant: Variant, steps: Steps) -> Steps | None:
        search = Search(self._bench, variant, partial(self._accept, variant), steps)
        try:
            return search.run()
        finally:
            self._repair.attempts += search.attempts
            self._repair.closest = search.best.facts.result if search.best else None

    def _sources(self, roots: Sequence[str]) -> list[Source]:
        """Load the files under --in that the target imported. A probe's own stays as it is."""
        sources = []
        for path in sorted(self._bench.imported):
            inside = any(path == r or path.startswith(os.path.join(r, "")) for r in roots)
            if inside and path.endswith(".py") and (path in roots or not self._is_probe(path)):
                try:
                    sources.append(load_source(path))
                    sources[-1].parse()
                except SourceError as error:
                    self._repair.notes.append(f"{shown(path)} was left out: {error}.")
        return sources

    def _is_probe(self, path: str) -> bool:
        return self._bench.probe is not None and path == os.path.realpath(self._bench.probe)

    def _accept(self, variant: Variant, steps: Steps) -> bool:
        repair = self._repair
        run = self._bench.verify(steps)
        failing = [r for r in run.results if _variant(r) in self._must_pass and r.verdict != "pass"]
        if run.float32_change in (None, "changed"):
            return self._reject("it changes the float32 result")
        spared = {each.dtype for each in failing} - {e.dtype for e in repair.wanted if e.failed}
        if spared and self._bench.program.halves == BOTH:
            raise _SpoilsTheOtherHalf
        if failing:
            return self._reject(f"{failing[0].dtype} would no longer pass ({failing[0].verdict})")
        for result in self._bench.in_other_modes(steps):
            if result.verdict != "pass" and _variant(result) in self._passing_elsewhere:
                where = f"{result.dtype} in the mode {result.mode}"
                return self._reject(f"{where} would no longer pass ({result.verdict})")
        share = self._bench.float32_share(steps, variant)
        moved = share
        if share:
            if variant not in self._share_before:
                self._share_before[variant] = self._bench.float32_share((), variant) or 0.0
            moved = max(0.0, share - self._share_before[variant])
        if moved is not None and moved > self._limits.float32_share:
            cause = f"it moves {percent(moved)} of the matmul work to float32"
            return self._reject(f"{cause} (see --max-float32-share)")
        repair.after, repair.float32_change = run.results, run.float32_change
        repair.float32_share, repair.moved_share = share, moved
        return True

    @cached_property
    def _passing_elsewhere(self) -> set[Variant]:
        return {_variant(each) for each in self._bench.in_other_modes(()) if each.verdict == "pass"}

    def _reject(self, reason: str) -> bool:
        note = f"A patch that passed was rejected: {reason}."
        self._repair.notes += [] if note in self._repair.notes else [note]
        return False


def _variant(result: Result) -> Variant:
    return Variant(result.dtype, result.mode)
