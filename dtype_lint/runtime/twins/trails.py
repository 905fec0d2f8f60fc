"""Carry with each value the places that its error comes from.

The operation that shows an error is seldom at fault: `1 - x` is exact, and only shows what the cast
of `x` lost. So each is charged with its own rounding alone, and the rest of its error is shared
among its operands' causes. Likewise no infinity is blamed when it is made, since most are masks,
or are absorbed by a `tanh`. Its cause travels on, and is dropped where the value is finite again.
"""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple

from dtype_lint.model.halves import LARGEST
from dtype_lint.runtime.twins.causes import Cause, How, Site
from dtype_lint.runtime.twins.kinds import Kind
from dtype_lint.runtime.twins.measures import Batch, Measure


class _Format(NamedTuple):
    rounding: float  # The typical relative error.
    faint: float  # Below it, a value has at most four bits left.
    largest: float


_FORMATS = {
    "float16": _Format(2.0**-12, 2.0**-20, LARGEST["float16"]),
    "bfloat16": _Format(2.0**-9, 2.0**-129, LARGEST["bfloat16"]),
    "float8_e4m3fn": _Format(2.0**-5, 2.0**-7, 448.0),
    "float8_e5m2": _Format(2.0**-4, 2.0**-15, 57344.0),
}
FEW = 8
_JUMP = 3  # An error this many times its operands' has not simply been handed on.
_TOTAL = 1e3  # The error of a value that has overflowed.
_ABSORBED = 0.01
_AGREEMENT = 0.05
_MOST_CAUSES, _NEGLIGIBLE, _NEARLY_ALL = 4, 1e-3, 0.99
_SHARE = operator.itemgetter(0)
_BY_DISTANCE = (Kind.ADDS, Kind.SUBTRACTS, Kind.MOVES)
_NEEDS_NO_ZERO = ("div", "log", "rsqrt", "recip", "pow")
_order = itertools.count()


class Suspicion(IntEnum):
    """Why a value is not finite, from the likeliest culprit to the likeliest mask."""

    COMPUTED = 0
    NEGATIVE = 1
    CONSTANT = 2
    LITERAL = 3


class Break(NamedTuple):
    """What made a NaN or an infinity."""

    suspicion: Suspicion
    order: int
    cause: Cause
    zeroed: Cause | None = None  # Why its operand had a zero that float32 lacks.

    def precedence(self) -> tuple[int, int]:
        return self.suspicion, self.order

    def explained(self) -> tuple[Cause, str]:
        """Return the place to mend, and what happens there."""
        cause, zeroed = self.cause, self.zeroed
        if not (zeroed and zeroed.site.frames) or zeroed.site.frames[:1] == cause.site.frames[:1]:
            return cause, str(cause)
        if zeroed.how is How.UNDERFLOWS:  # That is cured where the zero is used.
            return cause, f"{cause}, from a zero that underflowed at {zeroed.site}"
        return zeroed, f"{zeroed}, so that {cause} at {cause.site}"


