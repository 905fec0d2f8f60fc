"""The flake8 plugin. It reads the same settings, and reports the same findings, as the command."""

import ast
import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from dtype_lint.lint import collector
from dtype_lint.model.catalogue import NOT_CHECKED
from dtype_lint.model.errors import UsageError

if TYPE_CHECKING:
    from dtype_lint.model.diagnostics import Diagnostic


class Plugin:
    """flake8 makes one for each file, and passes these arguments by name."""

    def __init__(self, tree: ast.Module, lines: Sequence[str], filename: str) -> None:
        self._tree = tree
        self._lines = lines
        self._filename = filename

    def run(self) -> Iterator[tuple[int, int, str, type]]:
        path, text = os.path.abspath(self._filename), "".join(self._lines)
        try:
            with collector.paused():
                found = _project(os.getcwd()).check(path, text, self._tree)
            reports = [(each.line, each.column - 1, each.code, each.message) for each in found]
        except Exception as error:  # One that escaped would lose every other file's findings.
            from dtype_lint.lint.failures import explain_failure

            cause = str(error) if isinstance(error, UsageError) else explain_failure(error)
            reports = [(1, 0, NOT_CHECKED, cause)]
        for line, column, code, message in reports:
            yield line, column, f"{code} {message}", type(self)


class _Project:
    """What one process keeps from file to file. Its imports wait until there is a file."""

    def __init__(self) -> None:
        from dtype_lint.lint.baseline import BaselineFilter
        from dtype_lint.lint.cache_files import DiskShelf
        from dtype_lint.lint.engine import Engine
        from dtype_lint.lint.settings import SettingsFinder

        self._shelf = DiskShelf()
        self._finder = SettingsFinder(shelf=self._shelf)
        self._not_accepted = BaselineFilter(self._finder)
        self._engine = Engine()

    def check(self, path: str, text: str, tree: ast.Module) -> "list[Diagnostic]":
        from dtype_lint.lint.engine import describe
        from dtype_lint.source.python import Source, normalise_line_ends

        settings = self._finder.for_file(path)
        if settings.is_excluded(path):
            return []
        source = Source(path, b"", normalise_line_ends(text))
        # flake8 applies `noqa` itself, so that `--disable-noqa` works.
        findings = self._engine.findings(source, settings.policy_for(path), tree, noqa=False)
        self._shelf.flush()
        return self._not_accepted(describe(source, findings))


@cache
def _project(working_directory: str) -> _Project:
    return _Project()
