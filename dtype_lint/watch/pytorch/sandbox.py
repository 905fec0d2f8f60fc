"""Run the script's own modules again, and leave no trace of it."""

import itertools
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.twins.pytorch.plans import HALVES, named_arguments, written_by
from dtype_lint.runtime.twins.pytorch.special import dropped_like
from dtype_lint.watch.pytorch import sharding
from dtype_lint.watch.pytorch.nests import replaced, tensors_in
from dtype_lint.watch.pytorch.snapshots import Snapshot, own_copy
from dtype_lint.watch.replays import CannotReplay

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# These move weights between ranks, or only report.
_FOREIGN_HOOKS = ("torch.distributed", "deepspeed", "megatron", "wandb", "lightning", "pytorch_l")
_MOST_WIDENED_FROZEN = 2**20


def widened(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in HALVES else tensor


def wrapped_module(module: Any) -> Any:
    """Return the module that a distributing or compiling wrapper stands for, if it is one."""
    if not type(module).__module__.startswith(("torch.nn.parallel", "torch.distr", "torch._dyn")):
        return None
    names = ("module", "_fsdp_wrapped_module", "_orig_mod")
    return next((module._modules[name] for name in names if name in module._modules), None)


Draws = dict[tuple[int, Any], Any]  # By their order and operation.


class Ops(TorchDispatchMode):  # type: ignore[misc]
    """Undo writes to what existed before, refuse to talk to other ranks, and widen if asked."""

    def __init__(self, undo: Patches | None, wide: bool, draws: Draws | None = None) -> None:
        super().__init__()
        self._undo, self._wide = undo, wide
        self._draws, self._order = {} if draws is None else draws, itertools.count()
        self._own: set[int] = set()
        self.half: str | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "c10d" in op.namespace:
            raise CannotReplay("it communicates with other ranks")
        makes_new = not op.is_view and not op._schema.is_mutable
        if self._undo is not None:
            self._keep(self._undo, op, args, kwargs)
        if self._wide and makes_new:
            args, kwargs = replaced((args, kwargs), (torch.Tensor, torch.dtype), self._widen)
        result = self._run(op, args, kwargs)
        for tensor in tensors_in(result):
            if tensor.dtype in HALVES:
                self.half = self.half or dtype_name(tensor.dtype)
            if makes_new:
                self._own.add(_storage(tensor))
        return result

    def _run(self, op: Any, args: Any, kwargs: Any) -> Any:
        try:
            result = op(*args, **kwargs)
        except (RuntimeError, AssertionError, ValueError):
            if not self._wide or op.namespace == "aten":
                raise
            # A kernel such as flash attention refuses float32. bfloat16 has the same range.
            args, kwargs = replaced((args, kwargs), torch.Tensor, _in_bfloat16)
            return replaced(op(*args, **kwargs), torch.Tensor, widened)
        if torch.Tag.nondeterministic_seeded not in op.tags or "attention" in op.__name__:
            return result
        # One seed gives other numbers in another dtype, so every run gets those of the first.
        is_dropout = op is torch.ops.aten.native_dropout.default
        drawn = result[1] if is_dropout else result
        if not torch.is_tensor(drawn):
            return result
        first = self._draws.setdefault((next(self._order), op), drawn.to("cpu", copy=True))
        if first.shape == drawn.shape:
            drawn.copy_(first)
        if is_dropout and (given := named_arguments(op, args, kwargs))["train"] is not False:
            return dropped_like(args[0], drawn, given["p"]), drawn
        return result

    def _widen(self, value: Any) -> Any:
        dtype = value if isinstance(value, torch.dtype) else value.dtype
        if dtype not in HALVES:
            return value
        self.half = self.half or dtype_name(dtype)
        return torch.float32 if value is dtype else value.float()

    def _keep(self, undo: Patches, op: Any, args: Any, kwargs: Any) -> None:
        for generator in filter(_is_generator, (*args, *kwargs.values())):
            undo.on_undo(partial(generator.set_state, generator.get_state()))
        for tensor in written_by(op, args, kwargs):
            if _storage(tensor) not in self._own:
                undo.on_undo(partial(tensor.data.copy_, tensor.detach().clone()))


def _in_bfloat16(tensor: Any) -> Any:
    return tensor.bfloat16() if tensor.dtype == torch.float32 else tensor


def attention_in_any_dtype(original: Any, *args: Any, **kwargs: Any) -> Any:
    """The script may allow only flash attention. And no other kernel would draw its mask."""
    args = (*args[:4], 0.0, *args[5:]) if args[4:] else args
    kwargs |= {"dropout_p": 0.0} if "dropout_p" in kwargs else {}
    was_enabled = torch.backends.cuda.math_sdp_enabled()
    torch.backends.cuda.enable_math_sdp(True)
    try:
        return original(*args, **kwargs)
    finally:
        torch.backends.cuda.enable_math_sdp(was_enabled)


def _is_generator(value: object) -> bool:
    return type(value) is torch.Generator


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


class StandIns:
    """Lends modules other weights, buffers and attributes, so that the real ones stay as they are.

    A stand-in shares its weight's memory, but has its own gradient and none of its hooks.
    """

    def __init__(self, undo: Patches, wide: bool, snapshot: Snapshot) -> None:
        self._undo, self._wide, self._snapshot = undo, wide, snapshot
        self._adopted: set[int] = set()
        self._tensors: dict[int, tuple[Any, Any]] = {}
        self.weights: list[Any] = []
        self.stops_at_backward = False
        self.half: str | None = None

    def tensor(self, real: Any, requires_grad: bool | None = None, dtype: Any = None) -> Any:
        if id(real) not in self._tensors:
            is_weight = isinstance(real, torch.nn.Parameter) or real.requires_grad
            value = self._snapshot.value(real)
            value = value.to(dtype) if dtype and value.is_floating_point() else value
            self.half = self.half or (dtype_name(value.dtype) if value.dtype in HALVES else None)
            # A large frozen weight is widened as it is used, or an adapter's base would not fit.
            is_frozen = is_weight and not real.requires_grad
            if self._wide and not (is_frozen and value.numel() > _MOST_WIDENED_FROZEN):
                original = self._snapshot.original(real)
                value = widened(value) if original is None else original
            if is_weight:
                value = torch.nn.Parameter(value, real.requires_grad)
                self.weights.append(value)
            else:
                value = value.clone().requires_grad_(bool(requires_grad))
            self._tensors[id(real)] = real, value
            self._tensors[id(value)] = value, value
        return self._tensors[id(real)][1]

    def adopt(self, module: Any, dtype: Any = None) -> None:
        if id(module) in self._adopted:
            return
        self._adopted.add(id(module))
        if isinstance(module, torch.jit.ScriptModule):
            self._adopt_scripted(module)
            return
        state = vars(module)
        saved = dict(state)
        self._undo.on_undo(lambda: (state.clear(), state.update(saved)))
        at_the_step = own_copy(self._snapshot.attributes(module))
        state.clear()
        state.update(at_the_step)
        dtype = sharding.compute_dtype(module) or dtype
        for name, value in state.items():
            if name in _HOOKS:
                state[name] = type(value)((k, v) for k, v in value.items() if computes(v))
            elif name in ("_parameters", "_buffers") and isinstance(value, dict):
                cast = dtype if name == "_parameters" else None
                state[name] = {
                    key: None if each is None else self.tensor(each, dtype=cast)
                    for key, each in value.items()
                }
        state.pop("_compiled_call_impl", None)
        if (inner := wrapped_module(module)) is not None:
            state["forward"] = inner
        if sharding.compute_dtype(module) and not self._wide:
            state["forward"] = sharding.casting_inputs(module.forward, dtype)
        for child in module.children():
            self.adopt(child, dtype)

    def _adopt_scripted(self, module: Any) -> None:
        """Its state lives in C++, behind mappings that can only be written entry by entry."""
        for tensors in (module._parameters, module._buffers):
            for name, real in tensors.items():
                self._undo.on_undo(partial(tensors.__setitem__, name, real))
                tensors[name] = self.tensor(real)
        for child in module.children():
            self.adopt(child)


def computes(hook: Any) -> bool:
    hook = getattr(hook, "func", hook)
    return not str(getattr(hook, "__module__", "")).startswith(_FOREIGN_HOOKS)
