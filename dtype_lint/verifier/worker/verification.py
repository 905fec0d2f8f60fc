"""The worker's main task: run a target's checks in both precisions, and explain what fails."""

import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dtype_lint.model.phrases import percent
from dtype_lint.model.verdicts import Result
from dtype_lint.runtime import importing, tracers
from dtype_lint.runtime.failures import CannotRun, WrongFlag, describe, origin_of
from dtype_lint.runtime.jobs import (
    Compared,
    Imported,
    Job,
    Judged,
    Loaded,
    Refused,
    Stage,
    Variant,
)
from dtype_lint.runtime.recording import Recorder
from dtype_lint.verifier.worker import blame, comparison
from dtype_lint.verifier.worker.comparison import Arrays, Comparison, collect, compare
from dtype_lint.verifier.worker.subjects import load_subject
from dtype_lint.verifier.worker.subjects.base import FLOAT32, Check, Subject

Send = Callable[[object], None]

# As a gradient scaler would: start high, against underflow, and back off while it overflows.
_LOSS_SCALES = (2.0**12, 2.0**6, 1.0)
_GRADIENT_ERROR_WORTH_A_WARNING = 0.25


class Outcome(NamedTuple):
    """A result, and the check that decided it."""

    result: Result
    check: Check


class Session:
    """One target in one process."""

    def __init__(self, job: Job, send: Send, subject: Subject) -> None:
        self.job, self.send, self.subject = job, send, subject
        self.references: dict[str, Arrays] = {}
        self._skipped: dict[str, str] = {}
        self._traced_references: dict[str, Recorder] = {}

    def execute(self, check: Check, variant: Variant, scale: float = 1.0) -> Mapping[str, Any]:
        tracers.seed()
        return self.subject.run(check, variant, scale)

    def reference(self, check: Check) -> Arrays | None:
        """Return the float32 result. Only the first check has to work in float32."""
        if check.name not in self.references and check.name not in self._skipped:
            self.send(Stage(f"{check.name} in float32"))
            try:
                self.references[check.name] = collect(self.execute(check, FLOAT32))
            except (Exception, SystemExit) as error:
                if check == self.subject.checks[0]:
                    raise
                self._skipped[check.name] = describe(error)
        return self.references.get(check.name)

    def use_references(self, saved: Mapping[str, Arrays]) -> None:
        """Take the float32 results of an earlier process, in place of running float32."""
        self.references = dict(saved)
        self._skipped = {c.name: "as before" for c in self.subject.checks if c.name not in saved}

    def judge(self, variant: Variant) -> Outcome:
        """Run the checks in turn, up to the first that fails."""
        subject = self.subject
        result = Result(self.job.target.text, *variant, "pass", "", device=subject.device)
        result = replace(result, weights=subject.weights, init=subject.init, inputs=subject.inputs)
        warnings = list(subject.warnings(variant))
        for check in subject.checks:
            reference = self.reference(check)
            if reference is None:
                cause = self._skipped[check.name]
                warnings.append(f"{check.name} was not checked, as it fails in float32: {cause}")
                continue
            self.send(Stage(f"{check.name} in {variant.dtype}", variant))
            result = replace(result, checks=(*result.checks, check.name))
            try:
                found = self._compare(check, variant, reference, warnings)
            except (Exception, SystemExit) as error:
                found = Comparison("raises", describe(error))
                result = replace(result, origin=origin_of(error))
            if found.verdict != "pass":
                reason = f"{check.name}: {found.reason}" if subject.checks[1:] else found.reason
                result = replace(result, verdict=found.verdict, reason=reason, error=found.error)
                return Outcome(replace(result, warnings=tuple(warnings)), check)
            if found.error is not None and found.error >= (result.error or 0):
                result = replace(result, reason=found.reason, error=found.error)
        return Outcome(replace(result, warnings=tuple(warnings)), subject.checks[0])

    def _compare(
        self, check: Check, variant: Variant, reference: Arrays, warnings: list[str]
    ) -> Comparison:
        scaled = check.gradients and variant.dtype == "float16"
        for scale in _LOSS_SCALES if scaled else (1.0,):
            raw = self.execute(check, variant, scale)
            output = collect(raw)
            found = compare(output, reference, self._tolerance(check))
            if found.verdict != "non-finite":
                break
        first = check == self.subject.checks[0]
        if first and variant.mode != "autocast" and comparison.came_back_float32(raw):
            warnings.append("the result came back as float32, so part of the model is not in half")
        if check.gradients and not check.training and found.verdict == "pass":
            gradients = {name: each for name, each in reference.items() if "gradient" in name}
            error = comparison.joint_error(output, gradients)
            if error > max(_GRADIENT_ERROR_WORTH_A_WARNING, self.job.options.tolerance):
                warnings.append(f"the gradients are finite, but {percent(error)} from float32")
        return found

    def _tolerance(self, check: Check) -> float | None:
        # Dropout need not draw the same masks in both precisions.
        return None if check.training or check.gradients else self.job.options.tolerance

    def trace(self, check: Check, variant: Variant) -> tuple[Recorder, Mapping[str, Any]]:
        """Trace a check in half precision, against its trace in float32."""
        if check.name not in self._traced_references:
            self.send(Stage("tracing float32", variant))
            reference = Recorder()
            blame.trace(lambda: self.execute(check, FLOAT32), reference)
            self._traced_references[check.name] = reference
        self.send(Stage(f"tracing {variant.dtype}", variant))
        recorder = Recorder(self._traced_references[check.name])
        return recorder, blame.trace(lambda: self.execute(check, variant), recorder)

    def explain(self, outcome: Outcome) -> Result:
        """Add the origin of a failure, and the layers' figures. The verdict never changes."""
        result, check = outcome
        variant = Variant(result.dtype, result.mode)
        try:
            recorder, raw = self.trace(check, variant)
            result = replace(result, layers=tuple(recorder.layers))
            result = self.blamed(result, check, recorder, raw)
            if result.verdict == "inaccurate" and not self._repeatable(check, variant):
                warning = "two float32 runs disagree too: seed the target's random numbers"
                result = replace(result, warnings=(*result.warnings, warning))
            return result
        except (Exception, SystemExit) as error:
            warning = f"the run could not be traced: {describe(error)}"
            return replace(result, warnings=(*result.warnings, warning))

    def blamed(
        self, result: Result, check: Check, recorder: Recorder, raw: Mapping[str, Any]
    ) -> Result:
        tolerance = self.job.options.tolerance
        if result.verdict == "inaccurate":
            threshold = min(tolerance, (result.error or math.inf) / 2)
            origin, text = blame.blame_inaccurate(recorder, threshold, result.dtype)
        elif result.verdict == "non-finite":
            again = compare(collect(raw), self.references[check.name], None)
            if again.verdict != "non-finite":
                warning = "the origin is unknown: the result is finite when run op by op"
                return replace(result, warnings=(*result.warnings, warning))
            origin, text = blame.blame_non_finite(recorder, raw, again, result.dtype)
        else:
            return result
        reason = f"{result.reason}; {text}" if text else result.reason
        return replace(result, origin=origin, reason=reason)

    def _repeatable(self, check: Check, variant: Variant) -> bool:
        self.send(Stage("repeating float32", variant))
        again = collect(self.execute(check, FLOAT32))
        found = compare(again, self.references[check.name], self.job.options.tolerance)
        return found.verdict != "inaccurate"

    def keep_float32(self) -> None:
        """Save the float32 results, or compare them with saved ones, as the job asks."""
        job = self.job
        if job.save_float32 is None and job.compare_float32 is None:
            return
        for check in self.subject.checks:
            self.reference(check)
        if job.save_float32 is not None:
            Path(job.save_float32).write_bytes(pickle.dumps(self.references))
        if job.compare_float32 is not None:
            saved = pickle.loads(Path(job.compare_float32).read_bytes())
            before, after = _flattened(saved), _flattened(self.references)
            self.send(Compared(comparison.float32_change(after, before)))


