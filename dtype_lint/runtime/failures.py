"""Describe an exception of the user's code, and find the line that it came from."""

import re
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from dtype_lint.model.phrases import shown
from dtype_lint.model.verdicts import Origin, SourceLine
from dtype_lint.runtime.guarding import WouldChangeFiles
from dtype_lint.runtime.importing import (
    left_out,
    missing_module_advice,
    only_definitions,
    real_path,
)
from dtype_lint.runtime.places import is_framework_path

_ANSI = re.compile(r"\x1b\[[0-9;]*m")
_QUOTED_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_BOILERPLATE = re.compile(
    r"(?:Call a|A)rguments received by.*|-{10,}\s*For simplicity, JAX.*|\{\{function_node.*?\}\}",
    re.DOTALL,
)
_QUOTED_NAME = re.compile(r"name '(\w+)'")
_LONGEST_MESSAGE = 400
OUT_OF_MEMORY = re.compile(
    r"MemoryError|ResourceExhaustedError|RESOURCE_EXHAUSTED|bad_alloc|_ALLOC_FAILED"
    r"|(?i:out of memory|can(?:'|no)t allocate memory)"
)
NAMES_HALF = re.compile(r"\b(Half|BFloat16|b?float16|half|FP16)(Tensor)?\b")
_CUDA_FAULT = re.compile(r"device-side assert|CUDA error|CUDA_ERROR_|CUBLAS_STATUS_|CUDNN_STATUS_")


class CannotRun(Exception):
    """The target cannot be run as given. The message tells the user what to change."""


class WrongFlag(CannotRun):
    """No target can be run with these flags."""


@contextmanager
def definitions_of(path: str | None, wanted: Collection[str]) -> Iterator[None]:
    """Import inside it, to get at the names of a file that may be a script."""
    try:
        with only_definitions(path, wanted):
            yield
    except WouldChangeFiles as error:
        origin = origin_of(error)
        where = f"{shown(origin.path)}:{origin.line}" if origin else "a line that it needs"
        advice = 'put that under `if __name__ == "__main__":`'
        raise CannotRun(f"{where} was not run, as {error}; {advice}") from None


def is_out_of_memory(error: BaseException) -> bool:
    text = f"{type(error).__name__}: {message_of(error)}"
    return isinstance(error, MemoryError) or OUT_OF_MEMORY.search(text) is not None


def spoils_cuda(error: BaseException) -> bool:
    """Tell whether every later use of the GPU in this process may fail too."""
    return _CUDA_FAULT.search(message_of(error)) is not None and not is_out_of_memory(error)


def describe(error: BaseException) -> str:
    """Return one line, without the wrapping that Keras and AutoGraph put round the cause."""
    if isinstance(error, CannotRun):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return missing_module_advice(error)
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    named = isinstance(error, NameError | ImportError) and _QUOTED_NAME.search(str(error))
    if named and named[1] in left_out:
        return not_made(named[1])
    text = _ANSI.sub("", f"{type(error).__name__}: {message_of(error)}")
    text = re.split(r"\n\s*(?=\w+Error: )", text)[-1]
    text = re.sub(r"Exception encountered when calling .*\s+", "", _BOILERPLATE.sub("", text))
    text = re.sub(r"Detected at node .*\n\n(?=\S)", "", text, flags=re.DOTALL)
    text = " ".join(text.split()).removesuffix(":")
    return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "..."


def not_made(name: str) -> str:
    return (
        f"it needs `{name}`, which {left_out[name]} makes only by running the script; "
        "make that a constant or an argument, or write a probe"
    )


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its message cannot be printed)"


def origin_of(error: BaseException) -> Origin | None:
    """Return the deepest line outside the frameworks."""
    places = [(each.f_code.co_filename, n) for each, n in traceback.walk_tb(error.__traceback__)]
    # AutoGraph, TorchScript and failed graph nodes report the deeper frames as text.
    places += [(path, int(line)) for path, line in _QUOTED_FRAME.findall(message_of(error))]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
    frames = [SourceLine(real_path(path), line) for path, line in reversed(places) if line]
    frames = [frame for frame in dict.fromkeys(frames) if not is_framework_path(frame.path)]
    return Origin(*frames[0], callers=tuple(frames[1:])) if frames else None
