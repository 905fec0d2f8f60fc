"""Where a module's imports lead on disk, and a bounded store of the modules found there."""

import os
from collections import Counter, OrderedDict

from dtype_lint.analysis.domain.modules import Module
from dtype_lint.source.python import SourceError
from dtype_lint.source.workspace import Workspace

# Imported trees are kept up to this much source. A tree takes about 25 times its text.
KEPT_CHARACTERS = 2_700_000
_PROJECT_MARKERS = ("pyproject.toml", "setup.py", ".git")


class Project:
    """Finds and loads imported files. Each look at the disk is added to `seen`."""

    def __init__(self, workspace: Workspace | None = None) -> None:
        self._workspace = workspace or Workspace()
        self._modules: OrderedDict[str, Module | None] = OrderedDict()
        self._kept = 0
        self._used: set[str] = set()
        self._popularity: Counter[str] = Counter()
        self._exists: dict[str, bool] = {}
        self._located: dict[tuple[str, str, int], tuple[str | None, set[str]]] = {}

    def forget(self, path: str) -> None:
        if module := self._modules.pop(path, None):
            self._kept -= module.size

    def load(self, path: str, seen: set[str]) -> Module | None:
        seen.add(path)
        if path in self._modules:
            self._modules.move_to_end(path)
            module = self._modules[path]
        else:
            module = self._modules[path] = self._read(path)
            self._kept += module.size if module else 0
        self._used.add(path)
        return module

    def trim(self) -> None:
        """Drop the least used trees. Not during a check, which compares their nodes."""
        self._popularity.update(self._used)
        self._used.clear()
        if self._kept > KEPT_CHARACTERS:
            for path in sorted(self._modules, key=lambda path: min(self._popularity[path], 8)):
                if self._kept > KEPT_CHARACTERS * 0.8:
                    self.forget(path)

    def _read(self, path: str) -> Module | None:
        try:
            source = self._workspace.load(path)
            tree = source.parse()
        except SourceError:
            return None  # that file gets its own finding when it is checked
        module = Module(path, source.text, tree)
        module.drop_long_helpers()
        return module

    def _has(self, path: str, seen: set[str]) -> bool:
        seen.add(path)
        if path not in self._exists:
            self._exists[path] = self._workspace.exists(path)
        return self._exists[path]

    def module_file(self, stem: str, seen: set[str]) -> str | None:
        """Return the file of the module or package at a path without its extension."""
        for path in (stem + ".py", f"{stem}{os.sep}__init__.py"):
            if self._has(path, seen):
                return path
        return None

    def locate(self, importer: str, dotted: str, level: int, seen: set[str]) -> str | None:
        """Return the path, without extension, that an import names within the project."""
        key = importer.rpartition(os.sep)[0] or os.sep, dotted, level
        if key not in self._located:
            looked_at: set[str] = set()
            self._located[key] = self._locate(*key, looked_at), looked_at
        stem, looked_at = self._located[key]
        seen |= looked_at
        return stem

    def _locate(self, folder: str, dotted: str, level: int, seen: set[str]) -> str | None:
        parts = dotted.split(".") if dotted else []
        if level:
            for _ in range(level - 1):
                folder = os.path.dirname(folder)
            return os.path.join(folder, *parts)
        above, is_inside, _ = (folder + os.sep).rpartition(f"{os.sep}{parts[0]}{os.sep}")
        for root in (*self._roots(folder, seen), *[above] * bool(is_inside)):
            top = os.path.join(root, parts[0])
            stem = os.path.join(root, *parts)
            if self.module_file(top, seen) or (len(parts) > 1 and self.module_file(stem, seen)):
                return stem
        return None

    def _roots(self, folder: str, seen: set[str]) -> list[str]:
        """Return the folders that absolute imports may start from, nearest first."""
        while self._has(os.path.join(folder, "__init__.py"), seen):
            if (parent := os.path.dirname(folder)) == folder:
                break
            folder = parent
        roots = [folder]
        for _ in range(4):
            if any(self._has(os.path.join(folder, name), seen) for name in _PROJECT_MARKERS):
                return [*roots, os.path.join(folder, "src")]
            folder = os.path.dirname(folder)
            roots.append(folder)
        return roots[:3]
