"""What was learnt from a project's files, kept until they change."""

import os
import time
from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any, TypeVar

from dtype_lint.source.loading import read_file
from dtype_lint.source.python import SourceError

State = dict[str, Any]  # As JSON holds it.
T = TypeVar("T")

TICK_NS = 20_000_000  # File times come from a clock that lags by up to one tick.


class Store:
    """Paths are relative to `root`. With no earlier `state`, nothing is meant to be kept."""

    def __init__(self, root: str, paths: list[str], state: State | None) -> None:
        self.root, self.paths = root, paths
        self._prefix = os.path.join(root, "")
        self.state: State = {"files": {}, "tables": {}, "memos": {}} | (state or {})
        self.has_changed = False
        self._is_kept = state is not None
        self._changed = set(paths) if state is None else self._compare()

    def _compare(self) -> set[str]:
        """Return the paths whose content is new. A fresh checkout changes only their times."""
        started, old = time.time_ns() - TICK_NS, self.state["files"]
        new, changed = {}, set()
        for path in self.paths:
            try:
                status = os.stat(self._prefix + path)
            except OSError:
                continue
            stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            known = old.get(path)
            if known is None or known[0] != stamp:
                digest = sha256(self.read(path)).hexdigest()[:16]
                if known is None or known[1] != digest:
                    changed.add(path)
                is_settled = max(status.st_mtime_ns, status.st_ctime_ns) < started
                known, self.has_changed = [stamp if is_settled else None, digest], True
            new[path] = known
        self.state["files"] = new
        self._forget(changed | (old.keys() - new.keys()), {*map(_stem, new.keys() - old.keys())})
        return changed

    def _forget(self, changed: set[str], new_stems: set[str]) -> None:
        if not changed:
            return
        self.has_changed = True
        self.state["memos"] = {
            key: memo
            for key, memo in self.state["memos"].items()
            if changed.isdisjoint(memo[1]) and new_stems.isdisjoint(memo[2])
        }
        for _, table in self.state["tables"].values():
            for path in changed:
                table.pop(path, None)

    def read(self, path: str) -> bytes:
        try:
            return read_file(self._prefix + path)
        except SourceError:
            return b""  # A Python file gets its own finding when it is checked.

    def table(
        self, kind: str, version: str, paths: Iterable[str], learn: Callable[[str, bytes], T]
    ) -> dict[str, T]:
        """Return what each file gives by itself, where that is anything. Ask once for each kind."""
        known_version, table = self.state["tables"].get(kind, (None, {}))
        if known_version != version:
            table, self.has_changed = {}, True
        for path in paths if known_version != version else self._changed.intersection(paths):
            if learnt := learn(path, self.read(path)):
                table[path] = learnt
        self.state["tables"][kind] = version, table
        return dict(sorted(table.items()))

    def memo(self, key: str, learn: Callable[[set[str]], T]) -> T:
        """`learn` adds each absolute path that it reads, or looks for, to the set."""
        if key not in self.state["memos"]:
            looked_at = set[str]()
            value = learn(looked_at)
            paths = {
                each.removeprefix(self._prefix) for each in (looked_at if self._is_kept else ())
            }
            read = {each for each in paths if each in self.state["files"]}
            self.state["memos"][key] = value, sorted(read), sorted({*map(_stem, paths - read)})
            self.has_changed = True
        known: T = self.state["memos"][key][0]
        return known


def _stem(path: str) -> str:
    """Return the last name of the module at a path."""
    folder, name = os.path.split(path)
    return os.path.basename(folder) if name == "__init__.py" else name.partition(".")[0]
