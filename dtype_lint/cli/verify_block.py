"""`with dtype_lint.verifying():`."""

import os
import sys

from dtype_lint.api import Report
from dtype_lint.model.errors import UsageError
from dtype_lint.model.targets import Options
from dtype_lint.runtime.attaching import VERIFY_VARIABLE, Attacher
from dtype_lint.runtime.engines import ENGINES
from dtype_lint.verifier.commands.merging import merge
from dtype_lint.verifier.commands.records import Settings
from dtype_lint.verifier.commands.session import Session
from dtype_lint.verifier.linking import linked


class Verifying:
    """Follows a block with float32 twins, prints the report, and keeps it as `report`.

    `dtype` forecasts the other half type. `report` stays None if an outer verifier has the block.
    """

    _is_running = False

    def __init__(
        self, *, dtype: str | None = None, tolerance: float = Options.tolerance, eager: bool = False
    ) -> None:
        try:
            Options(dtypes=(dtype or "float16",), tolerance=tolerance)
        except UsageError as error:
            raise ValueError(str(error)) from None
        self._settings = Settings(tolerance=tolerance, forecast=dtype, eager=eager)
        self._started: tuple[Session, Attacher] | None = None
        self.report: Report | None = None

    def __enter__(self) -> "Verifying":
        if not (Verifying._is_running or VERIFY_VARIABLE in os.environ):
            Verifying._is_running, session = True, Session(self._settings)
            self._started = session, Attacher(dict.fromkeys(ENGINES, session.attach))
            self._started[1].start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._started is None:
            return
        (session, attacher), self._started = self._started, None
        try:
            if error is not None:
                session.raised(error)
            session.finish()
        finally:
            attacher.stop()
            session.patches.undo()
            Verifying._is_running = False
        cut_short = f"the block ended with {type(error).__name__}" if error else ""
        results = merge([session.record()], "", self._settings, cut_short)
        for adapter in session.ledger.adapters:  # Threads that began in the block go on.
            adapter.close("the block has ended")
        self.report = Report(linked(results), self._settings.tolerance)
        print(self.report, end="", file=sys.stderr, flush=True)
