"""Write a file so that it is always either whole and old or whole and new."""

import contextlib
import os
import shutil
import stat


class WriteError(Exception):
    """The file was left as it was. The message gives the cause."""


def write_atomically(
    path: str, data: bytes, *, expected: bytes | None = None, durable: bool = True
) -> None:
    """Create or replace a file, keeping its mode, its owner and any symlink to it.

    With `expected`, the file must still hold those bytes. `durable` waits for the disk.
    """
    target = os.path.realpath(path)
    scratch = os.path.join(os.path.dirname(target), f".dtype-lint-{os.urandom(6).hex()}.tmp")
    try:
        old = os.stat(target) if os.path.lexists(target) else None
        if old is not None:
            _check_replaceable(target, old)
        mode = 0o666 if old is None else 0o600
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if old is not None:
            _copy_attributes(target, old, scratch)
        if expected is not None:
            with open(target, "rb") as current:
                if current.read() != expected:
                    raise WriteError("it was edited after dtype-lint read it")
        os.replace(scratch, target)
    except OSError as error:
        raise WriteError(error.strerror or str(error)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(scratch)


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
    os.utime(scratch)  # Python's bytecode cache and build tools go by the time.
