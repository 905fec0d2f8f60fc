"""Decide whether precision is to blame for a step that is not finite, or that raised."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from dtype_lint.model.halves import HALVES
from dtype_lint.model.phrases import magnitude, percent, shown
from dtype_lint.model.verdicts import Origin
from dtype_lint.model.watching import Fault
from dtype_lint.runtime.failures import describe, is_out_of_memory, origin_of
from dtype_lint.watch import stalls
from dtype_lint.watch.blame import locate
from dtype_lint.watch.history import Trend
from dtype_lint.watch.replays import CannotReplay, Replay
from dtype_lint.watch.session import Session
from dtype_lint.watch.sites import origin_at

_SMALLER_SCALES = (2.0**-4, 2.0**-8, 2.0**-12)
_SCALES_UNDER_AN_UNKNOWN_ONE = (2.0**-8, 2.0**-16, 2.0**-24)
_HOPELESS_SCALE = 2.0**-14
_DTYPES = re.compile(r"(?i)b?f(loat)?(16|32)|half|float|\W")

Saver = Callable[[Fault, Any], Fault]  # It adds the saved step of a replay to its fault.


class Symptom(NamedTuple):
    """What the real step showed."""

    loss: float | None
    dtype: str | None  # The half type in use, as far as can be seen without a replay.
    skipped: bool = False
    scale: float | None = None  # None for a skipped step: the script scales the loss itself.
    by_script: bool = False  # The script itself dropped the step, or put another loss in its place.
    is_harmless: bool = False  # The update was made, and was finite.
    may_be_a_metric: bool = False  # What was taken for the loss may only be logged.
    is_stuck: bool = False  # Every step since has been skipped too.
    trend: Trend = Trend()
    subject: str = "the loss"

    @property
    def loss_is_finite(self) -> bool:
        return self.loss is None or math.isfinite(self.loss)

    @property
    def text(self) -> str:
        if self.loss_is_finite:
            return "a gradient is not finite"
        return f"{self.subject} is {'NaN' if math.isnan(self.loss or 0) else 'infinite'}"

    @property
    def may_be_ordinary(self) -> bool:
        has_hope = not self.is_stuck and (self.scale or 1) > _HOPELESS_SCALE
        return self.skipped and self.loss_is_finite and has_hope


def non_finite(session: Session, replay: Replay, symptom: Symptom) -> Fault | None:
    """Return the fault, or None for an overflow that the loss scaler is there to absorb."""
    try:
        return _judge(session, replay, symptom)
    except Exception as error:
        return unconfirmed(replay, symptom, f"the step cannot be replayed ({_why(error)})")


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, CannotReplay) else describe(error)


def unconfirmed(replay: Replay, symptom: Symptom, why: str = "") -> Fault | None:
    """Judge a step by its symptom and its inputs alone."""
    if symptom.may_be_ordinary:
        return None
    if growth := symptom.trend.divergence(None):
        return diverged(symptom, growth, reproduced=False)
    if fault := _from_an_input(replay, symptom):
        return replace(fault, reproduced=False)
    if symptom.dtype is None:
        reason = f"{symptom.text}, and no half precision was seen in the step."
        return Fault("not-precision", reason, reproduced=False)
    reason = f"{symptom.text}. It was not compared with float32{f', as {why}' * bool(why)}."
    origin = origin_at(replay.line)
    return Fault("non-finite", reason, origin=origin, dtype=symptom.dtype, reproduced=False)


def _judge(session: Session, replay: Replay, symptom: Symptom) -> Fault | None:
    scale = 1.0 if symptom.skipped else symptom.scale or 1.0
    half = replay.run(scale=scale)
    finite, dtype, loss = half.finite, half.dtype, half.loss
    del half
    if finite:
        why = "the step is finite when this process runs it again, uncompiled and alone"
        why += "; it may have come from another rank" * (session.world > 1)
        return unconfirmed(replay, symptom._replace(dtype=dtype), why)
    absorbable = symptom.skipped and not symptom.is_stuck and math.isfinite(loss)
    if absorbable and symptom.scale is None:
        if any(replay.run(scale=each).finite for each in _SCALES_UNDER_AN_UNKNOWN_ONE):
            return None
        absorbable = False
    try:
        wide = replay.run(wide=True, scale=scale)
    except Exception as error:  # A kernel may refuse float32, and it may not fit.
        return _without_float32(replay, symptom._replace(dtype=dtype), scale, error)
    wide_finite, wide_loss, dtype = wide.finite, wide.loss, dtype or wide.dtype
    reference = stalls.Gradients.of(wide) if absorbable and wide_finite else None
    del wide
    if growth := symptom.trend.divergence(wide_loss):
        return diverged(symptom, growth, reproduced=True)
    if not wide_finite or dtype is None:
        return _fails_in_float32(replay, symptom)
    if reference is not None:
        for smaller in _SMALLER_SCALES:
            if (outcome := replay.run(scale=smaller)).finite:
                error_there = stalls.Gradients.of(outcome).error(reference)
                return _collapse(session, replay, dtype, smaller, error_there)
    return only_in_half(session, symptom, dtype, *locate(replay, dtype, scale))


def _without_float32(
    replay: Replay, symptom: Symptom, scale: float, error: Exception
) -> Fault | None:
    fault = unconfirmed(replay, symptom, f"it does not run there ({_why(error)})")
    if fault is None or fault.verdict != "non-finite":
        return fault
    origin, text = locate(replay, symptom.dtype, scale)
    reason = f"{text}. {_sentence(fault.reason)}" if text else fault.reason
    return replace(fault, reason=reason, origin=origin or fault.origin, reproduced=bool(text))


def only_in_half(
    session: Session, symptom: Symptom, dtype: str, origin: Origin | None, text: str | None
) -> Fault:
    effect = _sentence(symptom.text)
    if symptom.is_stuck:
        effect += ", so this step and those after it are skipped"
    elif symptom.skipped:
        effect += " at any loss scale" if symptom.loss_is_finite else ""
        effect += ", so the script drops it" if symptom.by_script else ", so the step is skipped"
        effect += " on every rank" if session.world > 1 and not symptom.by_script else ""
    reason = f"{effect}. The same step is finite in float32."
    return Fault("non-finite", f"{text}. {reason}" if text else reason, 0, origin, dtype)


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def diverged(symptom: Symptom, growth: float, *, reproduced: bool) -> Fault:
    reason = (
        f"{symptom.text}, but the run was already diverging: the loss had grown to "
        f"{magnitude(growth)} times its best. Expect float32 to fail too, a little later."
    )
    fix = "Lower the learning rate, or clip the gradients."
    return Fault("not-precision", reason, fix=fix, reproduced=reproduced)


def _from_an_input(replay: Replay, symptom: Symptom) -> Fault | None:
    if not (found := replay.bad_input()):
        return None
    dtype, line = found
    reason = f"{symptom.text}: a {dtype} input of this line already holds a NaN or an infinity."
    if dtype in HALVES:
        reason += " It was made before the replayed part, so float32 was not compared."
        return Fault("non-finite", reason, origin=origin_at(line), dtype=dtype)
    return Fault("not-precision", reason, origin=origin_at(line), fix="Check the data.")


def _fails_in_float32(replay: Replay, symptom: Symptom) -> Fault:
    if fault := _from_an_input(replay, symptom):
        return fault
    origin, text = locate(replay, None)
    reason = f"{symptom.text}, and the same step fails in float32{f': {text}' if text else ''}."
    return Fault("not-precision", reason, origin=origin)


def _collapse(
    session: Session, replay: Replay, dtype: str, scale: float, error: float
) -> Fault | None:
    """The gradients are finite only at a loss scale under 1, where the small ones may be lost."""
    origin, text = locate(replay, dtype)
    reason = f"{text or 'a gradient overflows'}, even at a loss scale of 1"
    if error < stalls.LOST_GRADIENTS:
        where = f" at {shown(origin.path)}:{origin.line}" if origin else ""
        session.warn("collapse", f"the loss scale has to fall below 1{where}: {reason}")
        return None
    reason += (
        f". The scale collapses, and at {scale:.2g}, where they are finite, the gradients are "
        f"{percent(error)} from float32's."
    )
    return Fault("stalled", reason, 0, origin, dtype, fix="Compute this line in float32.")


def suspect_exception(
    session: Session, error: Exception, keep: Callable[[], Replay], save: Saver | None = None
) -> None:
    """The script may handle it. The exception itself is let go, as it holds the activations."""
    if session.has_noted(error) or is_out_of_memory(error):
        return
    replay, text, step = keep(), describe(error).rstrip("."), session.steps
    origin = origin_of(error) or origin_at(replay.line)

    def examine(standing: Fault | None) -> Fault | None:
        fault = _raised(replay, text, origin)
        fault = fault and replace(fault, step=step)
        return (save(fault, replay) if save else fault) if fault else standing

    session.note_exception(error, None, examine)


def _raised(replay: Replay, text: str, origin: Origin | None) -> Fault | None:
    """Judge an exception that left a step, if it comes from the computation itself."""
    try:
        replay.run()
    except Exception as again:
        if isinstance(again, CannotReplay) or describe(again)[:12] != text[:12]:
            return None
    else:
        return None
    try:
        dtype = replay.run(wide=True).dtype
    except Exception as wide:
        if _DTYPES.sub("", describe(wide))[:60] != _DTYPES.sub("", text)[:60]:
            return None  # Float32 has a trouble of its own, which says nothing about this one.
        return Fault("not-precision", f"{text}. The same step raises in float32.", origin=origin)
    return Fault("raises", f"{text}. The same step works in float32.", 0, origin, dtype)
