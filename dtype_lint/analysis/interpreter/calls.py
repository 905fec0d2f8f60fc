"""Evaluate a call, by what is being called."""

import ast

from dtype_lint.analysis import heuristics, paths
from dtype_lint.analysis.domain import dtypes, lattice
from dtype_lint.analysis.domain.modules import CONSTRUCTORS
from dtype_lint.analysis.domain.objects import (
    NO_ARGUMENTS,
    Arguments,
    Class,
    External,
    Function,
    Initializer,
    Instance,
    Layer,
    Model,
    Partial,
    RecordType,
    Scaler,
    Super,
    Trainer,
)
from dtype_lint.analysis.domain.values import (
    NONE,
    SETTING,
    SHAPE,
    SOME_FLOAT,
    SOME_INT,
    SOME_OBJECT,
    UNKNOWN,
    Choice,
    Dtype,
    DtypeObject,
    Evidence,
    Items,
    Operand,
    Text,
    Trait,
    Value,
    is_tensor,
    options_of,
)
from dtype_lint.analysis.graph import MissingDtype
from dtype_lint.analysis.interpreter import (
    attributes,
    classes,
    containers,
    expressions,
    functions,
    layers,
    models,
    signatures,
    special_calls,
    statements,
    surveys,
    tensors,
    trainers,
    training,
    unseen,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks import (
    ENTRY_POINTS,
    METHODS,
    TRAINING_FUNCTIONS,
    TRAINING_METHODS,
)
from dtype_lint.frameworks.api import Api, Returns
from dtype_lint.frameworks.arrays import JAX, NO_FRAMEWORK, NUMPY, TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import UNARY, Role

_SCALAR_TYPE = Api("", NO_FRAMEWORK, Op.CONVERT)
_SET = Api("set", JAX, Op.FILL, (Role.INPUT, Role.FILL), Returns.FIRST)
_SAME_LAYER = frozenset(
    {"to", "cuda", "cpu", "eval", "train", "half", "bfloat16", "requires_grad_"}
)
# In a file that uses several libraries, these do not tell whose array it is.
_SHARED_METHODS = frozenset({"astype", "numpy"})
_SHORT_CONSTRUCTOR = 9  # statements
_RESHAPING = frozenset(
    {"view", "reshape", "transpose", "permute", "unsqueeze", "expand", "expand_dims", "flatten"}
)
_RESHAPE = Api("reshape", NO_FRAMEWORK, Op.MOVE)
_INITIAL = Api("initializer", NO_FRAMEWORK, Op.RANDOM, (), Returns.DEFAULT)


def evaluate(node: ast.Call, frame: ActiveFrame) -> Value:
    function = node.func
    if type(function) is not ast.Attribute:
        return call(expressions.evaluate(function, frame), arguments_of(node, frame), node, frame)
    base, name = function.value, function.attr
    known = type(base) is ast.Name and frame.scope.get(base.id)
    receiver = known or expressions.evaluate(base, frame)
    # Reshaping is the commonest call of all, and its sizes and axes cannot matter.
    if name in _RESHAPING:
        if type(receiver) is External:
            if node.args and (api := receiver.child(name).api):
                first = Arguments([expressions.evaluate(node.args[0], frame)], node.args, {})
                return signatures.apply(api, first, node, frame)
        elif receiver.dtype is not Dtype.OBJECT and receiver.framework not in ("", NUMPY):
            return tensors.apply(_RESHAPE, (receiver,), (base,), UNARY, node, frame)
    arguments = arguments_of(node, frame)
    if done := _of_a_model_or_trainer(receiver, name, arguments, node, frame):
        return done
    is_unseen = type(receiver) in (Value, External) or receiver is frame.instance
    is_unseen = name in unseen.METHODS and is_unseen and not _defines(receiver, name)
    if is_unseen and (guessed := unseen.method(name, arguments, node, frame)):
        return guessed
    if type(receiver) is Value:
        return _tensor_method(receiver, function, arguments, node, frame)
    if type(receiver) is External:
        return call(
            dtypes.library_value(receiver.child(name), function, frame.site), arguments, node, frame
        )
    if type(receiver) is Instance or type(receiver) is Layer or type(receiver) is Super:
        if name in layers.INHERITED_METHODS and (
            provided := layers.inherited_method(receiver, name, arguments, node, frame)
        ):
            return provided
        if name in _SAME_LAYER:
            return receiver
        if name == "float":
            return UNKNOWN
    elif type(receiver) is Items:
        return _container_method(receiver, function, arguments, frame)
    elif type(receiver) is Model:
        return models.unknown_method(receiver, name, arguments, node, frame)
    local = frame.scope.get("self." + name) if receiver is frame.instance else None
    callee = local if local and local is not NONE else attributes.read(receiver, function, frame)
    if callee.dtype is not Dtype.OBJECT or callee is NONE or callee is SOME_OBJECT:
        return _unknown_method(receiver, name, arguments, node, frame)
    return call(callee, arguments, node, frame)


def _defines(receiver: Value, name: str) -> bool:
    return isinstance(receiver, Instance) and receiver.cls.find(name) is not None


def _of_a_model_or_trainer(
    receiver: Value, name: str, arguments: Arguments, node: ast.Call, frame: ActiveFrame
) -> Value | None:
    if type(receiver) is Trainer:
        return trainers.method(receiver, name, arguments, node, frame)
    if frame.state.finds_setups and (done := surveys.method(receiver, arguments, node, frame)):
        return done
    if name in models.METHODS:
        return models.method(receiver, arguments, node, frame)
    if name in models.LOADERS:
        return models.load(receiver, arguments, node, frame)
    if name in trainers.STEPS and trainers.is_named_as_one(node):
        return trainers.method(receiver, name, arguments, node, frame)
    if name not in TRAINING_METHODS:
        return None
    if isinstance(receiver, External) and receiver.child(name).name in TRAINING_FUNCTIONS:
        return None
    return training.method(TRAINING_METHODS[name], receiver, arguments, node, frame)


def is_worth_following(callee: Function, arguments: Arguments) -> bool:
    """Tell whether imported code can matter. Most of a base class is long bookkeeping."""
    definition = callee.definition
    name = getattr(definition, "name", "")
    if name in ENTRY_POINTS:
        return True
    if name in CONSTRUCTORS:
        return bool(callee.owner and callee.owner.framework) and (
            callee.module.size_of(definition) < _SHORT_CONSTRUCTOR
            or callee.module.outline(definition).makes_tensors
            or bool(callee.owner and any(callee.owner.methods.get(entry) for entry in ENTRY_POINTS))
        )
    if callee.module.is_long_helper(definition):
        return False
    if Scaler in map(type, arguments.values):
        return True
    if "autocast" in callee.module.text and functions.is_short(callee):
        return True
    for value in arguments.all():
        if is_tensor(value) or type(value) in (DtypeObject, Items):
            return True
    return callee.module.outline(definition).makes_tensors


def _is_long_function(callee: Function) -> bool:
    return callee.owner is None and not functions.is_short(callee)


def arguments_of(node: ast.Call, frame: ActiveFrame) -> Arguments:
    written, named = node.args, node.keywords
    if not (written or named):
        return NO_ARGUMENTS
    evaluate = expressions.evaluate
    nodes: list[ast.expr] = []
    values, keywords, starred = [], {}, False
    for argument in written:
        if type(argument) is ast.Starred:
            spread = evaluate(argument.value, frame)
            if isinstance(spread, Items) and not starred:
                values += spread.items
                nodes += [argument] * len(spread.items)
            starred |= not isinstance(spread, Items) or spread.rest is not None
        elif starred:
            evaluate(argument, frame)
        else:
            values.append(evaluate(argument, frame))
            nodes.append(argument)
    for keyword in named:
        source = keyword.value
        value = evaluate(source, frame)
        if name := keyword.arg:
            keywords[name] = value, source
        else:
            starred = True
            if type(value) is Items:
                own = value.nodes or [signatures.hidden(source, source)] * len(value.items)
                keywords.update(zip(value.names, zip(value.items, own, strict=False), strict=False))
    return Arguments(values, nodes, keywords, starred)


def call(callee: Value, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    if type(callee) is External:
        if callee.api is not None:
            return signatures.apply(callee.api, arguments, node, frame)
        if callee.layer_api is not None:
            return layers.create(callee.layer_api, arguments, node, frame)
        return special_calls.call(callee, arguments, node, frame)
    if type(callee) is Function:
        if frame.state.finds_setups:
            return surveys.call(callee, arguments, node, frame)
        is_peripheral = frame.evidence is Evidence.DOUBTFUL and _is_long_function(callee)
        is_peripheral |= callee.module is not frame.state.module
        if is_peripheral and not is_worth_following(callee, arguments):
            return unknown(arguments, node, frame)
        return functions.call(callee, arguments, node, frame)
    if type(callee) is Layer:
        return layers.call(callee, arguments, node, frame)
    if type(callee) is Instance:
        return classes.call(callee, arguments, node, frame)
    if type(callee) is Class:
        return classes.instantiate(callee, arguments, node, frame)
    if type(callee) is RecordType:
        named = {name: value for name, (value, _) in arguments.keywords.items()}
        fields = dict(zip(callee.fields, arguments.values, strict=False)) | named
        return Items([fields.get(each, UNKNOWN) for each in callee.fields], None, callee.fields)
    if type(callee) is Choice:
        options = options_of(callee) if frame.state.finds_setups else callee.options
        results = [call(option, arguments, node, frame) for option in options]
        return lattice.join_all(results, frame.site)
    if type(callee) is Partial:
        bound = callee.arguments
        foreign = [signatures.hidden(each, node) for each in bound.nodes]
        keywords = bound.keywords | arguments.keywords
        starred = bound.starred or arguments.starred
        merged = Arguments(
            bound.values + arguments.values, [*foreign, *arguments.nodes], keywords, starred
        )
        return call(callee.function, merged, node, frame)
    if isinstance(callee, DtypeObject) and arguments.values:  # `jnp.float32(2)`
        value = tensors.apply(
            _SCALAR_TYPE, arguments.values[:1], arguments.nodes, UNARY, node, frame, callee
        )
        return (
            value
            if frame.framework == JAX
            else SOME_FLOAT
            if callee.kind is Dtype.WIDE
            else UNKNOWN
        )
    if isinstance(callee, Initializer):
        given = [arguments.keyword("dtype") or NONE, *arguments.values[1:]]
        dtype = next(filter(None, map(dtypes.as_dtype, given)), None)
        return tensors.apply(_INITIAL, (), (), (), node, frame, dtype)
    return models.call_unknown(callee, arguments, node, frame)


def unknown(arguments: Arguments, node: ast.expr, frame: ActiveFrame, layer: bool = False) -> Value:
    """Record that tensors went into unknown code. An unknown sublayer keeps half precision."""
    if frame.state.records.traces[-1]:
        training.note_hand_over(arguments, node, frame)
    inputs = []
    for value in arguments.all():
        if is_tensor(value):
            inputs.append(value)
        elif value.dtype is Dtype.OBJECT and isinstance(value, Model) and value.cast:
            value.cast.is_intact = False  # It may widen weights, as adapter libraries do.
    if not inputs:
        return UNKNOWN
    first = inputs[0]
    result = Value(Op.CALL, Dtype.UNKNOWN, node, frame.site)
    result.inputs, result.framework = inputs, first.framework
    result.inherit(first, Trait.SYMBOLIC)
    if layer and first.dtype is Dtype.HALF:
        result.dtype, result.evidence, result.halves = Dtype.HALF, first.evidence, first.halves
    elif any(value.dtype in (Dtype.WIDE, Dtype.NOT_HALF) for value in inputs):
        result.dtype = Dtype.NOT_HALF
    for value in inputs:
        value.used_by(result)
    return result


def _unknown_method(
    receiver: Value, name: str, arguments: Arguments, node: ast.expr, frame: ActiveFrame
) -> Value:
    takes_callable = arguments.values and arguments.values[0].dtype is Dtype.OBJECT
    if takes_callable and heuristics.CHECKPOINTER.fits(name, frame.names):
        return call(arguments.values[0], arguments.after(1), node, frame)
    if isinstance(receiver, Instance) and receiver.cls.framework == JAX and name == "apply":
        return classes.call(receiver, arguments.after(1), node, frame)
    if isinstance(receiver, Instance) and receiver.cls.framework:
        return unknown(arguments, node, frame, layer=True)
    return models.call_unknown(UNKNOWN, arguments, node, frame)


def _container_method(
    items: Items, function: ast.Attribute, arguments: Arguments, frame: ActiveFrame
) -> Value:
    name, first = function.attr, arguments.get(0)
    if name == "append" and first is not None:
        statements.assign(function.value, containers.append(items, first, frame), frame)
    elif name == "extend" and first is not None:
        statements.assign(function.value, containers.concatenate(items, first), frame)
    elif name == "update" and (items.names or not items.items):
        fields = {key: value for key, (value, _) in arguments.keywords.items()}
        if isinstance(first, Items):
            fields = dict(zip(first.names, first.items, strict=False)) | fields
        statements.assign(function.value, containers.updated(items, fields), frame)
    elif name in ("get", "pop") and isinstance(first, Text):
        return containers.named(items, first.text)
    elif name in ("values", "as_list", "copy", "to_tuple"):
        return Items(items.items, items.rest)
    elif name == "items":
        return Items([], Items([SOME_OBJECT, containers.element(items, frame)]))
    return UNKNOWN


def _tensor_method(
    receiver: Value,
    function: ast.Attribute,
    arguments: Arguments,
    node: ast.Call,
    frame: ActiveFrame,
) -> Value:
    name = function.attr
    framework = (
        receiver.framework or frame.framework or min(frame.module.frameworks, default=NO_FRAMEWORK)
    )
    api = METHODS[framework].get(name) if framework else None
    guessed = not (receiver.framework or frame.framework)
    if api is None and not receiver.framework and TORCH in frame.module.frameworks:
        api = METHODS[TORCH].get(name)
    if guessed and name in _SHARED_METHODS:
        api = None
    elif api is None and name == "astype":
        api = METHODS[NUMPY][name]
    if name in ("set", "add") and framework == JAX and isinstance(function.value, ast.Subscript):
        api = _SET  # `x.at[index].set(value)`
    values, nodes = [receiver, *arguments.values], [function.value, *arguments.nodes]
    with_receiver = Arguments(values, nodes, arguments.keywords, arguments.starred)
    if (
        api is None
        and name in ("items", "values")
        and (saved := models.saved_weight(function.value, frame))
    ):
        return Items([], Items([SOME_OBJECT, saved]) if name == "items" else saved)
    if api is None:
        if receiver.dtype is Dtype.NUMBER and not any(map(is_tensor, arguments.values)):
            return SETTING
        if own := unseen.own_method(name, arguments, frame):
            return call(own, arguments, node, frame)
        if receiver.api is None and models.runs_a_model(function, frame):
            return models.run(receiver, None, arguments, node, frame)
        return unknown(with_receiver, node, frame)
    if api.returns is Returns.PYTHON:
        if name in ("item", "tolist") and receiver.dtype is Dtype.HALF:
            frame.state.records.read_out.append(Operand(receiver, node, frame.site))
        return (
            SHAPE
            if name == "size" and not arguments.values
            else SETTING
            if name == "item"
            else SOME_INT
        )
    if receiver.dtype is Dtype.NUMBER:
        with_receiver.values[0] = UNKNOWN
    result = signatures.apply(api, with_receiver, node, frame)
    if api.in_place:
        target = function.value
        while isinstance(target, ast.Subscript) or getattr(target, "attr", "") == "data":
            target = getattr(target, "value", target)
        statements.assign(target, result, frame)
    return result


def note_missing_dtype(
    node: ast.expr, frame: ActiveFrame, is_costly: bool, takes_parents: bool = False
) -> bool:
    """Record a sublayer that was not given the dtype of the Flax module that makes it."""
    parent = frame.instance
    dtype = parent.attributes.get("dtype") if parent else None
    spelt = "self.dtype"
    if frame.constructing and not isinstance(dtype, DtypeObject):
        dtype, spelt = frame.scope.get("dtype"), "dtype"
    known = isinstance(dtype, DtypeObject) and dtype.kind is Dtype.HALF
    above = (each.frame.instance for each in paths.call_stack(frame.site))
    takes_parents |= any(e and e.attributes.get("dtype") is dtypes.MODEL_DTYPE for e in above)
    if (known or takes_parents) and parent and isinstance(node, ast.Call) and frame.is_local:
        missing = MissingDtype(node, frame.site, spelt if known else None, is_costly)
        frame.state.records.missing_dtypes.append(missing)
    return known
