"""The step summary: every finding and the suggested diffs, within GitHub's size limit."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from dtype_lint.lint.engine import NewContent
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.phrases import plural, printable
from dtype_lint.report.diff import unified
from dtype_lint.report.github import workspace, workspace_path
from dtype_lint.report.links import rule_in_html
from dtype_lint.report.markdown import fenced, in_html
from dtype_lint.report.summary import of_rewrites
from dtype_lint.report.text import location

MAX_BYTES = 1_000_000  # GitHub rejects the whole summary past 1 MiB.
_MAX_VERIFICATION = 20_000
_RESERVE = 2000  # For the headings, and for saying what was left out.
_VERDICTS = {0: "passed", 1: "failed"}


class Verification(NamedTuple):
    status: int
    text: str


def render_summary(
    diagnostics: Sequence[Diagnostic],
    changed: Collection[Diagnostic],
    rewrites: Mapping[str, NewContent],
    verification: Verification | None = None,
) -> str:
    """`diagnostics` come most important first, as the last are dropped if space runs out."""
    parts = ["## dtype-lint\n\n"]
    if verification:
        parts.append(f"Verification {_VERDICTS.get(verification.status, 'could not run')}.\n\n")
        parts.append(fenced(verification.text[:_MAX_VERIFICATION].rstrip(), "text"))
    if not diagnostics:
        return "".join(parts) + "No findings.\n"
    parts.append(f"{plural(len(diagnostics), 'finding')}, {len(changed)} on changed lines.\n\n")
    room = MAX_BYTES - _RESERVE - _size(parts)
    paths = [path for path in dict.fromkeys(each.path for each in diagnostics) if path in rewrites]
    diffs = [_diff(path, rewrites[path]) for path in paths]
    rows = [_row(each, each in changed) for each in diagnostics]
    shown_rows = _fitting(rows, room - min(_size(diffs), room // 4))
    shown_diffs = _fitting(diffs, room - _size(shown_rows))

    parts.append("<table>\n<tr><th>Where</th><th>Rule</th><th>Finding</th></tr>\n")
    parts += [*shown_rows, "</table>\n\n", _left_out(len(rows) - len(shown_rows), "finding")]
    if diffs:
        parts.append("### Suggested fixes\n\n`dtype-lint --fix` applies them.\n\n")
        parts += [*shown_diffs, _left_out(len(diffs) - len(shown_diffs), "diff")]
        notes = "\n".join(map(printable, of_rewrites(rewrites, "fix", written=False)))
        parts += _fitting([fenced(notes, "text")], MAX_BYTES - _size(parts))
    return "".join(parts)


def _row(diagnostic: Diagnostic, is_changed: bool) -> str:
    where = f"<code>{in_html(location(diagnostic, workspace(diagnostic.path)))}</code>"
    if is_changed:
        where += " <b>changed</b>"
    rule = f"{rule_in_html(diagnostic.code)} {diagnostic.level}"
    return f"<tr><td>{where}</td><td>{rule}</td><td>{in_html(diagnostic.message)}</td></tr>\n"


def _diff(path: str, rewrite: NewContent) -> str:
    patch = unified(path, rewrite.old, rewrite.new, workspace(path)).decode(errors="replace")
    title = f"<details><summary><code>{in_html(workspace_path(path))}</code></summary>\n\n"
    return title + fenced(patch.rstrip(), "diff") + "</details>\n\n"


def _size(parts: Iterable[str]) -> int:
    return sum(len(part.encode(errors="replace")) for part in parts)


def _fitting(parts: Iterable[str], room: int) -> list[str]:
    kept = []
    for part in parts:
        if (size := _size([part])) <= room:
            kept.append(part)
            room -= size
    return kept


def _left_out(count: int, noun: str) -> str:
    return f"{plural(count, f'more {noun}')} did not fit. Run `dtype-lint` to see all.\n\n" * (
        count > 0
    )
