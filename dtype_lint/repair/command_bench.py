"""Run the user's command on scratch copies of the files. Its twins stand for a float32 run."""

import os
import pickle
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dtype_lint.model.verdicts import Result
from dtype_lint.repair.evidence import CommandRequest, Observation, Observations, Observed
from dtype_lint.repair.trials import Bench, Checked, Steps
from dtype_lint.runtime.jobs import Float32Change, Variant
from dtype_lint.runtime.processes import Workers
from dtype_lint.verifier.commands import outputs
from dtype_lint.verifier.commands.records import Settings
from dtype_lint.verifier.commands.running import CommandRun, run_command
from dtype_lint.verifier.running import Progress

_WIDENED = {Observation.HALF: Observation.WIDE, Observation.HALF_DTYPE: Observation.WIDE_DTYPE}


class CommandBench(Bench):
    def __init__(
        self, workers: Workers, command: Sequence[str], settings: Settings, progress: Progress
    ) -> None:
        super().__init__(workers, progress)
        self._command, self._settings = command, settings._replace(on_trial=True)
        self._runs: dict[Steps, CommandRun] = {}
        self._repeats: bool | None = None
        baseline = self._baseline = self._runs[()] = self._run(self._settings, "as it is")
        self.results, self.imported = [self._verdict(baseline)], baseline.imported
        if time.monotonic() > workers.deadline:
            reason = "the command did not end within the budget (see --budget)"
            self.results = [replace(self.results[0], verdict="not-run", reason=reason, origin=None)]

    def _run(self, settings: Settings, label: str) -> CommandRun:
        def should_stop() -> bool:
            self._progress(f"{label}: the command is running")
            return time.monotonic() > self._workers.deadline

        return run_command(self._command, settings, should_stop)

    def _verdict(self, run: CommandRun) -> Result:
        """The worst fault stands for all. Each one that has gone counts as a check that passed."""
        first, cured = self._baseline.results[0], len(self._baseline.faults) - len(run.faults)
        checks = ("the command",) * (1 + max(cured, 0))
        return replace(run.results[0], dtype=first.dtype, checks=checks)

    def _as_written(self, steps: Steps, label: str = "checking the patch") -> CommandRun:
        if steps not in self._runs:
            with self._timing():
                self._runs[steps] = self._run(
                    self._settings._replace(overlay=self._overlay(steps)), label
                )
        return self._runs[steps]

    def _measure_float32(self) -> Observations:
        seen = self._observe((), Variant("", None), "measuring")
        return seen[1] if seen else Observations()

    def _observe(
        self, steps: Steps, variant: Variant, label: str
    ) -> tuple[Observed, Observations] | None:
        copies, answers = self._instrumented(steps), self._workers.folder()
        request = CommandRequest(self._statements(), list(copies.values()), answers)
        guest = f"dtype_lint.repair.guest:{self._workers.copy('request', pickle.dumps(request))}"
        with self._timing():
            run = self._run(self._settings._replace(overlay=copies, guest=guest, eager=True), label)
        found = [pickle.loads(Path(answers, name).read_bytes()) for name in os.listdir(answers)]
        result = self._verdict(run)
        if result.verdict == "not-run" or not found:
            return None
        evidence: Observations = max(found, key=lambda each: each.clock)
        return Observed(result, evidence), _in_float32(evidence)

    def _changes_float32(self, steps: Steps, label: str) -> bool:
        return self._float32_change(self._as_written(steps, label)) == "changed"

    def _float32_change(self, run: CommandRun) -> Float32Change:
        before, tolerance = self._baseline.outputs, self._settings.tolerance
        change = outputs.change(run.outputs, before, tolerance)
        if change == "changed" and self._repeats is None:
            with self._timing():
                again = self._run(self._settings, "as it is, again")
            self._repeats = outputs.change(again.outputs, before, tolerance) != "changed"
        return "not compared" if change is None or self._repeats is False else change

    def verify(self, steps: Steps) -> Checked:
        run = self._as_written(steps)
        return Checked([self._verdict(run)], self._float32_change(run))

    def in_other_modes(self, steps: Steps) -> list[Result]:
        return []

    def float32_share(self, steps: Steps, variant: Variant) -> float | None:
        share = self._as_written(steps).results[0].half_share
        return 0.0 if share is None else 1 - share


def _in_float32(evidence: Observations) -> Observations:
    widened = {
        number: replace(seen, kinds={_WIDENED.get(e, e) for e in seen.kinds}, peak=seen.twin_peak)
        for number, seen in evidence.seen.items()
    }
    return Observations(widened)
