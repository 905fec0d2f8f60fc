"""A residual stream that is never normalised, and never clamped, can outgrow float16.

## Why

In a pre-norm block only the branch is normalised, so the stream grows with depth. With some
checkpoints it passes 65504, the add gives `inf`, and the next norm gives NaN. Whether it does
depends on the weights: `dtype-lint verify` can tell. There is one finding for each block.

Quiet on: post-norm and batch-norm blocks, float32 streams, and a clamp in the block or in a caller
in the same file.

## Example

```diff
 def forward(self, hidden_states):
     update = self.down(torch.relu(self.up(self.norm(hidden_states))))
-    hidden_states = hidden_states + self.dropout(update)
+    hidden_states = _clamp_float16(hidden_states + self.dropout(update))
     return hidden_states
```

## Fix

Safe. Each of the block's adds is clamped when it is float16, with no host synchronisation and no
cost in other dtypes. A clamp buys finite answers, not right ones: `dtype-lint repair` looks for a
patch that is also accurate.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import queries
from dtype_lint.analysis.assumptions import words
from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.objects import Layer
from dtype_lint.analysis.values import BOOL, DOUBTFUL, HALF, SCALAR, STORED, SYMBOLIC, Value
from dtype_lint.edits import Define, InsertAfter
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import FLOAT16, JAX, KERAS, TF, TORCH
from dtype_lint.rules.support.hazard import Hazard, half_ops, related
from dtype_lint.rules.support.rewrite import (
    Rewrite,
    Unfixable,
    attempt,
    span,
    top_level_line,
)

_NORM_WORDS = frozenset({"norm", "ln", "layernorm", "rmsnorm", "normalization", "groupnorm"})
_WEIGHTED = frozenset({ops.DENSE, ops.MATMUL, ops.ATTENTION})
_LIMITING = (ops.CLAMP, ops.MINIMUM, ops.NAN_CHECK)
_STATISTICS = ops.SAME_VALUES | {ops.MEAN, ops.SUM, ops.SQUARE, ops.ADD, ops.SUBTRACT, ops.VARIANCE}
_LONGEST_BRANCH = 500


def check(flow: Flow) -> Iterator[Hazard]:
    blocks: dict[ast.AST, dict[ast.AST, Value]] = defaultdict(dict)
    clamped: set[ast.AST] = set()
    for add in half_ops(flow, ops.ADD):
        if add.halves & FLOAT16 and add.evidence != DOUBTFUL and _is_pre_norm_residual(add):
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
            "float16 and the next norm gives NaN; clamp the sum, or keep the stream in float32"
        )
        ends = tuple(related(add, "is added to here too") for add in adds[1:])
        fix = attempt(flow, "Clamp the sum in float16", partial(_clamp, adds=adds))
        yield Hazard(adds[0].node, "warning", message, FLOAT16, ends, fix)


def _is_pre_norm_residual(add: Value) -> bool:
    terms = [term for term in add.inputs if term.site is not None and term.dtype != SCALAR]
    if len(terms) < 2 or any(term.facts & STORED for term in terms):
        return False
    for stream in terms:
        norms = _norms_of(stream) if stream.dtype == HALF else []
        if norms and _leads_to(norms, {term for term in terms if term is not stream}, add):
            return True
    return False


def _same_stream(value: Value) -> bool:
    if value.op == ops.MULTIPLY:
        return queries.scalar_operand(value) is not None
    return value.op in ops.SAME_VALUES


def _names_norm(parts: tuple[str, ...]) -> bool:
    return not _NORM_WORDS.isdisjoint(parts) and "batch" not in parts


def _is_norm(user: Value) -> bool:
    if user.op == ops.CALL:
        return _names_norm(queries.callee_words(user))
    if user.op == ops.PARAMETER:
        frame = user.site.frame
        owner = frame.instance.cls.definition.name if frame.instance else ""
        function = getattr(frame.node, "name", "")
        entry = function in ("forward", "call", "__call__")
        return _names_norm(words(owner if entry else function)) and user is frame.parameters[0]
    if user.op in (ops.SQUARE, ops.VARIANCE, ops.MEAN):
        return queries.reaches(user, (ops.RSQRT, ops.SQRT), _STATISTICS) is not None
    return user.op == ops.NORM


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
            elif user.op in ops.SAME_VALUES and user.op != ops.RESULT and len(seen) < 60:
                before.append(user)
    return norms


def _leads_to(norms: list[Value], branches: set[Value], add: Value) -> bool:
    """Tell whether a norm's output goes through a layer with weights to one of the branches."""
    queue = [(norm, False) for norm in norms]
    seen = set(queue)
    for value, weighted in queue:
        if weighted and value in branches:
            return True
        for user in value.users or ():
            unknown_layer = user.op == ops.CALL and not _names_norm(queries.callee_words(user))
            state = (user, weighted or user.op in _WEIGHTED or unknown_layer)
            if user is not add and state not in seen and len(seen) < _LONGEST_BRANCH:
                seen.add(state)
                queue.append(state)
    return False


