"""Judge what an optimizer does to half-precision weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dtype_lint.model.phrases import percent, plural
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.model.watching import Fault
from dtype_lint.runtime.arrays import Array, dtype_name
from dtype_lint.runtime.twins.pytorch.plans import HALVES
from dtype_lint.watch import stalls
from dtype_lint.watch.pytorch.sharding import local
from dtype_lint.watch.replays import sampled
from dtype_lint.watch.session import Session
from dtype_lint.watch.sites import script_line

KEEP_FLOAT32 = "Keep the weights in float32, and use autocast for speed."
_WORTH_A_WARNING = 0.3


def is_plain_optimizer(optimizer: Any) -> bool:
    """Others may refuse a bad gradient, carry a lost part over, or round at random."""
    return type(optimizer).__module__.startswith(("torch.optim.", "transformers.optimization"))


class Updates:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._casts: dict[int, SourceLine | None] = {}
        self._before: list[tuple[Any, Any, Array, Array]] = []
        self._rates: dict[int, tuple[float, float]] = {}
        self._first_values: dict[int, tuple[Array, int]] = {}  # With a count of audits since.

    def note_cast(self, module: Any, line: SourceLine | None) -> None:
        if len(self._casts) > 100_000:
            self._casts.clear()
        self._casts.update(dict.fromkeys(map(id, module.parameters()), line))

    def cast_of(self, weight: Any) -> SourceLine | None:
        return self._casts.get(id(weight))

    def rate_is_typical(self, optimizer: Any) -> bool:
        """Updates are meant to be tiny during a warm-up, and at the end of a decay."""
        rate = optimizer.param_groups[0].get("lr")
        if not isinstance(rate, float):
            return True
        last, highest = self._rates.get(id(optimizer), (rate, rate))
        planned = optimizer.param_groups[0].get("initial_lr", 0)  # A scheduler notes it.
        highest = max(rate, highest, planned if isinstance(planned, float) else 0)
        self._rates[id(optimizer)] = rate, highest
        return highest / 2 <= rate <= last

    def before(self, optimizer: Any) -> None:
        self._before = [
            (weight, group, sampled(local(weight)), sampled(local(weight.grad)))
            for group in optimizer.param_groups
            for weight in group["params"]
            if weight.grad is not None and group.get("lr") != 0
        ]

    @property
    def auditing(self) -> bool:
        return bool(self._before)

    def rounded_away(self, optimizer: Any) -> Fault | None:
        halves = [each[0] for each in self._before if each[0].dtype in HALVES]
        lost = stalls.lost_share(self._changes(optimizer))
        frozen = self._frozen()
        self._before = []
        if not halves:
            return None
        dtype = dtype_name(halves[0].dtype)
        if not is_plain_optimizer(optimizer):
            if lost > stalls.LOST_UPDATES:
                text = f"{percent(lost)} of the {dtype} weights do not move in a step"
                name = type(optimizer).__name__
                self._session.warn("rounding", f"{text}, which is fine only if {name} compensates")
            return None
        if lost > _WORTH_A_WARNING:
            text = f"{percent(lost)} of the update rounds away in {dtype} weights (MXP503)"
            self._session.warn("rounding", text)
        elif frozen:
            shapes = ", ".join(dict.fromkeys(str(list(each.shape)) for each in frozen))
            text = (
                f"{plural(len(frozen), f'{dtype} weight')}, of shape {shapes}, never moved: each "
                "update rounds away, as it does near 1 in a norm's gain (MXP503)"
            )
            self._session.warn("frozen", text)
        line = self.cast_of(halves[0]) or script_line()
        return stalls.rounded_away(lost, dtype, line, KEEP_FLOAT32)

    def _frozen(self) -> list[Any]:
        """Return the weights that have had a gradient at three audits, and are as at the first."""
        found = []
        for weight, _, before, gradient in self._before:
            first, audits = self._first_values.get(id(weight), (before, 0))
            is_still = weight.dtype in HALVES and gradient.any() and np.array_equal(first, before)
            self._first_values[id(weight)] = first, audits + 1 if is_still else 0
            found += [weight] if is_still and audits >= 2 else []
        return found

    def _changes(self, optimizer: Any) -> Iterator[tuple[Array, Array, int]]:
        for weight, group, before, gradient in self._before:
            lost = (sampled(local(weight)) == before) & (weight.dtype in HALVES)
            state = optimizer.state.get(weight, {})
            yield _direction(state, group, gradient), lost, local(weight).numel()

    def spoilt(self, optimizer: Any, weight: Any) -> Fault:
        epsilon = optimizer.param_groups[0].get("eps")
        return stalls.spoilt_by_update(
            dtype_name(weight.dtype),
            script_line(),
            epsilon if isinstance(epsilon, float) else None,
            self.cast_of(weight),
            KEEP_FLOAT32,
        )


def _direction(state: dict[str, Any], group: dict[str, Any], gradient: Array) -> Array:
    """Return the update that the optimizer meant, up to a factor."""

    def kept(*names: str) -> Array | None:
        found = (sampled(local(state[name])) for name in names if hasattr(state.get(name), "shape"))
        return next((each for each in found if each.shape == gradient.shape), None)

    momentum, squares = kept("exp_avg", "momentum_buffer"), kept("exp_avg_sq", "square_avg", "sum")
    direction = gradient if momentum is None else momentum
    return direction if squares is None else direction / (np.sqrt(squares) + 1e-8)
