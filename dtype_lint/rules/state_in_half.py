"""A moving average, a running sum or a metric is kept in half precision.

## Why

bfloat16 drops whatever is below 1/256 of the value that it is added to, and float16 below 1/2048.
An average with a decay of 0.999 never moves, and a total stops growing after a few hundred batches.

Quiet on: float32 copies, and totals of `.item()`. An average in a layer's own buffer is a note,
because it is half precision only if the model is cast for training.

## Example

```diff
 self.module = copy.deepcopy(model).requires_grad_(False)
-self.module.to(args.device, dtype=args.weight_dtype)
+self.module.to(args.device, dtype=torch.float32)
```

## Fix

The state is made in float32. Unsafe, because whatever reads it then gets float32.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import paths, queries
from dtype_lint.analysis.domain.values import Dtype, Evidence, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import Role
from dtype_lint.model.findings import Level
from dtype_lint.rules.support import model_casts, regions
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite

RULE = Rule("MXP504", "warning", "Running state is kept in half precision")

_SUMMARIES = (Op.LOSS, Op.MEAN, Op.SUM, Op.LOG_SOFTMAX, Op.BCE)
_SCALINGS = ops.SAME_VALUES | {Op.MULTIPLY, Op.DIVIDE, Op.NEGATE}
_SLOW_DECAY = 0.99


def check(graph: Graph) -> Iterator[Hazard]:
    for update in graph.half_ops(Op.ADD, Op.SUBTRACT, Op.ELEMENTWISE):
        if state := _averaged(update):
            yield from _average(graph, update, state)
    for total in graph.accumulations:
        if total.site.is_local and not total.site.frame.is_in_layer():
            yield from _running_sum(graph, total)


def _is_complement(node: ast.AST) -> bool:
    """Recognise `1 - decay`, where the decay may be slow."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)):
        return False
    decay = getattr(node.right, "value", None)
    is_fast = isinstance(decay, int | float) and decay < _SLOW_DECAY
    return getattr(node.left, "value", None) == 1 and not is_fast


def _averaged(update: Value) -> Value | None:
    """Return the state of `decay * state + (1 - decay) * new`, however that is spelt."""
    name = update.api.name.rpartition(".")[2] if update.api else ""
    if name in ("lerp", "lerp_"):
        return update.input(Role.INPUT)
    if update.op is Op.ELEMENTWISE or len(update.inputs) != 2:
        return None
    first, change = update.inputs
    gaps = queries.operands(change) if change.op is Op.MULTIPLY else []
    if any(gap.op is Op.SUBTRACT and first in gap.inputs for gap in gaps):  # `s -= r * (s - x)`
        is_fast = any((each.const or 0) > 1 - _SLOW_DECAY for each in gaps)
        return first if _is_state(first) and not is_fast else None
    for term in update.inputs:
        factors = queries.operands(term) if term.op is Op.MULTIPLY else []
        states = [each for each in factors if each.dtype is Dtype.HALF and _is_state(each)]
        decays = [each for each in factors if each not in states]
        if len(states) != 1 or not decays or any(map(_is_complement, term.nodes)):
            continue
        if decays[0].const is not None:
            is_average = _SLOW_DECAY <= decays[0].const < 1
        else:
            is_average = any(map(_is_complement, ast.walk(update.node)))
        if is_average:
            return states[0]
    return None


def _is_state(value: Value) -> bool:
    return value.has(Trait.WEIGHT) or _source(value) is not None


def _source(state: Value) -> Value | None:
    """Return where the code itself makes something half precision that outlives a call."""
    if cast := model_casts.cast_behind(state):
        return cast
    made = queries.sources(state, ops.MOVES)[0]
    is_kept = made.site is not None and made.site.frame.constructing and not made.has(Trait.WEIGHT)
    return (
        made if is_kept and made.op in (Op.FILLED, Op.CAST) and made.dtype is Dtype.HALF else None
    )


def _average(graph: Graph, update: Value, state: Value) -> Iterator[Hazard]:
    source = _source(state)
    is_stored = (update.api and update.api.in_place) or _is_stored(update, state)
    if source is None and not (is_stored and queries.sources(state)[0].site and _is_weight(state)):
        return
    message = (
        "This moving average is kept in half precision, where each update rounds away; keep it in "
        "float32"
    )
    level: Level | None = None if source or update.framework.has_policy else "note"
    ends = (related(source, "it is made half precision here"),) if source else ()
    fix = (
        Attempt(graph, "Keep it in float32", partial(model_casts.widen_state, made=source))
        if source
        else None
    )
    evidence = max(update.evidence, Evidence.ASSUMED)
    yield Hazard(update, message, ends, fix, at_most=level, evidence=evidence)


def _is_weight(state: Value) -> bool:
    return any(each.has(Trait.WEIGHT) for each in queries.upstream(state, ops.MOVES))


def _is_stored(update: Value, state: Value) -> bool:
    targets = getattr(update.site.statement, "targets", ())
    is_assigned = any(isinstance(each, ast.Attribute) for each in targets)
    return is_assigned or any(user.op is Op.WRITE for user in update.users or ())


def _running_sum(graph: Graph, total: Value) -> Iterator[Hazard]:
    statement, loops = total.site.statement, paths.loops(total.site)
    target = getattr(statement, "target", None) or getattr(statement, "targets", [None])[0]
    own = [i for i, n in enumerate(total.nodes) if target and ast.unparse(n) == ast.unparse(target)]
    if len(total.inputs) != 2 or not own or not loops or _is_short(loops[-1]):
        return
    start, added = total.inputs[own[0]], total.operand(1 - own[0])
    is_guessed = added.value.evidence <= Evidence.GUESSED and total.evidence < Evidence.ESTABLISHED
    if is_guessed and not (total.api and total.api.in_place):
        return  # One float32 term would widen it.
    made = next((e for e in queries.sources(start, ops.MOVES) if e.const == 0 and e.api), None)
    is_one_number = made is not None and made.dtype is Dtype.HALF and made.has(Trait.WEAK)
    if not (is_one_number or _summarises_a_model(added.value)):
        return
    message = (
        "This total is kept in half precision, so it stops growing after a few hundred terms in "
        "bfloat16; add up in float32, or add `.item()`"
    )

    def widen(rewrite: Rewrite) -> None:
        if made is not None and made.dtype is Dtype.HALF:
            model_casts.widen_state(rewrite, made)
        elif start.const == 0 and total.framework.promotes:
            rewrite.doubts("whatever reads it then gets float32")
            regions.upcast(rewrite, [added], total.framework, total.halves)

    ends = (related(made, "it starts here"),) if made else ()
    yield Hazard(total, message, ends, Attempt(graph, "Add up in float32", widen))


def _summarises_a_model(term: Value) -> bool:
    is_summary = any(each.op in _SUMMARIES for each in queries.sources(term, _SCALINGS))
    earlier = queries.upstream_while(term, lambda value: True, 40)
    return is_summary and any(each.op is Op.CALL or each.layer for each in earlier)


def _is_short(loop: ast.For | ast.While) -> bool:
    """A loop that is written out, or counts to a small number, has few terms."""
    over = getattr(loop, "iter", None)
    bounds = [getattr(each, "value", None) for each in getattr(over, "args", ())]
    is_counted = bool(bounds) and all(isinstance(each, int) and each < 64 for each in bounds)
    return is_counted or isinstance(over, ast.Tuple | ast.List)
