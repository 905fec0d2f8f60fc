"""Candidates for a run whose result is not finite or not accurate, the cheapest first."""

from collections.abc import Iterator

from dtype_lint.repair import cures, sublayers
from dtype_lint.repair.evidence import Observation
from dtype_lint.repair.facts import Facts
from dtype_lint.repair.patching import Step
from dtype_lint.repair.syntax import Expression, Statement

_FRAMES, _DEPARTURES, _FEEDERS = 2, 3, 6


def suspects(facts: Facts) -> list[Statement]:
    """Return the blamed statements, then those that leave half's range or depart from float32."""
    leaving = [each.statement for each in facts.leaving_range()][:_DEPARTURES]
    found = [*facts.blamed[:_FRAMES], *leaving, *facts.departing(_DEPARTURES)]
    return list(dict.fromkeys(found))


def candidates(facts: Facts) -> Iterator[list[Step]]:
    statements = suspects(facts)
    for statement in statements[:1]:
        yield from _constants(facts, [statement])
    for statement in statements:
        for expression in statement.expressions:
            yield cures.scale_first(facts, expression)
    leaving = facts.leaving_range()
    for operation in leaving[:2] if leaving[1:] else ():
        yield _make_room(facts, operation)
    yield [step for operation in leaving for step in _make_room(facts, operation)]
    for statement in statements:
        yield from _in(facts, statement)
    for statement in statements[:2]:
        yield from _upstream_of(facts, statement)


def _make_room(facts: Facts, operation: Expression) -> list[Step]:
    layer = facts.layer(operation)
    if layer and any(not facts.fits(each) for each in operation.operands):
        return sublayers.accept_float32(facts, operation, layer) or cures.widen_operation(
            facts, operation
        )
    return cures.widen_operation(facts, operation)


def _constants(facts: Facts, statements: list[Statement]) -> Iterator[list[Step]]:
    numbers = [n for each in statements for n in cures.oversized_numbers(facts, each)]
    for halved in (True, False):
        yield [step for each in numbers for step in cures.bound_number(facts, each, halved)]


def _in(facts: Facts, statement: Statement) -> Iterator[list[Step]]:
    operations = [
        e for e in statement.expressions if facts.has(e, Observation.HALF) and facts.computes(e)
    ]
    layers = [each for each in statement.expressions if facts.layer(each)]
    for call in layers:  # A Keras layer narrows a float32 input, however large.
        if any(
            facts.has(each, Observation.WIDE) and not facts.fits(each) for each in call.operands
        ):
            yield _make_room(facts, call)
    widened, value = cures.widen_statement(facts, statement), statement.value
    if widened and value and facts.has(value, Observation.HALF) and facts.fits(value):
        yield widened + cures.narrow(facts, value, back=True)
    yield widened
    # In a Keras functional model, the values are symbolic when the statement runs.
    broken = [each for each in operations if facts.seen(each).broke] or operations[-1:]
    if facts.result.verdict == "non-finite" or any(facts.seen(each).broke for each in broken):
        for operation in broken[:2]:
            yield cures.clamp(facts, operation)
        yield cures.clamp_in_place_update(facts, statement)
    for call in layers:
        widened = cures.widen_operation(facts, call)
        if widened and facts.fits(call):
            yield widened + cures.narrow(facts, call, back=True)
        yield widened


def _upstream_of(facts: Facts, statement: Statement) -> Iterator[list[Step]]:
    """What is lost upstream, such as `1 - eps` or a position, may only show here."""
    feeders = facts.feeding(statement, _FEEDERS)
    yield from _constants(facts, [statement, *feeders])
    for each in (statement, *feeders):
        yield cures.without_autocast(facts, each)
        for expression in each.expressions:
            yield cures.unrounded_buffer(facts, expression)
    dtypes = [d for each in feeders for d in cures.half_dtype_arguments(facts, each)]
    for dtype in dtypes:
        yield cures.keep_wide(facts, dtype)
    yield [step for dtype in dtypes for step in cures.keep_wide(facts, dtype)]
    together = cures.widen_statement(facts, statement)
    for feeder in feeders:
        widened = cures.widen_statement(facts, feeder)
        together = together + widened
        yield widened
    yield together
    for feeder in feeders:
        for call in (each for each in feeder.expressions if facts.layer(each)):
            yield cures.widen_operation(facts, call)
