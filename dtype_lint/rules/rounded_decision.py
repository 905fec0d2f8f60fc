"""A value that half precision has rounded decides a rank, a bin or an index.

## Why

bfloat16 has eight bits of precision. Every sigmoid above 0.998 is 1, step 999 is 1000, and token
257 is token 256. The model stays finite, and picks another document, expert or row.

Quiet on: scores that are computed in float32, a greedy `argmax`, gates that are not ranked, and
casts that first ask whether a tensor is floating. The scores of a detector's boxes are notes.

## Example

```diff
 logits = self.classifier(self.embed(pairs).mean(1)).squeeze(-1)
-scores = self.activation(logits)
+wide_dtype = torch.promote_types(logits.dtype, torch.float32)
+scores = self.activation(logits.to(wide_dtype))
```

## Fix

The value stays float32, or integer. Unsafe, because whatever else reads it then gets that too.
"""

import ast
import re
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, paths, queries
from dtype_lint.analysis.domain.values import Dtype, Evidence, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.training import Act
from dtype_lint.rules.support import model_casts, regions
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable

RULE = Rule("MXP406", "warning", "A rounded value decides a rank or an index")

_ORDERINGS = ("sort", "argsort", "topk", "top_k")
_BINS = ("bucketize", "searchsorted", "digitize")
_KEEP_ORDER = ops.SAME_VALUES | {Op.CONCAT, Op.NEGATE}
_FROM_COUNTS = ops.SAME_VALUES | ops.ARITHMETIC | {Op.CLAMP}
_ANY_TENSOR = re.compile(
    r"hasattr\(\w+, '(half|to)'\)|(torch\.)?is_tensor\(\w+\)|isinstance\(\w+, (torch\.)?Tensor\)"
)
_EXACT_UP_TO = 256
_WIDER = "whatever else reads it then gets float32"


def check(graph: Graph) -> Iterator[Hazard]:
    yield from _ranked_sigmoids(graph)
    yield from _routing_biases(graph)
    yield from _narrowed_counts(graph)
    yield from _any_inputs(graph)
    yield from _ids_in_floatx(graph)


def _ordering(value: Value) -> Value | None:
    ranks = (each for each in queries.downstream(value, _KEEP_ORDER) if each.op is Op.RANK)
    return next((e for e in ranks if heuristics.callee_name(e.node) in _ORDERINGS), None)


def _ranked_sigmoids(graph: Graph) -> Iterator[Hazard]:
    for sigmoid in graph.half_ops(Op.SIGMOID):
        if ranked := _ordering(sigmoid):
            message = (
                "A half-precision sigmoid gives all high scores one value, so their order is "
                "lost; upcast its input to float32"
            )
            fix = Attempt(graph, "Upcast its input", partial(_upcast, sigmoid=sigmoid))
            ends = (related(ranked, "they are ranked here"),)
            yield Hazard(sigmoid, message, ends, fix, at_most="note" if _detects(sigmoid) else None)


def _detects(scores: Value) -> bool:
    """A detector ranks thousands of anchors, of which few score high enough to tie."""
    frame = scores.site.frame
    return any(heuristics.BOXES.fits(name, frame.names) for name in scores.site.scope)


def _upcast(rewrite: Rewrite, sigmoid: Value) -> None:
    if not sigmoid.framework.promotes or (sigmoid.api and sigmoid.api.in_place):
        raise Unfixable
    rewrite.doubts(_WIDER)
    regions.upcast(rewrite, [sigmoid.operand(0)], sigmoid.framework)


def _routing_biases(graph: Graph) -> Iterator[Hazard]:
    for op, wide, half in graph.promotions:
        if op.op is not Op.ADD or half is None or op.framework != TORCH:
            continue
        is_score = any(e.op in (Op.SIGMOID, Op.SOFTMAX) for e in queries.sources(wide.value))
        bias = queries.sources(half.value, ops.MOVES)[0]
        if is_score and bias.has(Trait.WEIGHT) and bias.site.is_local and _ordering(op):
            is_listed = heuristics.spelt_name(half.node) in graph.module.float32_layers
            if not (is_listed or any(each.has(Trait.ASKED_FOR) for each in bias.inputs)):
                message = (
                    "This bias is stored in half precision, which rounds away the differences "
                    "that it should make to a ranking; keep it in float32"
                )
                yield Hazard(bias, message, (related(op, "it is added to the scores here"),))


