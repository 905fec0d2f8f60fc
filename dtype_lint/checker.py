"""Run the analysis and the rules on one parsed file."""

import ast
from collections.abc import Collection
from typing import NamedTuple

from dtype_lint.findings import Finding


class Checked(NamedTuple):
    """The findings, sorted, and every other path that was read or looked for to reach them."""

    findings: list[Finding]
    dependencies: frozenset[str]


class Checker:
    """Checks files one after another, and keeps a bounded store of the modules they import."""

    def check(
        self,
        path: str,
        text: str,
        tree: ast.Module,
        codes: Collection[str],
        target_dtypes: Collection[str],
    ) -> Checked:
        """Check `tree`, parsed from `text`, as if it stood at the absolute `path`."""
        raise NotImplementedError

    def forget(self, path: str) -> None:
        """Drop what is known of a file that has been rewritten."""
        raise NotImplementedError
