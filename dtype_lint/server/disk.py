"""Notice when a file that a check has read changes. Not every editor reports that."""

import os
import stat
import time

from dtype_lint.setups.store import State
from dtype_lint.source.python import Source
from dtype_lint.source.workspace import Workspace


class WatchedWorkspace(Workspace):
    """Remembers how each path stood just before it was first looked at."""

    def __init__(self) -> None:
        super().__init__()
        self.stamps: dict[str, tuple[int, ...]] = {}

    def exists(self, path: str) -> bool:
        self.watch(path)
        return super().exists(path)

    def load(self, path: str) -> Source:
        self.watch(path)
        return super().load(path)

    def watch(self, path: str) -> None:
        if path not in self.stamps:
            self.stamps[path] = _stamp(path)

    def drop_buffer(self, path: str) -> None:
        self.buffers.pop(path, None)
        self.stamps[path] = _stamp(path)

    def has_changed(self) -> bool:
        stamps = self.stamps.items()
        return any(path not in self.buffers and _stamp(path) != old for path, old in stamps)


class ProjectStamps:
    """The files that show how a project runs. They are many, so it looks once a second at most."""

    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._looked = time.monotonic()

    def watch(self, path: str) -> None:
        self._stamps[path] = _stamp(path, with_entries=True)

    def has_changed(self) -> bool:
        if time.monotonic() < self._looked + 1:
            return False
        self._looked = time.monotonic()
        return any(_stamp(path, with_entries=True) != old for path, old in self._stamps.items())


class MemoryShelf:
    """Keeps what is learnt of each project, so that a save costs only the files that it changed."""

    def __init__(self) -> None:
        self._states: dict[str, State] = {}

    def load(self, root: str, near: str) -> State:
        return self._states.get(root, {})

    def save(self, root: str, near: str, state: State) -> None:
        self._states[root] = state


def _stamp(path: str, with_entries: bool = False) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    if stat.S_ISDIR(status.st_mode) and not with_entries:
        return (0,)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
