"""Run a command once, with twins in each of its Python processes."""

import json
import shlex
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dtype_lint.model.phrases import ending
from dtype_lint.model.verdicts import Result
from dtype_lint.runtime import launching
from dtype_lint.runtime.attaching import VERIFY_VARIABLE
from dtype_lint.verifier.commands import records
from dtype_lint.verifier.commands.merging import merge
from dtype_lint.verifier.commands.outputs import Output
from dtype_lint.verifier.commands.records import Record, Settings


class CommandRun(NamedTuple):
    results: list[Result]
    exit_code: int  # Negative for a signal.
    imported: frozenset[str]
    outputs: list[Output]

    @property
    def faults(self) -> list[Result]:
        return [each for each in self.results if each.failed]


def run_command(
    command: Sequence[str], settings: Settings, should_stop: Callable[[], bool] | None = None
) -> CommandRun:
    with tempfile.TemporaryDirectory(prefix="dtype-lint-", ignore_cleanup_errors=True) as folder:
        variables = {VERIFY_VARIABLE: json.dumps(settings._replace(folder=folder)._asdict())}
        code = launching.run(command, variables, should_stop, on_trial=settings.on_trial)
        seen = records.read_all(folder)
    imported = frozenset(path for each in seen for path in each.imported)
    first = max(seen, key=lambda each: (-(each.rank or 0), len(each.outputs)), default=Record())
    return CommandRun(
        merge(seen, shlex.join(command), settings, f"the command {ending(code)}" * bool(code)),
        code,
        imported,
        first.outputs,
    )
