"""What a name refers to: a local, a closure variable, a global, an import or a builtin."""

import ast
import os

from dtype_lint.analysis import classes, dtypes, expressions, joins, statements
from dtype_lint.analysis.frames import Flow, Frame
from dtype_lint.analysis.modules import Binding, Module
from dtype_lint.analysis.objects import Function, Library, Package, library
from dtype_lint.analysis.values import FALSE, NOTHING, TRUE, Value
from dtype_lint.frameworks import LIBRARIES

_BUILTINS = library("builtins")


def look_up(name: str, frame: Frame) -> Value:
    """Resolve a name that is not among the frame's own locals."""
    outer = frame.outer
    while outer is not None:
        if name in outer.scope:
            return outer.scope[name]
        outer = outer.outer
    flow, module = frame.flow, frame.module
    known = flow.globals.get((module.path, name))
    return known or global_value(flow, module, name) or _BUILTINS.child(name)


def global_value(flow: Flow, module: Module, name: str) -> Value | None:
    """Evaluate a top-level name on first use, so that an import costs only what is needed."""
    key = (module.path, name)
    if key in flow.globals:
        return flow.globals[key]
    bindings = module.bindings.get(name)
    if not bindings:
        return _from_star_import(flow, module, name) if module.star_imports else None
    if len(bindings) == 1 and type(definition := bindings[0].statement) is ast.FunctionDef:
        return flow.globals.setdefault(key, Function(definition, module))
    flow.globals[key] = NOTHING  # ends import cycles
    last = max((i for i, each in enumerate(bindings) if not each.conditional), default=0)
    frame = Frame(flow, module, module.tree)
    frame.constructing = True
    values = [_bound_value(binding, name, frame) for binding in bindings[last : last + 4]]
    value = flow.globals[key] = joins.join_all(values, frame.site)
    return value


def _from_star_import(flow: Flow, module: Module, name: str) -> Value | None:
    key = (module.path, "*" + name)
    if key in flow.globals:
        return None
    flow.globals[key] = NOTHING
    for node in module.star_imports:
        source = _imported_module(flow, module, node.module or "", node.level)
        if isinstance(source, Package) and (other := _load(flow, source)):
            if value := global_value(flow, other, name):
                flow.globals[module.path, name] = value
                return value
        elif isinstance(source, Library) and (source.child(name).api or source.child(name).layer):
            flow.globals[module.path, name] = source.child(name)
            return source.child(name)
    return None


def _bound_value(binding: Binding, name: str, frame: Frame) -> Value:
    node = binding.statement
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return Function(node, frame.module)
    if isinstance(node, ast.ClassDef):
        return classes.define(node, frame, outer=None)
    if binding.alias and isinstance(node, ast.Import | ast.ImportFrom):
        return imported(node, binding.alias, frame)
    statements.execute([node], frame)
    return frame.scope.get(name, NOTHING)


def imported(node: ast.Import | ast.ImportFrom, alias: ast.alias, frame: Frame) -> Value:
    flow, module = frame.flow, frame.module
    if isinstance(node, ast.Import):
        dotted = alias.name if alias.asname else alias.name.partition(".")[0]
        return _imported_module(flow, module, dotted, 0)
    source = _imported_module(flow, module, node.module or "", node.level)
    if isinstance(source, Package):
        return member(flow, source, alias.name, importer=module)
    assert isinstance(source, Library)
    return dtypes.library_value(source.child(alias.name), node, frame.site)


def _imported_module(flow: Flow, module: Module, dotted: str, level: int) -> Value:
    if not level and dotted.partition(".")[0] in LIBRARIES:
        return library(dotted)
    if not flow.follows_imports:
        return library("_unfollowed")
    stem = flow.project.locate(module.path, dotted, level, flow.dependencies)
    return Package(stem) if stem else library(dotted)


def _load(flow: Flow, package: Package) -> Module | None:
    path = flow.project.module_file(package.stem, flow.dependencies)
    if path == flow.module.path:
        return flow.module
    return flow.project.load(path, flow.dependencies) if path else None


def member(flow: Flow, package: Package, name: str, importer: Module | None = None) -> Value:
    """Return a submodule or a top-level name of a project module."""
    inner = os.path.join(package.stem, name)
    path = flow.project.module_file(package.stem, flow.dependencies)
    is_package = path is None or path.endswith("__init__.py")
    if is_package and flow.project.module_file(inner, flow.dependencies):
        submodule = Package(inner)
        other = _load(flow, submodule)
        # `from .thing import thing` in a package hides the submodule.
        if not (path and other and name in other.bindings):
            return submodule
        parent = _load(flow, package)
        if parent is None or parent is importer or name not in parent.bindings:
            return submodule
    module = _load(flow, package)
    value = global_value(flow, module, name) if module else None
    return value or (Package(inner) if is_package else NOTHING)


def evaluate_in(flow: Flow, module: Module, node: ast.expr, outer: Frame | None = None) -> Value:
    """Evaluate an expression that stands outside any function body, such as a default."""
    if type(node) is ast.Constant and type(node.value) is bool:
        return TRUE if node.value else FALSE
    frame = Frame(flow, module, node)
    frame.outer, frame.constructing = outer, True
    return expressions.evaluate(node, frame)
