"""`--fix --check-with COMMAND`: keep the fixes with which the user's own command passes."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dtype_lint.cli.console import say
from dtype_lint.lint.journal import Journal
from dtype_lint.model.errors import UsageError
from dtype_lint.model.phrases import plural, relative_path
from dtype_lint.source.writing import WriteError

_SHOWN_LINES = 15
_READ_BYTES = 8000
_GRACE_SECONDS = 3


class Outcome(NamedTuple):
    """What a command says of the files as they stand."""

    failure: str  # It follows "the command".
    last_lines: Sequence[str] = ()

    def __str__(self) -> str:
        return self.failure or "passes"

    def show_output(self) -> None:
        for line in self.last_lines:
            say(f"    {line}")


def run_command(command: str, when: str) -> Outcome:
    # Python would take bytecode that it wrote in the same second for the next version of a file.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
        )
        try:
            status = process.wait()
        except BaseException:
            _stop(process)
            raise
        output.seek(max(0, output.seek(0, os.SEEK_END) - _READ_BYTES))
        lines = output.read().decode(errors="replace").rstrip().splitlines()
    verdict = Outcome(f"fails with exit code {status}" * bool(status), lines[-_SHOWN_LINES:])
    say(f"check: {when}, the command {verdict}")
    return verdict


def _stop(process: subprocess.Popen[bytes]) -> None:
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


class Bisection:
    """Grows a set of fixed files with which the command is known to pass."""

    def __init__(
        self, check: Callable[[str], Outcome], journal: Journal, paths: Sequence[str]
    ) -> None:
        self._check, self._journal, self._paths = check, journal, paths
        self._blamed: dict[str, Outcome] = {}

    def run(self, before: Outcome | None = None) -> list[str]:
        """Leave the files that pass fixed, and return the others."""
        after = self._try(self._paths)
        if after.failure and before and before.failure:
            before.show_output()
            raise UsageError(
                f"the --check-with command {before} without the fixes too, so it cannot judge them"
            )
        if after.failure:
            self._sift(self._paths, after)
            self._arrange(self._journal.proved)
        for path, verdict in self._blamed.items():
            say(f"undid the fixes in {relative_path(path)}: with them, the command {verdict}")
            verdict.show_output()
        return list(self._blamed)

    def _sift(self, suspects: Sequence[str], failure: Outcome) -> None:
        """`failure` is what the command did with the proved files and all the suspects fixed."""
        if len(suspects) == 1:
            self._blamed[suspects[0]] = failure
            return
        first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        verdict = self._try(first)
        if verdict.failure:
            self._sift(first, verdict)
            failure = self._try(second)
        if failure.failure:
            self._sift(second, failure)

    def _try(self, candidates: Sequence[str]) -> Outcome:
        fixed = self._journal.proved | set(candidates)
        self._arrange(fixed)
        part = "" if len(fixed) == len(self._paths) else f"{len(fixed)} of "
        verdict = self._check(f"with {part}{plural(len(self._paths), 'file')} fixed")
        if not verdict.failure:
            self._journal.proved = fixed
        return verdict

    def _arrange(self, fixed: set[str]) -> None:
        for path in self._paths:
            try:
                self._journal.switch(path, fixed=path in fixed)
            except WriteError as error:
                raise UsageError(f"cannot go on with {relative_path(path)}: {error}") from None
