"""A tensor that is float32 only by default reaches an op that refuses the mix.

## Why

`zeros`, `full`, `eye`, `one_hot`, random draws, `tf.sqrt(4.0)`, a raw `tf.Variable`,
`tf.image.resize` and a tensor kept as a plain attribute are all float32, whatever the model runs
in. In JAX so is a NumPy scalar. The model then fails as under MXP101.

Quiet on: parameters and buffers, integers, torch's zero-dimensional tensors, JAX's weak types, and
values that are only compared.

A layer that is added after the cast, or kept in float32, has this fault with half-precision input.

## Example

```diff
 scores = (q / math.sqrt(q.size(-1))) @ k.mT
-future = torch.full((steps, steps), -math.inf, device=q.device).triu(1)
+future = torch.full((steps, steps), -math.inf, device=q.device, dtype=scores.dtype).triu(1)
 return torch.softmax(scores + future, dim=-1) @ v
```

## Fix

The same as for MXP101. A random draw stays in float32 and is cast afterwards, since a half-
precision draw has other values and coarser odds.
"""

from collections.abc import Iterator

from dtype_lint.analysis.domain.values import Trait
from dtype_lint.analysis.graph import Graph
from dtype_lint.rules.support import clashes, late_layers, part_clashes
from dtype_lint.rules.support.hazard import Hazard, Rule

RULE = Rule("MXP102", "error", "A float32 by default meets half precision")


def check(graph: Graph) -> Iterator[Hazard]:
    yield from clashes.report(
        graph,
        lambda origin: not origin.has(Trait.ASKED_FOR, Trait.FROM_NUMBERS),
        "{} is float32 by default",
    )
    yield from late_layers.report(graph)
    yield from part_clashes.of_float32(graph)