def _flattened(references: Mapping[str, Arrays]) -> Arrays:
    return {f"{check}: {n}": a for check, named in references.items() for n, a in named.items()}


def open_session(job: Job, send: Send, *, run_float32: bool = True) -> Session | None:
    """Load the target and run it in float32, or send the reason why that cannot be done."""
    importing.prepare(job)
    send(Stage("loading"))
    session, doing = None, "it cannot be loaded: "
    try:
        subject = load_subject(job)
        session, doing = Session(job, send, subject), "it fails in float32: "
        _announce(session)
        if run_float32:
            _settle_float32(session)
            _announce(session)
            session.keep_float32()
        return session
    except (Exception, SystemExit) as error:
        plain = isinstance(error, CannotRun | ModuleNotFoundError)
        reason = describe(error) if plain else doing + describe(error)
        result = Result(job.target.text, "", None, "not-run", reason, origin=origin_of(error))
        device = session.subject.device if session else None
        send(Refused(replace(result, device=device), isinstance(error, WrongFlag)))
        return None
    finally:
        send(Imported(importing.imported_files()))


def _announce(session: Session) -> None:
    subject, options = session.subject, session.job.options
    modes = options.modes if subject.has_modes else (None,)
    variants = tuple(Variant(dtype, mode) for dtype in options.dtypes for mode in modes)
    session.send(Loaded(variants, subject.device, tuple(importing.framework_imports)))


def _settle_float32(session: Session) -> None:
    """Make the first float32 run, again if it showed that the subject must be set up otherwise."""
    first = session.subject.checks[0]
    while True:
        try:
            reference = session.reference(first)
        except Exception as error:
            if not session.subject.adapt(error):
                raise
        else:
            if not session.subject.adapt(None):
                break
        session.references.clear()
    if not reference:
        raise CannotRun("it returned no tensors, arrays or numbers to compare")


def verify(job: Job, send: Send) -> None:
    session = open_session(job, send)
    if session is None:
        return
    modes = job.options.modes if session.subject.has_modes else (None,)
    variants = [Variant(dtype, mode) for dtype in job.options.dtypes for mode in modes]
    # Every verdict comes from an untraced run, made before tracing can disturb anything.
    to_explain = []
    for variant in variants:
        if variant in job.settled:
            continue
        outcome = session.judge(variant)
        verdict = outcome.result.verdict
        wrong = job.explain and verdict in ("non-finite", "inaccurate")
        traced = wrong or (job.profile and verdict == "pass")
        send(Judged(outcome.result, final=not traced))
        to_explain += [outcome] if traced else []
    send(Imported(importing.imported_files()))
    for outcome in to_explain:
        send(Judged(session.explain(outcome), final=True))
