"""Run a Flax linen or nnx module with a half `dtype`, or with its parameters cast."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization, traverse_util

from dtype_lint.verifier.worker.subjects.guessing import Hints
from dtype_lint.verifier.worker.subjects.jax_models import Apply, JaxRunner, as_tensor
from dtype_lint.verifier.worker.subjects.values import map_arrays, unless_zeros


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


class LinenRunner(JaxRunner):
    builds = "flax.linen"

    def build(self) -> Hints:
        self._construct("float32", False)
        return Hints()

    def initialise(self, inputs: Mapping[str, Any]) -> None:
        tensors = map_arrays(functools.partial(as_tensor, "float32"), dict(inputs))
        args, kwargs = self.call_arguments(tensors, False)
        self._variables = dict(self._construct("float32", False).init(_keys(), *args, **kwargs))
        self._variables["params"] = jax.tree.map(unless_zeros, self._variables.get("params", {}))

    def load_weights(self, path: str) -> None:
        loaded = _read_weights(path)
        loaded = loaded if "params" in loaded else {"params": loaded}
        _check_same_shapes(loaded["params"], self._variables.get("params", {}))
        self._variables |= jax.tree.map(functools.partial(as_tensor, "float32"), loaded)

    def state(self) -> Any:
        return jax.tree.map(np.asarray, self._variables)

    def restore(self, state: Any) -> None:
        self._variables = jax.tree.map(jnp.asarray, state)

    def _functional(self, dtype: str, training: bool) -> tuple[Apply, Any]:
        module = self._construct(dtype, training)

        def apply(parameters: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
            variables = self._variables | {"params": parameters}
            mutable = [name for name in variables if name != "params"]
            return module.apply(variables, *args, rngs=_keys(), mutable=mutable, **kwargs)

        return apply, self._variables.get("params", {})


def _keys() -> dict[str, Any]:
    return {"params": jax.random.key(0), "dropout": jax.random.key(1)}


class NnxRunner(JaxRunner):
    builds = "flax.nnx"

    def _module(self, dtype: str, training: bool) -> Any:
        from flax import nnx

        takes_rngs = any(each.name == "rngs" for each in self.init_parameters)
        return self._construct(dtype, training, **({"rngs": nnx.Rngs(0)} if takes_rngs else {}))

    def build(self) -> Hints:
        from flax import nnx

        module = self._module("float32", False)
        self._state = nnx.state(module, (nnx.Param, nnx.BatchStat))
        self.restore([unless_zeros(each) for each in jax.tree.leaves(self._state)])
        for layer in vars(module).values():
            if isinstance(layer, nnx.Embed):
                return Hints(layer.features, takes_ids=True)
            for name in ("in_features", "num_features"):
                if type(width := getattr(layer, name, None)) is int:
                    return Hints(width)
        return Hints()

    def load_weights(self, path: str) -> None:
        from flax import nnx

        loaded = jax.tree.map(functools.partial(as_tensor, "float32"), _read_weights(path))
        _check_same_shapes(loaded, nnx.to_pure_dict(nnx.filter_state(self._state, nnx.Param)))
        nnx.replace_by_pure_dict(self._state, loaded)
        self.restore(jax.tree.leaves(self._state))

    def state(self) -> Any:
        return [np.asarray(each) for each in self._weights]

    def restore(self, state: Any) -> None:
        self._weights = [jnp.asarray(each) for each in state]

    def _functional(self, dtype: str, training: bool) -> tuple[Apply, Any]:
        from flax import nnx

        module = self._module(dtype, training)
        layout = jax.tree.structure(nnx.state(module, (nnx.Param, nnx.BatchStat)))
        nnx.update(module, jax.tree.unflatten(layout, self._weights))
        (module.train if training else module.eval)()
        graph, parameters, rest = nnx.split(module, nnx.Param, ...)

        def apply(parameters: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
            # Fresh variables, which the module may change inside a transformation.
            merged = nnx.merge(graph, parameters, jax.tree.map(jnp.asarray, rest))
            return merged(*args, **kwargs), nnx.state(merged, nnx.Not(nnx.Param))

        return apply, parameters
