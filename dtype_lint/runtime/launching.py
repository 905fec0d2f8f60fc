"""Run the user's command, with `watch` or `verify` in each of its Python processes."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence

import psutil

from dtype_lint.model.errors import UsageError
from dtype_lint.runtime.attaching import VERIFY_VARIABLE, WATCH_VARIABLE
from dtype_lint.runtime.forwarding import forwarded_to

_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
_POLL_SECONDS, _GRACE_SECONDS = 0.3, 5


def run(
    command: Sequence[str],
    variables: Mapping[str, str],
    should_stop: Callable[[], bool] | None = None,
    *,
    on_trial: bool = False,
) -> int:
    """Return its exit code, which is negative for a signal. Unless on trial, it has our streams."""
    path = os.pathsep.join(filter(None, (_BOOT, os.environ.get("PYTHONPATH"))))
    env = {k: v for k, v in os.environ.items() if k not in (VERIFY_VARIABLE, WATCH_VARIABLE)}
    env |= {"PYTHONPATH": path, **variables}
    if on_trial:  # Python would take bytecode of the same second for the next version of a file.
        env["PYTHONDONTWRITEBYTECODE"] = "1"
    streams = subprocess.DEVNULL if on_trial else None
    try:
        child = subprocess.Popen(
            command, env=env, close_fds=False, stdin=streams, stdout=streams, stderr=streams
        )
    except OSError as error:
        hint = f"; write `python {command[0]}`" if command[0].endswith(".py") else ""
        raise UsageError(f"cannot run {command[0]!r}: {error.strerror}{hint}") from None
    with contextlib.ExitStack() as stack:
        if on_trial:
            stack.callback(
                lambda: _end_with_descendants(child.pid) if child.poll() is None else None
            )
        else:
            stack.enter_context(forwarded_to(child))
        while should_stop and child.poll() is None:
            if should_stop():
                _end_with_descendants(child.pid)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
        return child.wait()


def as_shell_would(exit_code: int) -> int:
    return 128 - exit_code if exit_code < 0 else exit_code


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
