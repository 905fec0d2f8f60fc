"""Mark the tests that need a GPU."""

import functools
import shutil
import subprocess
import sys
from typing import Any

import pytest

SEES_GPU = {
    "torch": "import torch; assert torch.cuda.is_available()",
    "tf": "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')",
    "jax": "import jax; assert jax.default_backend() == 'gpu'",
}


@functools.cache
def has_gpu(framework: str) -> bool:
    command = [sys.executable, "-c", SEES_GPU[framework]]
    has_driver = shutil.which("nvidia-smi") is not None
    return has_driver and subprocess.run(command, capture_output=True).returncode == 0


def on_gpu(framework: str, *values: object) -> Any:
    """Return a test's parameters, with "cuda" last. `make test-gpu` runs just these."""
    skip = pytest.mark.skipif(not has_gpu(framework), reason=f"{framework} sees no GPU")
    return pytest.param(*values, "cuda", marks=[pytest.mark.gpu, skip])
