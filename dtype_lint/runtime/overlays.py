"""Run scratch copies in place of some of a command's files, its script included."""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Mapping
from types import CodeType
from typing import Any

real_paths: dict[str, str] = {}  # By the path of the copy.


def run_in_place(overlay: Mapping[str, str]) -> None:
    """`__file__` stays real, so data files are found."""
    real_paths.update({copy: path for path, copy in overlay.items()})
    loader = importlib.machinery.SourceFileLoader
    original = loader.get_code

    def get_code(self: Any, name: str) -> CodeType | None:
        if (copy := overlay.get(os.path.realpath(self.path))) is None:
            return original(self, name)
        with open(copy, "rb") as file:
            return compile(file.read(), copy, "exec", dont_inherit=True)

    loader.get_code = get_code  # type: ignore[assignment]
    if sys.argv and os.path.realpath(sys.argv[0]) in overlay:
        sys.path_hooks.insert(0, _Script)
        sys.path_importer_cache.pop(os.path.abspath(sys.argv[0]), None)


class _Script:
    """Python runs a script itself, unless a path hook claims it as it would a zip file."""

    def __init__(self, path: str) -> None:
        if os.path.realpath(path) != os.path.realpath(sys.argv[0]):
            raise ImportError
        self._path = path

    def find_spec(self, name: str, target: Any = None) -> Any:
        if name != "__main__":
            return None
        sys.path[0] = os.path.dirname(os.path.realpath(self._path))
        return importlib.util.spec_from_file_location(name, self._path)
