"""Attach the watcher to each framework as it is imported."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module

from dtype_lint.runtime.attaching import Attacher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dtype_lint.watch.session import Session

_ADAPTERS = {
    "torch": "pytorch.hooks",
    "jax": "jax_steps.hooks",
    "keras": "keras_steps",
    "tf_keras": "keras_steps",
}


def attacher(make_session: "Callable[[], Session]") -> Attacher:
    session_of = cache(make_session)

    def attach(name: str) -> None:
        try:
            session = session_of()
        except Exception as error:
            print(f"dtype-lint: cannot watch this process: {error!r}", file=sys.stderr)
            return
        session.finish_at_exit()
        with session.guard:
            import_module(f"dtype_lint.watch.{_ADAPTERS[name]}").attach(session, sys.modules[name])

    return Attacher(dict.fromkeys(_ADAPTERS, attach))


def start(settings: str) -> None:
    attacher(lambda: import_module("dtype_lint.watch.session").for_process(settings)).start()
