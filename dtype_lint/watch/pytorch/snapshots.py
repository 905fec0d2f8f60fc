"""The model and the inputs as they were at one step, for a replay once the run is over."""

import copy
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from dtype_lint.watch.pytorch import tables
from dtype_lint.watch.pytorch.tape import Call, Input, is_weight, version_of
from dtype_lint.watch.replays import CannotReplay, fits_on_host

_PLAIN_CONTAINERS = (list, dict, set, OrderedDict)


def own_copy(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a module's attributes, in containers of their own."""
    return {
        name: copy.copy(value) if type(value) in _PLAIN_CONTAINERS else value
        for name, value in state.items()
    }


class Snapshot:
    """`whole` has the gathered values of sharded weights."""

    def __init__(self, whole: Mapping[int, Any] | None = None) -> None:
        self._whole = whole or {}
        self._modules: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._tensors: dict[int, tuple[Any, Any, Any]] = {}  # The real one, its values, its device.
        self._inputs: set[Input] = set()
        self._originals: dict[int, Any] = {}
        self.is_sharded, self.is_taken = bool(whole), False

    def take(self, calls: Iterable[Call], weights: Iterable[Any], *, copies: bool) -> None:
        tensors, inputs = {id(each): each for each in weights}, set[Input]()
        for call in calls:
            for module in (
                call.function.modules() if isinstance(call.function, torch.nn.Module) else ()
            ):
                self._modules[id(module)] = module, own_copy(vars(module))
                own = (*module.parameters(recurse=False), *module.buffers(recurse=False))
                tensors |= {id(each): each for each in own}
            inputs.update(call.inputs)
        self._inputs.update(filter(_is_unchanged, inputs))
        batch = [e for e in self._inputs if id(e.tensor) not in tensors and not is_weight(e.tensor)]
        devices = {id(each.tensor): each.device for each in inputs}
        tensors |= {id(each.tensor): each.tensor for each in inputs}
        values = {key: self._whole.get(key, each).detach() for key, each in tensors.items()}
        changing = {
            key for key, each in tensors.items() if not _is_frozen(each)
        } | self._whole.keys()
        size = sum(
            each.numel() * each.element_size() for key, each in values.items() if key in changing
        )
        if copies and not fits_on_host(size):
            raise CannotReplay(f"a copy of its {size / 1e9:.1f} GB would not be safe in memory")
        for key, value in values.items():
            kept = value.to("cpu", copy=True) if copies and key in changing else value
            self._tensors[key] = tensors[key], kept, devices.get(key) or value.device
            self._originals[key] = tables.original_of(tensors[key])
        if copies:
            self._let_go_of(batch)
        self._whole, self.is_taken = {}, True

    def _let_go_of(self, batch: list[Input]) -> None:
        """Hold the copies in place of the batch, whose memory on the device the run may need."""
        entries = {key: self._tensors.pop(key) for key in {id(each.tensor) for each in batch}}
        for each in batch:
            real, kept, each.device = entries[id(each.tensor)]
            each.tensor, each.version = kept, version_of(kept)
            self._tensors[id(kept)] = kept, kept, each.device
            self._originals[id(kept)] = self._originals.get(id(real))
        for key in entries:
            del self._originals[key]

    def attributes(self, module: Any) -> dict[str, Any]:
        return self._modules[id(module)][1] if id(module) in self._modules else vars(module)

    def value(self, tensor: Any, *, on_device: bool = True) -> Any:
        _, values, device = self._tensors.get(id(tensor), (None, tensor.detach(), tensor.device))
        return values.to(device) if on_device else values

    def original(self, tensor: Any) -> Any:
        """Return the float32 values that a buffer was cast from, if it was."""
        return self._originals.get(id(tensor))

    def has(self, source: Input) -> bool:
        return source in self._inputs


def _is_unchanged(source: Input) -> bool:
    return (
        isinstance(source.tensor, torch.nn.Parameter) or version_of(source.tensor) == source.version
    )


def _is_frozen(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad
