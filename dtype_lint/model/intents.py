"""What a fix of a dtype means to do. Rules and repair choose these, and `fixers` spells them."""

from typing import Literal, NamedTuple

from dtype_lint.model.edits import Edit, Span
from dtype_lint.model.halves import BOTH, Halves


class Like(NamedTuple):
    """Where a fix reads a dtype: from a tensor, from several that promote, or as it is written."""

    text: str
    is_dtype: bool = False
    others: tuple[str, ...] = ()
    may_be_integer: bool = False  # Then float32 is meant.
    may_be_numpy: bool = False
    is_a_weight: bool = False


FLOAT32 = Like("float32", is_dtype=True)


class MakeLike(NamedTuple):
    """Make a tensor or a layer in a dtype. The span is a call, its dtype, or its `float()`."""

    span: Span
    framework: str
    like: Like
    at: Literal["call", "dtype", "method", "zero", "new"]


class CastLike(NamedTuple):
    span: Span
    framework: str
    like: Like
    what: Literal["tensor", "number", "parts", "mask"] = "tensor"
    variable: str = ""  # With it, the span is the statement before which that is cast.


class InFloat32(NamedTuple):
    """Widen a half type, and leave any other. `like` is the dtype that the value has."""

    span: Span
    framework: str
    like: Like
    # Before a statement, a `variable` is widened, or the wide dtype is given a `name`.
    at: Literal["value", "dtype", "type_as", "variable", "name"] = "value"
    halves: Halves = BOTH  # Those that are widened.
    name: str = ""


class Bound(NamedTuple):
    """Bring a constant within the range of a dtype."""

    span: Span
    framework: str
    like: Like
    number: float
    halved: bool
    # The dtype's limit takes the place of a `literal`, and a `number` is kept where it fits.
    # A `floor` is raised until it no longer rounds to 0, and is added to a call as its `eps`.
    at: Literal["literal", "number", "traced", "infinity", "limit", "floor", "eps"]
    is_integer: bool = False


class Clamp(NamedTuple):
    """Saturate a variable in float16, after a statement or once an expression has that name."""

    span: Span
    framework: str
    name: str
    statement: Span | None = None  # It holds the expression that is the span.
    in_place: bool = False
    floor: str = ""  # For a mask, which has no upper bound.
    like: Like | None = None  # With it the expression itself is saturated, and no line is added.


Intent = MakeLike | CastLike | InFloat32 | Bound | Clamp


class Dialect(NamedTuple):
    """What decides the spelling in one place."""

    imports: tuple[tuple[str, str], ...] = ()  # Each dotted name, and what it is called there.
    has_keras_ops: bool = False
    uses: frozenset[str] = frozenset()


class Fix(NamedTuple):
    """Changes to one file that are made together or not at all."""

    changes: tuple[Intent | Edit, ...]
    safe: bool
    summary: str
    dialect: Dialect = Dialect()
