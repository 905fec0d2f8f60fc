"""The frameworks' own layers, and the methods that a layer inherits for making weights."""

import ast

from dtype_lint.analysis import calls, classes, containers, dtypes, statements, tensors
from dtype_lint.analysis.frames import Frame
from dtype_lint.analysis.objects import Arguments, Instance, Layer, Library, Super
from dtype_lint.analysis.values import (
    FALSE,
    HALF,
    NONE,
    NOTHING,
    OPAQUE,
    OTHER,
    STORED,
    WIDE,
    Dtype,
    Items,
    Text,
    Value,
    is_tensor,
)
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import DEFAULT, HALF_TYPE, JAX, KERAS, TF, TORCH, Api

_TORCH_WEIGHT = Api("torch.nn.Parameter", TORCH, ops.CAST)
_KERAS_WEIGHT = Api("add_weight", TF, ops.WEIGHT, "", DEFAULT)
_FLAX_WEIGHT = Api("param", JAX, ops.WEIGHT, "", DEFAULT)
_WEIGHTLESS = {op: Api("torch.nn.norm", TORCH, op) for op in (ops.NORM, ops.BATCH_NORM)}
_CASTS = ("half", "bfloat16", "to")
_SELF = ast.Name("self", ast.Load())


def create(api: Api, arguments: Arguments, node: ast.expr, frame: Frame) -> Layer:
    asked = arguments.keyword("dtype")
    given = dtypes.as_dtype(asked or NONE)
    if api.framework == JAX and api.result == DEFAULT and given is None:
        # Without a dtype of its own, a module is run in float32 or has had its parameters cast.
        missing = asked is None and not arguments.starred and calls.note_missing_dtype(node, frame)
        given = None if missing else Dtype(OPAQUE)
    elif api.framework == TORCH:
        # A layer that is made in float32 on purpose is kept so; one with no weights has no dtype.
        weightless = FALSE in (arguments.keyword("elementwise_affine"), arguments.keyword("affine"))
        api = _WEIGHTLESS.get(api.op, api) if weightless else api
        if given is not None:
            given = dtypes.PINNED if given.kind == WIDE else None
        elif api.result == HALF_TYPE and not frame.is_in_layer():
            given = Dtype(OPAQUE)  # no model owns it, so nothing says that it is cast
    elif given is not None and given.kind not in (HALF, WIDE):
        given = Dtype(OPAQUE) if api.framework == JAX else None
    layer = Layer(api, arguments, given)
    layer.node, layer.framework, layer.data = node, api.framework, frame.site
    if api.framework == KERAS and frame.constructing and frame.module is frame.flow.module:
        frame.flow.keras_layers.append(layer)
    return layer


def container(arguments: Arguments, framework: str) -> Layer:
    layer = Layer(None, arguments)
    layer.framework = framework
    for value in arguments.values:
        layer.children += containers.members(value) if isinstance(value, Items) else [value]
    return layer


