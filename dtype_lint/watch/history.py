"""The course of a run, in bounded memory."""

import math
from collections import deque
from statistics import median
from typing import NamedTuple

from dtype_lint.model.watching import Point

_MOST_POINTS = 512
_WINDOW = 5


class Trend(NamedTuple):
    """The losses up to one step."""

    first: float = 0.0
    best: float = 0.0
    usual: float = 0.0  # The highest of the earlier ones. Some batches are always harder.
    previous: float = 0.0
    last: float | None = None
    is_early: bool = False

    def divergence(self, float32_loss: float | None) -> float | None:
        """Return the loss over its best, if it was already running away.

        One odd batch is no divergence, so the step's own loss counts only after a rise.
        """
        if (last := self.last) is None:
            return None
        best = self.best or 1e-12
        keeps_rising = self.usual < self.previous < last / 1.5 or last > 100 * self.usual
        if keeps_rising and last > 3 * self.usual and last > 20 * best:
            return last / best
        has_risen = self.is_early or (last > self.usual and last > 3 * best)
        if has_risen and float32_loss is not None and float32_loss > 100 * self.first:
            return float32_loss / best
        return None


class History:
    def __init__(self) -> None:
        self.points: list[Point] = []
        self.stride = 1
        self._first: list[float] = []
        self._recent: deque[float] = deque(maxlen=_WINDOW)
        self._best = math.inf

    def add(self, point: Point) -> None:
        self._place(point)
        if len(self.points) > _MOST_POINTS:
            self.stride *= 2
            points, self.points = self.points, []
            for each in points:
                self._place(each)

    def _place(self, point: Point) -> None:
        if self.points and self.points[-1].step // self.stride == point.step // self.stride:
            point = _merged(self.points.pop(), point)
        self.points.append(point)

    def note_loss(self, loss: float) -> None:
        if math.isfinite(loss):
            if len(self._first) < _WINDOW:
                self._first.append(loss)
            self._recent.append(loss)
            self._best = min(self._best, abs(loss))

    def has_learned(self) -> bool:
        """Tell whether the loss has fallen so far that small gradients are to be expected."""
        if not self._first:
            return False
        return median(self._recent) < self._first[0] - 0.5 * abs(self._first[0])

    def trend(self) -> Trend:
        if not self._first:
            return Trend()
        earlier = (each.loss for each in self.points[: (len(self.points) - 2) // 2])
        first = abs(self._first[0])
        usual = max([first, *(abs(each) for each in earlier if each and math.isfinite(each))])
        previous, last = [first, *self._recent][-2:]
        return Trend(first, self._best, usual, previous, last, self.points[-1].step < 3)


def _merged(old: Point, new: Point) -> Point:
    scales = [each.scale for each in (old, new) if each.scale is not None]
    highest = max(old, new, key=lambda each: _badness(each.peak))
    loss = max(old.loss, new.loss, key=_badness)
    skipped = old.skipped + new.skipped
    return Point(old.step, loss, min(scales, default=None), skipped, highest.peak, highest.layer)


def _badness(value: float | None) -> float:
    if value is None:
        return -math.inf
    return value if math.isfinite(value) else math.inf
