"""The Action's inputs, as action.yml passes them in the environment."""

import os
import re
import shlex

from dtype_lint.lint.selection import Selection, parse_selectors
from dtype_lint.lint.settings import Overrides, parse_dtypes, parse_modes
from dtype_lint.model.errors import UsageError


def text(name: str, default: str = ".") -> str:
    return os.environ.get("INPUT_" + name.upper().replace("-", "_"), "").strip() or default


def flag(name: str, default: bool) -> bool:
    value = text(name, str(default))
    if value.lower() not in ("true", "false"):
        raise UsageError(f"the input `{name}` must be true or false, not {value!r}")
    return value.lower() == "true"


def enter_working_directory() -> None:
    os.chdir(os.path.join(os.environ.get("GITHUB_WORKSPACE", ""), text("working-directory")))


def paths() -> list[str]:
    """A line that names an existing path is taken whole, so that spaces need no quotes."""
    found = []
    for line in map(str.strip, text("paths").splitlines()):
        found += [line] if os.path.lexists(line) else _words(line, "paths")
    return found


def verify_arguments() -> list[str] | None:
    value = text("verify", "false")
    if value.lower() in ("true", "false"):
        return [] if value.lower() == "true" else None
    words = _words(value, "verify")
    is_target = words[0].startswith(("-", "hf:")) or re.search(
        r"\.py(:\w+)?$|^[\w.]+:\w+$", words[0]
    )
    return words if is_target else ["--", *words]


def overrides() -> Overrides:
    def selectors(name: str) -> tuple[str, ...]:
        return parse_selectors([text(name, "")], f"the input `{name}`")

    dtypes, mode = text("target-dtype", ""), text("mode", "")
    return Overrides(
        Selection(selectors("select") or None, selectors("extend-select"), selectors("ignore")),
        parse_dtypes([dtypes], "the input `target-dtype`") if dtypes else None,
        modes=parse_modes([mode], "the input `mode`") if mode else None,
    )


def _words(value: str, name: str) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError as error:
        raise UsageError(f"cannot read the input `{name}`: {error}") from None
