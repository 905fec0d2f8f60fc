"""Trace an exception that names a half type to the line that made the float32 value."""

import linecache
import re
import traceback
from collections.abc import Iterator
from typing import Any

from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.failures import NAMES_HALF, message_of
from dtype_lint.runtime.places import is_framework_path
from dtype_lint.runtime.twins.causes import Cause, How
from dtype_lint.runtime.twins.ledger import Ledger

_NAMES_FLOAT32 = re.compile(r"\b([Ff]loat|float32|f32|FloatTensor)\b")
_LINES_OF_A_STATEMENT = 4


def is_about_precision(error: BaseException, ledger: Ledger) -> bool:
    text = message_of(error)
    is_known = ledger.refusal is not None and ledger.refusal[0] == text
    return not isinstance(error, AssertionError) and (is_known or bool(NAMES_HALF.search(text)))


def cause_of(error: BaseException, ledger: Ledger) -> tuple[Cause, str] | None:
    text = message_of(error)
    if ledger.refusal and ledger.refusal[0] == text:
        return ledger.refusal[1:]
    # It was refused before any operation ran, so its operands are looked for by name.
    for value in _named_values(error) if _NAMES_FLOAT32.search(text) else ():
        owner = ledger.owner(value)
        if owner and dtype_name(value.dtype) == "float32" and (born := owner.birthplace(value)):
            cause = Cause(How.MAKES_FLOAT32, "", born, "float32")
            return cause, str(cause)
    return None


def _named_values(error: BaseException) -> Iterator[Any]:
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [each for each in frames if not is_framework_path(each[0].f_code.co_filename)]
    for frame, line in (*own[-1:], *frames[-1:]):
        text = ""
        for number in range(line, line + _LINES_OF_A_STATEMENT):
            text += linecache.getline(frame.f_code.co_filename, number)
            if text.count("(") <= text.count(")"):
                break
        for name, attribute in re.findall(r"(?<![\w.])(\w+)(?:\.(\w+))?", text):
            value = frame.f_locals.get(name)
            fields = getattr(value, "__dict__", {}) if name == "self" else {}
            kept = {**fields, **fields.get("_parameters", {}), **fields.get("_buffers", {})}
            yield kept.get(attribute, value)
