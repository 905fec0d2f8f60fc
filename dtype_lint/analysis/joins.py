"""Merge what two paths computed. A hazard on either path survives the merge."""

from collections.abc import Iterable

from dtype_lint.analysis.frames import Scope, Site
from dtype_lint.analysis.values import (
    BOOL,
    FRACTIONAL,
    HALF,
    HUGE,
    INHERITED,
    INT,
    INTEGRAL,
    MASK_INPUT,
    MAYBE,
    NONE,
    NOTHING,
    NUMPY,
    OBJECT,
    OPAQUE,
    OPTIONAL,
    OTHER,
    SCALAR,
    SETTING,
    UNBOUND,
    UNKNOWN,
    WEAK,
    WIDE,
    Choice,
    Dtype,
    Items,
    Object,
    Text,
    Value,
    is_tensor,
)
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import BOTH

_RANKS = {WIDE: 7, HALF: 6, OPAQUE: 5, NUMPY: 4, INT: 3, BOOL: 3, UNKNOWN: 2, SCALAR: 1}
_MOST_OPTIONS = 4
MOST_ORIGINS = 4


def join_all(values: Iterable[Value], site: Site) -> Value:
    result = None
    for value in values:
        result = value if result is None else join(result, value, site)
    return result or NOTHING


def join(a: Value, b: Value, site: Site, a_halves: int = BOTH, b_halves: int = BOTH) -> Value:
    """Merge two values, each of which is reached for the given half types."""
    if a is b:
        return a
    if a.dtype == OBJECT or b.dtype == OBJECT:
        return _join_objects(a, b, site)
    if a.dtype == SCALAR and b.dtype == SCALAR:
        return _join_scalars(a, b, site, a_halves, b_halves)
    if a is NOTHING or b is NOTHING:
        return b if a is NOTHING else a
    if _RANKS[b.dtype] > _RANKS[a.dtype]:
        a, b, a_halves, b_halves = b, a, b_halves, a_halves
    if a.dtype == WIDE != b.dtype and not a.halves & a_halves & ~b_halves and _narrows(b, a):
        return b
    if a.dtype == WIDE and a.facts & WEAK and b.dtype == HALF:
        return b  # the zero that a sum starts from
    result = Value(ops.JOIN, a.dtype, a.node, site)
    result.inputs, result.const = (a, b), a.const if a.const == b.const else None
    result.facts = (a.facts & b.facts) | (a.facts | b.facts) & (
        INHERITED | OPTIONAL | UNBOUND | MASK_INPUT
    )
    result.framework = a.framework or b.framework
    result.origins, result.evidence = a.origins, a.evidence
    result.halves = a.halves & a_halves
    if a.dtype == b.dtype:
        result.halves |= b.halves & b_halves
        result.evidence = max(a.evidence, b.evidence)
        result.origins = merge_origins(a.origins, b.origins)
    elif a.dtype == WIDE and b.dtype != SCALAR:
        result.facts |= MAYBE | a.facts & WEAK
    elif a.dtype == WIDE and b.const:  # a scale that is a tensor on one path and 1.0 on the other
        result.facts |= MAYBE
    elif a.dtype == HALF:
        result.halves = a.halves if a.site.halves == BOTH else BOTH
    a.used_by(result)
    b.used_by(result)
    return result


def merge_origins(a: tuple[Value, ...], b: tuple[Value, ...]) -> tuple[Value, ...]:
    if not b or a is b:
        return a
    return (a + tuple(origin for origin in b if origin not in a))[:MOST_ORIGINS]


def _narrows(cast: Value, wide: Value) -> bool:
    """Tell whether one path casts the other's float32 back, as `if wide: x = x.to(dtype)` does."""
    for _ in range(4):
        if not cast.inputs or cast.op not in ops.SAME_VALUES:
            return False
        if cast.op == ops.CAST and cast.inputs[0] is wide:
            return True
        cast = cast.inputs[0]
    return False


