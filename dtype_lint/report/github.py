"""Workflow commands that GitHub Actions shows as annotations."""

import os
from collections.abc import Sequence

from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.findings import Level
from dtype_lint.model.phrases import printable, relative_path
from dtype_lint.report.links import rule_pointer
from dtype_lint.report.replacements import Replacer
from dtype_lint.report.text import fix_hint, generated_hint, location

_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}
_MAX_MESSAGE = 4096


def escape_data(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def escape_property(text: str) -> str:
    return escape_data(text).replace(":", "%3A").replace(",", "%2C")


def workspace(path: str) -> str | None:
    """Return the folder that GitHub takes `path` to be relative to, if it holds that path."""
    folder = os.environ.get("GITHUB_WORKSPACE", "")
    for spelling in (folder, os.path.realpath(folder)) if folder else ():
        if os.path.abspath(path).startswith(os.path.join(spelling, "")):
            return spelling
    return None


def workspace_path(path: str) -> str:
    return relative_path(path, workspace(path))


def annotation(
    level: Level,
    message: str,
    *,
    title: str,
    path: str | None = None,
    line: int | None = None,
    end_line: int | None = None,
    column: int | None = None,
    end_column: int | None = None,
) -> str:
    """Return one command with its line end. `path` is absolute or from the working directory."""
    if end_line not in (None, line):
        column = end_column = None
    properties = {
        "file": path and workspace_path(path),
        "line": line,
        "endLine": end_line,
        "col": column,
        "endColumn": end_column,
        "title": title,
    }
    listed = ",".join(f"{k}={escape_property(str(v))}" for k, v in properties.items() if v)
    return f"::{_COMMANDS[level]} {listed}::{escape_data(message[:_MAX_MESSAGE])}\n"


def message_of(command: str) -> str:
    """Return the text that an annotation shows."""
    text = command.removeprefix("::").partition("::")[2] or command
    return text.replace("%0D", "\r").replace("%0A", "\n").replace("%25", "%")


def render(diagnostics: Sequence[Diagnostic]) -> str:
    replacer = Replacer()
    return "".join(_annotate(each, replacer) for each in diagnostics)


def _annotate(diagnostic: Diagnostic, replacer: Replacer) -> str:
    start = workspace(diagnostic.path)
    # The log shows only the message, so that names the place too.
    lines = [f"{location(diagnostic, start)}: {diagnostic.code} {diagnostic.message}"]
    lines += [f"{location(place, start)}: {place.message}" for place in diagnostic.related[:3]]
    lines.append(f"rule: {rule_pointer(diagnostic.code)}")
    if diagnostic.fix:
        lines.append(f"fix: {fix_hint(diagnostic)}")
    for part in replacer.parts(diagnostic):
        lines += (f"{number:>5} | {text}" for number, text in enumerate(part.lines, part.line))
    if diagnostic.generated_from is not None:
        lines.append(generated_hint(diagnostic.generated_from))
    in_cell = diagnostic.cell is not None  # Its columns are not those of the JSON on disk.
    return annotation(
        diagnostic.level,
        "\n".join(lines),
        title=f"{diagnostic.code} {diagnostic.rule.name}",
        path=diagnostic.path,
        line=diagnostic.file_line,
        end_line=diagnostic.file_line if in_cell else diagnostic.end_line,
        column=None if in_cell else diagnostic.column,
        end_column=None if in_cell else diagnostic.end_column,
    )
