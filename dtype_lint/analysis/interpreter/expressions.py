"""Evaluate expressions."""

import ast
from collections.abc import Callable
from typing import Any

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain import dtypes, lattice
from dtype_lint.analysis.domain.frames import Branch
from dtype_lint.analysis.domain.objects import Function
from dtype_lint.analysis.domain.values import (
    A_FLOAT,
    AN_INTEGER,
    FALSE,
    NONE,
    SOME_OBJECT,
    TRUE,
    UNKNOWN,
    Dtype,
    Evidence,
    Guard,
    Items,
    Text,
    Trait,
    Value,
    is_tensor,
)
from dtype_lint.analysis.interpreter import (
    attributes,
    autocasting,
    calls,
    containers,
    names,
    parameters,
    scalars,
    statements,
    tensors,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.operators import (
    BINARY_OPERATORS,
    COMPARE,
    IN_PLACE_OPERATORS,
    INVERT,
    NEGATE,
    SUBSCRIPT,
)
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import BINARY, UNARY
from dtype_lint.model.halves import BOTH, NEITHER, Halves

_SMALL_INTEGERS = [
    Value(Op.LITERAL, Dtype.NUMBER, traits=AN_INTEGER, const=float(n)) for n in range(16)
]
_MINUS_ONE = Value(Op.LITERAL, Dtype.NUMBER, traits=AN_INTEGER, const=-1.0)
_MOST_ITEMS = 200
_MOST_UNROLLED = 8
_OF_OBJECTS = frozenset({ast.Is, ast.IsNot, ast.In, ast.NotIn})
_EQUALITIES = (ast.Eq, ast.NotEq)


def evaluate(node: ast.expr, frame: ActiveFrame) -> Value:
    if type(node) is ast.Name:
        return frame.scope.get(node.id) or names.look_up(node.id, frame)
    if type(node) is ast.Attribute:
        return attributes.evaluate(node, frame)
    if type(node) is ast.Call:
        return calls.evaluate(node, frame)
    return _HANDLERS.get(type(node), _unsupported)(node, frame)


def _unsupported(node: ast.expr, frame: ActiveFrame) -> Value:
    return SOME_OBJECT if isinstance(node, ast.JoinedStr) else UNKNOWN


def _constant(node: ast.Constant, frame: ActiveFrame) -> Value:
    value = node.value
    if value is None:
        return NONE
    if type(value) is int and value < len(_SMALL_INTEGERS):
        return _SMALL_INTEGERS[value]
    if type(value) is int or type(value) is float:
        return scalars.literal(value, node, frame.site)
    if type(value) is str:
        return Text(value) if len(value) < 40 else SOME_OBJECT
    return TRUE if value is True else FALSE if value is False else SOME_OBJECT


def _binary(node: ast.BinOp, frame: ActiveFrame) -> Value:
    left, right = evaluate(node.left, frame), evaluate(node.right, frame)
    return operate(type(node.op), left, right, (node.left, node.right), node, frame)


def operate(
    kind: type,
    left: Value,
    right: Value,
    nodes: tuple[ast.expr, ast.expr],
    node: Any,
    frame: ActiveFrame,
) -> Value:
    """Apply a binary operator, for an expression or an augmented assignment."""
    api = BINARY_OPERATORS.get(kind)
    if api is None:
        return UNKNOWN
    if left.dtype is Dtype.NUMBER and right.dtype is Dtype.NUMBER:
        return scalars.compute(api.op, (left, right), node, frame.site)
    if left.dtype is Dtype.OBJECT or right.dtype is Dtype.OBJECT:
        return containers.operate(api.op, left, right)
    if left.site is None and right.site is None:
        return UNKNOWN
    if type(node) is ast.AugAssign and left.framework == TORCH and is_tensor(left):
        api = IN_PLACE_OPERATORS[kind]
    return tensors.apply(api, (left, right), nodes, BINARY, node, frame)


def _unary(node: ast.UnaryOp, frame: ActiveFrame) -> Value:
    value, kind = evaluate(node.operand, frame), type(node.op)
    if kind is ast.Not:
        return (
            Guard(value.false, value.true, value.named) if isinstance(value, Guard) else SOME_OBJECT
        )
    if kind is ast.UAdd:
        return value
    if value.dtype is Dtype.NUMBER and kind is ast.USub:
        if value is _SMALL_INTEGERS[1]:
            return _MINUS_ONE
        return scalars.compute(Op.NEGATE, (value,), node, frame.site)
    if not is_tensor(value):
        return UNKNOWN
    api = NEGATE if kind is ast.USub else INVERT
    return tensors.apply(api, (value,), (node.operand,), UNARY, node, frame)


def _boolean(node: ast.BoolOp, frame: ActiveFrame) -> Value:
    values = [evaluate(value, frame) for value in node.values]
    if Guard not in map(type, values):
        return lattice.join_all(values, frame.site)
    every, some, named = BOTH, NEITHER, NEITHER
    conjunction = isinstance(node.op, ast.And)
    for value, test in zip(values, node.values, strict=True):
        if conjunction and _asks_for_a_tensor(test):
            continue  # whatever has a half type is one
        true, false = truth(value)
        every &= true if conjunction else false
        some |= false if conjunction else true
        named |= value.named if isinstance(value, Guard) else NEITHER
    return Guard(every, some, named) if conjunction else Guard(some, every, named)


def _asks_for_a_tensor(test: ast.expr) -> bool:
    if not (isinstance(test, ast.Call) and test.args):
        return False
    name = getattr(test.func, "attr", None) or getattr(test.func, "id", "")
    asked = getattr(test.args[-1], "attr", None) or getattr(test.args[-1], "value", None)
    return name == "is_tensor" or (name, asked) in (("isinstance", "Tensor"), ("hasattr", "dtype"))


def truth(test: Value) -> tuple[Halves, Halves]:
    """Return the half types for which a test can be true, and can be false."""
    return (test.true, test.false) if isinstance(test, Guard) else (BOTH, BOTH)


def _compare(node: ast.Compare, frame: ActiveFrame) -> Value:
    other = node.comparators[0]
    if type(other) is ast.Constant and other.value is None:
        return SOME_OBJECT
    left, right = evaluate(node.left, frame), evaluate(other, frame)
    if left.dtype is Dtype.OBJECT or right.dtype is Dtype.OBJECT:
        return dtypes.compare(left, node.ops[0], right) or SOME_OBJECT
    if type(node.ops[0]) in _OF_OBJECTS:
        return SOME_OBJECT
    if not (is_tensor(left) or is_tensor(right)):
        return SOME_OBJECT
    return tensors.apply(COMPARE, (left, right), (node.left, other), BINARY, node, frame)


def settled(test: ast.expr, frame: ActiveFrame) -> bool | None:
    """Decide `self.scale != 1.0` for an instance whose maker is in sight."""
    if type(test) is ast.UnaryOp and type(test.op) is ast.Not:
        inner = settled(test.operand, frame)
        return None if inner is None else not inner
    if type(test) is not ast.Compare or type(test.left) is not ast.Attribute or not frame.instance:
        return None
    value = frame.instance.attributes.get(test.left.attr, UNKNOWN)
    if value.const is None or value.op is not Op.LITERAL or value.traits != A_FLOAT:
        return None
    other = getattr(test.comparators[0], "value", None)
    is_own = getattr(test.left.value, "id", "") == "self" and frame.instance.arguments is not None
    if is_own and type(other) in (int, float) and type(test.ops[0]) in _EQUALITIES:
        return (value.const == other) == isinstance(test.ops[0], ast.Eq)
    return None


def _conditional(node: ast.IfExp, frame: ActiveFrame) -> Value:
    if (taken := settled(node.test, frame)) is not None:
        return evaluate(node.body if taken else node.orelse, frame)
    test = evaluate(node.test, frame)
    if type(test) is not Guard:
        return lattice.join(evaluate(node.body, frame), evaluate(node.orelse, frame), frame.site)
    halves, site = frame.halves, frame.site
    if frame.is_local:
        frame.state.records.branches.append(Branch(test, node, site))
    arms = []
    for arm, live in ((node.body, test.true & halves), (node.orelse, test.false & halves)):
        frame.halves = live
        frame.begin(site.statement)
        arms.append((evaluate(arm, frame), live))
    frame.halves, frame.site = halves, site
    (a, a_halves), (b, b_halves) = arms
    if not (a_halves and b_halves):
        return a if a_halves else b
    return lattice.join(a, b, site, a_halves, b_halves)


def _subscript(node: ast.Subscript, frame: ActiveFrame) -> Value:
    value = evaluate(node.value, frame)
    if type(value) is Items:
        return containers.subscript(value, node.slice, frame)
    if value.dtype is Dtype.OBJECT:
        return containers.element(value, frame)
    if not is_tensor(value):
        if type(node.slice) is ast.Call:
            evaluate(node.slice, frame)
        return value
    index = (
        SOME_OBJECT if type(node.slice) in (ast.Tuple, ast.Slice) else evaluate(node.slice, frame)
    )
    if isinstance(index, Text) and (logits := parameters.logits_in(value, index.text, node, frame)):
        return logits
    if isinstance(index, Text) and (
        (value.evidence < Evidence.EXPECTED and value.op is not Op.CALL)
        or heuristics.named_as(index.text, frame.names) not in heuristics.FLOATING
    ):
        return UNKNOWN  # a dict, then; a layer's input may be a dict of activations
    result = tensors.apply(SUBSCRIPT, (value,), (node.value,), UNARY, node, frame)
    is_unnamed = isinstance(index, Text) and not heuristics.ACTIVATION.fits(index.text, frame.names)
    if is_unnamed and value.op is Op.PARAMETER and not frame.state.half_weights:
        result.evidence = min(result.evidence, Evidence.GUESSED)  # Nothing casts a batch.
    is_element = index.dtype not in (Dtype.INT, Dtype.OBJECT)
    if value.dtype is Dtype.WIDE and value.framework == TORCH and is_element:
        result.mark(Trait.WEAK)  # It has no dimensions, and so promotes nothing.
    return result


def _sequence(node: ast.Tuple | ast.List | ast.Set, frame: ActiveFrame) -> Value:
    result = Items([])
    for element in node.elts[:_MOST_ITEMS]:
        if type(element) is ast.Starred:
            result = containers.concatenate(result, evaluate(element.value, frame))
        elif result.rest is None:
            result.items.append(evaluate(element, frame))
        else:
            result = containers.append(result, evaluate(element, frame), frame)
    result.node = node
    return result


def _dictionary(node: ast.Dict, frame: ActiveFrame) -> Value:
    keys = [key.value if isinstance(key, ast.Constant) else "" for key in node.keys[:_MOST_ITEMS]]
    items = [evaluate(value, frame) for value in node.values[:_MOST_ITEMS]]
    rest = UNKNOWN if "" in keys else None
    return Items(items, rest, [str(key) for key in keys]).written(node.values)


def _comprehension(
    node: ast.ListComp | ast.GeneratorExp | ast.DictComp, frame: ActiveFrame
) -> Value:
    scope = frame.scope
    frame.scope = scope.copy()
    if isinstance(node, ast.ListComp | ast.GeneratorExp) and (each := _unrolled(node, frame)):
        frame.scope = scope
        return each
    for clause in node.generators:
        statements.assign(
            clause.target, containers.element(evaluate(clause.iter, frame), frame), frame
        )
    value = evaluate(node.value if isinstance(node, ast.DictComp) else node.elt, frame)
    frame.scope = scope
    return Items([], value)


def _unrolled(node: ast.ListComp | ast.GeneratorExp, frame: ActiveFrame) -> Items | None:
    """Keep apart the results of `f(t) for t in (q, k, v)`."""
    clause, *others = node.generators
    written = getattr(clause.iter, "elts", ())
    is_plain = all(isinstance(each, ast.Name) for each in written) and not (others or clause.ifs)
    if not (is_plain and 0 < len(written) <= _MOST_UNROLLED):
        return None
    results = []
    for value in [evaluate(each, frame) for each in written]:
        statements.assign(clause.target, value, frame)
        results.append(evaluate(node.elt, frame))
    return Items(results)


def _lambda(node: ast.Lambda, frame: ActiveFrame) -> Value:
    function = Function(node, frame.module, outer=frame)
    frame.closures.append(function)
    return function


def _named(node: ast.NamedExpr, frame: ActiveFrame) -> Value:
    value = evaluate(node.value, frame)
    frame.bind(node.target.id, value)
    return value


def _inner(node: ast.Await | ast.Yield | ast.Starred, frame: ActiveFrame) -> Value:
    if node.value:
        evaluate(node.value, frame)
    if type(node) is ast.Yield:
        autocasting.note_yield(node, frame)
    return UNKNOWN


_HANDLERS: dict[type, Callable[[Any, ActiveFrame], Value]] = {
    ast.Constant: _constant,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.Subscript: _subscript,
    ast.Slice: lambda node, frame: SOME_OBJECT,
    ast.Tuple: _sequence,
    ast.List: _sequence,
    ast.Set: _sequence,
    ast.Dict: _dictionary,
    ast.ListComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.DictComp: _comprehension,
    ast.Lambda: _lambda,
    ast.NamedExpr: _named,
    ast.Await: _inner,
    ast.Yield: _inner,
}
