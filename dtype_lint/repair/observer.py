"""In the worker: note the dtype and the size of every value that instrumented code computes."""

import builtins
import inspect
import math
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from types import FrameType
from typing import Any

import numpy as np

from dtype_lint.model.halves import HALVES
from dtype_lint.repair.evidence import (
    HOOK,
    LayerFacts,
    Observation,
    Observations,
    Seen,
    Surroundings,
)
from dtype_lint.runtime import arrays
from dtype_lint.runtime.arrays import Array, dtype_name
from dtype_lint.runtime.layers import module_types

Samples = dict[tuple[int, int], tuple[tuple[int, ...], Array]]  # By expression and occurrence.

_SAMPLE, _MOST_SAMPLES, _MOST_SCOPES = 4096, 64, 64
_FRAMEWORK_OF_TYPE = {"jaxlib": "jax", "tf_keras": "tensorflow"}
_WIDE = ("float32", "float64")


class Observer:
    def __init__(self, statements: Mapping[int, int], copies: Collection[str]) -> None:
        self._statements, self._copies = statements, set(copies)
        self._constructors: dict[int, tuple[Any, int]] = {}
        self.pause: Callable[[bool], None] = lambda paused: None
        self.twin_of: Callable[[Any], tuple[Array, Array] | None] | None = None
        self.start()

        def saw(expression: int, value: Any) -> Any:
            self._note(expression, value)
            return value

        vars(saw)["autograph_info__"] = None  # AutoGraph then calls it as it is.
        setattr(builtins, HOOK, saw)

    def start(
        self, *, measure: bool = False, reference: Samples | None = None, threshold: float = 0.0
    ) -> None:
        """Begin a run. With `measure`, values are read, and kept or compared with `reference`."""
        self.evidence = Observations()
        self.samples: Samples = {}
        self._measure, self._reference, self._threshold = measure, reference, threshold
        self._producers: dict[int, tuple[Callable[[], Any], int]] = {}
        self._occurrences, self._scope_counts = Counter[int](), Counter[int]()
        self._previous = -1, -1

    def _note(self, expression: int, value: Any) -> None:
        evidence = self.evidence
        evidence.clock += 1
        seen = evidence.seen.get(expression)
        if seen is None:
            seen = evidence.seen[expression] = Seen(first=evidence.clock)
        seen.last = evidence.clock
        statement = self._statements[expression]
        if statement != self._previous[0] or expression <= self._previous[1]:  # Or round a loop.
            self._note_scope(statement)
        self._previous = statement, expression
        seen.kind = _kind(value)
        seen.kinds.add(seen.kind)
        if seen.kind in (Observation.HALF, Observation.WIDE):
            seen.framework = _framework(value)
            self._note_producer(expression, seen, value)
            if self._measure:
                self._note_values(expression, seen, value)
        elif seen.kind in (Observation.NUMBER, Observation.NUMPY_NUMBER):
            seen.number = float(
                max(seen.number, value, key=abs) if abs(value) != 0 else seen.number
            )
        elif seen.kind is Observation.LAYER:
            made_by = self._constructors.setdefault(id(value), (value, expression))[1]
            seen.layer = _layer_facts(value, made_by)
        elif type(value) in (list, tuple):
            for item in filter(arrays.is_float, value[:16]):
                seen.framework = _framework(item)
                self._note_producer(expression, seen, item)

    def _note_producer(self, expression: int, seen: Seen, tensor: Any) -> None:
        known = self._producers.get(id(tensor))
        if known is not None and known[0]() is tensor:
            seen.producers.add(known[1])
            return
        try:
            self._producers[id(tensor)] = weakref.ref(tensor), expression
        except TypeError:
            self._producers[id(tensor)] = (lambda: tensor), expression

    def _note_values(self, expression: int, seen: Seen, tensor: Any) -> None:
        self.pause(True)
        try:
            # Under `jax.grad`, a tracer wraps the value.
            tensor = getattr(tensor, "primal", tensor)
            pair = self.twin_of(tensor) if self.twin_of else None
            array = pair[0] if pair else arrays.to_numpy(tensor)
        finally:
            self.pause(False)
        if array is None:
            return
        clock, largest = self.evidence.clock, arrays.peak_without_masks(array)
        if math.isfinite(largest):
            seen.peak = max(seen.peak, largest)
        if seen.broke is None and not math.isfinite(arrays.peak(array)):
            seen.broke = clock
        if self.twin_of:
            wanted = pair[1] if pair else array
            seen.twin_peak = max(seen.twin_peak, arrays.peak_without_masks(wanted))
            if seen.departed is None and arrays.inner_error(array, wanted) > self._threshold:
                seen.departed = clock
            return
        self._occurrences[expression] += 1
        key = expression, self._occurrences[expression]
        if key[1] > _MOST_SAMPLES or seen.departed is not None:
            return
        values = arrays.sample(array, _SAMPLE)
        if self._reference is None:
            self.samples[key] = array.shape, values
        elif key in self._reference and self._reference[key][0] == array.shape:
            error = arrays.inner_error(values, self._reference[key][1])
            seen.departed = clock if error > self._threshold else None

    def _note_scope(self, statement: int) -> None:
        self._scope_counts[statement] += 1
        frame = self._running_frame() if self._scope_counts[statement] <= _MOST_SCOPES else None
        if frame is None or frame.f_code.co_name.startswith("<"):
            return
        found = list(_half_dtypes(frame.f_locals))
        scope = self.evidence.scopes.setdefault(statement, Surroundings(found))
        scope.dtypes = [each for each in scope.dtypes if each in found]
        if torch := sys.modules.get("torch"):
            scope.autocast |= _is_under_autocast(torch)

    def _running_frame(self) -> FrameType | None:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            path = frame.f_code.co_filename
            if path in self._copies or "__autograph_generated" in path:
                break
            frame = frame.f_back
        return frame


