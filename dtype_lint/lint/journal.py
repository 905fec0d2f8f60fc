"""Fixes on trial, which can be taken back whatever happens before they are proved.

While a file is on trial its original lies beside it. That needs no room to be put back, and
outlives the process.
"""

import contextlib
import os
import re
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from types import FrameType

from dtype_lint.model.phrases import plural, shown
from dtype_lint.source.writing import (
    WriteError,
    move_over,
    real_target,
    write_atomically,
    write_like,
)

_STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
# The file's name, the process that has it on trial, and a digest of the fixed content.
_ORIGINAL = re.compile(r"\.(.+)\.dtype-lint-(\d{1,9})-(\w+)\.orig", re.DOTALL)


@dataclass
class _Trial:
    versions: list[bytes]  # The original first, and the fixed one last.
    is_fixed: bool = True
    copy: str | None = None  # Where the original lies.


class Journal:
    """Paths are absolute. `say` is told of each file that needs the user's attention."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._trials: dict[str, _Trial] = {}
        self.proved: set[str] = set()

    def write(self, path: str, new: bytes, *, expected: bytes) -> None:
        """Put a fixed version on trial. Raises `WriteError`, with the file as it was."""
        trial = self._trials.setdefault(path, _Trial([expected]))
        trial.versions.append(new)  # Before the write, as an interrupt may come at any time.
        try:
            with _as_write_error():
                self._keep_original(path, trial, new)
            write_atomically(path, new, expected=expected)
        except WriteError:
            trial.versions.pop()
            trial.is_fixed = len(trial.versions) > 1
            raise

    def switch(self, path: str, *, fixed: bool) -> bool:
        """Put a file's fixes in or take them out, and tell whether that changed it."""
        trial = self._trials[path]
        if trial.is_fixed == fixed:
            return False
        with _as_write_error():
            target = real_target(path)
            current, wanted = _read(target), trial.versions[-1 if fixed else 0]
            if fixed:
                self._keep_original(path, trial, wanted)
                trial.is_fixed = True  # Before the write, as an interrupt may come at any time.
            kept = None
            if current is not None and current not in trial.versions:
                if _merge(target, trial.versions[0 if fixed else -1], current, wanted):
                    trial.is_fixed = fixed
                    return True
                kept = self._set_aside(target, current)
            if not fixed and trial.copy and _read(trial.copy) == wanted:
                move_over(trial.copy, target)
            else:
                write_atomically(target, wanted)
                shutil.copymode(kept or target, target)
        trial.is_fixed = fixed
        return current != wanted

    def restore_unproved(self) -> None:
        restored = []
        for path in sorted(self._trials.keys() - self.proved):
            try:
                restored += [shown(path)] * self.switch(path, fixed=False)
            except WriteError as error:
                copy = self._trials.pop(path).copy or ""
                self._say(f"could not restore {shown(path)}: {error}; it was {shown(copy)}")
        if restored:
            count = plural(len(restored), "file")
            self._say(f"restored {count} whose fixes were not proved: {', '.join(restored)}")

    def close(self) -> None:
        for trial in self._trials.values():
            with contextlib.suppress(OSError):
                os.unlink(trial.copy or "")

    def _keep_original(self, path: str, trial: _Trial, fixed: bytes) -> None:
        target = real_target(path)
        folder, name = os.path.split(target)
        copy = os.path.join(folder, f".{name}.dtype-lint-{os.getpid()}-{_digest(fixed)}.orig")
        if trial.copy and os.path.lexists(trial.copy):
            os.replace(trial.copy, copy)
        else:
            try:
                write_like(target, copy, trial.versions[0])
            except BaseException:  # Half a copy would later be taken for the original.
                with contextlib.suppress(OSError):
                    os.unlink(copy)
                raise
        trial.copy = copy

    def _set_aside(self, target: str, content: bytes) -> str:
        kept = f"{target}.edited-{_digest(content)}"
        os.replace(target, kept)
        self._say(f"{shown(target)} was edited where it was fixed; that version is {shown(kept)}")
        return kept


def _merge(target: str, base: bytes, current: bytes, wanted: bytes) -> bool:
    """Keep what someone else changed meanwhile, if it is apart from the fixes."""
    from dtype_lint.source.merging import merged

    if (both := merged(base, current, wanted)) is None:
        return False
    try:
        write_atomically(target, both, expected=current)
    except WriteError:
        return False
    return True


def _read(path: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read()
    return None


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:12]


@contextlib.contextmanager
def _as_write_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(error.strerror or str(error)) from None


def recover(files: Iterable[str]) -> Iterator[str]:
    """Put back the originals that a killed run left beside these files, and say what was done."""
    paths = set(map(os.path.realpath, files))
    for folder in sorted(set(map(os.path.dirname, paths))):
        with contextlib.suppress(OSError):
            for found in filter(None, map(_ORIGINAL.fullmatch, os.listdir(folder))):
                path, copy = os.path.join(folder, found[1]), os.path.join(folder, found[0])
                if path in paths and not os.path.islink(copy) and not _is_running(int(found[2])):
                    yield from _recover(path, copy, found[3])


def _recover(path: str, copy: str, digest: str) -> Iterator[str]:
    current = _read(path)
    if current == _read(copy):
        os.unlink(copy)
    elif _digest(current or b"") == digest:
        move_over(copy, path)
        yield f"restored {shown(path)}: a run was killed before it had proved its fixes"
    else:
        yield f"warning: {shown(path)} may hold fixes that were not proved; it was {shown(copy)}"


def _is_running(process: int) -> bool:
    if process == os.getpid() or os.name != "posix":  # Elsewhere, the question would kill it.
        return False
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


@contextlib.contextmanager
def on_trial(say: Callable[[str], None]) -> Iterator[Journal]:
    """Restore what is not proved if the block is left by an error, Ctrl-C, `kill` or a hang-up."""
    journal = Journal(say)
    with _stop_signals(_interrupt):
        try:
            yield journal
        except BaseException:
            with _stop_signals(signal.SIG_IGN):
                journal.restore_unproved()
            raise
        finally:
            journal.close()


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
