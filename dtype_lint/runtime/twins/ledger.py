"""What one run's adapters share: their settings, their counts, and who judges what they see."""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dtype_lint.model.halves import HALVES
from dtype_lint.runtime.arrays import Array
from dtype_lint.runtime.failures import describe, is_out_of_memory
from dtype_lint.runtime.twins.causes import Cause, QuickSites, Site
from dtype_lint.runtime.twins.lanes import WIDE
from dtype_lint.runtime.twins.measures import Batch, Layout
from dtype_lint.runtime.twins.trails import Suspicion, Trail

_MOST_PENDING, _MOST_POSTPONED = 64, 16


class Listener:
    """Hears of the values that matter. `wanted` are float32's. This one ignores them all."""

    def left(self, values: Array, wanted: Array, trail: Trail | None, site: Site) -> None:
        """A value has left its framework."""

    def chose(self, scores: Array, wanted: Array, count: int, trail: Trail, site: Site) -> None:
        """The program takes the `count` highest scores of each row."""

    def updated(self, moved: Array, wanted: Array, cause: Cause | None, site: Site) -> None:
        """An optimizer has changed some weights by so much."""

    def learns_from(self, loss: Trail, site: Site) -> None:
        """Gradients are taken of a value, which the program may never read."""

    def would_raise(self, cause: Cause, error: Exception) -> None:
        """An operation refuses the forecast dtype."""


class Ledger:
    """With `everything`, float32 operations are measured too, and no weight goes without a twin.

    With `eager`, compiled functions run op by op, which may change their last bits. With
    `only_counts`, no twin is made.
    """

    def __init__(
        self,
        *,
        site: Callable[[], Site] | None = None,
        forecast: str | None = None,
        everything: bool = False,
        eager: bool = False,
        only_counts: bool = False,
    ) -> None:
        self.listener = Listener()
        self.on_progress: Callable[[], None] = lambda: None
        self.site = site or QuickSites()
        self.forecast, self.everything, self.eager = forecast, everything, eager
        self.only_counts = only_counts
        self.lanes = (WIDE, forecast) if forecast else (WIDE,)
        self.adapters: list[Twins] = []
        self.work = Counter[str]()  # The multiplications of matrix products, by dtype.
        self.results = Counter[str]()  # The operations that were followed, by dtype.
        self.untwinned = Counter[str]()  # Those that were taken as exact, by name.
        self.failure = ""  # Why there are no twins any more.
        self.scales_loss = False
        self.compared = 0  # How often the program has itself compared two results.
        self.last: Trail | None = None
        self.last_broken: Trail | None = None
        self.computes_non_finite = False
        self.last_update: Site | None = None  # Where weights last learnt.
        self.widenings: dict[Cause, None] = {}  # The latest is last.
        self.refusal: tuple[str, Cause, str] | None = (
            None  # A message, its cause, and that in words.
        )

    def count_work(self, dtype: str, multiplications: int, results: int) -> None:
        """An outer product, such as a table of angles, sums nothing: it is not matmul work."""
        if multiplications > results:
            self.work[dtype] += multiplications

    @property
    def has_unseen_half(self) -> bool:
        """Tell whether even a float32 value with no twin may owe a NaN to half precision."""
        return bool(self.untwinned) and any(each in self.results for each in HALVES)

    @property
    def is_looking(self) -> bool:
        return any(each.local.is_looking for each in self.adapters)

    def pause(self, paused: bool) -> None:
        """Leave out what this thread does meanwhile."""
        for each in self.adapters:
            each.local.is_looking = paused

    def settle(self) -> None:
        for each in self.adapters:
            each.settle()

    def owner(self, value: object) -> "Twins | None":
        return next((each for each in self.adapters if each.owns(value)), None)

    def trail_of(self, value: object) -> Trail | None:
        self.settle()
        owner = self.owner(value)
        return owner.trail_of(value) if owner else None


