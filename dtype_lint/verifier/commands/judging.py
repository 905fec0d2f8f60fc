"""Decide which values are faults. Most error is absorbed, so only those that matter are judged."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dtype_lint.model.halves import HALVES
from dtype_lint.model.phrases import magnitude, percent
from dtype_lint.model.verdicts import Origin, Result, SourceLine, Verdict
from dtype_lint.runtime.arrays import Array
from dtype_lint.runtime.failures import describe, origin_of
from dtype_lint.runtime.twins import clashes
from dtype_lint.runtime.twins.causes import Cause, How, Site
from dtype_lint.runtime.twins.ledger import Ledger, Listener
from dtype_lint.runtime.twins.measures import MASKED, SURELY_MASKED
from dtype_lint.runtime.twins.trails import FEW, Trail
from dtype_lint.verifier.commands import rankings
from dtype_lint.verifier.worker.distances import Distance, distance

_CLOSE_LOOKS = 3  # At one line, a value that is near in norm is searched for a wrong part so often.
_MOST_LOOKED_AT = 1 << 18
_MANY_WRONG = 0.1
_LEAST_KEPT, _MOST_ADDED = 0.7, 2.0  # Of float32's updates.


@dataclass
class _Updates:
    """Sums over the steps of one optimizer, in which rounding that has no bias cancels."""

    site: Site
    shared: float = 0.0
    wanted: float = 0.0
    moved: float = 0.0
    cause: Cause | None = None


class Judge(Listener):
    """Tells `on_fault` of each fault. `target` and the device are left for it to fill in."""

    def __init__(
        self, ledger: Ledger, tolerance: float, on_fault: Callable[[Result], None]
    ) -> None:
        self._ledger, self._tolerance, self._on_fault = ledger, tolerance, on_fault
        ledger.listener = self
        self.judged = 0
        self.worst = 0.0  # Among the values that passed.
        self.last_left: Trail | None = None  # Of those with any error.
        self.on_output: Callable[[Array], None] = lambda wanted: None
        self._begin()

    def _begin(self) -> None:
        self._judged_before = self.judged + self._ledger.compared
        self._ledger.last = None
        self._sizes: dict[Site, float] = {}
        self._rounded: dict[Site, Cause] = {}
        self._looks = Counter[Site]()
        self._choices: dict[Site, tuple[int, int]] = {}
        self._updates: dict[Site, _Updates] = {}

    def end_part(self, *, judges_last: bool = True) -> None:
        """A test has ended, or the process. What it gathered is judged, and then forgotten."""
        self._ledger.settle()
        for updates in self._updates.values():
            self._judge_updates(updates)
        last = self._ledger.last
        if judges_last and last and self.judged + self._ledger.compared == self._judged_before:
            self._judge_last(last)
        self._begin()

    def left(self, values: Array, wanted: Array, trail: Trail | None, site: Site) -> None:
        if trail and trail.error:
            self.last_left = trail
        if values.dtype.kind == "c":
            values, wanted = (np.stack([each.real, each.imag]) for each in (values, wanted))
        if values.dtype.kind == "b":
            values, wanted = values.astype("f4"), wanted.astype("f4")
            if values.size < FEW or (values != wanted).mean() <= self._tolerance:
                return
        if values.dtype.kind != "f":
            values, wanted = values.astype("f8"), wanted.astype("f8")
        self.judged += trail is not None
        self.on_output(wanted)
        is_finite = np.isfinite(values) & np.isfinite(wanted)
        if not is_finite.all():
            if self._not_finite(values, wanted, trail, site):
                return
            values, wanted = (np.where(is_finite, each, 0) for each in (values, wanted))
        if trail is None or trail.is_noise:
            return
        found = self._distance(values, wanted, trail, site)
        if found.error <= self._tolerance:
            self.worst = max(self.worst, found.error)
        else:
            self._inaccurate(
                f"a value that the program reads {found.text}", found.error, trail, site
            )

    def _distance(self, values: Array, wanted: Array, trail: Trail, site: Site) -> Distance:
        if trail.measure.has_mask:
            is_open = (values > MASKED) | (wanted > MASKED)
            values, wanted = (np.where(is_open, each, 0) for each in (values, wanted))
        size = _root_mean_square(wanted)
        gap = _root_mean_square(values - wanted)
        if trail.is_difference and size < gap / 2:
            return Distance(0.0, "")
        if values.size < FEW:
            # A loss may fall to nothing, and one value of many may happen to lie near zero.
            size = self._sizes[site] = max(size, self._sizes.get(site, 0))
            error = gap / (size or 1) / trail.slack
            if trail.size > values.size and trail.error <= self._tolerance:
                error = min(error, gap / (trail.magnitude or 1))
            return Distance(error, f"is {percent(error)} from float32")
        self._looks[site] += 1
        is_seen = self._looks[site] > _CLOSE_LOOKS or values.size > _MOST_LOOKED_AT
        if not gap or (is_seen and gap <= self._tolerance * size):
            return Distance(gap / (size or 1), "")
        return distance(values, wanted, self._tolerance)

    def _not_finite(self, values: Array, wanted: Array, trail: Trail | None, site: Site) -> bool:
        """Report a NaN even if the twin has it: a constant may be rounded before we see it."""
        is_mask = wanted <= (MASKED if trail and trail.measure.has_mask else SURELY_MASKED)
        is_bad = ~np.isfinite(values) & (values != wanted) & ~((values < 0) & is_mask)
        broke = trail and trail.broke
        if broke and broke.cause.how in (How.OVERFLOWS, How.HAS_NO_TWIN):
            is_bad |= (values == math.inf) | (
                (values == -math.inf) & (wanted == values) & (broke.cause.how is How.OVERFLOWS)
            )
        if not is_bad.any():
            return False
        kind = "NaN" if np.isnan(values).any() else "infinite"
        text = f"a value that the program reads is {kind}"
        text += f" in {int(is_bad.sum()):,} of {values.size:,} places" * (values.size > 1)
        self._broken(text, trail, site, in_twin=not np.isfinite(wanted[is_bad]).any())
        return True

    def _broken(self, text: str, trail: Trail | None, site: Site, in_twin: bool) -> None:
        ledger = self._ledger
        if (
            trail is None
            or trail.broke is None
            or (in_twin and trail.broke.cause.how is How.IS_GIVEN_NAN)
        ):
            # With a twin for everything, a NaN that nothing made is the program's own data.
            if ledger.untwinned or not in_twin:
                self._fault("non-finite", f"{text}, from code that has no twin", site)
            return
        made = trail.broke.cause
        if made.is_backward and ledger.scales_loss:
            return
        cause, words = trail.broke.explained()
        if in_twin and made.how in (How.MAKES_NAN, How.BRINGS_INFINITY):
            words += ". The float32 twin has it too, but it shares the constants of this run"
        self._fault("non-finite", text, site, cause, words)

    def _inaccurate(self, text: str, error: float | None, trail: Trail, site: Site) -> None:
        cause = trail.cause
        if cause and cause.is_backward and cause.how is How.OVERFLOWS and self._ledger.scales_loss:
            return
        if cause and cause.how is How.ROUNDS:  # Rounding all over a model is one fault.
            cause = self._rounded.setdefault(site, cause)
        hidden = ", and a later operation hides it" * bool(cause and cause.how is How.OVERFLOWS)
        self._fault("inaccurate", text, site, cause, f"{cause}{hidden}", error)

    def chose(self, scores: Array, wanted: Array, count: int, trail: Trail, site: Site) -> None:
        self.judged += 1
        self.on_output(wanted)
        if trail.is_excused:
            return
        if (np.isnan(scores) | ((scores == math.inf) & (wanted != scores))).any():
            in_twin = bool(np.isnan(wanted).any())
            self._broken("a choice is made among scores that are not finite", trail, site, in_twin)
            return
        found, cause = rankings.judge(scores, wanted, count), trail.cause
        choices, wrong = self._choices.get(site, (0, 0))
        choices, wrong = self._choices[site] = choices + found.choices, wrong + found.wrong
        is_off = found.error > self._tolerance
        if found.is_costly:
            self._inaccurate(
                "a choice is not float32's, by more than a near tie", found.error, trail, site
            )
        elif is_off and choices >= FEW and wrong > max(1, _MANY_WRONG * choices):
            self._inaccurate(
                f"{wrong} of {choices} choices are not float32's", found.error, trail, site
            )
        elif is_off and cause and cause.how is How.OVERFLOWS:
            text = f"the scores of a choice are {percent(found.error)} from float32"
            self._inaccurate(text, found.error, trail, site)

    def updated(self, moved: Array, wanted: Array, cause: Cause | None, site: Site) -> None:
        self.judged += 1
        sums, moved, wanted = (
            self._updates.setdefault(site, _Updates(site)),
            moved.astype("f8"),
            wanted.astype("f8"),
        )
        if np.isfinite(moved).all() and np.isfinite(wanted).all():
            sums.shared += float(moved @ wanted)
            sums.wanted += float(wanted @ wanted)
            sums.moved += float(moved @ moved)
            sums.cause = cause or sums.cause

    def _judge_updates(self, sums: _Updates) -> None:
        if not sums.wanted:
            return
        kept, length = sums.shared / sums.wanted, math.sqrt(sums.moved / sums.wanted)
        gap = math.sqrt(max(length**2 - 2 * kept + 1, 0))
        if sums.cause and sums.cause.how is How.UNDERFLOWS and gap > 2 * self._tolerance:
            text, error = f"the updates are {percent(gap)} from float32's", gap
        elif kept < _LEAST_KEPT:
            text, error = f"the weights get {percent(max(kept, 0))} of float32's updates", 1 - kept
        elif length > _MOST_ADDED:
            text, error = f"the updates are {magnitude(length)} times float32's", length - 1
        else:
            return
        if error > self._tolerance:
            self._fault("inaccurate", text, sums.site, sums.cause, error=error)

    def _judge_last(self, trail: Trail) -> None:
        """The program read nothing, as a test that only checks a shape."""
        self.judged += 1
        measure, error = trail.measure, trail.error / trail.slack
        if measure.has_nan or measure.is_unlike_twin:
            text = "the last value that was computed is not finite"
            self._broken(text, trail, trail.site, in_twin=not measure.is_unlike_twin)
        elif error > self._tolerance and not trail.is_learnt:
            text = f"the last value that was computed is {percent(error)} from float32"
            self._inaccurate(text, error, trail, trail.site)
        elif not trail.is_learnt:
            self.worst = max(self.worst, error)

    def learns_from(self, loss: Trail, site: Site) -> None:
        made = loss.broke and loss.broke.cause
        is_the_scaling = made and self._ledger.scales_loss and made.site == loss.site
        if made and not (made.is_backward or is_the_scaling):
            self._broken("the loss is not finite", loss, site, not loss.measure.is_unlike_twin)

    def would_raise(self, cause: Cause, error: Exception) -> None:
        self._fault("raises", describe(error), cause.site)

    def raised(self, error: BaseException) -> None:
        """Nothing caught an exception."""
        if not clashes.is_about_precision(error, self._ledger):
            return
        at, found = origin_of(error), clashes.cause_of(error, self._ledger)
        site = Site((SourceLine(at.path, at.line), *at.callers) if at else ())
        self._fault("raises", describe(error), site, *found or ())

    @property
    def dtype(self) -> str:
        """Return the half type that the run is judged in."""
        counts = self._ledger.results
        return self._ledger.forecast or max(HALVES, key=lambda each: counts[each])

    def _fault(
        self,
        verdict: Verdict,
        symptom: str,
        site: Site,
        cause: Cause | None = None,
        words: str = "",
        error: float | None = None,
    ) -> None:
        shown_at = (
            Origin(*site.frames[0], module=site.module, callers=site.frames[1:])
            if site.frames
            else None
        )
        origin = (cause and cause.origin()) or shown_at
        last = self._ledger.last
        dtypes = (each.dtype for each in (cause, last) if each and each.dtype in HALVES)
        dtype = self._ledger.forecast or next(dtypes, self.dtype)
        words = (words or str(cause)) if cause else ""
        result = Result(
            "", dtype, None, verdict, "; ".join(filter(None, (symptom, words))), error, origin
        )
        self._on_fault(replace(result, explanation=words, surfaced=shown_at))


def _root_mean_square(values: Array) -> float:
    flat = values.reshape(-1).astype("f8")
    return math.sqrt(float(flat @ flat) / flat.size)
