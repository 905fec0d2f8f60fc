"""What the interpreter changes as it runs: for the whole file, and for one call."""

import ast
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain.events import Event
from dtype_lint.analysis.domain.frames import Frame, Scope, Site
from dtype_lint.analysis.domain.modules import Module
from dtype_lint.analysis.domain.objects import Class, Instance
from dtype_lint.analysis.domain.values import Value
from dtype_lint.analysis.graph import Records
from dtype_lint.analysis.interpreter.project import Project
from dtype_lint.model.halves import Halves
from dtype_lint.model.names import Names
from dtype_lint.model.setups import Scenario

_LARGEST_SCOPE = 200
_ANY_SCENARIO = Scenario()


Ending = tuple[Scope, Halves]  # What holds where a path leaves a block.


class Loop:
    def __init__(self, node: ast.For | ast.While) -> None:
        self.node = node
        self.breaks: list[Ending] = []
        self.continues: list[Ending] = []
        self.is_first_pass = True
        self.skipped_a_branch = False  # One that only later passes take.


class State:
    def __init__(
        self,
        module: Module,
        project: Project,
        names: Names = (),
        scenario: Scenario = _ANY_SCENARIO,
    ) -> None:
        self.module, self.project, self.names = module, project, names
        self.scenario = scenario
        self.half_weights, self.under_autocast, self.half_default, self.is_made_so = (
            scenario.precision
        )
        self.finds_setups = False  # Models are then built, cast and handed over, but not run.
        self.open_loops = 0
        self.may_train = False
        self.casts_models = False  # Whether any has been cast so far.
        self.float32_file_name = heuristics.float32_file_name(module.path, names)
        self.records = Records()
        self.follows_imports = True
        self.dependencies: set[str] = set()  # Every path that was read or looked for.
        self.globals: dict[tuple[str, str], Value] = {}  # By path and name.
        self.classes: dict[ast.ClassDef, Class] = {}
        self.instances: dict[Hashable, Instance] = {}
        self.first_instances = self.records.instances
        self.rewired: list[Instance] = []  # Models that got a sublayer after they were cast.
        self.pending: list[Value] = []  # Closures and local classes that may never be called.
        self.calls: dict[Hashable, ActiveFrame] = {}
        self.contexts: defaultdict[ast.AST, int] = defaultdict(int)  # How often each has run.
        self.tensorless: set[ast.AST] = set()  # Functions that were seen to return no tensor.
        self.active: set[ast.AST] = set()
        self.active_layers: set[Value] = set()
        self.in_cycles: list[Value] = []
        self.frames: list[ActiveFrame] = []

    def release(self) -> None:
        """Break the graph's cycles. Finding them would cost the collector twice the parse."""
        for value in self.in_cycles:
            value.users, value.origins = None, ()
        receivers = {frame.instance for frame in self.frames if frame.instance is not None}
        for frame in self.frames:
            frame.release()
        held = (*self.instances.values(), *self.first_instances.values(), *self.classes.values())
        for each in (*held, *receivers, self):
            vars(each).clear()


class ActiveFrame(Frame):
    """A frame as the interpreter sees it, while its statements run."""

    __slots__ = (
        "closures",
        "events",
        "foreign_depth",
        "loops",
        "result",
        "sets_attributes",
        "state",
        "steps",
    )

    def __init__(self, state: State, module: Module, node: ast.AST) -> None:
        Frame.__init__(self, module, node, module is state.module, state.names, state.in_cycles)
        self.state = state
        self.steps = state.records.steps if self.is_local else None
        self.closures: list[Value] = []
        self.loops: list[Loop] = []  # Those that are open.
        self.foreign_depth = 0  # How many calls deep it is in other files.
        self.result: Value | None = None
        self.sets_attributes = False  # Its scope then has names such as `self.weight`.
        self.events: Sequence[Event] = ()  # They happen again for each caller that shares this run.
        self.site = Site(self, node)
        state.frames.append(self)

    def release(self) -> None:
        for parameter in self.parameters:
            parameter.inputs = parameter.passed = ()
        self.older.clear()
        del self.site, self.scope, self.parameters, self.returns, self.result, self.in_cycles
        del self.caller, self.region, self.closures, self.events, self.steps, self.loops
        del self.outer, self.instance, self.owner, self.state

    def begin(self, statement: ast.AST) -> None:
        self.site = Site(self, statement)

    def bind(self, name: str, value: Value) -> None:
        scope = self.scope = self.scope.copy()
        scope[name] = value
        if len(scope) > _LARGEST_SCOPE:
            for oldest in list(islice(scope, _LARGEST_SCOPE // 2)):
                self.older[oldest] = scope.pop(oldest)
