"""One report from the records of all processes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from dtype_lint.model.halves import LARGEST, half_share
from dtype_lint.model.phrases import percent, plural
from dtype_lint.model.verdicts import Result
from dtype_lint.verifier.commands.records import Record, Settings

_SEVERITY = {"raises": 0, "non-finite": 1, "inaccurate": 2}
_MOST_TESTS, _MOST_NAMED = 20, 5
_CAN_BE_EAGER = ("torch.compile", "tf.function")
_COMPILED = (*_CAN_BE_EAGER, "lower().compile()")
_NO_FRAMEWORK = (
    "no process was seen to import torch, TensorFlow or JAX; it follows Python processes that keep "
    "PYTHONPATH, and are started without -I, -E or -S"
)


def key(fault: Result) -> object:
    return (fault.origin.path, fault.origin.line) if fault.origin else fault.reason


def precedence(fault: Result) -> tuple[int, bool, float]:
    """An overflow that something hides spoils what follows, so it goes before those."""
    peak = fault.origin and fault.origin.float32_peak
    return _SEVERITY[fault.verdict], (peak or 0) <= LARGEST[fault.dtype], -(fault.error or 0)


def joined(first: Result, second: Result) -> Result:
    """Keep the worse of two faults at one line, with the tests and ranks of both."""
    worse, other = sorted((first, second), key=precedence)
    tests = tuple(dict.fromkeys((*worse.tests, *other.tests)))[:_MOST_TESTS]
    return replace(worse, tests=tests, ranks=tuple(sorted({*worse.ranks, *other.ranks})))


def merge(
    records: Sequence[Record], target: str, settings: Settings, cut_short: str
) -> list[Result]:
    """Return a result for each line at fault, worst first, or one that passes or was not run."""
    faults: dict[object, Result] = {}
    for record in records:
        for fault in record.faults:
            fault = replace(fault, ranks=() if record.rank is None else (record.rank,))
            faults[key(fault)] = joined(faults.get(key(fault), fault), fault)
    work, counts, untwinned = (
        sum((getattr(each, name) for each in records), Counter[str]())
        for name in ("work", "results", "untwinned")
    )
    halves = sorted((each for each in counts if each in LARGEST), key=lambda each: -counts[each])
    dtype = settings.forecast or next(iter(halves), "float32")
    failures = [f"the twins were given up: {each.failure}" for each in records if each.failure]
    results = sorted(faults.values(), key=precedence)
    if any(each.verdict == "non-finite" and each.explanation for each in results):
        # A NaN of unknown origin, as on another rank, is then taken for the same one.
        results = [each for each in results if each.verdict != "non-finite" or each.explanation]
    if not results:
        worst, judged = max((e.worst for e in records), default=0), sum(e.judged for e in records)
        reason = f"what was read or chosen agrees with float32, in {plural(judged, 'check')}"
        reason += f", to within {percent(worst)}" * bool(worst)
        results = [Result("", dtype, None, "pass", reason, worst or None)]
        if doubt := _unseen(records, bool(halves), untwinned, cut_short) or next(
            iter(failures), ""
        ):
            results = [Result("", dtype, None, "not-run", doubt)]
    warnings = [each for each in failures[:1] if each != results[0].reason]
    warnings += [_without_twins(untwinned, counts.total())] if untwinned else []
    device = max((each.device for each in records), default="cpu")
    results[0] = replace(results[0], warnings=tuple(warnings))
    mode, exact = "forecast" if settings.forecast else None, tuple(untwinned.most_common())
    share, tolerance = half_share(work), settings.tolerance
    return [
        replace(
            each,
            target=target,
            mode=mode,
            tolerance=tolerance,
            device=device,
            half_share=share,
            untwinned=exact,
        )
        for each in results
    ]


def _unseen(
    records: Sequence[Record], has_half: bool, untwinned: Counter[str], cut_short: str
) -> str:
    """Say why a run with no fault cannot be said to pass."""
    if cut_short:
        return f"{cut_short}, and no fault was found before that"
    if not records:
        return _NO_FRAMEWORK
    if not has_half and not any(each.failure for each in records):
        hidden = ", outside compiled code" * any(name in untwinned for name in _COMPILED)
        return f"nothing was seen to run in half precision{hidden}"
    if not all(each.ended for each in records if each.results):
        return "a process was killed or is still running, and no fault was found before that"
    if any(name in untwinned for name in _COMPILED) and not any(each.work for each in records):
        return "all of the model ran in compiled code"
    return (
        "" if any(each.judged or each.failure for each in records) else "no value could be judged"
    )


def _without_twins(untwinned: Counter[str], followed: int) -> str:
    named = [f"{name} ({count:,})" for name, count in untwinned.most_common(_MOST_NAMED)]
    text = f"{untwinned.total():,} of {untwinned.total() + followed:,} calls had no float32 twin, "
    text += f"so their results were taken as exact: {', '.join(named)}"
    return text + ". --eager runs compiled code op by op" * any(
        n in untwinned for n in _CAN_BE_EAGER
    )
