"""Merge what two paths computed. A hazard on either path survives, whichever comes first."""

import math
import re
from collections.abc import Iterable
from functools import cache
from itertools import compress
from operator import is_not

from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.frames import Scope, Site
from dtype_lint.analysis.domain.values import (
    A_FLOAT,
    AN_INTEGER,
    HUGE,
    NONE,
    SETTING,
    SOME_OBJECT,
    UNKNOWN,
    UNREACHED,
    Choice,
    Dtype,
    DtypeObject,
    Items,
    Object,
    Text,
    Trait,
    Traits,
    Value,
    is_tensor,
    options_of,
)
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.halves import BOTH, Halves

# A joined tensor is described by the paths whose dtype comes last here. The flag says `WEAK`.
_TENSOR_ORDER = (
    (Dtype.NUMBER, False),
    (Dtype.UNKNOWN, False),
    (Dtype.BOOL, False),
    (Dtype.INT, False),
    (Dtype.NUMPY, False),
    (Dtype.NOT_HALF, False),
    (Dtype.WIDE, True),  # Such as the zero that a sum starts from.
    (Dtype.HALF, False),
    (Dtype.WIDE, False),
)
_RANKS = {dtype: rank for rank, (dtype, is_weak) in enumerate(_TENSOR_ORDER) if not is_weak}
_WEAK_RANK = _TENSOR_ORDER.index((Dtype.WIDE, True))
# A joined dtype is the first that is above both. Whoever chooses between float32 and another
# dtype at run time has thought about it, so the result is no float32 that a finding points to.
_DTYPES_ABOVE = {
    Dtype.UNKNOWN: (Dtype.UNKNOWN, Dtype.BOOL, Dtype.INT, Dtype.HALF, Dtype.NOT_HALF),
    Dtype.BOOL: (Dtype.BOOL, Dtype.INT, Dtype.HALF, Dtype.NOT_HALF),
    Dtype.INT: (Dtype.INT, Dtype.HALF, Dtype.NOT_HALF),
    Dtype.HALF: (Dtype.HALF, Dtype.NOT_HALF),
    Dtype.WIDE: (Dtype.WIDE, Dtype.NOT_HALF),
    Dtype.NOT_HALF: (Dtype.NOT_HALF,),
}
# A join has these if any path does. It has the others if all the paths that describe it do.
_ON_ANY_PATH = frozenset({
    Trait.HOLDS_HUGE, Trait.SYMBOLIC, Trait.COMPLEX, Trait.GIVEN_MASK, Trait.MAY_BE_NONE,
    Trait.MAY_BE_UNBOUND, Trait.SCALED,
})  # fmt: skip
_MAY_BE_NONE = frozenset({Trait.MAY_BE_NONE})
_CHOOSES_PRECISION = re.compile(r"(mixed_)?(b?float|[bf][fp])?16(-mixed|-true)?$|deepspeed|fsdp")
_TINY = 1e-7
_MOST_OPTIONS = 4
_MOST_MODELS = 64
_MOST_ORIGINS = 4


def join_all(values: Iterable[Value], site: Site) -> Value:
    """With no values, something out of sight must supply one, so the result is unknown."""
    result = UNREACHED
    for value in values:
        result = value if result is UNREACHED else join(result, value, site)
    return UNKNOWN if result is UNREACHED else result


def join(a: Value, b: Value, site: Site, a_halves: Halves = BOTH, b_halves: Halves = BOTH) -> Value:
    """Merge two values, each of which is reached for the given half types."""
    if a is b or b is UNREACHED:
        return a
    if a is UNREACHED:
        return b
    if a.dtype is Dtype.OBJECT or b.dtype is Dtype.OBJECT:
        return _join_objects(a, b, site)
    if (a.dtype is Dtype.NUMBER or a is UNKNOWN) and (b.dtype is Dtype.NUMBER or b is UNKNOWN):
        return _join_numbers(a, b, a_halves, b_halves)
    a_rank, b_rank = _rank(a), _rank(b)
    if b_rank > a_rank or a is UNKNOWN:
        a, b, a_halves, b_halves = b, a, b_halves, a_halves
    if (
        a.dtype is Dtype.WIDE is not b.dtype
        and not a.halves & a_halves - b_halves
        and _narrows(b, a)
    ):
        return b
    return _join_tensors(a, b, site, a_halves, b_halves, a_rank == b_rank)


def _rank(value: Value) -> int:
    if value is UNKNOWN:
        return 0  # It may as well be a number.
    is_weak = value.dtype is Dtype.WIDE and Trait.WEAK in value.traits
    return _WEAK_RANK if is_weak else _RANKS[value.dtype]


