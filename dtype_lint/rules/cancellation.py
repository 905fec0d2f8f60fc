"""Two numbers are rounded to half precision and then subtracted, which leaves only the rounding.

## Why

`exp(x)` of a log-probability above -0.002 is 1 in bfloat16, so `log1p(-exp(x))` is `-inf`. A
running sum is large beside its terms, so the difference of two of its entries is mostly error.

Quiet on: what is upcast first, and running counts of a mask.

## Example

```diff
 def backward(ctx, grad):
-    running = grad.cumsum(-1)
+    running = grad.to(torch.promote_types(grad.dtype, torch.float32)).cumsum(-1)
     return (grad - running + running[..., -1:]).to(grad.dtype)
```

## Fix

The formula is computed in float32, and its result is cast back. Safe where the float32 goes
nowhere else.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, masks, queries
from dtype_lint.analysis.domain.values import Dtype, Evidence, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Quirk
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.halves import BOTH
from dtype_lint.rules.support import regions
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt

RULE = Rule("MXP407", "warning", "Rounded numbers are subtracted")

_SUMS = ops.MOVES | {Op.ADD, Op.SUBTRACT, Op.NEGATE}
_DEEPEST_SUM = 6


def check(graph: Graph) -> Iterator[Hazard]:
    for log in graph.ops(Op.LOG):
        if power := _complemented_exponential(log):
            message = (
                "Half precision rounds this exponential to 1 near zero, so the logarithm of its "
                "complement is infinite; compute both in float32"
            )
            yield _hazard(graph, power, log, message)
    for running in graph.half_ops(Op.CUMSUM, Op.CAST):
        total = running.inputs[0] if running.op is Op.CAST and running.inputs else running
        if total.op is Op.CUMSUM and total.inputs and not masks.is_zero_one(total.inputs[0]):
            later = (each for each in queries.downstream(running, _SUMS) if each.op in _SUMS)
            difference = next((e for e in later if {1, -1} <= {*_signs(running, e)}), None)
            if difference and difference.dtype is Dtype.HALF:
                message = (
                    "This running sum is rounded to half precision, so the difference of two "
                    "entries is mostly error; take both in float32"
                )
                yield _hazard(graph, running, difference, message)


def _hazard(graph: Graph, rounded: Value, end: Value, message: str) -> Hazard:
    fix = Attempt(
        graph,
        "Compute it in float32",
        partial(regions.widen, starts=[rounded], ends_at=lambda each: each is end, halves=BOTH),
        partial(regions.widen_to_the_end, start=rounded, halves=BOTH),
    )
    given = queries.sources(rounded.inputs[0], ops.MOVES)
    is_of_a_model = any(map(heuristics.LOG_PROBS.fits_parameter, given))
    evidence = max(rounded.evidence, Evidence.ASSUMED) if is_of_a_model else None
    ends = (related(end, "the difference is taken here"),)
    return Hazard(rounded, message, ends, None if rounded.op is Op.CAST else fix, evidence=evidence)


def _complemented_exponential(log: Value) -> Value | None:
    """Return the half-precision `exp(x)` of `log1p(-exp(x))` or `log(1 - exp(x))`."""
    for inner in queries.sources(log.inputs[0], ops.MOVES) if log.inputs else ():
        is_negated = inner.op is Op.NEGATE and log.has_quirk(Quirk.INFINITE_AT_ONE)
        if is_negated or (inner.op is Op.SUBTRACT and inner.inputs[0].const == 1):
            for power in queries.sources(inner.inputs[-1], ops.MOVES):
                if power.op is Op.EXP and power.dtype is Dtype.HALF and power.site.is_local:
                    return power
    return None


def _signs(term: Value, total: Value, sign: int = 1, depth: int = 0) -> Iterator[int]:
    """Yield the sign of each appearance of a term in a sum."""
    if total is term:
        yield sign
    elif total.op in _SUMS and total.op is not Op.JOIN and depth < _DEEPEST_SUM:
        for index, each in enumerate(queries.operands(total)):
            is_taken_away = total.op is Op.NEGATE or (total.op is Op.SUBTRACT and index == 1)
            yield from _signs(term, each, -sign if is_taken_away else sign, depth + 1)
