"""Small pieces of text that several formats share."""

import os
import re

from dtype_lint.diagnostics import Diagnostic, Place

_CONTROL = "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]"


def relative_path(path: str, start: str | None = None) -> str:
    """Return a path from `start` or the working directory, with forward slashes."""
    prefix = (start or os.getcwd()) + os.sep
    if path.startswith(prefix) and os.path.normpath(path) == path:  # Many times quicker.
        return path[len(prefix) :].replace(os.sep, "/")
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:  # It is on another drive.
        return path


def printable(text: str) -> str:
    """Keep a user's text on one line, and from steering a terminal or a CI runner."""
    if not text.isprintable():
        text = re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], text)
    return text.replace("##[", "## [")


def location(place: Diagnostic | Place, start: str | None = None) -> str:
    cell = "" if place.cell is None else f":cell {place.cell}"
    column = f":{place.column}" if isinstance(place, Diagnostic) else ""
    return f"{relative_path(place.path, start)}{cell}:{place.line}{column}"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("x") else "s")


def fix_hint(diagnostic: Diagnostic) -> str:
    flags = "--fix" if diagnostic.fix == "safe" else "--fix --unsafe-fixes"
    return f"{diagnostic.fix_summary} ({flags})"


def generated_hint(origin: str) -> str:
    return f"this file is generated, so the fix belongs in {origin or 'its source'}"
