"""Find a Keras run that does not learn, from samples of the gradients that its own graph leaves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from dtype_lint.model.halves import HALVES
from dtype_lint.model.phrases import magnitude, percent
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.model.watching import Fault
from dtype_lint.runtime.arrays import Array, dtype_name
from dtype_lint.watch import stalls
from dtype_lint.watch.keras_steps.feeding import own_variable
from dtype_lint.watch.keras_steps.replay import KerasReplay, variable_of
from dtype_lint.watch.replays import sample_stride, sampled
from dtype_lint.watch.session import Examination, Session
from dtype_lint.watch.sites import origin_at

MIXED = 'Use a "mixed_" policy, which keeps the variables in float32.'
_USE_A_SCALER = "Wrap the optimizer in `LossScaleOptimizer`, and scale the loss with it."
_SCALE_IT = "Take the gradients of `optimizer.scale_loss(loss)`."
_FEW_BITS_LEFT = 2.0**-18  # A float16 this small has six at most.


class Audits:
    def __init__(self, session: Session) -> None:
        self._session, self._strikes = session, stalls.Strikes(session)
        self._is_wanted = own_variable(lambda: False)
        self._samples: Any = None
        self._sizes: list[int] = []
        self._rates = (0.0, 0.0)
        self.is_due = False

    def take_samples(self, pairs: Sequence[tuple[Any, Any]]) -> None:
        """Add to the step what keeps some of each gradient, at the steps that are audited."""
        self._sizes = [variable_of(weight).shape.num_elements() for _, weight in pairs]
        length = sum(len(range(0, size, sample_stride(size))) for size in self._sizes)
        if self._samples is None or self._samples.shape[0] != length:
            self._samples = own_variable(lambda: tf.zeros(length))

        def keep() -> None:
            flat = (tf.reshape(tf.convert_to_tensor(gradient), [-1]) for gradient, _ in pairs)
            parts = [g[:: sample_stride(n)] for g, n in zip(flat, self._sizes, strict=True)]
            values = tf.concat([tf.cast(each, tf.float32) for each in parts], 0)
            self._samples.assign(values, read_value=False)

        if not tf.executing_eagerly():
            tf.cond(tf.identity(self._is_wanted), keep, lambda: None)
        elif self.is_due:
            keep()

    def plan(self, steps_a_call: int) -> None:
        start = self._session.steps
        is_due = any(map(stalls.is_audit, range(start, start + steps_a_call)))
        if is_due != self.is_due:
            self.is_due = is_due
            self._is_wanted.assign(is_due, read_value=False)

    def _gradients(self) -> list[Array]:
        lengths = [len(range(0, size, sample_stride(size))) for size in self._sizes]
        return list(np.split(self._samples.numpy().astype("f8"), np.cumsum(lengths)[:-1]))

    def check_scaling(self, optimizer: Any, loss: float, replay: KerasReplay) -> None:
        """Keras 3 divides the gradients by its scale, whether or not the loss carried it."""
        variable = variable_of(optimizer.dynamic_scale)
        scale = shrinking = float(variable)
        if self._samples is None or abs(loss) > scale / 16:  # The script multiplies by it itself.
            self._strikes.note("scaling", None)
            return
        reason = f"the optimizer divides the gradients by a loss scale of {scale:,.0f}"
        reason += " that the loss never had"
        if epsilon := getattr(optimizer.inner_optimizer, "epsilon", None):
            gradients = zip((each / scale for each in self._gradients()), self._sizes, strict=True)
            shrinking = stalls.shrinking_by_epsilon(gradients, epsilon)
        is_sure = abs(loss) < scale / 1024
        if shrinking < 2:
            if is_sure:
                self._session.warn("unscaled", f"{reason} (MXP501). {_SCALE_IT}")
            return
        reason += f", so each update is up to {magnitude(shrinking)} times too small."
        origin = origin_at(replay.line, "backward")
        fault = Fault("stalled", reason, 0, origin, "float16", "MXP501", _SCALE_IT)
        self._strikes.note(
            "scaling",
            replace(fault, reproduced=is_sure),
            None if is_sure else lambda: _unless_scaled(replay.kept(), variable, scale, fault),
        )

    def check_updates(
        self,
        pairs: Sequence[tuple[Any, Any]],
        optimizer: Any,
        line: SourceLine | None,
        replay: KerasReplay,
    ) -> None:
        """`pairs` are each weight, and its values before the update."""
        if self._samples is None or len(pairs) != len(self._sizes):
            return
        gradients = self._gradients()
        if halves := [weight.dtype for weight, _ in pairs if weight.dtype.name in HALVES]:
            if self._rate_is_typical(optimizer):
                # A weight with no gradient, such as a rare word's, is meant to stay still.
                still = (sampled(new.numpy()) == sampled(old.numpy()) for new, old in pairs)
                moving = (each != 0 for each in gradients)
                lost = stalls.lost_share(zip(moving, still, self._sizes, strict=True))
                fault = stalls.rounded_away(lost, dtype_name(halves[0]), line, MIXED)
                self._strikes.note("updates", fault)
        elif KerasReplay.half_type == "float16":
            self._check_underflow(gradients, replay)

    def _check_underflow(self, gradients: list[Array], replay: KerasReplay) -> None:
        peaks = [float(np.abs(each).max(initial=0)) for each in gradients]
        if not stalls.are_faint(peaks, self._sizes):
            self._strikes.note("updates", None)
            return
        zeros = (float((each == 0).mean()) if each.size else 0.0 for each in gradients)
        share = stalls.weighted_mean(zip(zeros, self._sizes, strict=True))
        is_sure = share > stalls.LOST_UPDATES and max(peaks) < _FEW_BITS_LEFT
        reason = f"gradients underflow float16: with no loss scale, {percent(share)} are zero."
        origin = origin_at(replay.line, "backward")
        fault = Fault("stalled", reason, 0, origin, "float16", "MXP502", _USE_A_SCALER, is_sure)
        self._strikes.note(
            "updates",
            fault,
            lambda: stalls.underflow(self._session, replay.kept(), None, _USE_A_SCALER),
        )

    def _rate_is_typical(self, optimizer: Any) -> bool:
        """Updates are meant to be tiny during a warm-up, and at the end of a decay."""
        rate = optimizer.learning_rate
        rate = float(rate(optimizer.iterations) if callable(rate) else rate)
        last, highest = self._rates if self._rates[1] else (rate, rate)
        self._rates = rate, max(rate, highest)
        return highest / 2 <= rate <= last


def _unless_scaled(replay: KerasReplay, variable: Any, scale: float, fault: Fault) -> Examination:
    def examine(_: object) -> Fault | None:
        losses = []
        for value in (scale, scale / 4):
            replay.earlier = [*replay.earlier, (variable, value)]
            losses.append(replay.run().loss)
        return fault if np.isclose(losses[0], losses[1], rtol=0.5) else None

    return examine
