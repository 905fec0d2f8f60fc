"""Run a Keras 2 or Keras 3 layer under a mixed-precision policy, on any backend."""

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dtype_lint.runtime import engines
from dtype_lint.runtime.arrays import Array, is_float
from dtype_lint.runtime.jobs import Variant
from dtype_lint.verifier.worker.comparison import float32_change
from dtype_lint.verifier.worker.results import Gradient, collect, float_tensors
from dtype_lint.verifier.worker.subjects import keras_policy, keras_steps
from dtype_lint.verifier.worker.subjects.base import (
    DRAWS_ALIKE,
    FORWARD,
    GRADIENTS,
    TRAIN_STEP,
    TRAINING,
    Check,
)
from dtype_lint.verifier.worker.subjects.guessing import BATCH, STEPS, Hints
from dtype_lint.verifier.worker.subjects.models import ModelRunner, NoModel
from dtype_lint.verifier.worker.subjects.values import (
    cotangent,
    in_precision,
    map_arrays,
    spell,
    unless_zeros,
)

_COMPILERS = {"tensorflow": "tf.function", "jax": "jit"}


def _batch_shape(declared: Any) -> tuple[int, ...]:
    return (BATCH, *(size or STEPS for size in declared.shape[1:]))


def _ends_in_float32(layer: Any) -> bool:
    return bool(list(layer._flatten_layers(False, False))[-1].compute_dtype == "float32")


