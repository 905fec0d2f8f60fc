"""A noise schedule or another fine table is rounded to half precision, and then subtracted from 1.

## Why

The first cumulative alphas of a diffusion schedule are 0.9999 and the like, which is 1 in both half
types. `1 - alpha` is then 0: no noise is added, or a later step divides by zero.

Quiet on: tables that are cast after the subtraction.

## Example

```diff
-kept = self.alphas_cumprod.to(device=samples.device, dtype=samples.dtype)
+kept = self.alphas_cumprod.to(
+    device=samples.device, dtype=torch.promote_types(samples.dtype, torch.float32)
+)
 kept = kept[timesteps].view(-1, 1, 1, 1)
-return kept.sqrt() * samples + (1 - kept).sqrt() * noise
+return kept.sqrt().to(samples.dtype) * samples + (1 - kept).sqrt().to(samples.dtype) * noise
```

## Fix

The table stays float32 as far as its root or quotient, which is cast. Safe where the float32 goes
nowhere else. A table in a buffer has no fix: store `1 - alpha` instead.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, queries
from dtype_lint.analysis.domain.values import Dtype, Evidence, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Quirk
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.findings import Level
from dtype_lint.rules.support import regions
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt

RULE = Rule("MXP404", "warning", "A schedule is rounded before it is subtracted from 1")

_KEEP_NEAR_ONE = ops.ALIASES | {Op.MOVE, Op.CONCAT, Op.SQUARE, Op.SELECT}
_DERIVING = ops.SAME_VALUES | ops.ARITHMETIC | {Op.SQUARE, Op.SQRT, Op.CONCAT, Op.TRIG, Op.CLAMP}
_ROOTS = (Op.SQRT, Op.RSQRT, Op.LOG)


def check(graph: Graph) -> Iterator[Hazard]:
    for value in graph.ops(Op.CAST, Op.CONVERT, Op.RANGE):
        if value.dtype is not Dtype.HALF or not _is_table(value):
            continue
        use = _complement(value)
        if use is None:
            continue
        message = (
            "Half precision rounds the values of this table that are near 1, or 1 minus those "
            "near 0, to exactly 1; keep it in float32, and cast the final coefficients"
        )
        level: Level | None = "note" if value.has(Trait.WEIGHT) else None
        keep = partial(regions.keep_float32, rounded=[value], ends_at=_is_coefficient)
        fix = None if level else Attempt(graph, "Keep the table in float32", keep)
        ends = (related(use, "is subtracted from 1 here"),)
        yield Hazard(value, message, ends, fix, at_most=level, evidence=Evidence.ASSUMED)


def _is_table(value: Value) -> bool:
    if value.op is Op.RANGE:
        start = value.inputs[0].const if value.inputs else None
        is_fine = start is None or 0 < start < 2.0**-8
        later = queries.downstream(value, _DERIVING)
        return is_fine and any(each.has_quirk(Quirk.RUNNING_PRODUCT) for each in later)
    if not value.inputs or value.inputs[0].dtype is Dtype.HALF or not value.nodes:
        return False
    path = list(queries.upstream(value.inputs[0], _DERIVING))
    if any(each.has_quirk(Quirk.RUNNING_PRODUCT) or _is_fine_range(each) for each in path):
        return True
    written = value.nodes[0]
    name = heuristics.spelt_name(
        getattr(written, "value", written) if hasattr(written, "slice") else written
    )
    return heuristics.SCHEDULE.fits(name, value.site.frame.names)


def _is_fine_range(value: Value) -> bool:
    bounds = [each.const for each in value.inputs if each.const is not None]
    is_fine = any(0 < each < 2.0**-8 or 1 - 2.0**-8 < each < 1 for each in bounds)
    return is_fine and value.has_quirk(Quirk.SPANS_AN_INTERVAL)


def _complement(table: Value) -> Value | None:
    for user in queries.downstream(table, _KEEP_NEAR_ONE | {Op.ELEMENTWISE}):
        if user.op is Op.SUBTRACT and user.dtype is Dtype.HALF and user.inputs[0].const == 1:
            return user
    return None


def _is_coefficient(value: Value) -> bool:
    return value.op in _ROOTS or (value.op is Op.DIVIDE and not regions.only_user(value, *_ROOTS))
