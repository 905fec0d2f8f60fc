"""Keep each file's diagnostics until the file, its settings or anything that it read changes."""

import contextlib
import os
import stat
import time
from functools import lru_cache
from typing import Any

from dtype_lint.lint import cache_files
from dtype_lint.lint.engine import FileJob, FileResult
from dtype_lint.lint.settings import Policy
from dtype_lint.model.diagnostics import Diagnostic, FlowEnd, TextEdit
from dtype_lint.model.findings import Anchor
from dtype_lint.setups.store import TICK_NS
from dtype_lint.source.loading import read_file
from dtype_lint.source.python import SourceError

_ABSENT = "absent"

Shard = dict[str, Any]  # By file: its key, what it depends on, its diagnostics, their spelling.


class Cache:
    """One run's view of the cache. Make it before the first file is read."""

    def __init__(self) -> None:
        self._started = time.time_ns() - TICK_NS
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
        if key != self._key(path, job.policy, dependencies, bool(rows)):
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
            key = self._key(result.path, job.policy, dependencies, bool(result.diagnostics))
            if result.repeatable and self._is_settled(root, [result.path, *dependencies]):
                shard_path = _shard_path(root, os.path.dirname(result.path))
                entry = [key, dependencies, result.diagnostics, _spelling(job)]
                self._shard(shard_path)[result.path] = entry
                self._changed.add(shard_path)
        for shard_path in self._changed:
            shard = self._shards[shard_path]
            cache_files.save(shard_path, {k: v for k, v in shard.items() if os.path.exists(k)})

    def _is_settled(self, root: str, paths: list[str]) -> bool:
        """Tell whether the paths are as the analysis saw them."""
        # A path that is absent goes by its folder's time, and those above a project are busy.
        return all(
            self._states[path] == _ABSENT and not path.startswith(os.path.join(root, ""))
            for path in self._unsettled.intersection(paths)
        )

    def _key(self, path: str, policy: Policy, dependencies: list[str], has_findings: bool) -> str:
        states = self._states
        parts = [states.get(each) or self._look_at(each) for each in (path, *dependencies)]
        return cache_files.digest(f"{_described(policy, has_findings)}{' '.join(parts)}".encode())

    def _look_at(self, path: str) -> str:
        state, changed = _state(path)
        if changed >= self._started:
            self._unsettled.add(path)
        self._states[path] = state
        return state

    def _shard(self, shard_path: str) -> Shard:
        if shard_path not in self._shards:
            self._shards[shard_path] = cache_files.load(shard_path)
        return self._shards[shard_path]


@lru_cache(maxsize=256)
def _described(policy: Policy, has_findings: bool) -> str:
    if not has_findings:  # No message then names the line of a set-up.
        policy = policy._replace(plan=policy.plan.without_sources())
    return cache_files.digest(repr(policy).encode())


def _spelling(job: FileJob) -> list[object]:
    """Return what decides the edits of a diagnostic, and nothing else of it."""
    return [job.with_edits, job.line_length]


def _shard_path(root: str, folder: str) -> str:
    """One shard for each folder keeps a run on a few files from loading them all."""
    return cache_files.path_for(root, folder)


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
        return cache_files.digest(read_file(path)), changed
    except SourceError:
        return "unreadable", changed


def _diagnostic(row: list[Any]) -> Diagnostic:
    diagnostic = Diagnostic(*row)
    return diagnostic._replace(
        related=tuple(FlowEnd(*place) for place in diagnostic.related),
        assumptions=tuple(diagnostic.assumptions),
        anchor=Anchor(*diagnostic.anchor),
        edits=tuple(TextEdit(*edit) for edit in diagnostic.edits),
    )
