"""Attention scores are scaled only after the product that can overflow.

## Why

The raw product of queries and keys is larger than the scores by the root of the head size, and can
overflow float16 where they would not.

Quiet on: products in float32, and normalised queries and keys.

## Example

```diff
 def forward(self, q, k, v):
-    scores = torch.matmul(q, k.transpose(-1, -2)) * self.scale
+    scores = torch.matmul(q * self.scale, k.transpose(-1, -2))
     return scores.softmax(dim=-1) @ v
```

## Fix

The queries are scaled first. Unsafe, because float32 rounds differently.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, queries
from dtype_lint.analysis.domain.values import Dtype, Evidence, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import Role
from dtype_lint.model.edits import DropRight, Remove
from dtype_lint.model.halves import FLOAT16
from dtype_lint.rules.support import ranges
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable, span

RULE = Rule("MXP305", "note", "Attention scores are scaled after the product")

_TO_SOFTMAX = (
    ops.SAME_VALUES | ops.ARITHMETIC | {Op.FILL, Op.SELECT, Op.CONCAT, Op.BOUNDED, Op.CLAMP}
)
_PURE_CALLS = ("sqrt", "rsqrt", "size", "float", "cast", "shape", "to", "astype")


def check(graph: Graph) -> Iterator[Hazard]:
    for product in graph.half_ops(Op.MATMUL):
        if product.evidence is Evidence.DOUBTFUL:
            continue
        for scaled in queries.consumers(product):
            if not _is_scaling(scaled, product) or not _feeds_softmax(scaled):
                continue
            factors = queries.operands(product)
            if any(each.has(Trait.WEIGHT) for each in factors) or all(
                map(ranges.is_small, factors)
            ):
                continue
            message = (
                "The raw product of queries and keys can overflow float16 before it is scaled; "
                "scale the queries first"
            )
            fix = Attempt(
                graph,
                "Scale the queries first",
                partial(_move_scale, product=product, scaled=scaled),
            )
            ends = (related(product, "the product"),)
            yield Hazard(product, message, ends, fix, only=FLOAT16, at=scaled.node)


def _feeds_softmax(value: Value) -> bool:
    for user in queries.downstream(value, _TO_SOFTMAX):
        if user.op is Op.SOFTMAX:
            return True
        if user.op is Op.CALL and heuristics.SOFTMAX.fits_callee(user):
            return True
    return False


def _is_scaling(scaled: Value, product: Value) -> bool:
    if scaled.op not in (Op.MULTIPLY, Op.DIVIDE) or len(scaled.inputs) != 2:
        return False
    factor = scaled.inputs[1] if scaled.inputs[0] is product else scaled.inputs[0]
    found = queries.sources(factor, ops.SAME_VALUES | ops.ARITHMETIC | {Op.SQRT, Op.RSQRT})
    return all(each.dtype is not Dtype.HALF for each in found) and (
        factor.dtype is Dtype.NUMBER
        or factor.site is None
        or any(
            each.op in (Op.SQRT, Op.RSQRT)
            for each in queries.upstream(factor, ops.SAME_VALUES | ops.ARITHMETIC)
        )
    )


def _move_scale(rewrite: Rewrite, product: Value, scaled: Value) -> None:
    rewrite.doubts("float32 then rounds differently")
    node, statement = scaled.node, scaled.site.statement
    if (
        scaled.inputs[0] is not product
        or len(product.users or ()) > 1
        or len(queries.operands(product)) != 2
    ):
        raise Unfixable
    if (
        not isinstance(node, ast.BinOp | ast.AugAssign)
        or scaled.site.frame is not product.site.frame
    ):
        raise Unfixable
    factor = scaled.nodes[1]
    for part in ast.walk(factor):
        if (
            isinstance(part, ast.Call)
            and ast.unparse(part.func).rpartition(".")[2] not in _PURE_CALLS
        ):
            raise Unfixable
        if isinstance(part, ast.Name) and scaled.site.scope.get(
            part.id
        ) is not product.site.scope.get(part.id):
            raise Unfixable
    text = ast.unparse(factor)
    text = f"({text})" if isinstance(factor, ast.BinOp | ast.IfExp) else text
    query = product.operand(
        next(i for i, role in enumerate(product.roles) if role in (Role.INPUT, Role.TENSORS))
    )
    operator = "*" if scaled.op is Op.MULTIPLY else "/"
    rewrite.around(query.node, query.site, "", f" {operator} {text}")
    only_rescales = (
        isinstance(statement, ast.Assign)
        and statement.value is node
        and ast.unparse(statement.targets[0]) == ast.unparse(scaled.nodes[0])
    )
    rewrite.add(
        Remove(span(statement)) if only_rescales or node is statement else DropRight(span(node))
    )