def _counts_far(value: Value) -> bool:
    """Tell whether it is made from a range that may pass 256."""
    ranges = (e for e in queries.upstream(value, _FROM_COUNTS) if e.op is Op.RANGE)
    return any(
        each.dtype is not Dtype.HALF
        and any(n.const is None or abs(n.const) > _EXACT_UP_TO for n in each.inputs)
        for each in ranges
    )


def _narrowed_counts(graph: Graph) -> Iterator[Hazard]:
    read_out = {e: use for use in graph.read_out for e in queries.upstream(use.value, _FROM_COUNTS)}
    for cast in graph.half_ops(Op.CAST):
        if not cast.inputs or cast.inputs[0].dtype not in (Dtype.INT, Dtype.WIDE):
            continue
        if not _counts_far(cast.inputs[0]):
            continue
        use = next(filter(_makes_an_index, queries.downstream(cast, _FROM_COUNTS)), None)
        if use is None and cast in read_out and cast.inputs[0].dtype is Dtype.INT:
            use = read_out[cast].value
        if use is not None:
            message = (
                "Half precision rounds these numbers (bfloat16 from 256 on), and they then choose "
                "an index or a bin; keep them in integers or float32"
            )
            fix = Attempt(graph, "Keep them in float32", partial(_keep_wide, cast=cast))
            yield Hazard(cast, message, (related(use, "they decide here"),), fix)


def _makes_an_index(user: Value) -> bool:
    is_cast = user.op is Op.CAST and user.dtype is Dtype.INT
    return is_cast or heuristics.callee_name(user.node) in _BINS


def _keep_wide(rewrite: Rewrite, cast: Value) -> None:
    if not cast.framework.promotes or heuristics.callee_name(cast.node) == "type_as":
        raise Unfixable
    if cast.dtype_node is not None and not ast.unparse(cast.dtype_node).endswith("dtype"):
        raise Unfixable  # `to(other)` moves it too.
    rewrite.doubts(_WIDER)
    model_casts.keep_float32(rewrite, cast)


def _any_inputs(graph: Graph) -> Iterator[Hazard]:
    """Report a function that walks containers, and casts whatever tensor it finds."""
    for cast in graph.ops(Op.CAST):
        if cast.dtype is not Dtype.HALF or cast.framework != TORCH or not cast.nodes:
            continue
        name, function = getattr(cast.nodes[0], "id", ""), cast.site.frame.node
        test = paths.nearest_test(cast.site)
        if not (test and _ANY_TENSOR.fullmatch(text := ast.unparse(test)) and f"({name}" in text):
            continue
        body = ast.unparse(function)
        walks = re.search(rf"isinstance\({name}, .*\b(list|tuple|dict|Mapping)\b", body)
        if walks and not re.search(rf"floating|{name}\.dtype", body):
            message = (
                "This casts every tensor to half precision, and so rounds integer ids (bfloat16 "
                "from 256 on); cast only floating ones"
            )
            guard = partial(_ask_first, cast=cast, test=test, name=name)
            fix = Attempt(graph, "Cast only floating tensors", guard)
            yield Hazard(cast, message, (), fix)


def _ask_first(rewrite: Rewrite, cast: Value, test: ast.expr, name: str) -> None:
    rewrite.doubts("integer tensors then take another branch")
    rewrite.around(test, cast.site, "", f" and {name}.is_floating_point()")


def _ids_in_floatx(graph: Graph) -> Iterator[Hazard]:
    changes = (
        e for e in graph.events(Act.SET_POLICY) if "floatx" in heuristics.callee_name(e.node)
    )
    if not any("16" in getattr(v, "text", "16") for e in changes for v in e.arguments.values):
        return
    for ids in graph.ops(Op.WEIGHT):
        is_plain = isinstance(ids.node, ast.Call) and "dtype" not in ast.unparse(ids.node)
        table = next((each for each in ids.users or () if each.op is Op.EMBED), None)
        if ids.has(Trait.SYMBOLIC) and is_plain and table:
            message = (
                "This input follows `floatx`, so half precision rounds its ids (bfloat16 from 256 "
                'on); give it `dtype="int32"`'
            )
            fix = Attempt(graph, "Make it an integer", partial(_take_integers, ids=ids))
            ends = (related(table, "they are looked up here"),)
            yield Hazard(ids, message, ends, fix, evidence=Evidence.ESTABLISHED)


def _take_integers(rewrite: Rewrite, ids: Value) -> None:
    rewrite.doubts("the model's signature changes")
    rewrite.keyword(ids.node, ids.site, "dtype", '"int32"')
