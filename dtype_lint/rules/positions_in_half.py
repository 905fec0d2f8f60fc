"""Positions or frequencies are built in, or cast to, the compute dtype.

## Why

bfloat16 has 769 distinct values among the first 4096 integers, and float16 has 3073. A rounded
frequency is as bad, because the position multiplies its error. The model stays finite and attends
to the wrong places. The same holds for a bias that is linear in the position.

Quiet on: angles that are computed in float32 and cast after the sine. Short ranges, positions
scaled into one turn, frequencies that follow the dtype of positions which the caller gives, and a
buffer that only `model.half()` would round are notes.

## Example

```diff
 def apply_rotary(x):
     steps, pairs = x.shape[1], x.shape[2] // 2
-    rates = jnp.asarray(500.0 ** (-np.arange(pairs) / pairs), dtype=x.dtype)
+    rates = jnp.asarray(
+        500.0 ** (-np.arange(pairs) / pairs), dtype=jnp.promote_types(x.dtype, jnp.float32)
+    )
     angles = jnp.arange(steps, dtype=jnp.float32)[:, None] * rates
```

## Fix

In half precision, positions and frequencies stay float32, and the sine and cosine are cast. Safe
where the float32 goes nowhere else. A rounded buffer has no fix: compute it again in float32 where
it is used.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, queries
from dtype_lint.analysis.domain.values import Dtype, Evidence, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Quirk
from dtype_lint.frameworks.arrays import JAX
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.training import Act
from dtype_lint.model.findings import Level
from dtype_lint.rules.support import regions
from dtype_lint.rules.support.hazard import Hazard, Rule, place, related
from dtype_lint.rules.support.rewrite import Attempt

RULE = Rule("MXP402", "warning", "Positions or frequencies are rounded")


def check(graph: Graph) -> Iterator[Hazard]:
    reported: set[ast.AST] = set()
    for trig in graph.ops(Op.TRIG):
        path = queries.angle_sources(trig.inputs[0]) if trig.inputs else []
        rounded = [v for v in path if _rounds(v) and not _follows_buffer(v) and v.site.is_local]
        if not rounded or any(_is_activation(value) for value in path):
            continue
        fix = Attempt(
            graph,
            "Keep the angles in float32",
            partial(
                regions.keep_float32,
                rounded=[v for v in rounded if not v.has(Trait.WEIGHT)],
                ends_at=lambda value: value.op is Op.TRIG,
            ),
        )
        for value in rounded:
            reported.add(value.node)
            is_mild = any(map(_scales_to_unit, path)) or _follows_given_positions(value, path)
            level: Level | None = "note" if is_mild else None
            ends = [related(trig, "becomes an angle here")]
            if value.has(Trait.WEIGHT):
                # Loading with a dtype leaves such a buffer alone; only a later cast rounds it.
                followers = list(filter(_follows_buffer, path))
                level = None if followers or any(graph.events(Act.CAST_MODEL)) else "note"
                ends += [related(each, "positions take its dtype here") for each in followers[:1]]
                problem = "`model.half()` rounds this buffer of positions or frequencies"
            else:
                problem = (
                    "Half precision rounds these positions or frequencies (bfloat16 from 256 on)"
                )
            message = (
                f"{problem}, so distant angles are wrong; keep them in float32 and cast only "
                "the sine and cosine"
            )
            own_fix = None if value.has(Trait.WEIGHT) else fix
            yield Hazard(value, message, (*ends,), own_fix, at_most=level)
    for value in graph.ops(Op.RANGE):
        if value.dtype is Dtype.HALF and value.node not in reported and not _is_short(value):
            message = (
                "Counting in half precision repeats numbers from 256 on in bfloat16, and from "
                "2048 on in float16; count in integers or float32"
            )
            level = None if _tells_places_apart(value) else "note"
            # Whoever counts in the dtype of an input expects more than one.
            is_sure = value.evidence is Evidence.GUESSED and _counts_a_grid(value)
            evidence = Evidence.ASSUMED if is_sure else None
            yield Hazard(value, message, at_most=level, evidence=evidence)
    yield from _scattered(graph)
    yield from _linear_biases(graph)


def _scattered(graph: Graph) -> Iterator[Hazard]:
    for product in graph.half_ops(Op.MATMUL) if "one_hot" in graph.module.text else ():
        made = [each for value in queries.operands(product) for each in queries.sources(value)]
        if any(e.op is Op.INDICATOR for e in made) and any(map(queries.is_position, made)):
            message = (
                "These positions take the dtype of a half-precision one-hot matrix, which rounds "
                "them (bfloat16 from 256 on); make it in their own dtype"
            )
            yield Hazard(product, message)


def _linear_biases(graph: Graph) -> Iterator[Hazard]:
    for cast in graph.half_ops(Op.CAST):
        if softmax := _as_linear_bias(cast):
            message = (
                "Half precision rounds this bias, which grows with the position, so distant "
                "neighbours get one value; add it to the scores in float32"
            )
            ends = [related(softmax, "it decides the attention here")]
            if (caller := cast.site.frame.caller) and isinstance(cast.dtype_node, ast.Name):
                ends.append(place(caller.statement, caller, "its dtype is given here"))
            yield Hazard(cast, message, (*ends,))


def _as_linear_bias(cast: Value) -> Value | None:
    """Return the softmax that takes a narrowed product of positions and slopes."""
    product = next(iter(queries.sources(cast.inputs[0], ops.MOVES)), None) if cast.inputs else None
    if product is None or product.op is not Op.MULTIPLY or product.dtype is not Dtype.WIDE:
        return None
    made = [each for factor in product.inputs for each in queries.sources(factor)]
    counts = any(e.op is Op.RANGE and e.dtype is Dtype.INT and not _is_short(e) for e in made)
    if not (counts and any(each.op is Op.POWER for each in made)):
        return None
    return queries.reaches(cast, (Op.SOFTMAX,), ops.MOVES | {Op.ADD, Op.FILL})


def _follows_buffer(value: Value) -> bool:
    """Recognise a cast to a buffer's dtype, which is wrong only if the buffer was rounded."""
    if value.op is not Op.CAST or value.dtype_node is None or value.has(Trait.WEIGHT):
        return False
    instance = value.site.frame.instance
    name = ast.unparse(value.dtype_node).removesuffix(".dtype").removeprefix("self.")
    held = instance.attributes.get(name) if instance else None
    return held is not None and held.has(Trait.WEIGHT) and bool(queries.angle_sources(held))


