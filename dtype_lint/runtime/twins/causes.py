"""Where and how a value left float32's, and how to say so."""

import math
import os
import sys
from enum import Enum
from types import FrameType
from typing import NamedTuple

from dtype_lint.model.phrases import magnitude
from dtype_lint.model.quick_enums import quick
from dtype_lint.model.verdicts import Origin, SourceLine
from dtype_lint.runtime.importing import real_path
from dtype_lint.runtime.places import is_framework_path

_PLAIN_NAMES = dict.fromkeys(("_to_copy", "cast", "convert_element_type"), "the cast")
_PLAIN_NAMES |= dict.fromkeys(("stage", "bitcast_convert_type", "tensor"), "this line")
_MOST_CALLERS = 2
_OWN_FRAMES = 2  # The callers that are always ours.


class Site(NamedTuple):
    """Where an operation ran, innermost line first. A backward one has its forward one's site."""

    frames: tuple[SourceLine, ...] = ()
    module: str | None = None
    forward_op: str | None = None

    def __str__(self) -> str:
        path, line = self.frames[0] if self.frames else ("?", 0)
        return f"{os.path.basename(path)}:{line}"


@quick
class How(str, Enum):
    ROUNDS = "{op} rounds away what is needed later"
    ROUNDS_INTEGERS = "{op} makes integers that {dtype} cannot tell apart"
    ROUNDS_UPDATES = "this line leaves trained weights in {dtype}, where their updates round away"
    STORES = "what is copied into this {dtype} tensor is rounded"
    OVERFLOWS = "{op} overflows {dtype}, where float32 reaches {peak}"
    UNDERFLOWS = "{op} underflows {dtype}"
    DEPARTS = "{op} departs from float32, though its inputs do not"
    LEAVES_STALE_COPY = "a weight changes here, and its old {dtype} copy is then used again"
    UPDATES_OTHERWISE = (
        "rounding does not explain this update, so a loss scale may be put on or taken off wrongly"
    )
    WIDENS = "{dtype} is promoted to float32 here"
    MAKES_FLOAT32 = "this line makes the float32 value"
    MAKES_NAN = "{op} makes a NaN"
    MAKES_INFINITY = "{op} makes an infinity"
    BRINGS_INFINITY = "the infinity that {op} brings in is not absorbed later"
    IS_GIVEN_NAN = "{op} is given a NaN or an infinity"
    HAS_NO_TWIN = "{op} gives a NaN or an infinity, and has no float32 twin"


class Cause(NamedTuple):
    how: How
    op: str
    site: Site
    dtype: str
    float32_peak: float | None = None
    is_backward: bool = False

    @property
    def label(self) -> str:
        op = self.site.forward_op or self.op
        return f"{op} (backward)" if self.is_backward and "backward" not in op else op

    def __str__(self) -> str:
        name, backward, _ = self.label.partition(" (backward)")
        op, peak = _PLAIN_NAMES.get(name, name) + backward, self.float32_peak
        return self.how.value.format(op=op, dtype=self.dtype, peak=magnitude(peak or 0))

    def origin(self) -> Origin | None:
        frames, peak = self.site.frames, self.float32_peak
        if not frames:
            return None
        peak = peak if peak is not None and math.isfinite(peak) else None
        callers = tuple(dict.fromkeys(frames[1:]))
        return Origin(*frames[0], self.label or None, self.site.module, peak, callers)


class QuickSites:
    """Finds the running line and its nearest callers, fast enough to ask at every operation."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], tuple[Site, object]] = {}

    def __call__(self) -> Site:
        frame: FrameType | None = sys._getframe(_OWN_FRAMES)
        frames: list[FrameType] = []
        key: tuple[int, ...] = ()
        while frame is not None:
            code = frame.f_code
            if not is_framework_path(code.co_filename):
                frames.append(frame)
                key += (id(code), frame.f_lasti)
                if len(frames) > _MOST_CALLERS:
                    break
            frame = frame.f_back
        known = self._known.get(key)
        if known is None:  # The code objects are kept, so that no other one gets their ids.
            known = self._known[key] = _site_of(frames), [each.f_code for each in frames]
        return known[0]


def _site_of(frames: list[FrameType]) -> Site:
    lines = (SourceLine(real_path(each.f_code.co_filename), each.f_lineno) for each in frames)
    name = getattr(frames[0].f_code, "co_qualname", "") if frames else ""
    owner = name.rpartition(".")[0].rpartition(".")[2]
    return Site(tuple(lines), owner if owner.isidentifier() else None)
