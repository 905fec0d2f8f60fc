"""Ask git about the repository that holds a folder."""

import os
import subprocess

from dtype_lint.model.errors import UsageError

# A hook inherits these. They would point every call at one repository, or change what paths mean.
_INHERITED = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX"}
    | {f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")}
)
_SUBMODULE = b"160000"


class GitError(UsageError):
    """Git is missing, or refused."""


def git(folder: str, *arguments: str, timeout: float | None = None) -> bytes:
    unwanted = _INHERITED if top_of(folder) else _INHERITED - {"GIT_DIR", "GIT_WORK_TREE"}
    try:
        done = subprocess.run(
            # That setting names a program, and an unpacked archive may bring its own settings.
            ["git", "-c", "core.fsmonitor=", *arguments],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in unwanted},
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


def top_of(folder: str) -> str | None:
    """Return the nearest repository, submodule or worktree that holds a folder."""
    folder = os.path.abspath(folder)
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return folder


def tracked(top: str) -> set[str]:
    return {absolute(top, name) for name in git(top, "ls-files", "-z").split(b"\0") if name}


def not_checked_out(top: str) -> list[str]:
    """Return the files that a sparse checkout leaves out, and the submodules that are empty."""
    rows = (row.partition(b"\t") for row in git(top, "ls-files", "-ztvs").split(b"\0") if row)
    return [
        absolute(top, name)
        for head, _, name in rows
        if head[:1] in b"Ss"
        or (_SUBMODULE in head.split() and top_of(absolute(top, name)) != absolute(top, name))
    ]


def absolute(top: str, name: bytes) -> str:
    return os.path.normpath(os.path.join(top, os.fsdecode(name)))
