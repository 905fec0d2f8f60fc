"""Autocast narrows a float32 product of positions and frequencies to half precision again.

## Why

Autocast runs `@`, `matmul` and `einsum` in half precision even after `.float()`, so positions
times frequencies are rounded as under MXP402.

Quiet on: regions with autocast off, `torch.outer`, and elementwise products.

## Example

```diff
 inv_freq = 1.0 / 500 ** (torch.arange(0, self.width, 2).float() / self.width)
-freqs = (inv_freq[None, :, None].float() @ position_ids[:, None, :].float()).transpose(1, 2)
+with torch.autocast(inv_freq.device.type, enabled=False):
+    freqs = (inv_freq[None, :, None].float() @ position_ids[:, None, :].float()).transpose(1, 2)
 return torch.cat((freqs.cos(), freqs.sin()), dim=-1).to(x.dtype)
```

## Fix

The statement runs with autocast off. Unsafe, because its result is then float32 where it was half
precision.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import certainty, queries
from dtype_lint.analysis.domain.values import Value, is_tensor
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import TENSOR_ROLES
from dtype_lint.model import uses
from dtype_lint.model.edits import Enclose
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support import regions
from dtype_lint.rules.support.hazard import Hazard, Rule
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable, span

RULE = Rule("MXP403", "warning", "Autocast narrows float32 angles again", Mode.AUTOCAST)

_ACTIVATIONS = (Op.DENSE, Op.EMBED, Op.NORM, Op.SOFTMAX, Op.TRIG)


def check(graph: Graph) -> Iterator[Hazard]:
    for product in graph.ops(Op.MATMUL):
        site = product.site
        if product.framework != TORCH or site.autocast is False or site.frame.constructing:
            continue
        if _makes_angles(product):
            message = (
                "Autocast runs this product in half precision even on float32 inputs, so distant "
                "angles are wrong; use `torch.outer` or `*`, or turn autocast off here"
            )
            fix = Attempt(
                graph, "Turn autocast off for the product", partial(_disable, product=product)
            )
            yield Hazard(None, message, (), fix, at=product.node)


def _makes_angles(product: Value) -> bool:
    """Tell whether a product is of positions and frequencies, or of positions for a sine."""
    factors = queries.operands(product)
    if any(each.op in _ACTIVATIONS for factor in factors for each in queries.sources(factor)):
        return False
    paths = [queries.angle_sources(factor) for factor in factors]
    if (
        len(paths) > 1
        and all(paths)
        and any(each.op is Op.POWER for path in paths for each in path)
    ):
        return not any(each.op in _ACTIVATIONS for path in paths for each in path)
    return any(paths) and queries.becomes_angle(product)


def _disable(rewrite: Rewrite, product: Value) -> None:
    site = product.site
    if not isinstance(site.statement, ast.Assign | ast.AnnAssign | ast.Return):
        raise Unfixable
    rewrite.doubts("under autocast the statement then gives float32")
    # Without autocast nothing reconciles the operands' dtypes.
    factors = [product.operand(i) for i, role in enumerate(product.roles) if role in TENSOR_ROLES]
    regions.upcast(rewrite, [each for each in factors if not each.value.origins], TORCH)
    autocast = rewrite.library_name("torch.autocast", site)
    names = (each.id for each in ast.walk(product.node) if isinstance(each, ast.Name))
    tensors = (name for name in names if name in site.scope and is_tensor(site.scope[name]))
    tensor = next((name for name in tensors if certainty.is_array(site.scope[name], site)), None)
    if tensor is None or any(rewrite.is_used(use, site) for use in (uses.TORCHSCRIPT, uses.FX)):
        header = f'with {autocast}("cuda", enabled=False), {autocast}("cpu", enabled=False):'
    else:
        header = f"with {autocast}({tensor}.device.type, enabled=False):"
    rewrite.add(Enclose(span(site.statement), header))
