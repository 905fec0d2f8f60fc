"""The little language of `--init` and `--input`. Inferred values are written in it too."""

import ast
import math
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dtype_lint.model.halves import LARGEST
from dtype_lint.model.phrases import magnitude
from dtype_lint.runtime.arrays import Array, peak
from dtype_lint.runtime.failures import CannotRun, describe

Shape = tuple[int, ...]
_SMALLEST_VOCABULARY = 8


def _kept(shape: Shape) -> Array:
    """The last third of the last sequence is padding."""
    kept = np.ones(shape, bool)
    if len(shape) == 1:
        kept[max(1, shape[0] * 2 // 3) :] = False
    else:
        kept[-1, ..., max(1, shape[-1] * 2 // 3) :] = False
    return kept


_KINDS: dict[str, Callable[[np.random.Generator, Shape], Array]] = {
    "float": lambda rng, shape: rng.normal(size=shape).astype(np.float32),
    "uniform": lambda rng, shape: rng.uniform(0.05, 0.95, shape).astype(np.float32),
    "zeros": lambda rng, shape: np.zeros(shape, np.float32),
    "int": lambda rng, shape: rng.integers(1, _SMALLEST_VOCABULARY, shape) * _kept(shape),
    "binary": lambda rng, shape: rng.integers(0, 2, shape),
    "range": lambda rng, shape: np.broadcast_to(np.arange(shape[-1]), shape).copy(),
    "bool": lambda rng, shape: _kept(shape),
    "padding": lambda rng, shape: ~_kept(shape),
    "mask": lambda rng, shape: _kept(shape).astype(np.int64),
    "floatmask": lambda rng, shape: _kept(shape).astype(np.float32),
}


class _Maker:
    """`float[2, 8]` is an array of that kind and shape."""

    def __init__(self, kind: str, rng: np.random.Generator) -> None:
        self._kind, self._rng = kind, rng

    def __getitem__(self, shape: int | Shape) -> Array:
        return _KINDS[self._kind](self._rng, shape if isinstance(shape, tuple) else (shape,))


def spell(kind: str, shape: Shape) -> str:
    return f"{kind}[{','.join(map(str, shape))}]"


def assignments(flags: Iterable[str], names: Iterable[str], flag: str) -> dict[str, str]:
    """Split `a=1, b=2` into sources by name. Values without a name fill `names` in order."""
    found: dict[str, str] = {}
    unnamed = iter(names)
    for text in flags:
        for name, source in _split(text, flag):
            name = name or next((each for each in unnamed if each not in found), "")
            if not name:
                raise CannotRun(f"{flag} {text!r} needs a name: write NAME=VALUE")
            found[name] = source
    return found


def _split(text: str, flag: str) -> list[tuple[str, str]]:
    if plain := re.fullmatch(r"(?:(\w+)=)?(.+\.npy|\d+(?:x\d+)+)", text.strip()):
        name, value = plain[1] or "", plain[2]
        if value.endswith(".npy"):
            return [(name, f"np.load({os.path.abspath(value)!r})")]
        return [(name, f"float[{value.replace('x', ',')}]")]
    try:
        call = ast.parse(f"call({text}\n)", mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):  # the last two mean too deep
        call = None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise CannotRun(f"cannot read {flag} {text!r}; write NAME=VALUE, with a Python value")
    named = [(each.arg or "", each.value) for each in call.keywords]
    return [(name, ast.unparse(node)) for name, node in [*(("", a) for a in call.args), *named]]


def evaluate_init(sources: Mapping[str, str], namespace: Mapping[str, Any]) -> dict[str, Any]:
    scope = {"np": np, **namespace}
    return {name: _evaluate("--init", name, source, scope) for name, source in sources.items()}


def evaluate_inputs(sources: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for name, source in sources.items():
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        scope = {"np": np, **{kind: _Maker(kind, rng) for kind in _KINDS}}
        value = _evaluate("--input", name, source, scope)
        if isinstance(value, list) and not _holds_arrays(value):
            value = np.asarray(value)
        values[name] = value
    return values


def _holds_arrays(value: Any) -> bool:
    return any(map(_holds_arrays, value)) if isinstance(value, list) else hasattr(value, "shape")


def _evaluate(flag: str, name: str, source: str, scope: dict[str, Any]) -> Any:
    try:
        return eval(source, scope)  # The user's own command line, in the process that runs it.
    except Exception as error:
        raise CannotRun(f"{flag} {name}={source} fails: {describe(error)}") from None


def map_arrays(convert: Callable[[Array], Any], value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return convert(value)
    if isinstance(value, dict):
        return {key: map_arrays(convert, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_arrays(convert, item) for item in value)
    return value


def in_precision(array: Array, dtype: str) -> tuple[Array, str]:
    """Return a float input and its dtype, as a caller who knew `dtype`'s range would pass it."""
    limit = LARGEST.get(dtype, math.inf)
    finite = array[np.isfinite(array)]
    beyond = finite[np.abs(finite) > limit]
    if not beyond.size:
        return array, dtype
    if (beyond == beyond[0]).all() and beyond[0] < 0 and array.size > 1:  # An additive mask.
        return np.where(array == beyond[0], -limit / 2, array).astype(array.dtype), dtype
    return array, "float32"


def input_warnings(inputs: Mapping[str, Any], dtype: str) -> Iterator[str]:
    for name, value in inputs.items():
        arrays: list[Array] = []
        map_arrays(arrays.append, value)
        for array in (each for each in arrays if each.dtype.kind == "f"):
            passed, stored = in_precision(array, dtype)
            if passed is not array:
                yield f"the mask {name} is beyond {dtype}, so it was given half of that range"
            elif stored != dtype:
                size = magnitude(peak(array[np.isfinite(array)]))
                yield f"the input {name} reaches {size}, beyond {dtype}, so it was left in float32"


def cotangent(shape: Shape) -> Array:
    """Weights for a loss. A plain sum would give a softmax or a norm no gradient at all."""
    weights = np.random.default_rng(0).normal(size=shape) / max(1, int(np.prod(shape)))
    return np.asarray(weights, np.float32)


def in_place_of_zeros(shape: Shape) -> Array:
    """Return weights for a layer that starts at zero, and so would hide all that comes before."""
    width = math.prod(shape) / min(shape[0], shape[-1])
    return np.random.default_rng(0).normal(0, width**-0.5, shape).astype(np.float32)


def unless_zeros(weight: Any) -> Any:
    is_zero = weight.ndim > 1 and weight.dtype == np.float32 and weight.size and not weight.any()
    return weight + in_place_of_zeros(weight.shape) if is_zero else weight
