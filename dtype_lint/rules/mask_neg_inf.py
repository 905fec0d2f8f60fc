"""A `-inf` mask can cover a whole row of a softmax, or is multiplied by zero.

## Why

A softmax over a row of nothing but `-inf` is NaN, and so is `0 * -inf`. This holds in every
precision, and one padded or empty row is enough to spoil a batch's gradients.

Quiet on: masks that leave every row open (causal, top-k, part of a row), running maxima, torch's
fused attention, a selected mask whose NaN is overwritten, and Python sentinels.

## Example

```diff
 def forward(self, scores, values, is_padding):
-    scores = scores.masked_fill(is_padding, float("-inf"))
+    scores = scores.masked_fill(is_padding, torch.finfo(scores.dtype).min)
     return torch.einsum("bt,btd->bd", scores.softmax(-1), values)
```

## Fix

A selected mask gets `finfo.min`, and one that is added or scaled gets `finfo.min / 2`. An empty
row then has uniform weights. This is safe, unless later code looks for the NaN or the infinity, or
another large mask competes with it.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import masks, queries
from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.masks import Mask
from dtype_lint.analysis.values import EXTREME, Value, is_tensor
from dtype_lint.frameworks import ops
from dtype_lint.rules.support import mask_fixes
from dtype_lint.rules.support.hazard import Hazard, graded, related
from dtype_lint.rules.support.rewrite import Rewrite, attempt


def check(flow: Flow) -> Iterator[Hazard]:
    for mask in masks.masks(flow):
        if not mask.infinite or mask.bounds or not queries.is_local(flow, mask.entry.site):
            continue
        entry = mask.entry
        by_zero = entry.op == ops.MULTIPLY and any(map(masks.is_zero_one, mask.conditions))
        if products := [entry] * by_zero + mask.products:
            message = (
                "This infinity is multiplied by a 0/1 mask, and 0 * inf is NaN in every precision; "
                "use `finfo(dtype).min / 2`, or select with `where`"
            )
            ends = (related(products[0], "is multiplied here"),)
        elif mask.coverage == masks.PADDING and (open_ended := _unhandled(mask)):
            message = (
                "A row that this -inf mask covers wholly, such as an empty or padded one, becomes "
                "NaN in the softmax; use `finfo(dtype).min`, halved if it is added"
            )
            ends = (related(open_ended[0], "reaches a softmax here"),)
        else:
            continue
        fix = attempt(flow, "Use a finite mask value", partial(_make_finite, mask=mask))
        level = graded("warning", entry.site.frame.evidence)
        yield Hazard(mask.constant.node, level, message, mask.halves, ends, fix)


def _unhandled(mask: Mask) -> list[Value]:
    """Return the softmaxes whose NaN survives. With an added mask it does, in the gradient."""
    if any(map(_joins_unmasked_scores, mask.holders)):
        return []
    return [each for each in mask.softmaxes if mask.sums or not masks.nan_is_handled(each)]


def _joins_unmasked_scores(holder: Value) -> bool:
    """Recognise a concatenation with scores that no mask touches, which keep each row open."""
    parts = queries.operands(holder) if holder.op == ops.CONCAT else []
    return any(is_tensor(each) and not each.facts & EXTREME for each in parts)


def _make_finite(rewrite: Rewrite, mask: Mask) -> None:
    handled = any(map(masks.nan_is_handled, mask.softmaxes))
    rewrite.safe = not (mask.inspected or mask.fused or handled)
    if rewrite.safe and any(
        abs(rival.number) > 6e4 for rival in mask_fixes.rivals(rewrite.flow, mask)
    ):
        rewrite.safe = False  # the infinity outranked that mask, and would no longer
    written = mask_fixes.is_spelt_out(mask.constant.node, mask.constant.value)
    halve = mask.needs_room or mask.entry.op == ops.MULTIPLY
    mask_fixes.bound_constant(rewrite, mask, halve, replace=written)
