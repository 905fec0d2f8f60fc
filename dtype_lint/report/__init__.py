"""The output formats, one to a module."""

from collections.abc import Sequence
from importlib import import_module

from dtype_lint.model.diagnostics import Diagnostic

FORMATS = ("full", "concise", "json", "github", "sarif", "rdjson", "gitlab")
WITH_EDITS = ("json", "github", "sarif", "rdjson")
FOR_REVIEWS = ("github", "rdjson", "gitlab")  # A review shows only what is on a changed line.


def render(output_format: str, diagnostics: Sequence[Diagnostic]) -> str:
    """Return the whole report, importing only the format that was asked for."""
    text: str = import_module(f"{__name__}.{output_format}").render(diagnostics)
    return text
