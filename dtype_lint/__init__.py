"""Find, fix and verify float16 and bfloat16 bugs in PyTorch, TensorFlow/Keras and JAX/Flax."""

__version__ = "0.3.0"
__all__ = ["verify", "verifying", "watch"]

TYPE_CHECKING = False  # Importing `typing` would cost more than all the rest of this file.
if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from typing import Any

    from dtype_lint.api import verify
    from dtype_lint.cli.verify_block import Verifying as verifying

    def watch(
        *, keep_going: bool = True, report: str | None = None, save_to: str | None = None
    ) -> AbstractContextManager[Any]: ...

else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        if name == "watch":  # The subpackage is callable.
            return import_module("dtype_lint.watch")
        if name == "verifying":
            return import_module("dtype_lint.cli.verify_block").Verifying
        return import_module("dtype_lint.api").verify
