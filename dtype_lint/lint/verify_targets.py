"""The entries of `verify.targets`: a target alone, or a table of it and its arguments."""

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from dtype_lint.model.errors import UsageError, suggestion

if TYPE_CHECKING:
    from dtype_lint.model.targets import Options

_KEYS = ("target", "init", "inputs", "weights", "mode", "dtype", "tolerance", "checks")
_CHOICES = {"mode": "modes", "dtype": "dtypes", "checks": "checks"}


class ConfiguredTarget(NamedTuple):
    """A target as seen from the working directory, and the fields of `Options` that it sets."""

    text: str
    arguments: tuple[tuple[str, Any], ...] = ()

    def options(self, defaults: Mapping[str, Any], flags: Mapping[str, Any]) -> "Options":
        from dtype_lint.model.targets import Options  # A plain lint never needs it.

        try:
            return Options(**{**defaults, **dict(self.arguments), **flags})
        except UsageError as error:
            raise UsageError(f"in the settings of {self.text}: {error}") from None


def read_targets(entries: object, root: str, where: str) -> tuple[ConfiguredTarget, ...]:
    """Files are written relative to `root`. They need not exist until the target is run."""
    listed = entries if isinstance(entries, list) else [entries]
    return tuple(_read(entry, root, where) for entry in listed)


def read_timeout(seconds: Any, where: str) -> float | None:
    if seconds is not None and (type(seconds) not in (int, float) or not seconds > 0):
        raise UsageError(f"{where} must be a number of seconds over 0")
    return None if seconds is None else float(seconds)


def _read(entry: object, root: str, where: str) -> ConfiguredTarget:
    table = {"target": entry} if isinstance(entry, str) else entry
    if not isinstance(table, dict) or not isinstance(table.get("target"), str):
        raise UsageError(f"each entry of {where} must be a string, or a table with a `target`")
    arguments = []
    for key, value in table.items():
        if key not in _KEYS:
            hint = suggestion(key, _KEYS) or f"; the keys are {', '.join(_KEYS)}"
            raise UsageError(f"unknown key {key!r} in {where}{hint}")
        if key != "target":
            name = f"`{key}` of {table['target']} in {where}"
            arguments.append((_CHOICES.get(key) or key, _value(key, value, root, name)))
    return ConfiguredTarget(_located(table["target"], root), tuple(arguments))


def _value(key: str, value: Any, root: str, name: str) -> object:
    if key == "tolerance":
        if type(value) not in (int, float):
            raise UsageError(f"{name} must be a number")
        return float(value)
    if key == "weights":
        if not isinstance(value, str):
            raise UsageError(f"{name} must be the name of a file")
        return os.path.relpath(os.path.join(root, value))
    if isinstance(value, dict) and key in ("init", "inputs"):
        # As in `dtype_lint.verify`: an argument is a plain value, and an input is source text.
        spell = repr if key == "init" else str
        value = [f"{each}={spell(item)}" for each, item in value.items()]
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"{name} must be a string or a list of strings")
    if key in _CHOICES:
        return tuple(dict.fromkeys(word.strip() for text in texts for word in text.split(",")))
    return tuple(_located_array(text, root) if key == "inputs" else text for text in texts)


def _located_array(text: str, root: str) -> str:
    found = re.fullmatch(r"(\w+=|)(.+\.npy)", text.strip())
    return found[1] + os.path.relpath(os.path.join(root, found[2])) if found else text


def _located(target: str, root: str) -> str:
    scheme, path, member = re.split(r"^(hf:|)(.*?)(:\w+|)$", target, flags=re.DOTALL)[1:4]
    located = os.path.join(root, path)
    if path.endswith(".py") or (scheme and os.path.isdir(located)):
        return scheme + os.path.relpath(located) + member
    return target
