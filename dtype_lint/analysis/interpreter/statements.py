"""Execute statements: bindings and definitions."""

import ast
from collections.abc import Callable, Iterable
from typing import Any

from dtype_lint.analysis import queries
from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.objects import Function, Instance, Model
from dtype_lint.analysis.domain.values import (
    SETTING,
    UNKNOWN,
    Clash,
    Dtype,
    Items,
    Operand,
    Text,
    Trait,
    Value,
    is_tensor,
)
from dtype_lint.analysis.interpreter import (
    autocasting,
    classes,
    containers,
    control_flow,
    expressions,
    models,
    names,
    surveys,
    tensors,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.analysis.steps import StatementRun
from dtype_lint.frameworks.api import Api, Mixing, Returns
from dtype_lint.frameworks.arrays import NO_FRAMEWORK, TORCH
from dtype_lint.frameworks.operators import SUBSCRIPT
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import UNARY, Role

_FILL = Api("[]=", NO_FRAMEWORK, Op.FILL, returns=Returns.FIRST, in_place=True)
_COPY = Api("[]=", NO_FRAMEWORK, Op.WRITE, returns=Returns.FIRST, in_place=True)
_PUT = Api("[]=", TORCH, Op.WRITE, returns=Returns.FIRST, mixing=Mixing.REFUSES, in_place=True)


def execute(body: Iterable[ast.stmt], frame: ActiveFrame) -> bool:
    """Run a block, and tell whether control can reach its end."""
    for node in body:
        if handler := _HANDLERS.get(type(node)):
            site = frame.site = Site(frame, node)
            is_passed = handler(node, frame) is not False
            if frame.steps is not None:
                frame.steps.append(StatementRun(site, frame.scope, frame.returns[-1:]))
            if not is_passed:
                return False
    return True


def _expression(node: ast.Expr, frame: ActiveFrame) -> None:
    if type(node.value) is not ast.Constant:
        value = expressions.evaluate(node.value, frame)
        if frame.steps is not None:
            frame.steps.append(
                StatementRun(frame.site, frame.scope, [Operand(value, node.value, frame.site)])
            )


def _assignment(node: ast.Assign | ast.AnnAssign, frame: ActiveFrame) -> None:
    if (source := node.value) is not None:
        value = expressions.evaluate(source, frame)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if type(target) is not ast.Name:
                assign(target, value, frame, source)
            elif frame.scope.get(name := target.id) is not value:
                if value.op is Op.ADD and frame.state.open_loops and _adds_to(name, value):
                    frame.state.records.accumulations.append(value)
                frame.bind(name, value)


def _adds_to(name: str, value: Value) -> bool:
    return value.dtype is Dtype.HALF and any(
        getattr(each, "id", "") == name for each in value.nodes
    )


def _augmented(node: ast.AugAssign, frame: ActiveFrame) -> None:
    left, right = expressions.evaluate(node.target, frame), expressions.evaluate(node.value, frame)
    value = expressions.operate(type(node.op), left, right, (node.target, node.value), node, frame)
    if frame.state.open_loops and value.op is Op.ADD and value.dtype is Dtype.HALF:
        frame.state.records.accumulations.append(value)
    assign(node.target, value, frame)


def assign(
    target: ast.expr, value: Value, frame: ActiveFrame, source: ast.expr | None = None
) -> None:
    if type(target) is ast.Name:
        frame.bind(target.id, value)
    elif type(target) is ast.Attribute:
        owner = expressions.evaluate(target.value, frame)
        if source is not None and isinstance(value, Model):
            value = models.attach(target, value, source, frame)
        elif frame.state.finds_setups and target.attr == "data":
            surveys.note_new_data(owner, value, frame)
        if isinstance(owner, Instance):
            if owner.cls.casts_every_array and frame.constructing and value.dtype is Dtype.WIDE:
                value = tensors.cast(value, source or target, frame)
                value.mark(Trait.WEIGHT)
            owner.attributes[target.attr] = value
            if value is not SETTING and getattr(target.value, "id", "") == "self":
                frame.bind("self." + target.attr, value)
                frame.sets_attributes = True
    elif isinstance(target, ast.Tuple | ast.List):
        _unpack(target.elts, value, frame)
    elif isinstance(target, ast.Subscript):
        _store(target, value, frame, source or target)


def _unpack(targets: list[ast.expr], value: Value, frame: ActiveFrame) -> None:
    shift = 0
    for index, target in enumerate(targets):
        if isinstance(target, ast.Starred):
            shift = len(targets)
            assign(target.value, UNKNOWN, frame)
        elif isinstance(value, Items):
            assign(target, containers.item(value, index - shift), frame)
        elif is_tensor(value):
            part = tensors.apply(SUBSCRIPT, (value,), (target,), UNARY, target, frame)
            assign(target, part, frame)
        else:
            assign(target, UNKNOWN if value.dtype is Dtype.OBJECT else value, frame)


def _store(target: ast.Subscript, value: Value, frame: ActiveFrame, source: ast.expr) -> None:
    base, index = (
        expressions.evaluate(target.value, frame),
        expressions.evaluate(target.slice, frame),
    )
    if (
        isinstance(index, Text)
        and base.dtype is not Dtype.OBJECT
        and isinstance(target.value, ast.Name)
    ):
        base = Items([], UNKNOWN)  # a dict from elsewhere
    if isinstance(base, Model) and isinstance(value, Model):
        models.attach(target, value, source, frame)
    elif isinstance(base, Items):
        if not (base.items or isinstance(index, Text)):
            assign(target.value, containers.holding(base, value, frame), frame)
        elif isinstance(index, Text):
            assign(target.value, containers.updated(base, {index.text: value}), frame)
    elif is_tensor(base) and value.dtype is not Dtype.OBJECT and not isinstance(index, Text):
        parts = index.items if isinstance(index, Items) else [index]
        chooser = next((part for part in parts if is_tensor(part)), UNKNOWN)
        inputs, nodes = (base, chooser, value), (target.value, target.slice, source)
        if value.dtype is Dtype.NUMBER:
            api, roles = _FILL, (Role.INPUT, Role.CONDITION, Role.FILL)
        else:
            by_tensor = chooser.dtype in (Dtype.INT, Dtype.BOOL) or chooser.has(Trait.GIVEN_MASK)
            by_tensor |= any(each.op is Op.CONCAT for each in queries.sources(chooser))
            refuses = by_tensor and base.framework == TORCH and source is not target
            api, roles = _PUT if refuses else _COPY, (Role.INPUT, Role.CONDITION, Role.OTHER)
        result = tensors.apply(api, inputs, nodes, roles, target, frame)
        if (
            api is _COPY
            and base.dtype is Dtype.WIDE
            and value.dtype is Dtype.HALF
            and source is not target
        ):
            frame.state.records.promotions.append(
                Clash(result, result.operand(0), result.operand(2))
            )
        if not isinstance(target.value, ast.Subscript):
            assign(target.value, result, frame)


def _return(node: ast.Return, frame: ActiveFrame) -> bool:
    if node.value is not None:
        value = expressions.evaluate(node.value, frame)
        frame.returns.append(Operand(value, node.value, frame.site))
    return False


def _with(node: ast.With, frame: ActiveFrame) -> bool:
    before = frame.autocast, frame.region, frame.widens
    for item in node.items:
        autocasting.enter(item.context_expr, frame)
        if item.optional_vars:
            assign(item.optional_vars, UNKNOWN, frame)
    reached = execute(node.body, frame)
    frame.autocast, frame.region, frame.widens = before
    return reached


def _definition(node: ast.FunctionDef | ast.ClassDef, frame: ActiveFrame) -> None:
    if frame.node is frame.module.tree:
        if node.name in frame.scope:
            frame.bind(node.name, UNKNOWN)
        return  # top-level names are resolved on demand
    if isinstance(node, ast.ClassDef):
        value: Value = classes.define(node, frame, outer=frame)
    else:
        value = Function(node, frame.module, outer=frame)
    frame.closures.append(value)
    frame.bind(node.name, value)


def _import(node: ast.Import | ast.ImportFrom, frame: ActiveFrame) -> None:
    if frame.node is not frame.module.tree:
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            frame.bind(name, names.imported(node, alias, frame))


def _leave(node: ast.stmt, frame: ActiveFrame) -> bool:
    return False


_HANDLERS: dict[type, Callable[[Any, ActiveFrame], bool | None]] = {
    ast.Expr: _expression,
    ast.Assign: _assignment,
    ast.AnnAssign: _assignment,
    ast.AugAssign: _augmented,
    ast.Return: _return,
    ast.If: control_flow.branch,
    ast.For: control_flow.loop,
    ast.AsyncFor: control_flow.loop,
    ast.While: control_flow.loop,
    ast.With: _with,
    ast.AsyncWith: _with,
    ast.Try: control_flow.attempt,
    ast.Match: control_flow.match,
    ast.FunctionDef: _definition,
    ast.AsyncFunctionDef: _definition,
    ast.ClassDef: _definition,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.Raise: _leave,
    ast.Continue: control_flow.jump,
    ast.Break: control_flow.jump,
}
