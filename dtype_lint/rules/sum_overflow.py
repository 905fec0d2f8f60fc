"""A sum over many elements, or a running sum, is kept in half precision.

## Why

A sum of 70,000 ones overflows float16, and a running sum stops growing at 2048, or at 256 in
bfloat16. On the CPU, TensorFlow's `reduce_mean` accumulates in half precision too.

Quiet on: sums over the last axis, counts of a mask, probabilities, and the means of torch, JAX and
Keras, which accumulate in float32.

## Example

```diff
 def call(self, maps):
-    summary = tf.reduce_mean(maps, axis=[1, 2], keepdims=True)
+    summary = tf.cast(
+        tf.reduce_mean(
+            tf.cast(maps, tf.float32) if maps.dtype in (tf.float16, tf.bfloat16) else maps,
+            axis=[1, 2],
+            keepdims=True,
+        ),
+        maps.dtype,
+    )
     return maps * tf.sigmoid(summary - 8.0)
```

## Fix

The sum is taken in float32 and cast back after the division. Safe where the float32 stays inside
those steps.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import masks, queries
from dtype_lint.analysis.domain.values import Dtype, Evidence, Items, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.arrays import TF
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import Role
from dtype_lint.model.halves import BOTH, FLOAT16
from dtype_lint.rules.support import regions
from dtype_lint.rules.support.hazard import Hazard, Rule
from dtype_lint.rules.support.rewrite import Attempt

RULE = Rule("MXP304", "note", "A long sum is kept in half precision")


def check(graph: Graph) -> Iterator[Hazard]:
    for value in graph.half_ops(Op.SUM, Op.MEAN, Op.CUMSUM):
        if value.evidence is Evidence.DOUBTFUL or not _is_long(value):
            continue
        if any(each.op is Op.SOFTMAX for each in queries.sources(value.inputs[0])):
            continue  # probabilities add up to 1
        if masks.is_zero_one(value.inputs[0]) or value.inputs[0].op is Op.EXP:
            continue  # a count of places, or another rule's
        message = (
            "A long sum in half precision overflows float16 or stops growing; sum in float32, and "
            "cast back only after dividing"
        )
        halves = BOTH if value.op is Op.CUMSUM or value.framework == TF else FLOAT16
        fix = Attempt(
            graph,
            "Sum in float32",
            partial(
                regions.widen,
                starts=[value, *_partners(value)],
                ends_at=partial(_ends, total=value),
                halves=halves,
            ),
        )
        yield Hazard(value, message, (), fix, only=halves)


def _is_long(value: Value) -> bool:
    """Tell whether the op runs over several axes, or over a sequence that is then averaged."""
    if value.op is Op.CUMSUM or not value.inputs:
        return bool(value.inputs)
    if value.op is Op.MEAN and value.framework != TF:
        return False  # the others accumulate in float32
    axis = value.input(Role.AXIS)
    if axis is None or (isinstance(axis, Items) and len(axis.items) > 1):
        return True
    averaged = value.op is Op.MEAN or queries.reaches(value, (Op.DIVIDE,), ops.SAME_VALUES)
    return bool(averaged) and axis.const != -1


def _partners(total: Value) -> list[Value]:
    """Return the half-precision sum that this one is divided by, if there is one."""
    quotient = queries.reaches(total, (Op.DIVIDE,), ops.SAME_VALUES)
    found = queries.sources(quotient.inputs[-1], {Op.MOVE, Op.CLAMP, Op.ADD}) if quotient else []
    return [
        each
        for each in found
        if each.op == total.op and each is not total and each.dtype is Dtype.HALF
    ]


def _ends(value: Value, total: Value) -> bool:
    if total.op is Op.MEAN or (
        total.op is Op.CUMSUM and not queries.reaches(total, (Op.DIVIDE,), {Op.MOVE})
    ):
        return True
    return value.op in (Op.DIVIDE, Op.LOG, Op.SQRT, Op.RSQRT)
