"""The line length that a project has set for ruff, black or flake8."""

import os
from collections.abc import Iterator
from functools import cache
from typing import Any

from dtype_lint.lint import flake8_settings
from dtype_lint.source.python import SourceError, read_bytes
from dtype_lint.source.toml import parse_toml

_FORMATTERS_DEFAULT, _FLAKE8_DEFAULT = 88, 79


@cache
def configured_line_length(folder: str) -> int | None:
    """Return the length from the nearest folder that configures one of the tools."""
    found = list(_configured(folder))
    if found:
        stated = [length for length, _ in found if type(length) is int and length > 0]
        return stated[0] if stated else found[0][1]
    parent = os.path.dirname(folder)
    if parent == folder or os.path.exists(os.path.join(folder, ".git")):
        return None
    return configured_line_length(parent)


def _configured(folder: str) -> Iterator[tuple[object, int]]:
    """Yield what each tool is set to, if anything, and its default. Formatters come first."""
    for name in (".ruff.toml", "ruff.toml"):
        if (table := _toml(os.path.join(folder, name))) is not None:
            yield table.get("line-length"), _FORMATTERS_DEFAULT
    tools = (_toml(os.path.join(folder, "pyproject.toml")) or {}).get("tool")
    for name in ("ruff", "black") if isinstance(tools, dict) else ():
        if isinstance(tools, dict) and isinstance(table := tools.get(name), dict):
            yield table.get("line-length", table.get("line_length")), _FORMATTERS_DEFAULT
    if flake8 := flake8_settings.in_folder(folder):
        text = flake8.options.get("max-line-length", "")
        yield int(text) if text.isdecimal() else None, _FLAKE8_DEFAULT


def _toml(path: str) -> dict[str, Any] | None:
    try:
        return parse_toml(read_bytes(path))
    except (SourceError, ValueError):
        return None
