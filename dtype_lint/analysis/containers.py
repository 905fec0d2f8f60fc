"""Tuples, lists and dicts. They are never changed in place: a name is bound to a new one."""

import ast

from dtype_lint.analysis import expressions, joins
from dtype_lint.analysis.frames import Frame
from dtype_lint.analysis.objects import Layer
from dtype_lint.analysis.values import (
    NOTHING,
    OBJECT,
    OTHER,
    Choice,
    Items,
    Text,
    Value,
)
from dtype_lint.frameworks import ops

_MOST_ITEMS = 16


def members(items: Items) -> list[Value]:
    return items.items if items.rest in (None, NOTHING) else [*items.items, items.rest or NOTHING]


def element(value: Value, frame: Frame) -> Value:
    """Return what iterating over a value, or indexing it with something unknown, gives."""
    if isinstance(value, Items):
        return joins.join_all(members(value)[:_MOST_ITEMS], frame.site)
    if isinstance(value, Layer):
        return joins.join_all(value.children, frame.site)
    if isinstance(value, Choice):
        return joins.join_all([element(option, frame) for option in value.options], frame.site)
    return NOTHING if value.dtype == OBJECT else value


def item(items: Items, index: int) -> Value:
    known, rest = items.items, items.rest
    if index < 0 and rest is not None and rest is not NOTHING:
        return rest
    if -len(known) <= index < len(known):
        return known[index]
    return rest or NOTHING


def named(items: Items, name: str) -> Value:
    return items.items[items.names.index(name)] if name in items.names else items.rest or NOTHING


def subscript(items: Items, node: ast.expr, frame: Frame) -> Value:
    if isinstance(node, ast.Slice):
        return _sliced(items, node, frame)
    index = expressions.evaluate(node, frame)
    if isinstance(index, Text):
        return named(items, index.text)
    if index.const is not None and abs(index.const) < 1000:
        return item(items, int(index.const))
    # A table of callables, such as activations by name, says nothing about the one chosen.
    return NOTHING if len(items.names) > 4 else element(items, frame)


def _sliced(items: Items, node: ast.Slice, frame: Frame) -> Value:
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


def append(items: Items, value: Value, frame: Frame) -> Items:
    if items.rest is None and len(items.items) < _MOST_ITEMS:
        return Items([*items.items, value])
    return Items(items.items, joins.join(items.rest or NOTHING, value, frame.site))


def concatenate(left: Items, right: Value) -> Items:
    if not isinstance(right, Items):
        return Items(left.items, left.rest or NOTHING)
    if left.rest is None and len(left.items) < _MOST_ITEMS:
        return Items(left.items + right.items, right.rest)
    return Items(left.items, left.rest or NOTHING)


def operate(op: str, left: Value, right: Value) -> Value:
    """Apply `+` or `*` where one side is not a number or a tensor."""
    if not isinstance(left, Items):
        return NOTHING if isinstance(right, Items) or left.dtype != OBJECT else OTHER
    if op == ops.ADD:
        return concatenate(left, right)
    return Items([], left.items[0] if left.items else left.rest)
