"""A residual stream that is never normalised, and never clamped, can outgrow float16.

## Why

In a pre-norm block only the branch is normalised, so the stream grows with depth. With some
checkpoints it passes 65504, the add gives `inf`, and the next norm gives NaN. Whether it does
depends on the weights: `dtype-lint verify` can tell. There is one finding for each block.

Quiet on: post-norm and batch-norm blocks, float32 streams, and a clamp in the block or in a caller
in the same file.

## Example

```diff
 update = self.down(torch.relu(self.up(self.norm(hidden_states))))
 hidden_states = hidden_states + self.dropout(update)
+if hidden_states.dtype == torch.float16:
+    hidden_states = hidden_states.clamp(-65504.0, 65504.0)
 return hidden_states
```

## Fix

Each of the block's adds is clamped when it is float16, with no host synchronisation and no work in
other dtypes. A stream that is float32 is left alone. Safe, unless the project depends on the
overflow: a loss scaler skips such a step, and some code tries again in float32. A clamp buys finite
answers, not right ones: `dtype-lint repair` looks for a patch that is also accurate.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, paths, queries
from dtype_lint.analysis.domain.values import Dtype, Evidence, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ENTRY_POINTS, ops
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model import uses
from dtype_lint.model.halves import FLOAT16
from dtype_lint.rules.support import mask_fixes
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import (
    Attempt,
    Rewrite,
    Unfixable,
    span,
)

RULE = Rule("MXP301", "warning", "A pre-norm residual stream has no clamp")

_WEIGHTED = frozenset({Op.DENSE, Op.MATMUL, Op.ATTENTION})
_LIMITING = (Op.CLAMP, Op.MINIMUM, Op.NAN_CHECK)
_STATISTICS = ops.SAME_VALUES | {Op.MEAN, Op.SUM, Op.SQUARE, Op.ADD, Op.SUBTRACT, Op.VARIANCE}
_LONGEST_BRANCH = 500


def check(graph: Graph) -> Iterator[Hazard]:
    blocks: dict[ast.AST, dict[ast.AST, Value]] = defaultdict(dict)
    clamped: set[ast.AST] = set()
    for add in graph.half_ops(Op.ADD):
        if (
            add.halves & FLOAT16
            and add.evidence is not Evidence.DOUBTFUL
            and _is_pre_norm_residual(add)
        ):
            total = _whole_sum(add)
            if _is_limited(total):
                clamped.add(total.node)
            else:
                blocks[add.site.frame.node].setdefault(total.node, total)
    for block in blocks.values():
        adds = sorted(
            (add for node, add in block.items() if node not in clamped),
            key=lambda add: span(add.node),
        )
        if not adds:
            continue
        message = (
            "This residual stream is never normalised, so with some checkpoints it outgrows "
            "float16 and the next norm gives NaN; clamp the sum in float16"
        )
        ends = tuple(related(add, "is added to here too") for add in adds[1:])
        fix = Attempt(graph, "Clamp the sum in float16", partial(_clamp, adds=adds))
        yield Hazard(adds[0], message, ends, fix, only=FLOAT16)


def _is_pre_norm_residual(add: Value) -> bool:
    terms = [
        term for term in add.inputs if term.site is not None and term.dtype is not Dtype.NUMBER
    ]
    if len(terms) < 2 or any(term.has(Trait.WEIGHT) for term in terms):
        return False
    for stream in terms:
        # Under autocast a stream is float32, unless it is known to begin with a layer's output.
        is_half = (
            stream.has(Trait.NARROWED) if _is_under_autocast(add) else stream.dtype is Dtype.HALF
        )
        norms = [each for each in _norms_of(stream) if _is_before(each, add)] if is_half else []
        if norms and _leads_to(norms, {term for term in terms if term is not stream}, add, stream):
            return True
    return False


def _is_before(norm: Value, add: Value) -> bool:
    beside = [each for each in paths.call_stack(norm.site) if each.frame is add.site.frame]
    return not beside or span(beside[0].statement) <= span(add.site.statement)


def _is_under_autocast(add: Value) -> bool:
    return add.framework == TORCH and bool(add.site.autocast)


def _same_stream(value: Value) -> bool:
    if value.op is Op.MULTIPLY:
        return queries.scalar_operand(value) is not None
    return value.op in ops.SAME_VALUES


def _is_norm(user: Value) -> bool:
    if user.op is Op.CALL:
        return heuristics.NORM.fits_callee(user)
    if user.op is Op.PARAMETER:
        frame = user.site.frame
        owner = frame.instance.cls.definition.name if frame.instance else ""
        function = getattr(frame.node, "name", "")
        name = owner if function in ENTRY_POINTS else function
        return heuristics.NORM.fits(name, frame.names) and user is frame.parameters[0]
    if user.op in (Op.SQUARE, Op.VARIANCE, Op.MEAN):
        return queries.reaches(user, (Op.RSQRT, Op.SQRT), _STATISTICS) is not None
    return user.op is Op.NORM


def _norms_of(stream: Value) -> list[Value]:
    """Return the norms that read a stream, here or wherever it was before it came here."""
    before = [stream]
    if _same_stream(stream):
        before = list(queries.upstream_while(stream, _same_stream, 12))
    norms, seen = [], set(before)
    for value in before:
        for user in value.users or ():
            if user in seen:
                continue
            seen.add(user)
            if _is_norm(user):
                norms.append(user)
            elif user.op in ops.SAME_VALUES and user.op is not Op.RESULT and len(seen) < 60:
                before.append(user)
    return norms


def _leads_to(norms: list[Value], branches: set[Value], add: Value, stream: Value) -> bool:
    """Tell whether a norm's output goes through a layer with weights to one of the branches."""
    queue = [(norm, False) for norm in norms]
    seen = set(queue)
    for value, weighted in queue:
        if weighted and value in branches:
            return True
        for user in value.users or ():
            unknown_layer = user.op is Op.CALL and not heuristics.NORM.fits_callee(user)
            state = (user, weighted or user.op in _WEIGHTED or unknown_layer)
            if user not in (add, stream) and state not in seen and len(seen) < _LONGEST_BRANCH:
                seen.add(state)
                queue.append(state)
    return False


