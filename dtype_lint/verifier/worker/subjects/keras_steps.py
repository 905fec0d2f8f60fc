"""Train a Keras model for one step through `fit`, with its own `train_step` and optimizer."""

import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dtype_lint.runtime import engines
from dtype_lint.runtime.arrays import Array, to_numpy
from dtype_lint.runtime.failures import CannotRun, is_out_of_memory
from dtype_lint.verifier.worker.results import float_tensors
from dtype_lint.verifier.worker.subjects.guessing import BATCH

_STEPS_TO_FIND_A_SCALE = 16  # A loss scale starts at 2**15, and halves at each step that it skips.
_LABELS = ("like the output", "classes", "none")


def has_own_step(keras: Any, model: Any) -> bool:
    if not isinstance(model, keras.Model):
        return False
    methods = (type(model).train_step, type(model).compute_loss)
    is_own = any(each.__module__.partition(".")[0] != keras.__name__ for each in methods)
    return is_own or _is_compiled(model)


def has_only_a_step(keras: Any, model: Any) -> bool:
    """An autoencoder or a GAN often has no `call`: its step calls its parts."""
    return has_own_step(keras, model) and type(model).call is keras.Model.call


def _is_compiled(model: Any) -> bool:
    return getattr(model, "optimizer", None) is not None


def updates(new_model: Callable[[], Any], x: Any, learnt: dict[str, Any]) -> dict[str, Array]:
    """Return what one step adds to each weight. The float32 run finds the labels that it takes."""
    if "labels" in learnt:
        return _step(new_model(), x, learnt["labels"], _STEPS_TO_FIND_A_SCALE)
    errors = []
    for labels in _LABELS:
        try:
            found = _step(new_model(), x, labels, 1)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            errors.append(error)
        else:
            if any(each.any() for each in found.values()):
                learnt["labels"] = labels
                return found
    raise errors[0] if errors else CannotRun("its step changes no weight")


def _step(model: Any, x: Any, labels: str, attempts: int) -> dict[str, Array]:
    legacy = any(base.__module__.startswith("tf_keras.") for base in type(model).__mro__)
    keras = sys.modules["tf_keras" if legacy else "keras"]
    for layer in model._flatten_layers():  # Half precision need not draw the same masks.
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
    only_steps = has_only_a_step(keras, model)
    y = _labels(None if only_steps else model(x), labels)
    if not _is_compiled(model):
        _compile(keras, model)
    if only_steps and engines.engine_of(keras.__name__) == "tensorflow":
        _create_weights(model, x if y is None else (x, y))
    before = list(_weights(model))
    for _ in range(attempts):
        model.fit(x, y, batch_size=1 << 20, shuffle=False, verbose=0)
        changes = [new - old for new, old in zip(_weights(model), before, strict=False)]
        if any(each.any() for each in changes):
            break
    return {f"the update of weight {number}": each for number, each in enumerate(changes)}


def _compile(keras: Any, model: Any) -> None:
    offered = {"optimizer": keras.optimizers.SGD(1.0), "loss": "mse"}
    try:
        inspect.signature(model.compile).bind(**offered)
    except TypeError:
        raise CannotRun(
            "its compile takes arguments of its own; verify a function that returns it compiled"
        ) from None
    model.compile(**offered)


def _create_weights(model: Any, data: Any) -> None:
    """Tracing the step builds the layers, and updates nothing."""
    tf = sys.modules["tensorflow"]
    tensors = tf.nest.map_structure(tf.convert_to_tensor, data)
    tf.function(model.train_step).get_concrete_function(tensors)


def _weights(model: Any) -> Iterator[Array]:
    return (np.array(to_numpy(each), np.float32) for each in model.trainable_weights)


def _labels(output: Any, kind: str) -> Any:
    rng = np.random.default_rng(0)
    shapes = [tuple(each.shape) for each in float_tensors(output)] or [(BATCH,)]
    if kind == "classes":
        made = [rng.integers(0, 2, shape[:-1]) for shape in shapes]
    else:
        made = [rng.uniform(size=shape).astype(np.float32) for shape in shapes]
    return None if kind == "none" else tuple(made) if made[1:] else made[0]
