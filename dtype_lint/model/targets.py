"""What to verify, and how: checked before any of the user's code runs."""

import math
import os
import re
from dataclasses import dataclass
from typing import Literal

from dtype_lint.model.errors import UsageError, suggestion
from dtype_lint.model.halves import HALVES

MODES = ("loaded", "cast", "autocast")
CHECKS = ("forward", "backward", "training", "generate")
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
    is_discovered: bool = False  # The user did not name it.


@dataclass(frozen=True)
class Options:
    dtypes: tuple[str, ...] = ("float16",)
    modes: tuple[str, ...] | None = None  # By default, the target's own.
    project_modes: tuple[str, ...] = ()  # The setting `mode`, for a target that names none.
    checks: tuple[str, ...] | None = None  # By default, all that apply.
    device: str = "auto"
    tolerance: float = 0.05
    timeout: float = 300.0
    init: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    weights: str | None = None
    max_memory: str | None = None  # For a checkpoint: "0=20GiB,cpu=60GiB".

    def __post_init__(self) -> None:
        _check_choices("dtype", self.dtypes, HALVES)
        _check_choices("mode", MODES if self.modes is None else self.modes, MODES)
        _check_choices("check", CHECKS if self.checks is None else self.checks, CHECKS)
        _check_choices("device", (self.device,), DEVICES)
        if not self.tolerance >= 0:
            raise UsageError(f"the tolerance must be 0 or more, not {self.tolerance}")
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"the timeout must be a positive number, not {self.timeout}")
        if self.weights is not None and not os.path.isfile(self.weights):
            raise UsageError(f"{self.weights}: no such file of weights")
        self.memory_limits()

    def memory_limits(self) -> dict[int | str, str] | None:
        """Return `max_memory` as accelerate takes it."""
        if self.max_memory is None:
            return None
        limits: dict[int | str, str] = {}
        for entry in self.max_memory.split(","):
            found = re.fullmatch(r"\s*(cpu|\d+)=(\d+[KMG]i?B)\s*", entry)
            if not found:
                raise UsageError(f"cannot read --max-memory {entry!r}; write 0=20GiB,cpu=60GiB")
            limits[found[1] if found[1] == "cpu" else int(found[1])] = found[2]
        return limits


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
