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
from dtype_lint.model.names import Names
from dtype_lint.model.setups import Scenario

# Enough for the deepest file that `source` accepts, and little enough for the C stack.
RECURSION_LIMIT = 6000


@contextmanager
def analyse(
    module: Module,
    project: Project,
    overrides: Names,
    scenario: Scenario,
    dependencies: set[str],
    record: bool = False,
) -> Iterator[Graph]:
    """Give a module's graph, which is freed afterwards. Paths that are looked at are added."""
    state = State(module, project, overrides, scenario)
    state.dependencies = dependencies
    state.records.steps = [] if record else None
    graph = Graph(state.records, _definitions(state), scenario)
    try:
        roots.run(state)
        yield graph
    finally:
        graph.release()
        state.release()
        project.trim()


@contextmanager
def surveying(
    module: Module, project: Project, overrides: Names, dependencies: set[str]
) -> Iterator[State]:
    """Give an interpreter that notes how models are set up, and runs none."""
    state = State(module, project, overrides)
    state.dependencies, state.finds_setups = dependencies, True
    try:
        yield state
    finally:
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
