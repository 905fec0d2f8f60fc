"""Paths, counts and users' text, as every message writes them."""

import os
import re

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


def shown(path: str) -> str:
    """Return a path relative to the working directory if it lies under it."""
    prefix = os.path.join(os.getcwd(), "")
    return path.removeprefix(prefix).replace(os.sep, "/")


def printable(text: str) -> str:
    """Keep a user's text on one line, and from steering a terminal or a CI runner."""
    if not text.isprintable():
        text = re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], text)
    if text.lstrip().startswith("::"):
        text = text.replace("::", ": :", 1)
    return text.replace("##[", "## [")


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("x") else "s")


def percent(share: float) -> str:
    """Write a relative error with two significant digits and no exponent."""
    if share >= 0.1 or share == 0:
        return f"{share:,.0%}"
    return f"{share * 100:.2g}%" if share >= 1e-6 else "under 0.0001%"


def work_in_half(share: float) -> str:
    return f"{share:.0%} of the matmul work ran in half precision"


def magnitude(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e7 else f"{value:.3g}"


def ending(exit_code: int) -> str:
    return f"was ended by signal {-exit_code}" if exit_code < 0 else f"exited with {exit_code}"
