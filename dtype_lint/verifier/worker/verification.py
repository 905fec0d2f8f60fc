"""Worker tasks: judge one precision against the float32 results, and explain what fails."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dtype_lint.model.halves import half_share
from dtype_lint.model.verdicts import Result
from dtype_lint.runtime import importing
from dtype_lint.runtime.failures import describe, origin_of
from dtype_lint.runtime.jobs import Imported, Job, Judged, Refused, Stage
from dtype_lint.verifier.worker import blame
from dtype_lint.verifier.worker.results import collect
from dtype_lint.verifier.worker.session import Send, Session, cut_short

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
    session.send(Stage("counting the work in half precision"))
    try:
        ledger = blame.counted(lambda: session.execute(outcome.check))
    except (Exception, SystemExit):
        return
    if is_evident or result.dtype in ledger.results:
        send(Judged(replace(result, half_share=half_share(ledger.work)), final=True))


def repeats_float32(job: Job, send: Send) -> bool:
    """Tell whether float32 gives the same result again, for the check in the payload."""
    session = Session(job, send)
    check = session.check_named(str(job.payload))
    reference = session.reference(check)
    assert reference is not None
    send(Stage("running float32 again"))
    again = collect(session.execute(check)).arrays
    return session.compare(check, again, reference).verdict != "inaccurate"


def explain(job: Job, send: Send) -> Result:
    """Add the origin of the failure in the payload, and the layers' figures."""
    result = job.payload
    assert isinstance(result, Result)
    try:
        session = Session(job, send)
        check = session.check_named(result.checks[-1 if result.failed else 0])
        session.reference(check)
        send(Stage(f"tracing {result.dtype}"))
        inquiry = blame.Inquiry(threshold_of(result, job), profile=True)
        raw = inquiry.follow(lambda: session.execute(check))
        share = half_share(inquiry.ledger.work)
        result = replace(result, layers=tuple(inquiry.layers), half_share=share)
        return blamed(session, result, inquiry, raw)
    except (Exception, SystemExit) as error:
        if result.verdict == "raises":
            return result
        return _with(
            result, blame.Blame(None, warning=f"the run could not be traced: {describe(error)}")
        )


def threshold_of(result: Result, job: Job) -> float:
    """Return the least error that could explain a result's."""
    return min(job.options.tolerance, (result.error or 1) / 2)


def blamed(
    session: Session, result: Result, inquiry: blame.Inquiry, raw: Mapping[str, Any]
) -> Result:
    """The verdict never changes."""
    if result.verdict == "raises" and result.origin:
        return _with(result, inquiry.blame_carry(result.origin))
    if result.verdict not in ("inaccurate", "non-finite"):
        return result
    check = session.check_named(result.checks[-1])
    reference = session.reference(check)
    assert reference is not None
    again = session.compare(check, collect(raw).arrays, reference)
    if failure := inquiry.ledger.failure:
        return _with(
            result,
            blame.Blame(None, warning=f"the origin is unknown, as twins were given up: {failure}"),
        )
    if again.verdict == "pass" or (result.verdict == "non-finite" != again.verdict):
        state = "finite" if result.verdict == "non-finite" else "right"
        warning = f"the origin is unknown: the result is {state} when run op by op"
        return _with(result, blame.Blame(None, warning=warning))
    return _with(result, inquiry.blame(again))


def _with(result: Result, found: blame.Blame) -> Result:
    reason = "; ".join(filter(None, (result.reason, found.explanation)))
    warnings = tuple(filter(None, (*result.warnings, found.warning)))
    return replace(result, origin=found.origin, reason=reason, warnings=warnings)
