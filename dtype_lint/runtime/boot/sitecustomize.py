"""Start `watch` or `verify` in each Python process of a command, then run the user's own hook."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_STARTERS = {"DTYPE_LINT_WATCH": "watch", "DTYPE_LINT_VERIFY": "verifier.commands"}


def _load(name: str, folders: "list[str]") -> None:
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec is not None and spec.loader is not None:
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _HERE]
    try:
        # By its path: the script may run in an environment that has no dtype-lint.
        _load("dtype_lint", [os.path.normpath(os.path.join(_HERE, "..", "..", ".."))])
        for variable, module in _STARTERS.items():
            if settings := os.environ.get(variable):
                importlib.import_module(f"dtype_lint.{module}.startup").start(settings)
    except Exception as error:
        print(f"dtype-lint: cannot follow {sys.executable}: {error!r}", file=sys.stderr)
    _load("sitecustomize", sys.path)


if __name__ == "sitecustomize":
    _start()
