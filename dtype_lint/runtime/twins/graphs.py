"""Run a TensorFlow graph op by op, so that the callback for eager operations sees each."""

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import function_def_to_graph, tensor_util

from dtype_lint.model.halves import HALVES
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime.places import is_framework_path
from dtype_lint.runtime.twins.causes import Site

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BRANCHES, _LOOPS = ("If", "StatelessIf"), ("While", "StatelessWhile")
_SKIPPED = ("NoOp", "Placeholder", "Assert", "PrintV2")
_ONLY_READS = ("ReadVariableOp", "ResourceGather", "VariableShape", *_SKIPPED)
_known: "weakref.WeakKeyDictionary[Any, Graph]" = weakref.WeakKeyDictionary()


def graph_of(graph: Any) -> "Graph":
    if graph not in _known:
        _known[graph] = Graph(graph)
    return _known[graph]


class Graph:
    def __init__(self, graph: Any) -> None:
        self._graph = weakref.proxy(graph)
        self._kept: list[Any] = []
        self._bodies = {op.name: dict(self._bodies_of(op)) for op in graph.get_operations()}
        inner = [each for bodies in self._bodies.values() for each in bodies.values()]
        operations = graph.get_operations()
        dtypes = {each.dtype.name for op in operations for each in op.outputs}
        self.halves: set[str] = dtypes.intersection(HALVES).union(*(e.halves for e in inner))
        self.is_pure: bool = all(map(self._is_pure, operations)) and all(e.is_pure for e in inner)

    def _bodies_of(self, op: Any) -> Iterator[tuple[str, "Graph"]]:
        for name in ("f", "then_branch", "else_branch", "cond", "body"):
            if op.type in (*_CALLS, *_BRANCHES, *_LOOPS) and name in op.node_def.attr:
                function = self._graph._get_function(op.get_attr(name).name)
                try:
                    body = function.graph
                except (AttributeError, ValueError):
                    body = None
                body = body or function_def_to_graph.function_def_to_graph(
                    function.cached_definition
                )
                self._kept.append(body)
                yield name, graph_of(body)

    def _is_pure(self, op: Any) -> bool:
        takes_function = any(each.HasField("func") for each in op.node_def.attr.values())
        is_safe = not (op.op_def.is_stateful or takes_function or "PyFunc" in op.type)
        return is_safe or op.type in _ONLY_READS or bool(self._bodies[op.name])

    def run(self, inputs: Sequence[Any], twins: Any) -> list[Any]:
        graph, outer = self._graph, twins.replayed_at
        values = {each.name: value for each, value in zip(graph.inputs, inputs, strict=True)}
        operations = [op for op in graph.get_operations() if op.type not in _SKIPPED]
        last_use = {each.name: op for op in operations for each in op.inputs}
        results = {each.name for each in graph.outputs}
        try:
            for op in operations:
                twins.replayed_at = _site(op) or outer
                outputs = self._apply(op, [values[each.name] for each in op.inputs], twins)
                values.update(zip((each.name for each in op.outputs), outputs, strict=False))
                for name in {each.name for each in op.inputs} - results:
                    if last_use[name] is op:
                        del values[name]
        finally:
            twins.replayed_at = outer
        return [values[each.name] for each in graph.outputs]

    def _apply(self, op: Any, inputs: list[Any], twins: Any) -> Sequence[Any]:
        bodies = self._bodies[op.name]
        if op.type == "Const":
            return [tf.constant(tensor_util.MakeNdarray(op.get_attr("value")), op.outputs[0].dtype)]
        if op.type in _CALLS:
            return bodies["f"].run(inputs, twins)
        if op.type in _BRANCHES:
            return bodies["then_branch" if inputs[0] else "else_branch"].run(inputs[1:], twins)
        if op.type in _LOOPS:
            while bodies["cond"].run(inputs, twins)[0]:
                inputs = bodies["body"].run(inputs, twins)
            return inputs
        settings = tuple(
            item for each in op.op_def.attr for item in (each.name, _setting(op, each))
        )
        outputs = execute.quick_execute(
            op.type, len(op.outputs), inputs, settings, context.context()
        )
        twins.see(op.type, inputs, settings, outputs)
        return list(outputs or ())


def _setting(op: Any, definition: Any) -> Any:
    value = op.get_attr(definition.name)
    if definition.type == "shape":
        return execute.make_shape(tf.TensorShape(value), definition.name)
    if definition.type == "list(type)":
        return [each.as_datatype_enum for each in value]
    return value.as_datatype_enum if definition.type == "type" else value


def _site(op: Any) -> Site | None:
    own = (each for each in reversed(op.traceback or ()) if not is_framework_path(each.filename))
    frames = tuple(SourceLine(each.filename, each.lineno) for each in own)
    return Site(frames) if frames else None
