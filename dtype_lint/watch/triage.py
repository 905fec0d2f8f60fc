"""Decide from the course of the run which steps that are not finite are faults.

A loss scaler skips steps in a healthy run. So a skip with a finite loss counts only once the
scale has fallen to 1, or the skips go on.
"""

from collections.abc import Callable
from dataclasses import replace

from dtype_lint.model.watching import PRECISION_FAULTS, Fault
from dtype_lint.watch import diagnosis
from dtype_lint.watch.diagnosis import Saver, Symptom
from dtype_lint.watch.replays import Replay
from dtype_lint.watch.session import Session

_SUSPECT_SKIPS, _SUSPECT_FIRST_SKIPS = 3, 8
_LONGEST_ORDINARY_STREAK = 32  # Halving at each, any loss scale has fallen below 1 by then.
_SKIPS_KEPT_AFRESH = (8, 16, 32)  # The first of a streak may have been ordinary.
_BAD_LOSSES_IN_A_ROW, _BAD_BATCHES_IN_A_ROW = 3, 11
_MOST_LIVE_LOOKS = 8

LiveJudge = Callable[[Symptom], Fault | None]  # It compares with float32, and replays nothing.


class Triage:
    def __init__(
        self,
        session: Session,
        explain: Callable[[Fault], Fault] = lambda fault: fault,
        save: Saver | None = None,
    ) -> None:
        self._session, self._explain, self._save = session, explain, save
        self._kept: dict[str, int] = {}  # The step at which each kind that is kept began.
        self._began = self._streak = self._looks = 0
        self._has_applied = self._has_bad_loss = self._is_reported = False
        self._standing: Fault | None = None
        self.wants_live_look = False

    @property
    def is_in_a_streak(self) -> bool:
        return self._streak > 0

    def good_step(self, scale: float | None = None) -> None:
        is_ordinary = self._streak and not self._has_bad_loss and (scale is None or scale >= 1)
        if is_ordinary and not self._is_reported and self._kept.get("skips") == self._began:
            self._session.withdraw(self._topic)
            del self._kept["skips"]
        self._streak, self._has_applied, self.wants_live_look = 0, True, False

    def may_keep(self, symptom: Symptom) -> bool:
        """Tell, before `bad_step`, whether that may need the whole model."""
        streak = self._streak + 1
        is_new = not self._streak or not (self._has_bad_loss or symptom.loss_is_finite)
        return self._is_suspect(symptom, streak) and (is_new or not self._is_kept(streak))

    def bad_step(
        self,
        symptom: Symptom,
        replay: Replay,
        live: LiveJudge | None = None,
        step: int | None = None,
    ) -> None:
        """A symptom that is neither `skipped` nor `is_harmless` has spoilt the weights."""
        session = self._session
        if not self._streak or not (self._has_bad_loss or symptom.loss_is_finite):
            self._began = session.step if step is None else step
            self._streak, self._standing, self._is_reported = 0, None, False
            self._has_bad_loss = not symptom.loss_is_finite
        self._streak += 1
        is_stuck = symptom.skipped and self._streak > _LONGEST_ORDINARY_STREAK
        trend = session.history.trend() if symptom.trend.last is None else symptom.trend
        symptom = symptom._replace(is_stuck=is_stuck, trend=trend)
        if not self._is_suspect(symptom, self._streak):
            return
        spoils = not (symptom.skipped or symptom.is_harmless)
        if not self._is_reported:
            self._keep(symptom, replay, spoils)
        self._looks += live is not None
        self.wants_live_look = self._looks < _MOST_LIVE_LOOKS
        found = live(symptom) if live and (spoils or self._looks <= _MOST_LIVE_LOOKS) else None
        if found and found.reproduced and found.origin and found.verdict in PRECISION_FAULTS:
            self._report(found, decides=True)
        elif spoils or not self._is_reported:
            self._standing = replace(found, reproduced=False) if found else self._standing
            self._weigh(symptom, replay, spoils)

    def spoilt(self, fault: Fault) -> None:
        """The weights are not finite. If a bad step has just gone by, that one did it."""
        if self._streak and self._standing:
            self._report(self._standing, decides=True)
        else:
            self._session.report("weights", self._explain(fault))

    @property
    def _topic(self) -> tuple[int, int]:
        return id(self), self._began

    def _is_suspect(self, symptom: Symptom, streak: int) -> bool:
        if not (symptom.skipped and symptom.loss_is_finite):
            return True
        longest = _SUSPECT_SKIPS if self._has_applied else _SUSPECT_FIRST_SKIPS
        return streak >= longest or (symptom.scale is not None and symptom.scale <= 1)

    def _is_kept(self, streak: int) -> bool:
        is_stale = not self._has_bad_loss and streak in _SKIPS_KEPT_AFRESH
        return self._session.is_suspected(self._topic) and not is_stale

    def _keep(self, symptom: Symptom, replay: Replay, spoils: bool) -> None:
        """Keep the first of each kind, so that a bad batch does not hide a later overflow."""
        if self._is_kept(self._streak):
            return
        kind = "skips" if symptom.loss_is_finite else "data" if replay.bad_input() else "loss"
        kind = "spoils" if spoils else kind
        if self._kept.setdefault(kind, self._began) != self._began:
            return
        began, kept = self._began, replay.kept()
        self._session.suspect(
            self._topic, began, lambda so_far: self._examine(kept, symptom, began, so_far)
        )

    def _weigh(self, symptom: Symptom, replay: Replay, spoils: bool) -> None:
        """Nothing has compared it with float32 yet, or float32 seems to fail too."""
        session = self._session
        fault = self._standing = self._standing or diagnosis.unconfirmed(replay, symptom)
        if fault is None or (symptom.may_be_ordinary and not spoils):
            return
        is_elsewhere = fault.verdict not in PRECISION_FAULTS
        longest = _BAD_BATCHES_IN_A_ROW if is_elsewhere else _BAD_LOSSES_IN_A_ROW
        has_diverged = symptom.trend.divergence(None) is not None
        if symptom.is_harmless and (
            symptom.may_be_a_metric or self._streak < _BAD_BATCHES_IN_A_ROW
        ):
            session.warn("dropped", f"{symptom.text}, though the update is finite", self._began)
        elif spoils or has_diverged or symptom.loss_is_finite or self._streak >= longest:
            self._report(fault, decides=spoils or has_diverged)
        elif is_elsewhere and symptom.by_script:  # Dropping a bad batch is the script's remedy.
            session.warn("dropped", f"the script skips this step: {fault.reason}", self._began)
        elif session.is_suspected(self._topic):
            session.note_fault(self._topic, self._explain(fault), self._began)

    def _report(self, fault: Fault, *, decides: bool) -> None:
        self._is_reported, self.wants_live_look = True, self.wants_live_look and not decides
        self._kept["reported"] = self._began
        self._session.report(self._topic, self._explain(fault), self._began, decides=decides)

    def _examine(
        self, replay: Replay, symptom: Symptom, began: int, so_far: Fault | None
    ) -> Fault | None:
        fault = so_far
        if not (so_far and so_far.reproduced):
            is_last = began == self._began and self._streak > _LONGEST_ORDINARY_STREAK
            symptom = symptom._replace(is_stuck=symptom.skipped and is_last)
            fault = diagnosis.non_finite(self._session, replay, symptom)
            was_reported = self._kept.get("reported") == began
            if so_far and was_reported and not (fault and fault.reproduced):
                fault = fault if fault and fault.verdict == so_far.verdict else so_far
            is_remedied = (symptom.is_harmless or symptom.by_script) and not was_reported
            is_doubtful = symptom.is_harmless and fault and not fault.reproduced
            if fault and is_remedied and (fault.verdict not in PRECISION_FAULTS or is_doubtful):
                self._session.warn("dropped", f"the script goes on: {fault.reason}", began)
                return None
            if fault and fault.reproduced and fault.verdict in PRECISION_FAULTS:
                self._session.take_back("dropped", began)  # It rested on a rougher comparison.
            fault = fault and self._explain(fault)
        return self._save(replace(fault, step=began), replay) if fault and self._save else fault
