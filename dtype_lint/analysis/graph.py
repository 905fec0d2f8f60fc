"""What the analysis of one file found. Rules read it, and change nothing."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from dtype_lint.analysis import masks, paths, queries
from dtype_lint.analysis.domain.events import Event, Trace
from dtype_lint.analysis.domain.frames import Branch, Frame, Site
from dtype_lint.analysis.domain.objects import Class, Definitions, Instance, Layer, Model
from dtype_lint.analysis.domain.values import HUGE, Clash, Dtype, Items, Operand, Value, is_tensor
from dtype_lint.analysis.steps import StatementRun, values_at
from dtype_lint.frameworks.api import Mixing, Quirk
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.training import Act
from dtype_lint.model.setups import Scenario

_EXACT = (Dtype.INT, Dtype.BOOL, Dtype.NUMBER)


class MissingDtype(NamedTuple):
    """A sublayer that was not given a dtype, and how its parent spells its own."""

    node: ast.Call
    site: Site
    parents: str | None
    is_costly: bool = False  # It has products, for which half precision is chosen.


class Mismatch(NamedTuple):
    """Operands that autocast leaves in different dtypes, for an operation that refuses them."""

    op: Value
    half: Operand
    other: Operand | None  # None for the float32 weights of a layer.


class Records:
    """The interpreter's side of a graph."""

    def __init__(self) -> None:
        self.ops: defaultdict[Op, list[Value]] = defaultdict(list)
        self.huge_operands: list[tuple[Value, int]] = []  # An operation, and which input it is.
        self.clashes: list[Clash] = []
        self.promotions: list[Clash] = []
        self.branches: list[Branch] = []
        self.missing_dtypes: list[MissingDtype] = []
        self.keras_layers: list[Layer] = []
        self.mismatches: list[Mismatch] = []
        self.part_clashes: list[Mismatch] = []  # A layer's input, and its weights of another dtype.
        self.traces: list[Trace] = [[]]
        self.accumulations: list[Value] = []
        self.outputs: list[Value] = []
        self.read_out: list[Operand] = []
        self.heads: list[Layer] = []
        self.instances: dict[Class, Instance] = {}  # The first of each class.
        self.steps: list[StatementRun] | None = None


class Graph:
    def __init__(self, records: Records, definitions: Definitions, scenario: Scenario) -> None:
        self.scenario = scenario
        self.part_clashes: Sequence[Mismatch] = records.part_clashes
        self.mismatches: Sequence[Mismatch] = records.mismatches
        self.heads: Sequence[Layer] = records.heads  # The last layers of Keras models.
        self.traces: Sequence[Trace] = records.traces
        self.accumulations: Sequence[Value] = records.accumulations  # `total += x` in a loop.
        self.outputs: Sequence[Value] = records.outputs  # For callers that are out of sight.
        self.read_out: Sequence[Operand] = records.read_out  # Half tensors made Python numbers.
        self._records, self.definitions = records, definitions
        self.module = definitions.module
        self.clashes: Sequence[Clash] = records.clashes  # Where an operation refuses a mix.
        self.promotions: Sequence[Clash] = records.promotions  # Where it widens in silence.
        self.branches: Sequence[Branch] = records.branches
        self.missing_dtypes: Sequence[MissingDtype] = records.missing_dtypes
        self.keras_layers: Sequence[Layer] = records.keras_layers  # Those made in constructors.

    @property
    def is_empty(self) -> bool:
        found = self._records.ops or self.clashes or self.missing_dtypes or self.heads
        return not (found or any(self.traces) or self.definitions.classes)

    @property
    def may_mismatch(self) -> set[str]:
        """From a cast model, return the top-level names worth analysing under autocast too."""
        found = filter(_may_mismatch, self.ops(Op.WRITE, Op.DENSE, Op.NORM, Op.MATMUL))
        roots = (paths.call_stack(each.site)[-1].statement for each in found)
        return {self.module.top_level_name(getattr(each, "lineno", 0)) for each in roots}

    @property
    def depends_on_setups(self) -> bool:
        """Tell whether it has weights, whose dtypes a set-up decides, or runs a model."""
        kinds = Op.WEIGHT, Op.DENSE, Op.NORM, Op.MATMUL, Op.WRITE, Op.CALL
        kept = (
            value for each in self._records.instances.values() for value in each.attributes.values()
        )
        has_parts = any(isinstance(each, Model | Items) or is_tensor(each) for each in kept)
        return has_parts or any(self.traces) or next(self.ops(*kinds), None) is not None

    @property
    def top(self) -> Site:
        """Return a place outside any function, for a fix that has no value to start from."""
        tree = self.module.tree
        return Site(Frame(self.module, tree, True, (), []), tree.body[-1])

    def events(self, *acts: Act) -> Iterator[Event]:
        return (event for trace in self.traces for event in trace if event.act in acts)

    def ops(self, *kinds: Op) -> Iterator[Value]:
        """Yield the operations of some kinds that are written in this file, in each context."""
        for kind in kinds:
            yield from self._records.ops.get(kind, ())

    def half_ops(self, *kinds: Op) -> Iterator[Value]:
        """Yield those of them that run in half precision during a call."""
        for value in self.ops(*kinds):
            if value.dtype is Dtype.HALF and value.halves and value.runs_in_half():
                yield value

    def values_at(self) -> Mapping[ast.AST, Sequence[Value]]:
        """Return the values that each expression and parameter took, if they were recorded."""
        return values_at(self._records.steps or ())

    def site_of(self, statement: ast.AST) -> Site | None:
        """Return the first run of a statement, if the runs were recorded."""
        sites = (step.site for step in self._records.steps or ())
        return next((site for site in sites if site.statement is statement), None)

    @cached_property
    def promotion_at(self) -> Mapping[Value, Clash]:
        return {promotion.op: promotion for promotion in self.promotions}

    @cached_property
    def masks(self) -> Sequence[masks.Mask]:
        traced = (
            masks.trace(entry, index, number)
            for entry, index in self._records.huge_operands
            for number in (entry.inputs[index], *entry.inputs[index].alternatives)
            if abs(number.const or 0) >= HUGE
        )
        return [mask for mask in traced if mask is not None]

    def release(self) -> None:
        vars(self).clear()


def _may_mismatch(op: Value) -> bool:
    is_switched_off = op.site.autocast is False or op.has_quirk(Quirk.WRITES_OUT)
    if not (op.op is Op.WRITE or is_switched_off) or op.api is None:
        return False
    refuses = op.op is Op.MATMUL or (op.framework == TORCH and op.api.mixing is not Mixing.PROMOTES)
    if not (refuses and any(each.dtype is Dtype.HALF for each in op.inputs)):
        return False
    if op.op is not Op.WRITE:
        return True
    floats = [each for each in queries.operands(op) if each.dtype not in _EXACT]
    if len(floats) < 2:
        return False
    dtype = floats[1].dtype_node  # In `x[mask] = y.to(x.dtype)` the two agree under autocast too.
    is_cast_here = floats[1].site is op.site and getattr(dtype, "attr", "") == "dtype"
    owner = getattr(getattr(dtype, "value", None), "id", None)
    return not (is_cast_here and owner == getattr(op.nodes[0], "id", ""))
