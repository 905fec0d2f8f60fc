"""What a verification finds."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Verdict = Literal["pass", "raises", "non-finite", "inaccurate", "not-run"]


class SourceLine(NamedTuple):
    """A line outside the frameworks. The path is absolute."""

    path: str
    line: int


class LinkedFinding(NamedTuple):
    """The lint finding that concerns a blamed line."""

    code: str
    line: int
    message: str
    fixable: bool


@dataclass(frozen=True)
class Origin:
    """Where a run went wrong. `callers` are the lines that led there, innermost first."""

    path: str
    line: int
    op: str | None = None
    module: str | None = None
    float32_peak: float | None = None
    callers: tuple[SourceLine, ...] = ()
    finding: LinkedFinding | None = None


class LayerPeak(NamedTuple):
    """One call of a module: the peak magnitude of its output, and its relative error."""

    name: str
    float32_peak: float
    peak: float
    error: float


@dataclass(frozen=True)
class Result:
    """The verdict on one target in one dtype and mode."""

    target: str
    dtype: str
    mode: str | None
    verdict: Verdict
    reason: str
    error: float | None = None  # The distance of the worst part of the result from float32.
    origin: Origin | None = None
    warnings: tuple[str, ...] = ()
    device: str | None = None
    weights: str | None = None
    checks: tuple[str, ...] = ()  # Those that ran. A failure comes from the last.
    init: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    layers: tuple[LayerPeak, ...] = ()
    tolerance: float | None = None
    cut_short: bool = False  # It runs, but time or memory ran out before the verdict.
    emulated_autocast: bool = False
    half_share: float | None = None  # Of the matmul work of its first check, if it has any.
    # Only a command has these.
    explanation: str = ""  # The end of the reason, which says what happens at the origin.
    surfaced: Origin | None = None  # Where the wrong value was read, or the exception raised.
    tests: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    untwinned: tuple[tuple[str, int], ...] | None = None  # Calls that were taken as exact.

    @property
    def failed(self) -> bool:
        return self.verdict not in ("pass", "not-run")


@dataclass(frozen=True)
class Verification:
    """The results of a verification. It is true when every one of them passed."""

    results: tuple[Result, ...]
    tolerance: float

    @property
    def device(self) -> str:
        devices = sorted({result.device for result in self.results if result.device})
        return ", ".join(devices) or "none"

    @property
    def passed(self) -> bool:
        return all(result.verdict == "pass" for result in self.results)

    def __bool__(self) -> bool:
        return self.passed
