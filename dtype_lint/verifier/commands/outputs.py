"""The float32 values of what a command read, kept to tell whether an edit has changed them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtype_lint.runtime import arrays
from dtype_lint.runtime.jobs import Float32Change

MOST_KEPT = 64
_SAMPLE = 256


class Output(NamedTuple):
    shape: list[int]
    values: list[float]

    @staticmethod
    def of(wanted: arrays.Array) -> "Output":
        return Output(list(wanted.shape), arrays.sample(wanted, _SAMPLE).astype("f8").tolist())


def change(
    after: Sequence[Output], before: Sequence[Output], tolerance: float
) -> Float32Change | None:
    """Return None if nothing can be compared. An edit may add or drop some outputs."""
    errors, rest = [], iter(after)
    for shape, values in before:
        if new := next((each for each in rest if each.shape == shape), None):
            wanted = np.array(values)
            errors.append(
                arrays.relative_error(np.array(new.values), np.where(wanted < -1e4, np.nan, wanted))
            )
    if not errors:
        return None
    return "changed" if max(errors) > tolerance else "rounding" if max(errors) else "identical"
