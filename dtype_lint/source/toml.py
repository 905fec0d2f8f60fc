"""Parse TOML on every Python that we support."""

import sys
from typing import Any


def parse_toml(data: bytes) -> dict[str, Any]:
    """Raises `ValueError`."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
