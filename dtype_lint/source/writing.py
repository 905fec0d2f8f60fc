"""Write a file so that it is always either whole and old or whole and new."""

import contextlib
import os
import shutil
import stat
import time

from dtype_lint.model.phrases import shown
from dtype_lint.source.projects import link_out


class WriteError(Exception):
    """The file was left as it was. The message gives the cause."""


def write_atomically(
    path: str, data: bytes, *, expected: bytes | None = None, durable: bool = True
) -> None:
    """Create or replace a file, keeping its mode, its owner and any symlink to it.

    With `expected`, the file must still hold those bytes. `durable` waits for the disk.
    """
    target = real_target(path)
    scratch = os.path.join(os.path.dirname(target), f".dtype-lint-{os.urandom(6).hex()}.tmp")
    try:
        write_like(target, scratch, data, durable)
        if expected is not None:
            with open(target, "rb") as current:
                if current.read() != expected:
                    raise WriteError("it was edited after dtype-lint read it")
        move_over(scratch, target)
    except OSError as error:
        raise WriteError(error.strerror or str(error)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(scratch)


def real_target(path: str) -> str:
    """Return the file that a write to a path would change, if it may."""
    target = os.path.realpath(path)
    if link := link_out(path):
        raise WriteError(f"the link {shown(link)} leads out of the project, to {target}")
    return target


def write_like(model: str, path: str, data: bytes, durable: bool = True) -> None:
    """Create a file that is to take the place of `model`, with its mode and owner if it exists."""
    old = os.stat(model) if os.path.lexists(model) else None
    if old is not None:
        _check_replaceable(model, old)
    mode = 0o666 if old is None else 0o600
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        if durable:
            os.fsync(file.fileno())
    if old is not None:
        _copy_attributes(model, old, path)


def move_over(path: str, target: str) -> None:
    """Replace a file by a rename, which needs no room on the disk."""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        os.utime(path)  # Build tools go by the time.
        old, new = os.stat(target), os.stat(path)
        # Python takes two versions of one size from the same second to have the same bytecode.
        if old.st_size == new.st_size and int(old.st_mtime) >= int(new.st_mtime):
            os.utime(path, (time.time(), int(old.st_mtime) + 1))
    os.replace(path, target)


def _check_replaceable(target: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise WriteError("it is not a regular file")
    # A rename would succeed regardless, and root may write anything: honour the intent.
    if not (status.st_mode & 0o222 and os.access(target, os.W_OK)):
        raise WriteError("it is read-only")


def _copy_attributes(target: str, status: os.stat_result, scratch: str) -> None:
    if hasattr(os, "chown"):
        with contextlib.suppress(PermissionError):
            os.chown(scratch, status.st_uid, status.st_gid)
    shutil.copystat(target, scratch)
