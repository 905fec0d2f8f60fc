"""A file of accepted findings. It knows each by its source line, so lines may move."""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.catalogue import NOT_CHECKED
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.errors import UsageError
from dtype_lint.source.python import SourceError, read_bytes

VERSION = 1
_MAX_BYTES = 200_000_000


class Key(NamedTuple):
    path: str  # Relative to the baseline's folder, with forward slashes.
    code: str
    source: str


class Baseline:
    """The accepted findings of one file, at an absolute path."""

    def __init__(self, path: str, counts: Counter[Key] | None = None) -> None:
        self.path = path
        self.counts = counts or Counter()
        self._folder = os.path.dirname(path)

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
        source = " ".join(diagnostic.source.split())
        return Key(self._relative(diagnostic.path), diagnostic.code, source)

    def update(
        self, checked: dict[str, Collection[str]], diagnostics: Iterable[Diagnostic], grow: bool
    ) -> None:
        """Match a run that checked these codes in these files. Without `grow`, only remove."""
        found = Counter(map(self.key, diagnostics))
        codes = {self._relative(path): each for path, each in checked.items()}
        broken = {key.path for key in found if key.code == NOT_CHECKED}
        unjudged = Counter[Key]()
        for key, count in self.counts.items():
            judged = key.code in codes.get(key.path, ())
            judged = judged and (key.path not in broken or key.code == NOT_CHECKED)
            if not judged and os.path.lexists(os.path.join(self._folder, key.path)):
                unjudged[key] = count
        self.counts = unjudged | (found if grow else found & self.counts)

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, self._folder).replace(os.sep, "/")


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
        seen = Counter[tuple[str, Key]]()
        new = []
        for diagnostic in diagnostics:
            baseline = self.baseline_for(diagnostic.path)
            if baseline is not None:
                key = baseline.key(diagnostic)
                seen[diagnostic.path, key] += 1
                if seen[diagnostic.path, key] <= baseline.counts[key]:
                    continue
            new.append(diagnostic)
        return new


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
    if document["version"] != VERSION:
        raise ValueError(
            f"it has version {document['version']!r}, and this dtype-lint reads version {VERSION}"
        )
    if not isinstance(document.get("findings"), list):
        raise ValueError("it has no list of findings")
    counts = Counter[Key]()
    for number, entry in enumerate(document["findings"], 1):
        if not _is_entry(entry):
            raise ValueError(f"finding {number} needs a path, a code, a source and a count over 0")
        counts[Key(*(entry[field] for field in Key._fields))] += entry.get("count", 1)
    return counts


def render(counts: Counter[Key]) -> bytes:
    """Write one finding to a line, sorted, so that changes merge and read well."""
    rows = [json.dumps({**key._asdict(), "count": n}) for key, n in sorted(counts.items())]
    findings = ",".join(f"\n    {row}" for row in rows)
    return f'{{\n  "version": {VERSION},\n  "findings": [{findings}\n  ]\n}}\n'.encode()


def _is_entry(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    count = entry.get("count", 1)
    texts = all(isinstance(entry.get(field), str) for field in Key._fields)
    return texts and type(count) is int and count > 0
