"""A softmax in JAX or TensorFlow is computed in half precision.

## Why

Outside torch, the exponentials and their sum are each rounded to half precision. That costs
accuracy, and over a large vocabulary the sum can overflow float16.

Quiet on: torch, whose kernels work in float32 inside, and logits that are upcast.

## Example

```diff
 def token_weights(logits):
-    return jax.nn.softmax(logits)
+    return jax.nn.softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32))).astype(
+        logits.dtype
+    )
```

## Fix

Half-precision logits are upcast and the result is cast back. Safe. For a Keras layer, give it
`dtype="float32"` yourself.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis.domain.values import Evidence
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.halves import BOTH
from dtype_lint.rules.support import regions
from dtype_lint.rules.support.hazard import Hazard, Rule
from dtype_lint.rules.support.rewrite import Attempt

RULE = Rule("MXP306", "note", "A softmax is computed in half precision")


def check(graph: Graph) -> Iterator[Hazard]:
    for softmax in graph.half_ops(Op.SOFTMAX, Op.LOG_SOFTMAX):
        if softmax.framework == TORCH or softmax.evidence is Evidence.DOUBTFUL:
            continue  # torch's kernels work in float32 inside
        is_layer = softmax.layer is not None
        cure = 'give the layer `dtype="float32"`' if is_layer else "upcast the logits and cast back"
        message = f"Each step of this softmax is rounded to half precision; {cure}"
        widen = partial(regions.widen, starts=[softmax], ends_at=lambda value: True, halves=BOTH)
        fix = None if is_layer else Attempt(graph, "Compute the softmax in float32", widen)
        yield Hazard(softmax, message, (), fix)
