"""Make autocast on the CPU follow CUDA's policy, which runs far more operations in float32.

The policy is read from the header that ships with torch, so it follows the installed version.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from dtype_lint.runtime.failures import CannotRun

_KEY = "AutocastCPU"
OpArguments = tuple[Any, dict[str, Any]]
CastRule = Callable[[Any, OpArguments], Any]


def _eligible(value: Any) -> bool:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return bool(is_float and value.dtype != torch.float64)


def _call(op: Any, arguments: OpArguments, dtype: Any) -> Any:
    args, kwargs = tree_map(lambda each: each.to(dtype) if _eligible(each) else each, arguments)
    return op(*args, **kwargs)


def _lower(op: Any, arguments: OpArguments) -> Any:
    return _call(op, arguments, torch.get_autocast_dtype("cpu"))


def _float32(op: Any, arguments: OpArguments) -> Any:
    return _call(op, arguments, torch.float32)


def _float32_unless_told(op: Any, arguments: OpArguments) -> Any:
    args, kwargs = arguments
    told = any(isinstance(each, torch.dtype) for each in tree_leaves(arguments))
    return op(*args, **kwargs) if told else _float32(op, arguments)


def _widest(op: Any, arguments: OpArguments) -> Any:
    wide = any(_eligible(each) and each.dtype == torch.float32 for each in tree_leaves(arguments))
    return (_float32 if wide else _lower)(op, arguments)


def _banned(op: Any, arguments: OpArguments) -> Any:
    raise RuntimeError(
        "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast "
        "on CUDA; use binary_cross_entropy_with_logits or BCEWithLogitsLoss"
    )


_LISTS: dict[str, CastRule] = {
    "LOWER_PRECISION_FP": _lower,
    "FP32": _float32,
    "FP32_SET_OPT_DTYPE": _float32_unless_told,
    "PROMOTE": _widest,
}


def _policies() -> Iterator[tuple[str, CastRule]]:
    header = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
    text = header.read_text().replace("\\\n", " ") if header.is_file() else ""
    for name, policy in _LISTS.items():
        macro = re.search(rf"#define AT_FORALL_{name}\(_\)(.*)", text)
        if macro is None:
            raise CannotRun(
                "this build of torch does not list CUDA's autocast policy, so --mode autocast "
                "needs a GPU or a newer torch"
            )
        for op, overload in re.findall(r"_\((\w+)(?:,\s*(\w+))?\)", macro[1]):
            yield (f"{op}.{overload}" if overload else op), policy
    yield "norm.Scalar", _float32
    yield "norm.ScalarOpt_dim", _float32
    yield "binary_cross_entropy", _banned


def _kernel(op: Any, policy: CastRule) -> Callable[..., Any]:
    skip = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(skip):
            return policy(op, (args, kwargs))

    return kernel


@cache
def follow_cuda_policy() -> object:
    """Change the CPU's autocast for the rest of this process. The result keeps it registered."""
    library = torch.library.Library("aten", "IMPL")
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    policies = dict(_policies())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About overriding kernels, which is the purpose.
        for qualified in torch._C._dispatch_get_all_op_names():
            namespace, _, name = qualified.partition("::")
            if namespace == "aten" and name in policies:
                packet, _, overload = name.partition(".")
                op = getattr(getattr(torch.ops.aten, packet), overload or "default")
                library.impl(name, _kernel(op, policies[name]), _KEY)
            elif namespace == "aten" and has_kernel(qualified, _KEY):
                library.impl(name, torch.library.fallthrough_kernel, _KEY)
    _treat_cuda_regions_as_cpu()
    return library


def _treat_cuda_regions_as_cpu() -> None:
    """A model that turns CUDA's autocast off for a region, or asks about it, means this one."""
    start, is_enabled = torch.autocast.__init__, torch.is_autocast_enabled

    def init(self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        start(self, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)

    def is_autocast_enabled(device_type: str = "cuda") -> bool:
        return bool(is_enabled("cpu" if device_type == "cuda" else device_type))

    torch.autocast.__init__ = init
    torch.is_autocast_enabled = is_autocast_enabled
