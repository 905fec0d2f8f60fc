"""Attach to each framework as it is imported. A process that imports none pays for this file."""

import os
import sys
from collections.abc import Callable
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from dtype_lint.watch.session import Session

SETTINGS_VARIABLE = "DTYPE_LINT_WATCH"
_ADAPTERS = {
    "torch": "pytorch.hooks",
    "jax": "jax_steps.hooks",
    "keras": "keras_steps",
    "tf_keras": "keras_steps",
}


class Attacher:
    """An import finder that leaves the finding to the others."""

    def __init__(self, make_session: "Callable[[], Session]") -> None:
        self._make_session = make_session
        self._session: Session | None = None
        self._waiting = set(_ADAPTERS)

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in _ADAPTERS:
            if sys.modules.get(name) is not None:
                self._attach(name)

    def stop(self) -> None:
        self._waiting.clear()
        sys.meta_path.remove(self)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self._waiting:
            return None
        others = (each for each in sys.meta_path if not isinstance(each, Attacher))
        specs = (each.find_spec(name, path, target) for each in others)
        spec: Any = next(filter(None, specs), None)
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: "Any") -> None:
            execute(module)
            if module.__name__ == name:
                self._attach(name)

        spec.loader.exec_module = exec_module
        return spec

    def _attach(self, name: str) -> None:
        if name not in self._waiting:
            return
        self._waiting.remove(name)
        try:
            self._session = self._session or self._make_session()
        except Exception as error:
            print(f"dtype-lint: cannot watch this process: {error!r}", file=sys.stderr)
            return
        self._session.finish_at_exit()
        with self._session.guard:
            adapter = import_module(f"dtype_lint.watch.{_ADAPTERS[name]}")
            adapter.attach(self._session, sys.modules[name])


def watch_this_process() -> None:
    if settings := os.environ.get(SETTINGS_VARIABLE):
        Attacher(lambda: import_module("dtype_lint.watch.session").for_process(settings)).start()
