"""Run a function of arrays on each framework, the way that models run there."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import ml_dtypes  # noqa: F401  (it teaches NumPy the name "bfloat16")
import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

Arrays = dict[str, Any]
Program = Callable[[Arrays], Any]


class NumPy:
    def dtype(self, name: str) -> Any:
        return np.dtype(name)

    def tensor(self, data: Any, dtype: str) -> Any:
        return np.asarray(data).astype(dtype)

    def run(self, program: Program, arrays: Arrays, execute: bool) -> Any:
        """Return the result. Without `execute`, only its dtype need be real."""
        return program(arrays)


class Torch(NumPy):
    def dtype(self, name: str) -> Any:
        return getattr(import_module("torch"), name)

    def tensor(self, data: Any, dtype: str) -> Any:
        return import_module("torch").tensor(data).to(self.dtype(dtype))


class Jax(NumPy):
    def run(self, program: Program, arrays: Arrays, execute: bool) -> Any:
        jax = import_module("jax")
        python_result = []

        def traced(given: Arrays) -> Any:
            result = program(given | {"key": jax.random.wrap_key_data(given["key"], impl="rbg")})
            if all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result)):
                return result
            python_result.append(result)
            return None

        arrays = arrays | {"key": np.zeros(4, "uint32")}
        if execute and any(each.dtype == "bfloat16" for each in arrays.values()):
            # Compiling is what takes the time, and a missing kernel already shows in lowering.
            result = jax.jit(traced).lower(arrays).out_info
        elif execute:
            unoptimised = {"xla_backend_optimization_level": 0}  # compiles several times faster
            result = jax.jit(traced, compiler_options=unoptimised)(arrays)
        else:
            result = jax.eval_shape(traced, arrays)
        return python_result[0] if python_result else result


class EagerJax(NumPy):
    """For what cannot be traced."""

    def tensor(self, data: Any, dtype: str) -> Any:
        return import_module("jax.numpy").asarray(super().tensor(data, dtype))


class EagerTensorFlow(NumPy):
    def dtype(self, name: str) -> Any:
        return name

    def tensor(self, data: Any, dtype: str) -> Any:
        return import_module("tensorflow").constant(super().tensor(data, dtype))


class TensorFlow(EagerTensorFlow):
    """Traced, as in `fit` and `predict`: eager execution forgives some mixes."""

    def run(self, program: Program, arrays: Arrays, execute: bool) -> Any:
        tf = import_module("tensorflow")
        helpers = {"tf": tf, "array": lambda x: tf.TensorArray(x.dtype, 1).write(0, x)}
        if "variable" in arrays:
            helpers["variable"] = tf.Variable(arrays["variable"])

        def traced(given: Arrays) -> Any:
            result = program(given | helpers)
            return result.stack() if isinstance(result, tf.TensorArray) else result

        function = tf.function(traced, autograph=False).get_concrete_function(arrays)
        return function(arrays) if execute else function.structured_outputs


def dtype_name(result: Any) -> str:
    """Name the dtype of a tensor, or of the first of several. All integers are "int"."""
    while isinstance(result, tuple | list) and len(result):
        result = result[0]
    if not hasattr(result, "dtype"):
        return "python"
    name = str(getattr(result.dtype, "name", result.dtype)).removeprefix("torch.")
    return "int" if "int" in name else name
