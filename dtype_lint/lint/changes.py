"""The lines that differ from a git revision."""

import codecs
import os
import re
from difflib import SequenceMatcher

from dtype_lint.lint.git import GitError, absolute, git, top_of, tracked
from dtype_lint.model.catalogue import NOT_CHECKED
from dtype_lint.model.diagnostics import Diagnostic, FlowEnd
from dtype_lint.source.loading import is_notebook, load_source
from dtype_lint.source.projects import is_within
from dtype_lint.source.python import SourceError

_HUNK = re.compile(rb"@@ -\S+ \+(\d+)(?:,(\d+))? @@")
# Spelt out, so that nobody's git configuration changes what is parsed.
_DIFF = (
    "diff",
    "--unified=0",
    "--inter-hunk-context=0",
    "--find-renames",
    "--no-color",
    "--no-ext-diff",
    "--no-prefix",
    "--no-textconv",
    "--ignore-submodules",
    "--ignore-space-at-eol",
)
_SOURCES = ("*.py", "*.pyi", "*.ipynb")


class Changes:
    """The working tree against the point at which it left `revision`.

    Each file is judged in its own repository. One that has nothing to compare with counts whole.
    """

    def __init__(self, revision: str, folder: str) -> None:
        top = os.fsdecode(git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n"))
        self._revision, self._top = revision, os.path.realpath(top)
        start, self.has_common_history = _fork_point(revision, self._top)
        self._repositories: dict[str, _Repository | None] = {
            self._top: _Repository(self._top, start)
        }

    def touches(self, diagnostic: Diagnostic) -> bool:
        """Tell whether a finding, or another end of its flow, lies on a changed line."""
        return self._has_own_line(diagnostic) or any(self._has(e, 1) for e in diagnostic.related)

    def at_change(self, diagnostic: Diagnostic) -> Diagnostic:
        """Move a finding to the end of its flow that has changed, if its own line has not."""
        end = next((each for each in diagnostic.related if self._has(each, 1)), None)
        if end is None or self._has_own_line(diagnostic):
            return diagnostic
        own = diagnostic
        start = FlowEnd(
            own.path, own.line, own.cell, own.file_line, "the finding starts here", own.source
        )
        return own._replace(
            path=end.path,
            cell=end.cell,
            line=end.line,
            column=len(end.source) - len(end.source.lstrip()) + 1,
            end_line=end.line,
            end_column=len(end.source.rstrip()) + 1,
            message=f"{own.message}; this line: {end.message}",
            file_line=end.file_line,
            source=end.source,
            related=(start, *(each for each in own.related if each is not end)),
            edits=own.edits if own.path == end.path else (),
        )

    def _has_own_line(self, diagnostic: Diagnostic) -> bool:
        length = diagnostic.end_line - diagnostic.line + 1
        return self._has(diagnostic, None if diagnostic.code == NOT_CHECKED else length)

    def _has(self, place: Diagnostic | FlowEnd, length: int | None) -> bool:
        path = os.path.realpath(place.path)
        repository = self._around(path)
        return repository is None or repository.has(path, place, length)

    def _around(self, path: str) -> "_Repository | None":
        top = top_of(os.path.dirname(path)) or (self._top if is_within(path, self._top) else None)
        if top is not None and top not in self._repositories:
            try:
                self._repositories[top] = _Repository(top, self._start_in(top))
            except GitError:
                self._repositories[top] = None
        return None if top is None else self._repositories[top]

    def _start_in(self, top: str) -> str:
        outer = self._around(top) if top != os.path.dirname(top) else None
        if outer and top in outer.tracked:  # A submodule starts at the commit that was pinned.
            name = os.path.relpath(top, outer.top).replace(os.sep, "/")
            return git(outer.top, "rev-parse", f"{outer.start}:{name}").decode().strip()
        return _fork_point(self._revision, top)[0]


class _Repository:
    def __init__(self, top: str, start: str) -> None:
        self.top, self.start = top, start
        self.tracked = tracked(top)
        self._lines: dict[str, set[int]] = {}
        self._old_names: dict[str, bytes] = {}
        self._cell_lines: dict[str, set[tuple[int | None, int]]] = {}
        # `.gitattributes` may call source binary, but real binaries could be huge.
        self._read_diff(git(top, *_DIFF, "--text", start, "--", *_SOURCES))
        self._read_diff(git(top, *_DIFF, start, "--", *(f":!{each}" for each in _SOURCES)))

    def has(self, path: str, place: Diagnostic | FlowEnd, length: int | None) -> bool:
        """Tell whether some lines from a place on have changed, or with no length, any line."""
        if path not in self._lines or length is None:
            return path in self._lines or path not in self.tracked
        lines = range(place.line, place.line + length)
        if not is_notebook(path):
            return not self._lines[path].isdisjoint(lines)
        if path not in self._cell_lines:
            self._cell_lines[path] = self._changed_code(path)
        return any((place.cell, line) in self._cell_lines[path] for line in lines)

    def _changed_code(self, path: str) -> set[tuple[int | None, int]]:
        """Compare a notebook's code. Git's line numbers are those of a filtered copy."""
        new = load_source(path)
        try:
            blob = git(
                self.top, "cat-file", "blob", f"{self.start}:{os.fsdecode(self._old_names[path])}"
            )
            old = load_source(path, blob).lines
        except (GitError, SourceError):  # It was not there, or could not be read.
            old = []
        changes = SequenceMatcher(None, old, new.lines).get_opcodes()
        spans = (range(start, end) for tag, _, _, start, end in changes if tag != "equal")
        return {new.locate(index + 1) for span in spans for index in span}

    def _read_diff(self, diff: bytes) -> None:
        lines: set[int] = set()
        old_name = b""
        in_header = False  # Outside it, "+++ x" is an added line that reads "++ x".
        for row in diff.split(b"\n"):
            if row.startswith(b"diff --git "):
                in_header = True
            elif in_header and row.startswith(b"--- "):
                old_name = _unquote(row[4:])
            elif in_header and row.startswith(b"+++ "):
                path = absolute(self.top, _unquote(row[4:]))
                self._old_names[path] = old_name
                lines = self._lines.setdefault(path, set())
                in_header = False
            elif hunk := _HUNK.match(row):
                lines.update(range(int(hunk[1]), int(hunk[1]) + int(hunk[2] or 1)))


def _fork_point(revision: str, top: str) -> tuple[str, bool]:
    """Return the commit to compare with, and whether HEAD is known to descend from it."""
    try:
        found = git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except GitError:
        raise GitError(f"unknown git revision {revision!r}; it may need fetching") from None
    commit = found.decode().strip()
    try:
        return git(top, "merge-base", commit, "HEAD").decode().strip(), True
    except GitError:
        return commit, False


def _unquote(name: bytes) -> bytes:
    name = name.removesuffix(b"\t")
    if not name.startswith(b'"'):
        return name
    return codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
