"""Library calls that are not tensor operations: builtins, wrappers and traced control flow."""

import ast
import math
from collections.abc import Callable

from dtype_lint.analysis import (
    attributes,
    calls,
    containers,
    dtypes,
    joins,
    layers,
    scalars,
    tensors,
)
from dtype_lint.analysis.frames import Frame
from dtype_lint.analysis.objects import Arguments, Instance, Library, Partial, Super
from dtype_lint.analysis.values import (
    FRACTIONAL,
    HALF,
    NONE,
    NOTHING,
    NUMBER,
    OBJECT,
    OTHER,
    SCALAR,
    SETTING,
    SHAPE,
    SIZE,
    STORED,
    SYMBOLIC,
    UNKNOWN,
    WEAK,
    WIDE,
    Clash,
    Dtype,
    Finfo,
    Items,
    Operand,
    Text,
    Value,
    is_tensor,
)
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import DATA, JAX, KERAS, TF, TORCH, Api

Handler = Callable[[Arguments, ast.expr, Frame], Value]
_HANDLERS: dict[str, Handler] = {}
_VARIABLE = Api("tensorflow.Variable", TF, ops.CONVERT, "x", DATA)
_INPUT = Api("keras.Input", KERAS, ops.WEIGHT, "")
_ABS = Api("abs", "", ops.ABS)


