"""Pass a signal on to the command, unless it got that signal too.

A terminal or a scheduler signals the whole group, and trainers take a second signal as an abort.
A signal does not say whom else it went to, so an idle process in our group bears witness.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SECONDS_TO_ARRIVE, _SECONDS_OF_ONE_EVENT = 0.1, 0.5
_WITNESS = """
import signal, sys
for line in sys.stdin:
    is_pending = int(line) in signal.sigpending()
    print(int(is_pending and bool(signal.sigwait([int(line)]))), flush=True)
"""


@contextlib.contextmanager
def forwarded_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if os.name != "posix":  # The console has told the command.
            stack.callback(
                signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)
            )
            yield
            return
        numbers = [getattr(signal, name) for name in _FORWARDED]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # The witness inherits this.
        pipe, command = subprocess.PIPE, [sys.executable, "-I", "-S", "-c", _WITNESS]
        witness = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0))
        shared_at: dict[int, float] = {}

        def forward(number: int, _: object) -> None:
            time.sleep(_SECONDS_TO_ARRIVE)
            with contextlib.suppress(OSError):
                if _has_seen(witness, number) and os.getpgid(child.pid) == os.getpgrp():
                    shared_at[number] = time.monotonic()
            # `timeout` signals us, and then the group.
            if time.monotonic() - shared_at.get(number, -1) > _SECONDS_OF_ONE_EVENT:
                child.send_signal(number)

        for number in numbers:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under `nohup`.
                stack.callback(signal.signal, number, signal.signal(number, forward))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield


def _has_seen(witness: subprocess.Popen[bytes], number: int) -> bool:
    assert witness.stdin and witness.stdout
    witness.stdin.write(b"%d\n" % number)
    return witness.stdout.readline().strip() == b"1"
