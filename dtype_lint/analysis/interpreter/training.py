"""Follow scalers, optimizers and backward passes, and note what they do in order."""

import ast

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain.events import Event
from dtype_lint.analysis.domain.objects import Arguments, External, Instance, Optimizer, Scaler
from dtype_lint.analysis.domain.values import (
    FALSE,
    NONE,
    UNKNOWN,
    Dtype,
    Trait,
    Value,
    is_tensor,
)
from dtype_lint.analysis.interpreter import calls
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.training import Act

_OF_A_SCALER = ("scale", "unscale_", "get_scale", "step", "update")
_LONGEST_TRACE = 2000


def note(
    act: Act, node: ast.expr, frame: ActiveFrame, subject: Value, arguments: Arguments
) -> None:
    region, trace = frame.region, frame.state.records.traces[-1]
    repeats = region is not None and frame.state.open_loops > region.loops
    if len(trace) < _LONGEST_TRACE:
        trace.append(Event(act, node, frame.site, subject, arguments, region, repeats))


def repeat(callee: ActiveFrame) -> None:
    trace = callee.state.records.traces[-1]
    trace += callee.events[: _LONGEST_TRACE - len(trace)]


def function(
    act: Act, callee: External, arguments: Arguments, node: ast.expr, frame: ActiveFrame
) -> Value:
    made: Value = UNKNOWN
    if act is Act.MAKE_SCALER:
        made = Scaler(arguments.keyword("enabled") is not FALSE or not _is_written_off(node))
    elif act in (Act.MAKE_OPTIMIZER, Act.MAKE_SCALING_OPTIMIZER):
        made = Optimizer(callee.name, arguments)
    note(act, node, frame, (arguments.get(0) or made) if act is Act.BACKWARD else made, arguments)
    return made if made is not UNKNOWN else calls.unknown(arguments, node, frame)


def _is_written_off(call: ast.expr) -> bool:
    """A flag that is false by default may well be set."""
    keywords = getattr(call, "keywords", ())
    return any(k.arg == "enabled" and isinstance(k.value, ast.Constant) for k in keywords)


def method(
    act: Act, receiver: Value, arguments: Arguments, node: ast.Call, frame: ActiveFrame
) -> Value | None:
    """Note a method of training, or return None if it is another of the same name."""
    assert isinstance(node.func, ast.Attribute)
    name, spelt = node.func.attr, heuristics.spelt_name(node.func.value)
    if isinstance(receiver, Instance) and receiver.cls.find(name):
        return None
    if isinstance(receiver, Scaler) and not receiver.is_enabled:
        return (arguments.get(0) or UNKNOWN) if act is Act.SCALE else NONE
    is_scaler = isinstance(receiver, Scaler) or heuristics.SCALER.fits(spelt, frame.names)
    is_optimizer = isinstance(receiver, Optimizer) or heuristics.OPTIMIZER.fits(spelt, frame.names)
    if act is Act.STEP and is_scaler:
        act = Act.SCALER_STEP
    elif act is Act.STEP or name in ("apply", "init"):
        if not is_optimizer:
            return None
    elif name in _OF_A_SCALER and not is_scaler:
        return None
    elif act is Act.BACKWARD and arguments.values and not is_tensor(receiver):
        return None  # A trainer runs it, and scales for its user.
    note(act, node, frame, receiver, arguments)
    result = calls.unknown(arguments, node, frame)
    if act in (Act.SCALE, Act.SCALE_FOR_OPTIMIZER):
        result = Value(Op.CALL, Dtype.NOT_HALF, node, frame.site, frozenset({Trait.SCALED}))
    return result


def note_hand_over(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> None:
    """Code that is out of sight may unscale or update a scaler that it is given."""
    given = [*zip(arguments.values, arguments.nodes, strict=False), *arguments.keywords.values()]
    for value, written in given:
        spelt = heuristics.spelt_name(written) if type(written) is not ast.Call else ""
        if isinstance(value, Scaler) or heuristics.SCALER.fits(spelt, frame.names):
            note(Act.HAND_OVER_SCALER, node, frame, value, arguments)
