"""Move a few operations to float32 and cast their result back. Other dtypes stay as they are."""

import ast
from collections.abc import Callable, Sequence
from functools import partial

from dtype_lint.analysis import queries
from dtype_lint.analysis.domain.values import Dtype, Operand, Value
from dtype_lint.analysis.proofs.points import Point, Witness, tied_terms
from dtype_lint.analysis.proofs.terms import TENSOR, Fact, Form, Term
from dtype_lint.fixers.spelling import both, when
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Mixing
from dtype_lint.frameworks.arrays import JAX, TF, TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import OPERAND_ROLES
from dtype_lint.model.halves import BOTH, Halves
from dtype_lint.rules.support import dtype_sources, upcasts, witnesses
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, required

_INSIDE = ops.ARITHMETIC | {
    Op.MOVE, Op.JOIN, Op.CAST, Op.SUM, Op.MEAN, Op.SQUARE, Op.SQRT, Op.RSQRT, Op.POWER,
    Op.RECIPROCAL, Op.LOG, Op.EXP, Op.CLAMP, Op.MAXIMUM, Op.MINIMUM, Op.TRIG, Op.OUTER,
    Op.CONCAT, Op.FILL, Op.SELECT, Op.MATMUL, Op.BOUNDED,
}  # fmt: skip
_LARGEST_REGION = 24


def find_region(starts: list[Value], ends_at: Callable[[Value], bool]) -> dict[Value, bool]:
    """Return the ops from `starts` to where the values are small again, and which are the exits."""
    region: dict[Value, bool] = {}
    queue = list(starts)
    frame = queue[0].site.frame
    for value in queue:
        if value in region:
            continue
        if value.site.frame is not frame or len(region) > _LARGEST_REGION:
            raise Unfixable
        is_cast = value.op is Op.CAST and value not in starts
        region[value] = is_cast or ends_at(value)
        if not region[value]:
            users = [user for user in queries.consumers(value) if user.op is not Op.COMPARE]
            users = [user for user in users if user.op is not Op.JOIN or user.users]
            if not users or value.is_output or any(u.op not in _INSIDE for u in users):
                raise Unfixable
            queue += users
    return region


def widen(
    rewrite: Rewrite,
    starts: list[Value],
    ends_at: Callable[[Value], bool],
    halves: Halves,
    already_wide: bool = False,
) -> None:
    """Upcast what enters the region, where it has one of `halves`, and cast back what leaves it."""
    region = find_region(starts, ends_at)
    clashing = {clash.op for clash in rewrite.graph.clashes}
    # On a widened copy, an operation in place would no longer change its tensor.
    if any(value in clashing or (value.api and value.api.in_place) for value in region):
        raise Unfixable
    if not halves or any(v.dtype_node and v.op in (Op.SUM, Op.MEAN, Op.CUMSUM) for v in region):
        raise Unfixable  # It is told its dtype, and would narrow a widened operand again.
    points = {v: rewrite.point(v.node, v.site) for v in region if v.op is not Op.JOIN}
    ends = [v for v in points if region[v] and (v.op is not Op.CAST or v in starts)]
    exits = {points[value].term for value in ends}
    inside = {point.term for value, point in points.items() if not region[value]}
    _check_sealed(rewrite, inside, {point.term for point in points.values()})
    entering = [
        operand
        for value, point in points.items()
        if not (value in starts and already_wide) and (value in starts or value.op is not Op.CAST)
        for operand in _entering(rewrite, value, region, value in starts)
    ]
    halves = upcasts.upcast(rewrite, entering, starts[0].framework, halves, inside)
    for value in ends:
        term = points[value].term
        if not (term.users or term.escapes):
            raise Unfixable  # Its result is discarded.
        if value.dtype is Dtype.HALF and not _is_cast_anyway(term, exits):
            cast_back(rewrite, value, halves, inside, entering)


def _check_sealed(rewrite: Rewrite, inside: set[Term], region: set[Term]) -> None:
    """Make sure that no float32 leaves by a way which the analysis does not follow."""
    pending, leaks = list(inside), False
    for term in pending:
        for user in term.users:
            if user.kind in (Form.MERGE, Form.DTYPE, Form.LIST) and user not in pending:
                pending.append(user)
            elif user.op is Op.COMPARE:
                leaks |= not user.framework.promotes
            else:
                leaks |= user not in region and user not in pending
        leaks |= term.escapes
        if term.op is Op.MATMUL and term.framework == TORCH:
            rewrite.doubts("autocast narrows the product again")
    if leaks:
        rewrite.doubts("other code would get float32 too")
    inside.update(pending)


def _entering(
    rewrite: Rewrite, value: Value, region: dict[Value, bool], is_start: bool
) -> list[Operand]:
    promotes = value.framework.promotes and value.api and value.api.mixing is Mixing.PROMOTES
    promotes = promotes and value.op is not Op.MATMUL
    found = []
    for index, role in enumerate(value.roles):
        operand = value.operand(index)
        if (
            role not in OPERAND_ROLES
            or operand.value in region
            or operand.value.dtype is Dtype.NUMBER
        ):
            continue
        if value.framework.promotes:
            found += [operand] * (operand.value.dtype is Dtype.HALF)
        elif not rewrite.point(operand.node, operand.site).term.is_number:
            found.append(operand)  # Nothing promotes here, so all must be widened in step.
    # Each of two operands that are normalised has a guard of its own.
    return found if not promotes or value.op is Op.NORMALIZE else found[:is_start]


