"""One verdict from the records of all processes."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dtype_lint.model import phrases
from dtype_lint.model.verdicts import Result
from dtype_lint.model.watching import PRECISION_FAULTS, Fault, Record, WatchResult
from dtype_lint.verifier.linking import Linker

NO_STEP = (
    "the watcher follows torch's `backward` and optimizers, Keras's optimizers, and gradients in "
    "JAX, in Python processes that keep PYTHONPATH and are started without -I, -E or -S. "
    "For a program that does not train, use `dtype-lint verify -- COMMAND`"
)


def merge(
    records: Sequence[Record], exit_code: int | None, warnings: Sequence[str] = ()
) -> WatchResult:
    """`exit_code` is None where the records are read later, and it is not known."""
    if exit_code == 0:
        records = [
            replace(each, fault=None) if each.fault and each.fault.fatal_only else each
            for each in records
        ]
    faulty = [(each, each.fault) for each in records if each.fault]
    longest = max(records, key=lambda each: (each.steps, -(each.rank or 0)), default=Record())
    record, fault = min(faulty, key=_precedence, default=(longest, None))
    shares = (each.half_share for each in (record, *records) if each.half_share is not None)
    gaps = [*warnings, *_missing_ranks(records)]
    result = WatchResult(
        "healthy",
        "Every loss was finite, and no audit confirmed a stall.",
        steps=record.steps,
        skipped=record.skipped,
        warnings=(*gaps, *_warnings(records)),
        device=record.device,
        history=record.history,
        half_share=next(shares, None),
    )
    if fault:
        return _with_fault(result, record, fault)
    if reason := _unseen(records, exit_code, gaps):
        return replace(result, verdict="not-run", reason=reason)
    if any(not math.isfinite(each.loss or 0) for each in record.history):
        return replace(result, reason="Half precision spoilt no step, and no audit found a stall.")
    return result


def _unseen(records: Sequence[Record], exit_code: int | None, gaps: Sequence[str]) -> str | None:
    """Say why a run with no fault cannot be called healthy."""
    training = [each for each in records if each.steps]
    ending = [f"the command {phrases.ending(exit_code)}"] if exit_code else []
    if not training:
        causes = [*(each.blind for each in records if each.blind), *ending, NO_STEP]
        return f"No training step was seen: {causes[0]}."
    causes = [*(each.blind for each in training if each.blind), *ending]
    causes += [
        f"{'its process' if each.rank is None else f'rank {each.rank}'} left no record after step "
        f"{each.steps - 1}, as when it is killed, is still running, or cannot write"
        for each in training
        if not each.ended or each.replaying
    ]
    if causes := [*causes, *gaps]:
        return f"The run was not seen whole: {causes[0]}."
    if not any(each.used_half for each in training):
        return "Nothing was seen to run in half precision, so there was nothing to judge."
    return None


def _precedence(pair: tuple[Record, Fault]) -> tuple[bool, bool, bool, int, int]:
    """Prefer the rank that fails alone. The others inherit its NaN, or lose their connection."""
    record, fault = pair
    elsewhere = fault.verdict not in PRECISION_FAULTS
    return not fault.reproduced, fault.fatal_only, elsewhere, fault.step, record.rank or 0


def _missing_ranks(records: Sequence[Record]) -> list[str]:
    ranks = {each.rank for each in records if each.rank is not None}
    world = max((each.world for each in records), default=1)
    text = f"only {len(ranks)} of {world} ranks left a record here; see --records"
    return [text] if 0 < len(ranks) < world else []


def _warnings(records: Sequence[Record]) -> list[str]:
    found = list(dict.fromkeys(text for each in records for text in each.warnings))
    if sum(each.rank == 0 for each in records) > 1:
        found.append("these records are of several runs; give each run its own --records folder")
    return found


def _with_fault(result: WatchResult, record: Record, fault: Fault) -> WatchResult:
    origin = fault.origin
    if origin and fault.verdict in PRECISION_FAULTS:
        failure = Result("", fault.dtype or "float16", None, "non-finite", "", origin=origin)
        origin = Linker().link(failure).origin
    finding = origin and origin.finding
    return replace(
        result,
        verdict=fault.verdict,
        reason=fault.reason,
        step=fault.step,
        rank=record.rank,
        origin=origin,
        dtype=fault.dtype,
        rule=fault.rule or (finding.code if finding else None),
        fix=fault.fix,
        saved=fault.saved,
        stopped=record.stopped,
    )
