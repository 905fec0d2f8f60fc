"""One line for each result."""

from dtype_lint.report.text import printable
from dtype_lint.verifier.reports.wording import sentence
from dtype_lint.verifier.results import Report


def render(report: Report) -> str:
    return "".join(f"{printable(sentence(result))}\n" for result in report.results)
