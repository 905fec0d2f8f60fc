"""Copy a few of a result's values, and as many of its twin's, without waiting for the device."""

from typing import Any

import torch

from dtype_lint.runtime.twins.measures import WHOLE, Layout, layout_of
from dtype_lint.runtime.twins.pytorch.plans import HALVES

_JOINABLE = frozenset({*HALVES, torch.float32})
_join = torch._C._nn.flatten_dense_tensors


def sample(values: Any, wanted: Any, size: int) -> tuple[Any, Layout]:
    if values.dtype not in _JOINABLE or wanted.dtype not in _JOINABLE:
        values, wanted = _as_floats(values), _as_floats(wanted)
        size = values.numel()
    if size <= WHOLE:
        return _join((values, wanted)), (size, 1)
    count, step = layout_of(size)
    is_in_order = values.stride() == wanted.stride() and _fills(values) and _fills(wanted)
    parts: list[Any] = []
    for each in (values, wanted):
        flat = each.as_strided((size,), (1,)) if is_in_order else each.reshape(-1)
        parts += (flat.as_strided((count - 2,), (step * flat.stride(0),)), *flat.aminmax())
    return _join(parts), (count, step)


def _as_floats(tensor: Any) -> Any:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).float()


def _fills(tensor: Any) -> bool:
    return bool(tensor.nbytes == tensor.untyped_storage().nbytes())
