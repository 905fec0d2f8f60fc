"""Modules and their arguments as JSON and tensors. Code is referred to by name, never stored."""

import enum
import functools
import re
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from types import MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.failures import CannotRun
from dtype_lint.watch.pytorch import sharding
from dtype_lint.watch.pytorch.sandbox import computes, wrapped_module
from dtype_lint.watch.pytorch.snapshots import Snapshot

NARROWED = "narrowed "  # Begins the key of a half-precision tensor that is saved in float32.
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "Size": torch.Size}
# A model may point at its trainer, which the forward pass does not need.
_LEFT_OUT = (
    *("lightning", "pytorch_lightning", "accelerate", "logging", "threading", "_thread", "weakref"),
    *("torch.distributed", "torch.utils.data", "torch.optim", "torch._dynamo"),
)


class Text(str):
    """A string of the user's, as opposed to the name of some code. It may be a secret."""


class Encoder:
    def __init__(self, snapshot: Snapshot, special: Callable[[Any], Any]) -> None:
        """`special` encodes the caller's own kinds, and returns None for the rest."""
        self._snapshot, self._special = snapshot, special
        self._seen: dict[int, tuple[Any, int]] = {}
        self.tensors: dict[str, Any] = {}
        self.objects: list[Any] = []
        self._cast: Any = None

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float):
            return value
        if kind is str:
            return Text(value)
        if (special := self._special(value)) is not None:
            return special
        if isinstance(value, torch.Tensor):
            return self._once(value, self._tensor)
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            return ["array", self.encode(torch.from_numpy(value.copy()))]
        if isinstance(value, torch.dtype | torch.device):
            return [kind.__name__, dtype_name(value) if kind is torch.dtype else value.type]
        if isinstance(value, enum.Enum):
            return ["attribute", name_of(kind), value.name]
        if value is Ellipsis:
            return ["name", "builtins", "Ellipsis"]
        if kind is slice:
            return ["slice", *map(self.encode, (value.start, value.stop, value.step))]
        if kind in _SEQUENCES.values():
            return [kind.__name__, *map(self.encode, value)]
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return ["record", name_of(kind), *map(self.encode, value)]
        if kind in (dict, OrderedDict):
            return ["dict", *([self._key(k), self.encode(v)] for k, v in value.items())]
        if kind is functools.partial:
            return ["partial", *map(self.encode, (value.func, value.args, value.keywords))]
        if kind is MethodType:
            return ["attribute", self.encode(value.__self__), value.__name__]
        if isinstance(value, type | ModuleType) or (callable(value) and _is_routine(value)):
            return name_of(value)
        if isinstance(value, torch.nn.Module) and (inner := wrapped_module(value)) is not None:
            return self._with_cast(value, lambda: self.encode(inner))
        return self._once(value, self._object)

    def _key(self, key: Any) -> Any:
        is_name = isinstance(key, str) and re.fullmatch(
            r"[A-Za-z_][\w.]{0,23}|[a-z_.]+|\d{1,4}", key
        )
        return key if is_name else self.encode(key)

    def _once(self, value: Any, describe: Callable[[Any], Any]) -> Any:
        if id(value) not in self._seen:
            index = len(self.objects)
            self._seen[id(value)] = value, index
            self.objects.append(None)
            self.objects[index] = describe(value)
        return ["object", self._seen[id(value)][1]]

    def _with_cast(self, module: Any, encode: Callable[[], Any]) -> Any:
        outer = self._cast
        self._cast = sharding.compute_dtype(module) or outer
        try:
            return encode()
        finally:
            self._cast = outer

    def _tensor(self, tensor: Any) -> Any:
        key, is_weight = str(len(self.tensors)), isinstance(tensor, torch.nn.Parameter)
        values = self._snapshot.value(tensor)
        if type(values) is not torch.Tensor:
            raise CannotRun(f"it has a tensor of the class {type(values).__name__}")
        values = values.to(self._cast) if self._cast and tensor.is_floating_point() else values
        if (original := self._snapshot.original(tensor)) is not None:
            key, values = NARROWED + key, original
        is_slice = values.untyped_storage().nbytes() > values.numel() * values.element_size()
        self.tensors[key] = values.clone() if is_slice else values  # Not the whole data set.
        return {"tensor": key, "weight": is_weight, "requires_grad": tensor.requires_grad}

    def _object(self, value: Any) -> Any:
        kind, is_module = type(value), isinstance(value, torch.nn.Module)
        if not is_module and (kind.__module__.startswith(_LEFT_OUT) or not _is_plain(value)):
            return None
        if is_module and sharding.is_sharded(value):
            kind = kind.__bases__[-1]
        state = dict(self._snapshot.attributes(value))
        if is_module:
            for name, hooks in state.items():
                if "_hooks" in name and isinstance(hooks, dict):
                    state[name] = {key: each for key, each in hooks.items() if _can_save(each)}
            for name in ("_compiled_call_impl", "_original_forward", "_modules_state"):
                state.pop(name, None)
            if "_original_forward" in vars(value):  # accelerate's autocast, which the step notes.
                state.pop("forward", None)
        items = dict(value.items()) if isinstance(value, dict) else None

        def describe() -> Any:
            return {
                "class": name_of(kind),
                "state": [
                    "dict",
                    *([name, self._state(kind, name, v)] for name, v in state.items()),
                ],
                "items": self.encode(items),
            }

        return self._with_cast(value, describe) if is_module else describe()

    def _state(self, kind: type, name: str, value: Any) -> Any:
        if name in ("_modules", "_parameters", "_buffers") and isinstance(value, dict):
            return ["dict", *([key, self.encode(each)] for key, each in value.items())]
        is_own_setting = kind.__module__.startswith("torch.nn.") and name in getattr(
            kind, "__constants__", ()
        )
        return value if type(value) is str and is_own_setting else self.encode(value)