def call(layer: Layer, arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    if layer.api is None:
        return _call_in_turn(layer, arguments, node, frame)
    activation = (
        layer.options.get(0, "activation") if layer.api.name.endswith(".Activation") else None
    )
    if (
        isinstance(activation, Library)
        and activation.api
        and activation.api.op in (ops.SOFTMAX, ops.LOG_SOFTMAX)
    ):
        layer.api = Api(layer.api.name, KERAS, activation.api.op, "x", layer.api.result)
    value = calls.apply(layer.api, arguments, node, frame, layer.given)
    if isinstance(value, Items):
        return value
    value.data = layer
    in_pinned_layer = frame.instance is not None and frame.instance.pinned
    if layer.api.framework == KERAS and layer.given is None and in_pinned_layer:
        value.dtype = OPAQUE
    return value


def _call_in_turn(layer: Layer, arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    if not layer.children or not arguments.values or layer in frame.flow.active_layers:
        return calls.unknown(arguments, node, frame, layer=True)
    frame.flow.active_layers.add(layer)
    value = arguments.values[0]
    # Only the first child takes what is written in the call.
    source: ast.expr = arguments.nodes[0]
    for child in layer.children[:32]:
        step = Arguments([value], [source], {})
        if child.dtype == NOTHING.dtype or child is OTHER:
            value = calls.unknown(step, node, frame, layer=True)
        else:
            value = calls.call(child, step, node, frame)
        if value.op not in (ops.MOVE, ops.ELEMENTWISE):
            source = ast.copy_location(ast.Starred(source, ast.Load()), node)
    frame.flow.active_layers.discard(layer)
    return value


def torch_weight(value: Value, source: ast.expr, node: ast.expr, frame: Frame) -> Value:
    """Return a parameter or buffer, which `model.half()` casts if it is floating."""
    if value is NONE:
        return value
    floating = value.dtype in (WIDE, HALF) or not isinstance(frame.site.statement, ast.Expr)
    if not floating and is_tensor(value):
        return value
    dtype = dtypes.COMPUTE if floating else Dtype(OPAQUE)
    result = tensors.apply(_TORCH_WEIGHT, (value,), (source,), "x", node, frame, dtype)
    result.facts |= STORED
    return result


def inherited_method(
    receiver: Instance | Layer | Super,
    name: str,
    arguments: Arguments,
    node: ast.expr,
    frame: Frame,
) -> Value | None:
    """Handle a method of the framework's base class, or return None."""
    if name in _CASTS and (
        name != "to" or any(dtype.kind == HALF for dtype in _dtypes_in(arguments))
    ):
        _note_cast(receiver)
        return None
    if isinstance(receiver, Layer):
        if receiver.api is None and name in ("add", "append", "add_module") and arguments.values:
            receiver.children.append(arguments.values[-1])
            return NONE
        return None
    if isinstance(receiver, Super):
        if name == "__init__":
            classes.note_base_arguments(receiver.instance, arguments)
        return None
    if name in ("register_buffer", "register_parameter", "add_module"):
        _register(name, arguments, node, frame)
        return NONE
    if name == "add_weight" and receiver.cls.framework:
        return _keras_weight(receiver, arguments, node, frame)
    if name == "param" and receiver.cls.framework == JAX:
        return flax_weight(arguments, node, frame, "dtype" in receiver.attributes)
    return None


def _dtypes_in(arguments: Arguments) -> list[Dtype]:
    given = [*arguments.values, *(value for value, _ in arguments.keywords.values())]
    return [value for value in given if isinstance(value, Dtype)]


def _note_cast(receiver: Value) -> None:
    if isinstance(receiver, Instance):
        receiver.halved = True
    elif isinstance(receiver, Layer):
        receiver.given = None
        for child in receiver.children:
            if not (isinstance(child, Layer) and child.children):
                _note_cast(child)


def _register(method: str, arguments: Arguments, node: ast.expr, frame: Frame) -> None:
    name, value = arguments.get(0, "name"), arguments.get(1, "tensor")
    if isinstance(name, Text) and value is not None and frame.instance is not None:
        if method == "register_buffer":
            value = torch_weight(
                value, arguments.nodes[-1] if arguments.nodes else node, node, frame
            )
        statements.assign(ast.Attribute(_SELF, name.text, ast.Store()), value, frame)


def _keras_weight(owner: Instance, arguments: Arguments, node: ast.expr, frame: Frame) -> Value:
    asked = dtypes.as_dtype(arguments.keyword("dtype") or NONE)
    uncast = FALSE in (arguments.keyword("autocast"), arguments.keyword("experimental_autocast"))
    dtype = dtypes.PINNED if owner.pinned else None if uncast else dtypes.COMPUTE
    if asked is not None and asked.kind not in (HALF, WIDE):
        dtype = asked
    result = tensors.apply(_KERAS_WEIGHT, (), (), "", node, frame, dtype)
    result.facts |= STORED
    result.framework = owner.cls.framework or TF
    return result


def flax_weight(arguments: Arguments, node: ast.expr, frame: Frame, has_dtype: bool) -> Value:
    dtype = next(iter(_dtypes_in(arguments)), None)
    if dtype is None and not has_dtype:
        dtype = Dtype(OPAQUE)
    result = tensors.apply(_FLAX_WEIGHT, (), (), "", node, frame, dtype)
    result.facts |= STORED
    return result
