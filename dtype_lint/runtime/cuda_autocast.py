"""Make autocast on the CPU follow CUDA's policy, which runs far more operations in float32.

The policy is read from the header that ships with torch, so it follows the installed version.
"""

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from dtype_lint.runtime.failures import CannotRun

_KEY = "AutocastCPU"
# The CPU's own kernels narrow these as CUDA's do, and share its cache of weights, which goes stale.
_ALIKE = ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "conv1d", "conv2d", "conv3d")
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


def _header() -> str:
    """A wheel keeps it in the package. conda keeps it in the environment."""
    package = Path(torch.__file__).parent
    for folder in (package, Path(sys.prefix), Path(sys.prefix, "Library"), *package.parents[:4]):
        if (header := folder / "include" / "ATen" / "autocast_mode.h").is_file():
            return header.read_text()
    return ""


def _policies() -> Iterator[tuple[str, CastRule]]:
    text = _header().replace("\\\n", " ")
    for name, policy in _LISTS.items():
        macro = re.search(rf"#define AT_FORALL_{name}\(_\)(.*)", text)
        if macro is None:
            raise CannotRun(
                "this build of torch does not list CUDA's autocast policy, so CUDA's autocast "
                "needs a GPU, or torch 2.4 or newer"
            )
        for op, overload in re.findall(r"_\((\w+)(?:,\s*(\w+))?\)", macro[1]):
            yield (f"{op}.{overload}" if overload else op), policy
    yield "trace", _float32  # On CUDA it is a sum.
    yield "norm.Scalar", _float32
    yield "norm.ScalarOpt_dim", _float32
    yield "binary_cross_entropy", _banned
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):  # cuDNN's, which the header leaves out.
        yield from ((f"{name}.{overload}", _lower) for overload in ("input", "data"))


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
            if name in _ALIKE and has_kernel(qualified, _KEY):
                continue
            if namespace == "aten" and name in policies:
                packet, _, overload = name.partition(".")
                op = getattr(getattr(torch.ops.aten, packet), overload or "default")
                library.impl(name, _kernel(op, policies[name]), _KEY)
            elif namespace == "aten" and has_kernel(qualified, _KEY):
                library.impl(name, torch.library.fallthrough_kernel, _KEY)
    accept_cuda_regions()
    _share_regions()
    return library


def is_emulating() -> bool:
    return follow_cuda_policy.cache_info().currsize > 0


@cache
def accept_cuda_regions() -> None:
    """With no GPU, keep CUDA's autocast and gradient scaler on, and emulate them once used."""
    start, enter = torch.autocast.__init__, torch.autocast.__enter__
    start_scaler = torch.amp.GradScaler.__init__

    def init(self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        with _pretending_to_have_cuda():
            start(self, device_type, *args, **kwargs)

    def enter_region(self: Any) -> Any:
        if self.device == "cuda" and self._enabled and not is_emulating():
            follow_cuda_policy()
            return self.__enter__()
        return enter(self)

    def init_scaler(self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        start_scaler(self, "cpu" if device == "cuda" else device, *args, **kwargs)

    torch.autocast.__init__, torch.autocast.__enter__ = init, enter_region
    torch.amp.GradScaler.__init__ = init_scaler


@contextmanager
def _pretending_to_have_cuda() -> Iterator[None]:
    common, cuda = torch.cuda.amp.common, torch.cuda
    real = common.amp_definitely_not_available, cuda.is_bf16_supported
    common.amp_definitely_not_available, cuda.is_bf16_supported = (lambda: False), (lambda: True)
    try:
        yield
    finally:
        common.amp_definitely_not_available, cuda.is_bf16_supported = real


def _share_state(source: str) -> None:
    for target in {"cpu", "cuda"} - {source} if source in ("cpu", "cuda") else ():
        torch.set_autocast_enabled(target, torch.is_autocast_enabled(source))
        torch.set_autocast_dtype(target, torch.get_autocast_dtype(source))


def _share_regions() -> None:
    """Whichever device a region names, or the model asks about, it means this one."""
    enter, leave = torch.autocast.__enter__, torch.autocast.__exit__
    cast = torch.amp.autocast_mode._cast

    def enter_region(self: Any) -> Any:
        entered = enter(self)
        _share_state(self.device)
        return entered

    def leave_region(self: Any, *error: Any) -> Any:
        handled = leave(self, *error)
        _share_state(self.device)
        return handled

    def cast_inputs(value: Any, device_type: str, dtype: Any) -> Any:
        return cast(value, "cpu" if device_type == "cuda" else device_type, dtype)

    torch.autocast.__enter__, torch.autocast.__exit__ = enter_region, leave_region
    torch.amp.autocast_mode._cast = cast_inputs  # That of `custom_fwd`.
    _share_state("cuda")
