"""The watcher of one process: it counts steps, keeps what went wrong, and writes the record.

A replay calls the user's Python again, so a step that needs one is kept as a suspicion, and
examined when the run ends or is stopped.
"""

import atexit
import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dtype_lint.model.phrases import printable, shown
from dtype_lint.model.watching import PRECISION_FAULTS, Fault, Point, Record
from dtype_lint.runtime.failures import NAMES_HALF, describe, origin_of
from dtype_lint.runtime.patches import Patches
from dtype_lint.watch import deadline, records, stopping
from dtype_lint.watch.history import History

_SECONDS_BETWEEN_RECORDS = 2.0
_SECONDS_TO_BEGIN_A_REPLAY, _SECONDS_TO_END_IT = 10.0, 900.0
_MOST_WARNINGS = 20
_FEWEST_STEPS_BETWEEN_PEAKS = 4
_A_WORKER_FAILED = ("ChildFailedError", "CalledProcessError", "ProcessRaisedException")
_EXCEPTION = "exception"

# It is given the verdict so far, and returns the final one.
Examination = Callable[[Fault | None], Fault | None]


class Settings(NamedTuple):
    records: str | None = None
    keep_going: bool = True
    peaks: bool = False
    save_to: str | None = None
    earlier: Sequence[str] = ()  # Records of other runs, which were in the folder already.
    launcher: int | None = None  # Its process, if the run is a command and not a block.


class _Guard:
    """Inside it, a failure switches the watcher off and does not reach the user's code."""

    def __init__(self, session: "Session") -> None:
        self._session = session

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, Exception):
            self._session.switch_off(describe(error))
        return isinstance(error, Exception)


