"""Evaluate expressions."""

import ast
from collections.abc import Callable
from typing import Any

from dtype_lint.analysis import (
    attributes,
    calls,
    containers,
    dtypes,
    joins,
    names,
    scalars,
    statements,
    tensors,
)
from dtype_lint.analysis.assumptions import role_of
from dtype_lint.analysis.frames import Branch, Frame
from dtype_lint.analysis.objects import Function
from dtype_lint.analysis.values import (
    EXPECTED,
    FALSE,
    INT,
    INTEGRAL,
    NONE,
    NOTHING,
    OBJECT,
    OTHER,
    SCALAR,
    TRUE,
    WEAK,
    WIDE,
    Guard,
    Items,
    Text,
    Value,
    is_tensor,
)
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import BOOLEAN, BOTH, FIRST, FLOAT, SAME, TORCH, Api

OPERATORS: dict[type, Api] = {
    ast.Add: Api("+", "", ops.ADD),
    ast.Sub: Api("-", "", ops.SUBTRACT),
    ast.Mult: Api("*", "", ops.MULTIPLY),
    ast.Div: Api("/", "", ops.DIVIDE, result=FLOAT),
    ast.Pow: Api("**", "", ops.POWER),
    ast.MatMult: Api("@", "", ops.MATMUL),
    ast.FloorDiv: Api("//", "", ops.ROUND),
    ast.Mod: Api("%", "", ops.ROUND),
    ast.BitAnd: Api("&", "", ops.LOGICAL, result=SAME),
    ast.BitOr: Api("|", "", ops.LOGICAL, result=SAME),
}
_IN_PLACE = {
    kind: Api(api.name + "=", TORCH, api.op, result=FIRST, in_place=True)
    for kind, api in OPERATORS.items()
}
NEGATE = Api("-", "", ops.NEGATE)
_INVERT = Api("~", "", ops.LOGICAL)
COMPARE = Api("<", "", ops.COMPARE, result=BOOLEAN)
INDEX = Api("[]", "", ops.MOVE)
_SMALL_INTEGERS = [Value(ops.LITERAL, SCALAR, facts=INTEGRAL, const=float(n)) for n in range(16)]
_MINUS_ONE = Value(ops.LITERAL, SCALAR, facts=INTEGRAL, const=-1.0)
_MOST_ITEMS = 200


def evaluate(node: ast.expr, frame: Frame) -> Value:
    if type(node) is ast.Name:
        return frame.scope.get(node.id) or names.look_up(node.id, frame)
    if type(node) is ast.Attribute:
        return attributes.evaluate(node, frame)
    if type(node) is ast.Call:
        return calls.evaluate(node, frame)
    return _HANDLERS.get(type(node), _unsupported)(node, frame)


def _unsupported(node: ast.expr, frame: Frame) -> Value:
    return OTHER if isinstance(node, ast.JoinedStr) else NOTHING


def _constant(node: ast.Constant, frame: Frame) -> Value:
    value = node.value
    if value is None:
        return NONE
    if type(value) is int and value < len(_SMALL_INTEGERS):
        return _SMALL_INTEGERS[value]
    if type(value) is int or type(value) is float:
        return scalars.literal(value, node, frame.site)
    if type(value) is str:
        return Text(value) if len(value) < 40 else OTHER
    return TRUE if value is True else FALSE if value is False else OTHER


def _binary(node: ast.BinOp, frame: Frame) -> Value:
    left, right = evaluate(node.left, frame), evaluate(node.right, frame)
    return operate(type(node.op), left, right, (node.left, node.right), node, frame)


def operate(
    kind: type, left: Value, right: Value, nodes: tuple[ast.expr, ast.expr], node: Any, frame: Frame
) -> Value:
    """Apply a binary operator, for an expression or an augmented assignment."""
    api = OPERATORS.get(kind)
    if api is None:
        return NOTHING
    if left.dtype == SCALAR and right.dtype == SCALAR:
        return scalars.compute(api.op, (left, right), node, frame.site)
    if left.dtype == OBJECT or right.dtype == OBJECT:
        return containers.operate(api.op, left, right)
    if left.site is None and right.site is None:
        return NOTHING
    if type(node) is ast.AugAssign and left.framework == TORCH and is_tensor(left):
        api = _IN_PLACE[kind]
    return tensors.apply(api, (left, right), nodes, "xy", node, frame)


def _unary(node: ast.UnaryOp, frame: Frame) -> Value:
    value, kind = evaluate(node.operand, frame), type(node.op)
    if kind is ast.Not:
        return Guard(value.false, value.true, value.named) if isinstance(value, Guard) else OTHER
    if kind is ast.UAdd:
        return value
    if value.dtype == SCALAR and kind is ast.USub:
        if value is _SMALL_INTEGERS[1]:
            return _MINUS_ONE
        return scalars.compute(ops.NEGATE, (value,), node, frame.site)
    if not is_tensor(value):
        return NOTHING
    api = NEGATE if kind is ast.USub else _INVERT
    return tensors.apply(api, (value,), (node.operand,), "x", node, frame)


