"""The worker tasks of a repair."""

import pickle
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dtype_lint.model.halves import half_share
from dtype_lint.repair.evidence import Observations, Observed, Request
from dtype_lint.repair.observer import Observer
from dtype_lint.runtime.jobs import Job, Stage
from dtype_lint.verifier.worker import blame
from dtype_lint.verifier.worker.session import Send, Session
from dtype_lint.verifier.worker.subjects.base import Check
from dtype_lint.verifier.worker.verification import blamed, threshold_of


def _request(job: Job) -> Request:
    assert isinstance(job.payload, Request)
    return job.payload


def _follow(
    session: Session, observer: Observer, check: Check, threshold: float
) -> tuple[blame.Inquiry, Mapping[str, Any]]:
    inquiry = blame.Inquiry(threshold)
    observer.pause = inquiry.ledger.pause
    return inquiry, inquiry.follow(lambda: session.execute(check))


def study_float32(job: Job, send: Send) -> Observations:
    """Measure every expression in float32, and save samples for the trials to compare with."""
    request = _request(job)
    observer = Observer(request.statements, job.overlay.values())
    session = Session(job, send)
    check = session.check_named(request.check)
    send(Stage("measuring float32"))
    observer.start(measure=True)
    blame.counted(lambda: session.execute(check))  # It runs compiled code eagerly.
    Path(request.float32_samples).write_bytes(pickle.dumps(observer.samples))
    return observer.evidence


def trial(job: Job, send: Send) -> Observed | None:
    """Judge a patch in half precision. Returns nothing if there is no verdict."""
    request = _request(job)
    observer = Observer(request.statements, job.overlay.values())
    session = Session(job, send)
    observer.start()
    result, check, *_ = session.judge()
    if result.verdict == "not-run":
        return None
    evidence = observer.evidence
    if result.verdict in ("non-finite", "inaccurate"):
        samples = Path(request.float32_samples).read_bytes()
        reference = pickle.loads(samples) if samples and check.name == request.check else {}
        threshold = threshold_of(result, job)
        send(Stage(f"tracing {result.dtype}"))
        observer.start(measure=True, reference=reference, threshold=threshold)
        try:
            inquiry, raw = _follow(session, observer, check, threshold)
        except Exception:  # It runs only when compiled. Its dtypes are still evidence.
            return Observed(result, evidence)
        layers = {number: seen for number, seen in evidence.seen.items() if seen.layer}
        evidence = observer.evidence
        evidence.seen = layers | evidence.seen  # A model is not always built again.
        if result.verdict == "non-finite":
            result = blamed(session, result, inquiry, raw)
    return Observed(replace(result, layers=()), evidence)


def float32_share(job: Job, send: Send) -> float:
    """Return the share of a half-precision run's multiplications, in products, that are wider."""
    session = Session(job, send)
    send(Stage("counting matmul work"))
    share = half_share(blame.counted(lambda: session.execute(session.subject.checks[0])).work)
    return 0.0 if share is None else 1 - share