def _join_tensors(
    a: Value, b: Value, site: Site, a_halves: Halves, b_halves: Halves, is_tie: bool
) -> Value:
    """`a` ranks at least as high as `b`."""
    result = Value(Op.JOIN, a.dtype, a.node, site, _join_traits(a.traits, b.traits, is_tie))
    result.inputs, result.framework = (a, b), a.framework or b.framework
    result.origins, result.evidence, result.halves = a.origins, a.evidence, a.halves
    if a_halves is not BOTH:
        result.halves &= a_halves
    if a.const == b.const and b.dtype is not Dtype.NUMBER:
        result.const = a.const
    if is_tie:
        if result.halves is not BOTH:
            result.halves |= b.halves & b_halves
        if b.evidence > a.evidence:
            result.evidence = b.evidence
        if b.origins:
            result.origins = _join_origins(a.origins, b.origins)
    elif a.dtype is Dtype.HALF and a_halves != b_halves:
        # The other half type skipped a cast that it had no need of.
        result.halves = a.halves if a.site.halves == BOTH else BOTH
    if a.dtype is Dtype.WIDE and not (_is_always_wide(a) and _is_always_wide(b)):
        result.mark(Trait.ON_SOME_PATHS)
    a.used_by(result)
    b.used_by(result)
    return result


@cache
def _join_traits(a: Traits, b: Traits, is_tie: bool) -> Traits:
    return (a | b) & _ON_ANY_PATH | (a & b | (a | b) & {Trait.UPCAST} if is_tie else a)


def _is_always_wide(value: Value) -> bool:
    """The 0 that a total starts from does not count as another path."""
    if value.dtype is Dtype.NUMBER:
        return value.const == 0
    return value.dtype is Dtype.WIDE and Trait.ON_SOME_PATHS not in value.traits


def merge_origins(a: tuple[Value, ...], b: tuple[Value, ...]) -> tuple[Value, ...]:
    if not b or a is b:
        return a
    return (a + tuple(origin for origin in b if origin not in a))[:_MOST_ORIGINS]


def _join_origins(a: tuple[Value, ...], b: tuple[Value, ...]) -> tuple[Value, ...]:
    """The first origin is the one reported: an explicit float32 if either path has one."""
    if a and b and a[0] is not b[0]:
        a, b = sorted((a, b), key=lambda each: _blame_order(each[0]))
    return merge_origins(a, b)


def _blame_order(origin: Value) -> tuple[bool, int, int]:
    return not origin.has(Trait.ASKED_FOR), origin.node.lineno, origin.node.col_offset


def _narrows(cast: Value, wide: Value) -> bool:
    """Tell whether one path casts the other's float32 back, as `if wide: x = x.to(dtype)` does."""
    for _ in range(4):
        if not cast.inputs or cast.op not in ops.SAME_VALUES:
            return False
        if cast.op is Op.CAST and cast.inputs[0] is wide:
            return True
        cast = cast.inputs[0]
    return False


def _hazard(number: Value) -> tuple[int, float, float, bool]:
    """Order constants: too large, then infinite, then tiny. The first item is 0 for the others."""
    const = number.const or 0.0
    size, is_limit = abs(const), number.has(Trait.FROM_FINFO)
    if size >= HUGE:
        return 2 if math.isinf(size) else 3, size, -const, not is_limit
    return int(0 < size < _TINY), -size, const, not is_limit


def _join_numbers(a: Value, b: Value, a_halves: Halves, b_halves: Halves) -> Value:
    """Keep each constant that is a hazard. The worst is the result; the rest are alternatives."""
    if a.const is None and b.const is None and a.traits <= _MAY_BE_NONE >= b.traits:
        return SETTING
    kind = (a.traits | b.traits) & (A_FLOAT | _MAY_BE_NONE) | a.traits & b.traits & AN_INTEGER
    kept: dict[object, Value] = {}
    for value, halves in ((a, a_halves), (b, b_halves)):
        for number in (value, *value.alternatives):
            hazard = _hazard(number)
            if hazard[0] or (a.const == b.const is not None):
                copy = kept.setdefault(hazard, _copy_number(number, halves))
                copy.halves |= number.halves & halves
    if not kept:
        return SETTING if kind == SETTING.traits else Value(Op.JOIN, Dtype.NUMBER, traits=kind)
    result, *others = sorted(kept.values(), key=_hazard, reverse=True)[:_MOST_OPTIONS]
    result.traits = kind | result.traits & {Trait.FROM_FINFO}
    result.alternatives = others
    return result


def _copy_number(number: Value, halves: Halves = BOTH) -> Value:
    copy = Value(Op.JOIN, Dtype.NUMBER, number.node, number.site, number.traits, number.const)
    copy.limit_of, copy.halves = number.limit_of, number.halves & halves
    return copy


