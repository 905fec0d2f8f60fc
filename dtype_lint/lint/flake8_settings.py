"""What a project's flake8 settings say of line length, and of findings that it wants left alone."""

import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from typing import NamedTuple

from dtype_lint.lint.selection import split_words
from dtype_lint.model.catalogue import RULES
from dtype_lint.source.python import SourceError, read_bytes

FILE_NAMES = ("setup.cfg", "tox.ini", ".flake8")  # In the order in which flake8 looks.


class Flake8(NamedTuple):
    file: str
    options: Mapping[str, str]

    def muted(self, path: str) -> tuple[str, ...]:
        """A `select` that leaves our codes out mutes none: it may be older than the plugin."""
        folder = os.path.dirname(self.file)
        excluded = self._words("exclude", "extend-exclude")
        if any(self._matches(p, each) for each in _up_to(folder, path) for p in excluded):
            return tuple(RULES)
        ignored = self._words("ignore", "extend-ignore")
        for patterns, codes in _per_file(self.options.get("per-file-ignores", "")):
            ignored += codes if any(self._matches(each, path) for each in patterns) else ()
        selected = self._words("select", "extend-select")
        return tuple(
            code
            for code in RULES
            if _longest(ignored, code) >= max(len("MXP"), _longest(selected, code))
        )

    def _words(self, *keys: str) -> list[str]:
        return split_words(self.options.get(key, "") for key in keys)

    def _matches(self, pattern: str, path: str) -> bool:
        whole = os.path.normpath(os.path.join(os.path.dirname(self.file), pattern))
        has_folder = "/" in pattern or os.sep in pattern
        return fnmatch(path, whole) if has_folder else fnmatch(os.path.basename(path), pattern)


def _longest(prefixes: list[str], code: str) -> int:
    return max((len(each) for each in prefixes if code.startswith(each)), default=0)


def _up_to(folder: str, path: str) -> Iterator[str]:
    while len(path) > len(folder):
        yield path
        path = os.path.dirname(path)


def _per_file(text: str) -> Iterator[tuple[list[str], list[str]]]:
    """Read `a.py b/*.py: E1, E2  c.py: E3`."""
    patterns, codes = list[str](), list[str]()
    is_after_colon = False
    for word in re.findall(r"[^\s,:]+|:", text):
        if is_after_colon and not re.fullmatch(r"[A-Z]+\d*", word):
            yield patterns, codes
            patterns, codes, is_after_colon = [], [], False
        if word == ":":
            is_after_colon = True
        else:
            (codes if is_after_colon else patterns).append(word)
    yield patterns, codes


def in_folder(folder: str) -> Flake8 | None:
    for file in (os.path.join(folder, name) for name in FILE_NAMES):
        try:
            if os.path.isfile(file) and b"[flake8]" in (data := read_bytes(file)):
                return _parse(file, data.decode("utf-8-sig"))
        except (SourceError, ValueError):
            continue  # Another tool's broken file is that tool's to report.
    return None


def _parse(file: str, text: str) -> Flake8:
    import configparser

    parser = configparser.RawConfigParser(inline_comment_prefixes=("#",))
    try:
        parser.read_string(text)
        return Flake8(file, {key.replace("_", "-"): v for key, v in parser.items("flake8")})
    except configparser.Error as error:
        raise ValueError(error) from None