def _can_save(hook: Any) -> bool:
    """One with no name is left out. If the step needs it, the step is then not saved."""
    return computes(hook) and "<" not in getattr(hook, "__qualname__", "")


def _is_routine(value: Any) -> bool:
    return hasattr(value, "__name__") and not isinstance(value, torch.nn.Module)


def _is_plain(value: Any) -> bool:
    """Tell whether its attributes are all there is to it."""
    make: Any = type(value).__new__
    is_python = make is object.__new__ or isinstance(value, dict)
    return is_python and hasattr(value, "__dict__")


def name_of(code: Any) -> list[str]:
    """Return the name by which a class, a function or a module is imported."""
    if isinstance(code, ModuleType):
        return ["name", code.__name__, ""]
    if not isinstance(code, type) and (name := torch.overrides.resolve_name(code)):
        return ["name", "torch", name.removeprefix("torch.")]
    module, name = getattr(code, "__module__", None), getattr(code, "__qualname__", "<unnamed>")
    name = name.removeprefix("_VariableFunctionsClass.")
    if hasattr(code, "__objclass__") and hasattr(torch.Tensor, code.__name__):
        module, name = "torch", f"Tensor.{code.__name__}"
    if module is None or "<" in name or module not in sys.modules:
        raise CannotRun(f"{name} cannot be imported by name; define it at the top of a file")
    return ["name", module, name]


class Decoder:
    def __init__(
        self,
        objects: list[Any],
        tensor: Callable[[str], Any],
        find: Callable[[str, str], Any],
        special: Mapping[str, Callable[..., Any]],
    ) -> None:
        self._objects, self._tensor, self._find, self._special = objects, tensor, find, special
        self._made: dict[int, Any] = {}
        self.weights: list[Any] = []

    def decode(self, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        tag, *parts = value
        if tag == "dict":
            return OrderedDict((self.decode(key), self.decode(item)) for key, item in parts)
        parts = [self.decode(each) for each in parts]
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](parts)
        makers: dict[str, Callable[..., Any]] = {
            "object": self._object,
            "name": self._find,
            "attribute": getattr,
            "slice": slice,
            "dtype": functools.partial(getattr, torch),
            "array": lambda tensor: tensor.cpu().numpy(),
            "record": lambda kind, *items: kind(*items),
            "partial": lambda function, args, kwargs: functools.partial(function, *args, **kwargs),
            **self._special,
        }
        return makers[tag](*parts)

    def _object(self, index: int) -> Any:
        saved = self._objects[index]
        if saved is None or index in self._made:
            return self._made.get(index)
        if "tensor" in saved:
            made = self._tensor(saved["tensor"])
            if saved["weight"]:
                made = torch.nn.Parameter(made, saved["requires_grad"])
                self.weights.append(made)
            self._made[index] = made
            return made
        kind = self.decode(saved["class"])
        made = self._made[index] = kind.__new__(kind)
        vars(made).update(self.decode(saved["state"]))
        for key, item in (self.decode(saved["items"]) or {}).items():
            made[key] = item
        return made
