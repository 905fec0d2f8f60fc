"""Say which set-ups a project has: in one line after a lint, and in full for `setups`."""

import json
import os
from collections.abc import Iterator
from textwrap import fill
from typing import Any

from dtype_lint.lint.inference import Inference
from dtype_lint.model.phrases import relative_path
from dtype_lint.model.setups import HALF_TYPES, Plan
from dtype_lint.setups import records
from dtype_lint.setups.records import SetUp

_OVERRIDE = "Override with --mode and --target-dtype."
_NO_SETUP = "Checked for cast and autocast, in float16 and bfloat16, as no set-up narrows it down."
_STRENGTHS = {
    records.SIDE_CODE: "It is in a test, an example or a tool, so it adds checks and hides none.",
    records.VENDORED: "It is in vendored code, so it does not count.",
    records.PART: "It concerns a part of a model, so it adds checks and hides none.",
}
_SUBJECTS = {
    records.UNKNOWN: "Its model's class is out of sight, so it may reach any.",
    records.DOWNLOADED: "Its model is another project's, so it reaches no class of this one.",
}


def _path(inferred: Inference, path: str) -> str:
    return relative_path(os.path.join(inferred.root, path))


def _place(inferred: Inference, found: SetUp) -> str:
    path = _path(inferred, found.path)
    return f"{'./' * path.lstrip().startswith('::')}{path}:{found.line}"


def problems(inferred: Inference) -> Iterator[str]:
    for path, problem in inferred.gathered.problems.items():
        yield f"warning: {_path(inferred, path)}: its precision settings were not read: {problem}"


def in_brief(stated: Plan, inferred: Inference, has_findings: bool) -> Iterator[str]:
    """A clean run mentions only what it left out."""
    if stated.stated_modes and stated.stated_types:
        return
    planner = inferred.planner
    found = planner.deciding or [
        each
        for each in planner.setups
        if not (each.is_half or each.half_types or stated.stated_types)
        if each.strength == records.DECIDES and each.classes
    ]
    places = list(dict.fromkeys(f"{e.in_words()} at {_place(inferred, e)}" for e in found))
    if places:
        more = f", and {len(places) - 1} more" * (len(places) > 1)
        yield f"Checked as {places[0]}{more}: see `dtype-lint setups`. {_OVERRIDE}"
    elif has_findings and not (stated.stated_modes or stated.stated_types):
        yield f"{_NO_SETUP} {_OVERRIDE}"


def _classes(inferred: Inference, found: SetUp) -> list[tuple[str, str]]:
    reached, _ = inferred.planner.reach(found.classes, set())
    return [each for each in reached if inferred.gathered.links(each)[1]]


def as_text(projects: list[Inference]) -> str:
    lines = []
    for inferred in projects:
        for found in inferred.gathered.setups:
            lines.append(f"{_place(inferred, found)}: {found.in_words()}")
            names = ", ".join(name for _, name in _classes(inferred, found))
            parts = [f"`{name}` is {dtype}" for _, name, dtype in found.parts]
            parts += [
                f"`{name}` stays {dtype} in float16" for _, name, dtype in found.float16_parts
            ]
            notes = [
                names and f"It reaches {names}.",
                _SUBJECTS.get(found.subject),
                parts and f"Of its parts, {', '.join(parts)}.",
                _STRENGTHS.get(found.strength),
            ]
            lines += [
                fill(e, 100, initial_indent="  ", subsequent_indent="    ")
                for e in notes
                if isinstance(e, str) and e
            ]
    if not any(each.planner.deciding for each in projects):
        lines.append("No set-up decides a half precision, so the code is checked for every one.")
    return "".join(f"{line}\n" for line in lines)


def as_json(projects: list[Inference]) -> str:
    rows = [_row(each, found) for each in projects for found in each.gathered.setups]
    return json.dumps(rows, indent=2) + "\n"


def _row(inferred: Inference, found: SetUp) -> dict[str, Any]:
    request, precision = found.request, found.precision
    return {
        "path": _path(inferred, found.path),
        "line": found.line,
        "description": found.in_words(),
        "framework": found.family,
        "half_types": [each for each in HALF_TYPES if each in found.half_types],
        "weights": "half" if precision.half_weights else "float32",
        "autocast": precision.autocast,
        "default_dtype": "half" if precision.half_default else "float32",
        "library": request and request.library,
        "master_copy": bool(request and request.keeps_master_copy),
        "model": found.subject,
        "strength": found.strength,
        "classes": [{"path": _path(inferred, p), "name": n} for p, n in _classes(inferred, found)],
        "parts": {name: dtype for _, name, dtype in (*found.parts, *found.float16_parts)},
    }
