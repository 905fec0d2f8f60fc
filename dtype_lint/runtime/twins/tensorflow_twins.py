"""Twins for TensorFlow, through its callback for each eager operation.

A graph cannot be seen into. One that changes nothing is run again op by op, on the side. The
results of any other, such as a training step, are taken as exact.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, execute, record
from tensorflow.python.framework import constant_op, op_callbacks, op_def_registry, ops

from dtype_lint.model.halves import HALVES
from dtype_lint.runtime.arrays import dtype_name, is_float
from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.twins import graphs
from dtype_lint.runtime.twins.causes import How, Site
from dtype_lint.runtime.twins.kinds import CLAMPS, Kind, kind_of
from dtype_lint.runtime.twins.lanes import constant_in
from dtype_lint.runtime.twins.ledger import Ledger
from dtype_lint.runtime.twins.values import Operation, ValueTwins

_NAMES = {"AddV2": "add", "RealDiv": "div", "SelectV2": "where", "BatchMatMulV2": "matmul"}
_WRITES = {"AssignVariableOp": "copy", "AssignAddVariableOp": "add", "AssignSubVariableOp": "sub"}
_KEEPS_INTEGERS = (Kind.CASTS, Kind.ADDS, Kind.SUBTRACTS, Kind.COMPARES)
_MOST_FORWARD_SITES = 1 << 17
COMPILED = "tf.function"


class TensorFlowTwins(ValueTwins):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._forward_sites: dict[tuple[str, int], Site] = {}
        self.replayed_at: Site | None = None  # The line that wrote the node that is being run.

    def owns(self, value: object) -> bool:
        return isinstance(value, ops.EagerTensor)

    @contextmanager
    def looking(self) -> Iterator[None]:
        with super().looking(), record.stop_recording():
            yield

    def _on_device(self, tensor: Any, step: int) -> list[Any] | None:
        if not self.owns(tensor) or "CPU" in tensor.backing_device:
            return None
        flat = tf.reshape(tf.cast(tensor, tf.float32), [-1])
        return [flat] if step == 1 else [flat[::step], tf.reduce_min(flat), tf.reduce_max(flat)]

    def see(
        self,
        op: Any,
        inputs: Any,
        attributes: Any,
        outputs: Any,
        op_name: Any = None,
        graph: Any = None,
    ) -> None:
        if self.local.is_looking or graph is not None or self.ledger.failure:
            return
        op = op.decode() if isinstance(op, bytes) else op
        if op_def_registry.get(op) is None:  # A function, which `call` has seen.
            return
        results = [each for each in outputs or () if self.owns(each)]
        with self.looking():
            try:
                settings = (
                    dict(zip(attributes[::2], attributes[1::2], strict=True)) if attributes else {}
                )
                self._follow(op, tf.nest.flatten(inputs), settings, results)
            except Exception as error:
                for each in results:
                    self.hold(each).lanes = ()
                self.give_up(op, error)

    def _follow(
        self, op: str, inputs: list[Any], settings: dict[str, Any], results: list[Any]
    ) -> None:
        ledger, name = self.ledger, _NAMES.get(op, op.lower())
        operation = Operation(name, kind_of(op), *self._sites(op, inputs, results))
        if op == "ReadVariableOp":
            held = self.find(inputs[0])
            if held and held.trail:
                new = self.hold(results[0])
                new.lanes, new.trail = held.lanes, held.trail
            return
        if op_def_registry.get(op).is_stateful:
            if not results:
                self._write(op, operation)
            return
        floats = list(filter(is_float, results))
        if floats and operation.kind is Kind.MULTIPLIES:
            work = _work(op, inputs, settings, floats[0])
            ledger.count_work(dtype_name(floats[0].dtype), work, math.prod(floats[0].shape))
        if ledger.only_counts:
            ledger.results.update(dtype_name(e.dtype) for e in (*inputs, *results) if is_float(e))
            return
        self.note_births(operation, floats)
        has_half = any(
            dtype_name(getattr(each, "dtype", "")) in HALVES for each in (*inputs, *results)
        )
        is_followed = has_half or any(self.lanes_of(each) for each in inputs)
        if operation.kind is Kind.RANKS and self.lanes_of(inputs[0]):
            count, axis = (int(inputs[1]), -1) if op == "TopKV2" else (1, int(inputs[1]))
            self.rank(inputs[0], axis, count, [-1 if op == "ArgMin" else 1], operation.site)
        kept = [
            n
            for n, each in enumerate(results)
            if is_float(each) or operation.kind in _KEEPS_INTEGERS
        ]
        if not kept or not (is_followed or ledger.everything):
            return
        lanes = range(len(ledger.lanes)) if is_followed and op != "Bitcast" else ()
        runs = [self._run(op, operation, settings, len(results), index) for index in lanes]
        for place in kept:
            if trail := self.record(operation, results[place], [run[place] for run in runs]):
                trail.is_aside = place > 0

    def _run(
        self, op: str, operation: Operation, settings: dict[str, Any], count: int, index: int
    ) -> Any:
        lane = self.ledger.lanes[index]

        def in_lane(value: Any) -> Any:
            if own := self.lanes_of(value):
                # A shape or an index that is the twin's own might not fit.
                is_safe = (
                    is_float(value) or operation.kind in _KEEPS_INTEGERS or value.dtype == tf.bool
                )
                return tf.convert_to_tensor(own[index]) if is_safe else value
            value = tf.convert_to_tensor(value)
            if dtype_name(value.dtype) not in HALVES:
                return value
            if value.shape.rank:
                return tf.cast(value, lane)
            return tf.constant(float(constant_in(lane, float(value), op.lower() in CLAMPS)), lane)

        types = {
            each: tf.as_dtype(settings[each]) for each in _type_settings(op) if each in settings
        }
        own = {
            k: tf.as_dtype(lane).as_datatype_enum
            for k, each in types.items()
            if each.name in HALVES
        }
        flat = tuple(item for pair in (settings | own).items() for item in pair)
        inputs = list(map(in_lane, operation.operands))
        outputs = execute.quick_execute(op, count, inputs, flat, context.context())
        if operation.kind is Kind.COMPARES and is_float(inputs[0]):
            real = execute.quick_execute(
                op, 1, operation.operands, sum(settings.items(), ()), context.context()
            )
            return [self.decided(real[0], outputs[0], *inputs)]
        return outputs

    def _write(self, op: str, operation: Operation) -> None:
        """A variable's handle stands for its value. One that learns starts afresh each time."""
        handles = [
            each for each in operation.operands if self.owns(each) and each.dtype == tf.resource
        ]
        given: Any = operation.operands[-1] if handles else None
        if any(each and each.is_learnt for each in map(self.trail_of, operation.operands)):
            self.ledger.last_update = operation.site
        if op not in _WRITES or not is_float(given):
            for each in handles:
                self.hold(each).lanes, self.hold(each).trail = (), None
            return
        held, trail = self.hold(handles[0]), self.trail_of(given)
        value = tf.raw_ops.ReadVariableOp(resource=handles[0], dtype=given.dtype)
        own = self.lanes_of(given) or [
            tf.cast(given, _lane_dtype(given, each)) for each in self.ledger.lanes
        ]
        if op != "AssignVariableOp":
            sign = 1 if op == "AssignAddVariableOp" else -1
            own = [old + sign * new for old, new in zip(held.lanes, own, strict=False)]
            own = own or [tf.cast(value, _lane_dtype(value, each)) for each in self.ledger.lanes]
        is_exact = dtype_name(given.dtype) not in HALVES and not (
            self.lanes_of(given) or held.lanes
        )
        if (
            is_exact
            or (trail and trail.is_learnt)
            or (op == "AssignVariableOp" and not self.lanes_of(given))
        ):
            own = []
        inputs = [
            each for each in (trail, held.trail if op != "AssignVariableOp" else None) if each
        ]
        name = _WRITES[op]
        write = operation._replace(name=name, kind=kind_of(name), operands=[given])
        held.lanes, held.trail = (
            own,
            self.record(write, value, own, inputs) if inputs or own else None,
        )
        if held.trail and not own:
            held.trail.is_learnt = False

    def _sites(
        self, op: str, inputs: list[Any], results: list[Any]
    ) -> tuple[Site, list[Any], Site | None]:
        here = self.replayed_at or self.ledger.site()
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code.co_name != "_gradient_function":
            frame = frame.f_back
        if frame is None:
            if len(self._forward_sites) > _MOST_FORWARD_SITES:
                self._forward_sites.clear()
            self._forward_sites.update(
                {(op, each._id): here for each in (*inputs, *results) if self.owns(each)}
            )
            return here, inputs, None
        names = frame.f_locals
        forward = names.get("op_name", "")
        for tensor in [*(names.get("outputs") or ()), *(names.get("inputs") or ())]:
            if site := self._forward_sites.get((forward, getattr(tensor, "_id", 0))):
                return site._replace(forward_op=_NAMES.get(forward, forward.lower())), inputs, here
        return here, inputs, here

    def call(self, original: Any, function: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Follow a call of a compiled function."""
        result = original(function, inputs, *args, **kwargs)
        if self.local.is_looking or self.ledger.failure or not tf.executing_eagerly():
            return result
        outputs = [
            each for each in tf.nest.flatten(result, expand_composites=True) if self.owns(each)
        ]
        operands = [*inputs, *kwargs.get("captured_inputs", args[0] if args else ())]
        try:
            self._follow_graph(graphs.graph_of(function.graph), operands, outputs)
        except Exception as error:
            self.give_up(COMPILED, error)
        return result

    def _follow_graph(self, graph: graphs.Graph, operands: list[Any], outputs: list[Any]) -> None:
        operation = Operation(COMPILED, Kind.MOVES, self.ledger.site(), operands)
        for each in operands if not graph.is_pure else ():
            if self.find(each) and each.dtype == tf.resource:
                self.hold(each).lanes, self.hold(each).trail = (), None
        if not (graph.halves or any(map(self.lanes_of, operands))):
            return
        if not graph.is_pure:
            self.ledger.untwinned[COMPILED] += 1
            self.ledger.results.update(graph.halves)
            with self.looking():
                for real in filter(is_float, outputs):
                    if trail := self.record(operation, real, []):
                        trail.how = How.HAS_NO_TWIN
            return
        with record.stop_recording():
            again = graph.run(operands, self)
        with self.looking():
            for real, twin in zip(outputs, again, strict=False):
                if is_float(real) and real.shape == twin.shape and (inner := self.trail_of(twin)):
                    self.record(operation, real, self.lanes_of(twin), [inner])


def _lane_dtype(tensor: Any, lane: str) -> Any:
    return lane if dtype_name(tensor.dtype) in HALVES else tensor.dtype


@cache
def _type_settings(op: str) -> list[str]:
    return [each.name for each in op_def_registry.get(op).attr if each.type == "type"]


def _work(op: str, inputs: Any, settings: dict[str, Any], output: Any) -> int:
    """Count the multiplications of a product."""
    shapes = [tuple(getattr(each, "shape", ())) for each in inputs]
    if len(shapes) < 2 or not all(shapes):
        return 0
    if op == "Einsum":
        summed = math.prod(shapes[0][-1:])  # Right for the usual single contracted axis.
    elif op.startswith("Conv"):
        summed = math.prod(shapes[1][:-1])
    else:
        summed = shapes[0][-2 if settings.get("transpose_a") or settings.get("adj_x") else -1]
    return int(math.prod(output.shape) * summed)


def attach(ledger: Ledger, patches: Patches) -> None:
    from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

    twins = TensorFlowTwins(ledger)

    def read(original: Any, tensor: Any) -> Any:
        if tensor.dtype.is_floating or twins.find(tensor):
            twins.leave(tensor)
        return original(tensor)

    def create(original: Any, value: Any, ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """A number such as 1e-8 is rounded before any operation sees it."""
        result = original(value, ctx, *args, **kwargs)
        if result.dtype.name in HALVES and result is not value and not twins.local.is_looking:
            twins.note_creation(
                result, value, lambda own, lane: tf.cast(tf.constant(own, "float32"), lane)
            )
        return result

    patches.wrap(ops._EagerTensorBase, "_numpy", read)
    patches.wrap(constant_op, "convert_to_eager_tensor", create)
    patches.wrap(ConcreteFunction, "_call_flat", twins.call)
    twins.watch_numpy(patches)
    see = twins.see
    op_callbacks.add_op_callback(see)
    patches.on_undo(lambda: op_callbacks.remove_op_callback(see))
    if ledger.eager:
        was_eager = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)
        patches.on_undo(lambda: tf.config.run_functions_eagerly(was_eager))
