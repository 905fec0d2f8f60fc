"""Autocast leaves two operands in different dtypes, for an operation that refuses the mix.

## Why

Under autocast a layer's output is half precision, while embeddings, norms, softmaxes and the batch
are float32. Autocast reconciles them for products, but not for an indexed write, `index_add`,
`scatter` or `masked_scatter`. And where it is turned off, tensors that were made under it are still
half precision, while the weights are float32.

Quiet on: an explicit cast, and writes through a slice, which convert. Where autocast is off, an
input that it is not known to have narrowed is a note.

## Example

```diff
 pictures = self.projector(vision_features).flatten(0, 1)
-embeds[image_mask.bool()] = pictures.to(embeds.device)
+embeds[image_mask.bool()] = pictures.to(embeds.device).to(embeds.dtype)
```

## Fix

What is written takes the dtype of its destination, and a layer's input that of its weights. Safe
where the operand is proved to be a tensor, since the two were equal in every run that worked.
Narrowing float32 to half precision is unsafe.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import certainty
from dtype_lint.analysis.domain.values import Dtype, Evidence, Trait
from dtype_lint.analysis.graph import Graph, Mismatch
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import Role
from dtype_lint.model.intents import CastLike
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support import likes
from dtype_lint.rules.support.hazard import Hazard, Rule, quoted, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite

RULE = Rule("MXP108", "error", "Autocast leaves operands in different dtypes", Mode.AUTOCAST)


def check(graph: Graph) -> Iterator[Hazard]:
    for mismatch in graph.mismatches:
        op, half, other = mismatch
        if not op.site.is_local:
            continue
        is_sure = half.value.has(Trait.NARROWED) and (
            other is None
            or (other.value.dtype is Dtype.WIDE and not other.value.has(Trait.ON_SOME_PATHS))
        )
        verb = "is" if is_sure else "may be"
        name = quoted(half.node, "one operand")
        if op.site.autocast is False:
            message = (
                f"Autocast is off here, but {name} {verb} still half precision and meets "
                "float32, which raises; cast it to float32"
            )
        else:
            wide = quoted(other.node, "the other") if other else "the weights"
            message = (
                f"Under autocast {name} is half precision and {wide} {verb} float32, and this "
                "operation raises on the mix; cast one to the other's dtype"
            )
        # Where autocast is off, an input of unknown dtype was most often left float32 by a norm.
        is_a_guess = op.site.autocast is False and not half.value.has(Trait.NARROWED)
        way = _cast_source if op.op is Op.WRITE else _cast_input
        yield Hazard(
            None,
            message,
            (related(half.value, "it is half precision from here"),),
            Attempt(graph, "Give them one dtype", partial(way, mismatch=mismatch)),
            half.value.halves & op.site.halves,
            op.node,
            None if is_sure else "note" if is_a_guess else "warning",
            min(
                half.value.evidence,
                Evidence.ASSUMED
                if op.site.frame.doubt and not op.site.region
                else Evidence.ESTABLISHED,
            ),
        )


def _cast_source(rewrite: Rewrite, mismatch: Mismatch) -> None:
    op = mismatch.op
    target, source = (op.operand(op.roles.index(role)) for role in (Role.INPUT, Role.OTHER))
    if source.value is not mismatch.half.value:
        rewrite.doubts("it narrows float32")
    place = rewrite.editable(source.node, source.site)
    if not certainty.is_array(source.value, source.site):
        rewrite.doubts("what is written may be no tensor")
    rewrite.intend(CastLike(place, TORCH, likes.of(rewrite, target)), source.site)


def _cast_input(rewrite: Rewrite, mismatch: Mismatch) -> None:
    op, half, other = mismatch
    like = likes.of_layer(rewrite, op) if other is None else likes.of(rewrite, other)
    place = rewrite.editable(half.node, half.site)
    if not certainty.is_array(half.value, half.site):
        rewrite.doubts("it may be no tensor")
    rewrite.intend(CastLike(place, TORCH, likes.required(like)), half.site)
