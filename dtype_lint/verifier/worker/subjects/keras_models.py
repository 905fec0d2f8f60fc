"""Run a Keras 2 or Keras 3 layer under a mixed-precision policy, on any backend."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dtype_lint.runtime.arrays import Array, float_leaves, is_float
from dtype_lint.runtime.jobs import Variant
from dtype_lint.runtime.tracers import engine_of
from dtype_lint.verifier.worker.subjects.base import FORWARD, GRADIENTS, TRAINING, Check
from dtype_lint.verifier.worker.subjects.guessing import BATCH, STEPS, Hints
from dtype_lint.verifier.worker.subjects.models import MakeArguments, ModelRunner
from dtype_lint.verifier.worker.subjects.values import cotangent, map_arrays

_COMPILERS = {"tensorflow": "tf.function", "jax": "jit"}


class KerasRunner(ModelRunner):
    def __init__(self, model_class: Any, on_gpu: bool) -> None:
        super().__init__(model_class, model_class.call, on_gpu)
        legacy = any(base.__module__.startswith("tf_keras.") for base in model_class.__mro__)
        self.package = "tf_keras" if legacy else "keras"
        self._keras = importlib.import_module(self.package)
        self._backend = engine_of(self.package)
        self._weights: list[Array] = []
        self._layers: dict[str, Any] = {}
        compiled = self._backend in _COMPILERS
        graph = [Check(_COMPILERS[self._backend], compiled=True)] if compiled else []
        self.checks = (FORWARD, *graph, GRADIENTS, TRAINING._replace(compiled=compiled))

    def build(self, arguments: MakeArguments) -> Hints:
        self._arguments = arguments
        self._set_policy("float32")
        layer = self.model_class(**arguments())
        declared = getattr(layer, "inputs", None) or ()
        shapes = tuple((BATCH, *(n or STEPS for n in each.shape[1:])) for each in declared)
        embeds = [isinstance(each, self._keras.layers.Embedding) for each in vars(layer).values()]
        return Hints(shapes=shapes, takes_ids=any(embeds))

    def initialise(self, inputs: Mapping[str, Any]) -> None:
        self._layers.clear()
        self._weights = self._layer("float32", self._tensors("float32", inputs)).get_weights()

    def load_weights(self, path: str) -> None:
        layer = self._layers["float32"]
        if path.endswith(".npz"):
            with np.load(path) as saved:
                layer.set_weights(list(saved.values()))
        elif hasattr(layer, "load_weights"):
            layer.load_weights(path)
        else:
            raise ValueError("a layer takes a .npz of get_weights(); only a Model loads others")
        self._weights = layer.get_weights()

    def _set_policy(self, dtype: str) -> None:
        policy = dtype if dtype == "float32" else f"mixed_{dtype}"
        self._keras.mixed_precision.set_global_policy(policy)

    def _layer(self, dtype: str, tensors: Mapping[str, Any]) -> Any:
        """Return the layer for a dtype. Its first call creates its weights."""
        self._set_policy(dtype)
        if dtype not in self._layers:
            layer = self.model_class(**self._arguments())
            args, kwargs = self.call_arguments(tensors, False)
            layer(*args, **kwargs)
            self._layers[dtype] = layer
        return self._layers[dtype]

    def _tensors(self, dtype: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Floats come in the compute dtype, as they would from another layer."""
        return dict(map_arrays(functools.partial(self._tensor, dtype), dict(inputs)))

    def _tensor(self, dtype: str, array: Array) -> Any:
        dtype = {"f": dtype, "i": "int32"}.get(array.dtype.kind, array.dtype.name)
        return self._cast(array, dtype)

    def _cast(self, value: Any, dtype: str) -> Any:
        if self.package == "keras":
            return self._keras.ops.cast(self._keras.ops.convert_to_tensor(value), dtype)
        return importlib.import_module("tensorflow").cast(value, dtype)

    def run(
        self, check: Check, variant: Variant, loss_scale: float, inputs: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        tensors = self._tensors(variant.dtype, inputs)
        layer = self._layer(variant.dtype, tensors)
        layer.set_weights(self._weights)  # The same in every run, though training changes some.
        floats = {name: each for name, each in tensors.items() if is_float(each)}

        def call(method: Callable[..., Any], given: Mapping[str, Any]) -> Any:
            args, kwargs = self.call_arguments(tensors | dict(given), check.training)
            return method(*args, **{"training": check.training, **kwargs})

        def loss(output: Any) -> Any:
            parts = [self._cast(each, "float32") for each in float_leaves(output)]
            total = self._keras.backend.sum if self.package == "tf_keras" else self._keras.ops.sum
            weighted = [p * self._cast(cotangent(tuple(p.shape)), "float32") for p in parts]
            return sum(map(total, weighted)) * loss_scale

        step = getattr(self, f"_{self._backend}_step")
        output, gradients = step(layer, floats, check, call, loss)
        names = [f"weight {number}" for number in range(len(layer.trainable_weights))]
        result = {"the output": output}
        for name, gradient in zip([*names, *floats], gradients, strict=False):
            if gradient is not None:
                result[f"the gradient of {name}"] = self._cast(gradient, "float32") / loss_scale
        return result

    def _tensorflow_step(
        self, layer: Any, floats: Mapping[str, Any], check: Check, call: Any, loss: Any
    ) -> Any:
        import tensorflow as tf

        def step(given: Mapping[str, Any]) -> Any:
            if not check.gradients:
                return call(layer, given), []
            with tf.GradientTape() as tape:
                tape.watch(list(given.values()))
                output = call(layer, given)
                total = loss(output)
            found = tape.gradient(total, [*layer.trainable_weights, *(given[n] for n in floats)])
            return output, [each if each is None else tf.convert_to_tensor(each) for each in found]

        return (tf.function(step) if check.compiled else step)(floats)

    def _jax_step(
        self, layer: Any, floats: Mapping[str, Any], check: Check, call: Any, loss: Any
    ) -> Any:
        import jax

        state = [each.value for each in layer.non_trainable_variables]

        def forward(weights: Any, given: Any) -> Any:
            output, _ = call(functools.partial(layer.stateless_call, weights, state), given)
            return (loss(output), output) if check.gradients else output

        step = jax.grad(forward, (0, 1), has_aux=True) if check.gradients else forward
        weights = [each.value for each in layer.trainable_variables]
        found = (jax.jit(step) if check.compiled else step)(weights, floats)
        if not check.gradients:
            return found, []
        (of_weights, of_inputs), output = found
        return output, [*of_weights, *(of_inputs[name] for name in floats)]

    def _torch_step(
        self, layer: Any, floats: Mapping[str, Any], check: Check, call: Any, loss: Any
    ) -> Any:
        sources = [*(each.value for each in layer.trainable_weights), *floats.values()]
        layer.zero_grad()
        for source in floats.values():
            source.requires_grad_(check.gradients)
        output = call(layer, floats)
        if not check.gradients:
            return output, []
        loss(output).backward()
        return output, [each.grad for each in sources]
