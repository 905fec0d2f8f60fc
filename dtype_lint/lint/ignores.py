"""Which files git ignores."""

import os
import re
from contextlib import suppress

from dtype_lint.lint.patterns import Patterns
from dtype_lint.source.python import SourceError, read_bytes


class Ignores:
    """The ignore files in force in one folder, nearest first, and the repository that it is in."""

    def __init__(self, patterns: list[Patterns], repository: "_Repository | None") -> None:
        self._patterns, self._repository = patterns, repository

    @classmethod
    def above(cls, named: str) -> "Ignores":
        """Return those of the parents of a folder that was named, and so is to be checked."""
        folders = [named]
        while not os.path.exists(os.path.join(folders[-1], ".git")):
            if folders[-1] == os.path.dirname(folders[-1]):
                return cls([], None)
            folders.append(os.path.dirname(folders[-1]))
        outer = cls([], None)
        for folder in reversed(folders[1:]):
            outer = outer.inside(folder, folder == folders[-1])
        return cls([each for each in outer._patterns if not each.empties(named)], outer._repository)

    def inside(self, folder: str, is_repository: bool) -> "Ignores":
        own = _read(folder, os.path.join(folder, ".gitignore"))
        if is_repository:
            return Ignores(own + _read(folder, _exclude_file(folder)), _Repository(folder))
        return Ignores(own + self._patterns, self._repository) if own else self

    def matches(self, path: str, is_folder: bool) -> bool:
        verdicts = (each.verdict(path, is_folder) for each in self._patterns)
        return next((each for each in verdicts if each is not None), False)

    def is_tracked(self, path: str) -> bool:
        """No pattern hides such a file from git, nor the folders above it."""
        return self._repository is not None and self._repository.tracks(path)


class _Repository:
    def __init__(self, top: str) -> None:
        self._top = top
        self._paths: set[str] | None = None

    def tracks(self, path: str) -> bool:
        if self._paths is None:
            from dtype_lint.lint.git import GitError, tracked

            self._paths = set()
            with suppress(GitError):
                for each in tracked(self._top):
                    while each not in self._paths:
                        self._paths.add(each)
                        each = os.path.dirname(each)
        return path in self._paths


def _exclude_file(top: str) -> str:
    """In a worktree or a submodule, `.git` is a file that says where the folder is."""
    folder = os.path.join(top, ".git")
    for pointer in ("", "commondir"):
        if lines := _lines(os.path.join(folder, pointer) if pointer else folder):
            folder = os.path.join(folder if pointer else top, lines[0].removeprefix("gitdir: "))
    return os.path.join(folder, "info", "exclude")


def _lines(path: str) -> list[str]:
    try:
        text = read_bytes(path).decode("utf-8-sig", "surrogateescape")
    except SourceError:
        return []
    return [line for line in re.split("\r?\n", text) if line and line[0] != "#"]


def _read(folder: str, path: str) -> list[Patterns]:
    if not (os.path.isfile(path) and (lines := _lines(path))):
        return []
    try:
        return [Patterns(folder, lines)]
    except (ValueError, re.error):  # Git skips a malformed line and keeps the others.
        return [Patterns(folder, [line for line in lines if _is_pattern(line)])]


def _is_pattern(line: str) -> bool:
    try:
        Patterns("", [line])
    except (ValueError, re.error):
        return False
    return True
