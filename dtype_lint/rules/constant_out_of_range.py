"""A constant that does not fit half precision is placed in a half-precision tensor.

## Why

float16 ends at 65504. `masked_fill` and `full` raise on `-1e9`. Elsewhere it becomes `-inf` in
silence, and in TensorFlow and JAX a 0/1 mask times it is NaN even where the mask is open.
float32's minimum does not fit bfloat16 either. Under autocast, `finfo` of an input or a weight is
still float32's.

Quiet on: constants that fit, such as `-1e4`, float32 tensors, and values chosen by a test of the
dtype.

## Example

```diff
 def forward(self, tokens, mask):
     scores = self.score(tokens).squeeze(-1)
-    scores = scores.masked_fill(mask == 0, -1e9)
+    scores = scores.masked_fill(mask == 0, torch.finfo(scores.dtype).min)
     return (scores.softmax(-1).unsqueeze(-1) * tokens).sum(1)
```

## Fix

The limit of the tensor's dtype takes the constant's place if only a softmax sees it. Elsewhere the
constant stays where it fits, as in `max(-1e9, torch.finfo(x.dtype).min)`. The limit is halved where
the mask is added, scaled, or meets `log_softmax`. Unsafe where a comparison may look for the old
value. A scale or an offset gets no fix, as its value matters.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import masks, queries
from dtype_lint.analysis.domain.values import Dtype, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.analysis.masks import Mask
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.findings import Level, Related
from dtype_lint.model.halves import BFLOAT16_MAX, BOTH, FLOAT16, FLOAT16_MAX
from dtype_lint.model.intents import MakeLike
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support import mask_fixes
from dtype_lint.rules.support.hazard import Hazard, Rule, half_names, quoted, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable

RULE = Rule("MXP202", "error", "A constant does not fit half precision")

_ROUNDS_TO_INFINITY = FLOAT16_MAX + 16
_NARROWED_BY_AUTOCAST = (Op.MATMUL, Op.DENSE)


def check(graph: Graph) -> Iterator[Hazard]:
    for mask in graph.masks:
        narrowed = mask.narrowed
        if mask.infinite or narrowed is None:
            continue
        local = mask.entry.site.is_local
        if mask.constant.value.has(Trait.FROM_FINFO):
            yield from _wrong_finfo(graph, mask) if local else ()
        elif abs(mask.number) >= _ROUNDS_TO_INFINITY and (local or narrowed.site.is_local):
            yield from _too_large(graph, mask, narrowed)


def _raises(mask: Mask) -> bool:
    entry = mask.entry
    if entry.framework != TORCH or mask.narrowed is not entry:
        return False
    return entry.op in (Op.FILL, Op.FILLED, Op.CLAMP) and not isinstance(entry.node, ast.Subscript)


def _is_only_compared(value: Value) -> bool:
    """As infinity it compares the same."""
    through = ops.ALIASES | {Op.ABS}
    later = [each for each in queries.downstream(value, through) if each.op not in through]
    return not value.is_output and bool(later) and all(each.op is Op.COMPARE for each in later)


def _too_large(graph: Graph, mask: Mask, narrowed: Value) -> Iterator[Hazard]:
    entry = mask.entry
    halves = mask.halves & narrowed.halves & (BOTH if abs(mask.number) > BFLOAT16_MAX else FLOAT16)
    level: Level | None = None
    is_product = entry.op is Op.MULTIPLY
    if narrowed.op is Op.CAST and halves == FLOAT16 and _is_clamped(narrowed):
        return
    if not _raises(mask) and _is_only_compared(narrowed):
        return
    if _raises(mask):
        outcome = "this raises"
    elif mask.bounds or (
        is_product and mask.number > 0 and not mask.softmaxes and entry.framework == TORCH
    ):
        return  # an infinite bound is harmless, and torch scales in float32
    elif is_product and entry.framework != TORCH and entry.dtype is not Dtype.WIDE:
        outcome = "it becomes infinite, and 0 * inf is NaN"
    else:
        outcome = "it becomes infinite, and a wholly masked row gives NaN"
        harmless = mask.coverage == masks.OPEN or (mask.fused and not mask.softmaxes)
        level = "note" if harmless and not mask.products else "warning"
    if _may_be_integer(mask):
        level = "note"
    if narrowed.has(Trait.WEIGHT):
        uses = [
            each for each in mask.holders if each.op not in ops.SAME_VALUES and each is not entry
        ]
        guarded = {branch.site.frame for branch in graph.branches}
        if not any(
            each.site.frame not in guarded and not each.site.frame.constructing for each in uses
        ):
            return  # a buffer that nothing reads, or that is chosen by dtype
    local = entry.site.is_local
    node = mask.constant.node if local else narrowed.node
    message = (
        f"{mask.number:.3g} does not fit {half_names(halves)}, so {outcome}; keep it "
        f"{mask_fixes.limit_in_words(mask)}"
    )
    ways = (partial(_bound, mask=mask), partial(_clamp_after_cast, mask=mask, cast=narrowed))
    fix = Attempt(graph, "Bound the constant by the dtype's range", *ways)
    yield Hazard(narrowed, message, _ends(mask, narrowed), fix, only=halves, at=node, at_most=level)


def _is_clamped(cast: Value) -> bool:
    """Tell whether a clamp takes the infinity away before anything else computes with it."""
    users = [user for user in queries.consumers(cast) if user.op is not Op.JOIN]
    return bool(users) and all(user.op in (Op.CLAMP, Op.MAXIMUM) for user in users)


def _may_be_integer(mask: Mask) -> bool:
    """A whole number in a tensor that nothing shows to be floating may be an index or a code."""
    if mask.softmaxes or mask.narrowed is None or not mask.constant.value.has(Trait.INTEGER):
        return False
    return not queries.shows_floating(mask.narrowed)


def _ends(mask: Mask, narrowed: Value) -> tuple[Related, ...]:
    ends = [related(narrowed, "is in a half-precision tensor here")]
    constant = mask.constant.value
    if constant.site is not None and constant.node is not mask.constant.node:
        ends.append(related(constant, "the constant"))
    ends += [related(add, "is added here") for add, _ in mask.sums[:1]]
    ends += [related(mask.entry, "enters a tensor here")]
    return tuple({(end.path, end.line): end for end in reversed(ends)}.values())[::-1]


def _is_a_quantity(mask: Mask) -> bool:
    """Any huge number will do for a mask. A scale or an offset must keep its value."""
    entry = mask.entry
    if entry.op not in ops.ARITHMETIC or mask.softmaxes:
        return False
    tensors = [each for each in entry.inputs if each.dtype is not Dtype.NUMBER]
    is_mask = any(masks.is_zero_one(each) for each in tensors) or mask.number < 0
    return entry.op is not Op.MULTIPLY or not is_mask


def _bound(rewrite: Rewrite, mask: Mask) -> None:
    if _is_a_quantity(mask):
        raise Unfixable
    mask_fixes.bound(rewrite, mask, mask_fixes.needs_halving(mask))


def _clamp_after_cast(rewrite: Rewrite, mask: Mask, cast: Value) -> None:
    """Bound the tensor instead, when the constant entered it before the dtype was known."""
    is_written = cast.op is Op.CAST and cast.api is not None and bool(cast.api.name)
    if (
        not is_written
        or cast is mask.entry
        or cast.has(Trait.WEIGHT)
        or not -1e38 < mask.number < 0
    ):
        raise Unfixable
    mask_fixes.clamp(rewrite, cast, "bias", "additive_mask", floor="-3e4")


def _wrong_finfo(graph: Graph, mask: Mask) -> Iterator[Hazard]:
    """Report `finfo` of a tensor that autocast leaves float32, used to fill one that it narrows."""
    entry, asked = mask.entry, mask.constant.value.limit_of
    if (
        entry.framework != TORCH
        or entry.op not in (Op.FILL, Op.SELECT)
        or entry.site.autocast is False
        or Mode.AUTOCAST not in graph.scenario.modes
    ):
        return
    if asked is None or asked.of is None:
        return
    filled = next((each for each in queries.operands(entry) if each.dtype is Dtype.HALF), None)
    if filled is None or mask.constant.value.op is Op.MAXIMUM:
        return
    certain = _is_narrowed(filled) and _stays_float32(asked.of)
    if not certain and not _are_separate_inputs(filled, asked.of):
        return
    message = (
        f"Under autocast {quoted(mask.constant.node, 'this limit')} can be float32's while the "
        "tensor is half precision, so it does not fit; take `finfo` of the tensor being filled"
    )
    fix = Attempt(graph, "Take finfo of the filled tensor", partial(_own_limit, mask=mask))
    ends = (related(mask.constant.value, "the limit"), related(entry, "is placed here"))
    yield Hazard(
        None,
        message,
        ends,
        fix,
        only=mask.halves,
        at=mask.constant.node,
        at_most="warning" if certain else "note",
        mode=Mode.AUTOCAST,
    )


def _are_separate_inputs(filled: Value, asked: Value) -> bool:
    """Two parameters need not share a dtype under autocast."""
    ends = [queries.sources(value, ops.MOVES) for value in (filled, asked)]
    return all(each.op is Op.PARAMETER for end in ends for each in end) and set(ends[0]).isdisjoint(
        ends[1]
    )


def _is_narrowed(value: Value) -> bool:
    found = queries.sources(
        value, (ops.SAME_VALUES - {Op.CAST}) | {Op.MULTIPLY, Op.DIVIDE, Op.FILL}
    )
    tensors = [each for each in found if each.dtype is Dtype.HALF]
    return bool(tensors) and all(each.op in _NARROWED_BY_AUTOCAST for each in tensors)


def _stays_float32(value: Value) -> bool:
    """Tell whether a tensor is a weight, or the input of a layer and not the output of one."""
    if value.has(Trait.WEIGHT):
        return True
    found = queries.sources(value, ops.ALIASES)
    feeds_layer = any(user.op is Op.DENSE for user in value.users or ())
    return feeds_layer and all(
        each.op in (Op.PARAMETER, Op.NORM, Op.ADD, Op.EMBED) for each in found
    )


def _own_limit(rewrite: Rewrite, mask: Mask) -> None:
    value, node, site = mask.constant
    finfo = getattr(value.node, "value", None)
    if not (value.node is node and isinstance(finfo, ast.Call) and len(finfo.args) == 1):
        mask_fixes.bound(rewrite, mask, abs(mask.number) <= FLOAT16_MAX / 2)
        return
    like = mask_fixes.holder_like(rewrite, mask)
    if not mask_fixes.only_softmax_sees(mask):
        rewrite.doubts("the two tensors may differ in dtype without autocast too")
    rewrite.intend(MakeLike(rewrite.editable(finfo.args[0], site), TORCH, like, "dtype"), site)
