"""An explicit float32 reaches a half-precision tensor or weight in an op that refuses the mix.

## Why

TensorFlow refuses to mix float32 with half precision in any op. torch and `jax.numpy` promote in
silence, and then a `Linear`, a matmul or a `lax` op raises, often in another function or file.
`tf.float32`, `"float32"`, `.float()`, and in Keras `self.dtype` and `floatx()`, are float32 under
every policy.

Quiet on: regions that are upcast and cast back, values that are only compared, losses, metrics,
input pipelines, weights, and layers pinned to float32.

## Example

```diff
 def call(self, inputs):
     vectors = self.table(inputs)
-    keep = tf.cast(tf.not_equal(inputs, 0)[..., None], tf.float32)
+    keep = tf.cast(tf.not_equal(inputs, 0)[..., None], vectors.dtype)
     return vectors * keep
```

## Fix

The cause is fixed where that is safe: zeros, ones and 0/1 masks are made in the right dtype at
once, and a Keras sublayer gets `self.dtype_policy`. Otherwise the value is cast where it first
widens half precision, or where it is refused. A count, a guard, a statistic, running state and a
value that may not fit are never narrowed: the other side is widened, or there is no fix. Positions
are never narrowed before their sine. Unsafe where the dtype can only be guessed.
"""

from collections.abc import Iterator

from dtype_lint.analysis.domain.values import Trait
from dtype_lint.analysis.graph import Graph
from dtype_lint.rules.support import clashes
from dtype_lint.rules.support.hazard import Hazard, Rule

RULE = Rule("MXP101", "error", "An explicit float32 meets half precision")


def check(graph: Graph) -> Iterator[Hazard]:
    return clashes.report(graph, lambda origin: origin.has(Trait.ASKED_FOR), "{} is always float32")