class Trail:
    """One result of one operation. Its figures are known once it has been settled."""

    error = distance = magnitude = float32_peak = 0.0
    slack = 1.0  # How much of its error is only that of a sum which comes out near zero.
    shares: Mapping[object, tuple[float, Cause]] = MappingProxyType({})  # By line.
    broke: Break | None = None
    zeroed: Cause | None = None
    widened: Cause | None = None  # Where it, or what it was made from, left half precision.
    measure = Measure(0.0, 0.0, 0.0, 0.0)  # Unless it is very large, or not finite.
    is_difference = False  # Of two values that agree but for rounding.
    is_noise = False  # The size of such a difference: the program is measuring its own error.
    has_unknown_operand = False
    is_aside = False  # One of the further results of its operation.
    how: How | None = None  # Set by an adapter that knows better.
    charged_to: Site | None = None  # The line to mend, if it is not its own.
    backward_at: Site | None = None  # The call that started its backward pass.
    is_learnt = False  # It comes from a gradient.

    def __init__(
        self, op: str, kind: Kind, site: Site, dtype: str, size: int, inputs: Sequence["Trail"]
    ) -> None:
        self.op, self.kind, self.site, self.dtype, self.size = op, kind, site, dtype, size
        self.inputs = inputs
        for each in inputs:
            if each.is_learnt:
                self.is_learnt = True

    @property
    def is_excused(self) -> bool:
        return self.is_noise or self.is_difference

    @property
    def cause(self) -> Cause | None:
        return max(self.shares.values(), key=_SHARE)[1] if self.shares else None

    def own(self, how: How, site: Site | None = None, peak: float | None = None) -> Cause:
        is_backward = self.backward_at is not None
        return Cause(how, self.op, site or self.site, self.dtype, peak, is_backward)

    def settle(self, batch: Batch, index: int) -> None:
        inputs, self.inputs = self.inputs, ()
        distance, magnitude, peak, lost, is_ordinary = batch.rows[index]
        if not is_ordinary:
            self.measure = batch.measure(index, any(each.measure.has_mask for each in inputs))
            distance, magnitude, peak, lost = self.measure[:4]
        self.magnitude, self.float32_peak = magnitude, peak
        if distance:
            before = 0.0
            for each in inputs:
                before = each.error if each.error > before else before
            error = self.error = distance / magnitude if distance < _TOTAL * magnitude else _TOTAL
            self.distance = distance if distance < math.inf else _TOTAL * (magnitude or 1)
            own = self._own_share(batch, index, inputs, before) if self.dtype in _FORMATS else None
            main = self._share_out(own, inputs, before)
            if error > _ABSORBED and (error > 0.5 or self.size < FEW or (main and main.is_excused)):
                self._excuse(inputs, main, before)
            if lost:
                self._explain_zeros(inputs, main, lost)
        if not is_ordinary and (
            self.measure.has_nan or self.measure.has_high or self.measure.has_low
        ):
            self.broke = self._break(inputs)

    def _own_share(
        self, batch: Batch, index: int, inputs: Sequence["Trail"], before: float
    ) -> tuple[Cause, float] | None:
        if self.how is How.LEAVES_STALE_COPY:
            return self.own(self.how, self.charged_to), 1.0
        form = _FORMATS[self.dtype]
        is_new = before < _TOTAL and self.error > _JUMP * before
        if self.float32_peak > form.largest and (is_new or not any(map(_is_too_large, inputs))):
            return self.own(How.OVERFLOWS, peak=self.float32_peak), 1.0
        if is_new and self.error > 2 * _JUMP * form.rounding:
            if batch.is_mostly_underflow(index, form.faint):
                # In a backward pass the cure is a loss scale, at the call.
                return self.own(How.UNDERFLOWS, self.backward_at), 1.0
            if self.kind is Kind.SCATTERS or (self.kind is Kind.SUMS and self._adds_up(inputs)):
                return self.own(How.DEPARTS), 1.0
        if self.kind is Kind.MOVES and before:
            return None
        how = self.how or (How.ROUNDS_INTEGERS if self.kind is Kind.COUNTS else How.ROUNDS)
        share = min(1.0, (form.rounding / self.error) ** 2) if before else 1.0
        return (self.own(how, self.charged_to), share) if share >= _NEGLIGIBLE**2 else None

    def _adds_up(self, inputs: Sequence["Trail"]) -> bool:
        """Tell a sum that loses its terms from one whose terms cancel."""
        return self._cancellation(inputs) < 2

    def _cancellation(self, inputs: Sequence["Trail"]) -> float:
        sizes = (e.magnitude * (1 if "mean" in self.op else e.size / self.size) for e in inputs)
        return max(sizes, default=math.inf) / (self.magnitude or 1e-30)

    def _share_out(
        self, own: tuple[Cause, float] | None, inputs: Sequence["Trail"], before: float
    ) -> "Trail | None":
        """Merge the operands' causes with its own, and return the operand that counts most."""
        blamed = [each for each in inputs if each.shares]
        if not blamed or (own and own[1] >= 1):
            cause = own[0] if own else self.own(How.DEPARTS)
            self.shares = {cause.site.frames[:1]: (1.0, cause)}
            return blamed[0] if blamed else None
        is_absorbed = before >= _TOTAL and self.error < _ABSORBED
        if len(blamed) == 1 and not (own or is_absorbed):
            self.shares = blamed[0].shares
            return blamed[0]
        by_distance = self.kind in _BY_DISTANCE
        weights = [(each.distance if by_distance else each.error) ** 2 for each in blamed]
        main = blamed[weights.index(max(weights))]
        if not (own or is_absorbed) and max(weights) > _NEARLY_ALL * sum(weights):
            self.shares = main.shares
            return main
        scale = (1 - own[1] if own else 1) / (sum(weights) or 1)
        shares: dict[object, tuple[float, Cause]] = (
            {own[0].site.frames[:1]: own[::-1]} if own else {}
        )
        for each, weight in zip(blamed, weights, strict=True):
            for line, (share, cause) in each.shares.items():
                share *= weight * scale
                if share < _NEGLIGIBLE or (is_absorbed and cause.how is How.OVERFLOWS):
                    continue
                so_far, other = shares.get(line) or (0, cause)
                shares[line] = so_far + share, other if so_far > share else cause
        if len(shares) > _MOST_CAUSES:
            shares = dict(sorted(shares.items(), key=lambda each: each[1][0])[-_MOST_CAUSES:])
        total = sum(map(_SHARE, shares.values()))
        if total < 0.5:  # Much has been left out, and those that remain must stand for it.
            shares = {
                line: (share / (total or 1), cause) for line, (share, cause) in shares.items()
            }
        self.shares = shares or {self.site.frames[:1]: (1.0, self.own(How.ROUNDS))}
        return main

    def _excuse(self, inputs: Sequence["Trail"], main: "Trail | None", before: float) -> None:
        """Note an error that is large only because the right value is next to nothing."""
        kind, operands = self.kind, max((each.magnitude for each in inputs), default=0.0)
        if main and (main.is_noise or (main.is_difference and kind in (Kind.SIZES, Kind.SUMS))):
            self.is_noise = True
        elif kind in (Kind.SUBTRACTS, Kind.DIFFERS) and self.error > 0.5:
            is_nearer = self.magnitude < 1.3 * self.distance < _AGREEMENT * operands
            agree = is_nearer and (kind is Kind.DIFFERS or all(e.size >= self.size for e in inputs))
            self.is_difference, self.is_noise = agree, agree and kind is Kind.DIFFERS
        elif main and main.is_difference and kind in (Kind.MOVES, Kind.CASTS):
            self.is_difference = True
        if self.size >= FEW or self.measure.is_unlike_twin:
            return
        if kind in (Kind.SUMS, Kind.MULTIPLIES):
            usual = max((each.error / each.slack for each in inputs), default=0.0)
            most = self._cancellation(inputs) if kind is Kind.SUMS else math.inf
            self.slack = max(1.0, min(most, self.error / max(usual, _ABSORBED)))
        elif main and main.size >= FEW * self.size and kind is Kind.MOVES:
            self.slack = max(1.0, self.error / max(before, _ABSORBED))
        elif main:
            self.slack = max(1.0, main.slack * min(1.0, self.error / before))

    def _explain_zeros(self, inputs: Sequence["Trail"], main: "Trail | None", lost: float) -> None:
        form = _FORMATS.get(self.dtype)
        earlier = next((each.zeroed for each in inputs if each.zeroed), None)
        if form and lost < form.faint:
            self.zeroed = self.own(How.UNDERFLOWS)
        elif earlier or (main and self.kind in (Kind.ADDS, Kind.SUBTRACTS)):
            self.zeroed = earlier or (main.cause if main else None)

    def _break(self, inputs: Sequence["Trail"]) -> Break:
        measure, broken = self.measure, [each for each in inputs if each.broke]
        found = [each.broke for each in broken if each.broke]
        only_masks = not any(each.measure.has_nan or each.measure.has_high for each in broken)
        # Beside a mask, only a sum can make an infinity of its own.
        departs = measure.is_unlike_twin and not any(e.measure.is_unlike_twin for e in broken)
        adds = self.kind is Kind.ADDS and only_masks and (measure.has_high or departs)
        if not found or adds or self.how is How.HAS_NO_TWIN:
            found.append(self._new_break(inputs))
        return min(found, key=Break.precedence)

    def _new_break(self, inputs: Sequence["Trail"]) -> Break:
        measure, form = self.measure, _FORMATS.get(self.dtype)
        only_moves = self.kind in (Kind.MOVES, Kind.CASTS)
        divides = any(name in self.op for name in _NEEDS_NO_ZERO)
        may_be_given = self.has_unknown_operand and not (
            divides and (inputs or not measure.has_nan)
        )
        is_given = not measure.is_unlike_twin and (only_moves or may_be_given)
        is_low = not (measure.has_nan or measure.has_high)
        how: How
        if self.how is How.HAS_NO_TWIN:
            how, suspicion = self.how, Suspicion.LITERAL if is_low else Suspicion.COMPUTED
        elif is_given and measure.has_nan:
            how, suspicion = How.IS_GIVEN_NAN, Suspicion.COMPUTED
        elif is_given:
            how, suspicion = How.BRINGS_INFINITY, Suspicion.LITERAL
        else:
            how = How.MAKES_NAN if measure.has_nan else How.MAKES_INFINITY
            is_constant = only_moves or (
                measure.has_mask and not any(e.measure.has_mask for e in inputs)
            )
            how = How.OVERFLOWS if form and measure.float32_peak > form.largest else how
            how = (
                How.BRINGS_INFINITY if is_low and is_constant and how is not How.OVERFLOWS else how
            )
            suspicion = Suspicion.CONSTANT if is_constant else Suspicion.NEGATIVE
            suspicion = suspicion if is_low else Suspicion.COMPUTED
        zeroed = next((e.zeroed for e in reversed(inputs) if e.zeroed), None) if divides else None
        peak = measure.float32_peak if measure.is_unlike_twin else None
        return Break(suspicion, next(_order), self.own(how, peak=peak), zeroed)

    def note_widening(self) -> None:
        for each in self.inputs if self.dtype == "float32" else ():
            if each.widened:
                self.widened = each.widened
                return
            if each.dtype in _FORMATS:
                self.widened = Cause(How.WIDENS, self.op, self.site, each.dtype)


def _is_too_large(trail: Trail) -> bool:
    """Tell whether float32's values there are already beyond what the program holds."""
    form = _FORMATS.get(trail.dtype)
    return trail.error > _ABSORBED and trail.float32_peak > (form or _FORMATS["float16"]).largest
