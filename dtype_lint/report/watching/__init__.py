"""The report on a watched run, as text or JSON."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from dtype_lint.model.catalogue import RULES
from dtype_lint.model.phrases import plural, printable, relative_path, shown, work_in_half
from dtype_lint.model.watching import WatchResult
from dtype_lint.report.verdicts import wording
from dtype_lint.report.verdicts.json import origin_record

FORMATS = ("full", "json")


def render(result: WatchResult, output_format: str) -> str:
    if output_format == "json":
        return json.dumps(_document(result), indent=2) + "\n"
    return "".join(f"{printable(line)}\n" for line in (headline(result), *_details(result)))


def headline(result: WatchResult) -> str:
    if result.step is None:
        return f"dtype-lint watch: {result.verdict}"
    rank = "" if result.rank is None else f", rank {result.rank}"
    return f"step {result.step}{rank}: {result.verdict}"


def summary(result: WatchResult) -> str:
    text = f"{plural(result.steps, 'step')} seen, {result.skipped} skipped"
    text += f", on {result.device}." if result.device else "."
    if result.half_share is not None:
        text += f" {work_in_half(result.half_share)}."
    return text + (" The run was stopped." if result.stopped else "")


def advice(result: WatchResult) -> Iterator[tuple[str, str]]:
    """Yield what to do about it, each with its label."""
    origin = result.origin
    finding = origin.finding if origin else None
    if origin and finding and finding.code == result.rule:
        yield "rule", wording.finding_text(finding)
    elif result.rule in RULES:
        yield "rule", f"{result.rule} {RULES[result.rule].name}"
    if result.fix:
        yield "fix", result.fix
    elif origin and finding and finding.fixable:
        path = shlex.quote(shown(origin.path))
        yield "fix", f"dtype-lint --diff --unsafe-fixes --select {finding.code} {path}"
    if result.saved:
        target = shlex.quote(shown(result.saved))
        target += " --dtype bfloat16" if result.dtype == "bfloat16" else ""
        yield "saved", f"dtype-lint verify {target}"
        if origin:
            yield "patch", f"dtype-lint repair {target} --in {shlex.quote(shown(origin.path))}"
        yield "note", "the saved step holds the weights and a batch of your training data"


def _details(result: WatchResult) -> Iterator[str]:
    cause, *effect = re.split(r"(?<=\.) (?=[A-Z])", result.reason, maxsplit=1)
    yield f"  {cause}"
    if origin := result.origin:
        yield f"  --> {wording.place(origin)}" + (f", in {origin.module}" if origin.module else "")
        for number, text in wording.excerpt(origin, 0):
            yield f"  {number:>5} | {text.strip()}"
    yield from (f"  {each}" for each in effect)
    yield from (f"  {label}: {text}" for label, text in advice(result))
    yield from (f"  warning: {each}" for each in result.warnings)
    if result.steps:
        yield f"  {summary(result)}"


def _document(result: WatchResult) -> dict[str, Any]:
    names = ("verdict", "step", "rank", "steps", "skipped")
    rest = ("reason", "warnings", "dtype", "rule", "fix", "stopped", "device", "half_share")
    return {
        **{name: getattr(result, name) for name in names},
        "origin": result.origin and origin_record(result.origin),
        **{name: getattr(result, name) for name in rest},
        "saved": result.saved and relative_path(result.saved),
    }
