"""Say what a repair did, or what it tried and what is left."""

import json
from collections.abc import Iterator
from typing import Any

from dtype_lint.model.phrases import percent, plural, relative_path, shown
from dtype_lint.model.verdicts import Result
from dtype_lint.repair.repairing import Offer, Repair
from dtype_lint.report.diff import unified
from dtype_lint.report.verdicts import wording
from dtype_lint.report.verdicts.json import record

_MOST_ATTEMPTS_SHOWN = 12
_FLOAT32 = {"identical": "bit-identical", "rounding": "equal to within rounding"}
_TWINS = {
    "identical": "the same, up to the first fault",
    "rounding": "within the tolerance, up to the first fault",
    "not compared": "not compared, as the command read no value twice alike",
}


def diff(repair: Repair) -> bytes:
    return b"".join(unified(path, old, new) for path, (old, new) in repair.files.items())


def summary(repair: Repair, written: bool) -> Iterator[str]:
    if not repair.needed:
        yield from map(wording.sentence, repair.wanted)
        ran = all(each.verdict == "pass" for each in repair.wanted)
        yield "Nothing to repair." if ran else "Nothing was repaired: it could not be judged."
        return
    if repair.offer:
        yield from _offer(repair, repair.offer)
    if repair.files:
        yield from _success(repair, written)
    elif repair.offer:
        yield from repair.notes
        yield "No file was changed."
    else:
        yield from _failure(repair)


def _standing(result: Result) -> str:
    error = "" if result.error is None else f" ({percent(result.error)} from float32)"
    return result.verdict + error


def _offer(repair: Repair, offer: Offer) -> Iterator[str]:
    modules = plural(len(offer.kept.names), "module")
    yield f"Paste these lines after `model` is loaded and cast. They keep {modules} in float32."
    yield ""
    yield from _changes(repair.before, offer.after, offer.moved_share, offer.float32_change)
    yield ""


def _changes(
    before: list[Result], after: list[Result], moved: float | None, float32: str | None
) -> Iterator[str]:
    for old, new in zip(before, after, strict=False):
        yield f"{wording.precision(old)}: {_standing(old)} -> {_standing(new)}"
        yield from (f"  warning: {warning}" for warning in new.warnings)
    is_command = after[0].untwinned is not None
    name, words = ("float32 twins", _TWINS) if is_command else ("float32", _FLOAT32)
    yield f"{name}: {words[float32 or 'identical']}"
    share = "it could not be counted" if moved is None else f"{moved:.0%}"
    yield f"matmul work moved to float32: {share}"
    weights = f"; weights: {wording.weights_text(after[0].weights or '')}"
    yield f"device: {after[0].device}{weights * (not is_command)}"


def _success(repair: Repair, written: bool) -> Iterator[str]:
    sentences = (f"{shown(step.path)}:{step.line}: {step.sentence}" for step in repair.steps)
    yield from dict.fromkeys(sentences)
    yield ""
    yield from _changes(repair.before, repair.after, repair.moved_share, repair.float32_change)
    files = plural(len(repair.files), "file")
    yield f"Repaired {files}." if written else f"{files} would be changed; --diff wrote nothing."


def _failure(repair: Repair) -> Iterator[str]:
    yield from (wording.sentence(each) for each in repair.wanted if each.failed)
    trials = f" in {plural(len(repair.attempts), 'trial')}" if repair.attempts else ""
    yield f"No patch was found{trials}. No file was changed."
    for steps, outcome in repair.attempts[:_MOST_ATTEMPTS_SHOWN]:
        more = f" (and {plural(len(steps) - 1, 'more edit')})" if steps[1:] else ""
        yield f"  {shown(steps[0].path)}:{steps[0].line}: {steps[0].sentence}{more} -> {outcome}"
    if hidden := repair.attempts[_MOST_ATTEMPTS_SHOWN:]:
        yield f"  and {len(hidden)} more, which --output-format json lists"
    if closest := repair.closest:
        where = f" in {shown(closest.origin.path)}" if closest.origin else ""
        yield f"What is left at best: {closest.verdict}{where}: {closest.reason}"
    yield from repair.notes
    for other in (each for each in repair.before if each not in repair.wanted):
        works = "passes" if other.verdict == "pass" else f"fails too ({other.verdict})"
        works = "was not run" if other.verdict == "not-run" else works
        yield f"As the code is, {wording.precision(other)} {works}."


def document(repair: Repair, written: bool) -> str:
    def edit(step: Any) -> dict[str, Any]:
        return {"path": relative_path(step.path), "line": step.line, "reason": step.sentence}

    content = {
        "repaired": bool(repair.files),
        "written": written,
        "before": [*map(record, repair.before)],
        "after": [*map(record, repair.after)] if repair.files else [],
        "edits": [*map(edit, repair.steps)],
        "diff": diff(repair).decode(errors="replace"),
        "float32": repair.float32_change if repair.files else None,
        "float32_share": repair.float32_share if repair.files else None,
        "moved_to_float32": repair.moved_share if repair.files else None,
        "tried": [{"edits": [*map(edit, s)], "outcome": outcome} for s, outcome in repair.attempts],
        "notes": repair.notes,
        "keep_in_float32": repair.offer and _offer_record(repair.offer),
    }
    return json.dumps(content, indent=2) + "\n"


def _offer_record(offer: Offer) -> dict[str, Any]:
    return {
        "modules": offer.kept.names,
        "code": offer.kept.source(),
        "after": [*map(record, offer.after)],
        "moved_to_float32": offer.moved_share,
    }
