"""Trace a replayed step, and name the operation that made its NaN or infinity."""

import math
from contextlib import ExitStack, nullcontext, suppress

from dtype_lint.model.phrases import magnitude
from dtype_lint.model.verdicts import LARGEST, Origin, SourceLine
from dtype_lint.runtime import tracers
from dtype_lint.runtime.recording import Cause, NonFiniteCause, Recorder
from dtype_lint.watch.replays import Outcome, Replay, is_finite
from dtype_lint.watch.sites import origin_at


def trace(
    replay: Replay, reference: Recorder | None, *, wide: bool, scale: float = 1.0
) -> tuple[Recorder, Outcome]:
    recorder = replay.recorder(reference)
    with ExitStack() as hooks:
        hooks.enter_context(tracers.adapter(replay.framework).tracing(recorder))
        hooks.enter_context(recorder.stack.following())
        return recorder, replay.run(wide=wide, scale=scale)


def locate(
    replay: Replay, dtype: str | None, scale: float = 1.0
) -> tuple[Origin | None, str | None]:
    """Return the line at fault and what happens there. With no dtype, float32's own fault."""
    try:
        recorder, outcome = None, None
        with suppress(Exception) if dtype else nullcontext():  # Float32 only adds its peak.
            recorder, outcome = trace(replay, None, wide=True, scale=scale)
        if dtype is not None or recorder is None or outcome is None:
            del outcome
            recorder, outcome = trace(replay, recorder, wide=False, scale=scale)
        cause = _cause(replay, recorder, outcome)
    except Exception:  # The verdict stands without a line.
        return None, None
    return (None, None) if cause is None else blamed(cause, dtype, replay.line)


def blamed(cause: Cause, dtype: str | None, line: SourceLine | None) -> tuple[Origin | None, str]:
    peak = cause.float32_peak
    peak = peak if dtype and peak is not None and math.isfinite(peak) else None
    frames = cause.site.frames
    origin = Origin(*frames[0], cause.op, cause.site.module, peak) if frames else None
    return origin or origin_at(line, cause.op), _explain(cause, dtype, peak)


def computes_non_finite(replay: Replay) -> bool:
    """Tell whether the step makes a NaN or an infinity, masks aside."""
    taints = trace(replay, None, wide=False)[0].taints
    return any(each.cause.kind is NonFiniteCause.COMPUTED for each in taints)


def _cause(replay: Replay, recorder: Recorder, outcome: Outcome) -> Cause | None:
    key = tracers.adapter(replay.framework).key
    for tensors in (outcome.losses, outcome.gradients):
        taints = [recorder.taint_of(key(each)) for each in tensors if not is_finite(each)]
        if causes := [each.cause for each in taints if each]:
            return min(causes, key=lambda cause: (cause.kind, cause.order))
    # A step that skips its own update returns nothing of the gradient that it refused.
    return recorder.taints[-1].cause if recorder.taints and not outcome.finite else None


def _explain(cause: Cause, dtype: str | None, peak: float | None) -> str:
    if cause.kind is NonFiniteCause.LITERAL and not cause.made_nan:
        return f"the infinity that {cause.op} brings in is not absorbed later"
    if dtype and peak is not None and peak > LARGEST[dtype]:
        return f"{cause.op} overflows {dtype}, where float32 reaches {magnitude(peak)}"
    made = "a NaN" if cause.made_nan else "an infinity"
    return f"{cause.op} makes {made} in {dtype or 'float32'}"
