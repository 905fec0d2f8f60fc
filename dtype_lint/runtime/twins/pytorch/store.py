"""Twins belong to storages, so views and writes through views need no code."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from dtype_lint.runtime.twins import lanes
from dtype_lint.runtime.twins.causes import Site
from dtype_lint.runtime.twins.pytorch.plans import HALVES
from dtype_lint.runtime.twins.trails import Trail

NARROW = frozenset({*HALVES, torch.float8_e4m3fn, torch.float8_e5m2})
NAMES = {e: str(e).removeprefix("torch.") for e in vars(torch).values() if type(e) is torch.dtype}
NUMBERS = frozenset(each for each in NAMES if each.is_floating_point or each.is_complex)
_SAME_BYTES = {torch.float32, torch.complex64}


class Held(weakref.ref):  # type: ignore[type-arg]
    """What is known of one storage. It is freed with it."""

    key: int
    dtype: Any = None
    lanes: Sequence[Any] = ()
    place: object = None  # The shape, strides and offset that the lanes have.
    size = 0  # Of the lanes, in bytes.
    trail: Trail | None = None
    born: Site | None = None
    registered: Site | None = None  # Where it became a module's buffer.
    written_at: Site | None = None  # Where an optimizer last changed it.
    choice: Callable[[], None] | None = None  # Indices are judged only if they are used.
    source: tuple[Callable[[], Any], int] | None = None  # The weight that it is a cast of.


class Lane:
    def __init__(self, name: str) -> None:
        self.name, self.dtype = name, getattr(torch, name)
        self.replaces = NARROW if name == lanes.WIDE else frozenset(HALVES)

    def dtype_for(self, dtype: Any) -> Any:
        return self.dtype if dtype in self.replaces else dtype

    def convert(self, tensor: Any) -> Any:
        if tensor.dtype not in self.replaces:
            return tensor
        if tensor.ndim == 0 or tensor.shape == (1,):
            return self.with_own_masks(tensor.float()).to(self.dtype)
        return tensor.to(self.dtype)

    def with_own_masks(self, tensor: Any) -> Any:
        lowest = -lanes.foreign_limit(self.name)
        return tensor.masked_fill(tensor == lowest, -lanes.limit_of(self.name))

    def as_own_bound(self, bound: Any) -> Any:
        """A clamp to float16's range runs only in float16, so no other lane must follow it."""
        foreign, size = lanes.foreign_limit(self.name), bound.float().abs()
        is_limit = (size > 0.9 * foreign) & (size <= foreign)
        return torch.where(is_limit, bound.sign() * lanes.limit_of(self.name), bound)


class Store:
    def __init__(self, names: Sequence[str], has_room: Callable[[int], bool] | None) -> None:
        self.lanes = [Lane(name) for name in names]
        self.size = 0  # Bytes.
        self._has_room = has_room
        self._held: dict[int, Held] = {}
        self._on_free = self._freed

    def _freed(self, held: Any) -> None:
        self.size -= held.size
        self._held.pop(held.key, None)

    def find(self, tensor: Any) -> Held | None:
        try:
            return self._held.get(id(tensor.untyped_storage()))
        except (RuntimeError, NotImplementedError):  # It is sparse, or a wrapper.
            return None

    def hold(self, tensor: Any) -> Held:
        storage = tensor.untyped_storage()
        held = self._held.get(key := id(storage))
        if held is None:
            held = self._held[key] = Held(storage, self._on_free)
            held.key = key
        return held

    def all(self) -> list[Held]:
        return list(self._held.values())

    def reserve(self, size: int) -> None:
        if self._has_room and not self._has_room(self.size + size):
            raise MemoryError

    def in_lane(self, tensor: Any, held: Held | None, index: int) -> Any:
        """Return a tensor's values in a lane. Unless it has a twin, they must not be changed."""
        if held is not None and held.lanes:
            values = held.lanes[index]
            if tensor.dtype is held.dtype:
                place = tensor.shape, tensor.stride(), tensor.storage_offset()
                if place != held.place:
                    values = values.as_strided(*place)
                return values.conj() if tensor.is_conj() else values
            if {tensor.dtype, held.dtype} == _SAME_BYTES and not tensor.is_neg():
                place = tensor.storage_offset(), tensor.shape, tensor.stride()
                values = tensor.new_empty(0).set_(values.untyped_storage(), *place)
                return values.conj() if tensor.is_conj() else values
        return self.lanes[index].convert(tensor)

    def put(self, real: Any, values: Sequence[Any]) -> Held:
        """Make these the twins of a new tensor."""
        held, shape, strides, kept = self.hold(real), real.shape, real.stride(), []
        for lane, each in zip(self.lanes, values):  # noqa: B905
            dtype = lane.dtype if real.dtype in lane.replaces else real.dtype
            if each.dtype is not dtype or each.stride() != strides or each.storage_offset():
                each = real.new_empty_strided(shape, strides, dtype=dtype).copy_(each)
            kept.append(each)
        self._set(held, real.dtype, kept)
        held.place = shape, strides, 0
        return held

    def open(self, tensor: Any) -> Held | None:
        """Give twins to a tensor that is about to be written, unless others can write to it."""
        held, storage = self.hold(tensor), tensor.untyped_storage()
        if held.lanes and (held.dtype is tensor.dtype or {tensor.dtype, held.dtype} == _SAME_BYTES):
            return held
        self.drop(held)
        if not storage.resizable():
            return None
        whole = tensor.new_empty(0).set_(storage)
        self._set(held, tensor.dtype, [lane.convert(whole).clone() for lane in self.lanes])
        held.place = None
        return held

    def _set(self, held: Held, dtype: Any, values: list[Any]) -> None:
        size = values[0].nbytes * len(values)
        if self._has_room:
            self.reserve(size)
        self.size += size - held.size
        held.lanes, held.dtype, held.size = values, dtype, size

    def overwrite(self, tensor: Any, *, resizes: bool) -> None:
        """What has been written to a tensor is exact."""
        held = self.find(tensor)
        if held is None:
            return
        is_part = (
            held.lanes and tensor.dtype is held.dtype and tensor.numel() < held.lanes[0].numel()
        )
        if is_part and not resizes:
            for index in range(len(held.lanes)):
                self.in_lane(tensor, held, index).copy_(tensor)
        else:
            self.drop(held)
            held.trail = None

    def drop(self, held: Held | None) -> None:
        """Take its values as exact from now on. A NaN keeps its cause."""
        if held is not None:
            self.size -= held.size
            held.lanes, held.size, held.source = (), 0, None
            if held.trail and not held.trail.broke and not held.trail.inputs:
                held.trail = None

    def clear(self) -> None:
        self._held.clear()
        self.size = 0