def _follows_given_positions(value: Value, path: list[Value]) -> bool:
    """If those are half precision, the angles are coarse already, and the caller chose that."""
    if value.dtype_node is None:
        return False
    given = value.site.scope.get(ast.unparse(value.dtype_node).removesuffix(".dtype"))
    return given is not None and given.op is Op.PARAMETER and given in path


def _tells_places_apart(counter: Value) -> bool:
    """Tell whether a range is long, or is used as labels, bins or indices, where repeats show."""
    if counter.has_quirk(Quirk.SPANS_AN_INTERVAL):
        return False
    if _counts_a_grid(counter):
        return True
    for user in queries.downstream(counter, ops.SAME_VALUES | ops.ARITHMETIC | {Op.CLAMP}):
        if user.op is Op.COMPARE or (user.op is Op.CAST and user.dtype is Dtype.INT):
            return True
        if heuristics.callee_name(user.node) in ("bucketize", "searchsorted"):
            return True
    return False


def _counts_a_grid(counter: Value) -> bool:
    return any(isinstance(part, ast.Mult) for node in counter.nodes for part in ast.walk(node))


def _is_short(value: Value) -> bool:
    return all(each.const is not None and abs(each.const) <= 256 for each in value.inputs)


def _rounds(value: Value) -> bool:
    """Tell whether this op is where positions or frequencies become half precision."""
    if value.dtype is not Dtype.HALF or value.api is None:
        return False
    if value.op is Op.RANGE:
        return not _is_short(value)
    if value.op is Op.MULTIPLY and value.framework == JAX:  # Weakly typed frequencies give way.
        weak = (e for e in value.inputs if e.dtype is Dtype.WIDE and e.has(Trait.WEAK))
        return any(map(queries.angle_sources, weak))
    if value.framework == JAX and isinstance(value.site.frame.node, ast.Lambda):
        return False  # A whole tree is cast, which says how the model runs.
    if (
        value.op not in (Op.CAST, Op.CONVERT)
        or not value.inputs
        or value.inputs[0].dtype is Dtype.HALF
    ):
        return False
    return bool(queries.angle_sources(value.inputs[0]))


def _scales_to_unit(value: Value) -> bool:
    """Recognise `places / places[-1]` and `arange(n) / n`: the angles stay within one turn."""
    if value.op is not Op.DIVIDE or len(value.inputs) != 2:
        return False
    shifted = ops.SAME_VALUES | {Op.ADD}
    if value.inputs[0] in queries.upstream(value.inputs[1], shifted, 10):
        return True
    is_counted = any(
        each.op is Op.RANGE and list(map(ast.unparse, each.nodes)) == [ast.unparse(value.nodes[1])]
        for each in queries.upstream(value.inputs[0], shifted, 10)
    )
    # The same quotient is the exponent of a frequency, which large positions then multiply.
    return is_counted and not queries.reaches(
        value, (Op.POWER, Op.EXP), ops.SAME_VALUES | ops.ARITHMETIC
    )


def _is_activation(value: Value) -> bool:
    return value.op in (Op.DENSE, Op.EMBED)
