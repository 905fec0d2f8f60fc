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

The mask gets the minimum of its tensor's dtype, or half of that if it is added or scaled. An empty
row then has uniform weights, in every dtype. This is safe, unless the project looks for the NaN or
the infinity, or another large mask competes with it.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import masks, paths, queries
from dtype_lint.analysis.domain.values import Trait, Value, is_tensor
from dtype_lint.analysis.graph import Graph
from dtype_lint.analysis.masks import Mask
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Quirk
from dtype_lint.frameworks.ops import Op
from dtype_lint.model import uses
from dtype_lint.rules.support import mask_fixes, ranges
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite

RULE = Rule("MXP201", "warning", "A -inf mask can turn a row into NaN")

_ANY_OP = frozenset(Op)


def check(graph: Graph) -> Iterator[Hazard]:
    for mask in graph.masks:
        if not mask.infinite or mask.bounds or not mask.entry.site.is_local:
            continue
        entry = mask.entry
        by_zero = entry.op is Op.MULTIPLY and any(
            masks.is_zero_one(each) and each.const != 1 for each in entry.inputs
        )
        if products := [entry] * by_zero + mask.products:
            message = (
                "This infinity is multiplied by a 0/1 mask, and 0 * inf is NaN in every precision; "
                f"use a number {mask_fixes.limit_in_words(mask)}"
            )
            ends = (related(products[0], "is multiplied here"),)
        elif mask.coverage == masks.PADDING and (open_ended := _unhandled(mask)):
            message = (
                "A row that this -inf mask covers wholly, such as an empty or padded one, becomes "
                f"NaN in the softmax; use a number {mask_fixes.limit_in_words(mask)}"
            )
            ends = (related(open_ended[0], "reaches a softmax here"),)
        else:
            continue
        fix = Attempt(graph, "Use a finite mask value", partial(_make_finite, mask=mask))
        yield Hazard(
            entry,
            message,
            ends,
            fix,
            only=mask.halves,
            at=mask.constant.node,
            evidence=entry.site.frame.evidence,
        )


def _unhandled(mask: Mask) -> list[Value]:
    """Return the softmaxes whose NaN survives. With an added mask it does, in the gradient."""
    if any(map(_joins_unmasked_scores, mask.holders)):
        return []
    return [each for each in mask.softmaxes if mask.sums or not masks.nan_is_handled(each)]


def _joins_unmasked_scores(holder: Value) -> bool:
    """Recognise a concatenation with scores that no mask touches, which keep each row open."""
    parts = queries.operands(holder) if holder.op is Op.CONCAT else []
    return any(is_tensor(each) and not each.has(Trait.HOLDS_HUGE) for each in parts)


def _make_finite(rewrite: Rewrite, mask: Mask) -> None:
    is_returned = any(holder.callee is mask.entry.site.frame for holder in mask.holders)
    if mask.inspected or mask.fused or is_returned or _is_tested_later(rewrite.graph, mask):
        rewrite.doubts("other code may look for the infinity or the NaN")
    rivals = mask_fixes.rivals(rewrite.graph, mask)
    if any(abs(rival.number) > 6e4 for rival in rivals) or mask_fixes.meets_a_given_mask(mask):
        rewrite.doubts("the infinity outranks another mask")
    if any(ranges.is_a_negated_distance(scores) for _, scores in mask.sums):
        rewrite.doubts("a real score may lie below the mask")
    mask_fixes.bound(rewrite, mask, mask_fixes.needs_halving(mask))


def _is_tested_later(graph: Graph, mask: Mask) -> bool:
    for softmax in mask.softmaxes:
        later = list(queries.downstream(softmax, _ANY_OP, 200))
        if masks.nan_is_handled(softmax) or any(each.op is Op.NAN_CHECK for each in later):
            return True
        shown = queries.downstream(softmax, ops.SAME_VALUES)
        is_log = softmax.op is Op.LOG_SOFTMAX and not softmax.has_quirk(Quirk.CLASS_LOSS)
        if is_log and any(each.is_output for each in (softmax, *shown)):
            return True
    frames = (each.frame for each in paths.call_stack(mask.entry.site))
    definitions = (e.instance.cls.definition if e.instance else e.node for e in frames)
    return any(uses.INSPECTED + getattr(e, "name", "") in graph.scenario.uses for e in definitions)
