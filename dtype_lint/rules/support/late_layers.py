"""Report a layer that is made after its model was cast, and so keeps its float32 weights."""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis.domain.events import Event
from dtype_lint.analysis.domain.objects import Instance, Layer, ModelCast
from dtype_lint.analysis.domain.values import Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.api import Returns
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.training import Act
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support import traces
from dtype_lint.rules.support.hazard import Hazard, place
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable


def report(graph: Graph) -> Iterator[Hazard]:
    if graph.scenario.precision.autocast:
        return
    for trace in graph.traces:
        for _, event, after in traces.each(trace, Act.ATTACH_LAYER, Act.MOVE_NEW_LAYER):
            is_attached = event.act is Act.ATTACH_LAYER
            layer = event.arguments.values[0] if is_attached else event.subject
            # A float32 adapter on a half base is the usual way to train one under autocast.
            is_meant = is_attached and Mode.AUTOCAST in graph.scenario.shown
            if is_meant or not _has_default_weights(layer) or traces.of_kind(after, Act.CAST_MODEL):
                continue
            message = (
                "This new layer is float32 by default while its model is half precision, so "
                "calling it raises; give it the model's dtype"
            )
            cast = getattr(event.subject, "cast", None)
            ends = (place(cast.node, cast.site, "the model is cast here"),) if cast else ()
            fix = Attempt(graph, "Cast it too", partial(_cast_too, event=event, cast=cast))
            yield Hazard(None, message, ends, fix, at=event.node, at_most="warning", mode=Mode.CAST)


def _has_default_weights(layer: Value) -> bool:
    if isinstance(layer, Instance):
        is_told = layer.arguments is not None and "dtype" in layer.arguments.keywords
        return layer.cls.framework == TORCH and not is_told
    if not isinstance(layer, Layer) or layer.framework != TORCH:
        return False
    if layer.api is None:
        return any(map(_has_default_weights, layer.children))
    is_told = "dtype" in layer.options.keywords or layer.options.starred
    return layer.api.returns is Returns.HALF and not is_told


def _cast_too(rewrite: Rewrite, event: Event, cast: ModelCast | None) -> None:
    rewrite.doubts("a layer that ran in float32 would then run in half precision")
    if (
        cast is None
        or cast.site.frame is not event.site.frame
        or not isinstance(cast.node, ast.Call)
    ):
        raise Unfixable
    method = getattr(cast.node.func, "attr", "")
    given = ", ".join(map(ast.unparse, (*cast.node.args, *cast.node.keywords)))
    if method not in ("to", "half", "bfloat16"):
        raise Unfixable
    node = event.node
    layer = (
        node.args[2] if isinstance(node, ast.Call) and ast.unparse(node.func) == "setattr" else node
    )
    rewrite.around(layer, event.site, "", f".{method}({given})")
