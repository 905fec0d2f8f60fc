"""`--fix --verify -- COMMAND`: the user's command, with float32 twins, judges the fixes."""

import time
from collections.abc import Sequence

from dtype_lint.cli.check_with import Outcome
from dtype_lint.model.phrases import ending, plural
from dtype_lint.report.verdicts.wording import place
from dtype_lint.runtime.progress import StatusLine
from dtype_lint.verifier.commands import outputs
from dtype_lint.verifier.commands.records import Settings
from dtype_lint.verifier.commands.running import CommandRun, run_command

_OUT_OF_TIME = "did not end within the time budget (see --timeout)"


class CommandProof:
    """Runs the command as the files stand, for later runs to be compared with."""

    def __init__(self, command: Sequence[str], deadline: float, status: StatusLine) -> None:
        self._command, self._deadline, self._status = command, deadline, status
        self._settings = Settings(on_trial=True)
        self._before = self.standing = self._run("before the fixes")
        # Unseeded random numbers would make every fix look harmful.
        self._repeats = self._before is not None and bool(self._before.outputs)
        if self._repeats and self._before:
            again = self._run("before the fixes, again", quietly=True)
            self._repeats = again is not None and not self._has_changed(again, self._before)

    @property
    def can_judge(self) -> bool:
        return self._before is not None

    @property
    def has_failed(self) -> bool:
        return self.standing is None or self.standing.results[0].verdict != "pass"

    def check(self, when: str) -> Outcome:
        """Only harm is a failure: a fault that was there before may stay."""
        assert self._before is not None
        run = self._run(when)
        harm = _OUT_OF_TIME if run is None else self._harm(self._before, run)
        if not harm:
            self.standing = run
        return Outcome(harm)

    def _run(self, when: str, *, quietly: bool = False) -> CommandRun | None:
        def should_stop() -> bool:
            self._status(f"verify, {when}: the command is running")
            return time.monotonic() > self._deadline

        run = None if should_stop() else run_command(self._command, self._settings, should_stop)
        if run is None or time.monotonic() > self._deadline:
            self._status.say(f"verify: {when}, the command {_OUT_OF_TIME}")
            return None
        if not quietly:
            self._status.say(f"verify: {when}, {_describe(run)}")
        return run

    def _harm(self, before: CommandRun, after: CommandRun) -> str:
        if after.exit_code and not before.exit_code:
            return ending(after.exit_code)
        # What an exception cut short has never been seen, so its faults are not new.
        was_cut_short = any(each.verdict == "raises" for each in before.faults)
        if len(after.faults) > len(before.faults) and not was_cut_short:
            return f"has more faults: {_describe(after)}"
        return (
            "gives other float32 values"
            if self._repeats and self._has_changed(after, before)
            else ""
        )

    def _has_changed(self, after: CommandRun, before: CommandRun) -> bool:
        passed = before.outputs[:-1] if before.faults else before.outputs
        return outputs.change(after.outputs, passed, self._settings.tolerance) == "changed"


def _describe(run: CommandRun) -> str:
    first = run.results[0]
    where = f" at {place(first.origin)}" if first.origin else ""
    more = f", and {plural(len(run.faults) - 1, 'more fault')}" if run.faults[1:] else ""
    return f"{first.verdict}{where}{more} ({first.reason})"
