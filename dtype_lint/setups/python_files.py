"""Summarise a Python file, and find what one of its definitions refers to, with the interpreter."""

import ast
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain import outlines
from dtype_lint.analysis.domain.modules import Module
from dtype_lint.analysis.domain.objects import Class, Function, Instance, Package, Partial
from dtype_lint.analysis.domain.values import UNKNOWN, Choice, Items, Value
from dtype_lint.analysis.interpreter import RECURSION_LIMIT, names, surveying, surveys
from dtype_lint.analysis.interpreter.project import Project
from dtype_lint.analysis.interpreter.state import ActiveFrame, State
from dtype_lint.analysis.uses import uses_in
from dtype_lint.model.names import Names
from dtype_lint.setups import clues, events, records
from dtype_lint.setups.records import Definition, SetUp, Summary
from dtype_lint.source.python import SourceError
from dtype_lint.source.workspace import Workspace

_SHORT_HELPER = 12  # statements
_NOT_BUILT = ("isinstance", "issubclass")


class _Listed(Workspace):
    """A Python file that is excluded or ignored does not count, as its changes are not seen."""

    def __init__(self, root: str, paths: Collection[str]) -> None:
        super().__init__()
        self._listed = {os.path.join(root, each) for each in paths}

    def exists(self, path: str) -> bool:
        return path in self._listed or (not path.endswith(".py") and super().exists(path))


class PythonFiles:
    """A file that cannot be interpreted shows nothing. Its own check reports that."""

    def __init__(self, root: str, paths: Collection[str], overrides: Names) -> None:
        self._prefix, self._names = os.path.join(root, ""), overrides
        self._workspace = _Listed(root, paths)
        self._project = Project(self._workspace)

    def _relative(self, module: Module) -> str:
        return module.path.removeprefix(self._prefix)

    @contextmanager
    def _interpreter(self, module: Module, looked_at: set[str]) -> Iterator[State]:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
        try:
            with surveying(module, self._project, self._names, looked_at) as state:
                yield state
        finally:
            sys.setrecursionlimit(limit)

    def summarise(
        self, path: str, marks: Collection[str], helpers: Collection[str], looked_at: set[str]
    ) -> Summary:
        summary = Summary([], [], [], [])
        looked_at.add(self._prefix + path)
        try:
            source = self._workspace.load(self._prefix + path)
            module = Module(source.path, source.text, source.parse())
            if clues.USES in marks:
                summary.uses.extend(sorted(uses_in(module, clues.lines_of_uses(source.text))))
            if clues.SETS_UP in marks:
                lines = clues.lines_of_setups(source.text, helpers)
                with self._interpreter(module, looked_at) as state:
                    surveys.run(state, lines)
                    self._read(state, summary)
                summary.helpers.extend(_helpers(module, lines, summary.setups))
        except (SourceError, RecursionError):
            return summary
        except Exception as error:
            return summary._replace(problem=f"internal error, please report it: {error!r}")
        placed = (
            each._replace(line=source.file_line(each.line)) if each.path == path else each
            for each in summary.setups
        )
        return summary._replace(setups=list(dict.fromkeys(placed)))

    def _read(self, state: State, summary: Summary) -> None:
        for index, trace in enumerate(state.records.traces):
            is_script = not index or "__main__" in state.module.text
            reader = events.Reader(trace, self._relative, is_script)
            summary.setups.extend(reader.setups())
            summary.registered.extend(reader.registered())

    def links(
        self, definition: Definition, looked_at: set[str]
    ) -> tuple[list[Definition], bool, bool]:
        """Return what it refers to, whether it is a class, and whether it builds by a factory."""
        path, name = definition
        module = self._project.load(self._prefix + path, looked_at)
        bound = [each.statement for each in module.bindings.get(name, ())] if module else []
        found: dict[Definition, None] = {}
        if module is None:
            return [], False, False
        try:
            with self._interpreter(module, looked_at) as state:
                for value in (each for node in bound for each in _referred(node, state)):
                    found |= dict.fromkeys(self._definitions(value))
        except Exception:  # What it builds is then out of sight.
            return [], False, True
        called = {each for node in bound for each in module.outline(node).calls}
        factories = (each for each in called if heuristics.FACTORY.fits(each, self._names))
        is_open = any(each not in module.bindings or "_" not in each for each in factories)
        return list(found), any(isinstance(each, ast.ClassDef) for each in bound), is_open

    def _definitions(self, value: Value, depth: int = 0) -> Iterator[Definition]:
        value = value.cls if isinstance(value, Instance) else value
        if isinstance(value, Class | Function):
            name = value.module.top_level_name(value.definition.lineno)
            yield self._relative(value.module), name
        elif isinstance(value, Items | Choice | Partial) and depth < 3:
            inner = getattr(value, "items", None) or getattr(value, "options", None) or ()
            for each in [value.function] if isinstance(value, Partial) else inner:
                yield from self._definitions(each, depth + 1)


def _referred(definition: ast.AST, state: State) -> Iterator[Value]:
    """Yield the values of the global and imported names in a definition that it may run."""
    module, nodes = state.module, outlines.walk(definition)
    unused: list[ast.AST | None] = []
    for node in nodes:
        unused += [getattr(node, "annotation", None), getattr(node, "returns", None)]
        unused += getattr(node, "decorator_list", ())
        unused += getattr(node, "args", []) if heuristics.callee_name(node) in _NOT_BUILT else ()
    skipped = {each for node in filter(None, unused) for each in outlines.walk(node)}
    attributes = {each.value: each for each in nodes if isinstance(each, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            frame = ActiveFrame(state, module, definition)
            yield from (names.imported(node, alias, frame) for alias in node.names)
        elif isinstance(node, ast.Name) and node not in skipped:
            value = names.global_value(state, module, node.id) or UNKNOWN
            inner: ast.expr = node
            while isinstance(value, Package) and inner in attributes:
                inner = attributes[inner]
                value = names.member(state, value, inner.attr)
            yield value


def _helpers(module: Module, lines: set[int], found: list[SetUp]) -> Iterator[str]:
    """Yield the top-level names that set up whatever model they are given, or may."""
    waiting = {name for each in found if each.awaits_caller for _, name in each.holders[:1]}
    closed = {name for each in found if each.subject != records.UNKNOWN for _, name in each.holders}
    for name, bindings in module.bindings.items():
        node, alias, _ = bindings[-1]
        if alias is not None:
            is_helper = "autocast" in alias.name and "autocast" not in name
        elif isinstance(node, ast.FunctionDef) and name not in closed:
            own = [each for each in lines if node.lineno <= each <= (node.end_lineno or 0)]
            words = ("autocast", ".to(", ".half(", ".bfloat16(", "_dtype(")
            casts = any(word in module.lines[each - 1] for each in own for word in words)
            is_helper = name in waiting or (casts and module.size_of(node) <= _SHORT_HELPER)
        else:
            is_marked = isinstance(node, ast.Assign) and node.lineno in lines
            is_helper = is_marked and "autocast" in ast.unparse(node)
        if is_helper and name != "main":
            yield name
