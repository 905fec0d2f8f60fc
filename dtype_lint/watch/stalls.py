"""Find finite runs that do not learn, by audits at a few steps."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dtype_lint.model.phrases import percent, shown
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.model.watching import Fault
from dtype_lint.runtime.arrays import Array
from dtype_lint.watch.replays import Outcome, Replay, sampled
from dtype_lint.watch.session import Examination, Session
from dtype_lint.watch.sites import origin_at

LOST_GRADIENTS = 0.3
LOST_UPDATES = 0.5
# The largest entry of a weight's gradient. Above it, the terms that it sums are in float16's range.
_SMALL_GRADIENT = 1e-3
_FIRST_AUDIT, _LONGEST_GAP = 4, 512
_STRIKES = 3
_LARGER_SCALES = (2.0**16, 2.0**10, 2.0**5)


def is_audit(step: int) -> bool:
    """Steps 4, 8, 16 and so on, and then every 512th."""
    return step >= _FIRST_AUDIT and (step & (step - 1) == 0 or step % _LONGEST_GAP == 0)


def are_faint(peaks: Iterable[float], sizes: Iterable[int]) -> bool:
    """Tell, from each weight's largest scaled gradient, whether a replay could find underflow."""
    faint = (float(peak < _SMALL_GRADIENT) for peak in peaks)
    return weighted_mean(zip(faint, sizes, strict=True)) > LOST_GRADIENTS


class Strikes:
    """A stall is confirmed by three audits in a row, and withdrawn if the run gets going."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._counts: dict[Hashable, int] = {}
        self._has_passed: set[Hashable] = set()

    def note(
        self, topic: Hashable, fault: Fault | None, examine: Callable[[], Examination] | None = None
    ) -> None:
        """With `examine`, a replay has the last word, and alone confirms an unsure fault."""
        session, topic = self._session, (id(self), topic)
        if fault is None:
            self._counts.pop(topic, None)
            self._has_passed.add(topic)
            if session.history.has_learned() and (passing := session.withdraw(topic)):
                text = f"for a time, as in a warm-up, {passing.reason}"
                session.warn(topic, text, passing.step)
            return
        self._counts[topic] = self._counts.get(topic, 0) + 1
        if self._counts[topic] != _STRIKES:
            return
        # What is left to learn may be small. But an underflow from the start is no convergence.
        if session.history.has_learned() and (topic in self._has_passed or fault.rule != "MXP502"):
            if fault.reproduced:
                session.warn(topic, f"the loss has fallen, but {fault.reason}")
            return
        if examine:
            session.suspect(topic, session.step, examine())
        if fault.reproduced:
            session.report(topic, fault, decides=False)


class Gradients(NamedTuple):
    samples: list[Array]
    sizes: list[int]

    @staticmethod
    def of(outcome: Outcome) -> "Gradients":
        sizes = [int(np.prod(tuple(each.shape))) for each in outcome.gradients]
        return Gradients([sampled(each) / outcome.scale for each in outcome.gradients], sizes)

    def error(self, reference: "Gradients") -> float:
        """Average each weight's relative error by its size, so that small gradients count."""
        errors = [
            (min(float(np.linalg.norm(mine - wanted) / np.linalg.norm(wanted)), 1.0), size)
            for mine, wanted, size in zip(self.samples, *reference, strict=True)
            if wanted.any()
        ]
        return weighted_mean(errors)

    def zeroed(self, reference: "Gradients") -> float:
        return lost_share(
            (wanted, mine == 0, size)
            for mine, wanted, size in zip(self.samples, *reference, strict=True)
        )


def weighted_mean(values: Iterable[tuple[float, int]]) -> float:
    pairs = list(values)
    return sum(value * size for value, size in pairs) / (sum(size for _, size in pairs) or 1)


def shrinking_by_epsilon(gradients: Iterable[tuple[Array, int]], epsilon: float) -> float:
    """Adam and its kin ignore a factor on the gradients, until those come down to epsilon."""
    sizes = [(float(np.sqrt(np.mean(g**2))), n) for g, n in gradients if g.any()]
    return 1 / (weighted_mean((g / (g + epsilon), n) for g, n in sizes) or 1)


def lost_share(parts: Iterable[tuple[Array, Array, int]]) -> float:
    """Take each weight's wanted change, where it was lost, and its size."""
    return weighted_mean(
        (float(np.abs(wanted[lost]).sum() / np.abs(wanted).sum()), size)
        for wanted, lost, size in parts
        if wanted.any() and np.isfinite(wanted).all()
    )


def underflow(session: Session, replay: Replay, scale: float | None, fix: str) -> Examination:
    """Compare a step's gradients with float32's, and see whether a larger scale restores them."""

    def examine(so_far: Fault | None) -> Fault | None:
        try:
            return _underflow(replay, scale, fix)
        except Exception as error:
            text = f"small gradients could not be compared with float32: {error}"
            session.warn("underflow", text)
            return so_far

    return examine


def underflowed(error: float, scale: float | None, line: SourceLine | None, fix: str) -> Fault:
    at = "with no loss scale" if scale is None else f"at a loss scale of {scale:g}"
    reason = f"gradients underflow float16: {at} they are {percent(error)} from float32's."
    advice = fix if scale is None else "Raise the loss scale, or let it grow."
    return Fault("stalled", reason, 0, origin_at(line, "backward"), "float16", "MXP502", advice)


def _underflow(replay: Replay, scale: float | None, fix: str) -> Fault | None:
    used = scale or 1.0
    outcome = replay.run(scale=used)
    if outcome.dtype != "float16" or not outcome.finite:
        return None
    half = Gradients.of(outcome)
    del outcome
    reference = Gradients.of(replay.run(wide=True))
    error = half.error(reference)
    if error < LOST_GRADIENTS:
        return None
    fault = underflowed(error, scale, replay.line, fix)
    for larger in _LARGER_SCALES:
        if (outcome := replay.run(scale=used * larger)).finite:
            restored = Gradients.of(outcome).error(reference)
            if restored < error / 2:
                more = f", and {percent(restored)} at a scale of {used * larger:g}."
                return replace(fault, reason=fault.reason[:-1] + more)
            break
    if (zeroed := half.zeroed(reference)) > LOST_UPDATES:
        more = f", and {percent(zeroed)} of them is zero. A larger scale does not restore them."
        return replace(fault, reason=fault.reason[:-1] + more, rule=None, fix="Use bfloat16.")
    return None


def rounded_away(lost: float, dtype: str, line: SourceLine | None, fix: str) -> Fault | None:
    if lost < LOST_UPDATES:
        return None
    reason = (
        f"{percent(lost)} of each update rounds away, as it is less than half the gap between "
        f"one {dtype} weight and the next."
    )
    return Fault("stalled", reason, 0, origin_at(line, "update"), dtype, "MXP503", fix)


def spoilt_by_update(
    dtype: str, line: SourceLine | None, epsilon: float | None, cast: SourceLine | None, fix: str
) -> Fault:
    """The gradients were finite, and the half-precision weights no longer are."""
    reason = f"the optimizer's own arithmetic, in {dtype}, made a weight NaN or infinite"
    if epsilon and dtype == "float16" and epsilon < 1e-4:
        reason += f": small gradients square to 0, and its epsilon of {epsilon:g} is too small"
    reason += ". The loss and the gradients were finite."
    if cast:
        reason += f" The weights were cast at {shown(cast.path)}:{cast.line}."
    return Fault("non-finite", reason, 0, origin_at(line, "update"), dtype, "MXP503", fix)
