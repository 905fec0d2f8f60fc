"""Run the user's code on scratch copies of the files, with some steps applied."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from dtype_lint.model.verdicts import Result, SourceLine
from dtype_lint.repair.evidence import Observation, Observations, Observed
from dtype_lint.repair.facts import Facts
from dtype_lint.repair.patching import Conflict, Edited, Patcher, Step
from dtype_lint.repair.syntax import Program
from dtype_lint.runtime.jobs import Float32Change, Variant
from dtype_lint.runtime.processes import Workers
from dtype_lint.verifier.running import Progress

Steps = tuple[Step, ...]
_RUNS_TO_VERIFY = 10


class OutOfTime(Exception):
    """The budget is spent."""


class Trial(NamedTuple):
    steps: Steps
    facts: Facts

    @property
    def verdict(self) -> str:
        return self.facts.result.verdict


class Checked(NamedTuple):
    results: list[Result]
    float32_change: Float32Change | None


class Bench(ABC):
    """Everything that is run goes through here. No file of the user's is ever written."""

    results: list[Result]  # As the files are.
    imported: frozenset[str]
    probe: str | None = None  # A file that only drives the code.

    def __init__(self, workers: Workers, progress: Progress) -> None:
        self._workers, self._progress = workers, progress
        self._patcher = Patcher()
        self._float32 = Observations()
        self._studied = ""
        self._longest = 0.0
        self.program = Program([])

    @abstractmethod
    def _measure_float32(self) -> Observations: ...

    @abstractmethod
    def _observe(
        self, steps: Steps, variant: Variant, label: str
    ) -> tuple[Observed, Observations] | None:
        """Return what half precision showed, and what float32 did."""

    @abstractmethod
    def _changes_float32(self, steps: Steps, label: str) -> bool: ...

    @abstractmethod
    def verify(self, steps: Steps) -> Checked:
        """Verify the files exactly as they would be written."""

    @abstractmethod
    def in_other_modes(self, steps: Steps) -> list[Result]: ...

    @abstractmethod
    def float32_share(self, steps: Steps, variant: Variant) -> float | None: ...

    def edited(self, steps: Sequence[Step]) -> dict[str, Edited]:
        return {path: self._patcher.apply(file, steps) for path, file in self.program.files.items()}

    def study(self, check: str) -> None:
        """Measure float32, and leave out the files in which no tensor is computed."""
        if check == self._studied:
            return
        is_first, self._studied = not self._studied, check
        evidence = self._float32 = self._measure_float32()
        known = self.program.expressions
        busy = [
            n
            for n, seen in evidence.seen.items()
            if seen.kinds & {Observation.WIDE, Observation.LAYER}
        ]
        if busy and is_first:
            self.program.keep_only({known[number].file.path for number in busy})

    def trial(self, steps: Steps, variant: Variant, label: str, new: Steps = ()) -> Trial | None:
        """Returns nothing if the steps conflict, crash the worker or change float32."""
        try:
            seen = self._observe(steps, variant, label)
        except Conflict:
            return None
        if seen is None:
            return None
        observed, float32 = seen
        if any(step.may_change_float32 for step in new) and self._changes_float32(steps, label):
            return None
        origin, edited = observed.result.origin, self.edited(steps)
        places = [SourceLine(origin.path, origin.line), *origin.callers] if origin else []
        frames = tuple(
            SourceLine(path, edited[path].original_line(line) if path in edited else line)
            for path, line in places
        )
        return Trial(
            steps, Facts(self.program, observed.result, frames, observed.evidence, float32)
        )

    def _overlay(self, steps: Steps) -> dict[str, str]:
        changed = {step.path for step in steps}
        files = {path: each for path, each in self.edited(steps).items() if path in changed}
        return {path: self._workers.copy(path, each.data) for path, each in files.items()}

    def _instrumented(self, steps: Steps) -> dict[str, str]:
        return {p: self._workers.copy(p, e.instrumented()) for p, e in self.edited(steps).items()}

    def _statements(self) -> dict[int, int]:
        return {n: each.statement.number for n, each in self.program.expressions.items()}

    @contextmanager
    def _timing(self) -> Iterator[None]:
        self._check_time()
        start = time.monotonic()
        yield
        self._longest = max(self._longest, time.monotonic() - start)
        self._check_time()

    def has_time_to_spare(self) -> bool:
        """Tell whether one more run would leave time to verify the patch."""
        return self._workers.deadline - time.monotonic() > _RUNS_TO_VERIFY * self._longest

    def _check_time(self) -> None:
        if time.monotonic() > self._workers.deadline:
            raise OutOfTime
