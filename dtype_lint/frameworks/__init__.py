"""Tables that map each framework's API to neutral operations. No framework is imported."""

import math

from dtype_lint.frameworks import array_api, jax_api, keras_api, ops, tensorflow_api, torch_api
from dtype_lint.frameworks.api import DATA, JAX, KERAS, NUMPY, TF, TORCH, Api, Table

_NUMPY = Table(NUMPY, "numpy.")
array_api.add_functions(_NUMPY)
_NUMPY.add("asarray ascontiguousarray", ops.CONVERT, "xd", DATA)
_NUMPY.add("reciprocal", ops.RECIPROCAL)  # integers stay integers
_NUMPY_METHODS = Table(NUMPY)
array_api.add_methods(_NUMPY_METHODS)
_NUMPY_METHODS.add("astype", ops.CAST, "xd")
_EINOPS = Table("", "einops.")
_EINOPS.add("rearrange repeat", ops.MOVE)

FUNCTIONS: dict[str, Api] = {
    **torch_api.FUNCTIONS,
    **torch_api.FUNCTIONAL,
    **tensorflow_api.FUNCTIONS,
    **keras_api.FUNCTIONS,
    **keras_api.RANDOM,
    **keras_api.ACTIVATIONS,
    **keras_api.BACKEND,
    **keras_api.LAYER_FUNCTIONS,
    **jax_api.FUNCTIONS,
    **jax_api.NN,
    **jax_api.RANDOM,
    **jax_api.LAX,
    **jax_api.IMAGE,
    **jax_api.FLAX,
    **_NUMPY,
    **_EINOPS,
}
LAYERS: dict[str, Api] = {**torch_api.LAYERS, **keras_api.LAYERS, **jax_api.LAYERS}
METHODS: dict[str, dict[str, Api]] = {
    TORCH: torch_api.METHODS,
    TF: tensorflow_api.METHODS,
    KERAS: tensorflow_api.METHODS,
    JAX: jax_api.METHODS,
    NUMPY: _NUMPY_METHODS,
}

# The framework that code is written in when it imports one of these packages.
PACKAGES = {
    "torch": TORCH,
    "tensorflow": TF,
    "tf_keras": TF,
    "keras": KERAS,
    "keras_core": KERAS,
    "jax": JAX,
    "flax": JAX,
    "equinox": JAX,
    "haiku": JAX,
}
LIBRARIES = frozenset({*PACKAGES, "numpy", "math", "ml_dtypes", "einops", "functools", "typing"})

ARRAY_NAMESPACES = ("torch", "tensorflow", "jax.numpy", "numpy", "ml_dtypes")
CONSTANTS: dict[str, float] = {
    f"{namespace}.{name}": number
    for namespace in (*ARRAY_NAMESPACES, "math")
    for name, number in (("inf", math.inf), ("Inf", math.inf), ("NINF", -math.inf), ("pi", math.pi))
}

_SYNONYMS = {
    "tensorflow.compat.v1": "tensorflow",
    "tensorflow.compat.v2": "tensorflow",
    "tensorflow.python.keras": "keras",
    "tensorflow.keras": "keras",
    "tf_keras": "keras",
    "keras_core": "keras",
    "keras.src": "keras",
    "keras.ops.nn": "keras.ops",
    "keras.ops.numpy": "keras.ops",
    "keras.layers.experimental": "keras.layers",
    "flax.linen": "flax",
    "flax.nnx": "flax",
    "flax.attention": "flax",
    "jax.scipy.special": "jax.nn",
    "torch.nn.parameter": "torch.nn",
    "tensorflow.dtypes": "tensorflow",
}


def canonical(name: str) -> str:
    """Return the tables' spelling of a dotted name whose parent is already spelt that way."""
    if name in _SYNONYMS:
        return _SYNONYMS[name]
    if name not in FUNCTIONS:
        parent, _, short = name.rpartition(".")
        if parent == "tensorflow.math":
            return f"tensorflow.{short}"
        if parent == "flax" and f"jax.nn.{short}" in FUNCTIONS:
            return f"jax.nn.{short}"
    return name
