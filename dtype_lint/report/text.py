"""Small pieces of text that several formats share."""

from dtype_lint.model.diagnostics import Diagnostic, FlowEnd
from dtype_lint.model.phrases import relative_path


def location(place: Diagnostic | FlowEnd, start: str | None = None) -> str:
    cell = "" if place.cell is None else f":cell {place.cell}"
    column = f":{place.column}" if isinstance(place, Diagnostic) else ""
    path = relative_path(place.path, start)
    # At the start of a line, a CI runner would take such a name for a command.
    return f"{'./' * path.lstrip().startswith('::')}{path}{cell}:{place.line}{column}"


def fix_hint(diagnostic: Diagnostic) -> str:
    flags = "--fix" if diagnostic.fix == "safe" else "--fix --unsafe-fixes"
    return f"{diagnostic.fix_summary} ({flags})"


def generated_hint(origin: str) -> str:
    return f"this file is generated, so the fix belongs in {origin or 'its source'}"
