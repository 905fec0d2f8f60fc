"""End a run from inside it: all of it, and with nothing left to pass for a finished model."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

_SECONDS_FOR_THREADS, _SECONDS_FOR_THE_LAUNCHER = 3, 20


class Stopped(SystemExit):
    """Ends the run at a fault. A script's `except Exception` does not catch it."""


def stop(launcher: int | None, ask_launcher: Callable[[], None], *, again: bool) -> NoReturn:
    """The command's own main thread unwinds, so that its `finally` blocks run.

    Whoever waits for any other thread or process would go on as if it had finished, so then the
    launcher ends them all. So it does if the script has caught the exception and trains `again`.
    """
    if launcher is None:
        raise Stopped(1)
    if again or os.getppid() != launcher or threading.current_thread() != threading.main_thread():
        _end_everything(ask_launcher)

    def end_what_is_left() -> None:
        threading.main_thread().join()
        time.sleep(_SECONDS_FOR_THREADS)
        if any(each.is_alive() and not each.daemon for each in threading.enumerate()):
            _end_everything(ask_launcher)

    threading.Thread(target=end_what_is_left, daemon=True).start()
    raise Stopped(1)


def _end_everything(ask_launcher: Callable[[], None]) -> NoReturn:
    for finish in (sys.stdout.flush, sys.stderr.flush, ask_launcher):
        with contextlib.suppress(OSError, ValueError):
            finish()
    time.sleep(_SECONDS_FOR_THE_LAUNCHER)
    os._exit(1)
