"""Tuples, lists and dicts. They are never changed in place: a name is bound to a new one."""

import ast

from dtype_lint.analysis.domain import lattice
from dtype_lint.analysis.domain.objects import Layer
from dtype_lint.analysis.domain.values import (
    SOME_OBJECT,
    UNKNOWN,
    UNREACHED,
    Choice,
    Dtype,
    Items,
    Text,
    Value,
)
from dtype_lint.analysis.interpreter import expressions
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.ops import Op

_MOST_ITEMS = 16


def members(items: Items) -> list[Value]:
    return items.items if items.rest in (None, UNKNOWN) else [*items.items, items.rest or UNKNOWN]


def element(value: Value, frame: ActiveFrame) -> Value:
    """Return what iterating over a value, or indexing it with something unknown, gives."""
    if isinstance(value, Items):
        return lattice.join_all(members(value)[:_MOST_ITEMS], frame.site)
    if isinstance(value, Layer):
        return lattice.join_all(value.children, frame.site)
    if isinstance(value, Choice):
        return lattice.join_all([element(option, frame) for option in value.options], frame.site)
    return UNKNOWN if value.dtype is Dtype.OBJECT else value


def item(items: Items, index: int) -> Value:
    known, rest = items.items, items.rest
    if index < 0 and rest is not None and rest is not UNKNOWN:
        return rest
    if -len(known) <= index < len(known):
        return known[index]
    return rest or UNKNOWN


def named(items: Items, name: str) -> Value:
    return items.items[items.names.index(name)] if name in items.names else items.rest or UNKNOWN


def subscript(items: Items, node: ast.expr, frame: ActiveFrame) -> Value:
    if isinstance(node, ast.Slice):
        return _sliced(items, node, frame)
    index = expressions.evaluate(node, frame)
    if isinstance(index, Text):
        return named(items, index.text)
    if index.const is not None and abs(index.const) < 1000:
        return item(items, int(index.const))
    # A table of callables, such as activations by name, says nothing about the one chosen.
    return UNKNOWN if len(items.names) > 4 else element(items, frame)


def _sliced(items: Items, node: ast.Slice, frame: ActiveFrame) -> Value:
    if not items.items:
        return items
    bounds = [
        expressions.evaluate(part, frame).const if part else None
        for part in (node.lower, node.upper)
    ]
    parts = zip((node.lower, node.upper), bounds, strict=True)
    if node.step or any(part and (bound is None or abs(bound) > 1000) for part, bound in parts):
        return Items([], element(items, frame))
    lower, upper = (None if bound is None else int(bound) for bound in bounds)
    closed = upper is not None and 0 <= upper <= len(items.items)
    return Items(items.items[lower:upper], None if closed else items.rest)


def append(items: Items, value: Value, frame: ActiveFrame) -> Items:
    if items.rest is None and len(items.items) < _MOST_ITEMS:
        return Items([*items.items, value])
    return Items(items.items, lattice.join(items.rest or UNREACHED, value, frame.site))


def holding(items: Items, value: Value, frame: ActiveFrame) -> Items:
    """Return a container that has a value under a key which is not known."""
    return Items(items.items, lattice.join(items.rest or UNREACHED, value, frame.site), items.names)


def updated(items: Items, fields: dict[str, Value]) -> Items:
    merged = dict(zip(items.names, items.items, strict=False)) | fields
    return Items(list(merged.values()), items.rest, list(merged))


def concatenate(left: Items, right: Value) -> Items:
    if right.dtype in (Dtype.HALF, Dtype.WIDE):
        right = Items([], right)  # Its rows.
    if not isinstance(right, Items):
        return Items(left.items, left.rest or UNKNOWN)
    if left.rest is None and len(left.items) < _MOST_ITEMS:
        return Items(left.items + right.items, right.rest)
    return Items(left.items, left.rest or right.rest or UNKNOWN)


def operate(op: Op, left: Value, right: Value) -> Value:
    """Apply `+` or `*` where one side is not a number or a tensor."""
    if not isinstance(left, Items):
        return (
            UNKNOWN if isinstance(right, Items) or left.dtype is not Dtype.OBJECT else SOME_OBJECT
        )
    if op is Op.ADD:
        return concatenate(left, right)
    return Items([], left.items[0] if left.items else left.rest)
