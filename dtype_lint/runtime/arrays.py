"""Tensors of any framework as NumPy arrays, and distances between them."""

import dataclasses
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtype_lint.model.halves import HALVES

Array = NDArray[Any]
FLOATS = (*HALVES, "float32", "float64")
_MASK = -1e8


def dtype_name(dtype: object) -> str:
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    return str(name).removeprefix("torch.")


def is_tensor(value: object) -> bool:
    if isinstance(value, type):
        return False
    try:
        return hasattr(value, "dtype") and hasattr(value, "shape")
    except Exception:  # Some objects do work, or refuse, when asked for an attribute.
        return False


def is_float(value: Any) -> bool:
    return is_tensor(value) and dtype_name(value.dtype) in FLOATS


def to_numpy(value: Any) -> Array | None:
    """Return a tensor's values, half types widened, or None if it is symbolic."""
    if type(value).__name__.endswith("Tracer"):  # JAX takes long to word its refusal.
        return None
    try:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(value, torch.Tensor):
            value = value.detach().cpu()
            value = value if value.layout == torch.strided else value.to_dense()
            value = value.dequantize() if value.is_quantized else value
            if value.is_floating_point() and value.dtype.itemsize < 4:
                value = value.float()
            # `numpy()` forbids resizing the memory ever after, which is how FSDP frees it.
            is_shared = value.is_floating_point() and not value.is_neg()
            return np.from_dlpack(value) if is_shared else np.asarray(value.resolve_conj().numpy())
        if type(value).__name__ == "IndexedSlices":
            value = sys.modules["tensorflow"].convert_to_tensor(value)
        if type(value).__name__ == "RaggedTensor":
            value = value.flat_values
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    except Exception:
        return None
    if array.dtype.name.startswith((*HALVES, "float8")):
        return array.astype(np.float32)
    return array if array.dtype.kind in "fiubc" else None


def leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the tensors and numbers of a nested result, each with its place in it."""
    if is_tensor(value) or isinstance(value, int | float | complex):
        yield name, value
    elif depth > 12:
        return
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{name}[{key!r}]", depth + 1)
    elif isinstance(value, list | tuple):
        if value and all(isinstance(item, int | float) for item in value):
            yield name, np.asarray(value)
        else:
            for index, item in enumerate(value):
                yield from leaves(item, f"{name}[{index}]", depth + 1)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from leaves(getattr(value, field.name, None), f"{name}.{field.name}", depth + 1)


def float_leaves(value: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(value) if is_float(leaf)]


def peak(array: Array) -> float:
    """Return the largest magnitude, which is not finite if any value is not."""
    return float(max(array.max(), -array.min())) if array.size else 0.0


def peak_without_masks(array: Array) -> float:
    """Return the largest magnitude among the values that are not an attention mask's."""
    largest = peak(array)
    return peak(array[~(array < _MASK)]) if largest > -_MASK else largest


def sample(array: Array, size: int) -> Array:
    """Copy evenly spread values: the same places for every array of this shape."""
    if array.size <= size:
        return array.flatten()
    return np.asarray(array.flat[np.linspace(0, array.size - 1, size).astype(np.intp)])


def relative_error(output: Array, reference: Array) -> float:
    """Return the L2 norm of the difference over that of the reference, where that is finite."""
    finite = np.isfinite(reference)
    wide = np.result_type(reference.dtype, output.dtype, np.float64)
    wanted = reference[finite].astype(wide)
    with np.errstate(all="ignore"):
        distance = float(np.linalg.norm(output[finite].astype(wide) - wanted))
    error = distance / (float(np.linalg.norm(wanted)) or 1.0)
    return error if math.isfinite(error) else math.inf


def inner_error(output: Array, reference: Array) -> float:
    """Compare values inside a model, where a mask's size may depend on the dtype."""
    if output.shape != reference.shape:
        return 0.0
    kept = ~((reference < _MASK) & (output < -1e4))
    return relative_error(output[kept], reference[kept])
