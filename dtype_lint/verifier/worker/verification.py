"""Worker tasks: judge one precision against the float32 results, and explain what fails."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dtype_lint.model.halves import half_share
from dtype_lint.model.verdicts import Result
from dtype_lint.runtime import importing
from dtype_lint.runtime.failures import describe, origin_of
from dtype_lint.runtime.jobs import Imported, Job, Judged, Refused, Stage
from dtype_lint.runtime.recording import Recorder
from dtype_lint.verifier.worker import blame
from dtype_lint.verifier.worker.results import collect
from dtype_lint.verifier.worker.session import Outcome, Send, Session, cut_short

_NO_ROUNDING = 1e-5  # Half precision leaves more error than this, unless its values are exact.


def judge(job: Job, send: Send) -> None:
    try:
        session = Session(job, send)
        outcome = session.judge()
    except (Exception, SystemExit) as error:  # The target's own have become verdicts.
        result = Result(job.target.text, "", None, "not-run", "", origin=origin_of(error))
        send(Refused(cut_short(result, describe(error))))
        return
    finally:
        send(Imported(importing.imported_files()))
    result = outcome.result
    if result.verdict != "pass":
        send(Judged(result, final=True))
        return
    # On a GPU the rounding may be TF32's, which only the reference has turned off.
    is_rounded = result.device == "cpu" and (result.error or 0) >= _NO_ROUNDING
    is_evident = result.dtype in outcome.halves or (is_rounded and not outcome.halves)
    reason = f"no operation was seen to run in {result.dtype}, so there is nothing to judge"
    unproved = replace(result, verdict="not-run", reason=reason, error=None)
    send(Judged(result if is_evident else unproved, final=True))  # In case the trace never ends.
    recorder = _work_of(session, outcome)
    if is_evident or result.dtype in recorder.dtypes:
        send(Judged(replace(result, half_share=half_share(recorder.matmul_work)), final=True))


def _work_of(session: Session, outcome: Outcome) -> Recorder:
    session.send(Stage("counting the work in half precision"))
    recorder = Recorder(measure=False)
    try:
        blame.trace(lambda: session.execute(outcome.check), recorder)
    except (Exception, SystemExit):
        recorder.matmul_work.clear()
    return recorder


def trace_float32(job: Job, send: Send) -> bool | None:
    """Keep a trace of the check in the payload, and tell whether float32 repeats itself."""
    session = Session(job, send)
    check = session.check_named(str(job.payload))
    reference, recorder = session.reference(check), Recorder()
    assert reference is not None
    send(Stage("tracing float32"))
    raw = blame.trace(lambda: session.execute(check), recorder)
    session.folder.save(f"trace of {check.name}", recorder.summaries)
    return session.compare(check, collect(raw).arrays, reference).verdict != "inaccurate"


def explain(job: Job, send: Send) -> Result:
    """Add the origin of the failure in the payload, and the layers' figures."""
    result = job.payload
    assert isinstance(result, Result)
    try:
        session = Session(job, send)
        check = session.check_named(result.checks[-1 if result.failed else 0])
        session.reference(check)
        send(Stage(f"tracing {result.dtype}"))
        recorder = Recorder(session.folder.load(f"trace of {check.name}") or {})
        raw = blame.trace(lambda: session.execute(check), recorder)
        share = half_share(recorder.matmul_work)
        result = replace(result, layers=tuple(recorder.layers), half_share=share)
        return blamed(session, result, recorder, raw)
    except (Exception, SystemExit) as error:
        if result.verdict == "raises":
            return result
        warning = f"the run could not be traced: {describe(error)}"
        return replace(result, warnings=(*result.warnings, warning))


def blamed(session: Session, result: Result, recorder: Recorder, raw: Mapping[str, Any]) -> Result:
    """The verdict never changes."""
    if result.verdict == "raises" and result.origin:
        return _with(result, blame.blame_carry(recorder, result.origin, result.dtype))
    if result.verdict not in ("inaccurate", "non-finite"):
        return result
    check = session.check_named(result.checks[-1])
    reference = session.reference(check)
    assert reference is not None
    again = session.compare(check, collect(raw).arrays, reference)
    if again.verdict == "pass" or (result.verdict == "non-finite" != again.verdict):
        state = "finite" if result.verdict == "non-finite" else "right"
        warning = f"the origin is unknown: the result is {state} when run op by op"
        return replace(result, warnings=(*result.warnings, warning))
    find = blame.blame_non_finite if again.verdict == "non-finite" else blame.blame_inaccurate
    return _with(result, find(recorder, raw, again, result.dtype))


def _with(result: Result, found: blame.Blame) -> Result:
    reason = "; ".join(filter(None, (result.reason, found.explanation)))
    return replace(result, origin=found.origin, reason=reason)
