"""A float16 backward pass has no loss scale.

## Why

float16 has nothing below 6e-8, and the gradient of a mean over many elements is smaller than that.
It becomes zero, and the model learns slowly or not at all. Keras 3 wraps the optimizer of a
`mixed_float16` model in one that always divides by the scale, so a `train_step` that does not call
`scale_loss` takes steps that are 32,768 times too small.

Quiet on: bfloat16, and Trainer, accelerate, Lightning, DeepSpeed and Keras's own `train_step`,
which scale for you.

## Example

```diff
+scaler = torch.amp.GradScaler(
+    args.device, enabled=args.amp is not None and amp_dtype == torch.float16
+)
 for step, (latents, patches) in enumerate(batches, 1):
-    loss.backward()
+    scaler.scale(loss).backward()
     if step % args.accumulate == 0:
-        optimizer.step()
+        scaler.step(optimizer)
+        scaler.update()
```

## Fix

A scaler is added to a torch loop, and `scale_loss` to a Keras 3 step. Unsafe, because the model
then trains differently. In JAX, use Flax's `DynamicScale`.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, paths
from dtype_lint.analysis.domain.events import Event, Trace
from dtype_lint.analysis.domain.values import Evidence
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.arrays import JAX
from dtype_lint.frameworks.training import Act
from dtype_lint.model.edits import InsertAfter, InsertBefore
from dtype_lint.model.findings import Level
from dtype_lint.model.halves import FLOAT16, Half
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support import naming, traces, trainer_steps
from dtype_lint.rules.support.hazard import Hazard, Rule, place
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable, span

RULE = Rule("MXP502", "warning", "A float16 backward pass has no loss scale", Mode.AUTOCAST)

_SCALING = (Act.SCALE, Act.SCALE_FOR_OPTIMIZER, Act.SCALER_STEP, Act.HAND_OVER_SCALER, Act.UNSCALE)
_UNDERFLOWS = "With no loss scale, small float16 gradients become zero"


def check(graph: Graph) -> Iterator[Hazard]:
    for trace in graph.traces:
        if not traces.of_kind(trace, *_SCALING):
            yield from _backward_passes(graph, trace)
            yield from _gradients(graph, trace)
            yield from _past_a_trainer(graph, trace)


def _is_scaled_by_hand(loss: ast.AST | None) -> bool:
    names = (heuristics.spelt_name(each) for each in ast.walk(loss)) if loss else ()
    return any(word.startswith("scale") for name in names for word in heuristics.words(name))


def _backward_passes(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    for before, backward, after in traces.each(trace, Act.BACKWARD):
        before = traces.since_last(before, Act.STEP)
        regions = [e.region for e in traces.of_kind(before, Act.ENTER_AUTOCAST) if e.region]
        region = next((each for each in regions if each.named & FLOAT16), None)
        steps = traces.of_kind(after, Act.STEP)
        if region is None or not steps or _is_scaled_by_hand(backward.node):
            continue
        add = partial(_add_scaler, backward=backward, autocast=region.call, trace=trace)
        is_here = region.site.frame is backward.site.frame
        yield Hazard(
            None,
            f"{_UNDERFLOWS}; use a `GradScaler`, or bfloat16",
            (place(region.call, region.site, "float16 is switched on here"),),
            Attempt(graph, "Add a scaler", add) if is_here else None,
            only=FLOAT16,
            at=backward.node,
        )


def _past_a_trainer(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    prepared = next(filter(trainer_steps.may_scale, graph.events(Act.PREPARE)), None)
    for _, backward, after in traces.each(trace, Act.BACKWARD) if prepared else ():
        steps = traces.of_kind(after, Act.STEP)
        is_left_to_it = graph.module.spells("accelerator.backward", "fabric.backward")
        if prepared and steps and not (is_left_to_it or any(graph.events(Act.TRAINERS_BACKWARD))):
            library = "Fabric" if trainer_steps.is_fabric(prepared) else "accelerate"
            message = (
                f"{library} scales the loss only in its own `backward(loss)`, so under float16 "
                "this step raises"
            )
            hand_over = partial(_hand_over, backward=backward, prepared=prepared)
            fix = Attempt(graph, f"Let {library} run it", hand_over)
            ends = (traces.here(prepared, f"{library} takes over here"),)
            yield Hazard(None, message, ends, fix, only=FLOAT16, at=backward.node)


def _hand_over(rewrite: Rewrite, backward: Event, prepared: Event) -> None:
    rewrite.doubts("accelerate also divides the loss when it accumulates")
    accelerator = traces.spelt(traces.receiver(prepared), prepared.site, backward.site)
    loss = traces.spelt(traces.receiver(backward), backward.site, backward.site)
    if backward.arguments.values or backward.arguments.keywords:
        raise Unfixable
    rewrite.replace(backward.node, backward.site, f"{accelerator}.backward({loss})")


def _add_scaler(rewrite: Rewrite, backward: Event, autocast: ast.expr, trace: Trace) -> None:
    rewrite.doubts("the model then trains differently")
    site, loss, loops = backward.site, traces.receiver(backward), paths.loops(backward.site)
    involved = traces.of_kind(trace, Act.BACKWARD, Act.STEP, Act.CLIP)
    kinds = [each.act for each in {each.node: each for each in involved}.values()]
    if loss is None or not loops or len(set(kinds)) < len(kinds) or backward.arguments.values:
        raise Unfixable
    if any(each.site.frame is not site.frame for each in involved):
        raise Unfixable
    scaler = naming.fresh(rewrite, site, ["scaler", "grad_scaler"])
    float16 = rewrite.library_name("torch.float16", site)
    options = _scaler_options(rewrite, autocast, loops[0], float16)
    made = f"{scaler} = {rewrite.library_name('torch.amp.GradScaler', site)}({options})"
    rewrite.add(InsertBefore(span(loops[0]), made))
    rewrite.around(loss, site, f"{scaler}.scale(", ")")
    step = traces.of_kind(involved, Act.STEP)[0]
    optimizer = traces.spelt(traces.receiver(step), site, site)
    for clip in traces.of_kind(involved, Act.CLIP)[:1]:
        unscale = f"{scaler}.unscale_({optimizer})"
        rewrite.add(InsertBefore(span(traces.own_statement(clip)), unscale))
    if step.arguments.values or step.arguments.keywords:
        raise Unfixable
    rewrite.replace(step.node, site, f"{scaler}.step({optimizer})")
    rewrite.add(InsertAfter(span(traces.own_statement(step)), f"{scaler}.update()"))


def _scaler_options(rewrite: Rewrite, autocast: ast.expr, loop: ast.AST, float16: str) -> str:
    """Enable the scaler just where autocast is on and is float16."""
    if not isinstance(autocast, ast.Call) or autocast.args[1:]:
        raise Unfixable
    given = {each.arg: each.value for each in autocast.keywords}
    takes_a_device = "cuda" not in ast.unparse(autocast.func) and autocast.args
    device = given.get("device_type") or (autocast.args[0] if takes_a_device else None)
    enabled = given.get("enabled") or (None if takes_a_device else next(iter(autocast.args), None))
    dtype = given.get("dtype")
    stored = {n.id for n in ast.walk(loop) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
    read = (n for part in (device, enabled, dtype) if part for n in ast.walk(part))
    if any(getattr(each, "id", "") in stored for each in read):
        raise Unfixable
    tests = []
    if enabled is not None:
        text = rewrite.source(enabled)
        tests.append(f"({text})" if isinstance(enabled, ast.BoolOp | ast.IfExp) else text)
    if dtype is not None and getattr(dtype, "attr", "") not in ("float16", "half"):
        text = rewrite.source(dtype)
        tests.append(f"{f'({text})' if isinstance(dtype, ast.IfExp) else text} == {float16}")
    options = [rewrite.source(device)] if device else []
    return ", ".join(options + [f"enabled={' and '.join(tests)}"] * bool(tests))


def _gradients(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    shown = graph.scenario.shown
    is_shown = Mode.AUTOCAST in shown and Half.FLOAT16 in shown and Half.BFLOAT16 not in shown
    is_wrapped = any(graph.events(Act.MAKE_SCALING_OPTIMIZER))
    for _, gradient, after in traces.each(trace, Act.GRADIENT):
        frame, applied = gradient.site.frame, traces.of_kind(after, Act.APPLY_GRADIENTS)
        if not applied or frame.evidence is Evidence.DOUBTFUL or _is_scaled_by_hand(gradient.node):
            continue
        level: Level | None = None if is_shown else "note"
        fix, message = None, f"{_UNDERFLOWS}; scale the loss with a `LossScaleOptimizer`"
        is_keras_3 = frame.instance is not None and frame.instance.cls.keras == 3
        if frame.framework == JAX:
            if graph.module.spells("DynamicScale", "loss_scale"):
                continue
            message = f"{_UNDERFLOWS}; use Flax's `DynamicScale`, or bfloat16"
        elif is_wrapped or (is_keras_3 and _uses_own_optimizer(applied[0])):
            level = None
            message = (
                "Under mixed_float16 the optimizer expects a scaled loss, so without one the "
                "steps are far too small or zero; scale it with the optimizer"
            )
            scale = partial(_scale_loss, gradient=gradient, apply=applied[0])
            fix = Attempt(graph, "Scale the loss", scale) if is_keras_3 else None
        ends = (traces.here(applied[0], "the gradients are applied here"),)
        if level is None or frame.framework != JAX:
            yield Hazard(None, message, ends, fix, only=FLOAT16, at=gradient.node, at_most=level)


def _uses_own_optimizer(apply: Event) -> bool:
    """`compile` wraps only the optimizer that it is given."""
    optimizer = traces.receiver(apply)
    return optimizer is not None and ast.unparse(optimizer) == "self.optimizer"


def _scale_loss(rewrite: Rewrite, gradient: Event, apply: Event) -> None:
    """The tape must record the scaling, so it goes at the end of the tape's block."""
    rewrite.doubts("the model then trains differently")
    site, loss = gradient.site, next(iter(gradient.arguments.nodes), None)
    optimizer = traces.spelt(traces.receiver(apply), apply.site, site)
    tape = traces.spelt(traces.receiver(gradient), site, site)
    blocks = [
        node
        for node in ast.walk(site.frame.node)
        if isinstance(node, ast.With) and span(node).end_line < span(gradient.node).line
        if any(getattr(item.optional_vars, "id", "") == tape for item in node.items)
    ]
    if not isinstance(loss, ast.Name) or len(blocks) != 1:
        raise Unfixable
    last = blocks[0].body[-1]
    if loss.id not in {getattr(each, "id", "") for each in ast.walk(blocks[0])} or hasattr(
        last, "body"
    ):
        raise Unfixable
    name = naming.fresh(rewrite, site, [f"scaled_{loss.id}"])
    rewrite.add(InsertAfter(span(last), f"{name} = {optimizer}.scale_loss({loss.id})"))
    rewrite.replace(loss, site, name)
