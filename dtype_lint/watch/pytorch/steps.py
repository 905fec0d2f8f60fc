"""Check each step just before its update, and notice the steps that the script drops itself."""

import functools
import math
import weakref
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch

from dtype_lint.model.halves import half_share
from dtype_lint.model.watching import PRECISION_FAULTS, Fault
from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.failures import describe
from dtype_lint.runtime.twins.pytorch.plans import HALVES
from dtype_lint.watch import diagnosis, stalls
from dtype_lint.watch.diagnosis import Symptom
from dtype_lint.watch.pytorch import caching, graphs, sharding
from dtype_lint.watch.pytorch.aftermath import Aftermath
from dtype_lint.watch.pytorch.live import LiveStep
from dtype_lint.watch.pytorch.peaks import Peaks
from dtype_lint.watch.pytorch.readings import Reading, losses_of, norm, numbers, read
from dtype_lint.watch.pytorch.replay import Pass, TorchReplay, all_finite
from dtype_lint.watch.pytorch.scaling import Scaling
from dtype_lint.watch.pytorch.tape import MOST_HELD_BYTES, Call, Tape
from dtype_lint.watch.pytorch.updates import KEEP_FLOAT32, Updates, is_plain_optimizer
from dtype_lint.watch.session import Session
from dtype_lint.watch.sites import origin_at, script_line
from dtype_lint.watch.triage import LiveJudge, Triage

_MOST_PASSES = 256
_OVERDUE_PASSES = 24  # More than a script's own loss scale needs to come down.
_USE_A_SCALER = "Scale the loss with `torch.amp.GradScaler`, or use bfloat16."


