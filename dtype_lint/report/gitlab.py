"""GitLab's Code Quality report."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256

from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.phrases import relative_path

_SEVERITIES = {"error": "major", "warning": "minor", "note": "info"}


def render(diagnostics: Sequence[Diagnostic]) -> str:
    records, seen = [], Counter[tuple[str, ...]]()
    for each in diagnostics:
        path = relative_path(each.path, os.environ.get("CI_PROJECT_DIR"))
        # GitLab compares fingerprints between branches, so they leave out the line's number.
        key = path, each.code, each.source.strip()
        seen[key] += 1
        last = each.end_line if each.cell is None else each.file_line
        records.append(
            {
                "description": f"{each.code} {each.message}",
                "check_name": each.code,
                "fingerprint": sha256(ascii((key, seen[key])).encode()).hexdigest()[:32],
                "severity": _SEVERITIES[each.level],
                "location": {"path": path, "lines": {"begin": each.file_line, "end": last}},
            }
        )
    return json.dumps(records, indent=2) + "\n"
