"""What to verify, and how: checked before any of the user's code runs."""

import math
import os
import re
from dataclasses import dataclass
from typing import Literal

from dtype_lint.model.errors import UsageError, suggestion

DTYPES = ("float16", "bfloat16")
MODES = ("cast", "autocast")
DEVICES = ("auto", "cpu", "cuda")

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_FORMS = "probe.py, probe.py:function, model.py:Class, package.module:Class or hf:NAME"


@dataclass(frozen=True)
class Target:
    """`source` is an absolute file, a module name, or a checkpoint's name or folder."""

    text: str
    kind: Literal["file", "module", "checkpoint"]
    source: str
    name: str = ""


@dataclass(frozen=True)
class Options:
    dtypes: tuple[str, ...] = ("float16",)
    modes: tuple[str, ...] = ("cast",)
    device: str = "auto"
    tolerance: float = 0.05
    timeout: float = 300.0
    init: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    weights: str | None = None

    def __post_init__(self) -> None:
        _check_choices("dtype", self.dtypes, DTYPES)
        _check_choices("mode", self.modes, MODES)
        _check_choices("device", (self.device,), DEVICES)
        if not self.tolerance >= 0:
            raise UsageError(f"the tolerance must be 0 or more, not {self.tolerance}")
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"the timeout must be a positive number, not {self.timeout}")
        if self.weights is not None and not os.path.isfile(self.weights):
            raise UsageError(f"{self.weights}: no such file of weights")


def _check_choices(what: str, given: tuple[str, ...], known: tuple[str, ...]) -> None:
    for word in given or ("",):
        if word not in known:
            hint = suggestion(word, known) or f"; use one of {', '.join(known)}"
            raise UsageError(f"unknown {what} {word!r}{hint}")


def split_choices(text: str) -> tuple[str, ...]:
    """Split a comma-separated flag, keeping its order and dropping repeats."""
    return tuple(dict.fromkeys(word.strip() for word in text.split(",") if word.strip()))


def parse_target(text: str) -> Target:
    """Read a TARGET argument. Raises `UsageError` if it is malformed or its file is missing."""
    if text.startswith("hf:"):
        if not text[3:]:
            raise UsageError("hf: needs the name or the folder of a checkpoint")
        folder = os.path.expanduser(text[3:])
        source = os.path.abspath(folder) if os.path.isdir(folder) else text[3:]
        return Target(text, "checkpoint", source)
    source, _, name = text.rpartition(":")
    if not source or not re.fullmatch(_DOTTED, name) or os.path.isfile(text):
        source, name = text, ""
    if source.endswith(".py"):
        if not os.path.isfile(source):
            raise UsageError(f"{source}: no such file")
        return Target(text, "file", os.path.abspath(source), name)
    if name and re.fullmatch(_DOTTED, source):
        return Target(text, "module", source, name)
    raise UsageError(f"{text!r} is not a target; write {_FORMS}")
