"""A bare Python scalar makes `tf.where`, or one of its relatives, float32.

## Why

In a traced graph, TensorFlow takes the dtype of `where`, `maximum`, `subtract` and their relatives
from the first operand, and a Python float there is float32. The line passes an eager call and
raises in `fit`, `predict` and the functional API. `lax.select` refuses a bare scalar in either
place. A choice between two scalars is float32 in TensorFlow, Keras and torch.

Quiet on: a scalar in the last place, and the torch, `jax.numpy` and `keras.ops` forms with one
scalar.

## Example

```diff
 def call(self, x, is_padding):
     hidden = self.proj(x)
-    return tf.where(is_padding[..., None], 0.0, hidden)
+    return tf.where(is_padding[..., None], tf.zeros_like(hidden), hidden)
```

## Fix

Safe. The scalar is given the other operand's dtype.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis.domain.values import Clash, Trait
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.arrays import TF
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.intents import CastLike, Intent, Like, MakeLike
from dtype_lint.rules.support import clashes, meetings
from dtype_lint.rules.support.hazard import Hazard, Rule, guesses_behind, place, quoted
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable

RULE = Rule("MXP103", "error", "A Python scalar makes a selection float32")


def check(graph: Graph) -> Iterator[Hazard]:
    for clash in graph.clashes:
        if not (clashes.is_scalar(clash) and clash.half and clash.op.site.is_local):
            continue
        scalar = quoted(clash.wide.node, "This scalar")
        if clash.op.framework == TF:
            message = (
                f"{scalar} comes first, so a traced graph (`tf.function`, `fit`, `predict`) "
                "makes it float32 and raises on the half-precision operand; cast it to that dtype"
            )
        else:
            message = (
                f"{scalar} is float32 and `lax` does not promote, so this raises in half "
                "precision; give it the other operand's dtype"
            )
        yield Hazard(
            None,
            message,
            (place(clash.half.node, clash.half.site, "the half-precision operand"),),
            Attempt(
                graph,
                "Give the scalar the other operand's dtype",
                partial(_type_scalar, clash=clash),
            ),
            only=clashes.halves_of(clash),
            at=clash.wide.node,
            evidence=clashes.evidence_of(clash, graph),
            guesses=guesses_behind(clash.half.value),
        )
    yield from clashes.report(
        graph,
        lambda origin: origin.has(Trait.FROM_NUMBERS),
        "{} chooses between Python scalars, so it is float32,",
    )


def _type_scalar(rewrite: Rewrite, clash: Clash) -> None:
    op, (value, node, site), half = clash
    if half is None:
        raise Unfixable
    place, is_zero = rewrite.editable(node, site), getattr(node, "value", None) == 0
    intent: Intent
    if op.op is Op.SELECT and is_zero and isinstance(half.node, ast.Name):
        intent = MakeLike(place, op.framework, Like(half.node.id), "zero")
    elif value.node is node and value.op is Op.FILLED and value.dtype_node is None:
        intent = MakeLike(place, op.framework, meetings.dtype_of(rewrite, half), "call")
    else:
        intent = CastLike(place, op.framework, meetings.dtype_of(rewrite, half), "number")
    rewrite.intend(intent, site)
