"""Choose where the analysis of a file starts. Callers go first, so that they explain callees."""

import ast
import re
from collections.abc import Iterator

from dtype_lint.analysis.domain import outlines
from dtype_lint.analysis.domain.objects import Class, Function, Instance
from dtype_lint.analysis.interpreter import classes, functions, statements
from dtype_lint.analysis.interpreter.state import ActiveFrame, State
from dtype_lint.frameworks import ENTRY_POINTS
from dtype_lint.frameworks.arrays import TORCH

_TRAINING = frozenset({
    "backward", "prepare", "unscale_", "gradient", "apply_gradients", "GradScaler",
    "set_global_policy", "set_dtype_policy", "Adam", "AdamW", "SGD", "RMSprop", "adam", "adamw",
    "clip_grad_norm_", "clip_grad_value_", "Trainer", "Fabric",
})  # fmt: skip
# A file without these calls none of them. A pattern that starts with a word is searched quickly.
_TRAINING_TEXTS = [re.compile(rf"{word}\b") for word in _TRAINING]
_NOT_SCRIPT = (ast.ClassDef, ast.ImportFrom, ast.FunctionDef, ast.Import)


def run(state: State) -> None:
    module = state.module
    state.may_train = any(pattern.search(module.text) for pattern in _TRAINING_TEXTS)
    top = ActiveFrame(state, module, module.tree)
    bound = [each.statement for bindings in module.bindings.values() for each in bindings]
    if (roots := state.scenario.roots) is not None:
        bound = [each for each in bound if getattr(each, "name", "") in roots]
    bound.sort(key=lambda node: -node.lineno)  # a model is usually defined after its parts
    # A conversion script or a tokenizer imports whole models, and runs none in half precision.
    state.follows_imports = not state.float32_file_name or any(
        isinstance(node, ast.ClassDef) and module.members(node).methods.keys() & {"forward", "call"}
        for node in bound
    )
    defined = [
        classes.define(node, top, None)
        for node in bound
        if isinstance(node, ast.ClassDef)
        and (_has_entry(node) or outlines.computes(node, module.bindings) or _trains(node, state))
    ]
    for cls in defined:
        _run_layer(cls, top)
    rest = [method for cls in defined for method in _methods(cls, state)]
    rest += [
        Function(n, module) for n in bound if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    rest = [
        each
        for each in rest
        if not state.contexts.get(each.definition) and _can_matter(each, state)
    ]
    if len(rest) > 1:
        called = set().union(*(module.outline(each.definition).calls for each in rest))
        rest.sort(key=lambda function: getattr(function.definition, "name", "") in called)
    for function in rest:
        _run_unvisited(function, top)
    # Last, because a script's float32 example inputs say nothing about the model's real ones.
    state.records.traces.append([])
    statements.execute([node for node in module.tree.body if _is_script(node)], top)
    defer(top)
    while state.pending:
        closure = state.pending.pop()
        if isinstance(closure, Class):
            _run_layer(closure, top)
            state.pending += _methods(closure, state)
        elif isinstance(closure, Function):
            _run_unvisited(closure, top)
    for instance in [*state.instances.values(), *state.rewired]:
        if not instance.has_run and (instance in state.rewired or classes.given_models(instance)):
            _run_assembled(instance, top)


def _run_assembled(instance: Instance, top: ActiveFrame) -> None:
    """Run a model whose sublayers came from outside, which its class alone does not show."""
    owner = instance.cls.find("forward") if instance.cls.framework == TORCH else None
    if owner and owner.module is top.module and not top.state.float32_file_name:
        if not instance.built:
            classes.build(instance, top)
        top.state.records.traces.append([])
        entry = Function(owner.methods["forward"], owner.module, owner.outer, owner, instance)
        functions.run_root(entry, top.state)


def _is_script(node: ast.stmt) -> bool:
    return not isinstance(node, _NOT_SCRIPT) and not isinstance(
        getattr(node, "value", None), ast.Dict | ast.List | ast.Constant
    )


def _has_entry(node: ast.ClassDef) -> bool:
    return any(getattr(each, "name", "") in ENTRY_POINTS for each in node.body)


def _can_matter(function: Function, state: State) -> bool:
    """Tell from its syntax whether a function that no layer calls could hold a hazard."""
    module, definition = function.module, function.definition
    if _trains(definition, state):
        return True
    if state.float32_file_name and not (function.owner and function.owner.framework):
        return module.outline(definition).makes_tensors and outlines.computes(
            definition, module.bindings
        )
    return (
        outlines.computes(definition, module.bindings)
        or _names_a_half_type(function)
        or _joins_methods(function)
        or _assembles(function, state)
    )


def _joins_methods(function: Function) -> bool:
    """Tell whether it calls several other methods, and so may hand one's result to another."""
    calls = function.module.outline(function.definition).calls
    return function.owner is not None and len(calls & function.owner.methods.keys()) > 1


def _assembles(function: Function, state: State) -> bool:
    """Tell whether it makes several of the file's layers, and so may put one into another."""
    layers = {node.name for node, cls in state.classes.items() if cls.framework == TORCH}
    calls = function.module.outline(function.definition).calls
    return function.owner is None and len(layers & calls) > 1


def _names_a_half_type(method: Function) -> bool:
    if not (method.owner and method.owner.framework and "float16" in method.module.text):
        return False
    keywords = (n for n in outlines.walk(method.definition) if isinstance(n, ast.keyword))
    return any(getattr(each.value, "attr", "").endswith("float16") for each in keywords)


def _trains(definition: ast.AST, state: State) -> bool:
    calls = state.module.outline(definition).calls if state.may_train else ()
    return any(each in _TRAINING or each.endswith("Trainer") for each in calls)


def defer(frame: ActiveFrame) -> None:
    """Keep a frame's closures, to be run at the end if nothing has called them."""
    frame.state.pending += reversed(frame.closures)


def _run_layer(cls: Class, top: ActiveFrame) -> None:
    if not cls.framework:
        return
    for name in ENTRY_POINTS:
        if name in cls.methods:
            instance = classes.any_instance(cls, top.state)
            _run_unvisited(Function(cls.methods[name], cls.module, cls.outer, cls, instance), top)


def _methods(cls: Class, state: State) -> Iterator[Function]:
    for definition in cls.methods.values():
        if state.contexts.get(definition):
            continue
        static = "staticmethod" in [getattr(each, "id", "") for each in definition.decorator_list]
        receiver = None if static else classes.any_instance(cls, state)
        yield Function(definition, cls.module, cls.outer, cls, receiver)


def _run_unvisited(function: Function, top: ActiveFrame) -> None:
    state = top.state
    if state.contexts.get(function.definition):
        return
    if isinstance(function.receiver, Instance) and not function.receiver.built:
        classes.build(function.receiver, top)
    if not state.contexts.get(function.definition):
        if state.records.traces[-1]:
            state.records.traces.append([])
        functions.run_root(function, state)
