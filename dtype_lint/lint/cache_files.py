"""The files of the cache. It can only save time: whatever is wrong with one counts as a miss."""

import contextlib
import json
import os
import sys
from functools import cache
from hashlib import sha256
from typing import Any

from dtype_lint.source.python import SourceError, read_bytes

FOLDER = ".dtype_lint_cache"
_MARKERS = {".gitignore": b"*\n", "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n"}
_LARGEST = 200_000_000


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


@cache
def path_for(root: str, key: str) -> str:
    return os.path.join(root, FOLDER, digest(os.fsencode(key)))


def load(path: str) -> dict[str, Any]:
    with contextlib.suppress(SourceError, ValueError):
        seal, _, body = read_bytes(path, _LARGEST).partition(b"\n")
        if seal == _seal(body):
            content: dict[str, Any] = json.loads(body)
            return content
    return {}


def save(path: str, content: dict[str, Any]) -> None:
    from dtype_lint.source.writing import WriteError, write_atomically

    folder = os.path.dirname(path)
    if os.path.islink(path) or os.path.islink(folder):
        return  # We never made it, so what it points at is not ours to replace.
    with contextlib.suppress(OSError, WriteError):
        os.makedirs(folder, exist_ok=True)
        for name, marker in _MARKERS.items():
            if not os.path.lexists(os.path.join(folder, name)):
                write_atomically(os.path.join(folder, name), marker, durable=False)
        body = json.dumps(content, separators=(",", ":")).encode()
        write_atomically(path, _seal(body) + b"\n" + body, durable=False)


class DiskShelf:
    """Keeps what is learnt of each project beside the cache of its findings.

    A new folder in a project makes its findings look unsettled, so a lint saves at its end.
    """

    def __init__(self) -> None:
        self._waiting: dict[str, dict[str, Any]] = {}

    def flush(self) -> None:
        while self._waiting:
            save(*self._waiting.popitem())

    def load(self, root: str, near: str) -> dict[str, Any]:
        return load(path_for(near, f"project {root}"))

    def save(self, root: str, near: str, state: dict[str, Any]) -> None:
        self._waiting[path_for(near, f"project {root}")] = state


def _seal(body: bytes) -> bytes:
    """Return what shows that a file is whole, and was written by this very installation."""
    return digest(_tool_stamp() + body).encode()


@cache
def _tool_stamp() -> bytes:
    """Identify the code itself: installs from git differ while their version does not."""
    parts = [sys.version]
    for folder, subfolders, names in os.walk(os.path.dirname(os.path.dirname(__file__))):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(names):
            with contextlib.suppress(OSError):
                status = os.stat(os.path.join(folder, name))
                parts.append(f"{name} {status.st_size} {status.st_mtime_ns}")
    return digest(os.fsencode("\n".join(parts))).encode()
