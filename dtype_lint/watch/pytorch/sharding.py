"""Under FSDP no rank has the whole model, so the ranks must agree to gather it for a replay."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from dtype_lint.watch.pytorch.nests import replaced

_MOST_GATHERED_WEIGHTS = 2**30


def is_distributed_tensor(tensor: Any) -> bool:
    return hasattr(type(tensor), "to_local")


def local(tensor: Any) -> Any:
    return tensor._local_tensor if is_distributed_tensor(tensor) else tensor


def is_flat_wrapper(module: Any) -> bool:
    """Tell whether it is the first FSDP, which keeps the weights of a module in one vector."""
    return "_fsdp_wrapped_module" in module._modules


def is_sharded(module: Any) -> bool:
    return is_flat_wrapper(module) or hasattr(type(module), "_get_fsdp_state")


def compute_dtype(module: Any) -> Any:
    """Return the dtype that FSDP casts this module's weights and inputs to, if it does."""
    if is_flat_wrapper(module):
        return module.mixed_precision.param_dtype
    return module._get_fsdp_state()._mp_policy.param_dtype if is_sharded(module) else None


def accelerate_dtype() -> Any:
    """Return the dtype of the autocast that accelerate puts inside a model's `forward`."""
    state = getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None)
    setting = getattr(state, "_shared_state", {}).get("_mixed_precision")
    return {"fp16": torch.float16, "bf16": torch.bfloat16}.get(str(setting))


def casting_inputs(forward: Callable[..., Any], dtype: Any) -> Callable[..., Any]:
    def cast(tensor: Any) -> Any:
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = replaced((args, kwargs), torch.Tensor, cast)
        return forward(*args, **kwargs)

    return call


def device_for(group: Any, usual: Any) -> Any:
    """Weights that are offloaded lie on the CPU, whose tensors NCCL refuses."""
    kinds = [each.type for each in group._device_types]
    return usual if usual.type in kinds or not kinds else torch.device(kinds[0])


class Shards:
    """Every rank must make the same calls here, even one whose watcher has switched off."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._roots = list(roots)
        self._weights = [each for root in self._roots for each in root.parameters()]

    def any_rank(self, wish: bool) -> bool:
        for group in self._groups():
            flag = torch.tensor(
                float(wish), device=device_for(group, local(self._weights[0]).device)
            )
            torch.distributed.all_reduce(flag, torch.distributed.ReduceOp.MAX, group)
            wish = bool(flag)
        return wish

    def _groups(self) -> list[Any]:
        if is_flat_wrapper(self._roots[0]):
            return [self._roots[0].process_group]
        first = next(filter(is_distributed_tensor, self._weights), None)
        return [] if first is None else list(first.device_mesh.get_all_groups())

    @contextmanager
    def gathered(self) -> Iterator[dict[int, Any] | None]:
        """Yield each sharded weight whole, by its id, or None if they would not fit."""
        flat = [root for root in self._roots if is_flat_wrapper(root)]
        handles = [handle for root in flat for handle in root._all_handles]
        size = sum(handle.flat_param._unpadded_unsharded_size.numel() for handle in handles)
        sharded = list(filter(is_distributed_tensor, self._weights))
        size += sum(each.numel() for each in sharded)
        if size > _MOST_GATHERED_WEIGHTS:
            yield None
            return
        with ExitStack() as stack:
            for root in flat:
                wrapper = sys.modules["torch.distributed.fsdp"].FullyShardedDataParallel
                stack.enter_context(wrapper.summon_full_params(root, writeback=False))
            with torch.no_grad():
                whole = {id(each): _whole(each) for each in sharded}
                whole |= {id(each): each.detach() for root in flat for each in root.parameters()}
            yield whole


def _whole(weight: Any) -> Any:
    return weight.to(weight.device_mesh.device_type).full_tensor()
