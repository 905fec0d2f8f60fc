"""One line for each result."""

from dtype_lint.model.phrases import printable
from dtype_lint.model.verdicts import Verification
from dtype_lint.report.verdicts.wording import sentence


def render(report: Verification) -> str:
    return "".join(f"{printable(sentence(result))}\n" for result in report.results)
