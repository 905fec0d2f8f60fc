"""Match the arguments of a call to the signature of a table's entry."""

import ast
from copy import copy
from functools import cache

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.frames import Frame
from dtype_lint.analysis.domain.objects import (
    Arguments,
)
from dtype_lint.analysis.domain.values import (
    NONE,
    SHAPE,
    Dtype,
    DtypeObject,
    Items,
    Text,
    Value,
    is_tensor,
)
from dtype_lint.analysis.heuristics import Named
from dtype_lint.analysis.interpreter import (
    containers,
    tensors,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks import (
    FUNCTIONS,
)
from dtype_lint.frameworks.api import Api, Quirk, Returns
from dtype_lint.frameworks.arrays import KERAS, TF, TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import BINARY, Role, Roles

_MOVE = Api("to", TORCH, Op.MOVE, quirks=(Quirk.KEEPS_RANK,))
_OUT = Api("out", TORCH, Op.WRITE, returns=Returns.FIRST, in_place=True)
_NEAREST = Api("tensorflow.image.resize", TF, Op.RESAMPLE)
_BETWEEN_TENSORS = {"max": FUNCTIONS["torch.maximum"], "min": FUNCTIONS["torch.minimum"]}
_INDICES = Value(Op.RANK, Dtype.INT)


def _dtype_argument(value: Value, node: ast.expr, api: Api, frame: Frame) -> DtypeObject | None:
    """Return the dtype that an argument asks for. `Tensor.to` also takes devices and tensors."""
    if dtype := dtypes.as_dtype(value):
        return dtype
    if value is NONE:
        return None
    if api.name in ("to", "type_as", "type"):
        spelt = getattr(node, "id", None) or getattr(node, "attr", "")
        if api.name == "to" and (
            value.dtype is Dtype.OBJECT or heuristics.DEVICE.fits(spelt, frame.names)
        ):
            return None
        if is_tensor(value) and heuristics.named_as(spelt, frame.names) is not Named.DTYPE:
            return dtypes.dtype_of(value)
    return DtypeObject(Dtype.UNKNOWN)


def apply(
    api: Api,
    arguments: Arguments,
    node: ast.expr,
    frame: ActiveFrame,
    dtype: DtypeObject | None = None,
) -> Value:
    """Match arguments to a table entry's signature, and apply it."""
    if api.returns is Returns.PYTHON:
        return SHAPE
    slots = api.args
    if api.repeats:
        slots += slots[-1:] * (len(arguments.values) - len(slots))
    given = [*zip(slots, arguments.values, arguments.nodes)]  # noqa: B905  # `strict` is slow.
    for name in arguments.keywords:
        if name in api.keywords:
            given.append((api.keywords[name], *arguments.keywords[name]))
    inputs, nodes, dtype_node = [], [], None
    roles: Roles = ()
    for role, value, source in given:
        if role is Role.DTYPE:
            if asked := _dtype_argument(value, source, api, frame):
                dtype, dtype_node = asked, source
        elif type(value) is Items and role in (Role.TENSORS, Role.INPUT):
            for item, item_node in spread(value, source):
                inputs.append(item)
                nodes.append(item_node)
                roles += (Role.TENSORS,)
        elif role is not Role.IGNORED and value is not NONE:
            inputs.append(value)
            nodes.append(source)
            roles += (role,)
    if dtype is None:
        api, dtype = _variant(api, inputs, roles, arguments, node)
        if api.op in (Op.MAXIMUM, Op.MINIMUM):
            roles = tuple(Role.OTHER if role is Role.AXIS else role for role in roles)
    if "out" in arguments.keywords and api.op is Op.MATMUL:
        api = _with_out(api)
    result = tensors.apply(api, inputs, nodes, roles, node, frame, dtype)
    result.dtype_node = dtype_node
    if result.framework == KERAS and frame.framework == TF and ".ops." not in api.name:
        result.framework = TF  # Keras 2 has no `keras.ops` for a fix to use
    if "out" in arguments.keywords and result.framework == TORCH:
        result = _written_to(*arguments.keywords["out"], result, frame)
    if api.returns is Returns.PAIR and (api.op is Op.RANK or Role.AXIS in roles):
        return Items([result, _INDICES], names=("values", "indices"))
    return result


@cache
def _with_out(api: Api) -> Api:
    variant = copy(api)
    variant.quirks += (Quirk.WRITES_OUT,)
    return variant


def _written_to(out: Value, written: ast.expr, result: Value, frame: ActiveFrame) -> Value:
    if out.dtype in (Dtype.HALF, Dtype.WIDE) and is_tensor(out):
        inputs, nodes = (out, result), (written, result.node)
        result = tensors.apply(_OUT, inputs, nodes, BINARY, result.node, frame)
    return result


def _variant(
    api: Api, inputs: list[Value], roles: Roles, arguments: Arguments, node: ast.expr
) -> tuple[Api, DtypeObject | None]:
    """Choose between the meanings of a name that has several."""
    if api.name == "torch.normal" and not any(map(is_tensor, inputs)):
        return FUNCTIONS["torch.randn"], None
    if api.op is Op.CAST and api.name == "to":
        return (api, DtypeObject(Dtype.UNKNOWN)) if arguments.starred else (_MOVE, None)
    if (
        api.returns is Returns.PAIR
        and Role.AXIS in roles
        and is_tensor(inputs[roles.index(Role.AXIS)])
    ):
        return _BETWEEN_TENSORS.get(api.name.rpartition(".")[2], api), None
    if api.name == _NEAREST.name and Role.OPTION in roles:
        method = inputs[roles.index(Role.OPTION)]
        spelt = method.text if isinstance(method, Text) else getattr(method, "name", "nearest")
        return (_NEAREST if "nearest" in spelt.lower() else api), None
    is_spread = arguments.starred and Role.INPUT not in api.args
    if is_spread and any(each.arg is None for each in getattr(node, "keywords", ())):
        return api, DtypeObject(Dtype.UNKNOWN)  # `**factory_kwargs` may hold the dtype
    return api, None


def spread(items: Items, node: ast.expr) -> list[tuple[Value, ast.expr]]:
    """Return a sequence's members. One that is not written out here gets a starred node."""
    members = containers.members(items)
    if items.node is node and items.rest is None and len(members) == len(getattr(node, "elts", ())):
        listed = list(zip(members, getattr(node, "elts", ()), strict=True))
    else:
        starred = hidden(node, node)
        listed = [(member, starred) for member in members]
    flat: list[tuple[Value, ast.expr]] = []
    for member, member_node in listed[:32]:
        flat += (
            spread(member, member_node)[:2]
            if isinstance(member, Items)
            else [(member, member_node)]
        )
    return flat


def hidden(value: ast.expr, place: ast.expr) -> ast.Starred:
    """Return the node for an argument that is not written out in its call."""
    names = ("lineno", "col_offset", "end_lineno", "end_col_offset")
    return ast.Starred(value, ast.Load(), **{name: getattr(place, name, 0) for name in names})
