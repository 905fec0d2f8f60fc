"""Turn the events of worker processes into results, whatever becomes of those processes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from dtype_lint.model.errors import UsageError
from dtype_lint.model.targets import Options, Target
from dtype_lint.model.verdicts import Origin, Result, Verdict, Verification
from dtype_lint.runtime.jobs import (
    Compared,
    Finished,
    Float32Change,
    Import,
    Imported,
    Job,
    Judged,
    Loaded,
    Refused,
    Stage,
    Variant,
)
from dtype_lint.runtime.preloading import leading_imports
from dtype_lint.runtime.processes import Death, Workers

Progress = Callable[[str], None]


@dataclass
class Run:
    """All that was learnt from one job."""

    job: Job
    by_variant: dict[Variant, Result] = field(default_factory=dict)
    settled: set[Variant] = field(default_factory=set)
    loaded: Loaded | None = None
    stage: Stage = field(default_factory=lambda: Stage("starting"))
    imported: frozenset[str] = frozenset()
    float32_change: Float32Change | None = None
    value: object = None

    @property
    def variants(self) -> tuple[Variant, ...]:
        if self.loaded:
            return self.loaded.variants
        return tuple(Variant(dtype, None) for dtype in self.job.options.dtypes)

    @property
    def results(self) -> list[Result]:
        return [self.by_variant[each] for each in self.variants if each in self.by_variant]

    def take(self, event: object) -> None:
        match event:
            case Stage():
                self.stage = event
            case Loaded():
                self.loaded = event
            case Judged(result, final):
                variant = Variant(result.dtype, result.mode)
                self.by_variant[variant] = result
                self.settled |= {variant} if final else set()
            case Imported(paths):
                self.imported |= paths
            case Compared(change):
                self.float32_change = change
            case Refused(result, usage):
                if usage:
                    raise UsageError(result.reason)
                self._give_up(result)
            case Finished(value):
                self.value = value

    def bury(self, death: Death) -> None:
        """Charge the death of a worker to whatever it was doing."""
        variant = self.stage.variant
        if variant is None or variant in self.settled:
            self._give_up(self._result("not-run", f"{self.stage.text}: {death.cause}", death))
            return
        if judged := self.by_variant.get(variant):
            warning = f"the origin is unknown, because tracing failed: {death.cause}"
            self.by_variant[variant] = replace(judged, warnings=(*judged.warnings, warning))
        else:
            result = self._result("raises", death.cause, death)
            self.by_variant[variant] = replace(result, dtype=variant.dtype, mode=variant.mode)
        self.settled.add(variant)

    def _result(self, verdict: Verdict, reason: str, death: Death) -> Result:
        origin = Origin(*death.frames[0], callers=death.frames[1:]) if death.frames else None
        device = self.loaded.device if self.loaded else None
        return Result(self.job.target.text, "", None, verdict, reason, origin=origin, device=device)

    def _give_up(self, result: Result) -> None:
        for variant in self.variants:
            unjudged = replace(result, dtype=variant.dtype, mode=variant.mode)
            self.by_variant.setdefault(variant, unjudged)
            self.settled.add(variant)


def run_job(
    workers: Workers,
    job: Job,
    progress: Progress | None = None,
    imports: tuple[Import, ...] | None = None,
    *,
    retry: bool = True,
) -> Run:
    """Run a job, starting a new worker for the variants that are left each time one dies."""
    run = Run(job)

    def on_event(event: object) -> None:
        run.take(event)
        if progress and isinstance(event, Stage):
            progress(event.text)

    imports = leading_imports(job.target) if imports is None else imports
    while True:
        run.stage = Stage("starting")
        death = workers.run(replace(job, settled=frozenset(run.settled)), imports, on_event)
        if death is not None:
            run.bury(death)
        if death is None or not retry or run.settled >= set(run.variants):
            return run


def verify_targets(
    targets: Sequence[Target],
    options: Options,
    *,
    profile: bool = False,
    search_path: tuple[str, ...] = (),
    progress: Progress | None = None,
) -> Verification:
    """Verify each target in a process of its own."""
    from dtype_lint.verifier.linking import Linker

    results: list[Result] = []
    linker = Linker()
    with Workers() as workers:
        for number, target in enumerate(targets, 1):
            label = f"[{number}/{len(targets)}] {target.text}" if targets[1:] else target.text
            job = Job(target, options, profile=profile, search_path=search_path)
            run = run_job(workers, job, labelled(progress, label))
            results += map(linker.link, run.results)
    return Verification(tuple(results), options.tolerance)


def labelled(progress: Progress | None, label: str) -> Progress | None:
    return None if progress is None else lambda text: progress(f"{label}: {text}")
