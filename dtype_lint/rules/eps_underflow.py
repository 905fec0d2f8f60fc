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
+    log_probs = torch.log(
+        probs.to(torch.promote_types(probs.dtype, torch.float32)) + self.eps
+    ).to(probs.dtype)
     return -(probs * log_probs).sum(-1)
```

## Fix

The guarded step runs in float32 and is cast back; the guard itself is never narrowed. Safe where
the float32 stays inside that step.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import queries
from dtype_lint.analysis.assumptions import words
from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.objects import Layer
from dtype_lint.analysis.values import (
    EXPLICIT,
    FALSE,
    HALF,
    RELATIVE,
    SCALAR,
    STORED,
    UNKNOWN,
    Value,
)
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import BFLOAT16, BOTH, FLOAT16
from dtype_lint.rules.support import dtype_sources, regions
from dtype_lint.rules.support.hazard import Hazard, graded, half_names, half_ops, related
from dtype_lint.rules.support.rewrite import Rewrite, attempt, required

_ROUNDS_TO_ZERO = 2.0**-25
_SMALLEST_NORMAL = "6.1e-5"
_SINGULAR = (ops.LOG, ops.RSQRT, ops.RECIPROCAL)
_NEVER_ALL_ZEROS = frozenset({
    ops.NORM, ops.BATCH_NORM, ops.CALL, ops.ADD, ops.FILLED, ops.RANDOM, ops.BOUNDED,
    ops.CLAMP, ops.NORMALIZE,
})  # fmt: skip
_CARRIED = ops.SAME_VALUES | {ops.SQRT}


def check(flow: Flow) -> Iterator[Hazard]:
    for log in flow.ops.get(ops.LOG, ()):
        yield from _log_of_uniform(log)
    for guard in half_ops(flow, ops.ADD, ops.CLAMP, ops.MAXIMUM, ops.MINIMUM, ops.NORMALIZE):
        if guard.op == ops.NORMALIZE:
            yield from _library_default(flow, guard)
            continue
        for index, eps in enumerate(guard.inputs):
            if eps.dtype != SCALAR or eps.const is None or eps.facts & RELATIVE:
                continue
            upper = guard.roles[index] == "h" or guard.op == ops.MINIMUM
            if not upper and 0 < eps.const <= _ROUNDS_TO_ZERO and (use := _singularity(guard)):
                problem = f"{eps.const:.3g} rounds to 0 in float16, so a zero here gives inf or NaN"
                yield _hazard(flow, guard, use, problem, FLOAT16 & eps.halves, index)
            elif upper and 1 - 2.0**-9 <= eps.const < 1 and (use := _singularity_at_one(guard)):
                halves = BOTH if eps.const >= 1 - 2.0**-12 else BFLOAT16
                problem = (
                    f"{eps.const:.10g} rounds to 1 in {half_names(halves)}, so a 1 here gives inf"
                )
                yield _hazard(flow, guard, use, problem, halves & eps.halves, None)


def _singularity(guard: Value) -> Value | None:
    """Return the op that the guard keeps away from zero."""
    later = list(queries.downstream(guard, _CARRIED, 20))
    for value in later:
        divisor = value.input("y") if value.op == ops.DIVIDE else None
        if value.op in _SINGULAR or (
            divisor is not None and (divisor is guard or divisor in later)
        ):
            return value
    return None


def _singularity_at_one(guard: Value) -> Value | None:
    for value in queries.downstream(guard, ops.SAME_VALUES | {ops.NEGATE, ops.SQUARE, ops.MAXIMUM}):
        name = value.api.name if value.api else ""
        if name.endswith(("log1p", "tanh", "logit")) and value.op == ops.LOG:
            return value
        has_one = any(each.const == 1 for each in value.inputs)
        if value.op in (ops.SUBTRACT, ops.ADD) and has_one and (use := _singularity(value)):
            return use
    return None


def _hazard(
    flow: Flow, guard: Value, use: Value, problem: str, halves: int, index: int | None
) -> Hazard:
    ways = [partial(regions.widen, starts=[guard], ends_at=_is_tame, halves=halves)]
    if index is not None:
        ways.append(partial(_raise_floor, guard=guard, index=index))
    guarded = [each for each in guard.inputs if each.dtype != SCALAR]
    far_from_zero = index is not None and all(map(_stays_positive, guarded))
    return Hazard(
        guard.node,
        graded("note" if far_from_zero else "warning", guard.evidence),
        f"{problem}; do this step in float32 and cast the result back",
        halves & guard.halves,
        (related(use, "the guarded operation"),),
        attempt(flow, "Apply the guard in float32", *ways),
    )


def _stays_positive(value: Value) -> bool:
    """Recognise the sum of the weights that a router chose, and a learned scale."""
    if value.op == ops.SUM:
        summed = value.inputs[0]
        if summed.api and summed.api.name.endswith("gather"):
            return True
        found = queries.sources(summed, ops.SAME_VALUES | {ops.RANK})
        return all(each.op in (ops.SOFTMAX, ops.SIGMOID) for each in found)
    found = queries.sources(value, ops.ALIASES | {ops.MOVE, ops.JOIN, ops.EXP})
    return all(each.facts & STORED for each in found)


def _is_tame(value: Value) -> bool:
    """Tell whether a value fits half precision again."""
    if value.op == ops.MULTIPLY:
        return any(each.op in (ops.RSQRT, ops.RECIPROCAL) for each in value.inputs)
    return value.op == ops.LOG or (value.op == ops.DIVIDE and not regions.only_user(value, ops.LOG))


def _raise_floor(rewrite: Rewrite, guard: Value, index: int) -> None:
    _, node, site = guard.operand(index)
    speller = rewrite.speller(guard.framework, site)
    test = speller.dtype_is(required(dtype_sources.of_result(guard)), FLOAT16)
    rewrite.doubts("a larger guard changes small float16 values")
    rewrite.prefer(node, site, _SMALLEST_NORMAL, test)


def _library_default(flow: Flow, call: Value) -> Iterator[Hazard]:
    given = call.data.options.keyword("eps") if isinstance(call.data, Layer) else call.input("e")
    eps = given.const if given else call.api.constant if call.api else None
    if given and eps and call.api and call.api.name == "keras.ops.normalize":
        eps *= eps  # it guards the squared length
    if eps is None or not 0 < eps <= _ROUNDS_TO_ZERO:
        return
    message = (
        f"The epsilon of {eps:.3g} rounds to 0 in float16, so a zero vector gives NaN; normalise "
        "in float32 and cast the result back"
    )
    widen = partial(regions.widen, starts=[call], ends_at=lambda value: True, halves=FLOAT16)
    fix = attempt(flow, "Normalise in float32", widen)
    level = graded(
        "warning" if any(map(_can_be_zero, queries.operands(call))) else "note", call.evidence
    )
    yield Hazard(call.node, level, message, FLOAT16 & call.halves, (), fix)


def _can_be_zero(value: Value) -> bool:
    """A weight, or the output of a norm or of a layer with a bias, is never all zeros."""
    return any(map(_may_give_zeros, queries.sources(value)))


def _may_give_zeros(source: Value) -> bool:
    if isinstance(source.data, Layer) and source.op in (ops.DENSE, ops.EMBED):
        options = source.data.options
        unbiased = FALSE in (options.keyword("bias"), options.keyword("use_bias"))
        return unbiased or "padding_idx" in options.keywords
    if not {"hidden", "embeds"}.isdisjoint(words(queries.parameter_name(source))):
        return False  # named as another layer's output
    return not (source.facts & STORED or source.op in _NEVER_ALL_ZEROS)


def _is_shaped_like_a_weight(draw: Value) -> bool:
    """Recognise `empty_like(layer.weight).uniform_()` in code that initialises another layer."""
    made = draw.input("x") or draw
    name = made.api.name if made.api else ""
    return (
        name.endswith("_like") and made.data is None and made.dtype == UNKNOWN
        and isinstance(made.nodes[0] if made.nodes else None, ast.Attribute)
    )  # fmt: skip


def _log_of_uniform(log: Value) -> Iterator[Hazard]:
    """A uniform draw from 0 in half precision is exactly 0 about once in a few hundred."""
    draw = log.input("x")
    if (
        draw is None
        or draw.op != ops.RANDOM
        or draw.api is None
        or not isinstance(draw.node, ast.Call)
    ):
        return
    name = draw.api.name.rpartition(".")[2]
    if name == "uniform_":
        from_zero = not draw.node.args or getattr(draw.node.args[0], "value", None) == 0
    else:
        from_zero = name in ("rand", "rand_like")
    # A weight is drawn in the default dtype, which is half while a half-precision model is built.
    initial = log.site.frame.constructing and not any(o.facts & EXPLICIT for o in draw.origins)
    initial |= _is_shaped_like_a_weight(draw)
    if from_zero and (initial or draw.dtype == HALF):
        message = (
            "Drawn in half precision, this is sometimes exactly 0 and its logarithm is -inf; "
            "draw in float32, or from a small positive bound"
        )
        level = "warning" if initial else graded("warning", draw.evidence)
        yield Hazard(draw.node, level, message, log.site.halves, (related(log, "the logarithm"),))
