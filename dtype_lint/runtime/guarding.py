"""Keep code that nobody asked us to run from changing the user's files.

It is a net under honest code, and no sandbox: Python tells it of what goes through Python.
"""

import os
import re
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from dtype_lint.model.phrases import shown
from dtype_lint.runtime.places import is_installed

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_TOUCHING = os.O_WRONLY | os.O_CREAT
_CHANGES = {"os.remove": "delete", "os.rmdir": "delete", "shutil.rmtree": "delete"}
_CHANGES |= {"os.rename": "move", "os.truncate": "write", "open": "write"}
_CACHES = re.compile(r"^/(dev|proc)/|[/\\](\.cache|__pycache__|site-packages)\b")
_CHANGING_COMMAND = re.compile(r"\b(rm|mv|cp|rsync|python[\d.]*|torchrun|sbatch)\b|\.sh\b")
_guarded = threading.local()


class WouldChangeFiles(BaseException):
    """The code's own `except Exception` must not carry on as if it had been done."""


@contextmanager
def files_unchanged() -> Iterator[None]:
    _listen()
    before = is_guarded(), getattr(_guarded, "scratch", "")
    _guarded.scratch = os.path.join(os.path.realpath(tempfile.gettempdir()), "")
    _guarded.on = True
    try:
        yield
    finally:
        _guarded.on, _guarded.scratch = before


def is_guarded() -> bool:
    return getattr(_guarded, "on", False)


@contextmanager
def own_work() -> Iterator[None]:
    before, _guarded.on = is_guarded(), False
    try:
        yield
    finally:
        _guarded.on = before


def guard_torch(torch: Any) -> None:
    """torch writes its files from C++, where Python does not hear of it."""
    writer = torch.serialization._open_zipfile_writer

    def open_writer(name: Any, *more: Any) -> Any:
        _audit("open", (name, "w", os.O_WRONLY))
        return writer(name, *more)

    if writer.__module__ != __name__:
        torch.serialization._open_zipfile_writer = open_writer


@cache
def _listen() -> None:
    sys.addaudithook(_audit)


def is_users(path: object) -> bool:
    """Tell a file that someone may want to keep from a library's cache or scratch."""
    if not isinstance(path, str | bytes | os.PathLike):
        return False
    path = os.path.realpath(os.fsdecode(path))
    is_scratch = path.startswith(_guarded.scratch) and not path.startswith(_working_folder())
    return not (is_scratch or _CACHES.search(path) or path.startswith(os.path.expanduser("~/.")))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _CHANGES and is_guarded():
        if event == "open" and not arguments[2] & _WRITING:
            return
        if event == "open" and _makes_an_empty_file(*arguments):
            return  # A marker or a lock takes nothing away.
        if event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1):
            return  # A part of a tree, whose deletion was let through.
        if is_users(arguments[0]):
            raise WouldChangeFiles(f"it would {_CHANGES[event]} {shown(os.fsdecode(arguments[0]))}")
    elif event in ("os.system", "subprocess.Popen") and is_guarded() and _user_asks():
        command = arguments[0] if event == "os.system" else arguments[1]
        words = [command] if isinstance(command, str | bytes | os.PathLike) else command
        if _CHANGING_COMMAND.search(text := " ".join(map(os.fsdecode, words))):
            raise WouldChangeFiles(f"it would run `{text[:80]}`")


def _makes_an_empty_file(path: Any, mode: str | None, flags: int) -> bool:
    """Recognise `Path.touch`. Python's own `open` always gives a mode."""
    return mode is None and flags & _WRITING == _TOUCHING and not os.path.lexists(path)


def _user_asks() -> bool:
    """A library may start Python or a compiler, to learn about the machine."""
    frames = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2)))
    return not is_installed(next((each for each in frames if each != subprocess.__file__), ""))


def _working_folder() -> str:
    """Return it if it lies among the temporary files, where it is still the user's."""
    folder = os.path.join(os.path.realpath(os.getcwd()), "")
    return folder if folder.startswith(_guarded.scratch) else "\0"
