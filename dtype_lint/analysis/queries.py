"""Questions about the value graph. Every walk is bounded."""

import ast
from collections.abc import Callable, Container, Iterator

from dtype_lint.analysis.assumptions import role_of, words
from dtype_lint.analysis.frames import Flow, Site
from dtype_lint.analysis.values import (
    ESTABLISHED,
    FLOATING,
    HALF,
    SCALAR,
    Value,
    is_tensor,
)
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import KERAS, TF, TORCH

_OPERANDS = "xyzsvlh"
_FLOAT_ONLY = frozenset(
    {
        ops.DENSE,
        ops.NORM,
        ops.BATCH_NORM,
        ops.SOFTMAX,
        ops.LOG_SOFTMAX,
        ops.ATTENTION,
        ops.MATMUL,
        ops.EXP,
        ops.SIGMOID,
        ops.NORMALIZE,
    }
)
_FLOAT_ONLY_IN_TORCH = frozenset({ops.MEAN, ops.VARIANCE, ops.LENGTH, ops.LINALG})


def is_local(flow: Flow, site: Site) -> bool:
    return site.frame.module is flow.module


def operands(value: Value) -> list[Value]:
    """Return the inputs whose numbers go into the result: no condition, axis or index."""
    if not value.roles:
        return list(value.inputs)
    if value.op == ops.FILLED:
        return [each for each, role in zip(value.inputs, value.roles, strict=True) if role == "v"]
    return [each for each, role in zip(value.inputs, value.roles, strict=True) if role in _OPERANDS]


def consumers(value: Value) -> list[Value]:
    """Return the users that compute with the value's numbers."""
    return [user for user in value.users or () if value in operands(user)]


def _walk(
    start: Value, step: Callable[[Value], list[Value]], through: Callable[[Value], bool], limit: int
) -> Iterator[Value]:
    seen, queue = {start}, [start]
    for value in queue:
        for neighbour in step(value):
            if neighbour not in seen:
                if len(seen) > limit:
                    return
                seen.add(neighbour)
                yield neighbour
                if through(neighbour):
                    queue.append(neighbour)


def downstream(start: Value, through: Container[str], limit: int = 60) -> Iterator[Value]:
    """Yield what a value flows into, nearest first, going on through the given ops."""
    return _walk(start, consumers, lambda value: value.op in through, limit)


def upstream(start: Value, through: Container[str], limit: int = 60) -> Iterator[Value]:
    """Yield a value and what it was computed from, nearest first, through the given ops."""
    yield start
    if start.op in through:
        yield from _walk(start, operands, lambda value: value.op in through, limit)


def upstream_while(start: Value, through: Callable[[Value], bool], limit: int) -> Iterator[Value]:
    yield start
    yield from _walk(start, operands, through, limit)


def reaches(start: Value, goals: Container[str], through: Container[str]) -> Value | None:
    return next((value for value in downstream(start, through) if value.op in goals), None)


def sources(start: Value, through: Container[str] = ops.SAME_VALUES) -> list[Value]:
    """Return where a walk upstream through the given ops ends."""
    return [v for v in upstream(start, through) if v.op not in through or not operands(v)]


def parameter_name(value: Value) -> str:
    return value.node.arg if isinstance(value.node, ast.arg) else ""


def callee_words(value: Value) -> tuple[str, ...]:
    """Return the words in the name of what a call expression calls."""
    function = getattr(value.node, "func", None)
    while isinstance(function, ast.Subscript | ast.Call):
        function = function.value if isinstance(function, ast.Subscript) else function.func
    return words(getattr(function, "attr", None) or getattr(function, "id", ""))


def is_floating(value: Value) -> bool:
    """Tell whether a half tensor is known to be floating, so that its dtype is safe to cast to."""
    if value.framework in (TF, KERAS):
        return True  # an integer here would already be refused in float32
    return shows_floating(value)


def shows_floating(value: Value) -> bool:
    """Tell whether a half tensor's own source, name or use rules out an integer."""
    for source in upstream_while(value, lambda each: each.dtype == HALF, 30):
        if source.dtype != HALF:
            continue
        if source.evidence == ESTABLISHED or source.facts & FLOATING:
            return True
        for user in consumers(source):
            if user.op in _FLOAT_ONLY or _is_used_as_an_activation(user):
                return True
            if (
                user.op == ops.CLAMP
                and len(user.inputs) == 3
                and all((each.const or 0) % 1 > 0 for each in user.inputs[1:])
            ):
                return True  # between two fractions
            if user.op in _FLOAT_ONLY_IN_TORCH and user.framework == TORCH:
                return True
    return False


def _is_used_as_an_activation(parameter: Value) -> bool:
    named_so = parameter.op == ops.PARAMETER and bool(parameter.facts & FLOATING)
    return named_so and any(user.api for user in downstream(parameter, ops.ALIASES, 20))


_POSITION_OPS = ops.SAME_VALUES | ops.ARITHMETIC | {
    ops.CONCAT, ops.OUTER, ops.MATMUL, ops.POWER, ops.EXP, ops.RECIPROCAL, ops.SELECT, ops.ROUND,
}  # fmt: skip


def is_position(value: Value) -> bool:
    """Tell whether a value counts places: a range, a running count, or a parameter named so."""
    if value.op == ops.PARAMETER and not value.inputs:
        name = parameter_name(value)
        counts = role_of(name) == "count" and words(name)[-1] not in ("ids", "labels")
        return counts or "position" in name
    return value.op == ops.RANGE


def angle_sources(angle: Value) -> list[Value]:
    """Return the arithmetic that leads to a sine or cosine, if it starts from positions."""
    values = [value for value in upstream(angle, _POSITION_OPS, 80) if is_tensor(value)]
    return values if any(map(is_position, values)) else []


def becomes_angle(value: Value) -> bool:
    return reaches(value, (ops.TRIG,), _POSITION_OPS) is not None


def scalar_operand(value: Value, roles: str = "xy") -> int | None:
    """Return the index of an op's Python number."""
    pairs = enumerate(zip(value.inputs, value.roles, strict=False))
    return next((i for i, (each, role) in pairs if each.dtype == SCALAR and role in roles), None)
