"""Infer from a whole project how it runs, so that no finding depends on which files are named."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from dtype_lint.analysis import switches
from dtype_lint.analysis.uses import uses_in
from dtype_lint.model.modes import MODES, Setup
from dtype_lint.model.names import Names
from dtype_lint.source.excerpts import bracketed_statements
from dtype_lint.source.loading import load_source
from dtype_lint.source.projects import marked_root
from dtype_lint.source.python import SourceError, read_bytes

_MAY_USE = re.compile(
    rb"jit|trace|fx|export|quantiz|bit|nested|GradScaler|isnan|isinf|isneginf|isfinite|nan_to_num|\.(half|float|bfloat16|to)\("
)
_MOST_FILES = 20_000
_LARGEST_FILE = 20_000_000
_EVERYTHING = {*MODES, *switches.HALF_TYPES, switches.TYPED}


class Inference(NamedTuple):
    """Where each sign was first seen, as a path and a line."""

    seen: dict[str, tuple[str, int]]
    uses: tuple[str, ...] = ()

    @property
    def half_types(self) -> tuple[str, ...]:
        shown = tuple(each for each in switches.HALF_TYPES if each in self.seen)
        return shown if switches.TYPED in self.seen else switches.HALF_TYPES

    @property
    def setup(self) -> Setup:
        modes = tuple(mode for mode in MODES if mode in self.seen)
        is_typed = switches.TYPED in self.seen
        shown = (each for each in self.seen if is_typed or each not in switches.HALF_TYPES)
        return Setup(modes or MODES, tuple(sorted(shown)), self.uses)


class Projects:
    """`list_files` gives the files that a lint of a folder would check, folder by folder.

    `on_read` is told of each file and folder just before an inference comes to depend on it.
    """

    def __init__(
        self,
        list_files: Callable[[str], Iterable[list[str]]],
        on_read: Callable[[str], None] | None = None,
    ) -> None:
        self._list_files, self._on_read = list_files, on_read
        self._by_folder: dict[str, Inference] = {}
        self.by_root: dict[str, Inference] = {}

    def around(self, path: str, names: Names) -> Inference:
        folder = os.path.dirname(path)
        if folder not in self._by_folder:
            root = marked_root(folder) or _top_package(folder)
            if (root or folder) not in self.by_root:
                files = self._list_files(root) if root else [_loose_files(folder)]
                self.by_root[root or folder] = _scan(map(self._noted, files), names)
            self._by_folder[folder] = self.by_root[root or folder]
        return self._by_folder[folder]

    def _noted(self, files: list[str]) -> list[str]:
        if self._on_read and files:
            for path in (os.path.dirname(files[0]), *files):
                self._on_read(path)
        return files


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
    return [os.path.join(folder, name) for name in names if name.endswith((".py", ".ipynb"))]


def _scan(folders: Iterable[list[str]], names: Names) -> Inference:
    """Stop listing and reading as soon as everything is shown: one file's lint waits for this."""
    seen: dict[str, tuple[str, int]] = {}
    used = set[str]()
    files = (path for listed in folders for path in sorted(listed, key=_training_first))
    for count, path in enumerate(files):
        if count == _MOST_FILES:
            return Inference({})
        for sign, line in () if seen.keys() >= _EVERYTHING else _signs(path, seen, names):
            seen.setdefault(sign, (path, line))
        try:
            if _MAY_USE.search(data := read_bytes(path, _LARGEST_FILE)):
                used |= uses_in(load_source(path, data).parse())
        except (SourceError, RecursionError):
            continue
    return Inference(seen, tuple(sorted(used)))


def _training_first(path: str) -> bool:
    return "train" not in os.path.basename(path)


def _signs(path: str, seen: dict[str, tuple[str, int]], names: Names) -> Iterator[switches.Sign]:
    """The caller adds each sign to `seen` as it comes, which narrows what is left to look for."""

    def is_wanted(statement: str) -> bool:
        return switches.may_show_more(statement.encode(errors="replace"), seen)

    try:
        if not switches.may_show_more(data := read_bytes(path, _LARGEST_FILE), seen):
            return
        source = load_source(path, data)
        for tree, above in bracketed_statements(source, switches.words(seen), is_wanted):
            for sign, line in sorted(switches.signs(tree, names), key=lambda sign: sign[1]):
                if sign not in seen:
                    yield sign, source.file_line(above + line)
    except (SourceError, RecursionError):
        return  # That file gets its own finding when it is checked.
