"""What a run needs from each framework. One is used only if the user's code has imported it."""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dtype_lint.runtime.importing import when_imported
from dtype_lint.runtime.jobs import FRAMEWORKS

ENGINES = ("torch", "tensorflow", "jax")
_ON_JAX = ("flax", "equinox", "haiku")
_SEEDERS: dict[str, Callable[[Any], object]] = {
    "keras": lambda keras: keras.utils.set_random_seed(0),
    "tf_keras": lambda keras: keras.utils.set_random_seed(0),
    "tensorflow": lambda tensorflow: tensorflow.random.set_seed(0),
    "torch": lambda torch: torch.manual_seed(0),
}


def engine_of(package: str) -> str:
    """Return the framework that does a package's arithmetic."""
    package = package.partition(".")[0]
    if package == "keras" and sys.modules.get("keras") is not None:
        return str(sys.modules["keras"].backend.backend())
    return {"tf_keras": "tensorflow", **dict.fromkeys(_ON_JAX, "jax")}.get(package, package)


def is_loaded(name: str) -> bool:
    return name in ENGINES and sys.modules.get(name) is not None


def gpu_name(engine: str) -> str | None:
    module = sys.modules[engine]
    if engine == "torch":
        return str(module.cuda.get_device_name()) if module.cuda.is_available() else None
    if engine == "jax":
        return str(module.devices()[0].device_kind) if module.default_backend() == "gpu" else None
    gpus = module.config.list_physical_devices("GPU")
    details = module.config.experimental.get_device_details
    return str(details(gpus[0]).get("device_name", "GPU")) if gpus else None


def _has_used_gpu(engine: str) -> bool:
    """Asking must not start a framework that the program has only imported."""
    module = sys.modules[engine]
    if engine == "torch":
        cuda = module.cuda
        return cuda.is_initialized() and any(
            map(cuda.max_memory_allocated, range(cuda.device_count()))
        )
    if engine == "jax":
        if (
            not module._src.xla_bridge.backends_are_initialized()
            or module.default_backend() != "gpu"
        ):
            return False
        # An allocator that keeps no statistics is taken to be in use, as JAX prefers the GPU.
        return any((e.memory_stats() or {}).get("peak_bytes_in_use", 1) for e in module.devices())
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    if context is None or not context._initialized:
        return False
    names = (f"GPU:{n}" for n in range(len(module.config.list_logical_devices("GPU"))))
    return any(module.config.experimental.get_memory_info(name)["peak"] for name in names)


def device_used() -> str:
    """Name the device that this process's tensors have been on, whatever was asked for."""
    used = next(filter(_has_used_gpu, filter(is_loaded, ENGINES)), None)
    return f"cuda ({gpu_name(used)})" if used else "cpu"


def seed() -> None:
    """Give every run the same random numbers."""
    for name, seeder in _SEEDERS.items():
        if module := sys.modules.get(name):
            seeder(module)
    random.seed(0)
    np.random.seed(0)


def seed_imports() -> None:
    """Do the same for what a target draws while it is imported."""
    for name, seeder in _SEEDERS.items():
        when_imported(name, seeder)
    for name in {*FRAMEWORKS} - {*_SEEDERS}:
        when_imported(name, lambda _: None)  # What it draws itself is then put back.
    seed()
