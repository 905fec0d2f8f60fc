"""The abstract values. Tensors form a graph, which rules walk in both directions."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import BOTH, Api

if TYPE_CHECKING:
    from dtype_lint.analysis.frames import Site

# The dtype that a value has while the model runs in half precision.
HALF = "half"
WIDE = "float32"  # or float64
INT = "int"
BOOL = "bool"
SCALAR = "scalar"  # a Python number, or a setting such as `config.size`
NUMPY = "numpy"  # a NumPy float, which only JAX treats as wide
UNKNOWN = "unknown"
OPAQUE = "opaque"  # unknown, but derived from float32, so never assumed to be half
OBJECT = "object"

# How sure the analysis is that a tensor is half precision.
DOUBTFUL = 0  # a parameter in a setting that usually runs in float32
ASSUMED = 1  # a parameter of a plain function
EXPECTED = 2  # an input of a layer
ESTABLISHED = 3  # a weight, a layer's output or a cast

# Facts.
WEAK = 1  # takes the dtype of a tensor that it meets
FRACTIONAL = 2
INTEGRAL = 4
RELATIVE = 8  # a constant from `finfo` of the compute dtype; `const` holds float16's
UPCAST = 16  # float32 that was computed from half precision
MAYBE = 32  # float32 on some paths only
EXPLICIT = 64  # an origin: float32 was asked for
FROM_SCALARS = 128  # an origin: a selection between Python scalars
STORED = 256  # a weight or buffer
MASK_INPUT = 512
EXTREME = 1024  # holds a huge or infinite constant
OPTIONAL = 2048  # may be None
SYMBOLIC = 4096  # belongs to a Keras functional model
FLOATING = 8192  # a parameter whose name or annotation says that it is a float tensor
UNBOUND = 32768  # its name is bound on some paths only
SPECTRUM = 16384  # complex

INHERITED = UPCAST | MAYBE | EXTREME | SYMBOLIC | SPECTRUM

FLOAT16_MAX = 65504.0
FLOAT32_MAX = 3.4028234663852886e38
BFLOAT16_MAX = 3.3895313892515355e38
HUGE = 3e4  # from here on, two of a constant nearly fill float16's range


class Operand(NamedTuple):
    """A value, with the expression and the statement that supplied it."""

    value: Value
    node: ast.expr
    site: Site


class Value:
    """The result of one operation in one calling context."""

    # Defaults live on the class, because most values never change them and making one is hot.
    op = ops.OBJECT
    dtype = OBJECT
    node: ast.expr = None  # type: ignore[assignment]
    site: Site = None  # type: ignore[assignment]
    facts = 0
    const: float | None = None
    inputs: Sequence[Value] = ()
    nodes: Sequence[ast.expr] = ()  # the expressions of the inputs
    roles = ""  # a signature letter for each input
    users: list[Value] | None = None
    origins: tuple[Value, ...] = ()  # where its float32 came from
    halves = BOTH  # the half types for which all this holds
    evidence = DOUBTFUL
    framework = ""
    api: Api | None = None
    data: Any = None

    def __init__(
        self,
        op: str,
        dtype: str,
        node: Any = None,
        site: Any = None,
        facts: int = 0,
        const: float | None = None,
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.node = node
        self.site = site
        self.facts = facts
        self.const = const

    def input(self, role: str) -> Value | None:
        index = self.roles.find(role)
        return self.inputs[index] if index >= 0 else None

    def operand(self, index: int) -> Operand:
        return Operand(self.inputs[index], self.nodes[index], self.site)

    def runs_in_half(self) -> bool:
        """A constructor runs before a model is cast, unless it wires a Keras functional model."""
        return not self.site.frame.constructing or bool(self.facts & SYMBOLIC)

    def used_by(self, user: Value) -> None:
        if self.site is None:
            return
        if self.users is None:
            self.users = [user]
            self.site.frame.flow.cyclic.append(self)
        else:
            self.users.append(user)

    def alias(self, op: str, node: ast.AST, site: Site) -> Value:
        """Return a value that holds the same numbers, in another place."""
        new = Value(op, self.dtype, node, site, self.facts & ~UNBOUND, self.const)
        new.inputs = [self]
        new.origins, new.halves = self.origins, self.halves
        new.evidence, new.framework = self.evidence, self.framework
        self.used_by(new)
        return new


class Object(Value):
    """Anything that is neither a tensor nor a number."""

    def __init__(self) -> None:
        self.dtype = OBJECT


class Text(Object):
    def __init__(self, text: str) -> None:
        self.dtype = OBJECT
        self.text = text


class Items(Object):
    """A tuple, list, dict or record: known leading items, then any number like `rest`."""

    def __init__(
        self, items: list[Value], rest: Value | None = None, names: Sequence[str] = ()
    ) -> None:
        self.dtype = OBJECT
        self.items, self.rest, self.names = items, rest, names


class Choice(Object):
    """One of several callables."""

    def __init__(self, options: list[Value]) -> None:
        self.dtype = OBJECT
        self.options = options


class Dtype(Object):
    """A dtype. `of` is the tensor that it was read from; a literal has `literal` set."""

    def __init__(
        self, kind: str, of: Value | None = None, literal: bool = False, halves: int = BOTH
    ) -> None:
        self.dtype = OBJECT
        self.kind, self.of, self.literal, self.halves = kind, of, literal, halves
        self.evidence = of.evidence if of else ESTABLISHED


class Finfo(Object):
    """What `finfo` returns."""

    def __init__(self, of: Dtype) -> None:
        self.dtype = OBJECT
        self.of = of


class Guard(Object):
    """A test of a dtype: the half types for which it can be true, and can be false."""

    def __init__(self, true: int, false: int, named: int = 0) -> None:
        self.dtype = OBJECT
        self.true, self.false, self.named = true, false, named


class Clash(NamedTuple):
    """Float32, or a scalar that becomes float32, in an op that refuses the mix."""

    op: Value
    wide: Operand
    half: Operand | None  # None when the other side is the weights of a layer


NOTHING = Value(ops.CALL, UNKNOWN)
SETTING = Value(ops.LITERAL, SCALAR)
SIZE = Value(ops.LITERAL, SCALAR, facts=INTEGRAL)
NUMBER = Value(ops.LITERAL, SCALAR, facts=FRACTIONAL)
SHAPE = Items([], SIZE)
NONE = Object()
TRUE = Object()
FALSE = Object()
OTHER = Object()


def is_tensor(value: Value) -> bool:
    """Tell whether the value may be a tensor that the graph tracks."""
    return value.site is not None and value.dtype != OBJECT and value.dtype != SCALAR
