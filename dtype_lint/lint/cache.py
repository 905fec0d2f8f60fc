"""Keep each file's diagnostics until the file, its settings or anything that it read changes.

The cache can only save time: whatever is wrong with it counts as a miss.
"""

import contextlib
import json
import os
import stat
import sys
import time
from functools import cache
from hashlib import sha256
from typing import Any

from dtype_lint.lint.engine import FileJob, FileResult
from dtype_lint.lint.settings import Policy
from dtype_lint.model.diagnostics import Diagnostic, FlowEnd, TextEdit
from dtype_lint.model.findings import Anchor
from dtype_lint.source.loading import read_file
from dtype_lint.source.python import SourceError
from dtype_lint.source.writing import WriteError, write_atomically

FOLDER = ".dtype_lint_cache"
_MARKERS = {".gitignore": b"*\n", "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n"}
# File times come from a clock that lags by up to one tick.
_TICK_NS = 20_000_000
_ABSENT = "absent"

Shard = dict[str, Any]  # By file: its key, what it depends on, its diagnostics, their spelling.


class Cache:
    """One run's view of the cache. Make it before the first file is read."""

    def __init__(self) -> None:
        self._started = time.time_ns() - _TICK_NS
        self._tool = _tool_stamp()
        self._states: dict[str, str] = {}
        self._unsettled: set[str] = set()
        self._shards: dict[str, Shard] = {}
        self._changed: set[str] = set()

    def get(self, root: str, job: FileJob) -> FileResult | None:
        path = job.path
        entry = self._shard(_shard_path(root, os.path.dirname(path))).get(path)
        if entry is None:
            return None
        key, dependencies, rows, spelling = entry
        if key != self._key(path, job.policy, dependencies):
            return None
        diagnostics = [_diagnostic(row) for row in rows]
        if job.with_edits and spelling != _spelling(job) and any(each.fix for each in diagnostics):
            return None
        return FileResult(path, diagnostics, frozenset(dependencies))

    def put_all(self, entries: list[tuple[str, FileJob, FileResult]]) -> None:
        """Store each (root, job, result), once all of them have been computed."""
        self._states.clear()  # Look again, to see what was edited during the run.
        for root, job, result in entries:
            dependencies = sorted(result.dependencies)
            key = self._key(result.path, job.policy, dependencies)
            if result.repeatable and self._is_settled(root, [result.path, *dependencies]):
                shard_path = _shard_path(root, os.path.dirname(result.path))
                entry = [key, dependencies, result.diagnostics, _spelling(job)]
                self._shard(shard_path)[result.path] = entry
                self._changed.add(shard_path)
        for shard_path in self._changed:
            with contextlib.suppress(OSError, WriteError):
                self._save(shard_path)

    def _is_settled(self, root: str, paths: list[str]) -> bool:
        """Tell whether the paths are as the analysis saw them."""
        # A path that is absent goes by its folder's time, and those above a project are busy.
        return all(
            self._states[path] == _ABSENT and not path.startswith(os.path.join(root, ""))
            for path in self._unsettled.intersection(paths)
        )

    def _key(self, path: str, policy: Policy, dependencies: list[str]) -> str:
        states = self._states
        parts = [states.get(each) or self._look_at(each) for each in (path, *dependencies)]
        return _digest(f"{policy}{' '.join(parts)}".encode())

    def _look_at(self, path: str) -> str:
        state, changed = _state(path)
        if changed >= self._started:
            self._unsettled.add(path)
        self._states[path] = state
        return state

    def _shard(self, shard_path: str) -> Shard:
        if shard_path not in self._shards:
            self._shards[shard_path] = self._load(shard_path)
        return self._shards[shard_path]

    def _load(self, shard_path: str) -> Shard:
        with contextlib.suppress(SourceError, ValueError):
            seal, _, body = read_file(shard_path).partition(b"\n")
            if seal == self._seal(body):
                shard: Shard = json.loads(body)
                return shard
        return {}

    def _save(self, shard_path: str) -> None:
        folder = os.path.dirname(shard_path)
        if os.path.islink(shard_path) or os.path.islink(folder):
            return  # We never made it, so what it points at is not ours to replace.
        os.makedirs(folder, exist_ok=True)
        for name, content in _MARKERS.items():
            if not os.path.lexists(os.path.join(folder, name)):
                write_atomically(os.path.join(folder, name), content, durable=False)
        shard = {k: v for k, v in self._shards[shard_path].items() if os.path.exists(k)}
        body = json.dumps(shard, separators=(",", ":")).encode()
        write_atomically(shard_path, self._seal(body) + b"\n" + body, durable=False)

    def _seal(self, body: bytes) -> bytes:
        """Return what shows that a shard is whole, and was written by this very installation."""
        return _digest(self._tool + body).encode()


def _spelling(job: FileJob) -> list[object]:
    """Return what decides the edits of a diagnostic, and nothing else of it."""
    return [job.with_edits, job.line_length]


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


@cache
def _shard_path(root: str, folder: str) -> str:
    """One shard for each folder keeps a run on a few files from loading them all."""
    return os.path.join(root, FOLDER, _digest(os.fsencode(folder)))


def _state(path: str) -> tuple[str, int]:
    """Return what is at a path, and the last time at which that could have changed."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        parent = os.path.dirname(path)
        with contextlib.suppress(OSError, ValueError):
            return _ABSENT, os.stat(parent).st_ctime_ns
        return _ABSENT, 0
    if stat.S_ISDIR(status.st_mode):
        return "folder", 0
    changed = max(status.st_ctime_ns, status.st_mtime_ns if os.name == "nt" else 0)
    try:
        return _digest(read_file(path)), changed
    except SourceError:
        return "unreadable", changed


def _tool_stamp() -> bytes:
    """Identify the code itself: installs from git differ while their version does not."""
    parts = [sys.version]
    for folder, subfolders, names in os.walk(os.path.dirname(os.path.dirname(__file__))):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(names):
            with contextlib.suppress(OSError):
                status = os.stat(os.path.join(folder, name))
                parts.append(f"{name} {status.st_size} {status.st_mtime_ns}")
    return _digest(os.fsencode("\n".join(parts))).encode()


def _diagnostic(row: list[Any]) -> Diagnostic:
    diagnostic = Diagnostic(*row)
    return diagnostic._replace(
        related=tuple(FlowEnd(*place) for place in diagnostic.related),
        assumptions=tuple(diagnostic.assumptions),
        anchor=Anchor(*diagnostic.anchor),
        edits=tuple(TextEdit(*edit) for edit in diagnostic.edits),
    )
