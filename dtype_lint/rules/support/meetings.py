"""Fix a clash at the operation that refuses it, by giving one operand the dtype of the other.

In any run that worked the two were equal already, or autocast narrowed both. So such a cast does
nothing there.
"""

import ast
from collections import Counter
from functools import partial

from dtype_lint.analysis import certainty, paths, queries
from dtype_lint.analysis.domain.values import Clash, Dtype, Operand, Trait, Value, is_tensor
from dtype_lint.analysis.graph import Graph
from dtype_lint.fixers import imports
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Api, Autocast
from dtype_lint.frameworks.arrays import JAX, KERAS, TF, TORCH, Framework
from dtype_lint.frameworks.autocast import on_cuda
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import BINARY
from dtype_lint.model import uses
from dtype_lint.model.intents import FLOAT32, CastLike, Like
from dtype_lint.rules.support import branches, casts, likes, naming, ranges
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, Way, span

_OUTGROW_HALF = frozenset({Op.SUM, Op.MEAN, Op.CUMSUM, Op.EXP, Op.SQUARE})
_MOST_COMPARED = 20
_MOST_CASTS_IN_TORCH = 3
_FAR = 300


def at_meetings(rewrite: Rewrite, clashes: list[Clash]) -> None:
    """Fix the clashes that can be fixed safely, or if there are none, the others."""
    unsafe = Rewrite(rewrite.graph)
    done: dict[ast.AST, Value] = {}
    widened = [each for each in clashes[:_MOST_COMPARED] if each.half and _must_widen(each)]
    is_whole = True
    for clash in clashes:
        # What follows from a clash that is being widened may not clash afterwards.
        if clash.wide.node in done or any(_follows(clash, op) for op in done.values()):
            continue
        feeds_float32 = any(_follows(later, clash.op) for later in widened)
        way = rewrite.best_way(*_ways(clash, feeds_float32))
        is_whole &= way is not None and not way.doubt
        if way is not None:
            if paths.is_caught(clash.op.site):
                way.doubts("the code may rely on the exception")
            (unsafe if way.doubt else rewrite).take(way)
            done[clash.wide.node] = clash.op
    in_torch = clashes[0].op.framework == TORCH
    if not rewrite.changes or (in_torch and not is_whole):
        rewrite.take(unsafe)
    if in_torch:
        require_few_casts(rewrite, [each.wide for each in clashes])
    if in_torch and not is_whole:
        rewrite.doubts("it may leave some of the uses")


def require_few_casts(rewrite: Rewrite, operands: list[Operand]) -> None:
    """Nobody would merge many casts, or two of one value."""
    casts_of = Counter(each.value.node for each in {e.node: e for e in operands}.values())
    if len(casts_of) > _MOST_CASTS_IN_TORCH or max(casts_of.values()) > 1:
        rewrite.doubts("it takes a cast at each of several uses")


def _promotions(graph: Graph, wide: Operand) -> list[Value]:
    path = queries.upstream_while(wide.value, casts.is_wide, _FAR)
    found = (graph.promotion_at.get(each) for each in path)
    return [each.op for each in found if each and not each.wide.value.has(Trait.UPCAST)]


def require_own_cause(rewrite: Rewrite, wide: Operand) -> None:
    if any(not each.site.is_local for each in _promotions(rewrite.graph, wide)):
        rewrite.doubts("the cause is in imported code, and is better fixed there")


def is_summed(wide: Operand) -> bool:
    """Tell whether a float32 value is a total of activations, which promotion has kept exact."""
    path = queries.upstream_while(wide.value, casts.is_wide, _FAR)
    sums = (each for each in path if each.op is Op.SUM and casts.is_wide(each))
    return wide.value.framework.promotes and any(each.has(Trait.UPCAST) for each in sums)


def _follows(clash: Clash, op: Value) -> bool:
    if clash.half is None or op.framework == TORCH:
        return False
    path = queries.upstream_while(clash.half.value, lambda each: each.dtype is Dtype.HALF, 20)
    return any(each.node is op.node for each in path)  # One line may run in several contexts.


def _ways(clash: Clash, feeds_float32: bool) -> list[Way]:
    op, wide, half = clash
    if op.op is Op.CONTROL:
        return branches.ways(clash)
    if (op.framework or wide.value.framework) == TORCH:
        way = _to_weights if half is None else _to_destination if op.op is Op.WRITE else _to_other
        return [partial(way, clash=clash)]
    if half is None:
        return []
    widen = partial(_widen, clash=clash, half=half)
    return (
        [widen] if feeds_float32 or _must_widen(clash) else [partial(_narrow, clash=clash), widen]
    )


