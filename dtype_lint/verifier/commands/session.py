"""The verifier inside one of the user's processes."""

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

from dtype_lint.model.verdicts import Result
from dtype_lint.runtime import engines, importing, twins
from dtype_lint.runtime.arrays import Array, sample
from dtype_lint.runtime.failures import describe
from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.twins.ledger import Ledger
from dtype_lint.verifier.commands import merging, outputs, records
from dtype_lint.verifier.commands.judging import Judge
from dtype_lint.verifier.commands.records import Record, Settings

_MOST_FAULTS = 200
_SECONDS_BETWEEN_RECORDS = 2.0


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.patches = settings, Patches()
        self.ledger = Ledger(forecast=settings.forecast, eager=settings.eager)
        self.ledger.everything = settings.on_trial  # An edit may leave a result with no twin.
        self.ledger.on_progress = self._save_now_and_then
        self.test: str | None = None
        self.at_the_end: Callable[[], None] = lambda: None
        self._restart()

    def _restart(self) -> None:
        self.faults: dict[object, Result] = {}
        self._outputs: list[outputs.Output] = []
        self.judge = Judge(self.ledger, self.settings.tolerance, self._note)
        if self.settings.on_trial:
            self.judge.on_output = self._keep_output
        self._name, self._saved, self._ended = f"{os.getpid()}-{os.urandom(4).hex()}", 0.0, False

    def attach(self, framework: str) -> None:
        try:
            twins.attach(framework, self.ledger, self.patches)
        except Exception as error:
            self.ledger.failure = (
                f"this version of {framework} cannot be followed: {describe(error)}"
            )
        if self.settings.folder:  # Go before the framework's clean-up, and after the script's own.
            atexit.unregister(self.finish)
            atexit.register(self.finish)

    def _note(self, fault: Result) -> None:
        fault = replace(fault, tests=(self.test,) if self.test else ())
        key = merging.key(fault)
        if key in self.faults:
            self.faults[key] = merging.joined(self.faults[key], fault)
        elif len(self.faults) < _MOST_FAULTS:
            self.faults[key] = fault
            self._save()

    def _keep_output(self, wanted: Array) -> None:
        """After a fault, the program goes another way than it will once that is mended."""
        if not self.faults and len(self._outputs) < outputs.MOST_KEPT:
            values = sample(wanted, outputs.SAMPLE).astype("f8").tolist()
            self._outputs.append(outputs.Output(list(wanted.shape), values))

    def raised(self, error: BaseException) -> None:
        with contextlib.suppress(Exception):
            self.judge.raised(error)

    def end_part(self) -> None:
        try:
            self.judge.end_part()
        except Exception as error:
            self.ledger.failure = self.ledger.failure or describe(error)

    def finish(self) -> None:
        if not self._ended:
            self._ended = True
            self.end_part()
            self._save()
            self.at_the_end()

    def record(self) -> Record:
        ledger, rank = self.ledger, os.environ.get("RANK", "")
        return Record(
            list(self.faults.values()),
            self.judge.judged + ledger.compared,
            self.judge.worst,
            ledger.work,
            ledger.results,
            ledger.untwinned,
            ledger.failure,
            engines.device_used() if ledger.results else "cpu",
            int(rank) if rank.isdecimal() else None,
            self._ended or _is_pool_worker(),
            sorted(_editable_files()) if self._ended and self.settings.on_trial else [],
            self._outputs,
        )

    def _save_now_and_then(self) -> None:
        """A process may be killed, as a server or a pool's worker always is."""
        if time.monotonic() - self._saved > _SECONDS_BETWEEN_RECORDS:
            self._save()

    def _save(self) -> None:
        is_first, self._saved = not self._saved, time.monotonic()
        if is_first and "multiprocessing.util" in sys.modules and self.settings.folder:
            # Its forked children leave without running `atexit`.
            sys.modules["multiprocessing.util"].Finalize(None, self.finish, exitpriority=0)
        with contextlib.suppress(OSError, RuntimeError):
            if self.settings.folder:
                records.write(self.settings.folder, self._name, self.record())

    def last_as_long_as_the_process(self) -> None:
        def crashed(original: Any, kind: Any, error: BaseException, trace: Any) -> None:
            self.raised(error)
            original(kind, error, trace)

        def thread_crashed(original: Any, details: Any) -> None:
            self.raised(details.exc_value)
            original(details)

        self.patches.wrap(sys, "excepthook", crashed)
        self.patches.wrap(threading, "excepthook", thread_crashed)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        ledger = self.ledger
        for counts in (ledger.work, ledger.results, ledger.untwinned):
            counts.clear()
        for adapter in ledger.adapters:  # Samples on a GPU cannot be read from a fork.
            adapter.discard_samples()
        ledger.compared = 0
        self._restart()


def _editable_files() -> set[str]:
    """pytest compiles a test's file itself, so no copy can stand in for it."""
    modules = (each for each in list(sys.modules.values()) if isinstance(each, ModuleType))
    fields = (object.__getattribute__(each, "__dict__") for each in modules)
    tests = {os.path.realpath(each["__file__"]) for each in fields if "@py_builtins" in each}
    script = filter(
        os.path.isfile, map(os.path.realpath, sys.argv[:1])
    )  # Python forgets it at exit.
    return {*importing.imported_files(), *script} - tests


def _is_pool_worker() -> bool:
    """A pool ends its workers with a signal, however well their tasks went."""
    processes = sys.modules.get("multiprocessing.process")
    return processes is not None and bool(processes.current_process().daemon)
