"""One line for each finding, as editors and flake8 users expect."""

from collections.abc import Sequence

from dtype_lint.diagnostics import Diagnostic
from dtype_lint.report.text import location, printable


def render(diagnostics: Sequence[Diagnostic]) -> str:
    return "".join(
        printable(f"{location(each)}: {each.code} {each.message}") + "\n" for each in diagnostics
    )
