"""What a verification finds."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Verdict = Literal["pass", "raises", "non-finite", "inaccurate", "not-run"]
LARGEST = {"float16": 65504.0, "bfloat16": 3.3895313892515355e38}


class Frame(NamedTuple):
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
    callers: tuple[Frame, ...] = ()
    finding: LinkedFinding | None = None


class Layer(NamedTuple):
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
    error: float | None = None  # Relative L2 distance from float32.
    origin: Origin | None = None
    warnings: tuple[str, ...] = ()
    device: str | None = None
    weights: str | None = None
    checks: tuple[str, ...] = ()  # Those that ran. A failure comes from the last.
    init: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    layers: tuple[Layer, ...] = ()

    @property
    def failed(self) -> bool:
        return self.verdict not in ("pass", "not-run")


@dataclass(frozen=True)
class Report:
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

    def __str__(self) -> str:
        from dtype_lint.verifier.reports.table import render

        return render(self)


def percent(share: float) -> str:
    """Write a relative error with two significant digits and no exponent."""
    if share >= 0.1 or share == 0:
        return f"{share:,.0%}"
    return f"{share * 100:.2g}%" if share >= 1e-6 else "under 0.0001%"


def magnitude(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e7 else f"{value:.3g}"
