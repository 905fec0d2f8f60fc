"""Run a target on scratch copies of the files, in worker processes."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from dtype_lint.model.halves import HALVES
from dtype_lint.model.targets import MODES, Options, Target
from dtype_lint.model.verdicts import Result
from dtype_lint.repair.evidence import Observations, Observed, Request
from dtype_lint.repair.trials import Bench, Checked, Steps
from dtype_lint.runtime.jobs import Job, Variant
from dtype_lint.runtime.processes import Workers
from dtype_lint.verifier.running import (
    Process,
    Progress,
    labelled,
    run_float32,
    run_job,
    run_process,
)

_Ran = TypeVar("_Ran")
_TASKS = "dtype_lint.repair.tasks"


class TargetBench(Bench):
    def __init__(
        self, workers: Workers, target: Target, options: Options, progress: Progress, profile: bool
    ) -> None:
        super().__init__(workers, progress)
        self._samples, self._profile = workers.copy("samples", b""), profile
        # The other half type is run too: a patch must not break it, and it may be a way out.
        every = replace(options, dtypes=tuple(dict.fromkeys((*options.dtypes, *HALVES))))
        job = Job(target, every, explain=profile, profile=profile)
        baseline = run_job(workers, job, labelled(progress, "as it is"))
        self.results, self.imported, self._imports = (
            baseline.results,
            baseline.imported,
            baseline.imports,
        )
        first, job = baseline.results[0], baseline.job
        self.probe = target.source if first.checks == ("the probe",) else None
        every = replace(job.options, init=first.init, inputs=first.inputs)
        self._job = replace(job, options=every, explain=False, profile=False)

    def _measure_float32(self) -> Observations:
        found = self._run_task("study_float32", (), None, "measuring").value
        return found if isinstance(found, Observations) else Observations()

    def _observe(
        self, steps: Steps, variant: Variant, label: str
    ) -> tuple[Observed, Observations] | None:
        observed = self._run_task("trial", steps, variant, label).value
        return (observed, self._float32) if isinstance(observed, Observed) else None

    def _changes_float32(self, steps: Steps, label: str) -> bool:
        options = replace(self._job.options, checks=self._job.options.checks or ("forward",))
        job = replace(self._job, options=options, compare_float32=self._job.reference)
        run = self._timed(run_float32, replace(job, overlay=self._overlay(steps)), label)
        shutil.rmtree(run.job.reference, ignore_errors=True)
        return run.float32_change not in ("identical", "rounding")

    def verify(self, steps: Steps, after_loading: str = "") -> Checked:
        """Verify the files exactly as they would be written, in float32 and both half types."""
        job = replace(self._job, compare_float32=self._job.reference, profile=self._profile)
        job = replace(job, overlay=self._overlay(steps), after_loading=after_loading)
        run = self._timed(run_job, job, "checking the patch")
        return Checked(run.results, run.float32_change)

    def in_other_modes(self, steps: Steps) -> list[Result]:
        """Run the modes that were not asked for, in which a patch must do no harm either."""
        ran = {each.mode for each in self.results}
        known = MODES if self._job.target.kind == "checkpoint" else ("cast", "autocast")
        modes = tuple(each for each in known if each not in ran)
        if not modes or None in ran:
            return []
        job = replace(self._job, options=replace(self._job.options, modes=modes))
        job = replace(job, overlay=self._overlay(steps))
        return self._timed(run_job, job, "checking the patch").results

    def float32_share(
        self, steps: Steps, variant: Variant, after_loading: str = ""
    ) -> float | None:
        job = replace(self._job, task=f"{_TASKS}:float32_share", variant=variant)
        job = replace(job, overlay=self._overlay(steps), after_loading=after_loading)
        share = self._timed(run_process, job, "checking the patch").value
        return share if isinstance(share, float) else None

    def ask(self, task: str, variant: Variant, label: str) -> Process:
        """Run a worker task on the files as they are."""
        return self._timed(run_process, replace(self._job, task=task, variant=variant), label)

    def _run_task(self, task: str, steps: Steps, variant: Variant | None, label: str) -> Process:
        request = Request(self._statements(), self._samples, self._studied)
        job = replace(self._job, task=f"{_TASKS}:{task}", variant=variant, payload=request)
        return self._timed(run_process, replace(job, overlay=self._instrumented(steps)), label)

    def _timed(self, start_run: Callable[..., _Ran], job: Job, label: str) -> _Ran:
        with self._timing():
            return start_run(self._workers, job, labelled(self._progress, label), self._imports)
