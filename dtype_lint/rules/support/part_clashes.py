"""Report two parts of one model that have different dtypes, with no cast between them."""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import certainty, queries
from dtype_lint.analysis.domain.values import Clash, Dtype, Operand, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.model.intents import CastLike
from dtype_lint.rules.support import casts, likes
from dtype_lint.rules.support.hazard import Hazard, half_names, quoted, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite

_CURE = "Cast the input to the layer's dtype"


def of_float32(graph: Graph) -> Iterator[Hazard]:
    for op, given, _ in graph.part_clashes:
        if op.dtype is Dtype.WIDE and op.site.is_local:
            yield _of_a_layer(graph, op, given, "half precision", "float32")
    for clash in graph.clashes:
        op, wide, half = clash
        if wide.value.origins or not (wide.value.has(Trait.OF_FLOAT32_PART) and op.site.is_local):
            continue
        if half is None:
            yield _of_a_layer(graph, op, wide, "float32", "half precision")
        else:
            yield _of_operands(graph, clash, half)


def of_other_half(graph: Graph) -> Iterator[Hazard]:
    for op, given, _ in graph.part_clashes:
        if op.dtype is Dtype.HALF and op.site.is_local and op.layer and op.layer.weights:
            own, other = (half_names(each.halves) for each in (op.layer.weights, given.value))
            yield _of_a_layer(graph, op, given, other, own)


def _of_a_layer(graph: Graph, op: Value, given: Operand, its: str, weights: str) -> Hazard:
    message = (
        f"The weights of {quoted(getattr(op.node, 'func', op.node), 'this layer')} are {weights} "
        f"and its input is {its}, which raises; cast the input to the layer's dtype"
    )
    is_half = given.value.dtype is Dtype.HALF
    return Hazard(
        None,
        message,
        (related(given.value if is_half else _widened_at(given.value), f"it is {its} from here"),),
        Attempt(graph, _CURE, partial(_cast_input, op=op, given=given)),
        (given.value.halves if is_half else op.halves) & op.site.halves,
        op.node,
        evidence=given.value.evidence if is_half else None,
    )


def _widened_at(wide: Value) -> Value:
    earlier = queries.upstream_while(wide, casts.is_wide, 40)
    steps = (e for e in earlier if casts.is_wide(e) and e.api and e.runs_in_half())
    return next((e for e in steps if any(v.dtype is Dtype.HALF for v in e.inputs)), wide)


def _cast_input(rewrite: Rewrite, op: Value, given: Operand) -> None:
    like = likes.required(likes.of_layer(rewrite, op))
    if given.value.dtype is Dtype.WIDE or op.dtype is Dtype.HALF:
        rewrite.doubts("the input may not fit the layer's dtype")
    if not certainty.is_array(given.value, given.site):
        rewrite.doubts("it may be no tensor")
    rewrite.intend(CastLike(rewrite.editable(given.node, given.site), TORCH, like), given.site)


def _of_operands(graph: Graph, clash: Clash, half: Operand) -> Hazard:
    message = (
        f"{quoted(clash.wide.node, 'One operand')} is float32 like its part of the model, and "
        f"{quoted(half.node, 'the other')} is half precision, which raises; give them one dtype"
    )

    def widen(rewrite: Rewrite) -> None:
        rewrite.doubts("the result is then float32")
        like = likes.of(rewrite, clash.wide)
        rewrite.intend(CastLike(rewrite.editable(half.node, half.site), TORCH, like), half.site)

    ends = (related(half.value, "it is half precision from here"),)
    fix = Attempt(graph, "Give them one dtype", widen)
    halves = half.value.halves & clash.op.site.halves
    return Hazard(None, message, ends, fix, halves, clash.op.node, evidence=half.value.evidence)