def call(callee: Library, arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    if handler := _HANDLERS.get(callee.name):
        return handler(arguments, node, frame)
    if callee.name.startswith("math."):
        op = ops.SQRT if callee.name == "math.sqrt" else ops.ELEMENTWISE
        rounds = callee.name in ("math.ceil", "math.floor", "math.prod")
        return SIZE if rounds else scalars.compute(op, arguments.values, node, frame.site)
    return calls.unknown(arguments, node, frame)


def _handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def _always(value: Value, *names: str) -> None:
    _handles(*names)(lambda arguments, node, frame: value)


_always(SIZE, "builtins.len", "builtins.int", "builtins.round")
_always(SHAPE, "builtins.range", "keras.backend.int_shape")
_always(OTHER, "builtins.isinstance", "builtins.hasattr", "builtins.print", "builtins.str")
_always(OTHER, "torch.device", "torch.is_tensor", "torch.is_floating_point")
_always(dtypes.FLOAT32, "keras.backend.floatx", "keras.config.floatx")
_always(Dtype(UNKNOWN), "torch.get_default_dtype")
_always(dtypes.COMPUTE, "torch.get_autocast_dtype", "torch.get_autocast_gpu_dtype")
_always(dtypes.POLICY, "keras.mixed_precision.global_policy", "keras.config.dtype_policy")


@_handles("builtins.float")
def _float(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    value = arguments.get(0) or NOTHING
    if isinstance(value, Text):
        try:
            number = float(value.text)
        except ValueError:
            return NUMBER
        known = None if math.isnan(number) else number
        return Value(ops.LITERAL, SCALAR, node, frame.site, FRACTIONAL, known)
    return (
        scalars.compute(ops.CAST, (value,), node, frame.site) if value.dtype == SCALAR else NUMBER
    )


def _extremum(op: str) -> Handler:
    def handler(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
        if len(arguments.values) > 1 and all(v.dtype == SCALAR for v in arguments.values):
            return scalars.compute(op, arguments.values, node, frame.site)
        return SETTING if not any(map(is_tensor, arguments.values)) else NOTHING

    return handler


_handles("builtins.max")(_extremum(ops.MAXIMUM))
_handles("builtins.min")(_extremum(ops.MINIMUM))


@_handles("builtins.abs")
def _abs(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    if arguments.values and is_tensor(arguments.values[0]):
        return calls.apply(_ABS, arguments, node, frame)
    return scalars.compute(ops.ABS, arguments.values, node, frame.site)


@_handles("builtins.super")
def _super(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return Super(frame.instance, frame.owner) if frame.instance and frame.owner else NOTHING


@_handles("builtins.getattr")
def _getattr(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    base, name = arguments.get(0) or NOTHING, arguments.get(1)
    if isinstance(base, Instance) and isinstance(name, Text):
        attribute = ast.copy_location(
            ast.Attribute(arguments.nodes[0], name.text, ast.Load()), node
        )
        return attributes.read(base, attribute, frame)
    if isinstance(base, Library) and base.name == "keras" and getattr(name, "text", "") == "ops":
        return base.child("ops")
    if base.dtype == SCALAR:
        default = arguments.get(2) or SETTING
        return default if default.const is not None else SETTING
    return NOTHING


@_handles("builtins.enumerate")
def _enumerate(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return Items([], Items([SIZE, containers.element(arguments.get(0) or NOTHING, frame)]))


@_handles("builtins.zip")
def _zip(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return Items([], Items([containers.element(value, frame) for value in arguments.values]))


@_handles(
    "builtins.list", "builtins.tuple", "builtins.reversed", "torch.nn.ModuleList",
    "torch.nn.ModuleDict", "torch.nn.ParameterList", "flax.List",
)  # fmt: skip
def _collection(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    value = arguments.get(0)
    if value is None or isinstance(value, Items):
        return value or Items([])
    return Items([], value) if is_tensor(value) else NOTHING


@_handles("builtins.dict")
def _dict(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return Items(
        [value for value, _ in arguments.keywords.values()], NOTHING, list(arguments.keywords)
    )


@_handles("typing.cast")
def _typed(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return arguments.get(1) or NOTHING


@_handles("functools.partial")
def _partial(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return Partial(arguments.values[0], arguments.after(1)) if arguments.values else NOTHING


@_handles(
    "jax.jit", "jax.vmap", "jax.checkpoint", "jax.remat", "jax.named_call", "flax.remat",
    "flax.scan", "flax.vmap", "flax.jit", "flax.partitioning.remat", "tensorflow.function",
    "tensorflow.custom_gradient", "tensorflow.recompute_grad", "torch.compile", "torch.jit.script",
    "torch.vmap", "torch.nn.utils.weight_norm", "torch.nn.utils.spectral_norm",
)  # fmt: skip
def _wrapper(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return arguments.get(0) or NOTHING


@_handles("torch.utils.checkpoint.checkpoint")
def _checkpoint(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return calls.call(arguments.get(0) or NOTHING, arguments.after(1), node, frame)


@_handles(
    "torch.finfo", "jax.numpy.finfo", "numpy.finfo", "ml_dtypes.finfo",
    "tensorflow.experimental.numpy.finfo", "jax.dtypes.finfo",
)  # fmt: skip
def _finfo(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    value = arguments.get(0, "dtype")
    if value is None:
        return Finfo(dtypes.FLOAT32)
    return Finfo(dtypes.as_dtype(value) or dtypes.dtype_of(value if is_tensor(value) else NOTHING))


@_handles(
    "tensorflow.as_dtype", "jax.numpy.dtype", "numpy.dtype", "keras.backend.standardize_dtype",
    "jax.dtypes.canonicalize_dtype",
)  # fmt: skip
def _as_dtype(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return dtypes.as_dtype(arguments.get(0) or NOTHING) or Dtype(UNKNOWN)


@_handles("keras.backend.dtype", "keras.ops.dtype")
def _dtype_of(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return dtypes.dtype_of(arguments.get(0) or NOTHING)


@_handles(
    "torch.promote_types", "jax.numpy.promote_types", "jax.numpy.result_type",
    "keras.backend.result_type",
)  # fmt: skip
def _promote(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    kinds = [dtypes.as_dtype(value) or dtypes.dtype_of(value) for value in arguments.values]
    if dtypes.FLOAT32 in kinds and any(kind.kind == HALF for kind in kinds):
        return dtypes.FLOAT32
    if any(kind.kind == WIDE for kind in kinds):
        return dtypes.PINNED
    return kinds[0] if kinds and all(kind.kind == HALF for kind in kinds) else Dtype(UNKNOWN)


@_handles("torch.nn.Parameter", "torch.nn.Buffer")
def _parameter(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    source = arguments.nodes[0] if arguments.nodes else node
    return layers.torch_weight(arguments.get(0, "data") or NOTHING, source, node, frame)


@_handles("haiku.get_parameter")
def _haiku_parameter(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return layers.flax_weight(arguments, node, frame, has_dtype=True)


@_handles("flax.Param")
def _nnx_parameter(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    return arguments.get(0) or NOTHING


@_handles("tensorflow.Variable")
def _variable(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    value = arguments.get(0, "initial_value") or NOTHING
    dtype = dtypes.as_dtype(arguments.keyword("dtype") or NONE)
    made = calls.apply(_VARIABLE, Arguments([value], [node], {}), node, frame, dtype)
    if dtype is None and (value.dtype in (WIDE, HALF) or _is_read_from_weight(value)):
        tensors.take_default(made)
    return made


def _is_read_from_weight(value: Value) -> bool:
    return value.op == ops.MOVE and bool(value.inputs[0].facts & STORED)


@_handles("keras.Input", "keras.layers.Input")
def _input(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    value = tensors.apply(_INPUT, (), (), "", node, frame, Dtype(UNKNOWN))
    value.facts |= SYMBOLIC
    return value


for _name, _framework in (
    ("torch.nn.Sequential", TORCH),
    ("keras.Sequential", KERAS),
    ("keras.models.Sequential", KERAS),
    ("flax.Sequential", JAX),
):
    _HANDLERS[_name] = lambda arguments, node, frame, framework=_framework: layers.container(  # type: ignore[misc]
        arguments, framework
    )


def _operand(value: Value, node: ast.expr, frame: Frame) -> Operand:
    """Return where a callback returned a value, or else the argument that it was passed as."""
    if value.op == ops.RESULT and value.node is node:
        inner = value.inputs[0]
        returns: list[Operand] = value.data.returns
        for returned in returns:
            if returned.value is inner:
                return returned
            if isinstance(returned.value, Items) and returned.value.node is returned.node:
                for item, element in calls.spread(returned.value, returned.node):
                    if item is inner:
                        return Operand(inner, element, returned.site)
    return Operand(value, ast.copy_location(ast.Starred(node, ast.Load()), node), frame.site)


def _require_same(a: Operand, b: Operand, node: ast.expr, frame: Frame) -> Value:
    """Record a clash if two values that traced control flow merges differ in dtype."""
    if isinstance(a.value, Items) and isinstance(b.value, Items):
        pairs = zip(_members(a, node, frame), _members(b, node, frame), strict=False)
        return Items([_require_same(x, y, node, frame) for x, y in pairs])
    wide, half = (a, b) if a.value.dtype == WIDE else (b, a)
    if wide.value.dtype != WIDE or half.value.dtype != HALF:
        return joins.join(a.value, b.value, frame.site)
    merged = half.value.alias(ops.CONTROL, node, frame.site)
    if not wide.value.facts & WEAK:
        frame.flow.clashes.append(Clash(merged, wide, half))
    return merged


def _members(operand: Operand, node: ast.expr, frame: Frame) -> list[Operand]:
    assert isinstance(operand.value, Items)
    items, elements = operand.value.items, getattr(operand.node, "elts", ())
    if operand.value.node is operand.node and len(elements) == len(items):
        return [Operand(v, e, operand.site) for v, e in zip(items, elements, strict=True)]
    return [_operand(item, node, frame) for item in items]


def _given(arguments: Arguments, position: int, *names: str) -> tuple[Value, ast.expr] | None:
    if position < len(arguments.values):
        return arguments.values[position], arguments.nodes[position]
    return next((arguments.keywords[name] for name in names if name in arguments.keywords), None)


@_handles("tensorflow.cond", "jax.lax.cond", "keras.ops.cond")
def _cond(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    operands = Arguments(arguments.values[3:], arguments.nodes[3:], {})
    results = []
    for position, word in ((1, "true"), (2, "false")):
        branch = _given(arguments, position, f"{word}_fn", f"{word}_fun")
        value = calls.call(branch[0], operands, node, frame) if branch else NOTHING
        results.append(_operand(value, node, frame))
    return _require_same(results[0], results[1], node, frame)


def _loop(body_at: int, state_at: int, leading: int = 0, spread: bool = False) -> Handler:
    def handler(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
        body = _given(arguments, body_at, "body", "body_fun")
        state = _given(arguments, state_at, "loop_vars", "init_val")
        if body is None or state is None:
            return NOTHING
        values = state[0].items if spread and isinstance(state[0], Items) else [state[0]]
        values = [SIZE] * leading + values
        hidden = ast.copy_location(ast.Starred(state[1], ast.Load()), node)
        after = calls.call(body[0], Arguments(values, [hidden] * len(values), {}), node, frame)
        return _require_same(Operand(*state, frame.site), _operand(after, node, frame), node, frame)

    return handler


_handles("jax.lax.while_loop")(_loop(1, 2))
_handles("jax.lax.fori_loop")(_loop(2, 3, leading=1))
_handles("tensorflow.while_loop")(_loop(1, 2, spread=True))


@_handles("jax.lax.scan")
def _scan(arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    body, carry = _given(arguments, 0, "f"), _given(arguments, 1, "init")
    if body is None or carry is None or body[0].dtype != OBJECT:
        return NOTHING
    each = arguments.get(2, "xs") or NOTHING
    hidden = ast.copy_location(ast.Starred(carry[1], ast.Load()), node)
    result = calls.call(body[0], Arguments([carry[0], each], [hidden] * 2, {}), node, frame)
    if not (isinstance(result, Items) and len(result.items) == 2):
        return NOTHING
    start, after = Operand(*carry, frame.site), _operand(result.items[0], node, frame)
    return Items([_require_same(start, after, node, frame), result.items[1]])
