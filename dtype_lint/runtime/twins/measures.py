"""Compare the samples of many operations at once, so that each costs a few microseconds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtype_lint.runtime.arrays import Array

WHOLE, SAMPLE = 512, 256  # A tensor is compared whole up to one size, or else by so many values.
MASKED = -9900.0  # -1e4, as bfloat16 rounds it.
SURELY_MASKED = -1e8


# A sample is so many of the program's values, taken at such a step, and then as many of the twin's.
# With a step over 1, each half ends with the tensor's least and greatest values.
Layout = tuple[int, int]


class Measure(NamedTuple):
    """Root mean squares and peaks of one result. Masks are left out."""

    distance: float
    magnitude: float
    float32_peak: float
    lost: float  # The largest float32 value that became zero.
    has_mask: bool = False
    has_nan: bool = False
    has_high: bool = False  # +inf
    has_low: bool = False  # -inf
    is_unlike_twin: bool = False  # It is not finite somewhere that float32 is.


def layout_of(size: int) -> Layout:
    if size <= WHOLE:
        return size, 1
    step = size // SAMPLE | 1  # Odd, so as not to stay in one column.
    return -(-size // step) + 2, step


class Batch:
    def __init__(self, samples: Array, layouts: Sequence[Layout]) -> None:
        counts, steps = np.array(layouts).T
        is_own = np.repeat(np.tile([True, False], len(counts)), np.repeat(counts, 2))
        values, wanted = samples[is_own].astype("f8"), samples[~is_own].astype("f8")
        ends = np.cumsum(counts)
        starts, weights = ends - counts, np.ones(len(values))
        for back in (1, 2):  # An extreme stands for itself alone.
            weights[ends[steps > 1] - back] = 1 / steps[steps > 1]
        sizes = np.abs(wanted)
        self._values, self._wanted, self._weights = values, wanted, weights
        self._starts, self._ends = starts.tolist(), ends.tolist()
        columns = (
            np.sqrt(np.add.reduceat(np.square(values - wanted) * weights, starts) / counts),
            np.sqrt(np.add.reduceat(np.square(sizes) * weights, starts) / counts),
            np.maximum.reduceat(sizes, starts),
            np.maximum.reduceat(sizes * (values == 0), starts),
        )
        is_ordinary = (columns[2] < -MASKED) & np.isfinite(columns[0])
        # Those of a `Measure`, and whether they are all there is to say.
        self.rows: list[tuple[float, float, float, float, bool]] = list(
            zip(*(each.tolist() for each in (*columns, is_ordinary)), strict=True)
        )

    def measure(self, index: int, inherits_mask: bool) -> Measure:
        """Look closely at a result that is very large, or not finite."""
        part = slice(self._starts[index], self._ends[index])
        return _with_care(
            self._values[part], self._wanted[part], self._weights[part], inherits_mask
        )

    def is_mostly_underflow(self, index: int, smallest: float) -> bool:
        part = slice(self._starts[index], self._ends[index])
        wanted = self._wanted[part]
        lost = np.nan_to_num(np.square(self._values[part] - wanted), posinf=0)
        return bool(lost[np.abs(wanted) < smallest].sum() > lost.sum() / 2)


def _with_care(values: Array, wanted: Array, weights: Array, inherits_mask: bool) -> Measure:
    is_low = (values <= MASKED) & (wanted <= MASKED)
    is_finite, is_known = np.isfinite(values), np.isfinite(wanted)
    is_constant = (wanted <= SURELY_MASKED) | (is_finite & (wanted % 1e3 == 0))
    is_mask = is_low if inherits_mask else is_low & is_constant
    counted = is_known & ~is_mask
    got, right, weights = values[counted], wanted[counted], weights[counted]
    count, sizes = max(len(right), 1), np.abs(right)
    distance = math.sqrt(float(np.square(got - right) @ weights) / count)
    lowest = values.min(initial=0, where=~np.isnan(values))
    return Measure(
        distance if math.isfinite(distance) else math.inf,
        math.sqrt(float(np.square(sizes) @ weights) / count),
        float(sizes.max(initial=0)),
        float(sizes[got == 0].max(initial=0)),
        has_mask=bool(is_mask.any()),
        has_nan=bool(np.isnan(values).any()),
        has_high=bool((values == math.inf).any()),
        has_low=bool(lowest == -math.inf),
        is_unlike_twin=bool((is_known & ~is_finite).any()),
    )
