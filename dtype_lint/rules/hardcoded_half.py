"""A literal half type meets weights that may have another dtype.

## Why

`.half()` or `dtype=torch.bfloat16` inside a model fits one way of running it. In the other half
type, and in float32, the next layer raises. So a model that was written for bfloat16 has no
float16 fallback for older GPUs.

Quiet on: projects that use that one type throughout, casts under a test of the dtype or under
autocast, and layers that are made in that type.

## Example

```diff
 padded = nn.utils.rnn.pad_sequence(sequences, batch_first=True)
-return self.decode(padded, dtype=torch.bfloat16)
+return self.decode(
+    padded, dtype=torch.float16 if self.synth.weight.dtype == torch.float16 else torch.bfloat16
+)
```

## Fix

The dtype is taken from the weights that it meets. Where float32 works as it is, only the other
half type changes. Unsafe, because the weights may be quantized or wrapped.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, paths, queries
from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.values import Dtype, Evidence, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Mixing
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.training import Act
from dtype_lint.model.halves import BFLOAT16, BOTH, FLOAT16, Halves
from dtype_lint.model.intents import Like, MakeLike
from dtype_lint.rules.support import likes, part_clashes
from dtype_lint.rules.support.hazard import Hazard, Rule, half_names, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite

RULE = Rule("MXP107", "warning", "A literal half type meets weights of another dtype")

_LITERALS = {"half": FLOAT16, "float16": FLOAT16, "bfloat16": BFLOAT16}
_CARRYING = ops.ALIASES | ops.ARITHMETIC | {Op.MOVE, Op.CONCAT, Op.ELEMENTWISE, Op.SELECT}


def check(graph: Graph) -> Iterator[Hazard]:
    yield from part_clashes.of_other_half(graph)
    for made in graph.half_ops(Op.CAST, Op.FILLED, Op.CONVERT, Op.RANDOM, Op.INDICATOR):
        site = made.site
        if made.halves == BOTH or site.halves != BOTH or not site.frame.is_in_layer():
            continue
        is_cast_back = made.op is Op.CAST and made.inputs and made.inputs[0].has(Trait.UPCAST)
        literal = _literal(made)
        if literal is None or is_cast_back or _is_chosen_throughout(graph, made.halves):
            continue
        meeting = next(filter(_refuses, queries.downstream(made, _CARRYING)), None)
        if meeting is None:
            continue
        missed = BOTH - made.halves
        kept = made.halves if _is_promoted(made, meeting) else None
        message = (
            f"This is {half_names(made.halves)} whatever the model's dtype is, so in "
            f"{half_names(missed)}{'' if kept else ' or float32'} a later operation raises; use "
            "the model's own dtype"
        )
        node, where = literal
        follow = partial(_follow, node=node, site=where, meeting=meeting, kept=kept)
        fix = Attempt(graph, "Use the model's dtype", follow)
        ends = (related(meeting, "meets the model's dtype here"), related(made, "is used here"))
        is_sure = meeting.site.frame.evidence > Evidence.DOUBTFUL and not paths.conditions(where)
        yield Hazard(
            None,
            message,
            ends[: 1 + (where is not site)],
            fix,
            missed,
            node,
            None if is_sure else "note",
        )


def _halves_of(node: ast.AST) -> Halves | None:
    if isinstance(node, ast.Call):
        return None if node.args else _LITERALS.get(heuristics.callee_name(node))
    word = node.value if isinstance(node, ast.Constant) else getattr(node, "attr", "")
    return _LITERALS.get(word) if isinstance(word, str) else None


def _literal(made: Value) -> tuple[ast.AST, Site] | None:
    """Find the half type where it is written: here, or in the call that passes it in."""
    written = made.dtype_node or made.node
    if _halves_of(written):
        return written, made.site
    caller = made.site.frame.caller
    if isinstance(written, ast.Name) and caller and caller.is_local:
        for call in (n for n in ast.walk(caller.statement) if isinstance(n, ast.Call)):
            for given in (*call.args, *(each.value for each in call.keywords)):
                if not isinstance(given, ast.Call) and _halves_of(given) == made.halves:
                    return given, caller
    return None


def _is_chosen_throughout(graph: Graph, halves: Halves) -> bool:
    casts = (getattr(event.subject, "cast", None) for event in graph.events(Act.CAST_MODEL))
    return any(cast and cast.dtype.possible == halves for cast in casts)


def _refuses(op: Value) -> bool:
    if op.api is None or op.site.autocast:
        return False
    if op.layer is not None:
        is_told = "dtype" in op.layer.options.keywords or op.layer.options.starred
        return op.api.mixing is Mixing.REFUSES and not is_told
    is_strict = op.api.mixing is not Mixing.PROMOTES or (
        not op.api.framework
        and (op.framework.has_policy or (op.op is Op.MATMUL and op.framework == TORCH))
    )
    return is_strict and _meets_the_model(op)


def _meets_the_model(op: Value) -> bool:
    return any(
        each.dtype is Dtype.HALF and each.halves == BOTH and each.evidence >= Evidence.EXPECTED
        for each in queries.operands(op)
    )


def _is_promoted(made: Value, meeting: Value) -> bool:
    """Tell whether float32 works, because arithmetic on the way widens the literal type."""
    earlier = {v for each in queries.operands(meeting) for v in queries.upstream(each, _CARRYING)}
    between = earlier.intersection(queries.downstream(made, _CARRYING))
    return any(each.op in ops.ARITHMETIC and _meets_the_model(each) for each in between)


def _follow(
    rewrite: Rewrite, node: ast.AST, site: Site, meeting: Value, kept: Halves | None
) -> None:
    rewrite.doubts("the weights may be quantized or wrapped")
    is_own = meeting.site.frame.instance is site.frame.instance
    like = (likes.of_layer(rewrite, meeting) if is_own else None) or likes.guessed(rewrite, site)
    if kept:  # Float32 works as it is, and must keep its rounding.
        [literal], [other] = (
            [rewrite.library_name(f"{meeting.framework.namespace}.{e.value}", site) for e in halves]
            for halves in (kept, BOTH - kept)
        )
        dtype = like.text + ".dtype" * (not like.is_dtype)
        like = Like(f"{other} if {dtype} == {other} else {literal}", is_dtype=True)
    if isinstance(node, ast.Call):
        intent = MakeLike(rewrite.method_of(node, site), meeting.framework, like, "method")
    else:
        intent = MakeLike(rewrite.editable(node, site), meeting.framework, like, "dtype")
    rewrite.intend(intent, site)
