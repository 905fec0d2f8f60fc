"""Where a value is computed: in one call of a function, at one statement."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, NamedTuple

from dtype_lint.analysis.domain.values import Evidence, Guard, Operand, Value
from dtype_lint.model.halves import BOTH, Halves
from dtype_lint.model.names import Names

if TYPE_CHECKING:
    from dtype_lint.analysis.domain.modules import Module
    from dtype_lint.analysis.domain.objects import Class, Instance

Scope = dict[str, Value]


class Frame:
    """One function, run for one kind of arguments."""

    __slots__ = (
        "autocast", "caller", "constructing", "doubt", "evidence", "framework", "halves",
        "in_cycles", "instance", "is_local", "module", "names", "node", "older", "outer", "owner",
        "parameters", "region", "returns", "scope", "site", "widens",
    )  # fmt: skip
    site: Site  # The statement that is running.

    def __init__(
        self, module: Module, node: ast.AST, is_local: bool, names: Names, in_cycles: list[Value]
    ) -> None:
        self.module, self.node, self.names = module, node, names
        self.is_local = is_local  # It is in the file that is being checked.
        self.in_cycles = in_cycles  # The values whose links must be broken to free them.
        self.framework = module.framework
        self.scope: Scope = {}  # It is copied on write, so that each statement keeps its own.
        # Copying a very large scope is slow, so its oldest names move here, and are shared.
        self.older: Scope = {}
        self.parameters: list[Value] = []
        self.returns: list[Operand] = []
        self.outer: Frame | None = None  # The frame that a closure was defined in.
        self.caller: Site | None = None
        self.instance: Instance | None = None
        self.owner: Class | None = None
        self.evidence = Evidence.ASSUMED  # That of its parameters.
        self.doubt = ""  # Why that is doubtful.
        self.constructing = False
        self.halves = BOTH
        self.autocast: bool | None = None  # None if nothing says.
        self.region: Region | None = None
        self.widens = False  # Autocast to float32, which on CUDA casts operands and weights alike.

    def is_in_layer(self) -> bool:
        """Tell whether this runs on behalf of a layer, as opposed to a script."""
        frame: Frame | None = self
        while frame is not None and not (frame.instance and frame.instance.cls.framework):
            frame = frame.caller.frame if frame.caller else frame.outer
        return frame is not None


class Site:
    """A statement, and what held when it began."""

    __slots__ = ("autocast", "frame", "halves", "region", "scope", "statement")

    def __init__(self, frame: Frame, statement: ast.AST) -> None:
        self.frame, self.statement = frame, statement
        self.scope = frame.older or frame.scope  # Too many large copies would fill the memory.
        self.halves, self.autocast, self.region = frame.halves, frame.autocast, frame.region

    @property
    def is_local(self) -> bool:
        return self.frame.is_local


class Region(NamedTuple):
    """Code that is written under autocast."""

    call: ast.expr
    site: Site
    possible: Halves
    named: Halves  # The half types that the code spells, or gets by default.
    is_cached: bool
    is_torchs: bool  # As opposed to a wrapper's.
    loops: int  # How many loops were open where it began.


class Branch(NamedTuple):
    """An `if` that tests a dtype."""

    guard: Guard
    node: ast.If | ast.IfExp
    site: Site
