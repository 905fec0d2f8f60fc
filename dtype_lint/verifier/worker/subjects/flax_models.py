"""Run a Flax linen or nnx module with a half `dtype`, or with its parameters cast."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax import serialization, traverse_util

from dtype_lint.runtime.arrays import Array, float_leaves, is_float
from dtype_lint.runtime.jobs import Variant
from dtype_lint.verifier.worker.subjects.base import FORWARD, GRADIENTS, TRAINING, Check
from dtype_lint.verifier.worker.subjects.guessing import Hints
from dtype_lint.verifier.worker.subjects.models import (
    TRAINING_FLAGS,
    MakeArguments,
    ModelRunner,
    training_flags,
)
from dtype_lint.verifier.worker.subjects.values import cotangent, map_arrays

Apply = Callable[[Any, list[Any], dict[str, Any]], Any]  # Parameters and arguments to an output.


class _FlaxRunner(ModelRunner):
    package = "flax"
    checks = (FORWARD, Check("jit", compiled=True), GRADIENTS, TRAINING._replace(compiled=True))
    supplied = ("dtype", "rngs", "parent", *TRAINING_FLAGS)

    def __init__(self, model_class: Any, on_gpu: bool) -> None:
        super().__init__(model_class, model_class.__call__, on_gpu)
        self._takes_dtype = any(each.name == "dtype" for each in self.init_parameters)
        self._arguments: MakeArguments = dict

    def _construct(self, dtype: str, training: bool, **more: Any) -> Any:
        more |= {"dtype": jnp.dtype(dtype)} if self._takes_dtype else {}
        flags = training_flags(self.init_parameters, training)
        return self.model_class(**(flags | self._arguments() | more))

    def _functional(self, dtype: str, training: bool) -> tuple[Apply, Any]:
        """Return the model as a pure function, and its float32 parameters."""
        raise NotImplementedError

    def run(
        self, check: Check, variant: Variant, loss_scale: float, inputs: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        apply, parameters = self._functional(variant.dtype, check.training)
        if not self._takes_dtype:  # Its layers then follow their inputs and parameters.
            parameters = jax.tree.map(functools.partial(_cast, variant.dtype), parameters)
        tensors = map_arrays(functools.partial(_cast, variant.dtype), dict(inputs))

        def forward(sources: Any) -> Any:
            given = tensors | sources["inputs"]
            output = apply(sources["params"], *self.call_arguments(given, check.training))
            if not check.gradients:
                return output
            parts = [each.astype(jnp.float32) for each in float_leaves(output)]
            return sum((p * cotangent(p.shape)).sum() for p in parts) * loss_scale, output

        step = jax.grad(forward, has_aux=True) if check.gradients else forward
        floats = {name: each for name, each in tensors.items() if is_float(each)}
        found = (jax.jit(step) if check.compiled else step)(
            {"params": parameters, "inputs": floats}
        )
        if not check.gradients:
            return {"the output": found}
        result = {"the output": found[1]}
        for path, gradient in jax.tree_util.tree_leaves_with_path(found[0]):
            name = ".".join(str(each.key) for each in path if hasattr(each, "key"))
            result[f"the gradient of {name}"] = gradient.astype(jnp.float32) / loss_scale
        return result


def _cast(dtype: str, array: Array) -> Any:
    return jnp.asarray(array, dtype if is_float(array) else None)


def _read_weights(path: str) -> Any:
    return serialization.msgpack_restore(Path(path).read_bytes())


def _check_same_shapes(loaded: Any, own: Any) -> None:
    def shapes(tree: Any) -> dict[str, Any]:
        flat = traverse_util.flatten_dict(tree)
        return {".".join(map(str, key)): jnp.shape(value) for key, value in flat.items()}

    found = shapes(loaded)
    for name, shape in shapes(own).items():
        if found.get(name) != shape:
            raise ValueError(f"{name} has shape {shape}, but the file has {found.get(name)}")


class LinenRunner(_FlaxRunner):
    def build(self, arguments: MakeArguments) -> Hints:
        self._arguments = arguments
        self._construct("float32", False)
        return Hints()

    def initialise(self, inputs: Mapping[str, Any]) -> None:
        tensors = map_arrays(functools.partial(_cast, "float32"), dict(inputs))
        args, kwargs = self.call_arguments(tensors, False)
        self._variables = dict(self._construct("float32", False).init(_keys(), *args, **kwargs))

    def load_weights(self, path: str) -> None:
        loaded = _read_weights(path)
        loaded = loaded if "params" in loaded else {"params": loaded}
        _check_same_shapes(loaded["params"], self._variables.get("params", {}))
        self._variables |= jax.tree.map(functools.partial(_cast, "float32"), loaded)

    def _functional(self, dtype: str, training: bool) -> tuple[Apply, Any]:
        module = self._construct(dtype, training)

        def apply(parameters: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
            variables = self._variables | {"params": parameters}
            mutable = [name for name in variables if name != "params"]
            return module.apply(variables, *args, rngs=_keys(), mutable=mutable, **kwargs)[0]

        return apply, self._variables.get("params", {})


def _keys() -> dict[str, Any]:
    return {"params": jax.random.key(0), "dropout": jax.random.key(1)}


class NnxRunner(_FlaxRunner):
    def _module(self, dtype: str, training: bool) -> Any:
        from flax import nnx

        takes_rngs = any(each.name == "rngs" for each in self.init_parameters)
        return self._construct(dtype, training, **({"rngs": nnx.Rngs(0)} if takes_rngs else {}))

    def build(self, arguments: MakeArguments) -> Hints:
        from flax import nnx

        self._arguments = arguments
        module = self._module("float32", False)
        self._state = nnx.state(module, (nnx.Param, nnx.BatchStat))
        for layer in vars(module).values():
            if isinstance(layer, nnx.Embed):
                return Hints(layer.features, takes_ids=True)
            for name in ("in_features", "num_features"):
                if type(width := getattr(layer, name, None)) is int:
                    return Hints(width)
        return Hints()

    def load_weights(self, path: str) -> None:
        from flax import nnx

        loaded = jax.tree.map(functools.partial(_cast, "float32"), _read_weights(path))
        _check_same_shapes(loaded, nnx.to_pure_dict(nnx.filter_state(self._state, nnx.Param)))
        nnx.replace_by_pure_dict(self._state, loaded)

    def _functional(self, dtype: str, training: bool) -> tuple[Apply, Any]:
        from flax import nnx

        module = self._module(dtype, training)
        nnx.update(module, self._state)
        (module.train if training else module.eval)()
        graph, parameters, rest = nnx.split(module, nnx.Param, ...)

        def apply(parameters: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
            # Fresh variables, which the module may change inside a transformation.
            return nnx.merge(graph, parameters, jax.tree.map(jnp.asarray, rest))(*args, **kwargs)

        return apply, parameters
