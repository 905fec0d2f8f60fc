"""One line for each finding, as editors and flake8 users expect."""

from collections.abc import Sequence

from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.phrases import printable
from dtype_lint.report.text import location


def render(diagnostics: Sequence[Diagnostic]) -> str:
    return "".join(
        printable(f"{location(each)}: {each.code} {each.message}") + "\n" for each in diagnostics
    )
