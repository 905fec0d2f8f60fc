"""Run the user's command with the watcher in each of its Python processes."""

import contextlib
import json
import os
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

import psutil

from dtype_lint.model.errors import UsageError
from dtype_lint.watch.forwarding import forwarded_to
from dtype_lint.watch.startup import SETTINGS_VARIABLE

_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
_POLL_SECONDS, _GRACE_SECONDS = 0.3, 5


def run(
    command: Sequence[str], settings: dict[str, Any], should_stop: Callable[[], bool] | None
) -> int:
    """Return its exit code, which is negative for a signal. It shares our streams."""
    path = os.pathsep.join(filter(None, (_BOOT, os.environ.get("PYTHONPATH"))))
    settings = settings | {"launcher": os.getpid()}
    env = os.environ | {"PYTHONPATH": path, SETTINGS_VARIABLE: json.dumps(settings)}
    try:
        child = subprocess.Popen(command, env=env, close_fds=False)
    except OSError as error:
        hint = f"; write `python {command[0]}`" if command[0].endswith(".py") else ""
        raise UsageError(f"cannot run {command[0]!r}: {error.strerror}{hint}") from None
    with forwarded_to(child):
        while should_stop and child.poll() is None:
            if should_stop():
                _end_with_descendants(child.pid)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
        return child.wait()


def _end_with_descendants(leader: int) -> None:
    """Parents go first, so that none sees a child end and carries on."""
    with contextlib.suppress(psutil.Error):
        family = [psutil.Process(leader)]
        family += family[0].children(recursive=True)
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for each in family:
                with contextlib.suppress(psutil.Error):
                    end(each)
            psutil.wait_procs(family[:1], _GRACE_SECONDS)
