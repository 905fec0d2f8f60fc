"""Follow a replayed step with twins, and name the operation that made its NaN or infinity."""

from dataclasses import replace

from dtype_lint.model.verdicts import Origin, SourceLine
from dtype_lint.runtime.twins.causes import How
from dtype_lint.runtime.twins.ledger import Ledger
from dtype_lint.runtime.twins.trails import Break
from dtype_lint.watch.replays import Outcome, Replay, is_finite
from dtype_lint.watch.sites import origin_at


def _follow(replay: Replay, *, wide: bool, scale: float = 1.0) -> tuple[Ledger, Outcome]:
    trace = replay.trace()
    with trace.following(replay.framework):
        return trace.ledger, replay.run(wide=wide, scale=scale)


def locate(
    replay: Replay, dtype: str | None, scale: float = 1.0
) -> tuple[Origin | None, str | None]:
    """Return the line at fault and what happens there. With no dtype, float32's own fault."""
    try:
        found = _break_of(*_follow(replay, wide=dtype is None, scale=scale))
    except Exception:  # The verdict stands without a line.
        return None, None
    return (None, None) if found is None else blamed(found, dtype, replay.line)


def blamed(found: Break, dtype: str | None, line: SourceLine | None) -> tuple[Origin | None, str]:
    cause = found.cause
    origin = cause.origin()
    origin = replace(origin, callers=()) if origin else origin_at(line, cause.label)
    makes = cause.how in (How.MAKES_NAN, How.MAKES_INFINITY)
    return origin, f"{cause} in {dtype or 'float32'}" if makes else str(cause)


def computes_non_finite(replay: Replay) -> bool:
    """Tell whether the step makes a NaN or an infinity, masks aside."""
    return _follow(replay, wide=False)[0].computes_non_finite


def _break_of(ledger: Ledger, outcome: Outcome) -> Break | None:
    for tensors in (outcome.losses, outcome.gradients):
        trails = [ledger.trail_of(each) for each in tensors if not is_finite(each)]
        if breaks := [each.broke for each in trails if each and each.broke]:
            return min(breaks, key=Break.precedence)
    # A step that skips its own update returns nothing of the gradient that it refused.
    return ledger.last_broken.broke if ledger.last_broken and not outcome.finite else None
