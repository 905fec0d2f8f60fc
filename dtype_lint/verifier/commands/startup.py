"""Attach to each framework as a process imports it. Until then, next to nothing is loaded."""

import json
import os
import sys
from importlib import import_module

from dtype_lint.runtime.attaching import Attacher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from dtype_lint.verifier.commands.session import Session

FRAMEWORKS = ("torch", "tensorflow", "jax")
session: "Session | None" = None
_test: str | None = None


def start(text: str) -> None:
    settings = json.loads(text)
    if settings["overlay"]:
        import_module("dtype_lint.runtime.overlays").run_in_place(settings["overlay"])

    def attach(framework: str) -> None:
        global session
        if session is None:
            from dtype_lint.verifier.commands import records

            try:
                from dtype_lint.verifier.commands.session import Session
            except ImportError as error:  # torch runs without NumPy, and the twins do not.
                failure = f"{sys.executable} cannot be followed: {error}"
                records.write(settings["folder"], str(os.getpid()), records.Record(failure=failure))
                return
            session = Session(records.Settings(**settings))
            session.test = _test
            session.last_as_long_as_the_process()
            if guest:
                guest.join(session)
        session.attach(framework)

    def join_pytest(name: str) -> None:
        vars(sys.modules[name])["default_plugins"] += (__name__,)

    module, _, argument = (settings["guest"] or "").partition(":")
    guest = import_module(module).Guest(argument) if module else None
    Attacher(dict.fromkeys(FRAMEWORKS, attach) | {"_pytest.config": join_pytest}).start()


def pytest_runtest_logstart(nodeid: str) -> None:
    global _test
    _test = nodeid
    if session:
        session.end_part()
        session.test = nodeid


def pytest_runtest_logfinish() -> None:
    global _test
    _test = None
    if session:
        session.end_part()
        session.test = None


def pytest_exception_interact(call: "Any") -> None:
    """pytest calls this for a failure, and not for a skip or one that was expected."""
    if session and call.excinfo:
        session.raised(call.excinfo.value)
