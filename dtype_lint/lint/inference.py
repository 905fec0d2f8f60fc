"""Infer from a whole project how it runs, so that no finding depends on which files are named."""

import os
from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import Protocol

from dtype_lint.lint import collector
from dtype_lint.model.names import Names
from dtype_lint.model.setups import Plan
from dtype_lint.setups import gathering
from dtype_lint.setups.planning import Planner
from dtype_lint.setups.store import State, Store
from dtype_lint.source.projects import marked_root

MOST_FILES = 20_000  # Of Python, and as many again of settings.


class Shelf(Protocol):
    """Where what is learnt of a project is kept. `near` is the folder of its settings."""

    def load(self, root: str, near: str) -> State: ...

    def save(self, root: str, near: str, state: State) -> None: ...


class Inference:
    def __init__(self, root: str, files: list[str], state: State | None, names: Names) -> None:
        self.root = root
        self._prefix = os.path.join(root, "")
        self.store = Store(root, [each[len(self._prefix) :] for each in files], state)
        with collector.paused():
            self.gathered = gathering.Gathered(self.store, names)
            self.planner = Planner(self.gathered)
            self.gathered.free_trees()

    def plan(self, path: str) -> Plan:
        path = path.removeprefix(self._prefix)
        callers = [(self._prefix + e, self.planner.plan(e)) for e in self.gathered.callers_of(path)]
        return self.planner.plan(path)._replace(callers=tuple(callers))


class Projects:
    """`list_files` gives the files that count under a folder, folder by folder.

    `on_read` is told of each file and folder just before an inference comes to depend on it.
    """

    def __init__(
        self,
        list_files: Callable[[str], Iterable[list[str]]],
        on_read: Callable[[str], None] | None = None,
        shelf: Shelf | None = None,
    ) -> None:
        self._list_files, self._on_read, self._shelf = list_files, on_read, shelf
        self._by_folder: dict[str, Inference] = {}
        self._roots: dict[str, bool] = {}
        self.by_root: dict[str, Inference] = {}

    def around(self, folder: str, names: Names, near: str) -> Inference:
        if folder not in self._by_folder:
            root = marked_root(folder, known=self._roots) or _top_package(folder)
            if (root or folder) not in self.by_root:
                listed = self._list_files(root) if root else [_loose_files(folder)]
                files = _counted(chain.from_iterable(map(self._noted, listed)))
                self.by_root[root or folder] = self._infer(root or folder, files, names, near)
            self._by_folder[folder] = self.by_root[root or folder]
        return self._by_folder[folder]

    def known(self, folder: str) -> Inference | None:
        """Return None if no file there has needed it."""
        return self._by_folder.get(folder)

    def _infer(self, root: str, files: list[str], names: Names, near: str) -> Inference:
        state = self._shelf.load(root, near) if self._shelf else None
        inferred = Inference(root, files, state, names)
        if self._shelf and inferred.store.has_changed:
            self._shelf.save(root, near, inferred.store.state)
        return inferred

    def _noted(self, files: list[str]) -> list[str]:
        if self._on_read and files:
            for path in (os.path.dirname(files[0]), *files):
                self._on_read(path)
        return files


def _counted(files: Iterable[str]) -> list[str]:
    """A project that is too large shows nothing, and so is checked for everything."""
    python, others = list[str](), list[str]()
    for path in islice(files, 10 * MOST_FILES):
        (python if path.lower().endswith(gathering.PYTHON) else others).append(path)
        if len(python) > MOST_FILES:
            return []
    return python + others[:MOST_FILES]


def _top_package(folder: str) -> str | None:
    """Some packages leave `__init__.py` out of an inner folder."""
    top = None
    while (parent := os.path.dirname(folder)) != folder:
        top = folder if os.path.isfile(os.path.join(folder, "__init__.py")) else top
        folder = parent
    return top


def _loose_files(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    return [os.path.join(folder, name) for name in names if gathering.is_read(name)]