def _is_under_autocast(torch: Any) -> bool:
    try:
        return any(map(torch.is_autocast_enabled, ("cpu", "cuda")))
    except TypeError:  # Before torch 2.4, each device has its own function.
        return bool(torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled())


def _kind(value: Any) -> Observation:
    if isinstance(value, np.floating):
        return Observation.OTHER if value.dtype.name in HALVES else Observation.NUMPY_NUMBER
    if type(value) in (int, float):
        return (
            Observation.NUMBER
            if isinstance(value, float) or abs(value) < 2**63
            else Observation.OTHER
        )
    if type(value) in (list, tuple):
        kinds = {_kind(item) for item in value[:16] if arrays.is_float(item)}
        return (
            Observation.MIXED
            if kinds >= {Observation.HALF, Observation.WIDE}
            else Observation.OTHER
        )
    if isinstance(value, module_types()):
        return Observation.LAYER
    if arrays.is_tensor(value):
        name = _computing_dtype(value)
        return (
            Observation.HALF
            if name in HALVES
            else Observation.WIDE
            if name in _WIDE
            else Observation.OTHER
        )
    if isinstance(value, str | type | np.dtype) or "dtype" in type(value).__name__.lower():
        name = dtype_name(value)
        return (
            Observation.HALF_DTYPE
            if name in HALVES
            else Observation.WIDE_DTYPE
            if name in _WIDE
            else Observation.OTHER
        )
    return Observation.OTHER


def _computing_dtype(tensor: Any) -> str:
    """A Keras 2 weight says float32, but is read as half inside a mixed-precision layer."""
    return dtype_name(getattr(tensor, "_cast_dtype", None) or tensor.dtype)


def _framework(tensor: Any) -> str:
    root = type(tensor).__module__.partition(".")[0]
    if "torch" in sys.modules and isinstance(tensor, sys.modules["torch"].Tensor):
        return "torch"
    return _FRAMEWORK_OF_TYPE.get(root, root)


def _layer_facts(layer: Any, constructor: int) -> LayerFacts:
    roots = {base.__module__.partition(".")[0] for base in type(layer).__mro__}
    family = "keras" if roots & {"keras", "tf_keras"} else "flax" if "flax" in roots else "torch"
    built_in = type(layer).__module__.partition(".")[0] in ("torch", "keras", "tf_keras", "flax")
    has_weights = family != "torch" or next(layer.parameters(), None) is not None
    takes_dtype = family == "keras" or "dtype" in inspect.signature(type(layer).__init__).parameters
    name = type(layer).__name__
    return LayerFacts(family, name, built_in, has_weights, takes_dtype, constructor)


def _half_dtypes(names: Mapping[str, Any]) -> Iterator[str]:
    """Yield source text for each way in which these locals give the half dtype."""
    for name, value in list(names.items()):
        kind = _kind(value)
        if kind is Observation.HALF and dtype_name(value.dtype) in HALVES:
            yield f"{name}.dtype"
        elif kind is Observation.HALF_DTYPE:
            yield name
        elif kind is Observation.LAYER:
            yield from (f"{name}.{each}" for each in _half_attributes(value))


def _half_attributes(layer: Any) -> Iterator[str]:
    own = vars(layer)
    if "_parameters" in own and not hasattr(type(layer), "compute_dtype"):
        for prefix, module in [("", layer), *((f"{n}.", m) for n, m in layer.named_children())]:
            for name, weight in module._parameters.items():
                if not prefix[:1].isdigit() and _kind(weight) is Observation.HALF:
                    yield f"{prefix}{name}.dtype"
                    break
        return
    name = "compute_dtype" if hasattr(type(layer), "compute_dtype") else "dtype"
    if _kind(getattr(layer, name, None)) is Observation.HALF_DTYPE:
        yield name
