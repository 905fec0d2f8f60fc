"""Intercept the optimizer, the gradient tape, and the outermost `tf.function`."""

import functools
import inspect
import math
import sys
import threading
import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops, optional_ops
from tensorflow.python.eager import backprop, def_function, record
from tensorflow.python.ops import gen_math_ops

from dtype_lint.model.halves import HALVES
from dtype_lint.runtime.failures import NAMES_HALF
from dtype_lint.watch import diagnosis
from dtype_lint.watch.keras_steps.feeding import Feed, Hold
from dtype_lint.watch.keras_steps.replay import KerasReplay, TapeBlock, written_line
from dtype_lint.watch.keras_steps.steps import Steps, peak_of
from dtype_lint.watch.session import Session


class Hooks:
    installed: "Hooks | None" = None

    def __init__(self, session: Session) -> None:
        self._session, self._guard = session, session.guard
        self._thread = threading.get_ident()
        self._steps: dict[int, Steps] = {}
        self._call: tuple[Feed, Any] | None = None  # The outermost function's feed and inputs.
        self._hold, self._in_update = Hold(), False
        self._feeds: weakref.WeakKeyDictionary[Any, Feed] = weakref.WeakKeyDictionary()
        self._loss: Any = None
        self._unscaled: Any = None
        self._line: Any = None
        self._was_scaled = False
        self._block: TapeBlock | None = None
        self._peaks: list[tuple[Any, str]] = []
        self._traced: list[Steps] = []
        self._updating: weakref.WeakKeyDictionary[Any, list[Steps]] = weakref.WeakKeyDictionary()
        self._wrap(def_function.Function, "__call__", self._call_function)
        self._wrap(backprop.GradientTape, "gradient", self._gradient)
        self._wrap(backprop.GradientTape, "__enter__", self._enter_tape)
        self._wrap(iterator_ops.OwnedIterator, "_next_internal", self._take)
        self._wrap(optional_ops._OptionalImpl, "get_value", self._take)
        self._wrap(gen_math_ops, "cast", self._cast)
        session.patches.set(KerasReplay, "half_type", None)

    def hook_keras(self, keras: Any) -> None:
        scaler = keras.mixed_precision.LossScaleOptimizer
        if keras.__name__ == "keras" and hasattr(keras, "ops"):
            updates = [(keras.optimizers.Optimizer, "apply"), (scaler, "apply")]
            scalings = [(keras.optimizers.Optimizer, "scale_loss"), (scaler, "scale_loss")]
        else:
            scalers = scaler.__subclasses__()
            kinds = (keras.optimizers.Optimizer, keras.optimizers.legacy.Optimizer, *scalers)
            updates = [(kind, "apply_gradients") for kind in kinds]
            scalings = [(kind, "get_scaled_loss") for kind in scalers]
        for owner, name in updates:
            self._wrap(_definer(owner, name), name, self._update)
        for owner, name in scalings:
            self._wrap(_definer(owner, name), name, self._scale_loss)
        self._wrap(keras.layers.Layer, "__init__", self._new_layer)
        self._wrap(_definer(keras.Model, "evaluate"), "evaluate", self._evaluate)
        if self._session.settings.peaks:
            self._wrap(keras.layers.Layer, "__call__", self._call_layer)

    def _wrap(self, owner: Any, name: str, around: Any) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        # AutoGraph leaves it alone, and Keras reads a constructor's arguments past no wrapper.
        vars(hooked).update(autograph_info__=None, __signature__=inspect.signature(original))
        self._session.patches.set(owner, name, hooked)

    def _is_ours(self) -> bool:
        is_replay = KerasReplay.running is not None
        return self._session.active and not is_replay and threading.get_ident() == self._thread

    def _call_function(self, original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._call or not self._is_ours() or not tf.executing_eagerly():
            return original(function, *args, **kwargs)
        feed, inputs = self._feeds.setdefault(function, Feed(self._hold)), (args, kwargs)
        self._call, self._traced = (feed, inputs), []
        try:
            result = original(function, *args, **kwargs)
        except Exception as error:
            with self._guard:
                if self._session.judging and NAMES_HALF.search(str(error)):
                    replay = KerasReplay.of_call(function, inputs, feed, None)
                    diagnosis.suspect_exception(self._session, error, lambda: replay)
            raise
        finally:
            self._call = None
        with self._guard:
            if self._traced:
                self._updating[function] = list(dict.fromkeys(self._traced))
            if updating := self._updating.get(function):
                for steps in updating:
                    steps.check(KerasReplay.of_call(function, inputs, feed, steps), updating)
        return result

    def _cast(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if result.dtype.name in HALVES:
            KerasReplay.half_type = result.dtype.name
        return result

    def _evaluate(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        with self._guard:
            loss = (
                result.get("loss")
                if isinstance(result, dict)
                else next(iter(tf.nest.flatten(result)), None)
            )
            if self._session.steps and isinstance(loss, float) and not math.isfinite(loss):
                self._session.blind = "the loss is not finite in evaluation, which is not compared"
        return result

    def _take(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        batch = original(*args, **kwargs)
        if self._call and self._is_ours() and not tf.executing_eagerly():
            with self._guard:
                if not tf.distribute.has_strategy():
                    self._call[0].keep(batch, self._call[1])
        return batch

    def _enter_tape(self, original: Any, tape: Any) -> Any:
        if self._is_ours():
            self._peaks = []
            if tf.executing_eagerly() and not record.could_possibly_record():
                with self._guard:
                    self._block = TapeBlock(sys._getframe(2))
        return original(tape)

    def _scale_loss(self, original: Any, optimizer: Any, loss: Any) -> Any:
        if KerasReplay.running:
            return loss  # The replay has its own scale.
        scaled = original(optimizer, loss)
        self._unscaled = loss if self._is_ours() else None
        return scaled

    def _gradient(self, original: Any, tape: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        if KerasReplay.running:
            return KerasReplay.running.gradient(original, tape, target, *args, **kwargs)
        gradients = original(tape, target, *args, **kwargs)
        if self._is_ours():
            with self._guard:
                self._loss = target if self._unscaled is None else self._unscaled
                self._line, self._was_scaled = written_line(), self._unscaled is not None
                if self._block is not None:
                    self._block.note_gradient(sys._getframe())
                self._unscaled = None
        return gradients

    def _update(self, original: Any, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if KerasReplay.running:
            return None
        if is_distributed := tf.distribute.has_strategy():
            self._session.blind = "steps under a tf.distribute strategy are not watched"
        if not args or is_distributed or self._in_update or not self._is_ours():
            return original(optimizer, *args, **kwargs)
        if original.__name__ == "apply_gradients":
            args = (list(args[0]), *args[1:])
            pairs = args[0]
        else:
            weights = args[1] if args[1:] else kwargs.get("trainable_variables")
            weights = optimizer._trainable_variables if weights is None else weights
            pairs = list(zip(args[0], weights, strict=False))
        pairs = [(gradient, weight) for gradient, weight in pairs if gradient is not None]
        steps, block, self._block = None, self._block, None
        with self._guard:
            steps = self._steps_of(optimizer, pairs)
            if steps is not None:
                steps.was_loss_scaled = self._was_scaled
                steps.before_update(pairs, self._loss, self._peaks, self._line)
                self._loss, self._peaks = None, []
        self._in_update = True
        try:
            result = original(optimizer, *args, **kwargs)
        finally:
            self._in_update = False
        with self._guard:
            if steps is not None:
                steps.after_update()
                if tf.executing_eagerly():
                    steps.check(KerasReplay(block, steps), [steps])
                else:
                    self._traced.append(steps)
        return result

    def _steps_of(self, optimizer: Any, pairs: Any) -> Steps | None:
        if pairs and id(optimizer) not in self._steps:
            self._steps[id(optimizer)] = Steps(self._session, optimizer, self._hold)
            weakref.finalize(optimizer, self._steps.pop, id(optimizer), None)
        return self._steps.get(id(optimizer)) if pairs else None

    def _new_layer(self, original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        with self._guard:
            KerasReplay.note_layer(layer)

    def _call_layer(self, original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(layer, *args, **kwargs)
        with self._guard:
            is_half = isinstance(result, tf.Tensor) and result.dtype.size == 2
            if is_half and result.dtype.is_floating and self._is_ours() and not self._peaks[4096:]:
                self._peaks.append((peak_of(result), layer.name))
        return result


def _definer(kind: Any, name: str) -> Any:
    return next(each for each in kind.__mro__ if name in vars(each))
