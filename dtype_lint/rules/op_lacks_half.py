"""An operation refuses half precision, or saturates in it.

## Why

Most linear algebra, FFTs, `cdist` and `quantile` have no half-precision kernel, and NumPy has no
bfloat16. `binary_cross_entropy` gets a sigmoid that has already saturated, and CUDA autocast
refuses it outright.

Quiet on: operands that are already upcast.

## Example

```diff
 gram = features.T @ features + jnp.eye(features.shape[1], dtype=features.dtype)
 moment = features.T @ targets
-return jnp.linalg.solve(gram, moment)
+result = jnp.linalg.solve(
+    gram.astype(jnp.float32) if gram.dtype in (jnp.float16, jnp.bfloat16) else gram,
+    moment.astype(jnp.float32) if moment.dtype in (jnp.float16, jnp.bfloat16) else moment,
+)
+if moment.dtype in (jnp.float16, jnp.bfloat16):
+    result = result.astype(moment.dtype)
+return result
```

## Fix

An operand is upcast if it has a half type that the operation lacks, which is safe. In TensorFlow
and JAX a single real result is cast back; in torch it stays float32, as it does under autocast.
Taking the loss from the logits is unsafe, because it rounds differently in float32.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import paths, queries
from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.objects import Layer
from dtype_lint.analysis.values import (
    ASSUMED,
    ESTABLISHED,
    EXPECTED,
    FLOATING,
    HALF,
    INT,
    MAYBE,
    SCALAR,
    UNKNOWN,
    WIDE,
    Operand,
    Value,
)
from dtype_lint.fixers.spelling import when
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import BFLOAT16, BOTH, TORCH
from dtype_lint.model.findings import Level
from dtype_lint.rules.support import regions, upcasts
from dtype_lint.rules.support.hazard import Hazard, graded, half_names, quoted, related
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, attempt

_NO_NUMPY = "NumPy has no bfloat16, so `.numpy()` raises; call `.float()` first"


def check(flow: Flow) -> Iterator[Hazard]:
    for kind in (ops.LINALG, ops.FFT, ops.TO_NUMPY, ops.RESAMPLE):
        for value in flow.ops.get(kind, ()):
            yield from _missing_kernel(flow, value)
    for value in flow.ops.get(ops.BCE, ()):
        yield from _cross_entropy(flow, value)


def _is_antialiased(value: Value) -> bool:
    keywords = getattr(value.node, "keywords", ()) if value.framework == TORCH else ()
    return any(k.arg == "antialias" and getattr(k.value, "value", True) for k in keywords)


def _missing_kernel(flow: Flow, value: Value) -> Iterator[Hazard]:
    lacks = BOTH if _is_antialiased(value) else value.api.lacks if value.api else 0
    halves = [each for each in queries.operands(value) if each.dtype == HALF]
    if not halves and lacks:
        yield from _sometimes_half(flow, value, lacks)
    if not (lacks and halves) or value.site.frame.constructing:
        return
    if value.api and ".ifft" in value.api.name and halves[0].evidence < ESTABLISHED:
        return  # what comes from outside into an inverse transform is complex
    lacks &= value.site.halves & halves[0].halves
    name = quoted(getattr(value.node, "func", value.node), "This operation")
    level: Level = "error"
    if value.op == ops.TO_NUMPY:
        problem = _NO_NUMPY
        level = (
            "warning"
            if halves[0].evidence >= EXPECTED or queries.is_floating(halves[0])
            else "note"
        )
    else:
        # An input that nothing marks as an activation, such as coordinates, may be kept float32.
        if value.op == ops.RESAMPLE or not _is_activation(halves[0]):
            level = "warning"
        where = " on the CPU" if value.op == ops.RESAMPLE else ""
        problem = (
            f"{name} has no kernel for {half_names(lacks)}{where} and raises; compute it in float32"
        )
    fix = attempt(flow, "Compute it in float32", partial(_upcast, value=value, halves=lacks))
    yield Hazard(value.node, graded(level, halves[0].evidence), problem, lacks, (), fix)


def _is_activation(value: Value) -> bool:
    path = queries.upstream_while(value, lambda each: each.dtype == HALF, 30)
    return value.evidence == ESTABLISHED or any(each.facts & FLOATING for each in path)


def _upcasts_by_device(value: Value, joins: list[Value]) -> bool:
    tests = [test for join in joins for test in paths.conditions(join.inputs[0].site)]
    return value.op == ops.RESAMPLE and any("device" in test or "cpu" in test for test in tests)


def _sometimes_half(flow: Flow, value: Value, lacks: int) -> Iterator[Hazard]:
    """Report an operand that is upcast on some paths only, or is a float of unknown precision."""
    operand = value.input("x")
    if operand is None or not value.site.halves:
        return
    if operand.facts & MAYBE:
        left = [
            each
            for each in queries.upstream(operand, {ops.JOIN, ops.MOVE})
            if each.op == ops.JOIN and each.dtype == WIDE
        ]
        halves = [j for j in left if j.inputs[-1].dtype == HALF and j.inputs[0].dtype == WIDE]
        uncovered = lacks & BFLOAT16 if halves else 0
        for join in halves:
            uncovered &= ~join.halves if join.halves != BOTH else BOTH
        # Resampling lacks half precision on the CPU alone, so an upcast for one device is right.
        if uncovered and value.op != ops.TO_NUMPY and not _upcasts_by_device(value, halves):
            message = (
                "On the path that does not upcast, this has no kernel for bfloat16 and raises; "
                "always compute it in float32"
            )
            level = graded("warning", halves[0].inputs[-1].evidence)
            fix = attempt(
                flow, "Compute it in float32", partial(_upcast, value=value, halves=lacks)
            )
            yield Hazard(value.node, level, message, uncovered, (), fix)
    elif value.op == ops.TO_NUMPY and operand.dtype == UNKNOWN:
        path = list(queries.upstream(operand, {ops.MOVE, ops.CLAMP, *ops.ARITHMETIC}))
        if any(each.op == ops.DIVIDE for each in path) and any(
            each.op == ops.CALL and each.site for each in path
        ):
            yield Hazard(value.node, "note", _NO_NUMPY, BFLOAT16)


def _upcast(rewrite: Rewrite, value: Value, halves: int) -> None:
    operands = [
        value.operand(index)
        for index, source in enumerate(value.inputs)
        if value.roles[index] in "xy" and source.dtype not in (SCALAR, INT)
        if source.dtype != WIDE or source.facts & MAYBE
    ]
    if value.op == ops.TO_NUMPY:
        _upcast_bfloat16(rewrite, operands[0])
        return
    halves = upcasts.upcast(rewrite, operands, value.framework, halves)
    if value.framework == TORCH and value.op == ops.RESAMPLE:
        rewrite.doubts("on a GPU this works in half precision, and would then return float32")
    # Autocast returns float32 from these, so a cast back would change what works.
    if value.dtype == HALF and value.framework != TORCH and not (value.api and value.api.several):
        regions.cast_back(rewrite, value, halves, set(), operands)


def _upcast_bfloat16(rewrite: Rewrite, operand: Operand) -> None:
    """Whoever gets the array may depend on any other dtype."""
    point, speller = rewrite.point(operand.node, operand.site), rewrite.speller(TORCH, operand.site)
    change = speller.to_float32()
    if plain := point.as_witness():
        test = speller.tensor_is(plain.text, BFLOAT16)
        rewrite.prefer(operand.node, operand.site, change(plain.text), test)
    else:
        rewrite.follow(
            point, "values", lambda name: when(speller.tensor_is(name, BFLOAT16), name, change)
        )


def _cross_entropy(flow: Flow, loss: Value) -> Iterator[Hazard]:
    probabilities = loss.input("x")
    found = queries.sources(probabilities) if probabilities else []
    sigmoid = next((each for each in found if each.op == ops.SIGMOID and each.dtype == HALF), None)
    if sigmoid is None:
        return
    message = (
        "A half-precision sigmoid saturates at 1, so this loss jumps to 100, and CUDA autocast "
        "refuses the call; take the loss from the logits with `binary_cross_entropy_with_logits`"
    )
    # A sigmoid of a layer's input is a hazard even in a loss, as the input is a model's output.
    level = graded("error", max(sigmoid.evidence, ASSUMED))
    fix = attempt(
        flow, "Take the loss from the logits", partial(_use_logits, loss=loss, sigmoid=sigmoid)
    )
    yield Hazard(loss.node, level, message, sigmoid.halves, (related(sigmoid, "the sigmoid"),), fix)


def _use_logits(rewrite: Rewrite, loss: Value, sigmoid: Value) -> None:
    rewrite.doubts("float32 then rounds differently")
    logits = sigmoid.operand(0)
    if sigmoid is not loss.input("x") or sigmoid.site.frame is not loss.site.frame:
        raise Unfixable
    written_here = loss.nodes[loss.roles.index("x")]
    if (
        written_here is sigmoid.node
        or loss.site.scope.get(ast.unparse(logits.node)) is logits.value
    ):
        rewrite.replace(written_here, loss.site, ast.unparse(logits.node))
    elif len(sigmoid.users or ()) == 1:
        rewrite.replace(sigmoid.node, sigmoid.site, ast.unparse(logits.node))
    else:
        raise Unfixable
    if isinstance(loss.data, Layer):
        users = [each for each in rewrite.flow.ops[ops.BCE] if each.data is loss.data]
        if any(each.node is not loss.node for each in users):
            raise Unfixable
        rewrite.replace_method(loss.data.node, loss.data.data, "BCEWithLogitsLoss", True)
    else:
        rewrite.replace_method(loss.node, loss.site, "binary_cross_entropy_with_logits", True)
