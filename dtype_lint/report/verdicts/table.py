"""For a terminal: what went wrong in each failure, then a table of all results."""

import shlex
from collections.abc import Iterator

from dtype_lint.model.phrases import percent, printable, shown, work_in_half
from dtype_lint.model.verdicts import Result, Verification
from dtype_lint.report.verdicts import wording

_HEADINGS = ("target", "precision", "verdict", "error", "matmuls in half", "origin")


def render(report: Verification) -> str:
    if report.results[0].untwinned is not None:
        return "".join(f"{printable(line)}\n" for line in _of_command(report))
    lines = [line for result in report.results for line in _details(result)]
    rows = [_HEADINGS, *map(_row, report.results)]
    widths = [max(len(row[column]) for row in rows) for column in range(len(_HEADINGS))]
    lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += ["", wording.summary(report)]
    return "".join(f"{printable(line)}\n" for line in lines)


def _of_command(report: Verification) -> Iterator[str]:
    first = report.results[0]
    for result in report.results:
        symptom = result.reason.removesuffix(f"; {result.explanation}")
        precision = "" if result.dtype == "float32" else f" ({wording.precision(result)})"
        yield f"{result.verdict}{precision}: {symptom}"
        yield from [f"  {result.explanation}"] if result.explanation else []
        yield from _place(result)
        yield from (f"  {line}" for line in wording.whereabouts(result))
        yield ""
    yield from (f"warning: {warning}" for warning in first.warnings)
    if editable := next(
        (e.origin for e in report.results if e.failed and e.origin and e.target), None
    ):
        forecast = f"--dtype {first.dtype} " * (first.mode == "forecast")
        where = shlex.quote(shown(editable.path))
        yield f"patch: dtype-lint repair {forecast}--in {where} -- {first.target}"
    yield wording.summary(report) + (
        f" {work_in_half(first.half_share)}." if first.half_share is not None else ""
    )


def _place(result: Result) -> Iterator[str]:
    if origin := result.origin:
        yield f"  --> {wording.place(origin)}" + (f", in {origin.module}" if origin.module else "")
        yield from (f"  {n:>5} | {text.strip()}" for n, text in wording.excerpt(origin, 0))
        for caller in origin.callers[:2]:
            yield f"  called from {shown(caller.path)}:{caller.line}"
        if origin.finding:
            yield f"  lint: {wording.finding_text(origin.finding)}"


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
    yield from _place(result)
    if result.checks and not is_probe:
        yield f"  checked: {', '.join(result.checks)}"
        yield f"  weights: {wording.weights_text(result.weights or '')}"
    for label, values in (("built with", result.init), ("inputs", result.inputs)):
        yield from [f"  {label}: {', '.join(values)}"] if values else []
    yield from (f"  warning: {warning}" for warning in result.warnings)
    yield ""
