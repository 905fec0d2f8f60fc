"""Call back as each of some modules is imported. A process that imports none pays for this file."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

WATCH_VARIABLE, VERIFY_VARIABLE = "DTYPE_LINT_WATCH", "DTYPE_LINT_VERIFY"


class Attacher:
    """An import finder that leaves the finding to the others. A callback gets the module's name."""

    def __init__(self, callbacks: "Mapping[str, Callable[[str], object]]") -> None:
        self._waiting = dict(callbacks)

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in list(self._waiting):
            if sys.modules.get(name) is not None:
                self._attach(name)

    def stop(self) -> None:
        self._waiting.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self._waiting:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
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
        if callback := self._waiting.pop(name, None):
            callback(name)
