"""Read an attribute of any kind of value."""

import ast

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain import dtypes, lattice
from dtype_lint.analysis.domain.objects import (
    NO_ARGUMENTS,
    Arguments,
    Class,
    External,
    Function,
    Instance,
    Layer,
    Model,
    Package,
    Partial,
    Super,
)
from dtype_lint.analysis.domain.values import (
    HUGE,
    NONE,
    SETTING,
    SHAPE,
    SOME_INT,
    SOME_OBJECT,
    UNKNOWN,
    Choice,
    Dtype,
    DtypeObject,
    Evidence,
    Finfo,
    Items,
    Trait,
    Value,
)
from dtype_lint.analysis.heuristics import Named
from dtype_lint.analysis.interpreter import (
    calls,
    classes,
    containers,
    expressions,
    functions,
    layers,
    names,
    parameters,
    parts,
    tensors,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.api import Api
from dtype_lint.frameworks.arrays import KERAS, NO_FRAMEWORK, TF, TORCH, Framework
from dtype_lint.frameworks.operators import SUBSCRIPT
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import UNARY
from dtype_lint.model.modes import Mode

_VIEWS = frozenset({"T", "mT", "data", "value", "values", "at"})
_PART = Api("real", NO_FRAMEWORK, Op.COMPLEX_PART)
_BRIEF_PROPERTY = (
    12  # statements; a longer one is followed into another file only if it makes tensors
)


def evaluate(node: ast.Attribute, frame: ActiveFrame) -> Value:
    base = node.value
    if type(base) is not ast.Name:
        return read(expressions.evaluate(base, frame), node, frame)
    name = base.id
    if name == "self":
        local = frame.scope.get("self." + node.attr)
        if local is not None and local is not NONE:
            return local
    return read(frame.scope.get(name) or names.look_up(name, frame), node, frame)


def read(base: Value, node: ast.Attribute, frame: ActiveFrame) -> Value:
    name = node.attr
    if base is SETTING:
        if not name.endswith(("dtype", "shape", "device", "_val", "_value")):
            return base
        if name.endswith(("_val", "_value")):  # Such as what to pad with.
            default = _configured(node, frame)
            return default if abs(default.const or 0) >= HUGE else base
        if name.endswith("dtype") and (dtype := _configured_dtype(node, frame)):
            return dtype
    if type(base) is Value:
        return _of_tensor(base, node, frame)
    if type(base) is External:
        return dtypes.library_value(base.child(name), node, frame.site)
    if type(base) is Instance:
        return base.attributes.get(name) or _of_instance(base, node, frame)
    if type(base) is Items:
        return containers.named(base, name) if base.names else UNKNOWN
    if type(base) is Package:
        return names.member(frame.state, base, name)
    if type(base) is Finfo:
        return dtypes.limit(base.of, name, node, frame.site)
    if type(base) is DtypeObject:
        if name in ("min", "max"):
            return dtypes.limit(base, name, node, frame.site)
        return base if name in ("name", "as_numpy_dtype", "base_dtype", "type") else UNKNOWN
    if type(base) is Super:
        owner = base.instance.cls.find(name, after=base.owner)
        if owner is None and name == "forward":
            return layers.inherited(base.instance, node, frame) or UNKNOWN
        return _method(owner, name, base.instance) if owner else UNKNOWN
    if type(base) is Class:
        owner = base.find(name)
        if owner is None and name == "apply":
            return _autograd_forward(base, node)
        return _method(owner, name, base) if owner else _field(base, name, frame) or UNKNOWN
    if type(base) is Layer:
        if name in ("forward", "call", "__call__"):
            return base
        return (
            _weight(base, base.framework, node, frame) if _names_a_weight(name, frame) else UNKNOWN
        )
    if type(base) is Choice:
        return lattice.join_all([read(option, node, frame) for option in base.options], frame.site)
    if isinstance(base, Model) and base.cast and name == "dtype":
        return base.cast.dtype
    if type(base) is Model and name == "weight":
        return _unseen_weight(node, frame)
    return UNKNOWN


def _autograd_forward(cls: Class, node: ast.expr) -> Value:
    owner = cls.find("forward") if "torch.autograd.Function" in cls.bases else None
    if owner is None or any(
        isinstance(e, ast.Call) for e in owner.methods["forward"].decorator_list
    ):
        return UNKNOWN  # `custom_fwd(cast_inputs=...)` decides the dtypes.
    context: list[Value] = [] if cls.find("setup_context") else [SETTING]
    return Partial(_method(owner, "forward", cls), Arguments(context, [node] * len(context), {}))


def _configured_dtype(node: ast.Attribute, frame: ActiveFrame) -> DtypeObject | None:
    """Return the dtype that a setting has by default, or the run's own if it is named so."""
    spelt = heuristics.spelt_name(node.value)
    if not heuristics.SETTINGS.fits(spelt, frame.names):
        return None
    if heuristics.RUN_DTYPE.fits(node.attr, frame.names):
        dtype = DtypeObject(Dtype.HALF)
        dtype.evidence = Evidence.ASSUMED
        return dtype
    return dtypes.as_dtype(_configured(node, frame))


def _configured(node: ast.Attribute, frame: ActiveFrame) -> Value:
    """Return a setting's default, from the class that its holder is annotated with."""
    spelt, function, module = heuristics.spelt_name(node.value), frame.node, frame.module
    owner = frame.instance.cls.find("__init__") if frame.instance else None
    if isinstance(node.value, ast.Attribute) and owner:
        function, module = owner.methods["__init__"], owner.module
    listed = getattr(getattr(function, "args", None), "args", ())
    annotation = next((each.annotation for each in listed if each.arg == spelt), None)
    cls = names.evaluate_in(frame.state, module, annotation) if annotation else None
    return _default(cls, node.attr, frame) if isinstance(cls, Class) else UNKNOWN


def _default(cls: Class, name: str, frame: ActiveFrame) -> Value:
    if owner := cls.find("__init__"):
        spec = owner.methods["__init__"].args
        for parameter, default in zip(spec.args[::-1], spec.defaults[::-1], strict=False):
            if parameter.arg == name:
                return names.evaluate_in(frame.state, owner.module, default)
    return _field(cls, name, frame) or UNKNOWN


def _of_tensor(base: Value, node: ast.Attribute, frame: ActiveFrame) -> Value:
    name = node.attr
    if name == "shape":
        return SHAPE
    if name == "dtype":
        return dtypes.dtype_of(base, in_a_call=not frame.constructing)
    if name == "device":
        return SOME_OBJECT
    if name == "ndim":
        return SOME_INT
    if name in ("real", "imag") and base.site is not None:
        return tensors.apply(_PART, (base,), (node.value,), UNARY, node, frame)
    is_view = name in _VIEWS or (name == "grad" and base.has(Trait.WEIGHT))
    if is_view and base.site is not None and base.dtype is not Dtype.NUMBER:
        return tensors.apply(SUBSCRIPT, (base,), (node.value,), UNARY, node, frame)
    if heuristics.named_as(name, frame.names) is Named.DTYPE:
        return dtypes.MODEL_DTYPE if name == "compute_dtype" else DtypeObject(Dtype.UNKNOWN)
    if name == "weight" and base.api is None and base.dtype is not Dtype.NUMBER:
        return _unseen_weight(node, frame)
    is_floating = heuristics.named_as(name, frame.names) in heuristics.FLOATING
    if base.op is Op.CALL and is_floating and not heuristics.FLOAT32_CODE.fits(name, frame.names):
        return base  # a field of what an unknown layer returned
    if base.op is Op.PARAMETER and (logits := parameters.logits_in(base, name, node, frame)):
        return logits
    return SETTING if base.dtype is Dtype.NUMBER else UNKNOWN


def _unseen_weight(node: ast.expr, frame: ActiveFrame) -> Value:
    """It is no `WEIGHT`, which a fix may trust: a quantized layer's holds integers."""
    if frame.framework != TORCH or frame.constructing or not frame.state.half_weights:
        return UNKNOWN
    weight = Value(Op.CALL, Dtype.HALF, node, frame.site)
    weight.framework, weight.evidence = TORCH, min(frame.evidence, Evidence.GUESSED)
    weight.guess = heuristics.WEIGHT.reason("weight")
    return weight


def _names_a_weight(name: str, frame: ActiveFrame) -> bool:
    """`position_embeddings` may as well be a layer, so a longer name must be in the settings."""
    guess = heuristics.WEIGHT
    said = guess.as_said(name, frame.names)
    return name in guess.last if said is None else said


def _weight(owner: Model, framework: Framework, node: ast.expr, frame: ActiveFrame) -> Value:
    if framework == TORCH:
        value = parts.weight(owner, node, frame)
    else:
        dtype = Dtype.HALF if framework in (TF, KERAS) else Dtype.NOT_HALF
        value = Value(Op.WEIGHT, dtype, node, frame.site)
    value.evidence, value.framework = Evidence.ESTABLISHED, framework
    value.mark(Trait.WEIGHT)
    return value


def _method(owner: Class, name: str, receiver: Value) -> Function:
    definition = owner.methods[name]
    bound: Value | None = receiver if isinstance(receiver, Instance) else None
    for decorator in definition.decorator_list:
        if isinstance(decorator, ast.Name) and decorator.id == "staticmethod":
            bound = None
        elif isinstance(decorator, ast.Name) and decorator.id == "classmethod":
            bound = receiver.cls if isinstance(receiver, Instance) else receiver
    return Function(definition, owner.module, owner.outer, owner, bound)


def _field(cls: Class, name: str, frame: ActiveFrame) -> Value | None:
    for owner in cls.lineage:
        if node := owner.fields.get(name):
            return names.evaluate_in(frame.state, owner.module, node, owner.outer)
    return None


def _of_instance(instance: Instance, node: ast.Attribute, frame: ActiveFrame) -> Value:
    name, cls = node.attr, instance.cls
    if not instance.built:
        classes.build(instance, frame)
    if name in instance.attributes:
        return instance.attributes[name]
    if cls.framework and (provided := _provided(instance, name, frame)):
        return provided
    if owner := cls.find(name):
        method = _method(owner, name, instance)
        if any(map(_is_property, owner.methods[name].decorator_list)):
            if owner.module is frame.state.module or _is_brief(method):
                return functions.call(method, NO_ARGUMENTS, node, frame)
            return calls.call(method, NO_ARGUMENTS, node, frame)
        return method
    if name == "__call__":
        return instance
    if value := _field(cls, name, frame):
        instance.attributes[name] = value
        return value
    if _names_a_weight(name, frame) and cls.framework:
        return _weight(instance, cls.framework, node, frame)
    return UNKNOWN


def _is_brief(method: Function) -> bool:
    return method.module.size_of(method.definition) < _BRIEF_PROPERTY


def _is_property(decorator: ast.expr) -> bool:
    name = getattr(decorator, "id", None) or getattr(decorator, "attr", "")
    return name in ("property", "cached_property")


def _provided(instance: Instance, name: str, frame: ActiveFrame) -> Value | None:
    """Return an attribute that the framework's base class supplies."""
    compute = dtypes.INTENDED_FLOAT32 if instance.pinned else dtypes.MODEL_DTYPE
    if name == "config":
        return SETTING
    if name == "device":
        return SOME_OBJECT
    if not instance.cls.framework.has_policy:
        own = parts.weights_of(instance, frame) if instance.cls.framework == TORCH else compute
        return own if name == "dtype" else None
    if name in ("compute_dtype", "_compute_dtype", "_compute_dtype_object"):
        return compute
    if name in ("dtype", "variable_dtype"):
        is_mixed = Mode.AUTOCAST in frame.state.scenario.modes
        return dtypes.FLOAT32 if is_mixed and not instance.pinned else compute
    return dtypes.POLICY if name in ("dtype_policy", "_dtype_policy") else None
