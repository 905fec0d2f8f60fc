"""A small guard against zero, or against one, rounds away in half precision.

## Why

Anything below 3e-8 is 0 in float16, so `x + 1e-8`, `clamp(min=1e-9)` and the default epsilon of
`normalize` guard nothing. `1 - 1e-4` is 1 in both half types. A uniform draw in half precision is
sometimes exactly 0, so its logarithm needs a guard too.

Quiet on: float32 regions and built-in norm layers. Guarding what is hardly ever zero, such as a
weight or a sum of probabilities, is a note.

## Example

```diff
 def forward(self, router_logits):
     probs = router_logits.softmax(dim=-1)
-    log_probs = torch.log(probs + self.eps)
+    wide_dtype = torch.promote_types(probs.dtype, torch.float32)
+    log_probs = torch.log(probs.to(wide_dtype) + self.eps).to(probs.dtype)
     return -(probs * log_probs).sum(-1)
```

## Fix

The formula runs in float32 from its top, and is cast back at its end; the guard itself is never
narrowed. Safe where the float32 stays inside it. torch's `normalize` is given the least epsilon
that float16 can hold, which changes the result of a zero vector alone.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, paths, queries
from dtype_lint.analysis.domain.values import Dtype, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Quirk
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import Role
from dtype_lint.model.findings import Level
from dtype_lint.model.halves import BFLOAT16, BOTH, FLOAT16, Halves
from dtype_lint.model.intents import Bound
from dtype_lint.rules.support import likes, regions
from dtype_lint.rules.support.hazard import Hazard, Rule, half_names, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable

RULE = Rule("MXP401", "warning", "A small guard rounds away")

_ROUNDS_TO_ZERO = 2.0**-25
_LEAST_OFFSET = 1e-3
_SINGULAR = (Op.LOG, Op.RSQRT, Op.RECIPROCAL)
_NEVER_ALL_ZEROS = frozenset({
    Op.NORM, Op.BATCH_NORM, Op.CALL, Op.ADD, Op.FILLED, Op.RANDOM, Op.BOUNDED,
    Op.CLAMP, Op.NORMALIZE,
})  # fmt: skip
_CARRIED = ops.SAME_VALUES | {Op.SQRT}
_KEEP_ZEROS = ops.SAME_VALUES | {Op.SELECT, Op.NEGATE}


def check(graph: Graph) -> Iterator[Hazard]:
    for log in graph.ops(Op.LOG):
        yield from _log_of_uniform(graph, log)
    for guard in graph.half_ops(Op.ADD, Op.CLAMP, Op.MAXIMUM, Op.MINIMUM, Op.NORMALIZE):
        if guard.op is Op.NORMALIZE:
            yield from _library_default(graph, guard)
            continue
        for index, eps in enumerate(guard.inputs):
            if eps.dtype is not Dtype.NUMBER or eps.const is None or eps.has(Trait.FROM_FINFO):
                continue
            upper = guard.roles[index] is Role.HIGH or guard.op is Op.MINIMUM
            if not upper and 0 < eps.const <= _ROUNDS_TO_ZERO and (use := _singularity(guard)):
                problem = f"{eps.const:.3g} rounds to 0 in float16, so a zero here gives inf or NaN"
                yield _hazard(graph, guard, use, problem, FLOAT16 & eps.halves, index)
            elif upper and 1 - 2.0**-9 <= eps.const < 1 and (use := _singularity_at_one(guard)):
                halves = BOTH if eps.const >= 1 - 2.0**-12 else BFLOAT16
                problem = (
                    f"{eps.const:.10g} rounds to 1 in {half_names(halves)}, so a 1 here gives inf"
                )
                yield _hazard(graph, guard, use, problem, halves & eps.halves, None)


def _singularity(guard: Value) -> Value | None:
    """Return the op that the guard keeps away from zero."""
    later = list(queries.downstream(guard, _CARRIED, 20))
    for value in later:
        divisor = value.input(Role.OTHER) if value.op is Op.DIVIDE else None
        if value.op in _SINGULAR or (
            divisor is not None and (divisor is guard or divisor in later)
        ):
            return value
    return None


def _singularity_at_one(guard: Value) -> Value | None:
    for value in queries.downstream(guard, ops.SAME_VALUES | {Op.NEGATE, Op.SQUARE, Op.MAXIMUM}):
        if value.has_quirk(Quirk.INFINITE_AT_ONE):
            return value
        has_one = any(each.const == 1 for each in value.inputs)
        if value.op in (Op.SUBTRACT, Op.ADD) and has_one and (use := _singularity(value)):
            return use
    return None


def _hazard(
    graph: Graph, guard: Value, use: Value, problem: str, halves: Halves, index: int | None
) -> Hazard:
    widen = partial(regions.widen, starts=[guard], ends_at=_is_tame, halves=halves)
    to_the_end = partial(regions.widen_to_the_end, start=guard, halves=halves)
    guarded = [each for each in guard.inputs if each.dtype is not Dtype.NUMBER]
    far_from_zero = index is not None and all(map(_stays_positive, guarded))
    far_from_zero |= index is not None and _is_tested(guard)
    return Hazard(
        guard,
        f"{problem}; do this step in float32 and cast the result back",
        (related(use, "the guarded operation"),),
        Attempt(graph, "Apply the guard in float32", widen, to_the_end),
        only=halves,
        at_most="note" if far_from_zero else None,
    )


def _is_tested(guard: Value) -> bool:
    """Recognise `length + eps` under `if length > 0.5`."""
    test = paths.nearest_test(guard.site)
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Gt | ast.GtE)):
        return False
    bound, tested = (
        getattr(test.comparators[0], "value", 0),
        guard.site.scope.get(ast.unparse(test.left)),
    )
    is_compared = tested is not None and any(e.node is test for e in tested.users or ())
    return (
        is_compared
        and tested in guard.inputs
        and isinstance(bound, float | int)
        and bound > _LEAST_OFFSET
    )


def _stays_positive(value: Value) -> bool:
    """Recognise the sum of the weights that a router chose, a learned scale, and an offset."""
    if value.op is Op.ADD and any((each.const or 0) > _LEAST_OFFSET for each in value.inputs):
        return True
    if value.op is Op.SUM:
        summed = value.inputs[0]
        if summed.has_quirk(Quirk.GATHERS):
            return True
        found = queries.sources(summed, ops.SAME_VALUES | {Op.RANK})
        return all(each.op in (Op.SOFTMAX, Op.SIGMOID) for each in found)
    found = queries.sources(value, ops.ALIASES | {Op.MOVE, Op.JOIN, Op.EXP})
    return all(each.has(Trait.WEIGHT) for each in found)


def _is_tame(value: Value) -> bool:
    """Tell whether a value fits half precision again."""
    if value.op is Op.MULTIPLY:
        return any(each.op in (Op.RSQRT, Op.RECIPROCAL) for each in value.inputs)
    return value.op is Op.LOG or (value.op is Op.DIVIDE and not regions.only_user(value, Op.LOG))


def _library_default(graph: Graph, call: Value) -> Iterator[Hazard]:
    given = (
        call.layer.options.keyword("eps") if call.layer is not None else call.input(Role.EPSILON)
    )
    eps = given.const if given else call.api.constant if call.api else None
    if given and eps and call.has_quirk(Quirk.SQUARES_EPSILON):
        eps *= eps  # it guards the squared length
    if eps is None or not 0 < eps <= _ROUNDS_TO_ZERO or (given and not given.halves & FLOAT16):
        return
    if call.framework == TORCH and call.api and call.api.name.endswith("functional.normalize"):
        cure = "give float16 the least epsilon that it can hold"
        fix = Attempt(graph, cure.capitalize(), partial(_raise_epsilon, call=call, eps=eps))
    else:
        cure = "normalise in float32 and cast the result back"
        widen = partial(regions.widen, starts=[call], ends_at=lambda value: True, halves=FLOAT16)
        fix = Attempt(graph, "Normalise in float32", widen)
    message = f"The epsilon of {eps:.3g} rounds to 0 in float16, so a zero vector gives NaN; {cure}"
    level: Level | None = None if _may_get_zeros(call) else "note"
    yield Hazard(call, message, (), fix, only=FLOAT16, at_most=level)


def _raise_epsilon(rewrite: Rewrite, call: Value, eps: float) -> None:
    """It is a floor for the length, and every other float16 vector is at least that long."""
    if heuristics.callee_name(call.node) != "normalize":  # It is called through something else.
        raise Unfixable
    like, site = likes.of(rewrite, call.operand(0), "features", reuses=False), call.site
    if Role.EPSILON in call.roles:
        place = rewrite.editable(call.nodes[call.roles.index(Role.EPSILON)], site)
        rewrite.intend(Bound(place, TORCH, like, eps, False, "floor"), site)
    else:
        place = rewrite.call_without("eps", call.node, site)
        rewrite.intend(Bound(place, TORCH, like, eps, False, "eps"), site)


def _may_get_zeros(op: Value, is_projected: bool = False) -> bool:
    path = [v for each in queries.operands(op) for v in queries.upstream(each, _KEEP_ZEROS)]
    layers = {each.callee.instance for each in path if each.callee}
    is_projected |= bool(layers - {None, op.site.frame.instance})
    sources = (s for each in queries.operands(op) for s in queries.sources(each, _KEEP_ZEROS))
    return any(_may_give_zeros(each, is_projected) for each in sources)


def _may_give_zeros(source: Value, is_projected: bool) -> bool:
    """A weight, or the output of a norm or of a layer with a bias, is never all zeros."""
    if source.layer is not None and source.op in (Op.DENSE, Op.EMBED):
        options = source.layer.options
        biases = (options.keywords[key] for key in ("bias", "use_bias") if key in options.keywords)
        unbiased = any(getattr(node, "value", None) is False for _, node in biases)
        passes_zeros = unbiased and not is_projected and _may_get_zeros(source, True)
        return passes_zeros or "padding_idx" in options.keywords
    if source.op in (Op.MATMUL, Op.DENSE):
        has_a_bias = len(queries.operands(source)) > 2 and source.op is Op.DENSE
        return not (is_projected or has_a_bias) and _may_get_zeros(source, True)
    if source.const is not None:
        return source.const == 0 and source.op is not Op.FILLED
    if heuristics.LAYER_OUTPUT.fits_parameter(source):
        return False
    if is_projected:  # What a sublayer or a matrix has made of activations is not empty.
        return source.op is Op.PARAMETER
    return not (source.has(Trait.WEIGHT) or source.op in _NEVER_ALL_ZEROS)


def _is_shaped_like_a_weight(draw: Value) -> bool:
    """Recognise `empty_like(layer.weight).uniform_()` in code that initialises another layer."""
    made = draw.input(Role.INPUT) or draw
    return (
        made.has_quirk(Quirk.TAKES_SHAPE)
        and made.dtype_node is None
        and made.dtype is Dtype.UNKNOWN
        and isinstance(made.nodes[0] if made.nodes else None, ast.Attribute)
    )


def _log_of_uniform(graph: Graph, log: Value) -> Iterator[Hazard]:
    """A uniform draw from 0 in half precision is exactly 0 about once in a few hundred."""
    draw = log.input(Role.INPUT)
    if (
        draw is None
        or draw.op is not Op.RANDOM
        or draw.api is None
        or not isinstance(draw.node, ast.Call)
    ):
        return
    from_zero = draw.has_quirk(Quirk.UNIFORM)
    if draw.api.in_place and draw.node.args:
        from_zero &= getattr(draw.node.args[0], "value", None) == 0
    # A weight is drawn in the default dtype, which is half while a half-precision model is built.
    initial = log.site.frame.constructing and not any(o.has(Trait.ASKED_FOR) for o in draw.origins)
    initial |= _is_shaped_like_a_weight(draw)
    initial &= graph.scenario.precision.half_weights
    if from_zero and (initial or draw.dtype is Dtype.HALF):
        message = (
            "Drawn in half precision, this is sometimes exactly 0 and its logarithm is -inf; "
            "draw in float32, or from a small positive bound"
        )
        yield Hazard(
            None if initial else draw,
            message,
            (related(log, "the logarithm"),),
            only=log.site.halves,
            at=draw.node,
        )
