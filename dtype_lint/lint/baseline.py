"""A file of accepted findings. It knows each by its statement, so code may move and be wrapped."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from dtype_lint.lint.anchors import one_line
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.catalogue import NOT_CHECKED
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.errors import UsageError
from dtype_lint.source.magics import PROMPT
from dtype_lint.source.projects import is_within
from dtype_lint.source.python import SourceError, parse_text, read_bytes

VERSION = 2
_MAX_BYTES = 200_000_000
_LAYOUT = re.compile(r"""[\s(),'"]""")  # Pythons differ in how they spell a tree with these.


class Key(NamedTuple):
    """An entry has a `statement`, or else a `source` line, which is all that version 1 had."""

    path: str  # Relative to the baseline's folder, with forward slashes.
    code: str
    scope: str = ""
    statement: str = ""
    after: str = ""
    source: str = ""

    def marks(self) -> list[tuple[str, ...]]:
        """Return what a finding must share with this entry, from the closest match on."""
        if self.statement:
            mark = (self.path, self.code, _LAYOUT.sub("", self.statement))
            return [(*mark, self.scope, _LAYOUT.sub("", self.after)), (*mark, self.scope), (), mark]
        statement = _LAYOUT.sub("", _as_statement(self.source))
        line = (self.path, self.code, "line", self.source)
        return [(), (), line, (self.path, self.code, statement) if statement else ()]


def _as_statement(line: str) -> str:
    try:
        return " ".join(map(one_line, parse_text(line, "baseline").body))
    except SourceError:
        return ""


class Baseline:
    """The accepted findings of one file, at an absolute path."""

    def __init__(self, path: str, counts: Counter[Key] | None = None) -> None:
        self.path = path
        self.counts = counts or Counter()
        self._folder = os.path.dirname(path)
        self._keys: dict[str, list[Key]] = {}  # Of each file, as they were read.
        for key in self.counts:
            self._keys.setdefault(key.path, []).append(key)

    @classmethod
    def read(cls, path: str) -> "Baseline":
        if not os.path.lexists(path):
            raise UsageError(f"no such baseline: {path}; create it with --write-baseline")
        try:
            return cls(path, parse(read_bytes(path, _MAX_BYTES)))
        except (SourceError, ValueError) as error:
            raise UsageError(f"bad baseline {path}: {error}") from None

    def write(self) -> None:
        from dtype_lint.source.writing import WriteError, write_atomically

        try:
            write_atomically(self.path, render(self.counts))
        except WriteError as error:
            raise UsageError(f"cannot write the baseline {self.path}: {error}") from None

    def key(self, diagnostic: Diagnostic) -> Key:
        if diagnostic.anchor.statement:
            return Key(self._relative(diagnostic.path), diagnostic.code, *diagnostic.anchor)
        return self._line_key(diagnostic)

    def _line_key(self, diagnostic: Diagnostic) -> Key:
        source = " ".join(diagnostic.source.split())
        if diagnostic.cell and (prompt := PROMPT.match(source)):
            source = source[prompt.end() :]
        return Key(self._relative(diagnostic.path), diagnostic.code, source=source)

    def accepted(self, diagnostics: Sequence[Diagnostic]) -> set[int]:
        """Return which are listed. Each entry goes to the finding that is most like it.

        A file that could not be read is never accepted: anything may have been added to it.
        """
        paths = {self._relative(each.path) for each in diagnostics}
        left = Counter(
            {key: self.counts[key] for path in paths for key in self._keys.get(path, ())}
        )
        entries = {key: key.marks() for key in sorted(left) if key.code != NOT_CHECKED}
        waiting = {index: self.key(each).marks() for index, each in enumerate(diagnostics)}
        for index, marks in waiting.items():
            marks[2] = self._line_key(diagnostics[index]).marks()[2]
        for closeness in range(4):
            by_mark = defaultdict(list)
            for key, marks in entries.items():
                by_mark[marks[closeness]].append(key)
            for index, marks in list(waiting.items()):
                keys = by_mark[marks[closeness]] if marks[closeness] else []
                while keys and not left[keys[-1]]:
                    keys.pop()
                if keys:
                    left[keys[-1]] -= 1
                    del waiting[index]
        return set(range(len(diagnostics))) - waiting.keys()

    def update(
        self,
        checked: dict[str, Collection[str]],
        possible: Sequence[Diagnostic],
        wanted: Sequence[Diagnostic],
        is_deleted: Callable[[str], bool],
    ) -> tuple[int, int]:
        """Keep the entries that are still `possible`, add the `wanted`, and count both changes.

        `checked` has the codes that were looked for in each file. Other entries stay.
        """
        codes = {self._relative(path): each for path, each in checked.items()}
        broken = {self._relative(each.path) for each in possible if each.code == NOT_CHECKED}
        unjudged = Counter[Key]()
        for key, count in self.counts.items():
            judged = key.code in codes.get(key.path, ()) and key.path not in broken
            if not (judged or is_deleted(os.path.join(self._folder, key.path))):
                unjudged[key] = 0 if key.code == NOT_CHECKED else count
        kept = Counter(self.key(possible[index]) for index in self.accepted(possible))
        added = Counter(self.key(each) for each in wanted if each.code != NOT_CHECKED) - kept
        kept = Counter({key: count for key, count in kept.items() if key.path not in broken})
        removed = self.counts.total() - (unjudged + kept).total()
        self.counts = unjudged + kept + added
        return added.total(), removed

    def _relative(self, path: str) -> str:
        folder = self._folder
        if not is_within(path, folder):  # One of the two may have been reached by a link.
            parent, name = os.path.split(path)
            path, folder = os.path.join(os.path.realpath(parent), name), os.path.realpath(folder)
        return os.path.relpath(path, folder).replace(os.sep, "/")


class BaselineFilter:
    """Drops the diagnostics that each file's baseline accepts."""

    def __init__(self, finder: SettingsFinder) -> None:
        self._finder = finder
        self._baselines: dict[str, Baseline] = {}

    def baseline_for(self, file: str) -> Baseline | None:
        path = self._finder.for_file(file).baseline
        if path is not None and path not in self._baselines:
            self._baselines[path] = Baseline.read(path)
        return None if path is None else self._baselines[path]

    def __call__(self, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        by_file: dict[str, list[int]] = defaultdict(list)
        for index, diagnostic in enumerate(diagnostics):
            by_file[diagnostic.path].append(index)
        accepted = set()
        for file, indices in by_file.items():
            if baseline := self.baseline_for(file):
                accepted |= {
                    indices[n] for n in baseline.accepted([diagnostics[i] for i in indices])
                }
        return [each for index, each in enumerate(diagnostics) if index not in accepted]


def parse(data: bytes) -> Counter[Key]:
    """Raises `ValueError` with the cause."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        conflict = b"\n<<<<<<< " in data
        raise ValueError(
            "it holds a merge conflict" if conflict else f"not JSON: {error}"
        ) from None
    if not isinstance(document, dict) or "version" not in document:
        raise ValueError("it is not a dtype-lint baseline")
    if document["version"] not in (1, VERSION):
        raise ValueError(
            f"it has version {document['version']!r}, and this dtype-lint reads 1 and {VERSION}"
        )
    if not isinstance(document.get("findings"), list):
        raise ValueError("it has no list of findings")
    counts = Counter[Key]()
    for number, entry in enumerate(document["findings"], 1):
        if not _is_entry(entry):
            raise ValueError(
                f"finding {number} needs a path, a code, a statement or source, and a count over 0"
            )
        counts[Key(*(entry.get(field, "") for field in Key._fields))] += entry.get("count", 1)
    return counts


def render(counts: Counter[Key]) -> bytes:
    """Write one finding to a line, sorted, so that changes merge and read well."""
    rows = [json.dumps({**_fields(key), "count": n}) for key, n in sorted(counts.items())]
    findings = ",".join(f"\n    {row}" for row in rows)
    return f'{{\n  "version": {VERSION},\n  "findings": [{findings}\n  ]\n}}\n'.encode()


def _fields(key: Key) -> dict[str, str]:
    left_out = ("source",) if key.statement else ("scope", "statement", "after")
    return {name: text for name, text in key._asdict().items() if name not in left_out}


def _is_entry(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    count = entry.get("count", 1)
    has_all = {"path", "code"} <= entry.keys() and ("statement" in entry or "source" in entry)
    texts = all(isinstance(entry.get(field, ""), str) for field in Key._fields)
    return has_all and texts and type(count) is int and count > 0
