"""A time limit that another process holds, as the code that it limits may never return.

It is also that process's program, and so imports nothing of ours.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

_LONGEST_SECONDS = 900
_IDLE_SECONDS = 4
_GRACE_SECONDS = 4
_BUSY_TICKS = 5  # In a second. Threads that only wait use fewer.


class Overdue(BaseException):
    """The user's own `except Exception` must not swallow it."""


@contextlib.contextmanager
def limited(*, may_kill: bool) -> Iterator[None]:
    """Raise `Overdue` if it takes long or only waits. If that does not get through, kill."""
    if os.name != "posix":
        yield
        return

    def interrupt(*_: object) -> None:
        raise Overdue

    with contextlib.ExitStack() as stack:
        signals = [signal.SIGKILL] * may_kill
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGALRM, interrupt)
            stack.callback(signal.signal, signal.SIGALRM, before or signal.SIG_DFL)
            signals.insert(0, signal.SIGALRM)
        command = [sys.executable, "-I", "-S", __file__, *(str(int(each)) for each in signals)]
        keeper = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        stack.callback(keeper.kill)
        yield


def _ticks(process: int) -> int | None:
    with contextlib.suppress(OSError), open(f"/proc/{process}/stat") as file:
        return sum(map(int, file.read().rpartition(")")[2].split()[11:15]))
    return None


def _keep(process: int, signals: list[int]) -> None:
    def has_ended(seconds: float) -> bool:
        return bool(select.select([0], [], [], seconds)[0]) or os.getppid() != process

    start = busy = time.monotonic()
    used = _ticks(process)
    while time.monotonic() < min(start + _LONGEST_SECONDS, busy + _IDLE_SECONDS):
        if has_ended(1):
            return
        before, used = used, _ticks(process)
        if before is None or used is None or used - before > _BUSY_TICKS:
            busy = time.monotonic()
    for number in signals:
        os.kill(process, number)
        if has_ended(_GRACE_SECONDS):
            return


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _keep(os.getppid(), [int(each) for each in sys.argv[1:]])