def _or_none(value: Value, site: Site) -> Value:
    if value.dtype is Dtype.OBJECT or value.has(Trait.MAY_BE_NONE):
        return value
    if is_tensor(value):
        result = value.alias(Op.JOIN, value.node, site)
    elif value.dtype is Dtype.NUMBER:
        result = _copy_number(value)
        result.alternatives = value.alternatives
    else:
        return value
    result.mark(Trait.MAY_BE_NONE)
    return result


def _join_objects(a: Value, b: Value, site: Site) -> Value:
    if a is NONE or b is NONE:
        return _or_none(b if a is NONE else a, site)
    if isinstance(a, Items) and isinstance(b, Items):
        return _join_items(a, b, site)
    if isinstance(a, DtypeObject) or isinstance(b, DtypeObject):
        return _join_dtypes(dtypes.as_dtype(a) or dtypes.SOME, dtypes.as_dtype(b) or dtypes.SOME)
    if words := _words(a, b):
        return Choice(words)
    if type(a) in (Object, Text):
        return SOME_OBJECT if type(b) in (Object, Text) else b
    if type(b) in (Object, Text):
        return a
    if a.dtype is not Dtype.OBJECT or b.dtype is not Dtype.OBJECT:
        plain, other = (a, b) if a.dtype is not Dtype.OBJECT else (b, a)
        is_float = plain.dtype in (Dtype.HALF, Dtype.WIDE)
        return plain if is_float and isinstance(other, Items) else other
    options = list(dict.fromkeys((*options_of(a), *options_of(b))))
    return Choice(options[:_MOST_OPTIONS], options[_MOST_OPTIONS:_MOST_MODELS])


def _words(*values: Value) -> list[Value]:
    """Return the alternatives, if they are all written out and one of them chooses a precision."""
    options = [o for each in values for o in options_of(each)]
    is_written = all(type(each) is Text or each.const is not None for each in options)
    if is_written and any(_CHOOSES_PRECISION.match(getattr(e, "text", "")) for e in options):
        return list({getattr(each, "text", each.const): each for each in options}.values())
    return []


def _join_dtypes(a: DtypeObject, b: DtypeObject) -> DtypeObject:
    above = [_DTYPES_ABOVE.get(each.kind, (Dtype.NOT_HALF,)) for each in (a, b)]
    kind = next(each for each in above[0] if each in above[1])
    same = [each for each in (a, b) if each.kind is kind]
    if kind is Dtype.WIDE:
        return max(same, key=_blame)
    joined = DtypeObject(kind, max(same, key=lambda each: each.evidence).of if same else None)
    joined.evidence = max((each.evidence for each in same), default=joined.evidence)
    joined.named, joined.possible = a.named | b.named, a.possible | b.possible
    joined.may_be_float8 = a.may_be_float8 or b.may_be_float8
    return joined


def _blame(wide: DtypeObject) -> tuple[bool, bool, bool]:
    return wide is dtypes.FLOAT32, not wide.literal, not (wide.of and wide.of.origins)


def _join_items(a: Items, b: Items, site: Site) -> Items:
    if len(a.items) < len(b.items):
        a, b = b, a
    rest = join(a.rest, b.rest, site) if a.rest and b.rest else a.rest or b.rest
    if a.names and b.names and a.names != b.names:
        fields = dict(zip(a.names, a.items, strict=False))
        for name, value in zip(b.names, b.items, strict=False):
            fields[name] = join(fields.get(name, UNREACHED), value, site)
        return Items(list(fields.values()), rest, list(fields))
    items = [join(x, y, site) for x, y in zip(a.items, b.items, strict=False)]
    if len(a.items) != len(b.items):
        rest = rest or UNKNOWN
    return Items(items + a.items[len(items) :], rest, a.names or b.names)


def join_scopes(
    a: Scope, b: Scope, site: Site, a_halves: Halves = BOTH, b_halves: Halves = BOTH
) -> Scope:
    if a is b:
        return a
    merged = b | a
    # Few names differ, so they are found without a loop in Python.
    for name in list(compress(b, map(is_not, merged.values(), b.values()))):
        merged[name] = join(merged[name], b[name], site, a_halves, b_halves)
    for name in sorted(a.keys() ^ b.keys()) if not len(merged) == len(a) == len(b) else ():
        value = merged[name]
        if value.dtype is Dtype.HALF and not value.has(Trait.MAY_BE_UNBOUND):
            # Bound on one path only, so a fix must not take its dtype from this name.
            merged[name] = value.alias(Op.JOIN, value.node, site)
            merged[name].mark(Trait.MAY_BE_UNBOUND)
    return merged
