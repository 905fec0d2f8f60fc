"""Choose the precision of Keras layers, even where the code that builds them sets a policy."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from dtype_lint.model.halves import HALVES
from dtype_lint.runtime.importing import when_imported

PACKAGES = ("tf_keras", "keras")
_SETTERS = ("set_global_policy", "set_dtype_policy")


def impose(dtype: str) -> str:
    """Set the global policy for this precision, and return its name."""
    policy = dtype if dtype == "float32" else f"mixed_{dtype}"

    def apply(keras: Any) -> None:
        _redirect_setters(keras.__name__, dtype)
        keras.mixed_precision.set_global_policy(policy)

    for package in PACKAGES:  # `tf.keras` imports one of them only when it is used.
        when_imported(package, apply)
    return policy


@functools.cache
def _redirect_setters(package: str, dtype: str) -> None:
    """A builder that asks for `mixed_float16` itself would leave no float32 to compare with."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == package and ".src." not in name and module is not None:
            for setter in vars(module).keys() & _SETTERS:
                setattr(module, setter, functools.partial(_set, getattr(module, setter), dtype))


def _set(setter: Callable[[Any], None], dtype: str, policy: Any) -> None:
    name = getattr(policy, "name", policy)
    if name in HALVES:
        policy = dtype
    elif name in ("mixed_float16", "mixed_bfloat16"):
        policy = dtype if dtype == "float32" else f"mixed_{dtype}"
    setter(policy)
