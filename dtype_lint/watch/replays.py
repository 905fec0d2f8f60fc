"""What the judges need of a step that can be run again, in any framework."""

import contextlib
import functools
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime import arrays
from dtype_lint.runtime.twins.tracing import Trace

SAMPLE = 4096
_SHARE_OF_MEMORY = 0.1


class Outcome(NamedTuple):
    """A replayed step. In JAX, whatever state it returns stands for the gradients."""

    losses: Sequence[Any]
    gradients: Sequence[Any]
    gradients_finite: bool
    dtype: str | None  # The half type that it used.
    scale: float = 1.0  # The factor that the gradients still carry.

    @property
    def loss(self) -> float:
        values = (arrays.to_numpy(each) for each in self.losses)
        return sum(float(each.mean()) for each in values if each is not None)

    @property
    def finite(self) -> bool:
        return self.gradients_finite and math.isfinite(self.loss)


class Replay(Protocol):
    framework: str
    line: SourceLine | None  # Where the gradients were asked for.

    def run(self, *, wide: bool = False, scale: float = 1.0) -> Outcome:
        """Run it at this loss scale, leaving no trace. `wide` turns every half into float32."""

    def kept(self) -> "Replay":
        """Return the step with its own copy of all that the run will go on to change."""

    def trace(self) -> Trace: ...

    def bad_input(self) -> tuple[str, SourceLine | None] | None:
        """Return the dtype of an input that holds a NaN or +inf, and the line that takes it."""


class CannotReplay(Exception):
    """The message says why, for the user."""


def sampled(tensor: Any) -> arrays.Array:
    """Return evenly spread values, taken on the device, as float64."""
    if not hasattr(tensor, "reshape") or getattr(tensor, "is_sparse", False):
        tensor = arrays.to_numpy(tensor)
    flat = tensor.reshape(-1)
    return np.array(arrays.to_numpy(flat[:: sample_stride(flat.shape[0])]), dtype=np.float64)


def sample_stride(size: int) -> int:
    return (size // SAMPLE) | 1  # Odd, so as not to stay in one column.


def fits_on_host(size: int) -> bool:
    """Tell whether a copy of so many bytes is safe beside the run."""
    return size < _memory_of_one_rank() * _SHARE_OF_MEMORY


@functools.cache
def _memory_of_one_rank() -> int:
    is_known = hasattr(os, "sysconf")
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if is_known else 2**34
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError), open(f"/sys/fs/cgroup/{name}") as file:
            limit = min(limit, int(file.read()))
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return limit // (int(ranks) if ranks.isdecimal() else 1)


def is_bad(tensor: Any) -> bool:
    """Tell whether it holds a NaN or +inf. A -inf is usually a mask."""
    array = arrays.to_numpy(tensor)
    return array is not None and array.size > 0 and not array.max() < math.inf


def is_finite(tensor: Any) -> bool:
    array = arrays.to_numpy(tensor)
    return array is None or bool(np.isfinite(array).all())
