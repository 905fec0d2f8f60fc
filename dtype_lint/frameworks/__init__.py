"""What is known of each library, one record for each. No library is imported."""

import math
from importlib import import_module

from dtype_lint.frameworks.api import Api
from dtype_lint.frameworks.arrays import Framework
from dtype_lint.frameworks.library import Builtin, Library
from dtype_lint.frameworks.training import Act

# To add a library, write its `NAME_api.py` and list it here. Everything below follows.
_NAMES = ("torch", "tensorflow", "keras", "jax", "flax", "equinox", "haiku", "numpy", "einops")

LIBRARIES: list[Library] = [import_module(f"{__name__}.{name}_api").LIBRARY for name in _NAMES]
FUNCTIONS: dict[str, Api] = {
    name: api for each in LIBRARIES for table in each.functions for name, api in table.items()
}
LAYERS: dict[str, Api] = {
    name: api for each in LIBRARIES for table in each.layers for name, api in table.items()
}
METHODS: dict[Framework, dict[str, Api]] = {
    each.framework: each.methods for each in LIBRARIES if each.methods
}
BUILTINS: dict[str, tuple[Builtin, Library]] = {
    name: (kind, each)
    for each in LIBRARIES
    for kind, names in each.builtins.items()
    for name in names.split()
}
TRAINING_FUNCTIONS: dict[str, Act] = {
    name: act
    for each in LIBRARIES
    for act, names in each.training_functions.items()
    for name in names.split()
}
TRAINING_METHODS: dict[str, Act] = {
    name: act
    for each in LIBRARIES
    for act, names in each.training_methods.items()
    for name in names.split()
}

_ALL_PACKAGES = {name: value for each in LIBRARIES for name, value in each.packages.items()}
# The framework that code is written in when it imports one of these.
PACKAGES = {name: framework for name, framework in _ALL_PACKAGES.items() if framework}
# These are never looked for in the project.
KNOWN_MODULES = frozenset({*_ALL_PACKAGES, "collections", "copy", "math", "functools", "typing"})
NICKNAMES = frozenset(name for each in LIBRARIES for name in each.nicknames)
KERAS_VERSIONS = {name: n for each in LIBRARIES for name, n in each.keras_versions.items()}
OTHER_BASES = tuple(prefix for each in LIBRARIES for prefix in each.other_bases)
CELL_BASES = tuple(prefix for each in LIBRARIES for prefix in each.cell_bases)
PLAIN_BASES = tuple(prefix for each in LIBRARIES for prefix in each.plain_bases)
ENTRY_POINTS = tuple(dict.fromkeys(each.framework.entry for each in LIBRARIES))

ARRAY_NAMESPACES = (*filter(None, {each.framework.namespace for each in LIBRARIES}), "ml_dtypes")
CONSTANTS: dict[str, float] = {
    f"{namespace}.{name}": number
    for namespace in (*ARRAY_NAMESPACES, "math")
    for name, number in (("inf", math.inf), ("Inf", math.inf), ("NINF", -math.inf), ("pi", math.pi))
}

_SYNONYMS = {name: meant for each in LIBRARIES for name, meant in each.synonyms.items()}
_REEXPORTS = {name: other for each in LIBRARIES for name, other in each.reexports.items()}


def canonical(name: str) -> str:
    """Return the tables' spelling of a dotted name whose parent is already spelt that way."""
    if name in _SYNONYMS:
        return _SYNONYMS[name]
    parent, _, short = name.rpartition(".")
    elsewhere = f"{_REEXPORTS.get(parent)}.{short}"
    return elsewhere if name not in FUNCTIONS and elsewhere in FUNCTIONS else name


def library_of_base(name: str) -> Library | None:
    """Return the library for which a class with this base is a layer."""
    return next((each for each in LIBRARIES if name.startswith(each.layer_bases)), None)
