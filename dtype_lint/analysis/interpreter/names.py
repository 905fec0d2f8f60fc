"""What a name refers to: a local, a closure variable, a global, an import or a builtin."""

import ast
import os

from dtype_lint.analysis.domain import dtypes, lattice
from dtype_lint.analysis.domain.frames import Frame
from dtype_lint.analysis.domain.modules import Binding, Module
from dtype_lint.analysis.domain.objects import External, Function, Package, external
from dtype_lint.analysis.domain.values import FALSE, TRUE, UNKNOWN, Value
from dtype_lint.analysis.interpreter import classes, expressions, statements, trainers
from dtype_lint.analysis.interpreter.state import ActiveFrame, State
from dtype_lint.frameworks import BUILTINS, KNOWN_MODULES, TRAINING_FUNCTIONS

_BUILTINS = external("builtins")
_BASES = ("torch.nn", "nn.Module", "layers.Layer", "flax.Module")


def look_up(name: str, frame: ActiveFrame) -> Value:
    """Resolve a name that is not among the frame's own locals."""
    if name in frame.older:
        return frame.older[name]
    outer = frame.outer
    while outer is not None:
        if found := outer.scope.get(name) or outer.older.get(name):
            return found
        outer = outer.outer
    state, module = frame.state, frame.module
    known = state.globals.get((module.path, name))
    return known or global_value(state, module, name) or _BUILTINS.child(name)


def global_value(state: State, module: Module, name: str) -> Value | None:
    """Evaluate a top-level name on first use, so that an import costs only what is needed."""
    key = (module.path, name)
    if key in state.globals:
        return state.globals[key]
    bindings = module.bindings.get(name)
    if not bindings:
        return _from_star_import(state, module, name) if module.star_imports else None
    if len(bindings) == 1 and type(definition := bindings[0].statement) is ast.FunctionDef:
        return state.globals.setdefault(key, Function(definition, module))
    state.globals[key] = UNKNOWN  # ends import cycles
    last = len(bindings) - 1
    while last and bindings[last].conditional:
        last -= 1
    frame = ActiveFrame(state, module, module.tree)
    frame.constructing = True
    values = [_bound_value(binding, name, frame) for binding in bindings[last : last + 4]]
    value = state.globals[key] = lattice.join_all(values, frame.site)
    return value


def _from_star_import(state: State, module: Module, name: str) -> Value | None:
    key = (module.path, "*" + name)
    if key in state.globals:
        return None
    state.globals[key] = UNKNOWN
    for node in reversed(module.star_imports):
        source = _imported_module(state, module, node.module or "", node.level)
        if isinstance(source, Package) and (other := _load(state, source)):
            if value := global_value(state, other, name):
                state.globals[module.path, name] = value
                return value
        elif isinstance(source, External) and _is_known(source.child(name)):
            state.globals[module.path, name] = source.child(name)
            return source.child(name)
    return None


def _is_known(found: External) -> bool:
    is_special = found.name in BUILTINS or found.name in TRAINING_FUNCTIONS
    return bool(found.api or found.layer_api or is_special) or found.name.endswith(_BASES)


def _bound_value(binding: Binding, name: str, frame: ActiveFrame) -> Value:
    node = binding.statement
    if binding.alias and (type(node) is ast.ImportFrom or type(node) is ast.Import):
        return imported(node, binding.alias, frame)
    if isinstance(node, ast.ClassDef):
        return classes.define(node, frame, outer=None)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return Function(node, frame.module)
    statements.execute([node], frame)
    return frame.scope.get(name, UNKNOWN)


def imported(node: ast.Import | ast.ImportFrom, alias: ast.alias, frame: ActiveFrame) -> Value:
    state, module = frame.state, frame.module
    if isinstance(node, ast.Import):
        dotted = alias.name if alias.asname else alias.name.partition(".")[0]
        return _imported_module(state, module, dotted, 0)
    source = _imported_module(state, module, node.module or "", node.level)
    if isinstance(source, Package):
        return member(state, source, alias.name, importer=module)
    assert isinstance(source, External)
    return dtypes.library_value(source.child(alias.name), node, frame.site)


def _imported_module(state: State, module: Module, dotted: str, level: int) -> Value:
    if not level and dotted.partition(".")[0] in KNOWN_MODULES:
        return external(dotted)
    if not state.follows_imports:
        return external(dotted if not level and dotted.startswith(trainers.PACKAGES) else "_")
    stem = state.project.locate(module.path, dotted, level, state.dependencies)
    return Package(stem) if stem else external(dotted)


def _load(state: State, package: Package) -> Module | None:
    path = state.project.module_file(package.stem, state.dependencies)
    if path == state.module.path:
        return state.module
    return state.project.load(path, state.dependencies) if path else None


def member(state: State, package: Package, name: str, importer: Module | None = None) -> Value:
    """Return a submodule or a top-level name of a project module."""
    inner = os.path.join(package.stem, name)
    path = state.project.module_file(package.stem, state.dependencies)
    is_package = path is None or path.endswith("__init__.py")
    if is_package and state.project.module_file(inner, state.dependencies):
        submodule = Package(inner)
        other = _load(state, submodule)
        # `from .thing import thing` in a package hides the submodule.
        if not (path and other and name in other.bindings):
            return submodule
        parent = _load(state, package)
        if parent is None or parent is importer or name not in parent.bindings:
            return submodule
    module = _load(state, package)
    value = global_value(state, module, name) if module else None
    return value or (Package(inner) if is_package else UNKNOWN)


def evaluate_in(state: State, module: Module, node: ast.expr, outer: Frame | None = None) -> Value:
    """Evaluate an expression that stands outside any function body, such as a default."""
    if type(node) is ast.Constant and type(node.value) is bool:
        return TRUE if node.value else FALSE
    if outer is None and type(node) is ast.Name:
        return global_value(state, module, node.id) or _BUILTINS.child(node.id)
    frame = ActiveFrame(state, module, node)
    frame.outer, frame.constructing = outer, True
    return expressions.evaluate(node, frame)
