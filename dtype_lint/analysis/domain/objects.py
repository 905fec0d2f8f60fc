"""Values that can be called or have attributes: libraries, functions, classes and layers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from dtype_lint.analysis.domain.values import Dtype, DtypeObject, Evidence, Object, Trait, Value
from dtype_lint.frameworks import FUNCTIONS, KERAS_VERSIONS, LAYERS, canonical
from dtype_lint.frameworks.api import Api
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.trainers import Request

if TYPE_CHECKING:
    from dtype_lint.analysis.domain.frames import Frame, Region, Site
    from dtype_lint.analysis.domain.modules import Module

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Arguments:
    """The evaluated arguments of a call, each with its expression."""

    __slots__ = ("keywords", "nodes", "starred", "values")

    def __init__(
        self,
        values: list[Value],
        nodes: list[ast.expr],
        keywords: dict[str, tuple[Value, ast.expr]],
        starred: bool = False,
    ) -> None:
        self.values, self.nodes, self.keywords = values, nodes, keywords
        self.starred = starred  # There may be more.

    def all(self) -> list[Value]:
        if not self.keywords:
            return self.values
        return self.values + [value for value, _ in self.keywords.values()]

    def get(self, position: int, name: str = "") -> Value | None:
        if position < len(self.values):
            return self.values[position]
        return self.keyword(name)

    def keyword(self, name: str) -> Value | None:
        return self.keywords[name][0] if name in self.keywords else None

    def after(self, count: int) -> Arguments:
        return Arguments(self.values[count:], self.nodes[count:], self.keywords, self.starred)


NO_ARGUMENTS = Arguments([], [], {})


class External(Object):
    """A dotted name outside the project. `keras` is 2 or 3 where the import tells which."""

    def __init__(self, name: str, keras: int = 0) -> None:
        self.name, self.keras = name, keras
        self.api, self.layer_api = FUNCTIONS.get(name), LAYERS.get(name)
        self.children: dict[str, External] = {}

    def child(self, attribute: str) -> External:
        if attribute not in self.children:
            name = f"{self.name}.{attribute}" if self.name else attribute
            keras = KERAS_VERSIONS.get(name, self.keras)
            self.children[attribute] = External(canonical(name), keras)
        return self.children[attribute]


_ROOT = External("")


@cache
def external(dotted: str) -> External:
    found = _ROOT
    for part in dotted.split("."):
        found = found.child(part)
    return found


class Package(Object):
    """A module or package of the project, by its path without extension."""

    def __init__(self, stem: str) -> None:
        self.stem = stem


class Function(Object):
    def __init__(
        self,
        definition: FunctionNode,
        module: Module,
        outer: Frame | None = None,
        owner: Class | None = None,
        receiver: Value | None = None,
    ) -> None:
        self.definition, self.module, self.outer = definition, module, outer
        self.owner, self.receiver = owner, receiver


class Partial(Object):
    def __init__(self, function: Value, arguments: Arguments) -> None:
        self.function, self.arguments = function, arguments


class Class(Object):
    """A class of the project. `framework` is set when its instances are layers."""

    def __init__(self, definition: ast.ClassDef, module: Module, outer: Frame | None) -> None:
        self.definition, self.module, self.outer = definition, module, outer
        self.lineage = [self]
        self.keras = 0
        self.declared = False  # a base class shows that it is a layer; its methods only suggest it
        self.record = False
        self.casts_every_array = False
        self.bases: list[str] = []  # Those outside the project, however far up.
        self.methods, self.fields = module.members(definition)

    def find(self, name: str, after: Class | None = None) -> Class | None:
        """Return the class that defines a method, looking past `after` for `super()`."""
        lineage = self.lineage
        for cls in lineage[lineage.index(after) + 1 :] if after and after in lineage else lineage:
            if name in cls.methods:
                return cls
        return None


class ModelCast:
    """A cast of all of a model's weights, to a dtype that may be half precision."""

    def __init__(self, dtype: DtypeObject, node: ast.expr, site: Site) -> None:
        self.dtype, self.node, self.site = dtype, node, site
        self.is_intact = True  # No later code can have widened, added or frozen weights.

    def weight(self) -> Value:
        """Return any one of the weights, as if the cast had made it."""
        weight = Value(Op.WEIGHT, Dtype.HALF, self.node, self.site, frozenset({Trait.WEIGHT}))
        weight.framework, weight.halves = TORCH, self.dtype.possible
        weight.evidence = Evidence.ESTABLISHED if self.dtype.named else Evidence.ASSUMED
        return weight


class Model(Object):
    """Something with weights. As it stands, one whose class is out of sight."""

    cast: ModelCast | None = None
    weights: DtypeObject | None = None  # If the code gives them a dtype of their own.
    is_downloaded: bool = False  # It is of another project's class.


class Autocast(Object):
    """One of torch's contexts. It has no region if it turns autocast off."""

    def __init__(self, region: Region | None) -> None:
        self.region = region


class Trainer(Object):
    """An object of a training library, or the settings for one."""

    def __init__(self, requests: list[Request], options: Arguments, made_at: Site) -> None:
        self.requests, self.options, self.made_at = requests, options, made_at
        self.library = requests[0].library


class RecordType(Object):
    """What `namedtuple` returns."""

    def __init__(self, fields: list[str]) -> None:
        self.fields = fields


class Scaler(Object):
    def __init__(self, is_enabled: bool) -> None:
        self.is_enabled = is_enabled


class Optimizer(Object):
    def __init__(self, name: str, options: Arguments) -> None:
        self.name, self.options = name, options


class Initializer(Object):
    pass


class Instance(Model):
    """An object of a project class. Its constructor runs when it is first needed."""

    def __init__(self, cls: Class, arguments: Arguments | None) -> None:
        self.cls, self.arguments = cls, arguments
        self.attributes: dict[str, Value] = {}
        self.built = self.has_run = False
        self.pinned = False  # it computes in float32 whatever the policy


class Super(Object):
    def __init__(self, instance: Instance, owner: Class) -> None:
        self.instance, self.owner = instance, owner


class Layer(Model):
    """One of a framework's own layers. A container has `children` and no `api`."""

    made_at: Site

    def __init__(
        self, api: Api | None, options: Arguments, given: DtypeObject | None = None
    ) -> None:
        self.api, self.options, self.given = api, options, given
        self.children: list[Value] = []


class Definitions(NamedTuple):
    """What the top-level names and the classes of a file resolve to."""

    module: Module
    classes: Mapping[ast.ClassDef, Class]  # Those that have been resolved so far.
    globals: Mapping[tuple[str, str], Value]  # Likewise, by path and name.
    resolve_class: Callable[[ast.ClassDef], Class]
    resolve_name: Callable[[str], Value | None]
