"""Turn the events of worker processes into results, whatever becomes of those processes."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from dtype_lint.model.errors import UsageError
from dtype_lint.model.targets import Options, Target
from dtype_lint.model.verdicts import Origin, Result, Verification
from dtype_lint.runtime.jobs import (
    Again,
    Compared,
    Finished,
    Float32Change,
    Import,
    Imported,
    Inferred,
    Job,
    Judged,
    Loaded,
    Refused,
    Setup,
    Stage,
    Variant,
)
from dtype_lint.runtime.preloading import leading_imports
from dtype_lint.runtime.processes import Death, Workers

Progress = Callable[[str], None]

_FLOAT32_TASK = "dtype_lint.verifier.worker.reference:run_float32"
_TASKS = "dtype_lint.verifier.worker.verification"
_WIDER_CARRY = "carry input and carry output must have equal types"
_MOST_RESTARTS = 20


@dataclass
class Process:
    """All that one worker said, and how it died if it did."""

    stage: Stage = field(default_factory=lambda: Stage("starting"))
    loaded: Loaded | None = None
    judged: Judged | None = None
    refused: Result | None = None
    again: Setup | None = None
    inferred: Inferred | None = None
    imported: frozenset[str] = frozenset()
    float32_change: Float32Change | None = None
    value: object = None
    death: Death | None = None

    def take(self, event: object) -> None:
        match event:
            case Stage():
                self.stage = event
            case Loaded():
                self.loaded = event
            case Judged():
                self.judged = event
            case Again(setup):
                self.again = setup
            case Inferred():
                self.inferred = event
            case Imported(paths):
                self.imported |= paths
            case Compared(change):
                self.float32_change = change
            case Refused(result, usage):
                if usage:
                    raise UsageError(result.reason)
                self.refused = result
            case Finished(value):
                self.value = value

    @property
    def failure(self) -> str:
        """Say why the task did not get to its end."""
        if self.death:
            return f"{self.stage.text}: {self.death.cause}"
        return self.refused.reason if self.refused else ""

    @property
    def origin(self) -> Origin | None:
        if self.death and self.death.frames:
            return Origin(*self.death.frames[0], callers=self.death.frames[1:])
        return self.refused.origin if self.refused else None


def run_process(
    workers: Workers,
    job: Job,
    progress: Progress | None = None,
    imports: tuple[Import, ...] | None = None,
) -> Process:
    process = Process()

    def on_event(event: object) -> None:
        process.take(event)
        if progress and isinstance(event, Stage):
            progress(event.text)

    imports = leading_imports(job.target) if imports is None else imports
    process.death = workers.run(job, imports, on_event)
    return process


@dataclass
class Run:
    """All that was learnt of one target. `job` is as the float32 run left it."""

    job: Job
    float32: Process
    results: list[Result] = field(default_factory=list)
    imported: frozenset[str] = frozenset()
    float32_change: Float32Change | None = None

    @property
    def imports(self) -> tuple[Import, ...] | None:
        return self.float32.loaded.imports if self.float32.loaded else None


def run_float32(
    workers: Workers,
    job: Job,
    progress: Progress | None = None,
    imports: tuple[Import, ...] | None = None,
) -> Run:
    for _ in range(_MOST_RESTARTS):
        job = replace(job, task=_FLOAT32_TASK, variant=None, reference=workers.folder())
        process = run_process(workers, job, progress, imports)
        if process.inferred:
            process = run_process(workers, job, progress, process.inferred.imports)
        if process.again is None:
            break
        job = replace(job, setup=process.again)
        if job.setup.on_cpu_because:
            job = replace(job, options=replace(job.options, device="cpu"))
    else:
        reason = "each guess at its inputs failed on the GPU; add --input, or use --device cpu"
        process.refused = Result(job.target.text, "", None, "not-run", reason)
    return Run(job, process, [], process.imported, process.float32_change)


def run_job(
    workers: Workers,
    job: Job,
    progress: Progress | None = None,
    imports: tuple[Import, ...] | None = None,
) -> Run:
    """Verify a target. Float32, each variant and each trace has a process of its own."""
    run = run_float32(workers, job, progress, imports)
    float32 = run.float32
    if float32.loaded is None:
        refused = Result(job.target.text, "", None, "not-run", float32.failure)
        cut_short = float32.death is not None and float32.death.at_limit
        refused = replace(refused, origin=float32.origin, cut_short=cut_short)
        run.results = [replace(refused, dtype=dtype) for dtype in job.options.dtypes]
        return run
    variants = _Variants(workers, run, progress)
    for variant in float32.loaded.variants:
        result = variants.judge(variant)
        wrong = result.verdict in ("non-finite", "inaccurate") or _WIDER_CARRY in result.reason
        if (job.explain and wrong) or (job.profile and result.verdict == "pass"):
            result = variants.explain(result)
        run.results.append(replace(result, tolerance=job.options.tolerance))
    return run


class _Variants:
    def __init__(self, workers: Workers, run: Run, progress: Progress | None) -> None:
        self._workers, self._run, self._progress = workers, run, progress
        self._repeats: dict[str, bool] = {}  # For each check that has been run twice in float32.

    def _start(self, task: str, variant: Variant | None, payload: object = None) -> Process:
        job = replace(self._run.job, task=f"{_TASKS}:{task}", variant=variant, payload=payload)
        return run_process(self._workers, job, self._progress, self._run.imports)

    def judge(self, variant: Variant) -> Result:
        process, float32 = self._start("judge", variant), self._run.float32
        self._run.imported |= process.imported
        assert float32.loaded is not None
        result = Result(self._run.job.target.text, *variant, "not-run", "")
        result, final = process.judged or (replace(result, device=float32.loaded.device), False)
        if final:  # With no reason, it ran out of float32 results to compare with.
            return replace(result, reason=result.reason or float32.failure)
        result = replace(result, origin=process.origin, error=None)
        if process.death and process.stage.in_half and not process.death.at_limit:
            return replace(result, verdict="raises", reason=process.death.cause)
        result = replace(result, verdict="not-run", reason=process.failure, cut_short=True)
        return replace(result, checks=result.checks[:-1])

    def explain(self, result: Result) -> Result:
        check = result.checks[-1 if result.failed else 0]
        if check not in self._repeats and result.verdict == "inaccurate":
            self._repeats[check] = self._start("repeats_float32", None, check).value is not False
        if result.verdict == "inaccurate" and not self._repeats[check]:
            warning = "two float32 runs disagree too: seed the target's random numbers"
            return replace(result, warnings=(warning, *result.warnings))
        process = self._start("explain", Variant(result.dtype, result.mode), result)
        if isinstance(process.value, Result):
            return process.value
        warning = f"the origin is unknown, because tracing failed: {process.failure}"
        return replace(result, warnings=(*result.warnings, warning))


def verify_targets(
    targets: Sequence[tuple[Target, Options]],
    *,
    profile: bool = False,
    search_path: tuple[str, ...] = (),
    progress: Progress | None = None,
) -> Verification:
    from dtype_lint.verifier.linking import Linker

    results: list[Result] = []
    linker = Linker()
    with Workers() as workers:
        for number, (target, options) in enumerate(targets, 1):
            label = f"[{number}/{len(targets)}] {target.text}" if targets[1:] else target.text
            job = Job(target, options, profile=profile, search_path=search_path)
            run = run_job(workers, job, labelled(progress, label))
            results += map(linker.link, run.results)
            shutil.rmtree(run.job.reference, ignore_errors=True)
    return Verification(tuple(results), targets[0][1].tolerance)


def labelled(progress: Progress | None, label: str) -> Progress | None:
    return None if progress is None else lambda text: progress(f"{label}: {text}")
