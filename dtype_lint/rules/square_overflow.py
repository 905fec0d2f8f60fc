"""A hand-written variance, RMS or norm squares half-precision values.

## Why

The square of anything above 256 is `inf` in float16, so the norm returns zeros or NaN although its
result would fit. Upcasting after the square is too late. `tf.norm`, `l2_normalize`,
`jnp.linalg.norm` and `jnp.std` have the same fault inside.

Quiet on: built-in norm layers, torch's `norm` and `std`, and values known to be small.

## Example

```diff
 def forward(self, x):
-    power = x.pow(2).mean(-1, keepdim=True)
-    return self.weight * (x * torch.rsqrt(power + 1e-5))
+    wide_dtype = torch.promote_types(x.dtype, torch.float32)
+    power = x.to(wide_dtype).pow(2).mean(-1, keepdim=True)
+    return self.weight * (x * torch.rsqrt(power + 1e-5)).to(x.dtype)
```

## Fix

The operand is upcast before it is squared, and the result is cast back after normalising. Safe
where the operand is surely a floating tensor, and the float32 stays inside those steps.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import queries
from dtype_lint.analysis.domain.values import Dtype, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Quirk
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.halves import FLOAT16
from dtype_lint.rules.support import ranges, regions
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt

RULE = Rule("MXP302", "warning", "Squares are summed in half precision")

_ROOTS = (Op.SQRT, Op.RSQRT)
_TO_ROOT = ops.SAME_VALUES | {
    Op.ADD,
    Op.SUBTRACT,
    Op.MULTIPLY,
    Op.DIVIDE,
    Op.CLAMP,
    Op.MAXIMUM,
}


def check(graph: Graph) -> Iterator[Hazard]:
    for value in graph.half_ops(Op.SQUARE, Op.VARIANCE, Op.LENGTH, Op.NORMALIZE, Op.MULTIPLY):
        end = _root_of(value)
        if end is None or not value.inputs or ranges.is_small(value.inputs[0]):
            continue
        message = (
            "Squares of values above 256 overflow float16, so this norm gives inf, NaN or zeros; "
            "upcast to float32 before squaring, and cast back after normalising"
        )
        fix = Attempt(
            graph,
            "Compute the statistics in float32",
            *(
                partial(
                    regions.widen,
                    starts=[value],
                    ends_at=partial(_ends, root=end, late=late),
                    halves=FLOAT16,
                )
                for late in (True, False)
            ),
        )
        ends = () if end is value else (related(end, "the root is taken here"),)
        yield Hazard(value, message, ends, fix, only=FLOAT16)


def _root_of(value: Value) -> Value | None:
    """Return the op after which the values are back at their first scale."""
    if value.op in (Op.LENGTH, Op.NORMALIZE) or value.has_quirk(Quirk.DEVIATION):
        return None if value.framework == TORCH else value  # torch's accumulate in float32
    if value.op is Op.MULTIPLY:
        # `sqrt(height * width)` that is upcast only afterwards.
        root = next((user for user in value.users or () if user.op is Op.SQRT), None)
        late = root and any(
            user.op is Op.CAST and user.dtype is Dtype.WIDE for user in root.users or ()
        )
        return root if late and all(each.dtype is Dtype.HALF for each in value.inputs) else None
    total: Value | None = value
    if value.op is Op.SQUARE:
        total = queries.reaches(value, (Op.SUM, Op.MEAN), ops.SAME_VALUES | {Op.MULTIPLY})
    return queries.reaches(total, _ROOTS, _TO_ROOT) if total else None


def _ends(value: Value, root: Value, late: bool) -> bool:
    if not late or root.op is Op.NORMALIZE:
        return value is root
    if value.op in (Op.MULTIPLY, Op.DIVIDE):
        return any(root in queries.upstream(each, _TO_ROOT, 6) for each in value.inputs)
    return False
