"""Where a run happens, and where the CPU is no guide to CUDA."""

import linecache
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from dtype_lint.model.verdicts import Result
from dtype_lint.runtime import engines
from dtype_lint.runtime.failures import WrongFlag
from dtype_lint.runtime.importing import when_imported

_EMULATION = "dtype_lint.runtime.cuda_autocast"
_NORM_WEIGHTS = {"native_layer_norm": 2, "native_group_norm": 1}  # The place of that argument.
_refused_norms: set[str] = set()
_registrations: list[object] = []


def choose_device(wanted: str, packages: Iterable[str]) -> str:
    """Name the device that these packages' frameworks should run on."""
    names = dict.fromkeys(filter(engines.is_loaded, map(engines.engine_of, packages)))
    for name in names if wanted != "cpu" else ():
        if gpu := engines.gpu_name(name):
            return f"cuda ({gpu})"
    if wanted == "cuda":
        blind = f"{' and '.join(names)} sees no GPU" if names else "the target uses no framework"
        raise WrongFlag(f"--device cuda was given, but {blind}; use --device cpu")
    return "cpu"


def turn_off_tf32() -> None:
    """TF32 has the mantissa of float16, so a reference that used it would share half's errors."""
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # cuBLAS and cuDNN obey it, whatever the target sets.
    when_imported("torch", _torch_without_tf32)
    when_imported(
        "tensorflow", lambda tf: tf.config.experimental.enable_tensor_float_32_execution(False)
    )
    when_imported("jax", lambda jax: jax.config.update("jax_default_matmul_precision", "highest"))


def _torch_without_tf32(torch: Any) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False


def stand_in_for_cuda() -> None:
    """Where torch sees no GPU, emulate CUDA's autocast, and note what only CUDA refuses."""

    def prepare(torch: Any) -> None:
        if not torch.cuda.device_count():  # Unlike `is_available`, it does not start CUDA.
            from dtype_lint.runtime.cuda_autocast import accept_cuda_regions

            accept_cuda_regions()
            _watch_norms(torch)

    when_imported("torch", prepare)


def emulated_autocast() -> bool:
    return _EMULATION in sys.modules and bool(sys.modules[_EMULATION].is_emulating())


def _watch_norms(torch: Any) -> None:
    library = torch.library.Library("aten", "IMPL")
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def watching(name: str, place: int) -> Any:
        def kernel(keys: Any, *args: Any) -> Any:
            weight = args[place]
            if weight is not None and args[0].dtype.itemsize == 2 != weight.dtype.itemsize:
                _refused_norms.add(name.removeprefix("native_"))
            return getattr(torch.ops.aten, name).default.redispatch(keys & below, *args)

        return kernel

    for name, place in (
        _NORM_WEIGHTS.items() if hasattr(torch._ops.OpOverload, "redispatch") else ()
    ):
        library.impl(name, watching(name, place), "BackendSelect", with_keyset=True)
    _registrations.append(library)


def differences_from_cuda(result: Result) -> Iterator[str]:
    for name in sorted(_refused_norms):
        yield f"CUDA would raise: {name} has float32 weights and a half-precision input"
    if result.verdict != "raises" or result.device != "cpu" or "torch" not in sys.modules:
        return
    line = linecache.getline(result.origin.path, result.origin.line) if result.origin else ""
    if "without overflow" in result.reason and re.search(r"\b(clamp|clip)", line):
        yield "CUDA accepts a bound of clamp that float16 cannot hold; only the CPU raises"
    elif result.dtype == "float16" and re.search(r"fft|stft", line):
        yield "CUDA has float16 FFTs for sizes that are a power of two; the CPU has none"
    elif re.search(r"not implemented for '(Half|BFloat16)'", result.reason):
        yield "the CPU lacks this kernel, and CUDA may have it"