class Steps:
    def __init__(self, session: Session) -> None:
        self._session, self._guard = session, session.guard
        self.tape, self.scaling = Tape(session), Scaling(session)
        self.updates, self.peaks = Updates(session), Peaks(session)
        self.aftermath = Aftermath(session, self.updates)
        self.live: LiveStep | None = None
        self.inside = False  # In a call that is on the tape whole, or in a backward pass.
        self.is_compiled = False  # Twins would make it run uncompiled, with other results.
        self.optimizers_made = self.checks = 0
        self._triage = Triage(session, self.scaling.explain, self._saved)
        self._strikes = stalls.Strikes(session)
        self._passes: list[Pass] = []  # Since the last update. Several optimizers share them.
        self._passes_are_used = False
        self._waiting = self._usual_passes = 0  # For an update: now, and the most so far.
        self._refused: Pass | None = None  # A loss that the script has seen not to be finite.
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._sharded: list[weakref.ref[Any]] = []
        self._ranks_can_agree = True
        self._half: str | None = None
        self._undecided: tuple[Symptom, TorchReplay, Fault | None] | None = None
        self._updated_finitely = self._audits_live = False

    @property
    def has_optimizer(self) -> bool:
        return self.optimizers_made > 0

    def note_sharded(self, module: Any) -> None:
        if all(each() is not module for each in self._sharded):
            self._sharded = [*(each for each in self._sharded if each()), weakref.ref(module)]

    def before_forward(self) -> None:
        """A module is called with gradients. The script may have dropped the step before."""
        if self.tape.refused:
            refused, self.tape.refused = self.tape.refused, None
            self._dropped([Pass(*refused, None)], None)
        elif not self.tape.awaits_backward:
            self._check_unused_pass()
            if self._waiting == self._usual_passes + _OVERDUE_PASSES and self._usual_passes:
                self._follow_next_step(True)

    def note_backward(self, taped: Pass, loss: Any) -> None:
        if taped.is_functional:
            self._check_unused_pass()
        if not self._session.steps or (stalls.is_audit(self._session.steps) and not self._half):
            self._survey(loss)
        # A gradient that only goes into a loss is no step of its own.
        is_inner = self._passes and self._passes[-1].is_functional and not taped.is_functional
        if self._passes_are_used or is_inner:
            self._passes, self._passes_are_used, self._waiting = [], False, 0
        held = sum(each.held_bytes for each in self._passes)
        if len(self._passes) >= _MOST_PASSES or (held > MOST_HELD_BYTES and self._passes[1:]):
            del self._passes[1 if not self._passes[0].loss.isfinite().all() else 0]
        self._passes.append(taped)
        self._waiting += 1
        self._refused = self.tape.refused and Pass(*self.tape.refused, taped.line)
        self.tape.misses_ops |= taped.result is None and not taped.is_functional
        self.tape.after_backward()

    def _survey(self, loss: Any) -> None:
        found = graphs.survey(loss)
        self._half, self.is_compiled = (
            self._half or found.half,
            self.is_compiled or found.is_compiled,
        )
        self._session.half_share = self._session.half_share or half_share(found.work)

    def after_backward(self, leaves: list[Any]) -> None:
        if not self.has_optimizer:  # The script updates the weights, and may scale the loss too.
            self._check(None, leaves, skipped=False)
            with self._guard:
                self._end_step()
        elif self.live and self._waiting > self._usual_passes + _OVERDUE_PASSES:
            with self._guard:
                self._judge_overdue(self.live)

    def _judge_overdue(self, live: LiveStep) -> None:
        session, last = self._session, self._passes[-1]
        symptom = Symptom(None, self._half_in_use([]), True, by_script=True, is_stuck=True)
        fault = live.judge([], last.line, symptom) if live.has_bad_gradient else None
        self._follow_next_step(False)
        if fault:
            session.report("overdue", fault, session.steps)
        elif live.has_bad_gradient:
            session.blind = f"after step {session.step}, gradients overflow and no update is made"

    def before_update(self, optimizer: Any, *, skipped: bool = False) -> None:
        self.checks += 1
        self._usual_passes = max(self._usual_passes, min(self._waiting, len(self._passes)))
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        self._check(optimizer, weights, skipped=skipped)

    def _check(self, optimizer: Any, all_weights: list[Any], *, skipped: bool) -> None:
        session, reading, symptom, wants_model = self._session, None, None, False
        self._updated_finitely, passes = False, self._passes
        with self._guard:
            if session.active:
                weights = [each for each in all_weights if each.grad is not None]
                reading = self._read(optimizer, weights, skipped)
                passes, symptom = self._symptom(all_weights, reading)
                wants_model = session.judging and bool(symptom and self._triage.may_keep(symptom))
        with self._guard, self._gathered(wants_model) as whole, self._guard:
            if reading is not None and session.judging:
                replay = TorchReplay(passes, self.weights(all_weights), whole)
                if symptom:
                    self._bad_step(optimizer, all_weights, symptom, replay)
                else:
                    self._triage.good_step(reading.scale)
                self._conclude(optimizer, weights, reading, replay)

    def _gathered(self, is_wanted: bool) -> Any:
        """Every rank must come here at every step, even one whose watcher has switched off."""
        roots = [root for each in self._sharded if (root := each()) is not None]
        if roots and self._ranks_can_agree:
            try:
                if (shards := sharding.Shards(roots)).any_rank(is_wanted):
                    return shards.gathered()
            except (RuntimeError, ValueError, AttributeError):  # It is the same on every rank.
                self._ranks_can_agree = False
        return nullcontext(None if roots else {})

    def _read(self, optimizer: Any, weights: Sequence[Any], skipped: bool) -> Reading:
        session = self._session
        self.aftermath.check_outputs()
        if not session.steps:
            self._note_place(weights)
        session.begin_update(id(optimizer))
        if optimizer is not None:
            self._optimizers.add(optimizer)
        self._passes_are_used = True
        if not session.used_half and (session.steps < 3 or stalls.is_audit(session.step)):
            session.used_half = self._half_in_use(weights) is not None
        reading = read(self._passes, weights, optimizer, self.scaling.stepping, skipped)
        if self._refused and reading.losses and not any(reading.losses):
            reading = reading._replace(losses=losses_of([self._refused]))  # A zero took its place.
        else:
            self._refused = None
        session.log(reading.loss, reading.scale, reading.skipped, self.peaks.take())
        return reading

    def _note_place(self, weights: Sequence[Any]) -> None:
        session = self._session
        session.device = weights[0].device.type if weights else None
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            session.rank = torch.distributed.get_rank()
            session.world = torch.distributed.get_world_size()

    def _symptom(
        self, weights: Sequence[Any], reading: Reading
    ) -> tuple[list[Pass], Symptom | None]:
        if reading.finite:
            return self._passes, None
        symptom = Symptom(reading.loss, self._half_in_use(weights), reading.skipped, reading.scale)
        if self._refused:
            return [self._refused], symptom._replace(skipped=True, by_script=True)
        pairs = zip(self._passes, reading.losses, strict=True)
        broken = [taped for taped, loss in pairs if not math.isfinite(loss)]
        return broken[:1] or self._passes, symptom._replace(is_harmless=reading.gradients_finite)

    def _bad_step(
        self, optimizer: Any, weights: Sequence[Any], symptom: Symptom, replay: TorchReplay
    ) -> None:
        is_new = not (symptom.skipped and symptom.loss_is_finite)
        if is_new and (spoilt := self._spoilt_earlier(weights)):
            self._triage.spoilt(spoilt)
            return
        live = self._live_judge(replay)
        if symptom.skipped or symptom.is_harmless or is_plain_optimizer(optimizer):
            self._triage.bad_step(symptom, replay, live)
        else:  # It may refuse such gradients itself, which only its update will show.
            symptom = symptom._replace(trend=self._session.history.trend())
            seen = live(symptom._replace(skipped=True)) if live else None
            self._undecided = symptom, replay.kept(), seen

    def _live_judge(self, replay: TorchReplay) -> LiveJudge | None:
        losses = [each.loss for each in replay.passes]
        return functools.partial(self.live.judge, losses, replay.line) if self.live else None

    def _is_faint(self, weights: Sequence[Any]) -> bool:
        """Tell whether the gradients are small enough to have underflowed."""
        scaling = self.scaling
        if not weights or self._half_in_use(weights) != "float16" or scaling.clip:
            return False
        unscaled = scaling.stepping is not None and not scaling.gradients_are_scaled
        scale = scaling.stepping.get_scale() if unscaled else 1.0
        peaks = numbers([norm([each.grad], math.inf) for each in weights])
        sizes = [each.numel() for each in weights]
        return stalls.are_faint([peak * scale for peak in peaks], sizes)

    def _half_in_use(self, weights: Sequence[Any]) -> str | None:
        calls = [call for each in self._passes[-1:] for call in each.calls()]
        dtypes = [dtype for call in calls for _, dtype in call.autocast]
        dtypes += [each.dtype for each in weights] + [each.loss.dtype for each in self._passes]
        dtypes += [sharding.compute_dtype(root) for each in self._sharded if (root := each())]
        modules = (call.function for call in calls if isinstance(call.function, torch.nn.Module))
        dtypes += [weight.dtype for each in modules for weight in each.parameters()]
        return self._half or next((dtype_name(each) for each in dtypes if each in HALVES), None)

    def _spoilt_earlier(self, weights: Sequence[Any]) -> Fault | None:
        if not math.isnan(norm([each.detach() for each in weights], math.inf)) and not any(
            sharding.local(each).isposinf().any() for each in weights
        ):
            return None
        if not self._session.step:
            half = next((dtype_name(w.dtype) for w in weights if w.dtype in HALVES), None)
            line = self.updates.cast_of(weights[0]) or script_line()
            reason = f"a {half or 'float32'} weight is not finite before the first update."
            return Fault(
                "non-finite" if half else "not-precision", reason, 0, origin_at(line), half
            )
        dtype = self._half_in_use(weights) if not self.has_optimizer else None
        reason = "a weight is not finite: the previous update made it so"
        if dtype and self._session.skipped:
            reason += ", from a gradient that overflowed and was not skipped."
            return Fault("non-finite", reason, 0, origin_at(script_line()), dtype)
        reason += ", from finite gradients."
        return Fault("not-precision", reason, 0, origin_at(script_line(), "update"))

    def weights(self, more: Sequence[Any] = ()) -> list[Any]:
        groups = (group for each in self._optimizers for group in each.param_groups)
        return [*more, *(weight for group in groups for weight in group["params"])]

    def _saved(self, fault: Fault, replay: TorchReplay) -> Fault:
        folder = self._session.settings.save_to
        if not folder or not fault.reproduced or fault.verdict not in PRECISION_FAULTS:
            return fault
        if fault.rule or not fault.dtype:  # A fault of the loop, which no patch to the model cures.
            return fault
        from dtype_lint.watch.pytorch.saving import save

        try:
            return replace(fault, saved=save(replay, folder, self._session, fault))
        except Exception as error:
            self._session.warn("saving", f"the step was not saved: {describe(error)}", fault.step)
            return fault

    def _conclude(
        self, optimizer: Any, weights: Sequence[Any], reading: Reading, replay: TorchReplay
    ) -> None:
        session, scaling = self._session, self.scaling
        session.note_loss(reading.loss)
        if optimizer is not None and scaling.stepping is None and scaling.gradients_are_scaled:
            scaling.note_plain_step(script_line())
        audited, self._audits_live = self.live if self._audits_live else None, False
        if optimizer is not None and reading.finite and session.judging:
            self._updated_finitely = True
            if audited and (error := audited.gradient_error()) is not None:
                fault = stalls.underflowed(error, reading.scale, replay.line, _USE_A_SCALER)
                self._strikes.note("underflow", fault if error > stalls.LOST_GRADIENTS else None)
            rate_is_typical = self.updates.rate_is_typical(optimizer)
            if stalls.is_audit(session.step):
                self._audit(optimizer, weights, reading, replay)
                if rate_is_typical and any(each.dtype in HALVES for each in weights):
                    self.updates.before(optimizer)
        self._follow_next_step(self._triage.wants_live_look or self._audits_live)

    def _audit(
        self, optimizer: Any, weights: Sequence[Any], reading: Reading, replay: TorchReplay
    ) -> None:
        self.aftermath.check_running_state()
        clipped = self.scaling.judge_clip(optimizer, weights, reading.scale or 1.0)
        self._strikes.note(("gradients", id(optimizer)), clipped or caching.stale_copies(weights))
        if not self._is_faint(weights):
            self._strikes.note("underflow", None)
        elif self.is_compiled:
            unsure = Fault("stalled", "", rule="MXP502", reproduced=False)
            examine = functools.partial(
                stalls.underflow, self._session, scale=reading.scale, fix=_USE_A_SCALER
            )
            self._strikes.note("underflow", unsure, lambda: examine(replay.kept()))
        else:
            self._audits_live = True

    def _follow_next_step(self, is_wanted: bool) -> None:
        if self.live:
            self.live.twins.close()
        is_possible = self._session.judging and not self.is_compiled
        self.live = LiveStep(self._session) if is_wanted and is_possible else None
        self.tape.live = self.live

    def after_update(self, optimizer: Any) -> None:
        session = self._session
        with self._guard:
            if session.judging and (self._updated_finitely or self._undecided):
                weights = [each for group in optimizer.param_groups for each in group["params"]]
                if self._undecided:
                    self._decide(weights, *self._undecided)
                else:
                    self._check_update(optimizer, weights)
            self._end_step()

    def _decide(
        self, weights: list[Any], symptom: Symptom, replay: TorchReplay, seen: Fault | None
    ) -> None:
        self._undecided = None
        symptom = symptom._replace(skipped=all_finite([each.detach() for each in weights]))
        self._triage.bad_step(symptom, replay, (lambda _: seen) if seen else None)
        self._follow_next_step(self._triage.wants_live_look)

    def _check_update(self, optimizer: Any, weights: list[Any]) -> None:
        self._updated_finitely = False
        narrow = [each for each in weights if each.dtype == torch.float16]
        if narrow and not math.isfinite(norm([each.data for each in narrow], math.inf)):
            self._session.report("weights", self.updates.spoilt(optimizer, narrow[0]))
        elif self.updates.auditing:
            self._strikes.note(("updates", id(optimizer)), self.updates.rounded_away(optimizer))

    def _end_step(self) -> None:
        self._passes_are_used, self._refused = True, None
        self.tape.after_update(max(len(self._optimizers), 1))
        self.peaks.wanted = self._session.active and self._session.wants_peaks
        if self.tape.misses_ops and self._session.active and not self.inside:
            self.tape.listen()

    def raised(self, where: Call | Pass, error: Exception) -> None:
        if self._session.judging and not self._sharded:
            with self._guard:
                was_listening = self.tape.pause()
                taped = where if isinstance(where, Pass) else Pass.up_to(where)
                keep = functools.partial(
                    TorchReplay([taped], self.weights(), {}).kept, copies=False
                )
                diagnosis.suspect_exception(self._session, error, keep, self._saved)
                if was_listening:
                    self.tape.listen()

    def scaler_refused(self, optimizer: Any, error: Exception) -> None:
        with self._guard:
            weights = [each for group in optimizer.param_groups for each in group["params"]]
            if narrow := [each for each in weights if each.dtype == torch.float16]:
                origin = origin_at(self.updates.cast_of(narrow[0]) or script_line())
                reason = f"{describe(error)} A scaler needs float32 weights."
                fault = Fault("raises", reason, 0, origin, "float16", "MXP503", KEEP_FLOAT32)
                self._session.note_exception(error, fault)

    def before_clearing(self, weights: Iterable[Any]) -> None:
        """Gradients that no update has used are about to go. With one optimizer, that is a skip."""
        is_alone = self.optimizers_made == 1 or len(self._optimizers) == 1 < self._session.steps
        if self._passes_are_used or not self._passes or self._sharded or not is_alone:
            return
        if not all_finite([each.grad for each in weights if each.grad is not None]):
            scaler, self._passes_are_used = self.scaling.scaler, True
            self._dropped(self._passes, scaler and scaler.get_scale())

    def _check_unused_pass(self) -> None:
        """An update is due, and has not come. A loop with its own weights skips in this way."""
        is_due = not self._passes_are_used and 0 < self._usual_passes <= self._waiting
        if is_due and not math.isfinite(
            sum(losses_of(last := self._passes[-self._usual_passes :]))
        ):
            self._passes_are_used = True
            self._dropped(last, None)

    def _dropped(self, passes: Sequence[Pass], scale: float | None) -> None:
        session, weights, losses = self._session, self.weights(), losses_of(passes)
        loss = sum(losses) / len(losses)
        session.log_dropped(loss, scale)
        if session.judging:
            symptom = Symptom(loss, self._half_in_use(weights), True, scale, by_script=True)
            replay = TorchReplay(passes, weights, None if self._sharded else {})
            self._triage.bad_step(symptom, replay, self._live_judge(replay))
        self._follow_next_step(self._triage.wants_live_look)

    def forget(self) -> None:
        """Let go of the script's objects. Torch's own tables keep some of our hooks for ever."""
        self.tape.forget()
        self.aftermath = Aftermath(self._session, self.updates)
        self._passes, self._refused, self._undecided, self.live = [], None, None, None

    def last_look(self) -> None:
        """A script may check its loss itself, and leave before `backward` or the update."""
        session, weights = self._session, self.weights()
        self.tape.pause()
        passes = [] if self._passes_are_used else self._passes[-max(self._usual_passes, 1) :]
        if unused := self.tape.refused or (None if passes else self.tape.last_scalar):
            passes = [Pass(*unused, None)]
        if passes and not session.steps:
            session.blind = session.blind or "gradients were computed, but no optimizer took a step"
        if passes and (session.steps or self.has_optimizer):
            self._look_at_unfinished(passes, weights)
        self._follow_next_step(False)
        if session.steps and session.judging:
            self.aftermath.check_outputs()
            self.aftermath.check_running_state()
        has_nan = weights and math.isnan(norm([each.detach() for each in weights], math.inf))
        if has_nan and session.judging and (spoilt := self._spoilt_earlier(weights)):
            self._triage.spoilt(spoilt)

    def _look_at_unfinished(self, passes: Sequence[Pass], weights: Sequence[Any]) -> None:
        session, loss = self._session, sum(losses_of(passes))
        gradients = [each.grad for each in weights if each.grad is not None]
        if math.isfinite(loss) and (self.scaling.scaler or all_finite(gradients)):
            return
        if not math.isfinite(loss) and (self._triage.is_in_a_streak or passes[0].line):
            self._dropped(passes, None)
            return
        # It may be no loss at all, but a figure for the log. Only a replay can tell.
        replay = TorchReplay(passes, weights, None if self._sharded else {}).kept(copies=False)
        symptom = Symptom(loss, self._half_in_use(weights), trend=session.history.trend())

        def examine(_: object) -> Fault | None:
            fault = diagnosis.non_finite(session, replay, symptom)
            if fault and fault.reproduced:
                return self._saved(replace(fault, step=session.steps), replay)
            session.blind = session.blind or f"it ended at a step at which {symptom.text}"
            return None

        session.suspect("last", session.steps, examine)
