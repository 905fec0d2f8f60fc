"""Find the files to check under the paths that were given."""

import os
from collections.abc import Callable, Iterable, Iterator

from dtype_lint.lint.ignores import Ignores
from dtype_lint.lint.settings import Settings, SettingsFinder
from dtype_lint.model.errors import UsageError

_SUFFIXES = (".py", ".ipynb")
_SKIPPED_FOLDERS = frozenset(
    {
        ".dtype_lint_cache",
        ".eggs",
        ".git",
        ".hg",
        ".ipynb_checkpoints",
        ".mypy_cache",
        ".nox",
        ".svn",
        ".tox",
        ".venv",
        "__pycache__",
        "__pypackages__",
        "node_modules",
        "site-packages",
    }
)
_ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})


def find_files(
    paths: Iterable[str], finder: SettingsFinder, force_exclude: bool = False
) -> list[str]:
    """Return absolute paths, sorted, each real file once.

    A path that is named is taken whatever its suffix, and even if it is excluded or ignored,
    unless `force_exclude` is set.
    """
    found: set[str] = set()
    for given in paths:
        if not os.path.lexists(given):
            raise UsageError(f"no such file or folder: {given}")
        path = os.path.abspath(given)
        is_folder = os.path.isdir(path)
        if force_exclude and finder.for_file(path).is_excluded(path, is_folder):
            continue
        found.update(*files_by_folder(path, finder.for_folder) if is_folder else [[path]])
    return _without_aliases(found)


def _is_source(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def files_by_folder(
    top: str, settings_of: Callable[[str], Settings], is_wanted: Callable[[str], bool] = _is_source
) -> Iterator[list[str]]:
    """Yield the files to check in each folder, the shallowest first, in an order that is fixed."""
    lifted = [each for each in settings_of(top).excludes if each.empties(top)]
    pending = [(top, Ignores.above(top), False)]
    for folder, ignores, is_ignored in pending:
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError:
            yield [folder]  # Reading it fails again, and is then reported with the cause.
            continue
        if folder != top and not _ENVIRONMENT_MARKERS.isdisjoint(entries):
            continue
        if ".git" in entries or ".gitignore" in entries:
            ignores = ignores.inside(folder, ".git" in entries)
        settings = settings_of(folder)
        excludes = [each for each in settings.excludes if each not in lifted]
        files = []
        for name, entry in sorted(entries.items()):
            is_folder = entry.is_dir(follow_symlinks=False)
            if name in _SKIPPED_FOLDERS or not (is_folder or is_wanted(name)):
                continue
            if any(each.verdict(entry.path, is_folder) for each in excludes):
                continue
            is_hidden = settings.respect_gitignore and (
                (is_ignored and ".git" not in entries) or ignores.matches(entry.path, is_folder)
            )
            if is_hidden and not ignores.is_tracked(entry.path):
                continue
            if is_folder:
                pending.append((entry.path, ignores, is_hidden))
            elif not (entry.is_symlink() and os.path.isdir(entry.path)):
                files.append(entry.path)
        yield files


def _without_aliases(paths: set[str]) -> list[str]:
    """Keep one name for each file, a real one if there is one, so that nothing is fixed twice."""
    real_folders = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, paths))}
    chosen: dict[str, str] = {}
    for path in sorted(paths):
        folder, name = os.path.split(path)
        is_link = os.path.islink(path)
        real = os.path.realpath(path) if is_link else os.path.join(real_folders[folder], name)
        if real not in chosen or real == path:
            chosen[real] = path
    return sorted(chosen.values())
