"""What the interpreter does while it looks for set-ups: it follows models, and not tensors."""

import ast
from collections.abc import Collection, Iterator

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.objects import (
    NO_ARGUMENTS,
    Arguments,
    Class,
    External,
    Function,
    Instance,
    Layer,
    Model,
    Trainer,
)
from dtype_lint.analysis.domain.values import UNKNOWN, Dtype, DtypeObject, Items, Text, Value
from dtype_lint.analysis.interpreter import (
    calls,
    classes,
    expressions,
    functions,
    models,
    names,
    statements,
    trainers,
    training,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame, State
from dtype_lint.frameworks.arrays import JAX
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.training import Act

_PARTS = ("children", "modules")
_HUBS = ("torch.hub.load", "timm.create_model", "torchvision.models.", "whisper.load_model")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_FOLLOWED_FOR = (Model, Trainer, DtypeObject)
_TELLING = ("autocast", "Trainer", "Accelerator", "Fabric", "half", "bfloat16", "from_pretrained")


def run(state: State, lines: Collection[int]) -> None:
    """Run the functions that have one of some lines, after those in the file that call them."""
    module = state.module
    top = ActiveFrame(state, module, module.tree)

    def has_a_line(node: ast.stmt | ast.Lambda) -> bool:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        return any(first <= line <= getattr(node, "end_lineno", 0) for line in lines)

    defined = list(_functions(module.tree))
    chosen = [pair for pair in defined if has_a_line(pair[0])]
    called = {function.name for function, _ in chosen} - {"forward", "__init__"}
    callers = [e for e in defined if not called.isdisjoint(module.outline(e[0]).calls)]
    script = [
        node for node in module.tree.body if not isinstance(node, (*_DEFINITIONS, ast.ClassDef))
    ]
    calls_one = (not called.isdisjoint(module.outline(each).calls) for each in script)
    if any(map(has_a_line, script)) or any(calls_one):
        statements.execute(script, top)
    for function, owner in callers + chosen:
        if not state.contexts.get(function):
            state.records.traces.append([])
            _run_function(function, classes.define(owner, top, None) if owner else None, top)
    while state.pending:
        closure = state.pending.pop()
        is_new = isinstance(closure, Function) and not state.contexts.get(closure.definition)
        if is_new and isinstance(closure, Function) and has_a_line(closure.definition):
            state.records.traces.append([])
            functions.run_root(closure, state)
    for node in module.tree.body:
        if isinstance(node, ast.ClassDef) and has_a_line(node):
            _note_fields(classes.define(node, top, None), top)


def _functions(
    tree: ast.Module,
) -> Iterator[tuple[ast.FunctionDef | ast.AsyncFunctionDef, ast.ClassDef | None]]:
    for node in tree.body:
        if isinstance(node, _DEFINITIONS):
            yield node, None
        elif isinstance(node, ast.ClassDef):
            yield from ((each, node) for each in node.body if isinstance(each, _DEFINITIONS))


def _run_function(
    definition: ast.FunctionDef | ast.AsyncFunctionDef, cls: Class | None, top: ActiveFrame
) -> None:
    marks = [getattr(each, "id", "") for each in definition.decorator_list]
    receiver: Value | None = None
    if cls is not None and "staticmethod" not in marks:
        receiver = cls if "classmethod" in marks else Instance(cls, None)
    if isinstance(receiver, Instance) and definition.name == "__init__":
        receiver.built = True
    functions.run_root(Function(definition, top.module, None, cls, receiver), top.state)


def _note_fields(cls: Class, top: ActiveFrame) -> None:
    """A Flax module that is half precision by default is set up so by its own definition."""
    written = {name: node for name, node in cls.fields.items() if node and name.endswith("dtype")}
    if cls.framework == JAX and written:
        given = {k: (names.evaluate_in(top.state, top.module, e), e) for k, e in written.items()}
        top.state.records.traces.append([])
        first = next(iter(written.values()))
        training.note(Act.BUILD_MODEL, first, top, Instance(cls, None), Arguments([], [], given))


def call(callee: Function, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    """Follow a function of the project if it may make, cast or run a model."""
    definition, module = callee.definition, callee.module
    name = getattr(definition, "name", "")
    is_in_sight = module is frame.state.module or not module.is_long_helper(definition)
    if is_in_sight and (
        any(isinstance(each, _FOLLOWED_FOR) for each in arguments.all())
        or frame.region is not None
        or module is frame.state.module
        or name == "__init__"
        or heuristics.MODEL.fits(name, frame.names)
        or heuristics.FACTORY.fits(name, frame.names)
        or (functions.is_short(callee) and "autocast" in module.text)
        or any(each.endswith(_TELLING) for each in module.outline(definition).calls)
    ):
        return functions.call(callee, arguments, node, frame)
    return _hand_on(arguments, node, frame)


def _hand_on(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    """Code that is out of sight may run the models that it is given."""
    for model in arguments.all() if frame.region is not None else ():
        if isinstance(model, Model):
            run_model(model, node, frame)
    return calls.unknown(arguments, node, frame)


def call_external(
    callee: External, arguments: Arguments, node: ast.expr, frame: ActiveFrame
) -> Value:
    owner, _, last = callee.name.rpartition(".")
    if last == "register" and "Auto" in owner and arguments.values[1:]:
        training.note(Act.REGISTER_MODEL, node, frame, arguments.values[1], arguments)
    if owner.startswith("keras") and last.endswith("Policy"):
        return arguments.get(0, "name") or UNKNOWN
    is_a_class = last[:1].isupper() and not owner.startswith(("torch.", "builtins"))
    if not (is_a_class or callee.name.startswith(_HUBS)):
        return _hand_on(arguments, node, frame)
    if wrapped := next((each for each in arguments.all() if isinstance(each, Model)), None):
        return wrapped
    if any(heuristics.MODEL.fits(heuristics.spelt_name(e), frame.names) for e in arguments.nodes):
        return UNKNOWN
    model = Model()
    model.is_downloaded = True
    return model


def build_model(cls: Class, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    for base in cls.bases:
        if library := trainers.library_of(base):
            return trainers.make(library, base, arguments, node, frame)
    instance = Instance(cls, arguments)
    if cls.framework:
        training.note(Act.BUILD_MODEL, node, frame, instance, arguments)
    return instance


def run_model(model: Value, node: ast.expr, frame: ActiveFrame) -> Value:
    is_a_loss = isinstance(model, Layer) and model.api is not None and model.api.op is Op.LOSS
    if not is_a_loss:
        training.note(Act.RUN_MODEL, node, frame, model, NO_ARGUMENTS)
    return Value(Op.CALL, Dtype.UNKNOWN, node, frame.site)


def method(
    receiver: Value, arguments: Arguments, node: ast.Call, frame: ActiveFrame
) -> Value | None:
    """Handle the ways to reach all of a model's parts or weights, and to run it."""
    name = heuristics.callee_name(node)
    is_layer = isinstance(receiver, Instance) and bool(receiver.cls.framework)
    if not isinstance(receiver, Model) or (isinstance(receiver, Instance) and not is_layer):
        return None
    if name in _PARTS:
        return Items([], receiver)
    if name == "parameters":
        weight = Value(Op.WEIGHT, Dtype.UNKNOWN, node, frame.site)
        weight.inputs = (receiver,)
        return Items([], weight)
    if name == "apply" and receiver.framework != JAX and len(arguments.values) == 1:
        calls.call(arguments.values[0], Arguments([receiver], [node], {}), node, frame)
        return receiver
    is_a_step = frame.region is not None and name not in (*models.METHODS, *models.SAME_MODEL)
    return run_model(receiver, node, frame) if is_a_step and is_layer else None


def note_new_data(weight: Value, value: Value, frame: ActiveFrame) -> None:
    """Recognise `p.data = p.data.half()`, for each of a model's parameters."""
    is_listed = weight.op is Op.WEIGHT and weight.inputs and isinstance(weight.inputs[0], Model)
    if is_listed and value.op is Op.CAST and value.dtype is Dtype.HALF:
        dtype = value.asked or dtypes.as_dtype(Text(heuristics.callee_name(value.node)))
        model = models.cast(weight.inputs[0], dtype or dtypes.SOME, value.node, frame)
        training.note(Act.CAST_MODEL, value.node, frame, model, NO_ARGUMENTS)


def note_part(
    written: ast.expr, part: Value, dtype: DtypeObject, node: ast.expr, frame: ActiveFrame
) -> bool:
    """Note that `model.head` gets a dtype, if it is a part of a model, and tell whether it is."""
    if not isinstance(written, ast.Attribute):
        return False
    owner = expressions.evaluate(written.value, frame)
    is_layer = (
        bool(owner.cls.framework) if isinstance(owner, Instance) else isinstance(owner, Model)
    )
    if is_layer and owner is not frame.instance:
        given = Arguments([Text(written.attr), dtype, part], [written, node, written], {})
        training.note(Act.CAST_PART, node, frame, owner, given)
    return is_layer and owner is not frame.instance
