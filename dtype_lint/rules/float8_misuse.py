"""An activation is cast to float8 with no scale, or arithmetic is done on a float8 tensor.

## Why

`float8_e4m3fn` ends at 448, and the outliers of a trained model's activations are larger. They are
cut off, or become NaN. And torch only stores float8: it has no sum or product of such tensors.

Quiet on: a cast after a division, a multiplication or a clamp, a cast in a function that has a
scale, and weights, which are small.

## Example

```diff
 stored = self.weight.to(torch.float8_e4m3fn)
-return F.linear(x, (stored * self.strength).to(x.dtype))
+return F.linear(x, (stored.float() * self.strength).to(x.dtype))
```

## Fix

A float8 operand is upcast to float32, which is safe because the operation raised. A missing scale
has no fix, as it must be stored beside the tensor and applied wherever that is read.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import queries
from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.values import Dtype, Evidence, Operand, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.intents import FLOAT32, CastLike
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite

RULE = Rule("MXP111", "warning", "float8 is used with no scale, or for arithmetic")

_BOUNDING = (Op.MULTIPLY, Op.DIVIDE, Op.CLAMP, Op.RANDOM, Op.FILLED, Op.SOFTMAX, Op.SIGMOID)


def check(graph: Graph) -> Iterator[Hazard]:
    for cast in graph.ops(Op.CAST) if "float8" in graph.module.text else ():
        if cast.asked is None or not cast.asked.may_be_float8 or not cast.inputs:
            continue
        if _is_unscaled(cast):
            message = (
                "This is cast to float8 with no scale, so whatever lies past its range (448 for "
                "e4m3) is lost; divide by a scale first, and keep that beside it"
            )
            yield Hazard(cast.inputs[0], message, at=cast.node)
        if cast.asked is dtypes.FLOAT8 and cast.framework == TORCH:
            yield from _arithmetic(graph, cast)


def _is_unscaled(cast: Value) -> bool:
    value = cast.inputs[0]
    if value.dtype is not Dtype.HALF or "scale" in ast.unparse(cast.site.frame.node).lower():
        return False
    earlier = list(queries.upstream(value, ops.SAME_VALUES))
    is_activation = value.evidence is Evidence.ESTABLISHED or value.has(Trait.LOOKS_FLOATING)
    return is_activation and not any(e.op in _BOUNDING or e.has(Trait.WEIGHT) for e in earlier)


def _arithmetic(graph: Graph, cast: Value) -> Iterator[Hazard]:
    held = {cast, *(e for e in queries.downstream(cast, {Op.MOVE}) if e.op is Op.MOVE)}
    for op in queries.downstream(cast, {Op.MOVE}):
        if op.op in ops.ARITHMETIC and op.site.is_local:
            index = next(i for i, each in enumerate(op.inputs) if each in held)
            message = "torch has no arithmetic in float8, so this raises; upcast the operand first"
            is_in_place = op.api is not None and op.api.in_place
            fix = Attempt(graph, "Upcast it", partial(_upcast, operand=op.operand(index)))
            ends = (related(cast, "it is float8 from here"),)
            yield Hazard(None, message, ends, None if is_in_place else fix, at=op.node)


def _upcast(rewrite: Rewrite, operand: Operand) -> None:
    place = rewrite.editable(operand.node, operand.site)
    rewrite.intend(CastLike(place, TORCH, FLOAT32), operand.site)
