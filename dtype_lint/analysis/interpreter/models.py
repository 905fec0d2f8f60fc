"""Whole models: casting one, listing its weights, and running one whose class is out of sight."""

import ast
from copy import copy
from typing import TypeVar

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain import dtypes, lattice
from dtype_lint.analysis.domain.objects import (
    NO_ARGUMENTS,
    Arguments,
    Class,
    External,
    Instance,
    Layer,
    Model,
    ModelCast,
)
from dtype_lint.analysis.domain.values import (
    NONE,
    SOME_OBJECT,
    Choice,
    Dtype,
    DtypeObject,
    Evidence,
    Items,
    Text,
    Trait,
    Value,
    options_of,
)
from dtype_lint.analysis.interpreter import (
    autocasting,
    calls,
    classes,
    containers,
    expressions,
    parts,
    statements,
    surveys,
    training,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.api import Returns
from dtype_lint.frameworks.arrays import JAX, TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.training import Act
from dtype_lint.model.modes import Mode

AnyModel = TypeVar("AnyModel", bound=Model)

_NAMING = (ast.Name, ast.Attribute, ast.Subscript)
_LISTS = ("parameters", "named_parameters", "state_dict")
_DTYPE_WORDS = ("dtype", "precision")
_DTYPE_KEYS = ("torch_dtype", "dtype")
_PASSED_ON = ("model_kwargs", "model_init_kwargs")
METHODS = frozenset({"to", "type", "half", "bfloat16", "float", *_LISTS})
LOADERS = ("from_pretrained", "from_config", "from_single_file")
SAME_MODEL = frozenset({"to", "cuda", "cpu", "eval", "train", "requires_grad_"})
_HARMLESS = SAME_MODEL | {
    "zero_grad",
    "named_children",
    "children",
    "load_state_dict",
    "state_dict",
}


def method(
    receiver: Value, arguments: Arguments, node: ast.Call, frame: ActiveFrame
) -> Value | None:
    """Handle a cast or a listing of weights, or return None if the receiver is no model."""
    assert isinstance(node.func, ast.Attribute)
    name, written = node.func.attr, node.func.value
    if name in _LISTS:
        if (
            receiver.dtype is not Dtype.OBJECT
            and isinstance(written, ast.Name)
            and name != _LISTS[-1]
        ):
            frame.bind(written.id, Model())
        return _weights(name, written, frame)
    if not (_is_model(receiver, written, frame) or _is_cast_like_one(receiver, node, frame)):
        if receiver.site is None and name in ("float", "to"):
            _touch(written, frame)  # It may be a part of one.
        return None
    dtype = _asked_dtype(name, arguments, frame)
    if dtype is None:
        is_late = isinstance(written, ast.Call) and frame.is_in_layer() and not frame.constructing
        if is_late and isinstance(receiver, Layer) and receiver.given is None:
            training.note(Act.MOVE_NEW_LAYER, node, frame, receiver, arguments)
        return receiver if isinstance(receiver, Model | Choice) else None
    _touch(written, frame)
    result = cast(receiver, dtype, node, frame)
    while isinstance(written, ast.Call) and isinstance(written.func, ast.Attribute):
        written = written.func.value
    if frame.state.finds_setups and surveys.note_part(written, result, dtype, node, frame):
        return result
    if isinstance(written, ast.Name | ast.Attribute) and _is_held(written, frame):
        statements.assign(written, result, frame)
    for each in options_of(result):
        training.note(Act.CAST_MODEL, node, frame, each, arguments)
    return result


def cast(receiver: Value, dtype: DtypeObject, node: ast.expr, frame: ActiveFrame) -> Value:
    """Return a copy, as other names may stand for other models that were made the same way."""
    if isinstance(receiver, Choice):
        options = [cast(each, dtype, node, frame) for each in options_of(receiver)]
        return Choice(options[: len(receiver.options)], options[len(receiver.options) :])
    model = receiver if isinstance(receiver, Model) else Model()
    made = _new_cast(dtype, node, frame) if dtype.possible else None
    if weights := parts.lasting(dtype, frame):
        return parts.converted(model, weights, made, {})
    return _with_cast(model, made, dtype, frame)


def _new_cast(dtype: DtypeObject, node: ast.expr, frame: ActiveFrame) -> ModelCast:
    frame.state.casts_models = True
    return ModelCast(dtype, node, frame.site)


def _is_held(written: ast.expr, frame: ActiveFrame) -> bool:
    """Tell a variable from the `nn` of `nn.Linear(...).half()`, and from `self`."""
    value = expressions.evaluate(written, frame)
    return value is not frame.instance and _is_model(value, written, frame)


def _is_model(value: Value, written: ast.expr, frame: ActiveFrame) -> bool:
    if isinstance(value, Choice):
        return any(_is_model(each, written, frame) for each in value.options)
    if isinstance(value, Model):
        return not isinstance(value, Instance) or value.cls.framework == TORCH
    is_computed = value.dtype is Dtype.OBJECT or (value.api and value.op is not Op.MOVE)
    return not is_computed and heuristics.MODEL.fits(heuristics.spelt_name(written), frame.names)


def _is_cast_like_one(receiver: Value, node: ast.Call, frame: ActiveFrame) -> bool:
    """A tensor's cast would be lost as a statement, and is not kept under a model's name."""
    statement = frame.site.statement
    if getattr(statement, "value", None) is not node or receiver.api is not None:
        return False
    if isinstance(receiver, Instance):
        return bool(receiver.cls.bases) and not receiver.cls.find(heuristics.callee_name(node))
    if receiver.dtype is Dtype.OBJECT:
        return False
    kept = (heuristics.spelt_name(each) for each in getattr(statement, "targets", ()))
    return isinstance(statement, ast.Expr) or any(
        heuristics.MODEL.fits(each, frame.names) for each in kept
    )


def _asked_dtype(name: str, arguments: Arguments, frame: ActiveFrame) -> DtypeObject | None:
    if name not in ("to", "type"):
        return dtypes.as_dtype(Text(name))
    if "dtype" in arguments.keywords:
        return given_dtype(*arguments.keywords["dtype"], frame)
    for value, written in zip(arguments.values, arguments.nodes, strict=True):
        is_named_so = heuristics.words(heuristics.spelt_name(written))[-1] in _DTYPE_WORDS
        is_looked_up = heuristics.callee_name(written) == "getattr"
        if isinstance(value, DtypeObject) or is_named_so or is_looked_up or name == "type":
            return given_dtype(value, written, frame)
    return None


def given_dtype(value: Value, written: ast.expr, frame: ActiveFrame) -> DtypeObject | None:
    """Return the dtype that an argument asks a model to have."""
    if value is NONE:
        return None
    options = [dtypes.as_dtype(each) or dtypes.SOME for each in options_of(value)]
    dtype = lattice.join_all(options, frame.site)
    assert isinstance(dtype, DtypeObject)
    holder = heuristics.spelt_name(getattr(written, "value", written))
    is_a_setting = holder == "self" or heuristics.SETTINGS.fits(holder, frame.names)
    return dtypes.SOME if dtype.of is not None and is_a_setting else dtype


def _with_cast(
    model: AnyModel, cast: ModelCast | None, dtype: DtypeObject, frame: ActiveFrame
) -> AnyModel:
    """Note a cast whose dtype is not known, or will not last."""
    if isinstance(model, Instance) and not (model.built or frame.state.finds_setups):
        classes.build(model, frame)
    result = copy(model)
    result.cast = cast
    if isinstance(result, Layer):
        half = None if frame.state.half_weights else dtypes.MODEL_DTYPE
        has_weights = result.api is not None and result.api.returns is Returns.HALF
        if has_weights and dtype.kind is not Dtype.UNKNOWN:
            result.given, result.weights = half if cast else dtypes.INTENDED_FLOAT32, None
        result.children = [
            _with_cast(child, cast, dtype, frame)
            if isinstance(child, Model) and not getattr(child, "children", None)
            else child
            for child in result.children
        ]
    return result


def load(maker: Value, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value | None:
    """Handle `from_pretrained` and its like, or return None if that says nothing of a dtype."""
    asked = asked_to_load(arguments)
    dtype = asked and given_dtype(*asked, frame)
    is_cast = dtype and dtype.possible and "quantization_config" not in arguments.keywords
    if not (frame.state.finds_setups or (is_cast and dtype is not dtypes.SOME)):
        return None
    is_own = isinstance(maker, Class) and maker.framework == TORCH
    model = Instance(maker, None) if is_own and isinstance(maker, Class) else Model()
    model.is_downloaded = isinstance(maker, External)
    if dtype and is_cast:
        model.cast = _new_cast(dtype, node, frame)
    if frame.state.finds_setups:
        training.note(Act.LOAD_MODEL, node, frame, model, arguments)
    return model


def asked_to_load(arguments: Arguments) -> tuple[Value, ast.expr] | None:
    """Return the dtype that a loader is given, perhaps in a dict that it passes on."""
    for key in _DTYPE_KEYS:
        if key in arguments.keywords:
            return arguments.keywords[key]
    for value, written in (arguments.keywords.get(each, (NONE, None)) for each in _PASSED_ON):
        if isinstance(value, Items) and written is not None:
            for key in set(_DTYPE_KEYS).intersection(value.names):
                return containers.named(value, key), written
    return None


def deep_copy(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    value = arguments.get(0)
    if value is None or not _is_model(
        value, arguments.nodes[0] if arguments.nodes else node, frame
    ):
        return calls.unknown(arguments, node, frame)
    return value if isinstance(value, Model) else Model()


def cast_of(written: ast.expr, frame: ActiveFrame) -> ModelCast | None:
    """Return the cast of the model that an expression names, or is a part of."""
    while frame.state.casts_models and isinstance(written, _NAMING):
        key = written.id if isinstance(written, ast.Name) else ""
        value = frame.scope.get(key)
        if getattr(getattr(written, "value", None), "id", "") == "self" and frame.instance:
            value = frame.instance.attributes.get(getattr(written, "attr", ""))
        casts = [getattr(each, "cast", None) for each in options_of(value or NONE)]
        if all(casts):
            return casts[0]
        written = getattr(written, "value", ast.Constant(None))
    return None


def _touch(written: ast.expr, frame: ActiveFrame) -> None:
    if cast := cast_of(written, frame):
        cast.is_intact = False


def runs_a_model(method: ast.Attribute, frame: ActiveFrame) -> bool:
    """Recognise `model.encode` and `model.encoder`, outside layers."""
    names = frame.names
    return (
        frame.evidence < Evidence.EXPECTED
        and not frame.constructing
        and (
            method.attr == "apply_fn"  # Flax's `TrainState` holds its model so.
            or heuristics.MODEL.fits(heuristics.spelt_name(method.value), names)
        )
        and any(
            guess.fits(method.attr, names) for guess in (heuristics.MODEL_METHOD, heuristics.MODEL)
        )
    )


def unknown_method(
    model: Model, name: str, arguments: Arguments, node: ast.Call, frame: ActiveFrame
) -> Value:
    if heuristics.MODEL_METHOD.fits(name, frame.names):
        return run(model, model.cast, arguments, node, frame)
    if model.cast and name not in _HARMLESS:
        model.cast.is_intact = False
    return model if name in SAME_MODEL else calls.unknown(arguments, node, frame)


def _weights(name: str, written: ast.expr, frame: ActiveFrame) -> Value | None:
    cast = cast_of(written, frame)
    if cast is None or not cast.is_intact:
        return None
    weight = cast.weight()
    return Items([], Items([SOME_OBJECT, weight]) if name == "named_parameters" else weight)


def saved_weight(written: ast.expr, frame: ActiveFrame) -> Value | None:
    """Return a member of `state_dict` or `model.state_dict()`, if a model may have been cast."""
    name = heuristics.callee_name(written) or heuristics.spelt_name(written)
    if not frame.state.half_weights or not name.endswith("state_dict"):
        return None
    traits = frozenset({Trait.WEIGHT, Trait.LOOKS_FLOATING})
    weight = Value(Op.CALL, Dtype.HALF, written, frame.site, traits)
    weight.framework, weight.evidence = TORCH, min(frame.evidence, Evidence.ASSUMED)
    return weight


def attach(target: ast.expr, layer: Value, node: ast.expr, frame: ActiveFrame) -> Value:
    """Return a new layer as it is once it is put into a model: float32, if that was cast before."""
    owner = getattr(target, "value", target)
    cast = cast_of(owner, frame)
    if cast is None or not isinstance(layer, Instance | Layer):
        return layer
    cast.is_intact = False
    if layer.cast is not None or layer.weights is not None:
        return layer
    parent = expressions.evaluate(owner, frame)
    is_in_sight = isinstance(parent, Instance) and parent.cls.find("forward")
    wrapped = classes.given_models(layer) if isinstance(layer, Instance) else []
    if frame.state.finds_setups:
        if not _wraps(target, node):
            surveys.note_part(target, layer, dtypes.FLOAT32, node, frame)
    elif isinstance(target, ast.Attribute) and is_in_sight and isinstance(parent, Instance):
        if wrapped and isinstance(layer, Instance):
            if not layer.built:
                classes.build(layer, frame)
            parent.has_run = False
            frame.state.rewired.append(parent)
        return parts.converted(layer, dtypes.OF_FLOAT32_PART, None, {id(e): e for e in wrapped})
    holder = Model()
    holder.cast = cast
    training.note(Act.ATTACH_LAYER, node, frame, holder, Arguments([layer], [owner], {}))
    return layer


def _wraps(target: ast.expr, made: ast.expr) -> bool:
    """Recognise `model.part = Adapter(model.part)`, where the old weights keep their dtype."""
    return ast.unparse(target) in map(ast.unparse, getattr(made, "args", ()))


def call_unknown(callee: Value, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    """Call what is no known function: a sublayer inside a layer, and maybe a model elsewhere."""
    written = getattr(node, "func", node)
    if isinstance(callee, Model):
        return run(callee, callee.cast, arguments, node, frame)
    if "torch_dtype" in arguments.keywords and (loaded := load(callee, arguments, node, frame)):
        return loaded
    if frame.evidence >= Evidence.EXPECTED:
        return calls.unknown(arguments, node, frame, layer=True)
    if _is_model(callee, written, frame) and not frame.constructing:
        return run(callee, cast_of(written, frame), arguments, node, frame)
    return calls.unknown(arguments, node, frame)


def run(
    model: Value, cast: ModelCast | None, arguments: Arguments, node: ast.expr, frame: ActiveFrame
) -> Value:
    if frame.state.finds_setups:
        return surveys.run_model(model, node, frame)
    result = calls.unknown(arguments, node, frame)
    if result.site is None:
        result = Value(Op.CALL, Dtype.UNKNOWN, node, frame.site)
    result.framework = result.framework or frame.framework
    state = frame.state
    if frame.region is not None:
        autocasting.narrow(result, frame)
        training.note(Act.FORWARD, node, frame, result, NO_ARGUMENTS)
    elif cast is not None:
        result.dtype, result.halves = Dtype.HALF, cast.dtype.possible
        result.evidence = Evidence.ESTABLISHED if cast.dtype.named else Evidence.ASSUMED
    elif _returns_half(frame):
        result.dtype, result.evidence = Dtype.HALF, frame.evidence
        if Mode.CAST in state.scenario.shown and "loss" in frame.doubt.lower():
            result.evidence = max(result.evidence, Evidence.ASSUMED)
        result.guess = heuristics.MODEL.reason(heuristics.spelt_name(getattr(node, "func", node)))
    elif state.under_autocast:
        result.dtype = Dtype.NOT_HALF  # Trainer and accelerate hand back float32.
    if result.dtype is Dtype.HALF:
        result.mark(Trait.LOOKS_FLOATING)
    return result


def _returns_half(frame: ActiveFrame) -> bool:
    """A Keras model often ends in a float32 layer, so its project must show a policy."""
    if frame.framework.has_policy:
        return Mode.AUTOCAST in frame.state.scenario.shown
    return frame.framework == JAX or frame.state.half_weights
