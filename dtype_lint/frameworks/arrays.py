"""The kinds of array, and how each behaves. Several libraries may compute with one kind."""


class Framework(str):
    """It is its own name, so `NO_FRAMEWORK` is false."""

    namespace: str  # Where its functions and dtypes are, if it has one such module.
    entry: str  # The method that a call of one of its layers runs.
    promotes: bool  # Its operators widen half precision that meets float32, and do not raise.
    has_policy: bool  # Its layers cast their inputs and weights to a compute dtype, as Keras's do.

    def __new__(
        cls,
        name: str,
        namespace: str = "",
        entry: str = "__call__",
        *,
        promotes: bool = False,
        has_policy: bool = False,
    ) -> "Framework":
        self = super().__new__(cls, name)
        self.namespace, self.entry = namespace, entry
        self.promotes, self.has_policy = promotes, has_policy
        return self

    @property
    def family(self) -> str:
        """Return which set-ups can run it."""
        return "keras" if self.has_policy else "jax" if self == "jax" else "torch"


NO_FRAMEWORK = Framework("")
TORCH = Framework("torch", "torch", "forward", promotes=True)
TF = Framework("tensorflow", "tensorflow", "call", has_policy=True)
KERAS = Framework("keras", entry="call", has_policy=True)  # Keras 3, judged as on TensorFlow.
JAX = Framework("jax", "jax.numpy", promotes=True)
NUMPY = Framework("numpy", "numpy")
