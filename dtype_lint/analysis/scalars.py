"""Arithmetic on Python numbers. Floats keep the folding bounded."""

import ast
import math
import operator
from collections.abc import Callable, Sequence

from dtype_lint.analysis.frames import Site
from dtype_lint.analysis.values import (
    FRACTIONAL,
    INTEGRAL,
    NUMBER,
    RELATIVE,
    SCALAR,
    SETTING,
    SIZE,
    Value,
)
from dtype_lint.frameworks import ops

_FOLDS: dict[str, Callable[..., float]] = {
    ops.ADD: operator.add,
    ops.SUBTRACT: operator.sub,
    ops.MULTIPLY: operator.mul,
    ops.DIVIDE: operator.truediv,
    ops.POWER: math.pow,
    ops.NEGATE: operator.neg,
    ops.ABS: abs,
    ops.SQRT: math.sqrt,
    ops.MAXIMUM: max,
    ops.MINIMUM: min,
    ops.CAST: float,
}
_FRACTIONAL_OPS = frozenset({ops.DIVIDE, ops.SQRT, ops.CAST, ops.ELEMENTWISE})


def literal(number: float, node: ast.expr, site: Site) -> Value:
    if isinstance(number, float):
        value = Value(ops.LITERAL, SCALAR, node, site, FRACTIONAL, number)
        value.halves = site.halves
        return value
    if number.bit_length() > 1000:
        return SIZE
    return Value(ops.LITERAL, SCALAR, node, site, INTEGRAL, float(number))


def folded(op: str, inputs: Sequence[Value]) -> float | None:
    numbers = [value.const for value in inputs]
    if op not in _FOLDS or None in numbers:
        return None
    try:
        result = _FOLDS[op](*numbers)
    except (ArithmeticError, ValueError, TypeError):
        return None
    return None if math.isnan(result) else result


def compute(op: str, inputs: Sequence[Value], node: ast.expr, site: Site) -> Value:
    """Return the Python number that an operation on Python numbers gives."""
    some, every, halves = 0, INTEGRAL, site.halves
    for value in inputs:
        some |= value.facts
        every &= value.facts
        halves &= value.halves
    kind = FRACTIONAL if some & FRACTIONAL or op in _FRACTIONAL_OPS else every
    const = folded(op, inputs)
    if const is None:
        return NUMBER if kind == FRACTIONAL else SIZE if kind or op == ops.ROUND else SETTING
    result = Value(op, SCALAR, node, site, kind | (some & RELATIVE), const)
    result.inputs, result.halves = inputs, halves
    result.data = next((value.data for value in inputs if value.data), None)
    return result
