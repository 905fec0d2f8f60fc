"""Where a project ends. A clone is someone else's text, and must not steer a write out of it."""

import os

_MARKERS = ("pyproject.toml", "setup.py", ".git")


def marked_root(
    folder: str, markers: tuple[str, ...] = _MARKERS, known: dict[str, bool] | None = None
) -> str | None:
    """Return the nearest folder with a marker. A home folder that is kept in git is no project."""
    home, known = os.path.expanduser("~"), {} if known is None else known
    while folder != home and (parent := os.path.dirname(folder)) != folder:
        if folder not in known:
            known[folder] = any(os.path.lexists(os.path.join(folder, name)) for name in markers)
        if known[folder]:
            return folder
        folder = parent
    return None


def boundary(folder: str) -> str | None:
    """Return the real folder of the repository around a folder, or else of its project."""
    folder = os.path.realpath(folder)
    return marked_root(folder, (".git",)) or marked_root(folder)


def is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def stays_in(path: str, real_folder: str) -> bool:
    """Tell whether a path leads to somewhere in a folder, other than git's own files."""
    real = os.path.realpath(path)
    is_gits = ".git" in real[len(real_folder) :].lower().split(os.sep)
    return is_within(real, real_folder) and not is_gits


def link_out(path: str) -> str | None:
    """Return the link on the way to a path that leads out of the project in which it lies."""
    link = path = os.path.abspath(path)
    while (parent := os.path.dirname(link)) != link:
        if os.path.islink(link):
            # Outside any project, a linked folder is the user's own way to get somewhere.
            limit = boundary(parent) or (_loose_boundary(parent) if link == path else None)
            if limit and not stays_in(link, limit):
                return link
        link = parent
    return None


def _loose_boundary(folder: str) -> str:
    folder = os.path.realpath(folder)
    return os.getcwd() if is_within(folder, os.getcwd()) else folder
