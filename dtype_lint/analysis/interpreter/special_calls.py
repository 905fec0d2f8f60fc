"""Library calls that are not tensor operations: builtins, wrappers and traced control flow."""

import ast
import math
from collections.abc import Callable

from dtype_lint.analysis import queries
from dtype_lint.analysis.domain import dtypes, lattice
from dtype_lint.analysis.domain.objects import (
    Arguments,
    External,
    Initializer,
    Instance,
    Partial,
    Super,
)
from dtype_lint.analysis.domain.values import (
    A_FLOAT,
    NONE,
    SETTING,
    SHAPE,
    SOME_FLOAT,
    SOME_INT,
    SOME_OBJECT,
    UNKNOWN,
    Clash,
    Dtype,
    DtypeObject,
    Finfo,
    Items,
    Operand,
    Text,
    Trait,
    Value,
    is_tensor,
)
from dtype_lint.analysis.interpreter import (
    attributes,
    autocasting,
    calls,
    collections,
    einops_calls,
    layers,
    models,
    promotion,
    scalars,
    signatures,
    surveys,
    tensors,
    trainers,
    training,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks import ARRAY_NAMESPACES, BUILTINS, KNOWN_MODULES, TRAINING_FUNCTIONS
from dtype_lint.frameworks.api import Api, Returns
from dtype_lint.frameworks.arrays import KERAS, NO_FRAMEWORK, TF
from dtype_lint.frameworks.library import Builtin
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import UNARY
from dtype_lint.frameworks.training import Act

Handler = Callable[[Arguments, ast.expr, ActiveFrame], Value]
_HANDLERS: dict[Builtin | str, Handler] = {}
_VARIABLE = Api("tensorflow.Variable", TF, Op.CONVERT, UNARY, Returns.DATA)
_INPUT = Api("keras.Input", KERAS, Op.WEIGHT, ())
_ABS = Api("abs", NO_FRAMEWORK, Op.ABS)


def call(callee: External, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    kind, library = BUILTINS.get(callee.name, (None, None))
    if kind is Builtin.SEQUENTIAL and library:
        made = layers.container(arguments, library.framework)
        layers.note_head(made.children[-1] if made.children else NONE, frame)
        return made
    if kind is Builtin.AUTOCAST:
        return autocasting.context(callee.name, arguments, node, frame)
    if callee.name.startswith(trainers.PACKAGES) and (
        result := trainers.function(callee, arguments, node, frame)
    ):
        return result
    if handler := _HANDLERS.get(kind or callee.name) or collections.handler(kind or callee.name):
        return handler(arguments, node, frame)
    if callee.name.startswith("einops.") and (
        result := einops_calls.call(callee.name, arguments, node, frame)
    ):
        return result
    if act := TRAINING_FUNCTIONS.get(callee.name):
        return training.function(act, callee, arguments, node, frame)
    is_initializer = "initializer" in callee.name and not callee.name.endswith(("get", "serialize"))
    if is_initializer and callee.name.partition(".")[0] in KNOWN_MODULES:
        return Initializer()
    if callee.name.startswith("math."):
        op = Op.SQRT if callee.name == "math.sqrt" else Op.ELEMENTWISE
        rounds = callee.name in ("math.ceil", "math.floor", "math.prod")
        return SOME_INT if rounds else scalars.compute(op, arguments.values, node, frame.site)
    if frame.state.finds_setups:
        return surveys.call_external(callee, arguments, node, frame)
    return calls.unknown(arguments, node, frame)


def _handles(*names: Builtin | str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def _always(value: Value, *names: Builtin | str) -> None:
    _handles(*names)(lambda arguments, node, frame: value)


_always(SOME_INT, "builtins.len", "builtins.int", "builtins.round")
_always(SHAPE, "builtins.range", Builtin.SHAPE)
_always(SOME_OBJECT, "builtins.isinstance", "builtins.hasattr", "builtins.print", "builtins.str")
_always(SOME_OBJECT, Builtin.OBJECT)
_always(dtypes.FLOAT32, Builtin.FLOAT32)
_always(DtypeObject(Dtype.UNKNOWN), Builtin.SOME_DTYPE)
_always(dtypes.MODEL_DTYPE, Builtin.MODEL_DTYPE)
_always(dtypes.POLICY, Builtin.POLICY)


@_handles("builtins.float")
def _float(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    value = arguments.get(0) or UNKNOWN
    if isinstance(value, Text):
        try:
            number = float(value.text)
        except ValueError:
            return SOME_FLOAT
        known = None if math.isnan(number) else number
        return Value(Op.LITERAL, Dtype.NUMBER, node, frame.site, A_FLOAT, known)
    return (
        scalars.compute(Op.CAST, (value,), node, frame.site)
        if value.dtype is Dtype.NUMBER
        else SOME_FLOAT
    )


def _extremum(op: Op) -> Handler:
    def handler(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
        if len(arguments.values) > 1 and all(v.dtype is Dtype.NUMBER for v in arguments.values):
            return scalars.compute(op, arguments.values, node, frame.site)
        return SETTING if not any(map(is_tensor, arguments.values)) else UNKNOWN

    return handler


_handles("builtins.max")(_extremum(Op.MAXIMUM))
_handles("builtins.min")(_extremum(Op.MINIMUM))


@_handles("builtins.abs")
def _abs(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    if arguments.values and is_tensor(arguments.values[0]):
        return signatures.apply(_ABS, arguments, node, frame)
    return scalars.compute(Op.ABS, arguments.values, node, frame.site)


@_handles("builtins.super")
def _super(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return Super(frame.instance, frame.owner) if frame.instance and frame.owner else UNKNOWN


@_handles("builtins.getattr")
def _getattr(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    base, name = arguments.get(0) or UNKNOWN, arguments.get(1)
    if isinstance(base, Instance) and isinstance(name, Text):
        attribute = ast.copy_location(
            ast.Attribute(arguments.nodes[0], name.text, ast.Load()), node
        )
        return attributes.read(base, attribute, frame)
    if isinstance(base, External) and base.name == "keras" and getattr(name, "text", "") == "ops":
        return base.child("ops")
    if isinstance(base, External) and base.name in ARRAY_NAMESPACES and name is not None:
        if isinstance(name, Text):
            return dtypes.library_value(base.child(name.text), node, frame.site)
        if isinstance(name, DtypeObject):
            return name
    if base.dtype is Dtype.NUMBER:
        default = arguments.get(2) or SETTING
        return default if default.const is not None else SETTING
    return UNKNOWN


@_handles("builtins.setattr")
def _setattr(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    if len(arguments.values) == 3:
        slot = ast.Subscript(arguments.nodes[0], arguments.nodes[1], ast.Store())
        models.attach(slot, arguments.values[2], node, frame)
    return calls.unknown(arguments.after(2), node, frame)


@_handles("copy.deepcopy")
def _deep_copy(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return models.deep_copy(arguments, node, frame)


@_handles(Builtin.TREE_MAP)
def _tree_map(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    """A tree is taken for one of its leaves."""
    trees = arguments.after(1)
    if len(trees.values) == 1 and isinstance(listed := trees.values[0], Items) and not listed.rest:
        parts = (Arguments([arguments.values[0], e], arguments.nodes, {}) for e in listed.items)
        return Items(
            [_tree_map(e, signatures.hidden(node, node), frame) for e in parts], None, listed.names
        )
    if not trees.values or any(each.dtype is Dtype.OBJECT for each in trees.values):
        return calls.unknown(arguments, node, frame)
    hidden: list[ast.expr] = [ast.copy_location(ast.Starred(n, ast.Load()), n) for n in trees.nodes]
    result = calls.call(arguments.values[0], Arguments(trees.values, hidden, {}), node, frame)
    if frame.state.finds_setups:
        training.note(Act.CAST_TREE, node, frame, result, arguments)
    return result


@_handles(Builtin.SET_DEFAULT_DTYPE)
def _set_default_dtype(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    if frame.state.finds_setups and arguments.values:
        dtype = models.given_dtype(arguments.values[0], arguments.nodes[0], frame)
        training.note(Act.SET_DEFAULT_DTYPE, node, frame, dtype or dtypes.SOME, arguments)
    return NONE


@_handles("typing.cast")
def _typed(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return arguments.get(1) or UNKNOWN


@_handles("functools.partial")
def _partial(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return Partial(arguments.values[0], arguments.after(1)) if arguments.values else UNKNOWN


@_handles(Builtin.WRAPPER)
def _wrapper(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return arguments.get(0) or UNKNOWN


@_handles(Builtin.CALLS_FIRST)
def _call_first(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return calls.call(arguments.get(0) or UNKNOWN, arguments.after(1), node, frame)


@_handles(Builtin.FINFO)
def _finfo(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    value = arguments.get(0, "dtype")
    if value is None:
        return Finfo(dtypes.FLOAT32)
    return Finfo(dtypes.as_dtype(value) or dtypes.dtype_of(value if is_tensor(value) else UNKNOWN))


@_handles(Builtin.AS_DTYPE)
def _as_dtype(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return dtypes.as_dtype(arguments.get(0) or UNKNOWN) or DtypeObject(Dtype.UNKNOWN)


@_handles(Builtin.DTYPE_OF)
def _dtype_of(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return dtypes.dtype_of(arguments.get(0) or UNKNOWN)


@_handles(Builtin.PROMOTE_TYPES)
def _promote(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    kinds = [dtypes.as_dtype(value) or dtypes.dtype_of(value) for value in arguments.values]
    if dtypes.FLOAT32 in kinds and any(kind.kind is Dtype.HALF for kind in kinds):
        return dtypes.FLOAT32
    if any(kind.kind is Dtype.WIDE for kind in kinds):
        return dtypes.INTENDED_FLOAT32
    return (
        kinds[0]
        if kinds and all(kind.kind is Dtype.HALF for kind in kinds)
        else DtypeObject(Dtype.UNKNOWN)
    )


@_handles(Builtin.CAST_PARAMETER)
def _parameter(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    source = arguments.nodes[0] if arguments.nodes else node
    return layers.torch_weight(arguments.get(0, "data") or UNKNOWN, source, node, frame)


@_handles(Builtin.INITIALISED_PARAMETER)
def _initialised_parameter(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return layers.flax_weight(arguments, node, frame, has_dtype=True)


@_handles(Builtin.VARIABLE)
def _variable(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    value = arguments.get(0, "initial_value") or UNKNOWN
    dtype = dtypes.as_dtype(arguments.keyword("dtype") or NONE)
    made = signatures.apply(_VARIABLE, Arguments([value], [node], {}), node, frame, dtype)
    if dtype is None and value.op is Op.RANDOM and value.has(Trait.ASKED_FOR):
        return made
    if dtype is None and (value.dtype in (Dtype.WIDE, Dtype.HALF) or _is_read_from_weight(value)):
        promotion.take_default(made)
    return made


def _is_read_from_weight(value: Value) -> bool:
    return value.op is Op.MOVE and value.inputs[0].has(Trait.WEIGHT)


@_handles(Builtin.FUNCTIONAL_MODEL)
def _functional_model(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    layers.note_outputs(arguments, frame)
    return calls.unknown(arguments, node, frame)


@_handles(Builtin.SYMBOLIC_INPUT)
def _input(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    value = tensors.apply(_INPUT, (), (), (), node, frame, DtypeObject(Dtype.UNKNOWN))
    value.mark(Trait.SYMBOLIC)
    return value


def _operand(value: Value, node: ast.expr, frame: ActiveFrame) -> Operand:
    """Return where a callback returned a value, or else the argument that it was passed as."""
    if value.callee is not None and value.node is node:
        inner = value.inputs[0]
        for returned in value.callee.returns:
            if returned.value is inner:
                return returned
            if isinstance(returned.value, Items) and returned.value.node is returned.node:
                for item, element in signatures.spread(returned.value, returned.node):
                    if item is inner:
                        return Operand(inner, element, returned.site)
    return Operand(value, ast.copy_location(ast.Starred(node, ast.Load()), node), frame.site)


def _require_same(a: Operand, b: Operand, node: ast.expr, frame: ActiveFrame) -> Value:
    """Record a clash if two values that traced control flow merges differ in dtype."""
    if isinstance(a.value, Items) and isinstance(b.value, Items):
        pairs = zip(_members(a, node, frame), _members(b, node, frame), strict=False)
        return Items([_require_same(x, y, node, frame) for x, y in pairs])
    wide, half = (a, b) if a.value.dtype is Dtype.WIDE else (b, a)
    if wide.value.dtype is not Dtype.WIDE or half.value.dtype is not Dtype.HALF:
        return lattice.join(a.value, b.value, frame.site)
    merged = half.value.alias(Op.CONTROL, node, frame.site)
    if not wide.value.has(Trait.WEAK):
        frame.state.records.clashes.append(Clash(merged, wide, half))
    return merged


def check_carry(frame: ActiveFrame) -> None:
    """A recurrent cell runs in a scan, so the carry that it returns must be like the one it got."""
    for returned in frame.returns if frame.parameters else ():
        if isinstance(returned.value, Items) and len(returned.value.items) == 2:
            carry, after = frame.parameters[0], _members(returned, returned.node, frame)[0]
            before = Operand(
                carry,
                ast.copy_location(
                    ast.Name(queries.parameter_name(carry), ast.Load()), returned.node
                ),
                returned.site,
            )
            _require_same(before, after, returned.node, frame)


def _members(operand: Operand, node: ast.expr, frame: ActiveFrame) -> list[Operand]:
    assert isinstance(operand.value, Items)
    items, elements = operand.value.items, getattr(operand.node, "elts", ())
    if operand.value.node is operand.node and len(elements) == len(items):
        return [Operand(v, e, operand.site) for v, e in zip(items, elements, strict=True)]
    return [_operand(item, node, frame) for item in items]


def _given(arguments: Arguments, position: int, *names: str) -> tuple[Value, ast.expr] | None:
    if position < len(arguments.values):
        return arguments.values[position], arguments.nodes[position]
    return next((arguments.keywords[name] for name in names if name in arguments.keywords), None)


@_handles(Builtin.COND)
def _cond(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    operands = Arguments(arguments.values[3:], arguments.nodes[3:], {})
    results = []
    for position, word in ((1, "true"), (2, "false")):
        branch = _given(arguments, position, f"{word}_fn", f"{word}_fun")
        value = calls.call(branch[0], operands, node, frame) if branch else UNKNOWN
        results.append(_operand(value, node, frame))
    return _require_same(results[0], results[1], node, frame)


def _loop(body_at: int, state_at: int, leading: int = 0, spread: bool = False) -> Handler:
    def handler(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
        body = _given(arguments, body_at, "body", "body_fun")
        carried = _given(arguments, state_at, "loop_vars", "init_val")
        if body is None or carried is None:
            return UNKNOWN
        values = carried[0].items if spread and isinstance(carried[0], Items) else [carried[0]]
        values = [SOME_INT] * leading + values
        hidden = ast.copy_location(ast.Starred(carried[1], ast.Load()), node)
        after = calls.call(body[0], Arguments(values, [hidden] * len(values), {}), node, frame)
        return _require_same(
            Operand(*carried, frame.site), _operand(after, node, frame), node, frame
        )

    return handler


_handles(Builtin.WHILE_LOOP)(_loop(1, 2))
_handles(Builtin.FORI_LOOP)(_loop(2, 3, leading=1))
_handles(Builtin.SPREAD_WHILE_LOOP)(_loop(1, 2, spread=True))


@_handles(Builtin.SCAN)
def _scan(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    body, carry = _given(arguments, 0, "f"), _given(arguments, 1, "init")
    if body is None or carry is None or body[0].dtype is not Dtype.OBJECT:
        return UNKNOWN
    each = arguments.get(2, "xs") or UNKNOWN
    hidden = ast.copy_location(ast.Starred(carry[1], ast.Load()), node)
    result = calls.call(body[0], Arguments([carry[0], each], [hidden] * 2, {}), node, frame)
    if not (isinstance(result, Items) and len(result.items) == 2):
        return UNKNOWN
    start, after = Operand(*carry, frame.site), _operand(result.items[0], node, frame)
    return Items([_require_same(start, after, node, frame), result.items[1]])
