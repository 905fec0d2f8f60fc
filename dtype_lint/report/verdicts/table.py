"""For a terminal: what went wrong in each failure, then a table of all results."""

from collections.abc import Iterator

from dtype_lint.model.phrases import percent, printable, shown
from dtype_lint.model.verdicts import Result, Verification
from dtype_lint.report.verdicts import wording

_HEADINGS = ("target", "precision", "verdict", "error", "matmuls in half", "origin")


def render(report: Verification) -> str:
    lines = [line for result in report.results for line in _details(result)]
    rows = [_HEADINGS, *map(_row, report.results)]
    widths = [max(len(row[column]) for row in rows) for column in range(len(_HEADINGS))]
    lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += ["", wording.summary(report)]
    return "".join(f"{printable(line)}\n" for line in lines)


def _row(result: Result) -> tuple[str, ...]:
    error = "" if result.error is None else percent(result.error)
    origin = (
        f"{result.origin.path.rpartition('/')[2]}:{result.origin.line}" if result.origin else ""
    )
    share = "" if result.half_share is None else f"{result.half_share:.0%}"
    return result.target, wording.precision(result), result.verdict, error, share, origin


def _details(result: Result) -> Iterator[str]:
    is_probe = result.checks == ("the probe",)
    if result.verdict == "pass" and is_probe and not result.warnings:
        return
    yield f"{result.target}, {wording.precision(result)}: {result.verdict}"
    yield from (f"  {part}" for part in result.reason.split("; ", 1))
    if origin := result.origin:
        yield f"  --> {wording.place(origin)}" + (f", in {origin.module}" if origin.module else "")
        yield from (f"  {n:>5} | {text.strip()}" for n, text in wording.excerpt(origin, 0))
        for caller in origin.callers[:2]:
            yield f"  called from {shown(caller.path)}:{caller.line}"
        if origin.finding:
            yield f"  lint: {wording.finding_text(origin.finding)}"
    if result.checks and not is_probe:
        yield f"  checked: {', '.join(result.checks)}"
        yield f"  weights: {wording.weights_text(result.weights or '')}"
    for label, values in (("built with", result.init), ("inputs", result.inputs)):
        yield from [f"  {label}: {', '.join(values)}"] if values else []
    yield from (f"  warning: {warning}" for warning in result.warnings)
    yield ""
