"""Twins of arrays that never change, as those of JAX and TensorFlow."""

import math
import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dtype_lint.model.halves import HALVES
from dtype_lint.runtime.arrays import Array, dtype_name, to_numpy
from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.twins.causes import How, Site
from dtype_lint.runtime.twins.kinds import Kind
from dtype_lint.runtime.twins.lanes import constant_in, is_clear_cut
from dtype_lint.runtime.twins.ledger import Ledger, Twins
from dtype_lint.runtime.twins.measures import Layout, layout_of
from dtype_lint.runtime.twins.trails import Trail

LARGE_WEIGHT = 1 << 18  # Values. A cast of one has no twin, which would treble its memory.
_MOST_SCORES = 1 << 16


class Held(weakref.ref):  # type: ignore[type-arg]
    key: int
    lanes: Sequence[Any] = ()
    trail: Trail | None = None
    born: Site | None = None


class Operation(NamedTuple):
    name: str
    kind: Kind
    site: Site
    operands: Sequence[Any]
    backward_at: Site | None = None


class ValueTwins(Twins):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._held: dict[int, Held] = {}

    @abstractmethod
    def _on_device(self, tensor: Any, step: int) -> list[Any] | None:
        """Return every `step`th value and the extremes, or None if they are on the host."""

    def find(self, value: object) -> Held | None:
        return self._held.get(id(value))

    def hold(self, tensor: Any) -> Held:
        if id(tensor) not in self._held:
            held = self._held[id(tensor)] = Held(tensor, self._freed)
            held.key = id(tensor)
        return self._held[id(tensor)]

    def _freed(self, held: Any) -> None:
        self._held.pop(held.key, None)

    def forget(self) -> None:
        self._held.clear()

    def trail_of(self, tensor: Any) -> Trail | None:
        held = self.find(tensor)
        return held.trail if held else None

    def birthplace(self, tensor: Any) -> Site | None:
        held = self.find(tensor)
        return held.born if held else None

    def lanes_of(self, value: object) -> Sequence[Any]:
        held = self.find(value)
        return held.lanes if held else ()

    def pair(self, tensor: Any) -> tuple[Array, Array] | None:
        if not (self.trail_of(tensor) or dtype_name(tensor.dtype) in HALVES):
            return None
        own = self.lanes_of(tensor) or [tensor]
        values, wanted = to_numpy(own[1] if own[1:] else tensor), to_numpy(own[0])
        return None if values is None or wanted is None else (values, wanted)

    def note_births(self, operation: Operation, outputs: Sequence[Any]) -> None:
        for real in outputs:
            if dtype_name(real.dtype) == "float32":
                alike = (
                    x
                    for x in operation.operands
                    if self.find(x) and x.dtype == real.dtype and len(x.shape)
                )
                self.hold(real).born = self.birthplace(next(alike, None)) or operation.site

    def record(
        self,
        operation: Operation,
        real: Any,
        own: Sequence[Any],
        inputs: Sequence[Trail] | None = None,
    ) -> Trail | None:
        """Give a result its twins, which are `own`, and its trail. With no twins it is exact."""
        size, dtype = math.prod(real.shape), dtype_name(real.dtype)
        is_float = "float" in dtype
        if not size or not (is_float or (own and ("int" in dtype or dtype == "bool"))):
            return None
        if any(real is each for each in operation.operands):
            return self.trail_of(real)
        held, operands = self.hold(real), operation.operands
        known = [trail for each in operands if (trail := self.trail_of(each))]
        judged = own[1] if own[1:] else real
        trail = held.trail = Trail(
            *operation[:3], dtype_name(judged.dtype), size, known if inputs is None else inputs
        )
        held.lanes = [] if any(each is real for each in own) else own
        trail.has_unknown_operand = any(map(self._may_bring_infinity, operands))
        if operation.backward_at:
            trail.backward_at, trail.is_learnt = operation.backward_at, True
        if operation.kind is Kind.CASTS and "int" in dtype_name(getattr(operands[0], "dtype", "")):
            trail.how = How.ROUNDS_INTEGERS
        self.note(trail, *self._sample(judged, own[0] if own else real, size))
        return trail

    def note_creation(self, real: Any, given: Any, make: Callable[[Any, str], Any]) -> None:
        """Give twins to a half-precision array that was made from numbers."""
        if math.prod(real.shape) > LARGE_WEIGHT or self.ledger.only_counts or self.ledger.failure:
            return
        with self.looking(), np.errstate(all="ignore"):
            try:
                values = np.asarray(given, np.float32).reshape(tuple(real.shape))
                own = [values if values.ndim else constant_in(e, values) for e in self.ledger.lanes]
                operation = Operation("cast", Kind.CASTS, self.ledger.site(), [given])
                self.record(operation, real, list(map(make, own, self.ledger.lanes)))
            except Exception as error:
                self.give_up("a new array", error)

    def _may_bring_infinity(self, operand: Any) -> bool:
        if isinstance(operand, float):
            return not math.isfinite(operand)
        return "float" in dtype_name(getattr(operand, "dtype", "")) and not self.trail_of(operand)

    def decided(self, real: Any, own: Any, left: Any, right: Any) -> Any:
        """Return a lane's answer to a comparison of its `left` and `right`."""
        left, right = (np.asarray(each, np.float32) for each in (left, right))
        with np.errstate(all="ignore"):
            return np.where(is_clear_cut(left, right), np.asarray(own), np.asarray(real))

    def rank(self, scores: Any, axis: int, count: int, signs: Sequence[int], site: Site) -> None:
        """Have a choice judged, of the highest along `axis` of the scores times each sign."""
        trail, listener = self.trail_of(scores), self.ledger.listener

        def judge() -> None:
            if trail and (pair := self.pair(scores)):
                rows = [np.moveaxis(each, axis, -1).reshape(-1, each.shape[axis]) for each in pair]
                values, wanted = (each[:: each.size // _MOST_SCORES + 1] for each in rows)
                for sign in signs:
                    listener.chose(sign * values, sign * wanted, count, trail, site)

        if self.lanes_of(scores) and "float" in dtype_name(scores.dtype):
            self.postpone(judge)

    def _sample(self, values: Any, wanted: Any, size: int) -> tuple[list[Any], Layout]:
        (count, step), parts = layout_of(size), []
        for each in (values, wanted):
            if (on_device := self._on_device(each, step)) is not None:
                parts += on_device
                continue
            flat = np.array(each, np.float32).reshape(-1)
            parts += [flat] if step == 1 else [flat[::step].copy(), flat.min(), flat.max()]
        return parts, (count, step)

    def _read(self, samples: Sequence[Any]) -> Array:
        return np.concatenate(
            [np.asarray(p, np.float32).reshape(-1) for each in samples for p in each]
        )

    def watch_numpy(self, patches: Patches) -> None:
        """NumPy reads these arrays through their buffers, which calls no method of theirs."""
        for name in ("array", "asarray", "asanyarray"):
            patches.set(np, name, _Converter(name, getattr(np, name), self))


class _Converter:
    """Stands in for a function of NumPy's, and equals it for libraries that look it up."""

    def __init__(self, name: str, original: Callable[..., Any], twins: ValueTwins) -> None:
        self._name, self.__wrapped__, self._twins = name, original, twins
        self.__doc__, self.__module__ = original.__doc__, "numpy"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for each in args[0][:64] if args and type(args[0]) in (list, tuple) else args[:1]:
            if self._twins.find(each):
                self._twins.leave(each)
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> str:
        return self._name
