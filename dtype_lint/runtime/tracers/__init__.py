"""What the worker needs from each framework. One is imported only if the target imported it."""

import importlib
import random
import sys
from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Any, Protocol, cast

import numpy as np

from dtype_lint.runtime.recording import Recorder

_ADAPTERS = {"torch": "torch_ops", "tensorflow": "tensorflow_ops", "jax": "jax_ops"}


class Framework(Protocol):
    def owns(self, value: object) -> bool: ...

    def key(self, tensor: Any) -> Hashable:
        """Identify the memory that a tensor's values live in."""

    def gpu_name(self) -> str | None: ...

    def tracing(self, recorder: Recorder) -> AbstractContextManager[None]:
        """Run eagerly, and report each operation."""


def adapter(name: str) -> Framework:
    return cast(Framework, importlib.import_module(f"{__name__}.{_ADAPTERS[name]}"))


def loaded() -> list[Framework]:
    return [adapter(name) for name in _ADAPTERS if sys.modules.get(name) is not None]


def engine_of(package: str) -> str:
    """Return the framework that does a package's arithmetic."""
    package = package.partition(".")[0]
    if package == "keras" and sys.modules.get("keras") is not None:
        return str(sys.modules["keras"].backend.backend())
    return {"tf_keras": "tensorflow", "flax": "jax"}.get(package, package)


def has_adapter(name: str) -> bool:
    return name in _ADAPTERS and sys.modules.get(name) is not None


def seed() -> None:
    """Give every run the same random numbers."""
    for name in ("keras", "tf_keras"):
        if keras := sys.modules.get(name):
            keras.utils.set_random_seed(0)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
