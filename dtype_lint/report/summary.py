"""The closing lines of a run: what was changed, and what is left."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from dtype_lint.lint.engine import Action, NewContent
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.phrases import plural, relative_path
from dtype_lint.report.text import generated_hint

_RESIDUAL_CLAMP = "MXP301"
_VERBS = {
    "add-noqa": ("Suppressed", "Would suppress", "finding"),
    "remove-unused": ("Removed", "Would remove", "unused suppression"),
}


def of_rewrites(rewrites: Mapping[str, NewContent], action: Action, written: bool) -> Iterator[str]:
    if not rewrites:
        return
    counts = sum((rewrite.counts for rewrite in rewrites.values()), Counter[str]())
    done, planned, noun = _VERBS.get(action, ("Fixed", "Would fix", "finding"))
    listed = ", ".join(f"{count} {code}" for code, count in sorted(counts.items()))
    yield (
        f"{done if written else planned} {plural(counts.total(), noun)} "
        f"in {plural(len(rewrites), 'file')} ({listed})."
    )
    for path, rewrite in sorted(rewrites.items()):
        if rewrite.generated_from is not None:
            yield f"note: {relative_path(path)}: {generated_hint(rewrite.generated_from)}"
    if action not in _VERBS and counts[_RESIDUAL_CLAMP]:
        yield (
            f"note: the {_RESIDUAL_CLAMP} clamps buy finite answers, not right ones. Measure the "
            "error with `dtype-lint verify`, and search for an accurate patch with "
            "`dtype-lint repair`."
        )


def of_findings(
    diagnostics: Sequence[Diagnostic], files: int, action: Action, planned: bool = False
) -> Iterator[str]:
    """With `planned`, these are what a rewrite that was not written would leave."""
    checked = f"{plural(files, 'file')} checked"
    if not diagnostics:
        remain = " would remain" if planned else ""
        yield f"No findings{remain} ({checked})." if files else "No files to check."
        return
    levels = Counter[str](each.level for each in diagnostics)
    listed = ", ".join(plural(levels[k], k) for k in ("error", "warning", "note") if levels[k])
    line = f"{listed} would remain ({checked})." if planned else f"Found {listed} ({checked})."
    fixes = Counter(each.fix for each in diagnostics)
    if fixes["safe"] and action in ("check", "find-unused"):
        line += f" {fixes['safe']} can be fixed with --fix."
    if fixes["unsafe"] and action != "fix-unsafe":
        line += f" {fixes['unsafe']} can be fixed with --fix --unsafe-fixes."
    yield line
