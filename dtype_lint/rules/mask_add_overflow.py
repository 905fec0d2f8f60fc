"""A mask near the dtype's minimum is added to scores or to another mask, and overflows.

## Why

In float16, `finfo.min` plus a score of -16 or less is `-inf`, and so is the sum of two such masks.
A wholly masked row then gives NaN. If that row is overwritten later, the output is finite and only
the gradients are NaN, so a gradient scaler skips every step.

Quiet on: masks that are selected, causal masks on their own, and sums that are clamped. A mask
that imported code makes is a note. So is a lone mask of keys (`[:, None, None, :]`) or of a loss's
classes, which covers a row only when a sequence is empty.

## Example

```diff
 visible = torch.ones_like(scores, dtype=torch.bool).tril() & is_token[:, None, :]
-bias = torch.zeros_like(scores).masked_fill(~visible, torch.finfo(scores.dtype).min)
+bias = torch.zeros_like(scores).masked_fill(~visible, torch.finfo(scores.dtype).min / 2)
 weights = torch.softmax(scores + bias, dim=-1)
```

## Fix

Every mask that reaches the same scores is halved, so their order is kept. That is safe when only a
softmax sees them. A sum of two literal masks is clamped, which is safe.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import masks, queries
from dtype_lint.analysis.domain.values import Dtype, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.analysis.masks import Mask
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Quirk
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.findings import Level
from dtype_lint.model.halves import FLOAT16, FLOAT16_MAX
from dtype_lint.rules.support import mask_fixes
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable

RULE = Rule("MXP203", "warning", "Adding a mask overflows to -inf")

_NEAR_LIMIT = FLOAT16_MAX - 500


def check(graph: Graph) -> Iterator[Hazard]:
    fitting = [
        m for m in graph.masks if abs(m.number) <= FLOAT16_MAX and m.narrowed and not m.bounds
    ]
    holding: dict[Value, list[Mask]] = {}
    for mask in fitting:
        for value, bare in mask.holders.items():
            if bare:
                holding.setdefault(value, []).append(mask)
    for mask in fitting:
        for add, other in mask.sums:
            own = [each for each in add.inputs if each is not other and mask.holders.get(each)]
            if not own or not (_may_be_half(add) or add.dtype is Dtype.UNKNOWN) or _is_clamped(add):
                continue
            second = max(holding.get(other, ()), key=lambda each: abs(each.number), default=None)
            if second is not None and abs(mask.number) + abs(second.number) > FLOAT16_MAX:
                if own[0] is add.inputs[0] and {mask.coverage, second.coverage} != {masks.OPEN}:
                    yield from _report(graph, add, [mask, second])
            elif second is None and _may_be_half(add) and _overflows_on_scores(mask, other):
                yield from _report(graph, add, [mask])


def _overflows_on_scores(mask: Mask, other: Value) -> bool:
    if abs(mask.number) < _NEAR_LIMIT or not mask.softmaxes or mask.coverage == masks.OPEN:
        return False
    return not (masks.is_blank(other) or _is_zeroed(other))


def _may_be_half(value: Value) -> bool:
    return value.dtype is Dtype.HALF or value.has(Trait.ON_SOME_PATHS)


def _is_zeroed(scores: Value) -> bool:
    """Recognise the first term of `x * keep + (1 - keep) * minimum`."""
    return scores.op is Op.MULTIPLY and any(map(masks.is_zero_one, scores.inputs))


def _is_clamped(add: Value) -> bool:
    return queries.reaches(add, (Op.CLAMP, Op.MAXIMUM), ops.SAME_VALUES) is not None


def _needs_an_empty_sequence(mask: Mask) -> bool:
    """Tell whether the mask hides only keys, or only the classes of a loss."""
    return masks.hides_keys_only(mask) or all(
        each.has_quirk(Quirk.CLASS_LOSS) for each in mask.softmaxes
    )


def _report(graph: Graph, add: Value, added: list[Mask]) -> Iterator[Hazard]:
    mask = added[0]
    local = [each for each in added if each.entry.site.is_local]
    here = add.site.is_local
    if not (here or local) or mask.narrowed is None:
        return
    if len(added) == 2:
        message = (
            "Where both of these masks apply, their sum overflows to -inf, and a row of that gives "
            "NaN; halve each, or clamp the sum"
        )
    else:
        message = (
            "A mask at float16's minimum plus a score of -16 or less is -inf, and a row of that "
            "gives NaN outputs or gradients; halve the mask"
        )
    # A shared helper's mask is better fixed once, there, than reported in each model.
    level: Level | None = None if local or len(added) == 2 else "note"
    if len(added) == 1 and _needs_an_empty_sequence(mask) and not mask_fixes.rivals(graph, mask):
        level = "note"
    ends = [related(each.entry, "the mask is made here") for each in added]
    ends += [related(softmax, "reaches a softmax here") for softmax in mask.softmaxes[:1]]
    if not here:
        ends.insert(0, related(add, "is added here"))
    ways = (partial(_halve, added=added), partial(_clamp, add=add, added=added))
    yield Hazard(
        add,
        message,
        tuple(ends),
        Attempt(graph, "Leave the mask room to be added", *ways),
        only=mask.halves & FLOAT16,
        at=add.node if here else local[0].constant.node,
        at_most=level,
        evidence=max(add.evidence, mask.narrowed.evidence),
    )


def _halve(rewrite: Rewrite, added: list[Mask]) -> None:
    """Halve every mask that reaches these scores, so that their order stays as it was."""
    group = list(added)
    for mask in group:
        group += [rival for rival in mask_fixes.rivals(rewrite.graph, mask) if rival not in group][
            : 8 - len(group)
        ]
    if not all(mask.constant.value.limit_of for mask in added):
        raise Unfixable
    for mask in group:
        value, _, site = mask.constant
        same = abs(mask.number) == abs(added[0].number) and value.has(Trait.FROM_FINFO)
        if mask in added or (same and site.is_local):
            mask_fixes.halve_limit(rewrite, mask)
            if not mask_fixes.only_softmax_sees(mask):
                rewrite.doubts("other code may look for the mask's value")
        else:
            rewrite.doubts("another mask would then outrank it")


def _clamp(rewrite: Rewrite, add: Value, added: list[Mask]) -> None:
    if any(mask.constant.value.limit_of for mask in added):
        raise Unfixable
    if len(added) == 1:
        mask_fixes.bound(rewrite, added[0], halved=True)
    else:
        mask_fixes.clamp(rewrite, add, "bias", "additive_mask", floor="-6e4")
