"""Remember what a run wrote, so that fixes which are not proved can be taken back."""

import contextlib
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import FrameType

from dtype_lint.source.writing import WriteError, write_atomically

_STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]


class Journal:
    def __init__(self) -> None:
        self._versions: dict[str, list[bytes]] = {}  # The original first, and the fixed one last.
        self.proved: set[str] = set()

    def note(self, path: str, old: bytes, new: bytes) -> None:
        """Call this before the write, as an interrupt may come at any time."""
        self._versions.setdefault(path, [old]).append(new)

    def switch(self, path: str, *, fixed: bool) -> bool:
        """Put a file's fixes in or take them out, and tell whether that changed it."""
        versions = self._versions[path]
        wanted = versions[-1 if fixed else 0]
        try:
            current = Path(path).read_bytes()
        except OSError as error:
            raise WriteError(error.strerror or str(error)) from None
        if current == wanted:
            return False
        if current not in versions:
            raise WriteError("it was edited after dtype-lint fixed it")
        write_atomically(path, wanted, expected=current)
        return True

    def restore_unproved(self) -> tuple[list[str], dict[str, WriteError]]:
        """Return the files that were restored, and those that could not be."""
        restored, stuck = [], {}
        for path in sorted(self._versions.keys() - self.proved):
            try:
                restored += [path] * self.switch(path, fixed=False)
            except WriteError as error:
                stuck[path] = error
        return restored, stuck


@contextlib.contextmanager
def on_trial(report: Callable[[Collection[str], dict[str, WriteError]], None]) -> Iterator[Journal]:
    """Restore what is not proved if the block is left by an error, Ctrl-C, `kill` or a hang-up."""
    journal = Journal()
    with _stop_signals(_interrupt):
        try:
            yield journal
        except BaseException:
            with _stop_signals(signal.SIG_IGN):
                report(*journal.restore_unproved())
            raise


def _interrupt(number: int, frame: FrameType | None) -> None:
    for each in _STOP_SIGNALS:  # A second Ctrl-C must not cut the clean-up short.
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


@contextlib.contextmanager
def _stop_signals(
    handler: Callable[[int, FrameType | None], None] | signal.Handlers,
) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    before = {each: signal.getsignal(each) for each in _STOP_SIGNALS if is_main}
    for each, old in before.items():
        if old != signal.SIG_IGN:  # As under `nohup`.
            signal.signal(each, handler)
    try:
        yield
    finally:
        for each, old in before.items():
            signal.signal(each, old)
