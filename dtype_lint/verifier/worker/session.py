"""One target in one process, which runs one precision. Float32 leaves its results in a folder."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dtype_lint.model.verdicts import Result
from dtype_lint.runtime import engines, importing
from dtype_lint.runtime.failures import CannotRun, describe, is_out_of_memory, origin_of
from dtype_lint.runtime.jobs import Job, Judged, Stage
from dtype_lint.verifier.worker import devices
from dtype_lint.verifier.worker.comparison import Comparison, shows_nothing
from dtype_lint.verifier.worker.results import Arrays, Collected, collect
from dtype_lint.verifier.worker.subjects import load_subject
from dtype_lint.verifier.worker.subjects.base import FLOAT32, PROBE, Check, Saved

Send = Callable[[object], None]

# As a gradient scaler would: start high, against underflow, and back off while it overflows.
_LOSS_SCALES = (2.0**12, 2.0**6, 1.0)
_MOST_NAMED = 3
_NOTHING_TO_COMPARE = (
    "the result is empty or all zeros in float32 too, so there is nothing to compare; "
    "use real weights and inputs"
)


class Reference(NamedTuple):
    """One check in float32."""

    arrays: Arrays
    learnt: dict[str, Any]
    has_half: bool = False
    failure: str = ""


class Outcome(NamedTuple):
    """A result, the check that decided it, and the loss scale of its last run."""

    result: Result
    check: Check
    loss_scale: float = 1.0
    halves: frozenset[str] = frozenset()  # The half types that its results came back in.


class Folder:
    """What one process keeps for the next."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def save(self, name: str, value: object) -> None:
        partial = self._path / "partial"  # A process that is killed leaves no half of a file.
        with open(partial, "wb") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        partial.replace(self._path / name)

    def load(self, name: str) -> Any:
        if not (self._path / name).exists():
            return None
        with open(self._path / name, "rb") as file:
            return pickle.load(file)


def prepare(job: Job, send: Send) -> None:
    importing.prepare(job)
    if job.variant in (None, FLOAT32):
        devices.turn_off_tf32()
    else:
        devices.stand_in_for_cuda()
    engines.seed_imports()
    send(Stage("loading" if job.variant is None else f"loading in {job.variant.dtype}"))


class Session:
    """The target as the float32 run set it up, in the job's own precision."""

    def __init__(self, job: Job, send: Send) -> None:
        prepare(job, send)
        self.job, self.send, self.folder = job, send, Folder(job.reference)
        self.variant = job.variant or FLOAT32
        saved: Saved = self.folder.load("setup")
        self.subject = load_subject(job, saved)
        self.subject.checks = saved.checks

    def check_named(self, name: str | None) -> Check:
        return next(each for each in self.subject.checks if each.name == name)

    def reference(self, check: Check) -> Reference | None:
        """Return nothing if the float32 run did not get that far."""
        found: Reference | None = self.folder.load(check.name)
        self.subject.learnt.update(found.learnt if found else {})
        return found

    def execute(self, check: Check, loss_scale: float = 1.0) -> Mapping[str, Any]:
        engines.seed()
        return self.subject.run(check, self.variant, loss_scale)

    def compare(self, check: Check, output: Arrays, reference: Reference) -> Comparison:
        return self.subject.compare(check, output, reference.arrays, self.job.options.tolerance)

    def judge(self) -> Outcome:
        """Run the checks in turn, up to the first that fails."""
        subject, variant = self.subject, self.variant
        result = Result(self.job.target.text, *variant, "pass", "finite", weights=subject.weights)
        result = replace(result, init=subject.init, inputs=subject.inputs)
        outcome = Outcome(_warned(result, *subject.warnings(variant)), subject.checks[0])
        remarks = []
        for check in subject.checks:
            result, reference = outcome.result, self.reference(check)
            if reference is None:
                return outcome._replace(result=self._labelled(cut_short(result, "")))
            if reference.failure:
                warning = (
                    f"{check.name} was not checked, as it fails in float32: {reference.failure}"
                )
                outcome = outcome._replace(result=_warned(result, warning))
                continue
            running = replace(result, checks=(*result.checks, check.name))
            self.send(Judged(self._labelled(running)))
            latest, remark = self._run(check, reference, running)
            if latest.result.verdict != "pass":
                return latest._replace(result=self._labelled(latest.result))
            remarks += [remark] if remark else []
            outcome = outcome._replace(result=latest.result)
            outcome = outcome._replace(halves=outcome.halves | latest.halves)
        result = replace(outcome.result, reason="; ".join([outcome.result.reason, *remarks]))
        return outcome._replace(result=self._labelled(result))

    def _run(self, check: Check, reference: Reference, result: Result) -> tuple[Outcome, str]:
        stage = f"{check.name} in {self.variant.dtype}"
        prefix = "" if check == PROBE else f"{check.name}: "
        scaled = check.gradients and self.variant.dtype == "float16"
        for scale in _LOSS_SCALES if scaled else (1.0,):
            self.send(Stage(stage, in_half=True))
            try:
                output = collect(self.execute(check, scale))
            except (Exception, SystemExit) as error:
                if is_out_of_memory(error) or isinstance(error, CannotRun):
                    unfinished = replace(result, checks=result.checks[:-1])
                    return Outcome(cut_short(unfinished, f"{stage}: {describe(error)}"), check), ""
                reason, origin = prefix + describe(error), origin_of(error)
                raised = replace(result, verdict="raises", reason=reason, origin=origin, error=None)
                return Outcome(raised, check), ""
            self.send(Stage(f"comparing {stage}"))
            found = self.compare(check, output.arrays, reference)
            if found.verdict != "non-finite":
                break
        result = _warned(result, *found.warnings[:_MOST_NAMED], *_unread(output))
        if check == self.subject.checks[0]:
            result = _warned(result, *self._doubts(output, reference))
            if found.verdict == "pass" and shows_nothing(reference.arrays):
                found = Comparison("not-run", _NOTHING_TO_COMPARE)
        if found.verdict != "pass":
            reason = prefix + found.reason
            result = replace(result, verdict=found.verdict, reason=reason, error=found.error)
        elif found.error is not None and found.error >= (result.error or 0):
            result = replace(result, reason=found.reason, error=found.error)
        return Outcome(result, check, scale, frozenset(output.halves)), found.remark

    def _doubts(self, output: Collected, reference: Reference) -> list[str]:
        if reference.has_half:
            return ["the float32 run returned half precision too, so it is a poor reference"]
        is_cast = self.subject.should_return_half and self.variant.mode != "autocast"
        if is_cast and output.float_dtypes == {"float32"} and not devices.emulated_autocast():
            return ["the result came back as float32, so part of the model is not in half"]
        return []

    def _labelled(self, result: Result) -> Result:
        emulated = devices.emulated_autocast()
        result = replace(result, device=engines.device_used(), emulated_autocast=emulated)
        return _warned(result, *devices.differences_from_cuda(result))


def cut_short(result: Result, reason: str) -> Result:
    return replace(result, verdict="not-run", reason=reason, error=None, cut_short=True)


def _warned(result: Result, *warnings: str) -> Result:
    return replace(result, warnings=tuple(dict.fromkeys((*result.warnings, *warnings))))


def _unread(output: Collected) -> list[str]:
    named = [f"{place} ({kind})" for place, kind in output.unreadable.items()]
    more = f", and {len(named) - _MOST_NAMED} more" if named[_MOST_NAMED:] else ""
    return [f"not compared: {', '.join(named[:_MOST_NAMED])}{more}"] if named else []
