"""Run a Keras step again, eagerly, up to its gradients."""

import ast
import copy
import itertools
import linecache
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_math_ops, gen_random_ops, gen_stateless_random_ops_v2
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tensorflow.python.util import tf_stack

from dtype_lint.model.halves import HALVES
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime.arrays import dtype_name, float_leaves
from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.places import is_framework_path
from dtype_lint.runtime.twins.causes import Site
from dtype_lint.runtime.twins.tracing import Trace
from dtype_lint.watch.keras_steps.feeding import Feed
from dtype_lint.watch.replays import CannotReplay, Outcome, fits_on_host, is_bad, is_finite
from dtype_lint.watch.shielding import unnoticed
from dtype_lint.watch.sites import is_library_path, model_line

_layers: dict[int, tuple[weakref.ref[Any], SourceLine | None]] = {}  # With the line that made each.


class ReachedGradients(BaseException):
    def __init__(self, gradients: list[Any]) -> None:
        self.gradients = gradients


def variable_of(weight: Any) -> Any:
    """Return the plain TensorFlow variable behind one of Keras's."""
    if not isinstance(weight, tf.Variable):
        return weight._value
    return getattr(weight, "_variable", weight)


def written_line() -> SourceLine | None:
    """Return the script's running line, where AutoGraph may be running a copy of the source."""
    frames = [SourceLine(each.filename, each.lineno) for each in tf_stack.extract_stack()]
    return next((each for each in reversed(frames) if not is_library_path(each.path)), None)


class TapeBlock:
    """An eager `with GradientTape():` statement, and the names that it began with."""

    def __init__(self, frame: FrameType) -> None:
        self._path, self._line = frame.f_code.co_filename, frame.f_lineno
        self._globals, self._frame = frame.f_globals, id(frame)
        self.names = dict(frame.f_locals)
        self._last_line = 0

    def note_gradient(self, frame: FrameType | None) -> None:
        """The replay runs up to the statement that asks for the gradients."""
        while frame is not None and id(frame) != self._frame:
            frame = frame.f_back
        self._last_line = self._last_line if frame is None else frame.f_lineno

    def kept(self) -> "TapeBlock":
        block = copy.copy(self)
        block._globals = dict(self._globals)
        return block

    def inputs(self) -> Any:
        return ()  # Its names also hold the results of earlier steps.

    def run(self) -> None:
        tree = ast.parse("".join(linecache.getlines(self._path, self._globals)))
        for node in ast.walk(tree):
            for body in (getattr(node, "body", None), getattr(node, "orelse", None)):
                statements = body if isinstance(body, list) else []
                if any(isinstance(s, ast.With) and s.lineno == self._line for s in statements):
                    kept = [s for s in statements if self._line <= s.lineno <= self._last_line]
                    code = compile(ast.Module(kept, []), self._path, "exec")
                    exec(code, self._globals | self.names)
                    return
        raise CannotReplay("the source of its gradient tape was not found")


class _Call(NamedTuple):
    function: Any
    arguments: Any
    feed: Feed

    def kept(self) -> "_Call":
        def own(value: Any) -> Any:
            return value.copy() if isinstance(value, np.ndarray) else value

        return _Call(self.function, tf.nest.map_structure(own, self.arguments), self.feed.kept())

    def inputs(self) -> Any:
        return self.arguments, self.feed.batch()

    def run(self) -> None:
        args, kwargs = self.feed.refilled(self.arguments)
        self.function(*args, **kwargs)


class _LayerTrace(Trace):
    """Blames a built-in layer's op on the line that made the layer."""

    def site(self) -> Site:
        site = super().site()
        frame: FrameType | None = sys._getframe()
        while frame is not None and is_framework_path(frame.f_code.co_filename):
            is_call = frame.f_code.co_name == "call"
            if is_call and (line := _layers.get(id(frame.f_locals.get("self")), (0, None))[1]):
                return site._replace(frames=(line, *site.frames))
            frame = frame.f_back
        return site


