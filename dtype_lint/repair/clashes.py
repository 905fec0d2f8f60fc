"""Candidates for a run that raises, the likeliest first."""

import ast
from collections.abc import Iterator

from dtype_lint.repair import cures
from dtype_lint.repair.evidence import Observation
from dtype_lint.repair.facts import Facts
from dtype_lint.repair.patching import Step
from dtype_lint.repair.syntax import Expression, Statement

_FRAMES, _FALLBACKS = 3, 10
_WIDE = frozenset({Observation.WIDE, Observation.MIXED})


def candidates(facts: Facts, *, widened: bool) -> Iterator[list[Step]]:
    """`widened` says that the float32 is the repair's own, so it must not be undone upstream."""
    for statement in facts.blamed[:_FRAMES]:
        operation = next(facts.unfinished(statement), None)
        yield from _at(facts, statement, operation, widened)
    yield from _fallbacks(facts)


def _at(
    facts: Facts, statement: Statement, operation: Expression | None, widened: bool
) -> Iterator[list[Step]]:
    # With no operation left unfinished, it is the assignment that failed, as in `x += y`.
    operands = operation.operands if operation else list(filter(None, [statement.value]))
    half = facts.last_was(operands, Observation.HALF)
    wide = facts.last_was(operands, Observation.WIDE) + facts.last_was(operands, Observation.MIXED)
    wide = [each for each in wide if not _is_tensor_array(each, operation)]
    narrowed = [s for each in wide for s in cures.narrow(facts, each, half)]
    if operation:
        widening = cures.widen_operation(facts, operation)
    else:
        widening = cures.widen_in_place_update(facts, statement)
    promotions = [] if widened else _promotions(facts, wide)
    far = [each for each in promotions if each.statement.function is not statement.function]

    # A norm takes a float32 stream and gives values that fit again.
    if operation and widening and facts.fits(operation) and not all(map(facts.fits, wide)):
        yield widening + cures.narrow(facts, operation, half, back=True)
    # Positions and the like are made or cast in float32 on purpose: narrowing would undo that.
    makes = any(facts.has(each, Observation.HALF_DTYPE) for each in operands) and not wide
    if makes or any(not facts.fits(each) or cures.is_upcast(facts, each) for each in wide):
        yield widening
    for promotion in far[:2]:
        yield _undo_promotion(facts, promotion)
    for promotion in promotions:
        for number in facts.last_was(promotion.operands, Observation.NUMPY_NUMBER):
            yield cures.plain_number(facts, number)
    yield narrowed
    for each in wide if wide[1:] else ():
        yield cures.narrow(facts, each, half)
    oversized = cures.oversized_numbers(facts, statement)
    for halved in (False, True):
        yield [s for each in oversized for s in cures.bound_number(facts, each, halved)]
    numbers = facts.last_was(operands, Observation.NUMBER) + facts.last_was(
        operands, Observation.NUMPY_NUMBER
    )
    for number in numbers if half and not wide else ():
        yield cures.narrow(facts, number, half)
    for promotion in promotions[:3]:
        yield _undo_promotion(facts, promotion)
    # The operation may have no half-precision kernel.
    if operation and widening and facts.is_real_in_float32(operation):
        yield widening + cures.narrow(facts, operation, half, back=True)
    yield widening
    nearby = [each for each in facts.ran if each.statement.function is statement.function]
    for dtype in [each for each in nearby if _is_dtype_argument(facts, each)][:4]:
        yield cures.follow_half_dtype(facts, dtype)


def _is_tensor_array(operand: Expression, operation: Expression | None) -> bool:
    """A `tf.TensorArray` has a dtype and a shape, but cannot be cast."""
    return operation is not None and operation.text.startswith(f"{operand.text}.write(")


def _is_dtype_argument(facts: Facts, expression: Expression) -> bool:
    users = [each for each in expression.statement.expressions if expression in each.operands]
    return facts.has(expression, Observation.WIDE_DTYPE) and any(
        isinstance(u.node, ast.Call) for u in users
    )


def _promotions(facts: Facts, wide: list[Expression]) -> list[Expression]:
    """Return the places upstream where half precision silently became float32, earliest first."""
    found = [
        each
        for each in facts.upstream(wide, _WIDE)
        if facts.has(each, Observation.WIDE) and facts.computes(each) and _mixes(facts, each)
    ]
    return sorted(found, key=lambda each: facts.seen(each).first)


def _mixes(facts: Facts, operation: Expression) -> bool:
    operands = operation.operands
    has_half = any(facts.has(each, Observation.HALF, Observation.MIXED) for each in operands)
    promotes = any(facts.has(each, *_WIDE, Observation.NUMPY_NUMBER) for each in operands)
    return has_half and (promotes or facts.layer(operation) is not None)


def _undo_promotion(facts: Facts, promotion: Expression) -> list[Step]:
    half = [each for each in promotion.operands if facts.has(each, Observation.HALF)]
    wide = [each for each in promotion.operands if each not in half and facts.has(each, *_WIDE)]
    if wide and all(map(facts.fits, wide)):
        return [s for each in wide for s in cures.narrow(facts, each, half)]
    return cures.narrow(facts, promotion, half)


def _fallbacks(facts: Facts) -> Iterator[list[Step]]:
    """The clash is in code that may not be changed: narrow the float32 that was made last."""
    handed_on = list(filter(_is_handed_on, facts.last_was(facts.ran, Observation.WIDE)))
    for value in [each for each in handed_on if facts.fits(each)][:_FALLBACKS]:
        yield cures.narrow(facts, value, facts.last_was(value.operands, Observation.HALF))
    returned = [each for each in handed_on if isinstance(each.statement.node, ast.Return)]
    for value in [each for each in returned if not facts.fits(each)][:1]:
        yield cures.narrow(facts, value) + cures.clamp(facts, value)


def _is_handed_on(value: Expression) -> bool:
    """Tell whether a value is assigned or returned, by its statement or by a lambda in it."""
    node = value.statement.node
    results = [each.body for each in ast.walk(node) if isinstance(each, ast.Lambda)]
    return value in value.file.among([*results, *filter(None, [getattr(node, "value", None)])])
