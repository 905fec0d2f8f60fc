"""Find, fix and verify float16 and bfloat16 bugs in PyTorch, TensorFlow/Keras and JAX/Flax."""

__version__ = "0.1.0"
__all__ = ["verify"]

TYPE_CHECKING = False  # Importing `typing` would cost more than all the rest of this file.
if TYPE_CHECKING:
    from dtype_lint.api import verify
else:

    def __getattr__(name):
        if name != "verify":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from dtype_lint.api import verify

        return verify
