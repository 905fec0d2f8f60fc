"""Path patterns in the syntax of .gitignore."""

import os
from collections.abc import Iterable


class Patterns:
    """Patterns that are relative to one folder."""

    def __init__(self, folder: str, lines: Iterable[str]) -> None:
        """Raises `ValueError` for a malformed pattern."""
        from pathspec import GitIgnoreSpec  # Slow to import, and most runs have no patterns.

        self._prefix = os.path.join(folder, "")
        self._spec = GitIgnoreSpec.from_lines(list(lines))

    def verdict(self, path: str, is_folder: bool = False) -> bool | None:
        """Tell whether an absolute path is matched, taken back by `!`, or (None) neither."""
        if not path.startswith(self._prefix):
            return None
        return self._spec.check_file(path[len(self._prefix) :] + "/" * is_folder).include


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