class _Local(threading.local):
    is_looking = False


class Twins(ABC):
    """One framework's twins. Whatever goes wrong here costs a twin, and never ends the program."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.local = _Local()
        self._pending: list[tuple[Trail, Any, Layout]] = []
        self._postponed: list[Callable[[], None]] = []
        ledger.adapters.append(self)

    @abstractmethod
    def owns(self, value: object) -> bool: ...

    @abstractmethod
    def trail_of(self, tensor: Any) -> Trail | None: ...

    @abstractmethod
    def birthplace(self, tensor: Any) -> Site | None:
        """Return where a tensor, or what it was made from, got its dtype."""

    @abstractmethod
    def pair(self, tensor: Any) -> tuple[Array, Array] | None:
        """Return the values to judge, which are the forecast's if there is one, and float32's."""

    @abstractmethod
    def _read(self, samples: Sequence[Any]) -> Array:
        """Bring samples to the host, joined."""

    @abstractmethod
    def forget(self) -> None:
        """Free every twin."""

    @contextmanager
    def looking(self) -> Iterator[None]:
        """Inside it, our own operations are not the program's."""
        before, self.local.is_looking = self.local.is_looking, True
        try:
            yield
        finally:
            self.local.is_looking = before

    def close(self, failure: str = "") -> None:
        self.ledger.failure = self.ledger.failure or failure
        self.discard_samples()
        self.forget()

    def discard_samples(self) -> None:
        self._pending, self._postponed = [], []

    def give_up(self, name: str, error: Exception) -> None:
        if is_out_of_memory(error):
            self.close("they do not fit in memory")
        self.ledger.untwinned[name] += 1
        error.__traceback__ = None  # Its frames would hold the program's tensors in a cycle.

    def note(self, trail: Trail, sample: Any, layout: Layout) -> None:
        """The sample stays on its device until many have gathered, or a verdict needs it."""
        self._pending.append((trail, sample, layout))
        if len(self._pending) >= _MOST_PENDING:
            self.settle()

    def postpone(self, judgement: Callable[[], None]) -> None:
        self._postponed.append(judgement)
        if len(self._postponed) >= _MOST_POSTPONED:
            self.settle()

    def settle(self) -> None:
        pending, self._pending = self._pending, []
        postponed, self._postponed = self._postponed, []
        if not (pending or postponed):
            return
        with self.looking(), np.errstate(all="ignore"):
            try:
                if pending:
                    self._settle(*zip(*pending, strict=True))
                for judgement in postponed:
                    judgement()
                self.ledger.on_progress()
            except Exception as error:
                self.close(describe(error))

    def _settle(self, trails: Sequence[Trail], samples: Sequence[Any], layouts: Any) -> None:
        ledger, batch = self.ledger, Batch(self._read(samples), layouts)
        ledger.results.update(each.dtype for each in trails)
        for index, trail in enumerate(trails):
            if ledger.everything:
                trail.note_widening()
            trail.settle(batch, index)
            if trail.broke is not None:
                ledger.last_broken = trail
                ledger.computes_non_finite |= trail.broke.suspicion is Suspicion.COMPUTED
            if trail.is_noise or trail.is_difference:
                ledger.compared += 1
            elif not trail.is_aside and (trail.broke or not trail.is_learnt):
                ledger.last = trail
            if trail.widened:
                ledger.widenings.pop(trail.widened, None)
                ledger.widenings[trail.widened] = None

    def leave(self, tensor: Any, site: Site | None = None) -> None:
        """Have a value judged, as the program is about to read it."""
        if self.local.is_looking or self.ledger.failure:
            return
        self.settle()
        with self.looking(), np.errstate(all="ignore"):
            try:
                if (pair := self.pair(tensor)) and pair[0].size:
                    site = site or self.ledger.site()
                    self.ledger.listener.left(*pair, self.trail_of(tensor), site)
            except Exception as error:
                self.give_up("reading a result", error)
