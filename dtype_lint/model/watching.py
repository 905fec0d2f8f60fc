"""What watching a training run finds."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from dtype_lint.model.verdicts import Origin

WatchVerdict = Literal["healthy", "raises", "non-finite", "stalled", "not-precision", "not-run"]
PRECISION_FAULTS = ("raises", "non-finite", "stalled")


class Point(NamedTuple):
    """A stretch of steps, from `step` on. It keeps the worst value of each kind."""

    step: int
    loss: float | None = None
    scale: float | None = None
    skipped: int = 0
    peak: float | None = None
    layer: str | None = None  # The one whose output was the peak.


@dataclass(frozen=True)
class Fault:
    verdict: WatchVerdict
    reason: str
    step: int = 0
    origin: Origin | None = None
    dtype: str | None = None
    rule: str | None = None
    fix: str | None = None
    reproduced: bool = True  # By this process alone. Other ranks only inherit a NaN.
    fatal_only: bool = False  # An exception, which does not count if the script handles it.
    saved: str | None = None


@dataclass(frozen=True)
class Record:
    """What one process saw."""

    rank: int | None = None
    world: int = 1
    steps: int = 0
    skipped: int = 0
    device: str | None = None
    fault: Fault | None = None
    stopped: bool = False
    blind: str | None = None  # Why the watcher could not follow the whole run.
    warnings: tuple[str, ...] = ()
    history: tuple[Point, ...] = ()
    replaying: bool = False  # Other ranks wait for its verdict.
    ended: bool = True  # False until the process has got to its end.
    used_half: bool = True
    half_share: float | None = None  # Of the matmul work that is differentiated.


@dataclass(frozen=True)
class WatchResult:
    """The verdict on a run, from the records of all its processes."""

    verdict: WatchVerdict
    reason: str
    step: int | None = None
    rank: int | None = None
    steps: int = 0
    skipped: int = 0
    origin: Origin | None = None
    warnings: tuple[str, ...] = ()
    dtype: str | None = None
    rule: str | None = None
    fix: str | None = None
    saved: str | None = None
    stopped: bool = False
    device: str | None = None
    history: tuple[Point, ...] = ()
    half_share: float | None = None

    @property
    def failed(self) -> bool:
        return self.verdict not in ("healthy", "not-run")