class KerasReplay:
    framework = "tensorflow"
    running: "KerasReplay | None" = None
    half_type: ClassVar[str | None] = None  # That of the layers made so far.

    def __init__(self, source: "_Call | TapeBlock | None", steps: Any) -> None:
        self._source, self._steps = source, steps
        self._obstacle = "its gradient tape was not seen" if source is None else ""
        self.line: SourceLine | None = steps and steps.line
        self.earlier: list[tuple[Any, Any]] = []  # Weights, with their values before the update.
        self._scale = 1.0
        self._loss: Any = None
        self._seeds: list[tuple[Any, Any]] | None = None
        self._draws: dict[tuple[str, int], Any] = {}
        self._half = KerasReplay.half_type

    @staticmethod
    def of_call(function: Any, inputs: Any, feed: Feed, steps: Any) -> "KerasReplay":
        return KerasReplay(_Call(function, inputs, feed), steps)

    @staticmethod
    def note_layer(layer: Any) -> None:
        if (dtype := dtype_name(layer.compute_dtype)) in HALVES:
            KerasReplay.half_type = dtype
        if id(layer) not in _layers:
            _layers[id(layer)] = weakref.ref(layer), model_line()
            weakref.finalize(layer, _layers.pop, id(layer), None)

    def kept(self) -> "KerasReplay":
        kept = KerasReplay(self._source and self._source.kept(), self._steps)
        layers = [layer for each, _ in list(_layers.values()) if (layer := each()) is not None]
        variables = [variable_of(each) for layer in layers for each in layer.variables]
        sources = {id(each): (each, each) for each in (*variables, *self._steps.weights)}
        sources |= {id(variable): (variable, old) for variable, old in self.earlier}
        pairs = [pair for pair in sources.values() if isinstance(pair[0], tf.Variable)]
        if fits_on_host(sum((v.shape.num_elements() or 0) * v.dtype.size for v, _ in pairs)):
            kept.earlier = [(variable, np.array(old.numpy())) for variable, old in pairs]
        else:
            kept._obstacle = "a copy of its weights would not be safe in memory"
        return kept

    def trace(self) -> Trace:
        return _LayerTrace()

    def bad_input(self) -> tuple[str, SourceLine | None] | None:
        bad = filter(is_bad, float_leaves(self._source and self._source.inputs()))
        return next(((dtype_name(each.dtype), self.line) for each in bad), None)

    def gradient(self, original: Any, tape: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(target, tf.Tensor) and not args[1:] and "output_gradients" not in kwargs:
            kwargs["output_gradients"] = tf.ones_like(target) * self._scale
        self._loss, gradients = target, original(tape, target, *args, **kwargs)
        if self._steps is not None:
            wanted = {id(each) for each in self._steps.weights}
            sources = tf.nest.flatten(args[0] if args else kwargs["sources"])
            weights = (variable_of(each) for each in sources if hasattr(each, "trainable"))
            if any(id(each) in wanted for each in weights):
                raise ReachedGradients(tf.nest.flatten(gradients))
        return gradients

    def run(self, *, wide: bool = False, scale: float = 1.0) -> Outcome:
        if self._obstacle:
            raise CannotReplay(self._obstacle)
        if self._seeds is None:  # The step has drawn its random numbers, so wind the seeds back.
            self._seeds = []
            with suppress(Exception), self._sandbox(False) as changed:
                before = {id(variable): old for variable, old in self.earlier}
                self._gradients_of_step()
                self._seeds = [
                    (seed, 2 * np.asarray(before.get(id(seed), old)) - seed.numpy())
                    for seed, old in changed.values()
                    if "seed" in seed.name
                ]
            self._draws.clear()
        self._scale = scale
        with self._sandbox(wide):
            gradients = [each for each in self._gradients_of_step() if each is not None]
        gradients = [tf.convert_to_tensor(each) for each in gradients]
        losses = tf.nest.flatten(self._loss) if self._loss is not None else []
        return Outcome(losses, gradients, all(map(is_finite, gradients)), self._half, scale)

    def _gradients_of_step(self) -> list[Any]:
        assert self._source is not None
        try:
            self._source.run()
        except ReachedGradients as reached:
            return reached.gradients
        if self._steps is not None:
            raise CannotReplay("it does not reach its gradients")
        return []

    @contextmanager
    def _sandbox(self, wide: bool) -> Iterator[dict[int, tuple[Any, Any]]]:
        changed: dict[int, tuple[Any, Any]] = {}

        def assign(original: Any, variable: Any, /, *args: Any, **kwargs: Any) -> Any:
            if id(variable) not in changed:
                changed[id(variable)] = variable, tf.identity(variable)
            return original(variable, *args, **kwargs)

        with unnoticed(), Patches() as patches:
            patches.on_undo(lambda: [variable.assign(old) for variable, old in changed.values()])
            patches.set(KerasReplay, "running", self)
            was_eager = tf.config.functions_run_eagerly()
            patches.on_undo(lambda: tf.config.run_functions_eagerly(was_eager))
            tf.config.run_functions_eagerly(True)
            if seeds := getattr(context.context(), "_rng", None):
                state = seeds.getstate()
                patches.on_undo(lambda: seeds.setstate(state))
            for name in ("assign", "assign_add", "assign_sub"):
                patches.wrap(ResourceVariable, name, assign)
            for variable, value in (*self.earlier, *(self._seeds or ())):
                variable.assign(value)
            self._repeat_draws(patches)
            if wide:
                self._widen(patches)
            yield changed

    def _repeat_draws(self, patches: Patches) -> None:
        """One seed gives other numbers in another dtype, so every run gets those of the first."""
        order = itertools.count()

        def draw(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            drawn = original(*args, **kwargs)
            first = self._draws.setdefault((original.__name__, next(order)), drawn)
            return tf.cast(first, drawn.dtype) if first.shape == drawn.shape else drawn

        for name in ("random_uniform", "random_standard_normal"):
            patches.wrap(gen_random_ops, name, draw)
        for name in ("stateless_random_uniform_v2", "stateless_random_normal_v2"):
            patches.wrap(gen_stateless_random_ops_v2, name, draw)

    def _widen(self, patches: Patches) -> None:
        def cast(original: Any, x: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
            dtype = tf.as_dtype(kwargs.pop("DstT", dtype))
            if dtype.name in HALVES:
                self._half, dtype = dtype.name, tf.float32
            return original(x, dtype, *args, **kwargs)

        def widened(read: Any) -> property:
            return property(lambda each: "float32" if read(each) in HALVES else read(each))

        patches.wrap(gen_math_ops, "cast", cast)
        for keras in filter(None, map(sys.modules.get, ("keras", "tf_keras"))):
            policy = keras.mixed_precision.Policy
            patches.set(policy, "compute_dtype", widened(policy.compute_dtype.fget))
        if legacy := sys.modules.get("tf_keras.src.mixed_precision.autocast_variable"):
            patches.set(legacy.AutoCastVariable, "_should_cast", lambda _: False)