def _boolean(node: ast.BoolOp, frame: Frame) -> Value:
    values = [evaluate(value, frame) for value in node.values]
    if not any(isinstance(value, Guard) for value in values):
        return joins.join_all(values, frame.site)
    every, some, named = BOTH, 0, 0
    conjunction = isinstance(node.op, ast.And)
    for value, test in zip(values, node.values, strict=True):
        if conjunction and _asks_for_a_tensor(test):
            continue  # whatever has a half type is one
        true, false = truth(value)
        every &= true if conjunction else false
        some |= false if conjunction else true
        named |= value.named if isinstance(value, Guard) else 0
    return Guard(every, some, named) if conjunction else Guard(some, every, named)


def _asks_for_a_tensor(test: ast.expr) -> bool:
    if not (isinstance(test, ast.Call) and test.args):
        return False
    name = getattr(test.func, "attr", None) or getattr(test.func, "id", "")
    asked = getattr(test.args[-1], "attr", None) or getattr(test.args[-1], "value", None)
    return name == "is_tensor" or (name, asked) in (("isinstance", "Tensor"), ("hasattr", "dtype"))


def truth(test: Value) -> tuple[int, int]:
    """Return the half types for which a test can be true, and can be false."""
    return (test.true, test.false) if isinstance(test, Guard) else (BOTH, BOTH)


def _compare(node: ast.Compare, frame: Frame) -> Value:
    if type(node.comparators[0]) is ast.Constant and node.comparators[0].value is None:
        return OTHER
    left, right = evaluate(node.left, frame), evaluate(node.comparators[0], frame)
    if left.dtype == OBJECT or right.dtype == OBJECT:
        return dtypes.compare(left, node.ops[0], right) or OTHER
    if isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
        return OTHER
    if not (is_tensor(left) or is_tensor(right)):
        return OTHER
    nodes = (node.left, node.comparators[0])
    return tensors.apply(COMPARE, (left, right), nodes, "xy", node, frame)


def _conditional(node: ast.IfExp, frame: Frame) -> Value:
    test = evaluate(node.test, frame)
    if not isinstance(test, Guard):
        return joins.join(evaluate(node.body, frame), evaluate(node.orelse, frame), frame.site)
    halves, site = frame.halves, frame.site
    if frame.module is frame.flow.module:
        frame.flow.branches.append(Branch(test, node, site))
    arms = []
    for arm, live in ((node.body, test.true & halves), (node.orelse, test.false & halves)):
        frame.halves = live
        frame.begin(site.statement)
        arms.append((evaluate(arm, frame), live))
    frame.halves, frame.site = halves, site
    (a, a_halves), (b, b_halves) = arms
    if not (a_halves and b_halves):
        return a if a_halves else b
    return joins.join(a, b, site, a_halves, b_halves)


def _subscript(node: ast.Subscript, frame: Frame) -> Value:
    value = evaluate(node.value, frame)
    if isinstance(value, Items):
        return containers.subscript(value, node.slice, frame)
    if value.dtype == OBJECT:
        return containers.element(value, frame)
    if not is_tensor(value):
        return value
    index = OTHER if type(node.slice) in (ast.Tuple, ast.Slice) else evaluate(node.slice, frame)
    if isinstance(index, Text) and (
        value.evidence < EXPECTED or role_of(index.text) not in ("", "activation")
    ):
        return NOTHING  # a dict, then; a layer's input may be a dict of activations
    result = tensors.apply(INDEX, (value,), (node.value,), "x", node, frame)
    if value.dtype == WIDE and value.framework == TORCH and index.dtype != INT:
        # One element of a table has no dimensions, and so promotes nothing.
        result.facts |= WEAK if index.dtype != OBJECT else 0
    return result


def _sequence(node: ast.Tuple | ast.List | ast.Set, frame: Frame) -> Value:
    result = Items([])
    for element in node.elts[:_MOST_ITEMS]:
        if isinstance(element, ast.Starred):
            result = containers.concatenate(result, evaluate(element.value, frame))
        elif result.rest is None:
            result.items.append(evaluate(element, frame))
        else:
            result = containers.append(result, evaluate(element, frame), frame)
    result.node, result.data = node, frame.site
    return result


def _dictionary(node: ast.Dict, frame: Frame) -> Value:
    keys = [key.value if isinstance(key, ast.Constant) else "" for key in node.keys[:_MOST_ITEMS]]
    items = [evaluate(value, frame) for value in node.values[:_MOST_ITEMS]]
    return Items(items, names=[str(key) for key in keys])


def _comprehension(node: ast.ListComp | ast.GeneratorExp | ast.DictComp, frame: Frame) -> Value:
    scope = frame.scope
    frame.scope = scope.copy()
    for clause in node.generators:
        statements.assign(
            clause.target, containers.element(evaluate(clause.iter, frame), frame), frame
        )
    value = evaluate(node.value if isinstance(node, ast.DictComp) else node.elt, frame)
    frame.scope = scope
    return Items([], value)


def _lambda(node: ast.Lambda, frame: Frame) -> Value:
    function = Function(node, frame.module, outer=frame)
    frame.closures.append(function)
    return function


def _named(node: ast.NamedExpr, frame: Frame) -> Value:
    value = evaluate(node.value, frame)
    frame.bind(node.target.id, value)
    return value


def _inner(node: ast.Await | ast.Yield | ast.Starred, frame: Frame) -> Value:
    if node.value:
        evaluate(node.value, frame)
    return NOTHING


_HANDLERS: dict[type, Callable[[Any, Frame], Value]] = {
    ast.Constant: _constant,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.Subscript: _subscript,
    ast.Slice: lambda node, frame: OTHER,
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