class KerasRunner(ModelRunner):
    supplied = ("dtype",)

    def __init__(self, factory: Any, on_gpu: bool) -> None:
        super().__init__(factory, on_gpu)
        self._weights: list[Array] = []
        self._built: Any = None

    def _new_layer(self, dtype: str) -> Any:
        policy = keras_policy.impose(dtype)
        engines.seed()
        layer = self.construct((object,), policy if inspect.isclass(self.factory) else dtype)
        roots = {base.__module__.partition(".")[0] for base in type(layer).__mro__}
        package = next((each for each in keras_policy.PACKAGES if each in roots), "")
        if not package or not hasattr(layer, "call"):
            raise NoModel
        self._package, self._keras = package, importlib.import_module(package)
        self._backend = engines.engine_of(package)
        self.describe_call(type(layer).call)
        return layer

    def build(self) -> Hints:
        layer = self._new_layer("float32")
        compiled = self._backend in _COMPILERS
        graph = [Check(_COMPILERS[self._backend], compiled=True)] if compiled else []
        self.checks = (FORWARD, *graph, GRADIENTS, TRAINING._replace(compiled=compiled))
        self.checks += (TRAIN_STEP,) if keras_steps.has_own_step(self._keras, layer) else ()
        if keras_steps.has_only_a_step(self._keras, layer):
            self.checks = (TRAIN_STEP,)
            taken = (each for part in layer.layers for each in getattr(part, "inputs", None) or ())
            return Hints(shapes=tuple(map(_batch_shape, taken)))
        declared = getattr(layer, "inputs", None) or ()
        shapes = tuple(map(_batch_shape, declared))
        sublayers = [*vars(layer).values(), *getattr(layer, "layers", ())]
        embeds = any(isinstance(each, self._keras.layers.Embedding) for each in sublayers)
        sources = [
            spell("int" if "int" in str(each.dtype) or (embeds and len(s) == 2) else "float", s)
            for each, s in zip(declared, shapes, strict=True)
        ]
        source = f"[{', '.join(sources)}]" if sources[1:] else "".join(sources)
        return Hints(shapes=shapes, takes_ids=embeds, declared=source)

    def initialise(self, inputs: Mapping[str, Any]) -> None:
        self._built = self._called_layer("float32", inputs)
        pairs = zip(self._built.weights, self._built.get_weights(), strict=True)
        self._weights = [unless_zeros(value) if each.trainable else value for each, value in pairs]

    def state(self) -> Any:
        return self._weights

    def restore(self, state: Any) -> None:
        self._weights = state

    def load_weights(self, path: str) -> None:
        layer = self._built
        if path.endswith(".npz"):
            with np.load(path) as saved:
                layer.set_weights(list(saved.values()))
        elif hasattr(layer, "load_weights"):
            layer.load_weights(path)
        else:
            raise ValueError("a layer takes a .npz of get_weights(); only a Model loads others")
        self._weights = layer.get_weights()

    def _called_layer(self, dtype: str, inputs: Mapping[str, Any]) -> Any:
        """Return a new layer. Its first call creates its weights."""
        layer = self._new_layer(dtype)
        if not keras_steps.has_only_a_step(self._keras, layer):
            args, kwargs = self.call_arguments(self._tensors(dtype, inputs), False)
            layer(*args, **kwargs)
        used = {each.compute_dtype for each in layer._flatten_layers(include_self=False)}
        self.has_float32_layers = {dtype, "float32"} <= used and _ends_in_float32(layer)
        return layer

    def _tensors(self, dtype: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Floats come in the compute dtype, as they would from another layer."""
        return dict(map_arrays(functools.partial(self._tensor, dtype), dict(inputs)))

    def _tensor(self, dtype: str, array: Array) -> Any:
        if array.dtype.kind == "f":
            return self._cast(*in_precision(array, dtype))
        return self._cast(array, "int32" if array.dtype.kind == "i" else array.dtype.name)

    def _cast(self, value: Any, dtype: str) -> Any:
        if self._package == "keras":
            return self._keras.ops.cast(self._keras.ops.convert_to_tensor(value), dtype)
        return importlib.import_module("tensorflow").cast(value, dtype)

    def run(
        self, check: Check, variant: Variant, loss_scale: float, inputs: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        if check == TRAIN_STEP:
            return self._train_step(variant.dtype, inputs)
        if self._built is None:
            self._built = self._called_layer(variant.dtype, inputs)
        layer, tensors = self._built, self._tensors(variant.dtype, inputs)
        floats = {name: each for name, each in tensors.items() if is_float(each)}

        def call(method: Callable[..., Any], given: Mapping[str, Any]) -> Any:
            args, kwargs = self.call_arguments(tensors | dict(given), check.training)
            return method(*args, **{"training": check.training, **kwargs})

        if check.training and variant.dtype == "float32":  # Keras's masks depend on the dtype.
            first, second = (collect({"": call(layer, floats)}).arrays for _ in range(2))
            self.learnt[DRAWS_ALIKE] = float32_change(first, second) != "changed"
        layer.set_weights(self._weights)  # The same in every run, though training changes some.

        def loss(output: Any) -> Any:
            parts = [self._cast(each, "float32") for each in float_tensors(output)]
            total = self._keras.backend.sum if self._package == "tf_keras" else self._keras.ops.sum
            weighted = [p * self._cast(cotangent(tuple(p.shape)), "float32") for p in parts]
            return sum(map(total, weighted)) * loss_scale

        step = getattr(self, f"_{self._backend}_step")
        output, gradients = step(layer, floats, check, call, loss)
        names = [f"weight {number}" for number in range(len(layer.trainable_weights))]
        result = {"the output": output[0], "the added losses": output[1] or None}
        if check.training:
            state = output[2] if output[2:] else [v.numpy() for v in layer.non_trainable_variables]
            result["the running state"] = [each for each in state if is_float(each)] or None
        for name, gradient in zip([*names, *floats], gradients, strict=False):
            if gradient is not None:
                result[f"the gradient of {name}"] = Gradient(gradient, loss_scale)
        return result

    def _train_step(self, dtype: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        def new_model() -> Any:
            model = self._called_layer(dtype, inputs)
            model.set_weights(self._weights)
            return model

        return keras_steps.updates(new_model, next(iter(inputs.values())), self.learnt)

    def _tensorflow_step(
        self, layer: Any, floats: Mapping[str, Any], check: Check, call: Any, loss: Any
    ) -> Any:
        import tensorflow as tf

        def step(given: Mapping[str, Any]) -> Any:
            if not check.gradients:
                return (call(layer, given), list(layer.losses)), []
            with tf.GradientTape() as tape:
                tape.watch(list(given.values()))
                output = call(layer, given), list(layer.losses)
                total = loss(output)
            found = tape.gradient(total, [*layer.trainable_weights, *(given[n] for n in floats)])
            return output, [each if each is None else tf.convert_to_tensor(each) for each in found]

        return (tf.function(step) if check.compiled else step)(floats)

    def _jax_step(
        self, layer: Any, floats: Mapping[str, Any], check: Check, call: Any, loss: Any
    ) -> Any:
        import jax

        state = layer.non_trainable_variables

        def forward(weights: Any, given: Any) -> Any:
            # Older versions of `stateless_call` do not pass `training` on to the sublayers.
            values = [*zip(layer.trainable_variables, weights, strict=True)]
            values += [(each, each.value) for each in state]
            with self._keras.StatelessScope(values, collect_losses=True) as scope:
                called, losses = call(layer, given), list(layer.losses)
            output = called, losses, [*map(scope.get_current_value, state)]
            return (loss(output[:2]), output) if check.gradients else output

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
        output = call(layer, floats), list(layer.losses)
        if not check.gradients:
            return output, []
        loss(output).backward()
        return output, [each.grad for each in sources]