def _hazard(value: Value) -> float:
    """Rank a constant: the further outside float16's range, the higher."""
    size = abs(value.const or 0.0)
    return size if size >= HUGE else 1.0 if 0 < size < 1e-7 else 0.0


def _join_scalars(a: Value, b: Value, site: Site, a_halves: int, b_halves: int) -> Value:
    if _hazard(b) > _hazard(a):
        a, b, a_halves, b_halves = b, a, b_halves, a_halves
    if a.const != b.const and not _hazard(a):
        kind = (a.facts | b.facts) & FRACTIONAL or a.facts & b.facts & INTEGRAL
        return Value(ops.JOIN, SCALAR, facts=kind) if kind else SETTING
    result = Value(ops.JOIN, SCALAR, a.node, a.site, a.facts, a.const)
    result.data, result.halves = a.data, a.halves & a_halves
    if a.const == b.const:
        result.halves |= b.halves & b_halves
    return result


def _join_objects(a: Value, b: Value, site: Site) -> Value:
    if isinstance(a, Items) and isinstance(b, Items):
        return _join_items(a, b, site)
    if type(a) in (Object, Text) and type(b) is not Object:
        a, b = b, a
    if type(b) in (Object, Text):
        if b is NONE and is_tensor(a) and not a.facts & OPTIONAL:
            a = a.alias(ops.JOIN, a.node, site)
            a.facts |= OPTIONAL
        return OTHER if type(a) in (Object, Text) and b is not NONE else a
    if isinstance(a, Dtype) or isinstance(b, Dtype):
        return _join_dtypes(a, b)
    if a.dtype != OBJECT or b.dtype != OBJECT:
        plain, other = (a, b) if a.dtype != OBJECT else (b, a)
        return plain if plain.dtype in (HALF, WIDE) and isinstance(other, Items) else other
    options = list(a.options) if isinstance(a, Choice) else [a]
    options += [o for o in (b.options if isinstance(b, Choice) else [b]) if o not in options]
    return Choice(options[:_MOST_OPTIONS])


def _join_dtypes(a: Value, b: Value) -> Value:
    """A dtype that is chosen at run time was chosen with care, so it is never blamed."""
    if not (isinstance(a, Dtype) and isinstance(b, Dtype)):
        known = a if isinstance(a, Dtype) else b
        return known if isinstance(known, Dtype) and known.kind == HALF else Dtype(OPAQUE)
    if a.kind != b.kind:
        return Dtype(OPAQUE if WIDE in (a.kind, b.kind) else UNKNOWN)
    return Dtype(HALF) if a.kind == HALF and (a.literal or b.literal) else a


def _join_items(a: Items, b: Items, site: Site) -> Items:
    if len(a.items) < len(b.items):
        a, b = b, a
    if a.names and b.names and a.names != b.names:
        fields = dict(zip(a.names, a.items, strict=False))
        for name, value in zip(b.names, b.items, strict=False):
            fields[name] = join(fields[name], value, site) if name in fields else value
        return Items(list(fields.values()), a.rest or b.rest, list(fields))
    items = [join(x, y, site) for x, y in zip(a.items, b.items, strict=False)]
    result = Items(items + a.items[len(items) :], a.rest or b.rest, a.names or b.names)
    if len(a.items) != len(b.items):
        result.rest = result.rest or NOTHING
    return result


def join_scopes(
    a: Scope, b: Scope, site: Site, a_halves: int = BOTH, b_halves: int = BOTH
) -> Scope:
    if a is b:
        return a
    merged = b | a
    for name, value in b.items():
        if merged[name] is not value:
            merged[name] = join(merged[name], value, site, a_halves, b_halves)
    for name in a.keys() ^ b.keys() if not len(merged) == len(a) == len(b) else ():
        value = merged[name]
        if value.dtype == HALF and not value.facts & UNBOUND:
            # Bound on one path only, so a fix must not take its dtype from this name.
            merged[name] = value.alias(ops.JOIN, value.node, site)
            merged[name].facts |= UNBOUND
    return merged