class Session:
    current: "Session | None" = None

    def __init__(self, settings: Settings) -> None:
        Session.current = self
        self.settings = settings
        self.guard = _Guard(self)
        self.patches = Patches()
        self.active = True
        self.device: str | None = None
        self.rank: int | None = None
        self.world = 1
        self.blind: str | None = None
        self.last_looks: list[Callable[[], None]] = []
        self._restart()

    def _restart(self) -> None:
        self.history = History()
        self.steps = self.skipped = 0
        self.used_half = self.stopped = False
        self.half_share: float | None = None
        self._faults: dict[Hashable, Fault] = {}  # By topic, as are the suspicions.
        self._suspicions: dict[Hashable, tuple[int, Examination]] = {}
        self._exception_id = 0
        self._is_decided = self.replaying = self._ended = False
        self._warnings: dict[Hashable, str] = {}
        self._updated: set[Hashable] = set()
        self._last_skipped = -1
        self._written = 0.0
        self._name = f"{os.getpid()}-{os.urandom(4).hex()}"

    @property
    def step(self) -> int:
        return max(self.steps - 1, 0)

    @property
    def judging(self) -> bool:
        """Once a fault has decided the run, it is only followed."""
        return self.active and not self._is_decided

    @property
    def fault(self) -> Fault | None:
        def precedence(fault: Fault) -> tuple[bool, bool, bool, int]:
            elsewhere = fault.verdict not in PRECISION_FAULTS
            return fault.fatal_only, elsewhere, not fault.reproduced, fault.step

        return min(self._faults.values(), key=precedence, default=None)

    @property
    def wants_peaks(self) -> bool:
        """Tell whether the coming step's activations belong in the plot."""
        stride = max(self.history.stride, _FEWEST_STEPS_BETWEEN_PEAKS)
        return self.settings.peaks and self.steps % stride == 0

    def begin_update(self, optimizer: Hashable, steps: int = 1) -> None:
        """Several optimizers share a step, until one of them comes round again."""
        if self.stopped:
            self._leave(again=True)
        if not self.steps and "multiprocessing.util" in sys.modules and self.settings.records:
            # Its forked children leave without running `atexit`.
            sys.modules["multiprocessing.util"].Finalize(None, self.finish, exitpriority=0)
        if optimizer in self._updated or not self._updated:
            self.steps += steps
            self._updated.clear()
        self._updated.add(optimizer)
        self.withdraw(_EXCEPTION)

    def log_dropped(self, loss: float, scale: float | None) -> None:
        """Count a step that the script skips itself, and so no optimizer shares."""
        self._updated.clear()
        self.begin_update(None)
        self._updated.clear()
        self.log(loss, scale, skipped=True)

    def log(
        self,
        loss: float | None,
        scale: float | None = None,
        skipped: bool = False,
        peak: tuple[float, str] | None = None,
    ) -> None:
        newly_skipped = skipped and self._last_skipped != self.step
        if newly_skipped:
            self._last_skipped = self.step
            self.skipped += 1
        self.history.add(Point(self.step, loss, scale, int(newly_skipped), *(peak or ())))
        if time.monotonic() - self._written > _SECONDS_BETWEEN_RECORDS:
            self.write()

    def note_loss(self, loss: float | None) -> None:
        """Call it once the step is judged. Only the first optimizer's loss is a trend."""
        if loss is not None and len(self._updated) == 1:
            self.history.note_loss(loss)

    def warn(self, topic: Hashable, text: str, step: int | None = None) -> None:
        if len(self._warnings) < _MOST_WARNINGS:
            self._warnings.setdefault(topic, f"step {self.step if step is None else step}: {text}")

    def take_back(self, topic: Hashable, step: int) -> None:
        if self._warnings.get(topic, "").startswith(f"step {step}:"):
            del self._warnings[topic]

    def suspect(self, topic: Hashable, step: int, examine: Examination) -> None:
        self._suspicions[topic] = step, examine

    def is_suspected(self, topic: Hashable) -> bool:
        return topic in self._suspicions

    def note_fault(self, topic: Hashable, fault: Fault, step: int) -> None:
        """Keep a verdict that stands unless a replay or a later step overturns it."""
        self._faults[topic] = replace(fault, step=step)
        self.write()

    def withdraw(self, topic: Hashable) -> Fault | None:
        self._suspicions.pop(topic, None)
        if fault := self._faults.pop(topic, None):
            self.write()
        return fault

    def report(
        self, topic: Hashable, fault: Fault, step: int | None = None, *, decides: bool = True
    ) -> None:
        """Print a confirmed fault, and stop the run if that was asked for."""
        step = self.step if step is None else step
        self._is_decided |= decides
        self.note_fault(topic, fault, step)
        if self._ended:
            return
        if self.settings.keep_going:
            later = topic in self._suspicions and not fault.reproduced
            more = " The step is run again for its line when the run ends, as on Ctrl-C." * later
            origin = None if later else fault.origin
            where = f" at {shown(origin.path)}:{origin.line}" if origin else ""
            say(f"step {step}: {fault.verdict}{where}: {fault.reason}{more}")
            return
        self.stopped = self._is_decided = True
        self._examine_suspicions()
        if not (self.fault and self.fault.reproduced):
            self._wait_for_other_ranks()
        self._leave(again=False)

    def _leave(self, *, again: bool) -> None:
        def ask_launcher() -> None:
            records.ask_to_stop(self.settings.records or "", self._name)

        stopping.stop(self.settings.launcher, ask_launcher, again=again)

    def _wait_for_other_ranks(self) -> None:
        """A launcher ends every rank when one exits, so let the rank at fault finish its replay."""
        start = busy = time.monotonic()
        while self.world > 1 and self.settings.records:
            seen = records.read_all(self.settings.records, self.settings.earlier)[0]
            faults = [each.fault for each in seen if each.fault and not each.replaying]
            now = time.monotonic()
            busy = now if any(each.replaying for each in seen) else busy
            is_late = now - busy > _SECONDS_TO_BEGIN_A_REPLAY or now - start > _SECONDS_TO_END_IT
            if is_late or len(faults) == len(seen) or any(each.reproduced for each in faults):
                return
            time.sleep(0.1)

    def _examine_suspicions(self) -> None:
        """The record is written first, as a replay may never come back."""
        while self._suspicions and self.active:
            topic = next(iter(self._suspicions))
            step, examine = self._suspicions.pop(topic)
            self.replaying = True
            self.write()
            try:
                with self.guard, deadline.limited(may_kill=self.settings.launcher is not None):
                    if fault := examine(self._faults.get(topic)):
                        is_exception = topic == _EXCEPTION
                        self._faults[topic] = replace(fault, step=step, fatal_only=is_exception)
                    else:
                        self._faults.pop(topic, None)
            except (deadline.Overdue, KeyboardInterrupt):
                text = "the replay did not end, so float32 was not compared"
                self.warn(topic, text, step)
                self.blind = self.blind or f"at step {step}, {text}"
            self.replaying = False
        self.write()

    def note_exception(
        self, error: BaseException, fault: Fault | None, examine: Examination | None = None
    ) -> None:
        """Keep the verdict on an exception, until a later step shows that it was handled."""
        self.withdraw(_EXCEPTION)
        self._exception_id = id(error)
        if examine:
            self.suspect(_EXCEPTION, self.steps, examine)
        if fault:
            self.note_fault(_EXCEPTION, replace(fault, fatal_only=True), self.steps)

    def has_noted(self, error: BaseException | None) -> bool:
        is_pending = _EXCEPTION in self._faults or _EXCEPTION in self._suspicions
        for _ in range(20):  # A chain of causes may be a cycle.
            if error is None or not is_pending:
                break
            if id(error) == self._exception_id:
                return True
            error = error.__cause__ or error.__context__
        return False

    def note_crash(self, error: BaseException) -> None:
        """An exception ended the run, and perhaps not from a step that could be replayed."""
        if not isinstance(error, Exception) or type(error).__name__ in _A_WORKER_FAILED:
            return
        if not self.has_noted(error):
            self.withdraw(_EXCEPTION)
        elif _EXCEPTION in self._faults:
            return
        text, origin = describe(error).rstrip("."), origin_of(error)
        if NAMES_HALF.search(text):
            reason = f"{text}. It names a half type; float32 was not tried."
            fault = Fault("raises", reason, origin=origin, reproduced=False, fatal_only=True)
        elif self.steps:
            reason = f"{text}. Nothing ties it to half precision."
            fault = Fault("not-precision", reason, origin=origin, reproduced=False, fatal_only=True)
        else:
            self.blind = self.blind or f"the script raised {text}"
            return
        self.note_fault(_EXCEPTION, fault, self.steps)

    def forget_exception(self) -> None:
        self.withdraw(_EXCEPTION)

    def switch_off(self, cause: str) -> None:
        if self.active:
            self.active = False
            self.blind = f"the watcher failed at step {self.step} and switched itself off: {cause}"
            say(f"{self.blind}. The run goes on.")
            self.write()

    def record(self) -> Record:
        return Record(
            self.rank,
            self.world,
            self.steps,
            self.skipped,
            self.device,
            self.fault,
            self.stopped,
            self.blind,
            tuple(self._warnings.values()),
            tuple(self.history.points),
            self.replaying,
            self._ended or _is_pool_worker(),
            self.used_half,
            self.half_share,
        )

    def write(self) -> None:
        self._written = time.monotonic()
        folder = self.settings.records
        if folder and (self.steps or self._faults or self.blind):
            with contextlib.suppress(OSError):  # A full disk must not end the run.
                records.write(folder, self._name, self.record())

    def finish(self) -> None:
        self._ended = True
        while self.last_looks and self.judging:
            with self.guard:
                self.last_looks.pop()()
        self._examine_suspicions()
        self.detach()

    def detach(self) -> None:
        """Python closes no file of the script's while a hook still leads to its globals."""
        self.patches.undo()
        self.last_looks.clear()
        self._suspicions.clear()
        self.active, Session.current = False, None

    def finish_at_exit(self) -> None:
        """Go before the clean-up of each framework, and after the script's own."""
        if self.settings.launcher is not None:
            atexit.unregister(self.finish)
            atexit.register(self.finish)


def _is_pool_worker() -> bool:
    """A pool ends its workers with a signal, however well their tasks went."""
    processes = sys.modules.get("multiprocessing.process")
    return processes is not None and bool(processes.current_process().daemon)


def for_process(settings: str) -> Session:
    """Return a session that lasts as long as the process, and starts afresh in a fork."""
    session = Session(Settings(**json.loads(settings)))
    previous = sys.excepthook

    def excepthook(kind: Any, error: BaseException, trace: Any) -> None:
        with session.guard:
            session.note_crash(error)
        previous(kind, error, trace)

    sys.excepthook = excepthook
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=session._restart)
    return session


def say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(f"dtype-lint: {printable(text)}", file=sys.stderr, flush=True)
