"""An optimizer updates weights that are stored in half precision.

## Why

`GradScaler` raises on float16 gradients. Adam's squared gradients and its default `eps` are both
zero in float16, so the first step divides by zero. bfloat16 has three digits, so a step of 1e-5
leaves most weights as they were. Lightning's `-true`, and a half-precision model that is given to
Trainer or TRL, have the same fault.

Quiet on: frozen weights, adapters that are added or widened after the cast, and optimizers and
trainers that keep their own float32 copy. bfloat16 with a large or unknown rate is a note.

## Example

```diff
-model.to(args.torch_dtype)
+model.to(torch.float32)
 trainable = [p for p in model.parameters() if p.requires_grad]
 optimizer = torch.optim.SGD(trainable, lr=args.lr)
```

## Fix

Where the loop runs under autocast, the weights stay float32. A Keras policy becomes the `mixed_`
one. Both are unsafe, because they take more memory. Elsewhere, cast only what is frozen.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis.domain.events import Event, Trace
from dtype_lint.analysis.domain.objects import ModelCast, Optimizer
from dtype_lint.analysis.domain.values import Text, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.training import Act
from dtype_lint.model.findings import Level
from dtype_lint.model.halves import BOTH, FLOAT16, Half, Halves
from dtype_lint.model.modes import Mode
from dtype_lint.model.setups import MASTER_COPY
from dtype_lint.rules.support import model_casts, traces, trainer_steps
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite

RULE = Rule("MXP503", "warning", "An optimizer updates half-precision weights")

_SMALLEST_FLOAT16 = 6e-8
_CURE = "keep the weights that train in float32, and compute under autocast"


def check(graph: Graph) -> Iterator[Hazard]:
    if MASTER_COPY in graph.scenario.shown:
        return
    made = (each.subject for each in graph.events(Act.MAKE_OPTIMIZER))
    rates = [rate for each in made if isinstance(each, Optimizer) and (rate := _rate(each))]
    for trace in graph.traces:
        if trainer_steps.keeps_master_copy(trace):
            continue
        yield from trainer_steps.half_weights(graph, trace, rates)
        for _, event, after in traces.each(trace, Act.MAKE_OPTIMIZER, Act.GIVE_WEIGHTS):
            given = event.arguments.keyword("params") or event.arguments.get(0)
            if weights := given and (model_casts.cast_behind(given) or _cast_later(event, after)):
                yield from _trained(graph, trace, event, weights)
    for event in graph.events(Act.SET_POLICY):
        if any(graph.events(Act.FIT, Act.APPLY_GRADIENTS)) or graph.module.spells("compile"):
            yield from _pure_policy(graph, event)


def _cast_later(optimizer: Event, after: Trace) -> Value | None:
    """Return the weights of `model`, if it is cast between `model.parameters()` and a step."""
    owners = {
        ast.unparse(node.value)
        for node in ast.walk(optimizer.node)
        if isinstance(node, ast.Attribute) and node.attr == "parameters"
    }
    for index, event in enumerate(after):
        cast, model = getattr(event.subject, "cast", None), traces.receiver(event)
        is_same = (
            event.site.frame is optimizer.site.frame and model and ast.unparse(model) in owners
        )
        is_stepped = traces.of_kind(after[index:], Act.STEP, Act.SCALER_STEP)
        if event.act is Act.CAST_MODEL and isinstance(cast, ModelCast) and is_same and is_stepped:
            return cast.weight()
    return None


def _trained(graph: Graph, trace: Trace, event: Event, weights: Value) -> Iterator[Hazard]:
    optimizer = event.arguments.keyword("tx") or event.subject
    if not isinstance(optimizer, Optimizer) or _is_widened_later(trace, event):
        return
    eps = optimizer.options.keyword("eps")
    divides = not optimizer.name.lower().endswith("sgd")
    level: Level | None = None
    halves: Halves = FLOAT16
    if weights.halves & FLOAT16 and traces.of_kind(trace, Act.SCALER_STEP, Act.MAKE_SCALER):
        problem = "`GradScaler` raises on the gradients of float16 weights"
    elif (
        weights.halves & FLOAT16
        and divides
        and (eps is None or 0 < (eps.const or 0) < _SMALLEST_FLOAT16)
    ):
        problem = "This optimizer's `eps` and squared gradients are 0 in float16, so it gives NaN"
    else:
        is_small = 0 < _rate(optimizer) <= trainer_steps.SMALL_RATE
        problem = "Small steps round away on half-precision weights, so most of them never move"
        level, halves = None if is_small else "note", BOTH
    has_autocast = weights.site.is_local and traces.of_kind(trace, Act.ENTER_AUTOCAST)
    fix = (
        Attempt(graph, "Keep the weights in float32", partial(_keep, weights=weights))
        if has_autocast
        else None
    )
    ends = (related(weights, "they are cast here"),)
    yield Hazard(
        None,
        f"{problem}; {_CURE}",
        ends,
        fix,
        halves & weights.halves,
        event.node,
        level,
        mode=Mode.CAST,
    )


def _rate(optimizer: Optimizer) -> float:
    """Return the learning rate, or 0 if it is not written out."""
    options = optimizer.options
    rate = options.keyword("lr") or options.keyword("learning_rate")
    rate = rate or options.get(int(optimizer.name.startswith("torch.")))
    return (rate and rate.const) or 0


def _is_widened_later(trace: Trace, event: Event) -> bool:
    casts = traces.of_kind(trace[trace.index(event) :], Act.CAST_MODEL)
    return any(getattr(each.subject, "cast", None) is None for each in casts)


def _keep(rewrite: Rewrite, weights: Value) -> None:
    rewrite.doubts("the weights then take twice the memory")
    model_casts.keep_float32(rewrite, weights)


def _pure_policy(graph: Graph, event: Event) -> Iterator[Hazard]:
    policy = event.arguments.get(0)
    if not (isinstance(policy, Text) and policy.text in tuple(Half) and event.site.is_local):
        return
    message = (
        f"This stores the weights in {policy.text} too, where small steps round away; use the "
        f'policy "mixed_{policy.text}"'
    )
    written = event.arguments.nodes[0]

    def use_mixed(rewrite: Rewrite) -> None:
        rewrite.doubts("the weights then take twice the memory")
        rewrite.replace(written, event.site, f'"mixed_{policy.text}"')

    is_policy = isinstance(written, ast.Constant) and "policy" in ast.unparse(event.node)
    fix = Attempt(graph, "Use the mixed policy", use_mixed) if is_policy else None
    halves = frozenset({Half(policy.text)})
    yield Hazard(None, message, (), fix, halves, event.node, mode=Mode.CAST)
