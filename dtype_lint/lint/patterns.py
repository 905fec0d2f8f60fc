"""Path patterns in the syntax of .gitignore."""

import os
from collections.abc import Iterable


class Patterns:
    """Patterns that are relative to one folder. Paths are absolute."""

    def __init__(self, folder: str, lines: Iterable[str]) -> None:
        """Raises `ValueError` for a malformed pattern."""
        from pathspec import GitIgnoreSpec  # Slow to import, and most runs have no patterns.

        self._prefix = os.path.join(folder, "")
        self._last_first = []
        for line in reversed(list(lines)):
            for_folders = line.rstrip().endswith("/")
            spec = GitIgnoreSpec.from_lines([line.rstrip()[:-1] if for_folders else line])
            self._last_first += [
                (each.regex.search, each.include, for_folders)
                for each in spec.patterns
                if each.regex
            ]

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Tell whether a path itself is matched, taken back by `!`, or (None) neither."""
        if path.startswith(self._prefix):
            name = path[len(self._prefix) :].replace(os.sep, "/")
            for search, is_matched, for_folders in self._last_first:
                # pathspec captures a group when what it matched is a folder above the path.
                if (is_folder or not for_folders) and (hit := search(name)) and not hit.lastindex:
                    return is_matched
        return None

    def covers(self, path: str, is_folder: bool = False) -> bool:
        """Tell whether a path is matched, or lies in a folder that is."""
        while len(path) > len(self._prefix):
            if self.verdict(path, is_folder):
                return True
            path, is_folder = os.path.dirname(path), True
        return False

    def empties(self, folder: str) -> bool:
        """Tell whether nothing in a folder would be left, as with `folder/` or `folder/*`."""
        takes_none_back = all(is_matched for _, is_matched, _ in self._last_first)
        any_name = os.path.join(folder, "\0")
        return self.covers(folder, is_folder=True) or (takes_none_back and self.covers(any_name))


def user_patterns(folder: str, patterns: Iterable[str]) -> Patterns:
    """Accept also the spellings that people bring from other tools: `./src`, absolute paths."""
    prefix = os.path.join(folder, "")
    lines = []
    for pattern in patterns:
        for start in ("./", prefix):
            if pattern.startswith(start):
                pattern = "/" + pattern.removeprefix(start)
                break
        lines.append(pattern)
    return Patterns(folder, lines)