def _is_cast_anyway(term: Term, exits: set[Term]) -> bool:
    if term.escapes:
        return False
    for user in term.users:
        is_passed_on = user.op is Op.MOVE or (user.op is Op.CONCAT and set(user.operands) <= exits)
        is_cast = user.op is Op.CAST and user.operands[:1] == [term]
        if not (is_cast or (is_passed_on and user.users and _is_cast_anyway(user, exits))):
            return False
    return True


def cast_back(
    rewrite: Rewrite, value: Value, halves: Halves, inside: set[Term], entering: Sequence[Operand]
) -> None:
    """Give a widened result the dtype that it had, in every set-up."""
    point = rewrite.point(value.node, value.site)
    if isinstance(value.node, ast.AugAssign):
        raise Unfixable
    known = [*upcasts.lifted(rewrite, point), *point.witnesses()]
    witness = _witness(point, [each for each in known if each.term not in inside], value)
    ways = [partial(_to_witness, value=value, witness=witness, halves=halves)] if witness else []
    rewrite.take(rewrite.best_way(*ways, partial(_by_guess, value=value, entering=entering)))


def _witness(point: Point, known: list[Witness], value: Value) -> Witness | None:
    term = point.term
    if value.framework == TF:
        tied = tied_terms(term)
        return witnesses.first((each for each in known if each.term in tied), value.site, Fact.NONE)
    wanted = term.dtype
    alike = [
        each
        for each in known
        if each.term is not term and each.term.dtype[:2] == wanted[:2] and wanted.plain
        if wanted.widened or not each.term.dtype.widened
    ]
    alike.sort(key=lambda w: (w.term.dtype != wanted, not w.has(Fact.ARRAY | Fact.INEXACT)))
    return witnesses.first(alike, value.site, Fact.NONE)


def _to_witness(rewrite: Rewrite, value: Value, witness: Witness, halves: Halves) -> None:
    point, speller = (
        rewrite.point(value.node, value.site),
        rewrite.speller(value.framework, value.site),
    )
    if not point.has(Fact.ARRAY):
        raise Unfixable
    # An integer goes in, and a float comes out, everywhere but in TensorFlow.
    needed = {TF: TENSOR, JAX: Fact.ARRAY | Fact.INEXACT}.get(
        value.framework, TENSOR | Fact.INEXACT
    )
    is_exact = witness.has(needed) or (witness.is_dtype and value.framework == TF)
    is_exact &= value.framework == TF or witness.term.dtype.complex == point.term.dtype.complex
    test = "" if is_exact else witnesses.is_half(speller, witness, halves)
    if value.framework == TORCH and point.term.dtype.widened and not witness.term.dtype.widened:
        test = both(test, speller.autocast_is_off())
    change = speller.cast(witness.dtype)
    if test:
        wanted = "result" if isinstance(point.statement, ast.Return) else witnesses.name_for(value)
        rewrite.follow(point, wanted, partial(when, test, change=change), witness.text)
    else:
        rewrite.around(value.node, value.site, change)


def _by_guess(rewrite: Rewrite, value: Value, entering: Sequence[Operand]) -> None:
    site = value.site
    named = (dtype_sources.of_operand(operand) for operand in entering)
    dtype = next((each for each in named if each and dtype_sources.holds_at(each, site)), None)
    dtype = required(dtype or dtype_sources.in_scope(site))
    rewrite.doubts(f"`{dtype}` may not be the dtype that the result had")
    rewrite.around(value.node, site, rewrite.speller(value.framework, site).cast(dtype))


def only_user(value: Value, *kinds: Op) -> bool:
    """Tell whether a value goes on into one op of some kinds, in its own function."""
    users = queries.consumers(value)
    if len(users) != 1 or users[0].site.frame is not value.site.frame:
        return False
    return users[0].op in kinds and isinstance(users[0].node, ast.expr)


def keep_float32(rewrite: Rewrite, rounded: list[Value], ends_at: Callable[[Value], bool]) -> None:
    """Start a region at casts to half precision, which then ask for float32."""
    if not rounded:
        raise Unfixable
    points = [rewrite.point(value.node, value.site) for value in rounded]
    for value, point in zip(rounded, points, strict=True):
        asked = point.term.asked
        if value.dtype_node is None or asked is None:
            raise Unfixable
        if not any(each.term in asked.operands for each in points):  # Or it follows that one.
            _widen_dtype(rewrite, value, value.dtype_node)
    widen(rewrite, rounded, ends_at, BOTH, already_wide=True)


def _widen_dtype(rewrite: Rewrite, value: Value, given: ast.expr) -> None:
    """Ask for float32 where a half type was asked for, and for any other dtype as before."""
    site, name = value.site, value.api.name if value.api else ""
    speller, point = rewrite.speller(value.framework, site), rewrite.point(given, site)
    witness = point.as_witness()
    if witness is None or (name == "to" and not witness.text.endswith("dtype")):
        raise Unfixable  # `to(other)` takes the other tensor's device too.
    if point.term.kind is Form.DTYPE and not point.term.operands:
        rewrite.doubts("float32 is then no longer rounded")
        rewrite.replace(given, site, speller.dtype("float32"))
    elif name == "type_as":
        test = speller.tensor_is(witness.text, BOTH)
        dtype = f"{speller.dtype('float32')} if {test} else {witness.dtype}"
        rewrite.replace_method(value.node, site, f"to({witness.text}.device, {dtype})")
    elif speller.can_promote and point.has(Fact.INEXACT):
        rewrite.replace(given, site, speller.at_least_float32(witness.text))
    else:
        rewrite.prefer(
            given, site, speller.dtype("float32"), witnesses.is_half(speller, witness, BOTH)
        )
