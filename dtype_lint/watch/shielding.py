"""What a replay must not do to the world, though the run is over."""

import builtins
import contextlib
import gc
import io
import logging
import os
import random
import warnings
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from dtype_lint.runtime.guarding import WouldChangeFiles, files_unchanged, is_guarded, is_users
from dtype_lint.runtime.patches import Patches
from dtype_lint.watch.replays import CannotReplay

_FILES = (io.TextIOWrapper, io.BufferedWriter)


@contextlib.contextmanager
def unnoticed() -> Iterator[None]:
    """Keep a replay from printing, logging or writing, and from using up random numbers."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        patches = stack.enter_context(Patches())
        patches.wrap(logging.Logger, "handle", _unless_replaying)
        for owner in (builtins, io):
            patches.wrap(owner, "open", _open_nothing)
        stack.enter_context(files_unchanged())
        for file in (each for each in gc.get_objects() if type(each) in _FILES):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                if isinstance(file.name, str) and is_users(file.name):
                    file.flush()  # A framework that has seen a class may keep its file open.
                    patches.wrap(file, "write", _unless_replaying)
        try:
            yield
        except WouldChangeFiles as error:
            raise CannotReplay(str(error)) from None


def _unless_replaying(original: Any, *args: Any) -> Any:
    """Other threads go on as they were."""
    if not is_guarded():
        return original(*args)
    return len(args[0]) if isinstance(args[0], Sized) else None


def _open_nothing(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if is_guarded() and set(mode) & set("wax") and is_users(file):
        file, mode = os.devnull, mode.replace("x", "w")
    return original(file, mode, *args, **kwargs)
