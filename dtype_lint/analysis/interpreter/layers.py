"""The frameworks' own layers, and the methods that a layer inherits for making weights."""

import ast
from functools import cache

from dtype_lint.analysis import queries
from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.objects import Arguments, External, Instance, Layer, Super
from dtype_lint.analysis.domain.values import (
    FALSE,
    NONE,
    SOME_OBJECT,
    UNKNOWN,
    Dtype,
    DtypeObject,
    Evidence,
    Items,
    Text,
    Trait,
    Value,
    is_tensor,
)
from dtype_lint.analysis.interpreter import (
    calls,
    classes,
    containers,
    parts,
    signatures,
    statements,
    surveys,
    tensors,
    training,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks import LAYERS, ops
from dtype_lint.frameworks.api import Api, Returns
from dtype_lint.frameworks.arrays import JAX, KERAS, TF, TORCH, Framework
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import UNARY
from dtype_lint.frameworks.training import Act
from dtype_lint.model.modes import Mode

_TORCH_WEIGHT = Api("torch.nn.Parameter", TORCH, Op.CAST)
_KERAS_WEIGHT = Api("add_weight", TF, Op.WEIGHT, (), Returns.DEFAULT)
_FLAX_WEIGHT = Api("param", JAX, Op.WEIGHT, (), Returns.DEFAULT)
_WEIGHTLESS = {op: Api("torch.nn.norm", TORCH, op) for op in (Op.NORM, Op.BATCH_NORM)}
INHERITED_METHODS = frozenset({
    "add", "append", "add_module", "__init__", "register_buffer", "register_parameter",
    "add_weight", "param",
})  # fmt: skip
_SELF = ast.Name("self", ast.Load())


def create(api: Api, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Layer:
    asked = arguments.keyword("dtype")
    given, weights = dtypes.as_dtype(asked) if asked else None, None
    names_a_half_type = given is not None and bool(given.named)
    if api.framework == JAX and api.returns is Returns.DEFAULT and given is None:
        # Without a dtype of its own, a module is run in float32 or has had its parameters cast.
        missing = asked is None and not arguments.starred
        missing = missing and calls.note_missing_dtype(
            node, frame, api.op in (Op.DENSE, Op.ATTENTION)
        )
        given = None if missing else DtypeObject(Dtype.NOT_HALF)
        if not missing and asked is None and not arguments.starred and _casts_parameters(frame):
            api, given = _with_cast_parameters(api), None
    elif api.framework == TORCH:
        # A layer that is made in float32 on purpose is kept so; one with no weights has no dtype.
        weightless = FALSE in (arguments.keyword("elementwise_affine"), arguments.keyword("affine"))
        api = _WEIGHTLESS.get(api.op, api) if weightless else api
        if given is not None:
            weights = parts.lasting(given, frame) if given.literal else None
            given = dtypes.INTENDED_FLOAT32 if given.kind is Dtype.WIDE else None
        elif api.returns is Returns.HALF and not frame.is_in_layer():
            given = DtypeObject(Dtype.NOT_HALF)  # no model owns it, so nothing says that it is cast
    elif given is not None and given.kind not in (Dtype.HALF, Dtype.WIDE):
        given = DtypeObject(Dtype.NOT_HALF) if api.framework == JAX else None
    layer = Layer(api, arguments, given)
    layer.node, layer.framework, layer.made_at = node, api.framework, frame.site
    layer.weights = weights
    if frame.state.finds_setups and names_a_half_type:
        training.note(Act.BUILD_MODEL, node, frame, layer, arguments)
    if api.framework == KERAS and frame.constructing and frame.is_local:
        frame.state.records.keras_layers.append(layer)
    return layer


def inherited(instance: Instance, node: ast.expr, frame: ActiveFrame) -> Layer | None:
    """Return the layer of torch's own that a class derives from."""
    api = next(filter(None, map(LAYERS.get, instance.cls.bases)), None)
    if api is None or api.framework != TORCH:
        return None
    layer = Layer(api, Arguments([], [], {}, starred=True))
    layer.node, layer.framework, layer.made_at = node, TORCH, frame.site
    layer.weights = instance.weights
    return layer


def _casts_parameters(frame: ActiveFrame) -> bool:
    return Mode.CAST in frame.state.scenario.modes and frame.evidence is not Evidence.DOUBTFUL


@cache
def _with_cast_parameters(api: Api) -> Api:
    return Api(api.name, api.framework, api.op, api.args, Returns.WITH_WEIGHTS)


def container(arguments: Arguments, framework: Framework) -> Layer:
    layer = Layer(None, arguments)
    layer.framework = framework
    for value in arguments.values:
        layer.children += containers.members(value) if isinstance(value, Items) else [value]
    return layer


def note_head(layer: Value, frame: ActiveFrame) -> None:
    if isinstance(layer, Layer) and layer.framework == KERAS and layer.api is not None:
        frame.state.records.heads.append(layer)


def note_outputs(arguments: Arguments, frame: ActiveFrame) -> None:
    """Note the layers that give a functional model's outputs."""
    outputs = arguments.get(1, "outputs") or NONE
    for output in containers.members(outputs) if isinstance(outputs, Items) else [outputs]:
        for source in queries.sources(output, ops.ALIASES) if is_tensor(output) else ():
            note_head(source.layer or NONE, frame)


def call(layer: Layer, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    if frame.state.finds_setups:
        return surveys.run_model(layer, node, frame)
    if layer.api is None:
        return _call_in_turn(layer, arguments, node, frame)
    activation = (
        layer.options.get(0, "activation") if layer.api.name.endswith(".Activation") else None
    )
    if (
        isinstance(activation, External)
        and activation.api
        and activation.api.op in (Op.SOFTMAX, Op.LOG_SOFTMAX)
    ):
        layer.api = Api(layer.api.name, KERAS, activation.api.op, UNARY, layer.api.returns)
    value = signatures.apply(layer.api, arguments, node, frame, parts.result_dtype(layer, frame))
    if isinstance(value, Items):
        return value
    if layer.weights or not frame.state.half_weights:
        parts.check_input(layer, value, frame)
    value.layer, value.dtype_node = layer, storage_dtype_in(layer.options)
    if frame.region is not None and value.has(Trait.NARROWED):
        training.note(Act.FORWARD, node, frame, value, arguments)
    in_pinned_layer = frame.instance is not None and frame.instance.pinned
    if layer.api.framework == KERAS and layer.given is None and in_pinned_layer:
        value.dtype = Dtype.NOT_HALF
    return value


def storage_dtype_in(options: Arguments | None) -> ast.expr | None:
    """Return the `self.dtype` that a Keras sublayer is given, which is float32 under a policy."""
    value, node = options.keywords.get("dtype", (NONE, None)) if options else (NONE, None)
    is_own = getattr(getattr(node, "value", None), "id", "") == "self"
    return (
        node
        if is_own and value is dtypes.FLOAT32 and getattr(node, "attr", "") == "dtype"
        else None
    )


def _call_in_turn(layer: Layer, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    if not layer.children or not arguments.values or layer in frame.state.active_layers:
        return calls.unknown(arguments, node, frame, layer=True)
    frame.state.active_layers.add(layer)
    value = arguments.values[0]
    # Only the first child takes what is written in the call.
    source: ast.expr = arguments.nodes[0]
    for child in layer.children[:32]:
        step = Arguments([value], [source], {})
        if child.dtype == UNKNOWN.dtype or child is SOME_OBJECT:
            value = calls.unknown(step, node, frame, layer=True)
        else:
            value = calls.call(child, step, node, frame)
        if value.op not in (Op.MOVE, Op.ELEMENTWISE):
            source = ast.copy_location(ast.Starred(source, ast.Load()), node)
    frame.state.active_layers.discard(layer)
    return value


def torch_weight(value: Value, source: ast.expr, node: ast.expr, frame: ActiveFrame) -> Value:
    """Return a parameter or buffer, which `model.half()` casts if it is floating."""
    if value is NONE:
        return value
    floating = value.dtype in (Dtype.WIDE, Dtype.HALF) or not isinstance(
        frame.site.statement, ast.Expr
    )
    if not floating and is_tensor(value):
        return value
    if frame.state.is_made_so and value.has(Trait.ASKED_FOR):
        return value
    if frame.state.finds_setups and frame.instance and value.asked and value.asked.named:
        given = Arguments([], [], {"dtype": (value.asked, value.dtype_node or node)})
        training.note(Act.BUILD_MODEL, node, frame, frame.instance, given)
    dtype = parts.default_weights(frame) if floating else DtypeObject(Dtype.NOT_HALF)
    result = tensors.apply(_TORCH_WEIGHT, (value,), (source,), UNARY, node, frame, dtype)
    result.mark(Trait.WEIGHT)
    return result


def inherited_method(
    receiver: Instance | Layer | Super,
    name: str,
    arguments: Arguments,
    node: ast.expr,
    frame: ActiveFrame,
) -> Value | None:
    """Handle one of the `INHERITED_METHODS` of the framework's base class, or return None."""
    if isinstance(receiver, Layer):
        if receiver.api is None and name in ("add", "append", "add_module") and arguments.values:
            heads = frame.state.records.heads
            heads[:] = [each for each in heads if each not in receiver.children[-1:]]
            receiver.children.append(arguments.values[-1])
            note_head(arguments.values[-1], frame)
            return NONE
        return None
    if isinstance(receiver, Super):
        if name == "__init__":
            classes.note_base_arguments(receiver.instance, arguments)
            if "outputs" in arguments.keywords:
                note_outputs(arguments, frame)
        return None
    if name in ("register_buffer", "register_parameter", "add_module"):
        _register(name, arguments, node, frame)
        return NONE
    if name == "add_weight" and receiver.cls.framework:
        return _keras_weight(receiver, arguments, node, frame)
    if name == "param" and receiver.cls.framework == JAX:
        return flax_weight(arguments, node, frame, "dtype" in receiver.attributes)
    return None


def _dtypes_in(arguments: Arguments) -> list[DtypeObject]:
    return [value for value in arguments.all() if isinstance(value, DtypeObject)]


def _is_left_by_loading(buffer: Value, arguments: Arguments, frame: ActiveFrame) -> bool:
    """`from_pretrained` makes a model in the half type, and casts only what it loads into it."""
    return (
        arguments.keyword("persistent") is FALSE
        and any(origin.has(Trait.ASKED_FOR) for origin in buffer.origins)
        and any(name.endswith(".PreTrainedModel") for name in frame.module.imported_names)
        and not _holds_frequencies(buffer)
        and buffer.const is None
    )


def _holds_frequencies(buffer: Value) -> bool:
    """These are meant to be float32, and the hazard is that a later cast rounds them."""
    made_by = queries.upstream_while(buffer, lambda value: value.op is not Op.TRIG, 40)
    return any(each.op in (Op.POWER, Op.EXP) for each in made_by)


def _register(method: str, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> None:
    name, value = arguments.get(0, "name"), arguments.get(1, "tensor")
    if isinstance(name, Text) and value is not None and frame.instance is not None:
        if method == "register_buffer" and _is_left_by_loading(value, arguments, frame):
            value = value.alias(Op.JOIN, node, frame.site)
            value.mark(Trait.ON_SOME_PATHS)
        elif method == "register_buffer":
            value = torch_weight(
                value, arguments.nodes[-1] if arguments.nodes else node, node, frame
            )
        statements.assign(ast.Attribute(_SELF, name.text, ast.Store()), value, frame)


def _keras_weight(
    owner: Instance, arguments: Arguments, node: ast.expr, frame: ActiveFrame
) -> Value:
    asked = dtypes.as_dtype(arguments.keyword("dtype") or NONE)
    uncast = FALSE in (arguments.keyword("autocast"), arguments.keyword("experimental_autocast"))
    dtype = dtypes.INTENDED_FLOAT32 if owner.pinned else None if uncast else dtypes.MODEL_DTYPE
    if asked is not None and asked.kind not in (Dtype.HALF, Dtype.WIDE):
        dtype = asked
    result = tensors.apply(_KERAS_WEIGHT, (), (), (), node, frame, dtype)
    result.mark(Trait.WEIGHT)
    result.framework = owner.cls.framework or TF
    return result


def flax_weight(arguments: Arguments, node: ast.expr, frame: ActiveFrame, has_dtype: bool) -> Value:
    dtype = next(iter(_dtypes_in(arguments)), None)
    if dtype is None and not has_dtype:
        dtype = DtypeObject(Dtype.NOT_HALF)
    result = tensors.apply(_FLAX_WEIGHT, (), (), (), node, frame, dtype)
    result.mark(Trait.WEIGHT)
    return result
