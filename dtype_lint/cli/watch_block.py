"""`with dtype_lint.watch():`."""

import os
import sys

from dtype_lint.cli.delivery import check_paths
from dtype_lint.cli.watch import write_page
from dtype_lint.model.errors import UsageError
from dtype_lint.model.watching import WatchResult
from dtype_lint.report import watching
from dtype_lint.runtime.attaching import WATCH_VARIABLE, Attacher
from dtype_lint.watch.merging import merge
from dtype_lint.watch.session import Session, Settings
from dtype_lint.watch.startup import attacher

PathLike = str | os.PathLike[str]
_NO_STEP = "no weights were updated in the block, or only by a function that was traced before it"


class Watch:
    """Watches the training in a block, prints the report, and keeps it as `result`.

    With `keep_going=False`, a confirmed fault ends the block with `FloatingPointError`.
    """

    def __init__(
        self,
        *,
        keep_going: bool = True,
        report: PathLike | None = None,
        save_to: PathLike | None = None,
    ) -> None:
        self._page = None if report is None else os.fspath(report)
        try:
            check_paths(self._page, None, [])
        except UsageError as error:
            raise ValueError(str(error)) from None
        folder = None if save_to is None else os.path.abspath(save_to)
        self._settings = Settings(None, keep_going, report is not None, folder)
        self._started: tuple[Session, Attacher] | None = None
        self.result: WatchResult | None = None

    def __enter__(self) -> "Watch":
        if Session.current is not None or WATCH_VARIABLE in os.environ:
            self.result = WatchResult("not-run", "An outer watcher reports on this block.")
            return self
        session = Session(self._settings)
        self._started = session, attacher(lambda: session)
        self._started[1].start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._started is None:
            return
        (session, finder), self._started = self._started, None
        try:
            if error is not None:
                session.note_crash(error)
            else:
                session.forget_exception()
            session.finish()
        finally:
            finder.stop()
            session.detach()
        if not session.steps and not session.blind:
            session.blind = _NO_STEP
        elif error is not None and not (isinstance(error, SystemExit) and not error.code):
            session.blind = session.blind or f"the block ended with {type(error).__name__}"
        self.result = merge([session.record()], None if error else 0)
        print(watching.render(self.result, "full"), end="", file=sys.stderr, flush=True)
        if self._page:
            write_page(self._page, self.result)
        if session.stopped:
            raise FloatingPointError(
                f"{watching.headline(self.result)}: {self.result.reason}"
            ) from None
