"""Record each operation of a run, and carry an origin with every value that is not finite.

The first infinity of a run is usually innocent: a mask, or one that a `tanh` absorbs. So none is
blamed when it is made. Its cause travels with the tensor, and is dropped where the tensor is
finite again.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from dtype_lint.model.verdicts import LARGEST, LayerPeak
from dtype_lint.runtime import arrays, lineage
from dtype_lint.runtime.arrays import Array
from dtype_lint.runtime.layers import LayerStack
from dtype_lint.runtime.lineage import Flow, How, Lineage, Loss, Seen
from dtype_lint.runtime.lineage import OpSite as OpSite

_OP_SAMPLE, _LAYER_SAMPLE = 512, 65536
_CASTS = frozenset({"_to_copy", "cast", "convert_element_type"})


class NonFiniteCause(IntEnum):
    """Why a value is not finite, from the likeliest culprit to the likeliest mask."""

    COMPUTED = 0
    NEGATIVE = 1
    CONSTANT = 2
    LITERAL = 3


class Cause(NamedTuple):
    kind: NonFiniteCause
    order: int
    op: str
    site: OpSite
    made_nan: bool
    float32_peak: float | None
    zeroed: Loss | None = None  # Why an input had a zero that float32 lacks.


@dataclass
class Taint:
    """A tensor that is not finite."""

    cause: Cause
    size: int
    count: int
    has_nan: bool
    used: bool = False


class _Summary(NamedTuple):
    peak: float
    values: Array


class Carrier(NamedTuple):
    """An input that is not finite, and where it is not."""

    tensor: Any
    taint: Taint
    where: Array


Carried = list[Carrier]
Summaries = dict[Hashable, _Summary]


class Recorder:
    """One traced run. Given the float32 run's recorder or summaries, it compares as it goes."""

    def __init__(
        self, reference: "Recorder | Summaries | None" = None, *, measure: bool = True
    ) -> None:
        self._measure = measure  # Without it, only the work and the dtypes are noted.
        self.stack = LayerStack(self._layer_returned)
        self.busy = False  # While our own reading of a tensor runs operations.
        self.taints: list[Taint] = []
        self.lineage = Lineage()
        self.dtypes: set[str] = set()
        self.layers: list[LayerPeak] = []
        self.numpy_cause: Cause | None = None
        self.matmul_work = Counter[str]()
        self._reference = reference.summaries if isinstance(reference, Recorder) else reference
        self._by_key: dict[Hashable, Taint] = {}
        self.summaries: Summaries = {}
        self._seen = Counter[Hashable]()

    @property
    def compares(self) -> bool:
        return self._reference is not None

    def site(self) -> OpSite:
        return OpSite(self.stack.frames(), self.stack.module)

    def twin_peak(self, tensor: Any) -> float | None:
        """Return what float32 reaches in a tensor's place, where it runs alongside."""
        return None

    def taint_of(self, key: Hashable) -> Taint | None:
        return self._by_key.get(key)

    def carried(self, inputs: Iterable[Any], key: Callable[[Any], Hashable]) -> Carried:
        """Look at the inputs before the operation, which may overwrite them."""
        found = []
        for tensor in inputs if self._by_key else ():
            taint = self._by_key.get(key(tensor))
            # Keys are reused once a tensor is freed, so the values have the last word.
            array = None if taint is None else arrays.to_numpy(tensor)
            if taint is not None and array is not None and not math.isfinite(arrays.peak(array)):
                found.append(Carrier(tensor, taint, ~np.isfinite(array)))
        return found

    def record(
        self,
        op: str,
        site: OpSite,
        operands: Sequence[Any],
        carried: Carried,
        outputs: Iterable[Any],
        key: Callable[[Any], Hashable],
        elementwise: bool,
        updated: Any = None,
    ) -> None:
        """Note an operation. `operands` are its inputs, scalars too, that it did not overwrite.

        `updated` is the one that it did overwrite.
        """
        for each in carried:
            each.taint.used = True
        inputs = self._flows([*operands, updated], key)
        self.dtypes.update(arrays.dtype_name(x.dtype) for x in operands if arrays.is_float(x))
        for output in outputs:
            self.dtypes.add(arrays.dtype_name(output.dtype))
            array = arrays.to_numpy(output) if self._measure else None
            if array is None:
                continue
            largest = arrays.peak(array)
            summary = self._pair((op, site.frames[:1], site.module, array.shape), array, largest)
            wanted = summary.peak if summary else self.twin_peak(output)
            if self.compares:
                values, dtype = arrays.sample(array, _OP_SAMPLE), arrays.dtype_name(output.dtype)
                theirs = summary.values if summary else None
                seen = Seen(op, site, dtype, array.size, values, theirs, wanted or largest)
                self.lineage.keep(key(output), self._follow(seen, inputs, operands, updated, key))
            if math.isfinite(largest):
                continue
            bad = ~np.isfinite(array)
            causes, fresh = _inherit(carried, bad, elementwise)
            if fresh.any():
                # An infinity that an input carries elsewhere says nothing about these places.
                others = [o if all(o is not c.tensor for c in carried) else 0 for o in operands]
                divisor = self._flows(operands, key)[-1:]
                zeroed = divisor[0].zeroed if divisor else None
                cause = self._new_cause(op, site, others, array[fresh], wanted)
                causes.append(cause._replace(zeroed=zeroed))
            best = min(causes, key=lambda cause: (cause.kind, cause.order))
            taint = Taint(best, array.size, int(bad.sum()), bool(np.isnan(largest)))
            self._by_key[key(output)] = taint
            self.taints.append(taint)

    def flow_of(self, key: Hashable, array: Array, error: float) -> Flow | None:
        return self.lineage.of_result(key, array.size, arrays.sample(array, _OP_SAMPLE), error)

    def count_work(self, dtype: object, multiplications: int, results: int) -> None:
        """An outer product, such as a table of angles, sums nothing: it is not matmul work."""
        if multiplications > results:
            self.matmul_work[arrays.dtype_name(dtype)] += multiplications

    def note_numpy_error(self, error: str, _: int) -> None:
        if not self.busy and self.numpy_cause is None and (site := self.site()).frames:
            self.numpy_cause = Cause(
                NonFiniteCause.COMPUTED, 0, "NumPy", site, "invalid" in error, None
            )

    def _new_cause(
        self, op: str, site: OpSite, operands: Sequence[Any], made: Array, wanted: float | None
    ) -> Cause:
        peaks = [self._operand_peak(each) for each in operands]
        largest = max((each for each in peaks if not math.isnan(each)), default=0.0)
        made_nan = bool(np.isnan(made).any())
        if made_nan or (made > 0).any():
            kind = (
                NonFiniteCause.COMPUTED
                if made_nan or math.isfinite(largest)
                else NonFiniteCause.LITERAL
            )
        elif math.isinf(largest) or op == "tensor":
            kind = NonFiniteCause.LITERAL
        else:
            kind = (
                NonFiniteCause.CONSTANT if largest > LARGEST["float16"] else NonFiniteCause.NEGATIVE
            )
        if op in _CASTS:  # It has no twin in float32, where its input is its result.
            wanted = largest
        return Cause(kind, len(self.taints), op, site, made_nan, wanted)

    def _operand_peak(self, operand: Any) -> float:
        array = arrays.to_numpy(operand)
        return arrays.peak(array) if array is not None and array.dtype.kind == "f" else 0.0

    def _flows(self, tensors: Sequence[Any], key: Callable[[Any], Hashable]) -> list[Flow]:
        keys = (key(each) for each in tensors if self.compares and arrays.is_tensor(each))
        return [flow for each in keys if (flow := self.lineage.flows.get(each))]

    def _follow(
        self,
        seen: Seen,
        inputs: list[Flow],
        operands: Sequence[Any],
        updated: Any,
        key: Callable[[Any], Hashable],
    ) -> Flow:
        is_cast = seen.op.removesuffix(" (backward)") in _CASTS
        source = arrays.to_numpy(operands[0]) if is_cast and operands else None
        if source is not None and source.size == seen.size and source.dtype.kind != "c":
            # A cast has no twin in float32, so it is compared with what it was given.
            given = arrays.sample(source, _OP_SAMPLE).astype("f8")
            largest = arrays.peak(source) if source.dtype.kind != "b" else 1.0
            known = inputs[0] if inputs and source.dtype.kind == "f" else Flow(seen.size, given)
            self.lineage.flows.setdefault(key(operands[0]), known)
            seen = seen._replace(wanted=given, float32_peak=largest)
            flow = lineage.after_cast(
                seen, known, arrays.dtype_name(getattr(operands[0], "dtype", source.dtype))
            )
        else:
            before = next(iter(self._flows([updated], key)), None)
            flow = lineage.after_op(seen, inputs, before, getattr(updated, "requires_grad", False))
        loss = flow.loss
        if loss and loss.site is seen.site and loss.how is How.UNDERFLOWS and "backward" in loss.op:
            flow.loss = loss._replace(site=self.site())  # The cure is a loss scale, at the call.
        return flow

    def _pair(
        self, name: Hashable, array: Array, largest: float, size: int = _OP_SAMPLE
    ) -> _Summary | None:
        self._seen[name] += 1
        key = name, self._seen[name]
        if self._reference is not None:
            return self._reference.get(key)
        self.summaries[key] = _Summary(largest, arrays.sample(array, size))
        return None

    def _layer_returned(self, name: str, result: Any) -> None:
        self.busy = True
        try:
            tensors = arrays.float_leaves(result)
            array = arrays.to_numpy(tensors[0]) if tensors else None
            if array is None:
                return
            largest = arrays.peak_without_masks(array)
            if wanted := self._pair((name, array.shape), array, largest, _LAYER_SAMPLE):
                error = arrays.inner_error(arrays.sample(array, _LAYER_SAMPLE), wanted.values)
                self.layers.append(LayerPeak(name, wanted.peak, largest, error))
        finally:
            self.busy = False


def _inherit(carried: Carried, bad: Array, elementwise: bool) -> tuple[list[Cause], Array]:
    """Return the causes that reach an output, and the places that none of them explains."""
    causes, fresh = [], bad
    for _, taint, where in carried:
        if elementwise and _broadcasts(where.shape, bad.shape):
            if not (where & bad).any():
                continue
            fresh = fresh & ~where
        else:
            fresh = np.zeros_like(bad)
        causes.append(taint.cause)
    return causes, fresh


def _broadcasts(shape: tuple[int, ...], onto: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(onto), strict=False)
    return len(shape) <= len(onto) and all(size in (1, other) for size, other in pairs)
