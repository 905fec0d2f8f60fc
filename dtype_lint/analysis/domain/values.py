"""The abstract values. Tensors form a graph, which rules walk in both directions."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, cast

from dtype_lint.frameworks.api import Api, Quirk
from dtype_lint.frameworks.arrays import NO_FRAMEWORK
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import Role, Roles
from dtype_lint.model.halves import BOTH, NEITHER, Halves
from dtype_lint.model.quick_enums import quick

if TYPE_CHECKING:
    from dtype_lint.analysis.domain.frames import Frame, Site
    from dtype_lint.analysis.domain.objects import Layer

HUGE = 3e4  # From here on, two of a constant nearly fill float16's range.


@quick
class Dtype(Enum):
    """What a value is while the model runs in half precision."""

    UNREACHED = "unreached"  # No path has supplied a value yet. A join with it changes nothing.
    NUMBER = "number"  # A Python number, or a setting such as `config.size`.
    UNKNOWN = "unknown"  # It may be anything, and may be taken for half precision.
    BOOL = "bool"
    INT = "int"
    NUMPY = "numpy"  # A NumPy float, which only JAX treats as wide.
    NOT_HALF = "not-half"  # Unknown but for that: it may be float32, float64 or complex.
    HALF = "half"
    WIDE = "float32"  # Or float64.
    OBJECT = "object"  # Neither a tensor nor a number.


@quick
class Evidence(IntEnum):
    """How sure the analysis is that a tensor is half precision."""

    DOUBTFUL = 0  # A parameter of code that usually runs in float32.
    GUESSED = 1  # A parameter of a plain function, whose name says nothing.
    ASSUMED = 2  # One that is named as an activation.
    EXPECTED = 3  # An input of a layer.
    ESTABLISHED = 4  # A weight, a layer's output or a cast.


@quick
class Trait(Enum):
    # Of a Python number.
    FLOAT = auto()
    INTEGER = auto()
    FROM_FINFO = auto()  # A limit of the model's own dtype. `const` holds float16's.

    AS_DEFAULT = auto()  # It is a parameter's default, and callers are out of sight.

    # Of float32.
    UPCAST = auto()  # It was computed from half precision.
    ON_SOME_PATHS = auto()  # On others it is something else.
    ASKED_FOR = auto()  # It is made here, by naming the dtype.
    OF_FLOAT32_PART = auto()  # It comes from weights that are known to stay float32.
    FROM_NUMBERS = auto()  # It is made here, by choosing between Python numbers.

    # Of half precision.
    NARROWED = auto()  # Autocast made it so. Other half values may be float32 under autocast.

    # Of any tensor.
    SCALED = auto()  # By a loss scale.
    WEAK = auto()  # It takes the dtype of a tensor that it meets.
    WEIGHT = auto()  # Or a buffer.
    GIVEN_MASK = auto()  # A parameter that is named as a mask.
    LOOKS_FLOATING = auto()  # A parameter whose name or annotation says so.
    HOLDS_HUGE = auto()  # Some of its elements are a huge or infinite constant.
    COMPLEX = auto()
    SYMBOLIC = auto()  # It belongs to a Keras functional model.

    # Of the name that holds it.
    MAY_BE_NONE = auto()
    MAY_BE_UNBOUND = auto()


Traits = frozenset[Trait]

NO_TRAITS: Traits = frozenset()
A_FLOAT: Traits = frozenset({Trait.FLOAT})
AN_INTEGER: Traits = frozenset({Trait.INTEGER})
# An operation's result has these if an operand does.
INHERITED: Traits = frozenset(
    {
        Trait.UPCAST,
        Trait.OF_FLOAT32_PART,
        Trait.ON_SOME_PATHS,
        Trait.HOLDS_HUGE,
        Trait.SYMBOLIC,
        Trait.COMPLEX,
        Trait.SCALED,
    }
)
_UNBOUND = frozenset({Trait.MAY_BE_UNBOUND})
# Values that are shared, such as `UNKNOWN`, have no place. `is_tensor` tells them apart.
_NO_NODE, _NO_SITE = cast(ast.expr, None), cast("Site", None)


@cache
def _with(traits: Traits, more: tuple[Trait, ...]) -> Traits:
    """Values share the few sets that occur."""
    return traits.union(more)


class Operand(NamedTuple):
    """A value, with the expression and the statement that supplied it."""

    value: Value
    node: ast.expr
    site: Site


class Value:
    """The result of one operation in one calling context."""

    # Slots, and not defaults on the class, whose names Python would look up in full each time.
    __slots__ = (
        "alternatives", "api", "asked", "callee", "const", "dtype", "dtype_node", "evidence",
        "framework", "guess", "halves", "inputs", "is_output", "layer", "limit_of", "node", "nodes",
        "op", "origins", "passed", "roles", "site", "traits", "users",
    )  # fmt: skip

    def __init__(
        self,
        op: Op,
        dtype: Dtype,
        node: ast.AST = _NO_NODE,
        site: Site = _NO_SITE,
        traits: Traits = NO_TRAITS,
        const: float | None = None,
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.node: ast.expr = node  # type: ignore[assignment]  # Or a parameter, or `x += y`.
        self.site = site
        self.traits = traits
        self.const = const  # The number that it is, or is filled with.
        self.alternatives: Sequence[Value] = ()  # Other hazardous constants that a number may be.
        self.halves = BOTH  # The half types for which all this holds.
        self.evidence = Evidence.DOUBTFUL
        self.framework = NO_FRAMEWORK
        self.origins: tuple[Value, ...] = ()  # Where its float32 is made.

        self.inputs: Sequence[Value] = ()
        self.nodes: Sequence[ast.expr] = ()  # The expression of each input.
        self.roles: Roles = ()  # The role of each input.
        self.users: list[Value] | None = None
        self.is_output = False  # It is returned to callers that are not in sight.

        self.api: Api | None = None
        self.asked: DtypeObject | None = None  # The dtype that the operation was given.
        self.dtype_node: ast.expr | None = None  # Where that is written.
        self.layer: Layer | None = None  # The framework's layer that computed it.
        self.limit_of: DtypeObject | None = None  # For a number from `finfo` or `dtype.min`.
        self.passed: Sequence[Operand] = ()  # For a parameter, what its callers give it.
        self.guess = ""  # For a parameter that no caller explains, what is assumed of it.
        self.callee: Frame | None = None  # For the result of a function of the project.

    def has(self, *traits: Trait) -> bool:
        """Tell whether it has any of some traits."""
        return not self.traits.isdisjoint(traits)

    def has_quirk(self, quirk: Quirk) -> bool:
        return self.api is not None and quirk in self.api.quirks

    def input(self, role: Role) -> Value | None:
        return self.inputs[self.roles.index(role)] if role in self.roles else None

    def operand(self, index: int) -> Operand:
        return Operand(self.inputs[index], self.nodes[index], self.site)

    def runs_in_half(self) -> bool:
        """A constructor runs before a model is cast, unless it wires a Keras functional model."""
        return not self.site.frame.constructing or Trait.SYMBOLIC in self.traits

    # Only the interpreter and the lattice call the rest, while they make a value.

    def mark(self, *traits: Trait) -> None:
        self.traits = _with(self.traits, traits)

    def unmark(self, *traits: Trait) -> None:
        if not self.traits.isdisjoint(traits):
            self.traits = self.traits.difference(traits)

    def inherit(self, source: Value, trait: Trait) -> None:
        if trait in source.traits:
            self.mark(trait)

    def used_by(self, user: Value) -> None:
        if self.site is None:
            return
        if self.users is None:
            self.users = [user]
            self.site.frame.in_cycles.append(self)
        else:
            self.users.append(user)

    def alias(self, op: Op, node: ast.AST, site: Site) -> Value:
        """Return a value that holds the same numbers, in another place."""
        traits = self.traits - _UNBOUND if Trait.MAY_BE_UNBOUND in self.traits else self.traits
        new = Value(op, self.dtype, node, site, traits, self.const)
        new.inputs = (self,)
        new.origins, new.halves = self.origins, self.halves
        new.evidence, new.framework = self.evidence, self.framework
        self.used_by(new)
        return new


class Object(Value):
    """Anything that is neither a tensor nor a number."""

    def __init__(self) -> None:
        pass


# Objects are many and use few of a value's fields, so their class holds the defaults.
_BLANK = Value(Op.OBJECT, Dtype.OBJECT)
for _field in Value.__slots__:
    setattr(Object, _field, getattr(_BLANK, _field))


class Text(Object):
    def __init__(self, text: str) -> None:
        self.text = text


class Items(Object):
    """A tuple, list, dict or record: known leading items, then any number like `rest`."""

    def __init__(
        self, items: list[Value], rest: Value | None = None, names: Sequence[str] = ()
    ) -> None:
        self.items, self.rest, self.names = items, rest, names

    def written(self, nodes: Sequence[ast.expr]) -> Items:
        """Note the expression of each item, for a dict that may become keyword arguments."""
        self.nodes = nodes
        return self


class Choice(Object):
    """One of several callables, or of several words that name a precision."""

    def __init__(self, options: list[Value], others: Sequence[Value] = ()) -> None:
        self.options = options
        self.others = others  # Too many to run, though a set-up reaches them too.


class DtypeObject(Object):
    """A dtype, such as `torch.float32`, which is `literal`, or `x.dtype`, which is `of` x."""

    may_be_float8 = False

    def __init__(
        self, kind: Dtype, of: Value | None = None, literal: bool = False, halves: Halves = BOTH
    ) -> None:
        self.kind, self.of, self.literal, self.halves = kind, of, literal, halves
        self.evidence = of.evidence if of else Evidence.ESTABLISHED
        # The half types that are written out among its alternatives, and those that it may be.
        self.named = halves if literal and kind is Dtype.HALF else NEITHER
        self.possible = halves if kind in (Dtype.HALF, Dtype.UNKNOWN) else NEITHER


class Finfo(Object):
    def __init__(self, of: DtypeObject) -> None:
        self.of = of


class Guard(Object):
    """A test of a dtype: the half types for which it can be true, can be false, and names."""

    def __init__(self, true: Halves, false: Halves, named: Halves = NEITHER) -> None:
        self.true, self.false, self.named = true, false, named


class Clash(NamedTuple):
    """Float32 that meets half precision in an operation, which refuses it or promotes."""

    op: Value
    wide: Operand  # Or a number that becomes float32.
    half: Operand | None  # None when the other side is the weights of a layer.


UNREACHED = Value(Op.JOIN, Dtype.UNREACHED)
_OR_NONE = frozenset({Trait.MAY_BE_NONE})
UNKNOWN = Value(Op.CALL, Dtype.UNKNOWN, traits=_OR_NONE)
SETTING = Value(Op.LITERAL, Dtype.NUMBER, traits=_OR_NONE)  # A number, or a config of them.
SOME_INT = Value(Op.LITERAL, Dtype.NUMBER, traits=AN_INTEGER)
SOME_FLOAT = Value(Op.LITERAL, Dtype.NUMBER, traits=A_FLOAT)
SHAPE = Items([], SOME_INT)
SOME_OBJECT = Object()
NONE, TRUE, FALSE = Object(), Object(), Object()  # Python's own.

_NOT_TENSORS = (Dtype.OBJECT, Dtype.NUMBER)


def options_of(value: Value) -> list[Value]:
    return [*value.options, *value.others] if isinstance(value, Choice) else [value]


def is_tensor(value: Value) -> bool:
    """Tell whether the value may be a tensor that the graph tracks."""
    return value.site is not None and value.dtype not in _NOT_TENSORS