def dtype_of(rewrite: Rewrite, other: Operand) -> Like:
    try:
        return likes.of(rewrite, other)
    except Unfixable:
        return likes.guessed(rewrite, other.site)


def _to_destination(rewrite: Rewrite, clash: Clash) -> None:
    op = clash.op
    source = clash.half if op.inputs[0] is clash.wide.value else clash.wide
    assert source is not None
    if not (op.api and op.api.in_place) and source is clash.wide:
        rewrite.doubts("under autocast the result is float32")
    if source is clash.wide and (
        casts.is_upcast(source.value) or ranges.outgrows_half(source.value)
    ):
        raise Unfixable
    casts.cast(rewrite, source, TORCH, dtype_of(rewrite, op.operand(0)))


def _is_narrowed_anyway(op: Value) -> bool:
    return op.api is not None and on_cuda(op.api) is Autocast.NARROWS


def _to_other(rewrite: Rewrite, clash: Clash) -> None:
    op, wide, half = clash
    assert half is not None
    if (
        casts.is_upcast(wide.value)
        or ranges.outgrows_half(wide.value)
        or not _is_narrowed_anyway(op)
    ):
        if op.op in (Op.NORM, Op.BATCH_NORM):
            raise Unfixable  # Its weight and its bias may each be None.
        if _meets_weights_later(op):
            rewrite.doubts("the result is then float32, which a later layer may refuse")
        halves = [op.operand(i) for i, each in enumerate(op.inputs) if each.dtype is Dtype.HALF]
        like = FLOAT32 if _is_float32(wide.value) else likes.of(rewrite, wide)
        for each in halves:
            casts.cast(rewrite, each, TORCH, like)
    else:
        require_own_cause(rewrite, wide)
        first = next((i for i, each in enumerate(op.inputs) if each.dtype is Dtype.HALF), None)
        is_bias = half.value.has(Trait.WEIGHT) and first is not None  # That is often None.
        casts.cast(
            rewrite, wide, TORCH, dtype_of(rewrite, op.operand(first or 0) if is_bias else half)
        )


def _meets_weights_later(op: Value) -> bool:
    later = queries.downstream(op, (ops.SAME_VALUES - {Op.CAST}) | ops.ARITHMETIC | {Op.CONCAT})
    return any(each.layer is not None or each.op is Op.CALL or each.is_output for each in later)


def _to_weights(rewrite: Rewrite, clash: Clash) -> None:
    op, wide, _ = clash
    require_own_cause(rewrite, wide)
    if ranges.outgrows_half(wide.value):
        raise Unfixable
    like = likes.of_layer(rewrite, op)
    if casts.is_upcast(wide.value):
        if like is None or not casts.is_written_cast(wide):
            raise Unfixable
        rewrite.doubts("the upcast may be meant for a layer that is kept in float32")
    if like is None and not likes.has_parts_apart(rewrite, op.site):
        like = likes.of_model(rewrite, op.site, [])
        if like is None and rewrite.is_used(uses.QUANTIZATION, op.site):
            like = likes.of_fed(op.site)
    if like is None and not op.site.frame.is_in_layer():
        raise Unfixable  # A script's other tensors may belong to another model.
    if isinstance(wide.node, ast.Starred):  # A later member of a `Sequential` refuses it.
        wide = Operand(wide.value, wide.node.value, wide.site)
        rewrite.doubts("the layers before it may need float32")
    casts.cast(rewrite, wide, TORCH, like or likes.guessed(rewrite, op.site))


def _is_float32(value: Value) -> bool:
    """Tell whether it is float32 in a float64 model too."""
    for root, _ in certainty.roots(value):
        asked = root.asked if isinstance(root, Value) and root.api else root
        is_named = getattr(asked, "literal", False) and getattr(asked, "kind", None) is Dtype.WIDE
        is_default = isinstance(root, Value) and root.origins == (root,) and root.asked is None
        if is_default and isinstance(root, Value):
            is_default = root.has(Trait.ASKED_FOR) or (
                root.framework == TF and root.op is not Op.CONVERT
            )
        if not (is_named or is_default or root == certainty.WIDENED):
            return False
    return not value.has(Trait.ON_SOME_PATHS)


def _must_widen(clash: Clash) -> bool:
    op, wide, half = clash
    is_destination = op.op is Op.WRITE and op.inputs[0] is wide.value
    if is_destination or promotes_somewhere(clash) or queries.becomes_angle(op):
        return True
    if op.op is Op.WRITE:
        return False
    is_exp = half is not None and half.value.node is half.node and half.value.op is Op.EXP
    return is_exp or ranges.needs_float32(wide.value)


def _mixes_bfloat16(api: Api) -> bool:
    """TensorFlow's matrix products refuse float32 with float16, but take it with bfloat16."""
    return api.op is Op.MATMUL and not api.name.endswith(("einsum", "batch_dot"))


