"""The state of an analysis: the whole flow, one call, and one statement."""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from dtype_lint.analysis.values import ASSUMED, Clash, Guard, Operand, Value
from dtype_lint.frameworks.api import BOTH

if TYPE_CHECKING:
    from dtype_lint.analysis.masks import Mask
    from dtype_lint.analysis.modules import Module, Project
    from dtype_lint.analysis.objects import Class, Instance, Layer
    from dtype_lint.analysis.proofs.units import Proofs

Scope = dict[str, Value]

# Scopes are copied on write, so that each statement keeps its own. Larger ones are shared.
LARGEST_SNAPSHOT = 200


class Branch(NamedTuple):
    """An `if` that tests a dtype."""

    guard: Guard
    node: ast.If | ast.IfExp
    site: Site


class Flow:
    """Everything that the analysis of one file found."""

    def __init__(self, module: Module, project: Project) -> None:
        self.module, self.project = module, project
        self.ops: defaultdict[str, list[Value]] = defaultdict(list)  # those written in this file
        self.extremes: list[tuple[Value, int]] = []  # an op, and its input that is a huge scalar
        self.clashes: list[Clash] = []
        self.promotions: list[Clash] = []
        self.promoted: dict[Value, Clash] = {}  # the promotions by op, filled on demand
        self.branches: list[Branch] = []
        # Sublayers that were not given a dtype, with how their parent spells its own.
        self.without_dtype: list[tuple[ast.Call, Site, str | None]] = []
        self.keras_layers: list[Layer] = []
        self.outputs: set[Value] = set()  # returned to callers that are not in sight
        self.masks: list[Mask] | None = None
        self.proofs: Proofs | None = None
        self.follows_imports = True
        self.dependencies: set[str] = set()
        self.globals: dict[tuple[str, str], Value] = {}
        self.classes: dict[ast.ClassDef, Class] = {}
        self.instances: dict[Any, Instance] = {}
        self.first_instances: dict[Class, Instance] = {}
        self.pending: list[Value] = []  # closures and local classes that may never be called
        self.calls: dict[Any, Frame] = {}
        self.contexts: defaultdict[ast.AST, int] = defaultdict(int)
        self.tensorless: set[ast.AST] = set()  # functions that were seen to return no tensor
        self.active: set[ast.AST] = set()
        self.active_layers: set[Value] = set()
        self.cyclic: list[Value] = []
        self.frames: list[Frame] = []

    def release(self) -> None:
        """Break the graph's cycles. Finding them would cost the collector twice the parse."""
        if self.proofs is not None:
            self.proofs.release()
        for value in self.cyclic:
            value.users, value.origins, value.data = None, (), None
        for frame in self.frames:
            for parameter in frame.parameters:
                parameter.inputs, parameter.data = (), None
            for scope in frame.shared_scopes:
                scope.clear()
            vars(frame).clear()
        for held in (
            *self.instances.values(),
            *self.first_instances.values(),
            *self.classes.values(),
        ):
            vars(held).clear()
        vars(self).clear()


class Frame:
    """One function, run for one kind of arguments."""

    def __init__(self, flow: Flow, module: Module, node: ast.AST) -> None:
        self.flow, self.module, self.node = flow, module, node
        self.framework = module.framework
        self.scope: Scope = {}
        self.outer: Frame | None = None  # the frame that a closure was defined in
        self.caller: Site | None = None
        self.instance: Instance | None = None
        self.owner: Class | None = None
        self.evidence = ASSUMED
        self.constructing = False
        self.halves = BOTH
        self.autocast: bool | None = None
        self.loops = self.foreign_depth = 0
        self.parameters: list[Value] = []
        self.returns: list[Operand] = []
        self.closures: list[Value] = []
        self.result: Value | None = None
        self.shared_scopes: list[Scope] = []
        self.site = Site(self, node)
        flow.frames.append(self)

    def is_in_layer(self) -> bool:
        """Tell whether this runs on behalf of a layer, as opposed to a script."""
        frame: Frame | None = self
        while frame is not None and not (frame.instance and frame.instance.cls.framework):
            frame = frame.caller.frame if frame.caller else frame.outer
        return frame is not None

    def begin(self, statement: ast.AST) -> None:
        self.site = Site(self, statement)

    def bind(self, name: str, value: Value) -> None:
        if len(self.scope) < LARGEST_SNAPSHOT:
            self.scope = self.scope.copy()
        elif not self.shared_scopes or self.shared_scopes[-1] is not self.scope:
            self.shared_scopes.append(self.scope)
        self.scope[name] = value


class Site:
    """A statement, and what held when it began."""

    __slots__ = ("autocast", "frame", "halves", "scope", "statement")

    def __init__(self, frame: Frame, statement: ast.AST) -> None:
        self.frame, self.statement = frame, statement
        self.scope, self.halves, self.autocast = frame.scope, frame.halves, frame.autocast
