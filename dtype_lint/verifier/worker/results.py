"""Take a result apart: every tensor, number and text in it, wherever it is kept."""

import datetime
import decimal
import enum
import fractions
import inspect
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dtype_lint.model.halves import HALVES
from dtype_lint.runtime.arrays import Array, dtype_name, is_float, is_tensor, to_numpy
from dtype_lint.runtime.jobs import FRAMEWORKS

Arrays = dict[str, Array]

_DEEPEST = 24
_GRADIENT_SAMPLE = 16384
# A library's descriptions of a run: the ends of their types' names, and where those are defined.
_NO_VALUES = ("dtype", "device", "policy", "sharding", "lock", "logger")
_LIBRARIES = {*FRAMEWORKS, *sys.stdlib_module_names, "jaxlib", "numpy", "ml_dtypes"}
_SPELT = (enum.Enum, os.PathLike, datetime.date, datetime.timedelta, range, slice)


@dataclass(frozen=True)
class Gradient:
    """A gradient as it was computed, with the loss scale still on it."""

    tensor: Any
    scale: float


class Collected(NamedTuple):
    arrays: Arrays  # Text is an array of strings.
    unreadable: dict[str, str]  # The name of a type, by the place of what could not be read.
    float_dtypes: set[str]  # Not of a NumPy array or a scalar loss, which are wide on purpose.
    halves: set[str]  # The half types among all its arrays.


def parts(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the leaves of a check's named results, by their places."""
    return {place: leaf for name, value in result.items() for place, leaf in _walk(value, name, ())}


def float_tensors(value: Any) -> list[Any]:
    """Return those of the framework, which can be differentiated."""
    floats = (leaf for _, leaf in _walk(value, "", ()) if is_float(leaf))
    return [each for each in floats if not isinstance(each, np.ndarray | np.generic)]


def _walk(value: Any, name: str, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if value is None or id(value) in above or _holds_no_values(value):
        return
    if isinstance(value, list) and value and all(isinstance(e, int | float) for e in value):
        yield name, np.asarray(value)
    elif len(above) > _DEEPEST or (children := _children(value)) is None:
        yield name, value
    else:
        for suffix, child in children:
            yield from _walk(child, name + suffix, (*above, id(value)))


def _holds_no_values(value: Any) -> bool:
    if inspect.isclass(value) or inspect.ismodule(value):
        return True
    kind = type(value)
    in_library = kind.__module__.partition(".")[0] in _LIBRARIES
    return in_library and kind.__name__.lower().endswith(_NO_VALUES)


def _children(value: Any) -> list[tuple[str, Any]] | None:
    """Return nothing for a leaf."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat)
    if _is_array(value) and getattr(value, "is_nested", False) is True:
        value = value.unbind()
    if isinstance(value, (str, bytes, int, float, complex, Gradient, *_SPELT)):
        return None
    if is_tensor(value) and (_is_array(value) or not hasattr(value, "__dict__")):
        return None
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, Set):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple | deque):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if hasattr(type(value), "columns") and hasattr(type(value), "items"):  # A data frame.
        return [(f"[{key!r}]", np.asarray(column)) for key, column in value.items()]
    if _is_array(value) or inspect.isroutine(value):
        return None
    if isinstance(value, decimal.Decimal | fractions.Fraction):
        return [("", float(value))]
    slots = [name for base in type(value).__mro__ for name in _slots(base)]
    fields = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    return [(f".{name}", item) for name, item in fields.items()] or None


def _slots(base: type) -> list[str]:
    slots = vars(base).get("__slots__", ())
    return [name for name in ([slots] if isinstance(slots, str) else slots) if name[:2] != "__"]


def _is_array(value: Any) -> bool:
    kind = type(value)
    if kind.__name__.endswith(("Tracer", "Tensor", "IndexedSlices")):
        return True
    return hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")


def collect(result: Mapping[str, Any]) -> Collected:
    """Copy the values out of a check's named results."""
    arrays, unreadable, dtypes, halves = {}, {}, set(), set()
    for name, leaf in parts(result).items():
        array = read(leaf)
        if array is None:
            unreadable[name] = type(leaf).__name__
            continue
        arrays[name] = array
        if is_float(leaf):
            halves |= {dtype_name(leaf.dtype)} & {*HALVES}
            if array.ndim and not isinstance(leaf, np.ndarray | np.generic):
                dtypes.add(dtype_name(leaf.dtype))
    return Collected(arrays, unreadable, dtypes, halves)


def read(leaf: Any) -> Array | None:
    if isinstance(leaf, Gradient):
        return _read_gradient(leaf)
    if isinstance(leaf, (str, bytes, *_SPELT)):
        return np.asarray(leaf if type(leaf) is str else repr(leaf))
    if is_tensor(leaf) and dtype_name(leaf.dtype).startswith(("str", "bytes")):
        texts = np.asarray(leaf)
        return np.asarray([str(each) for each in texts.flat], str).reshape(texts.shape)
    return to_numpy(leaf) if _is_array(leaf) or is_tensor(leaf) or np.isscalar(leaf) else None


def _read_gradient(gradient: Gradient) -> Array | None:
    """A model's gradients are as large as the model, so only a sample of a finite one is kept."""
    array = to_numpy(gradient.tensor)
    if array is None:
        return None
    if array.size > _GRADIENT_SAMPLE and np.isfinite(array).all():
        array = array.flat[np.linspace(0, array.size - 1, _GRADIENT_SAMPLE).astype(np.intp)]
    return np.asarray(array / gradient.scale)
