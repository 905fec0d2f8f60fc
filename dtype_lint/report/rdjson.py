"""Reviewdog's diagnostic format. It suggests safe fixes only."""

import json
from collections.abc import Sequence
from typing import Any

from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.phrases import relative_path
from dtype_lint.report.links import rule_url
from dtype_lint.report.replacements import Replacer

_SEVERITIES = {"error": "ERROR", "warning": "WARNING", "note": "INFO"}


def render(diagnostics: Sequence[Diagnostic]) -> str:
    replacer = Replacer()
    records = [_record(each, replacer) for each in diagnostics]
    return json.dumps({"source": {"name": "dtype-lint"}, "diagnostics": records}, indent=2) + "\n"


def _record(diagnostic: Diagnostic, replacer: Replacer) -> dict[str, Any]:
    url = rule_url(diagnostic.code)
    record: dict[str, Any] = {
        "message": diagnostic.message,
        "location": {"path": relative_path(diagnostic.path), "range": _range(diagnostic, replacer)},
        "severity": _SEVERITIES[diagnostic.level],
        "code": {"value": diagnostic.code} | ({"url": url} if url else {}),
    }
    if diagnostic.fix == "safe" and (found := replacer.whole(diagnostic)):
        lines = {"start": {"line": found.line}, "end": {"line": found.end_line}}
        record["suggestions"] = [{"range": lines, "text": "\n".join(found.lines)}]
    return record


def _range(diagnostic: Diagnostic, replacer: Replacer) -> dict[str, Any]:
    """Its columns count the bytes of UTF-8."""
    if diagnostic.cell is not None:
        return {"start": {"line": diagnostic.file_line}}

    def position(line: int, column: int) -> dict[str, int]:
        is_first = line == diagnostic.line
        text = (
            diagnostic.source
            if is_first
            else "".join(replacer.lines_of(diagnostic.path)[line - 1 : line])
        )
        before = text[: column - 1]
        return {"line": line, "column": column + len(before.encode(errors="replace")) - len(before)}

    return {
        "start": position(diagnostic.line, diagnostic.column),
        "end": position(diagnostic.end_line, diagnostic.end_column),
    }