def _whole_sum(add: Value) -> Value:
    """Return the outermost add of `stream + attention + feed_forward`."""
    for user in add.users or ():
        if user.op == ops.ADD and add.node in user.nodes and user.dtype == HALF:
            return _whole_sum(user)
    return add


def _is_limited(total: Value) -> bool:
    """Tell whether the sum is clamped, here or in a caller, or is replaced by its own norm."""
    later = queries.downstream(total, ops.SAME_VALUES | {ops.ADD})
    if any(each.op in _LIMITING and each.dtype != BOOL for each in later):  # `isinf` limits nothing
        return True
    users = total.users or []
    frame = total.site.frame
    local_norms = [
        u for u in users if _is_norm(u) and (u.site.frame is frame or u.op == ops.PARAMETER)
    ]
    return bool(users) and len(local_norms) == len(users) and total not in frame.flow.outputs


def _clamp(rewrite: Rewrite, adds: list[Value]) -> None:
    for add in adds:
        helper = _helper(rewrite, add)
        if not isinstance(add.node, ast.AugAssign):
            rewrite.wrap(add.node, add.site, f"{helper}(", ")")
        elif isinstance(add.node.target, ast.Name):
            name = add.node.target.id
            rewrite.add(InsertAfter(span(add.node), f"{name} = {helper}({name})"))
        else:
            raise Unfixable


def _helper(rewrite: Rewrite, add: Value) -> str:
    """Define the file's clamping function, once, and return its name."""
    flow = rewrite.flow
    name, test, clamp = _spelling(rewrite, add)
    if len(flow.module.frameworks) > 1:
        name += f"_{add.framework}"
    if name in flow.module.bindings:
        if not isinstance(flow.module.bindings[name][-1].statement, ast.FunctionDef):
            raise Unfixable
        return name
    text = (
        f"def {name}(x):\n"
        '    """Keep a float16 residual sum finite. Other dtypes pass through."""\n'
        f"    return {clamp} if {test} else x\n\n\n"
    )
    rewrite.add(Define(top_level_line(flow, add.site), text))
    return name


def _spelling(rewrite: Rewrite, add: Value) -> tuple[str, str, str]:
    def spell(package: str, member: str) -> str:
        return rewrite.spell(package, member, add.site, top_level=True)

    name, bounds, framework = "_clamp_float16", "-65504.0, 65504.0", add.framework
    if framework == TORCH:
        return name, f"x.dtype == {spell('torch', 'float16')}", f"x.clamp({bounds})"
    if framework == JAX:
        return name, f"x.dtype == {spell('jax.numpy', 'float16')}", f"x.clip({bounds})"
    if framework not in (TF, KERAS):
        raise Unfixable
    imported = {dotted.partition(".")[0] for dotted in rewrite.flow.module.imported_names}
    wired = add.facts & SYMBOLIC or (
        isinstance(add.data, Layer) and add.site.frame.instance is None
    )
    if "keras" in imported and (wired or framework == KERAS):
        test = f'{spell("keras", "backend.standardize_dtype")}(x.dtype) == "float16"'
        return name + "_ops" * (framework == TF), test, f"{spell('keras', 'ops.clip')}(x, {bounds})"
    clip = spell("tensorflow", "clip_by_value")
    if wired and "tf_keras" not in imported:
        # Keras 3 takes no TensorFlow op on a symbolic tensor, and Keras 2 has no `keras.ops`.
        layer = f"{spell('tensorflow', 'keras.layers.Activation')}(lambda t: {clip}(t, {bounds}))"
        return name + "_layer", 'x.dtype == "float16"', f"{layer}(x)"
    return name, f"x.dtype == {spell('tensorflow', 'float16')}", f"{clip}(x, {bounds})"
