"""Tell the user's source from that of Python, the frameworks and dtype-lint."""

import os
import sys
import sysconfig
from functools import cache

from dtype_lint.runtime.jobs import FRAMEWORKS

_LIBRARIES = (
    *FRAMEWORKS,
    *("jaxlib", "functorch", "numpy", "ml_dtypes", "optax", "optree", "absl", "wrapt"),
    *("safetensors", "typing_extensions.py"),
)
_INSTALL_FOLDERS = ("site-packages", "dist-packages")
_OWN = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


@cache
def is_framework_path(path: str) -> bool:
    """Tell whether a line of this file is never the one to blame."""
    if not os.path.isabs(path) or path.startswith(_OWN):
        return True
    parts = path.split(os.sep)
    if parts[-1].startswith("__autograph_generated"):
        return True
    for index, part in enumerate(parts[:-1]):
        if part in _INSTALL_FOLDERS:
            return parts[index + 1] in _LIBRARIES
    elsewhere = (vars(sys.modules[name]).get("__path__", ()) for name in _loaded_libraries())
    roots = [root + os.sep for folders in elsewhere for root in folders]
    return path.startswith((_STANDARD_LIBRARY, *roots))


def is_installed(path: str) -> bool:
    """Tell a library's file from one that the user works on."""
    return is_framework_path(path) or not set(_INSTALL_FOLDERS).isdisjoint(path.split(os.sep))


def _loaded_libraries() -> list[str]:
    return [name for name in _LIBRARIES if sys.modules.get(name) is not None]
