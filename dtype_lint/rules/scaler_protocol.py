"""The steps of loss scaling are out of order, or one of them is missing.

## Why

Scaled gradients are tens of thousands of times too large until they are unscaled. Clipping them
first makes the step that much too small, and a plain `optimizer.step()` that much too large. A
scaler that is never updated raises at its second step, as does one that unscales twice. One that
is made anew for each batch never finds its scale. In Keras 2, `get_scaled_loss` and
`get_unscaled_gradients` must come as a pair.

accelerate, Fabric and Lightning scale the loss for you. Their gradients stay scaled until their own
clip or their step, and in Lightning's `on_after_backward`.

Quiet on: unscaling in a helper, code that reads the scale, and a disabled scaler.

## Example

```diff
 scaler.scale(loss).backward()
 if args.max_norm is not None:
+    scaler.unscale_(optimizer)
     nn.utils.clip_grad_norm_(model.parameters(), args.max_norm)
 scaler.step(optimizer)
```

## Fix

The missing step is added. Unsafe, because the model then trains differently.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import paths
from dtype_lint.analysis.domain.events import Event, Trace
from dtype_lint.analysis.domain.objects import Scaler
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.training import Act
from dtype_lint.model.edits import InsertAfter, InsertBefore
from dtype_lint.model.findings import Level, Related
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support import traces, trainer_steps
from dtype_lint.rules.support.hazard import Hazard, Rule
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable, Way, span

RULE = Rule("MXP501", "error", "The steps of loss scaling are out of order")

_UNSCALING = (Act.UNSCALE, Act.READ_SCALE, Act.HAND_OVER_SCALER)
_TRAINS_DIFFERENTLY = "the model then trains differently"


def check(graph: Graph) -> Iterator[Hazard]:
    for trace in graph.traces:
        for find in (_early_clips, _plain_steps, _scaler_steps, _unscales, _new_scalers, _pairs):
            yield from find(graph, trace)
        yield from trainer_steps.early_clips(graph, trace)
        yield from trainer_steps.repeated_clips(graph, trace)


def _hazard(
    graph: Graph,
    event: Event,
    message: str,
    ends: tuple[Related, ...],
    summary: str = "",
    way: Way | None = None,
    level: Level | None = None,
) -> Hazard:
    fix = Attempt(graph, summary, way) if way else None
    return Hazard(None, message, ends, fix, at=event.node, at_most=level, mode=Mode.AUTOCAST)


def _still_scaled(before: Trace) -> Event | None:
    """Return the backward pass whose gradients carry the scale at this point."""
    passes = traces.of_kind(before, Act.BACKWARD, Act.GRADIENT)
    scaled = next((each for each in reversed(passes) if traces.is_scaled(each)), None)
    if scaled is None:
        return None
    return None if traces.of_kind(before[before.index(scaled) :], *_UNSCALING) else scaled


def _early_clips(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    for before, clip, after in traces.each(trace, Act.CLIP):
        backward = _still_scaled(traces.since_last(before, Act.SCALER_STEP))
        later = traces.of_kind(after, Act.SCALER_STEP, Act.UNSCALE, Act.APPLY_GRADIENTS)
        if backward is None or not later:
            continue
        message = (
            "These gradients still carry the loss scale, so clipping them makes the step "
            "thousands of times too small; unscale them first"
        )
        is_missing = later[0].act is Act.SCALER_STEP
        way = partial(_unscale_before, clip=clip, step=later[0]) if is_missing else None
        ends = (traces.here(backward, "they are scaled here"),)
        yield _hazard(graph, clip, message, ends, "Unscale before clipping", way)


def _unscale_before(rewrite: Rewrite, clip: Event, step: Event) -> None:
    rewrite.doubts(_TRAINS_DIFFERENTLY)
    names = (traces.receiver(step), next(iter(step.arguments.nodes), None))
    scaler, optimizer = (traces.spelt(each, step.site, clip.site) for each in names)
    earlier = next(e for e in rewrite.graph.events(Act.CLIP) if e.site.frame is clip.site.frame)
    if earlier.node is not clip.node or not _run_together(clip, step):
        raise Unfixable  # It would unscale twice for one step.
    rewrite.add(InsertBefore(span(traces.own_statement(clip)), f"{scaler}.unscale_({optimizer})"))


def _run_together(first: Event, second: Event) -> bool:
    """Tell whether the second follows each time that the first runs."""
    return paths.conditions(second.site).items() <= paths.conditions(first.site).items()


def _plain_steps(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    stepped = {ast.dump(n) for e in graph.events(Act.SCALER_STEP) for n in e.arguments.nodes[:1]}
    for before, step, after in traces.each(trace, Act.STEP):
        before = traces.since_last(before, Act.STEP, Act.SCALER_STEP)
        backward, optimizer = _still_scaled(before), traces.receiver(step)
        has_a_plain_path = not all(map(traces.is_scaled, traces.of_kind(before, Act.BACKWARD)))
        if (
            backward is None
            or optimizer is None
            or has_a_plain_path
            or ast.dump(optimizer) in stepped
        ):
            continue
        message = (
            "The gradients still carry the loss scale, so this step is thousands of times too "
            "large; call `scaler.step(optimizer)` and `scaler.update()`"
        )
        scales = traces.of_kind(before, Act.SCALE)
        is_updated = bool(traces.of_kind(after, Act.UPDATE_SCALE))
        way = (
            partial(_step_by_scaler, step=step, scale=scales[-1], is_updated=is_updated)
            if scales
            else None
        )
        ends = (traces.here(backward, "they are scaled here"),)
        yield _hazard(graph, step, message, ends, "Step through the scaler", way)


def _step_by_scaler(rewrite: Rewrite, step: Event, scale: Event, is_updated: bool) -> None:
    rewrite.doubts(_TRAINS_DIFFERENTLY)
    if step.arguments.values or step.arguments.keywords:
        raise Unfixable  # A scaler takes no closure.
    scaler = traces.spelt(traces.receiver(scale), scale.site, step.site)
    optimizer = traces.spelt(traces.receiver(step), step.site, step.site)
    rewrite.replace(step.node, step.site, f"{scaler}.step({optimizer})")
    if not is_updated:
        rewrite.add(InsertAfter(span(traces.own_statement(step)), f"{scaler}.update()"))


def _scaler_steps(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    is_updated = any(graph.events(Act.UPDATE_SCALE, Act.HAND_OVER_SCALER))
    steps = list(traces.each(trace, Act.SCALER_STEP))
    for before, step, _ in steps:
        passes = traces.of_kind(before, Act.BACKWARD)
        if passes and not traces.of_kind(before, Act.SCALE, *_UNSCALING[1:]):
            message = (
                "The loss was never scaled, so a scaler that is enabled raises here; call "
                "`scaler.scale(loss).backward()`"
            )
            ends = (traces.here(passes[-1], "the backward pass"),)
            way = partial(_scale_loss, backward=passes[-1], step=step)
            yield _hazard(graph, step, message, ends, "Scale the loss", way)
        elif not is_updated and step is steps[-1][1]:
            message = "The scaler is never updated, so its second step raises; call `update()` next"
            level: Level | None = None if isinstance(step.subject, Scaler) else "warning"
            way = partial(_update_after, step=step)
            yield _hazard(graph, step, message, (), "Update the scaler", way, level)


def _scale_loss(rewrite: Rewrite, backward: Event, step: Event) -> None:
    rewrite.doubts(_TRAINS_DIFFERENTLY)
    scaler, loss = (
        traces.spelt(traces.receiver(step), step.site, backward.site),
        traces.receiver(backward),
    )
    if loss is None or backward.arguments.values:
        raise Unfixable
    rewrite.around(loss, backward.site, f"{scaler}.scale(", ")")


def _update_after(rewrite: Rewrite, step: Event) -> None:
    rewrite.doubts("a caller may update it too")
    scaler = traces.spelt(traces.receiver(step), step.site, step.site)
    rewrite.add(InsertAfter(span(traces.own_statement(step)), f"{scaler}.update()"))


def _unscales(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    for before, unscale, after in traces.each(trace, Act.UNSCALE):
        passes = traces.of_kind(before, Act.BACKWARD)
        steps = traces.of_kind(after, Act.SCALER_STEP)
        if not (passes and steps and unscale.site.frame is steps[0].site.frame):
            continue
        given = [ast.dump(node) for node in unscale.arguments.nodes]
        is_repeated = any(
            each.node is not unscale.node and list(map(ast.dump, each.arguments.nodes)) == given
            for each in traces.of_kind(traces.since_last(before, Act.UPDATE_SCALE), Act.UNSCALE)
            if _run_together(unscale, each)
        )
        is_periodic = any(
            "Mod()" in test
            for test in paths.conditions(steps[0].site).keys()
            - paths.conditions(unscale.site).keys()
        )
        if is_repeated or is_periodic:
            message = (
                "This unscales twice for one step, which raises; unscale once, after the last "
                "backward pass of the step"
            )
            yield _hazard(graph, unscale, message, (traces.here(steps[0], "the step"),))


def _new_scalers(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    for _, made, after in traces.each(trace, Act.MAKE_SCALER):
        steps = [e for e in traces.of_kind(after, Act.SCALER_STEP) if e.subject is made.subject]
        loops = paths.loops(made.site)
        if steps and loops and loops == paths.loops(steps[0].site):
            message = (
                "A scaler that is made for each batch never lowers its scale, so a step that "
                "overflows is skipped every time; make it once, before the loop"
            )
            ends = (traces.here(steps[0], "its only step"),)
            yield _hazard(graph, made, message, ends, level="warning")


def _pairs(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    for before, apply, _ in traces.each(trace, Act.APPLY_GRADIENTS):
        before = traces.since_last(before, Act.APPLY_GRADIENTS)
        gradients, scales = (traces.of_kind(trace, act) for act in (Act.GRADIENT, Act.SCALE))
        gradient = next(reversed(traces.of_kind(before, Act.GRADIENT)), None)
        unscales = traces.of_kind(before, Act.UNSCALE)
        if gradient is None:
            continue
        if scales and traces.is_scaled(gradient) and not traces.of_kind(trace, Act.UNSCALE):
            message = (
                "The gradients are never unscaled, so each step is 32,768 times too large; pass "
                "them through `get_unscaled_gradients`"
            )
            ends = (traces.here(scales[0], "the loss is scaled here"),)
            way = partial(_unscale_gradients, gradient=gradient, scale=scales[0])
            yield _hazard(graph, apply, message, ends, "Unscale the gradients", way)
        elif unscales and not any(map(traces.is_scaled, gradients)):
            message = (
                "These gradients are of a loss that is not scaled, so unscaling makes each step "
                "32,768 times too small; take them of `get_scaled_loss(loss)`"
            )
            yield _hazard(graph, unscales[0], message, (traces.here(gradient, "the gradients"),))


def _unscale_gradients(rewrite: Rewrite, gradient: Event, scale: Event) -> None:
    """Under the same test as the scaling, since another optimizer has no such method."""
    rewrite.doubts(_TRAINS_DIFFERENTLY)
    optimizer = traces.spelt(traces.receiver(scale), scale.site, gradient.site)
    statement = traces.own_statement(gradient)
    name = getattr(getattr(statement, "targets", [None])[0], "id", None)
    if name is None:
        raise Unfixable
    line = f"{name} = {optimizer}.get_unscaled_gradients({name})"
    if paths.conditions(scale.site) != paths.conditions(gradient.site):
        line = f'if hasattr({optimizer}, "get_unscaled_gradients"):\n\t{line}'
    rewrite.add(InsertAfter(span(statement), line))
