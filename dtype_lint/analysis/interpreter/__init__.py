"""One forward abstract interpretation over `ast`. Only these modules call each other in circles."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from dtype_lint.analysis.domain.modules import Module
from dtype_lint.analysis.domain.objects import Class, Definitions
from dtype_lint.analysis.graph import Graph
from dtype_lint.analysis.interpreter import classes, names, roots
from dtype_lint.analysis.interpreter.project import Project
from dtype_lint.analysis.interpreter.state import ActiveFrame, State
from dtype_lint.model.modes import Mode, Setup
from dtype_lint.model.names import Names


@contextmanager
def analyse(
    module: Module,
    project: Project,
    overrides: Names,
    setup: Setup,
    mode: Mode,
    dependencies: set[str],
    record: bool = False,
) -> Iterator[Graph]:
    """Give a module's graph, which is freed afterwards. Paths that are looked at are added."""
    state = State(module, project, overrides, setup, mode)
    state.dependencies = dependencies
    state.records.steps = [] if record else None
    graph = Graph(state.records, _definitions(state), setup, mode)
    try:
        roots.run(state)
        yield graph
    finally:
        graph.release()
        state.release()
        project.trim()


def _definitions(state: State) -> Definitions:
    resolve_name = partial(names.global_value, state, state.module)
    return Definitions(
        state.module, state.classes, state.globals, partial(_define, state), resolve_name
    )


def _define(state: State, node: ast.ClassDef) -> Class:
    known = state.classes.get(node)
    return known or classes.define(node, ActiveFrame(state, state.module, node), None)
