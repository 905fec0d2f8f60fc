"""The faults of a training step whose backward pass or whole loop a library runs."""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import paths
from dtype_lint.analysis.domain.events import Event, Trace
from dtype_lint.analysis.domain.objects import ModelCast, Trainer
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.training import Act
from dtype_lint.model import trainers
from dtype_lint.model.findings import Level, Related
from dtype_lint.model.halves import FLOAT16, Half
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support import traces
from dtype_lint.rules.support.hazard import Hazard, place
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable

SMALL_RATE = 1e-4  # bfloat16's spacing at a typical weight of 0.02 is 1.2e-4.
_STILL_SCALED = (
    "Under float16 these gradients still carry the loss scale, so clipping them makes the step "
    "thousands of times too small"
)


def _requests(event: Event) -> list[trainers.Request]:
    """A trainer that was made out of sight may have been told anything."""
    if isinstance(event.subject, Trainer):
        return event.subject.requests
    is_fabric = ast.unparse(traces.receiver(event) or event.node).endswith("fabric")
    return [trainers.Request(trainers.FABRIC if is_fabric else trainers.ACCELERATE)]


def may_scale(event: Event) -> bool:
    return any(each.may_scale for each in _requests(event))


def is_fabric(event: Event) -> bool:
    return _requests(event)[0].library == trainers.FABRIC


def _of_scaling(
    event: Event, by: Event | None, message: str, ends: tuple[Related, ...], fix: Attempt | None
) -> Hazard:
    is_sure = by is not None and all(each.dtype == "float16" for each in _requests(by))
    level: Level | None = None if is_sure else "warning"
    return Hazard(None, message, ends, fix, FLOAT16, event.node, level, mode=Mode.AUTOCAST)


def early_clips(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    for before, clip, _ in traces.each(trace, Act.CLIP):
        before = traces.since_last(before, Act.STEP, Act.UNSCALE, Act.TRAINERS_CLIP)
        backward = next(reversed(traces.of_kind(before, Act.TRAINERS_BACKWARD)), None)
        root = paths.call_stack(clip.site)[-1].frame
        if backward is not None and may_scale(backward):
            own = "clip_gradients" if is_fabric(backward) else "clip_grad_norm_"
            way = partial(_let_it_clip, clip=clip, backward=backward)
            fix = None if is_fabric(backward) else Attempt(graph, "Let accelerate clip them", way)
            ends = (traces.here(backward, "they are scaled here"),)
            message = f"{_STILL_SCALED}; call the trainer's own `{own}`"
            yield _of_scaling(clip, backward, message, ends, fix)
        elif getattr(root.node, "name", "") == "on_after_backward" and root.instance:
            message = f"{_STILL_SCALED}; clip in `on_before_optimizer_step`"
            yield _of_scaling(clip, None, message, (), None)


def _let_it_clip(rewrite: Rewrite, clip: Event, backward: Event) -> None:
    rewrite.doubts("the model then trains differently")
    function = getattr(clip.node, "func", None)
    name = getattr(function, "attr", "")
    if function is None or not name.endswith("_") or clip.arguments.keywords.keys() - {"max_norm"}:
        raise Unfixable
    accelerator = traces.spelt(traces.receiver(backward), backward.site, clip.site)
    rewrite.replace(function, clip.site, f"{accelerator}.{name}")


def repeated_clips(graph: Graph, trace: Trace) -> Iterator[Hazard]:
    """Under `accumulate`, only the last batch of a step may unscale."""
    for _, clip, after in traces.each(trace, Act.TRAINERS_CLIP):
        trainer, steps = clip.subject, traces.of_kind(after, Act.STEP)
        if not (isinstance(trainer, Trainer) and steps and may_scale(clip)):
            continue
        count = trainer.options.keyword("gradient_accumulation_steps")
        tests = (test for each in paths.call_stack(clip.site) for test in paths.conditions(each))
        is_guarded = any("sync_gradients" in test or "Mod()" in test for test in tests)
        if count and count.const != 1 and not is_guarded and graph.module.spells(".accumulate"):
            message = (
                "Under float16 this unscales at each accumulated batch, which raises at the "
                "second; clip under `if accelerator.sync_gradients`"
            )
            ends = (traces.here(steps[0], "the step"),)
            yield _of_scaling(clip, clip if count.const else None, message, ends, None)


def keeps_master_copy(trace: Trace) -> bool:
    made = (each.subject for each in traces.of_kind(trace, Act.MAKE_TRAINER, Act.PREPARE))
    return any(
        request.keeps_master_copy
        for each in made
        if isinstance(each, Trainer)
        for request in each.requests
    )


def half_weights(graph: Graph, trace: Trace, rates: list[float]) -> Iterator[Hazard]:
    """`rates` are the learning rates that the file spells."""
    for _, event, _ in traces.each(trace, Act.PREPARE, Act.HAND_TO_TRAINER):
        trainer = event.subject
        if not isinstance(trainer, Trainer) or not trainer.made_at.is_local:
            continue
        if trainer.library in (trainers.TRAINER, trainers.TRL):
            yield from _given_half_weights(event, trainer)
        elif _trains(event, trace):
            pure = (each for each in trainer.requests if each.is_pure and not each.engine)
            for half in (Half(each.dtype) for each in pure if each.dtype in tuple(Half)):
                message = (
                    f"With `-true` the optimizer updates {half.value} weights, where small steps "
                    "round away; use `-mixed`"
                )
                is_harmed = half is Half.FLOAT16 or any(each <= SMALL_RATE for each in rates)
                level: Level | None = None if is_harmed else "note"
                node = trainer.options.keywords["precision"][1]
                yield Hazard(
                    None, message, (), None, frozenset({half}), node, level, mode=Mode.CAST
                )


def _trains(event: Event, trace: Trace) -> bool:
    is_fit = getattr(getattr(event.node, "func", None), "attr", "") == "fit"
    return is_fit or bool(traces.of_kind(trace, Act.TRAINERS_BACKWARD))


def _given_half_weights(event: Event, trainer: Trainer) -> Iterator[Hazard]:
    cast: ModelCast | None = getattr(event.arguments.values[0], "cast", None)
    is_told = any(each.dtype for each in trainer.requests) and not trainer.options.starred
    if cast is None or not (cast.is_intact and cast.dtype.named and is_told):
        return
    rate = trainer.options.keyword("learning_rate")  # The defaults are all small.
    is_small = rate is None or 0 < (rate.const or 0) <= SMALL_RATE
    if cast.dtype.named & FLOAT16 and any(each.dtype == "float16" for each in trainer.requests):
        problem, halves, is_small = "raises on the gradients of float16 weights", FLOAT16, True
    else:
        problem = "keeps no float32 copy of these weights, so small steps round away"
        halves = cast.dtype.named
    message = f"{trainer.library} {problem}; load the model in float32, or train adapters"
    ends = (place(cast.node, cast.site, "they are cast here"),)
    level: Level | None = None if is_small else "note"
    yield Hazard(None, message, ends, None, halves, event.node, level, mode=Mode.CAST)
