"""The lines that differ from a git revision."""

import codecs
import os
import re
import subprocess

from dtype_lint.model.catalogue import NOT_CHECKED
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.errors import UsageError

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


class GitError(UsageError):
    """Git is missing, or refused."""


def git(folder: str, *arguments: str, timeout: float | None = None) -> bytes:
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"cannot run git: {error}") from None
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise GitError(f"git {arguments[0]} failed: {complaint}")
    return done.stdout


class Changes:
    """The working tree against the point at which it left `revision`. New files count whole."""

    def __init__(self, revision: str, folder: str) -> None:
        top = os.fsdecode(git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n"))
        self._top = os.path.realpath(top)
        self._lines: dict[str, set[int]] = {}
        self._read_diff(git(top, *_DIFF, _fork_point(revision, top), "--"))
        untracked = git(top, "ls-files", "--others", "--exclude-standard", "-z")
        self._new = {self._absolute(name) for name in untracked.split(b"\0") if name}

    def touches(self, diagnostic: Diagnostic) -> bool:
        """Tell whether a finding, or another end of its flow, lies on a changed line."""
        if diagnostic.code == NOT_CHECKED and os.path.realpath(diagnostic.path) in self._lines:
            return True
        first = diagnostic.file_line
        span = range(first, first + diagnostic.end_line - diagnostic.line + 1)
        return self._has(diagnostic.path, span) or any(
            self._has(place.path, range(place.file_line, place.file_line + 1))
            for place in diagnostic.related
        )

    def _has(self, path: str, lines: range) -> bool:
        path = os.path.realpath(path)
        return path in self._new or not self._lines.get(path, set()).isdisjoint(lines)

    def _absolute(self, name: bytes) -> str:
        return os.path.normpath(os.path.join(self._top, os.fsdecode(name)))

    def _read_diff(self, diff: bytes) -> None:
        lines: set[int] = set()
        in_header = False  # Outside it, "+++ x" is an added line that reads "++ x".
        for row in diff.split(b"\n"):
            if row.startswith(b"diff --git "):
                in_header = True
            elif in_header and row.startswith(b"+++ "):
                lines = self._lines.setdefault(self._absolute(_unquote(row[4:])), set())
                in_header = False
            elif hunk := _HUNK.match(row):
                lines.update(range(int(hunk[1]), int(hunk[1]) + int(hunk[2] or 1)))


def _fork_point(revision: str, top: str) -> str:
    try:
        found = git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except GitError:
        raise GitError(f"unknown git revision {revision!r}; it may need fetching") from None
    commit = found.decode().strip()
    try:
        return git(top, "merge-base", commit, "HEAD").decode().strip()
    except GitError:
        return commit  # A shallow clone has no common history.


def _unquote(name: bytes) -> bytes:
    name = name.removesuffix(b"\t")
    if not name.startswith(b'"'):
        return name
    return codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
