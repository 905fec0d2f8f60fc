"""Say on standard error what a long run is doing."""

import os
import sys
import time

from dtype_lint.model.phrases import printable

_QUIET_SECONDS = 5  # In a log, a short run says nothing and a long one says little.


class StatusLine:
    """A context manager. A terminal gets one line that is rewritten, and erased at the end."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._start = self._last = time.monotonic()

    def __enter__(self) -> "StatusLine":
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def __call__(self, text: str) -> None:
        now = time.monotonic()
        line = f"{now - self._start:4.0f}s {printable(text)}"
        if self._terminal:
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            print(f"\r\x1b[K{line[: width - 1]}", end="", file=sys.stderr, flush=True)
        elif now - self._last >= _QUIET_SECONDS:
            self._last = now
            print(line, file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        """Print a line that stays."""
        self._erase()
        print(printable(text), file=sys.stderr, flush=True)

    def _erase(self) -> None:
        if self._terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
