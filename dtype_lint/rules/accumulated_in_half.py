"""A computation adds up many terms in a half-precision total, mean or recurrent state.

## Why

A product sums in float32 and rounds once. A loop over chunks rounds after each, and bfloat16 drops
whatever is below 1/256 of the total. A scattered mean counts in its own dtype too, and a recurrent
state that is stored in half precision loses a slow decay at every token.

Quiet on: float32 totals, what is written once, and loops over layers or experts. Moving averages
and metrics are MXP504's.

## Example

```diff
 def chunked_weight_gradient(x, grad_output, weight, chunk=2):
-    total = torch.zeros_like(weight)
+    total = torch.zeros_like(weight, dtype=torch.float32)
     for start in range(0, len(x), chunk):
```

## Fix

The total or the state is made in float32. Unsafe, because whatever reads it then gets float32. A
scattered mean has no fix: upcast the rows and their destination together.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, paths, queries
from dtype_lint.analysis.domain.outlines import walk
from dtype_lint.analysis.domain.values import Dtype, Evidence, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.ops import Op
from dtype_lint.rules.support import model_casts
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt

RULE = Rule("MXP408", "warning", "Many terms are accumulated in half precision")


def check(graph: Graph) -> Iterator[Hazard]:
    for total in graph.accumulations:
        if total.site.is_local and (zeros := _start_of_chunked_sum(total)):
            message = (
                "This total is rounded to half precision after each chunk, so it stops growing; "
                "add up in float32, and cast once at the end"
            )
            yield Hazard(total, message, (related(zeros, "it starts here"),), _fix(graph, zeros))
    for write in graph.half_ops(Op.WRITE):
        if _is_scattered_mean(write):
            message = (
                "This mean sums and counts in half precision, where both stop growing (bfloat16 "
                "at 256); compute it in float32"
            )
            yield Hazard(write, message)
        elif _stores_a_recurrence(write):
            message = (
                "This state is updated in float32 but stored in half precision, which loses a "
                "slow decay at each step; store it in float32"
            )
            made = _maker(write.inputs[0])
            ends = (related(made, "it is made here"),) if made else ()
            if made or write.evidence > Evidence.GUESSED:
                yield Hazard(write, message, ends, _fix(graph, made) if made else None)


def _maker(total: Value) -> Value | None:
    found = queries.sources(total, ops.MOVES | {Op.ADD})
    return next((e for e in found if e.op is Op.FILLED and e.dtype is Dtype.HALF), None)


def _start_of_chunked_sum(total: Value) -> Value | None:
    """Return the zeros to which a loop over chunks adds a product or a sum of each."""
    loops, written = paths.loops(total.site), getattr(total.node, "target", None)
    if not (loops and _goes_by_chunks(loops[-1])) or isinstance(written, ast.Subscript):
        return None  # Each slice of a total is written once.
    terms = (each for value in total.inputs for each in queries.sources(value, ops.MOVES))
    is_reduced = any(each.op in (Op.MATMUL, Op.SUM) for each in terms)
    zeros = _maker(total) if is_reduced else None
    return None if zeros is None or zeros.has(Trait.WEAK) else zeros  # One number is a metric.


def _goes_by_chunks(loop: ast.For | ast.While) -> bool:
    name = heuristics.callee_name(getattr(loop, "iter", loop))
    slices = (each for each in walk(loop) if isinstance(each, ast.Slice))
    is_sliced = any(isinstance(each.lower, ast.Name) and each.upper for each in slices)
    has_steps = len(getattr(getattr(loop, "iter", None), "args", ())) == 3
    return name in ("split", "chunk") or (name == "range" and (has_steps or is_sliced))


def _is_scattered_mean(write: Value) -> bool:
    given = [
        *getattr(write.node, "args", ()),
        *(k.value for k in getattr(write.node, "keywords", ())),
    ]
    is_reduction = heuristics.callee_name(write.node).rstrip("_").endswith("_reduce")
    return is_reduction and any(getattr(each, "value", "") == "mean" for each in given)


def _stores_a_recurrence(write: Value) -> bool:
    if heuristics.callee_name(write.node) != "copy_" or len(write.inputs) != 2:
        return False
    state, new = write.inputs
    is_sum = new.op is Op.ADD and new.dtype is Dtype.WIDE
    products = (e for e in queries.sources(new, ops.MOVES | {Op.ADD}) if e.op is Op.MULTIPLY)
    factors = (
        [e for v in each.inputs for e in queries.upstream(v, ops.SAME_VALUES)] for each in products
    )
    return is_sum and any(state in each and any(e.op is Op.EXP for e in each) for each in factors)


def _fix(graph: Graph, made: Value) -> Attempt:
    return Attempt(graph, "Make it float32", partial(model_casts.widen_state, made=made))