def _whole_sum(add: Value) -> Value:
    """Return the outermost add of `stream + attention + feed_forward`."""
    for user in add.users or ():
        if user.op is Op.ADD and add.node in user.nodes and user.dtype is Dtype.HALF:
            return _whole_sum(user)
    return add


def _is_limited(total: Value) -> bool:
    """Tell whether the sum is clamped, here or in a caller, or is replaced by its own norm."""
    later = queries.downstream(total, ops.SAME_VALUES | {Op.ADD})
    if any(
        each.op in _LIMITING and each.dtype is not Dtype.BOOL for each in later
    ):  # `isinf` limits nothing
        return True
    users = total.users or []
    frame = total.site.frame
    local_norms = [
        u for u in users if _is_norm(u) and (u.site.frame is frame or u.op is Op.PARAMETER)
    ]
    return bool(users) and len(local_norms) == len(users) and not total.is_output


def _clamp(rewrite: Rewrite, adds: list[Value]) -> None:
    for add in adds:
        contexts = [each for each in rewrite.graph.ops(Op.ADD) if each.node is add.node]
        # Autocast leaves a stream in float32: only its branches are narrowed.
        if all(each.site.autocast for each in contexts) or _has_float32_term(add):
            raise Unfixable
        if add.layer is not None and _may_carry_a_mask(rewrite.graph, add):
            rewrite.doubts("a clamp drops the mask that a Keras layer passes on")
        if any(_overflow_is_relied_on(rewrite, each) for each in contexts):
            rewrite.doubts("the project depends on the overflow being seen")
        if add.framework == TORCH and rewrite.is_used(uses.NESTED, add.site):
            rewrite.doubts("a nested tensor cannot be clamped")
        mask_fixes.clamp(rewrite, add, "output", "hidden", "stream")


def _overflow_is_relied_on(rewrite: Rewrite, add: Value) -> bool:
    """A loss scaler skips a step that overflows. Autocast leaves embeddings in float32."""
    if rewrite.is_used(uses.OVERFLOW_CHECKS, add.site):
        return True
    starts = queries.sources(add, ops.SAME_VALUES | {Op.ADD})
    is_kept_wide = any(each.op is Op.EMBED or each.has(Trait.WEIGHT) for each in starts)
    has_scaler = add.framework == TORCH and rewrite.is_used(uses.LOSS_SCALER, add.site)
    return has_scaler and not is_kept_wide


def _has_float32_term(add: Value) -> bool:
    is_promoted = add.framework.promotes and not isinstance(add.node, ast.AugAssign)
    return is_promoted and any(
        term.dtype is Dtype.WIDE and not term.has(Trait.WEAK) for term in add.inputs
    )


def _may_carry_a_mask(graph: Graph, add: Value) -> bool:
    mentions_masks = graph.module.spells("mask_zero", "Masking", "compute_mask")
    return mentions_masks or not add.has(Trait.SYMBOLIC)
