"""An operation's arguments as they are in a lane."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from dtype_lint.runtime.twins import lanes
from dtype_lint.runtime.twins.pytorch.plans import HALVES, Plan
from dtype_lint.runtime.twins.pytorch.store import NUMBERS, Held, Store

_AS_THEY_ARE = frozenset({bool, str, type(None), torch.device, torch.layout, torch.memory_format})
_LEAST_LIMIT = 3e4


class Arguments:
    """`exact` gives the float32 values that a tensor was rounded from, if they are known."""

    def __init__(self, store: Store, index: int, exact: Callable[[Any], Any] | None) -> None:
        self._store, self._index, self._exact = store, index, exact
        self._lane = store.lanes[index]

    def convert(
        self, values: Any, plan: Plan, records: Iterator[Held | None], copied: Collection[int] = ()
    ) -> list[Any]:
        """`records` are those of its tensors, in order. The `copied` will be overwritten."""
        own: list[Any] = []
        for value in values:
            kind = type(value)
            if kind in _AS_THEY_ARE:
                pass
            elif kind is float or (kind is int and plan.is_clamp):
                if abs(value) > _LEAST_LIMIT:
                    value = lanes.constant_in(self._lane.name, value, plan.is_clamp)
            elif kind is torch.dtype:
                value = self._lane.dtype_for(value)
            elif kind is list or kind is tuple:
                value = self.convert(value, plan, records, copied)
            elif kind is not int and isinstance(value, torch.Tensor):
                is_bound = plan.is_clamp and bool(own) and not value.ndim
                value = self._tensor(value, plan, next(records), id(value) in copied)
                value = (
                    self._lane.as_own_bound(value)
                    if is_bound and value.is_floating_point()
                    else value
                )
            own.append(value)
        return own

    def _tensor(self, tensor: Any, plan: Plan, held: Held | None, is_copied: bool) -> Any:
        if is_copied:
            return self._lane.convert(tensor).clone()
        if held is None or not held.lanes:
            original = self._exact(tensor) if self._exact and tensor.dtype in HALVES else None
            return self._lane.convert(tensor) if original is None else original
        if tensor.dtype in NUMBERS or plan.keeps_integers:
            return self._store.in_lane(tensor, held, self._index)
        if not plan.indexes or tensor.dtype is torch.bool:
            return tensor
        # An index out of range would end a GPU's whole process.
        return self._store.in_lane(tensor, held, self._index).clamp(tensor.min(), tensor.max())