def promotes_somewhere(clash: Clash) -> bool:
    """Tell whether the mix gives float32 in some set-up, which then has to stay as it is."""
    op, _, half = clash
    if op.framework != TF or op.api is None or half is None:
        return False
    imported = op.site.frame.module.imported_names
    is_keras_2 = imports.in_own_keras("keras", imported) == "tf_keras"
    is_keras_3_weight = half.value.has(Trait.WEIGHT) and op.inputs[0] is half.value
    return _mixes_bfloat16(op.api) or (is_keras_3_weight and not (op.api.framework or is_keras_2))


def require_refusal(rewrite: Rewrite, clash: Clash) -> None:
    """Some operators refuse a mix only by default, or only on TensorFlow."""
    op, module = clash.op, rewrite.graph.module
    if op.api is not None and op.api.framework:
        return
    if module.spells("experimental_enable_numpy_behavior"):
        rewrite.doubts("TensorFlow promotes here, with its NumPy behaviour on")
    if op.framework == KERAS and (
        module.frameworks & {JAX, TORCH} or module.spells("KERAS_BACKEND")
    ):
        rewrite.doubts("on Keras's JAX and torch backends this line works, in float32")


def _framework(clash: Clash, half: Operand) -> Framework:
    """Return whose functions take the operands. Keras 3 gives TensorFlow no symbolic tensor."""
    op = clash.op
    if op.api is not None and op.api.framework:
        return op.api.framework
    return KERAS if half.value.has(Trait.SYMBOLIC) else op.framework


def _narrow(rewrite: Rewrite, clash: Clash) -> None:
    _, wide, half = clash
    assert half is not None
    framework = _framework(clash, half)
    require_refusal(rewrite, clash)
    if framework == KERAS and not certainty.is_floating(half.value, half.site):
        like = likes.of_policy(half.value, half.site) or likes.guessed(rewrite, half.site)
    else:
        like = dtype_of(rewrite, half)
    if not casts.holds_large_constant(rewrite.graph, wide.value):
        casts.cast(rewrite, wide, framework, like)
    elif framework == TF:
        rewrite.intend(
            CastLike(rewrite.editable(wide.node, wide.site), TF, like, "mask"), wide.site
        )
    else:
        raise Unfixable


def _widen(rewrite: Rewrite, clash: Clash, half: Operand) -> None:
    """Compute in float32, and cast a quotient or a product back."""
    wide, framework = clash.wide, _framework(clash, half)
    require_refusal(rewrite, clash)
    like = FLOAT32 if _is_float32(wide.value) else likes.of(rewrite, wide)
    if isinstance(half.node, ast.Name) and isinstance(half.node.ctx, ast.Store):
        if not naming.has_own_lines(half.site):
            raise Unfixable
        statement = span(half.site.statement)
        rewrite.intend(CastLike(statement, framework, like, variable=half.node.id), half.site)
        return
    inner = _innermost(half)
    casts.cast(rewrite, half if casts.is_written_cast(inner) else inner, framework, like)
    if _is_scaled_back(clash) and (back := likes.tied(half.value, half.site)):
        op = clash.op
        rewrite.intend(CastLike(rewrite.editable(op.node, op.site), framework, back), op.site)


def _innermost(half: Operand) -> Operand:
    """Return the argument of a sum or an exponential that the operand is written as."""
    found = operand = half
    while operand.value.node is operand.node and operand.value.api and operand.value.roles:
        value = operand.value
        tensors = [
            i for i, each in enumerate(value.inputs) if is_tensor(each) and value.roles[i] in BINARY
        ]
        if len(tensors) != 1 or value.op not in _OUTGROW_HALF | ops.ARITHMETIC | {Op.MOVE}:
            break
        if value.op is Op.DIVIDE or any(
            each.site is None and each.const is None for each in value.inputs[1:]
        ):
            break
        operand = value.operand(tensors[0])
        found = operand if value.op in _OUTGROW_HALF else found
    return found


def _is_scaled_back(clash: Clash) -> bool:
    op, wide, _ = clash
    if op.op not in (Op.DIVIDE, Op.MULTIPLY) or promotes_somewhere(clash):
        return False
    sources = queries.sources(wide.value, ops.MOVES)
    if any(ranges.is_running_state(each) or casts.is_upcast(each) for each in sources):
        return False
    is_divisor = op.op is Op.DIVIDE and op.inputs[1] is wide.value
    is_cast = op.users and all(user.op is Op.CAST for user in op.users)
    is_scaled_down = is_divisor or wide.value.op in (Op.RSQRT, Op.RECIPROCAL)
    return is_scaled_down and not (is_cast or queries.becomes_angle(op))
