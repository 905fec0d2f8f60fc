"""A hand-written softmax, softplus or logsumexp takes the exponential of unbounded values.

## Why

`exp(11.1)` is `inf` in float16, although the quotient or the logarithm that follows would fit.

Quiet on: arguments known to be at most 0, such as `x - max(x)` or `-abs(x)`, and small ones.

## Example

```diff
 def forward(self, x):
-    return -torch.log(torch.sum(torch.exp(self.head(x)), dim=1))
+    projected = self.head(x)
+    return -torch.log(
+        torch.sum(
+            torch.exp(projected.to(torch.promote_types(projected.dtype, torch.float32))), dim=1
+        )
+    ).to(projected.dtype)
```

## Fix

The steps from the exponential to the logarithm or the division run in float32. Safe where the
float32 stays inside those steps. The built-in function is better still, but rounds differently in
float32.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import queries
from dtype_lint.analysis.domain.values import Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.halves import FLOAT16
from dtype_lint.rules.support import ranges, regions
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt

RULE = Rule("MXP303", "warning", "An unbounded exponential in half precision")

_GATHERING = ops.SAME_VALUES | {Op.ADD, Op.SUM, Op.MEAN, Op.MULTIPLY, Op.FILL, Op.SELECT}


def check(graph: Graph) -> Iterator[Hazard]:
    for exp in graph.half_ops(Op.EXP):
        end = _bounded_again(exp)
        if end is None or not exp.inputs:
            continue
        if ranges.sign(exp.inputs[0]) < 0 or ranges.is_small(exp.inputs[0]):
            continue
        message = (
            "exp of more than 11.09 is inf in float16, although the final result would fit; use "
            "the built-in softmax, softplus or logsumexp, or compute this in float32"
        )
        widen = partial(
            regions.widen,
            starts=[exp, *_twins(exp, end)],
            ends_at=lambda v: v.op in (Op.LOG, Op.DIVIDE),
            halves=FLOAT16,
        )
        fix = Attempt(graph, "Compute it in float32", widen)
        ends = (related(end, "would be small again here"),)
        yield Hazard(exp, message, ends, fix, only=FLOAT16)


def _bounded_again(exp: Value) -> Value | None:
    """Return the logarithm, or the division by a sum of the same exponentials, that follows."""
    later = list(queries.downstream(exp, _GATHERING, 30))
    grown = {exp, *(value for value in later if value.op in _GATHERING)}
    for value in later:
        if value.op is Op.LOG:
            return value
        divides_it = value.op is Op.DIVIDE and len(value.inputs) == 2 and value.inputs[0] in grown
        if divides_it and (value.inputs[1] in grown or _twins(exp, value)):
            return value
    return None


def _twins(exp: Value, end: Value) -> list[Value]:
    """Return the exponentials of the same argument that are written out again in a divisor."""
    found = queries.sources(end.inputs[-1], _GATHERING) if end.op is Op.DIVIDE else []
    return [
        each
        for each in found
        if each is not exp and each.op is Op.EXP and each.inputs == exp.inputs
    ]
