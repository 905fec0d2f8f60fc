"""Phrases that the formats share."""

from collections import Counter
from collections.abc import Iterator

from dtype_lint.model.phrases import plural, shown, work_in_half
from dtype_lint.model.verdicts import LinkedFinding, Origin, Result, Verification
from dtype_lint.source.loading import load_source
from dtype_lint.source.python import SourceError

_MOST_TESTS = 3


def precision(result: Result) -> str:
    return f"{result.dtype} {result.mode}" if result.mode else result.dtype


def place(origin: Origin) -> str:
    return f"{shown(origin.path)}:{origin.line}"


def sentence(result: Result) -> str:
    """Say everything that matters about a result on one line."""
    where = f" at {place(result.origin)}" if result.origin else ""
    on = f" on {result.device}" if result.device else ""
    said = f"{result.target} ({precision(result)}{on}): {result.verdict}{where}: {result.reason}"
    said += "".join(f"; {each}" for each in whereabouts(result))
    if result.cut_short and result.checks:
        said += f"; passed before that: {', '.join(result.checks)}"
    if result.half_share is not None:
        said += f"; {work_in_half(result.half_share)}"
    return said + "".join(f"; warning: {each}" for each in result.warnings)


def whereabouts(result: Result) -> Iterator[str]:
    """Say where in a command's run a fault came out."""
    at, origin = result.surfaced, result.origin
    if at and origin and (at.path, at.line) != (origin.path, origin.line):
        yield f"{'raised' if result.verdict == 'raises' else 'came out'} at {place(at)}"
    if result.tests:
        more = f", and {len(result.tests) - _MOST_TESTS} more" * (len(result.tests) > _MOST_TESTS)
        yield f"in {', '.join(result.tests[:_MOST_TESTS])}{more}"
    if result.ranks:
        yield f"on rank {', '.join(map(str, result.ranks))}"


def finding_text(finding: LinkedFinding) -> str:
    return f"{finding.code} at line {finding.line}: {finding.message}"


def weights_text(weights: str) -> str:
    if weights == "random":
        return "random, which cannot show an overflow that needs a checkpoint's (see --weights)"
    return weights


def summary(report: Verification) -> str:
    counts = Counter(result.verdict for result in report.results)
    listed = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    warnings = sum(len(result.warnings) for result in report.results)
    listed += f", with {plural(warnings, 'warning')}" if warnings else ""
    text = f"{plural(len(report.results), 'result')}: {listed}. Device: {report.device}."
    if any(each.emulated_autocast for each in report.results):
        text += " Autocast followed CUDA's policy, on the CPU."
    return text


def excerpt(origin: Origin, around: int) -> list[tuple[int, str]]:
    """Return the blamed line and its neighbours, numbered."""
    try:
        source = load_source(origin.path)
    except SourceError:
        return []
    numbers = range(max(1, origin.line - around), min(len(source.lines), origin.line + around) + 1)
    return [(number, source.line(number)) for number in numbers]
