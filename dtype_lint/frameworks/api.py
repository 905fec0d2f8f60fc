"""How a table describes one function, method or layer."""

from enum import Enum, auto
from functools import cache
from typing import Any

from dtype_lint.frameworks.arrays import Framework
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import KEYWORDS, UNARY, Role, Roles
from dtype_lint.frameworks.surveyed import ROWS
from dtype_lint.model.halves import NEITHER, Half, Halves
from dtype_lint.model.quick_enums import quick


@quick
class Returns(Enum):
    """The result's dtype, when none is passed."""

    SAME = auto()  # That of the operands.
    FLOAT = auto()  # The same, but integers become the default float.
    FIRST = auto()  # That of the first operand.
    PAIR = auto()  # Values like the operand, and their indices.
    DATA = auto()  # Inferred from Python or NumPy data.
    DEFAULT = auto()  # The default float.
    FLOAT32 = auto()
    HALF = auto()  # A half type: the one that it names, or that of the layer's weights.
    WITH_WEIGHTS = auto()  # The input's, promoted with that of the layer's weights.
    INTEGER = auto()
    BOOLEAN = auto()
    PYTHON = auto()  # No tensor.
    OTHER = auto()


@quick
class Mixing(Enum):
    """What happens when float32 meets half precision."""

    PROMOTES = auto()
    REFUSES = auto()
    STRICT = auto()  # It refuses a Python number too.
    NUMBER_FIRST = auto()  # It refuses, and a leading Python number counts as float32.
    WIDE_INPUT = auto()  # It refuses a float32 first operand, and accepts float32 others.


@quick
class Autocast(Enum):
    """What torch's autocast does with it, by CUDA's lists."""

    IGNORES = auto()
    NARROWS = auto()  # It casts every operand to the half type.
    WIDEST = auto()  # It casts every operand to the widest of their dtypes.
    WIDENS = auto()  # On CUDA it computes in float32. On the CPU it does not.
    VARIES = auto()  # It depends on the device or on the operands.


@quick
class Quirk(Enum):
    """What sets an entry apart from others with the same `Op`."""

    NEVER_NEGATIVE = auto()
    NEVER_POSITIVE = auto()
    INFINITE_AT_ONE = auto()  # At 1 or -1.
    GATHERS = auto()  # It picks elements by index.
    DROPS_AT_RANDOM = auto()  # Or shuffles, so two calls differ.
    UNIFORM = auto()  # It draws from 0, unless it is given a bound.
    TAKES_SHAPE = auto()  # As `zeros_like` does.
    SPANS_AN_INTERVAL = auto()  # As `linspace` does, which does not count.
    DEVIATION = auto()  # It is the root of a variance.
    INVERSE_FFT = auto()
    CLASS_LOSS = auto()  # Its softmax runs over classes.
    DIAGONAL = auto()
    MARKS_PADDING = auto()
    KEEPS_RANK = auto()  # A tensor with no dimensions still has none.
    MIXES_BFLOAT16 = auto()  # It refuses float32 with float16 only.
    TAKES_ANYTHING = auto()  # Its input need not be a tensor.
    TAKES_A_NUMBER = auto()  # Though others of its kind need axes.
    SQUARES_EPSILON = auto()
    RUNNING_PRODUCT = auto()
    SAMPLES_LOGITS = auto()  # With noise of their dtype.
    WRITES_OUT = auto()  # It is called with `out=`, and so autocast leaves it alone.


@cache
def _keywords(roles: Roles) -> dict[str, Role]:
    known = [role for role in KEYWORDS if role in roles or role is Role.DTYPE]
    return {name: role for role in known for name in KEYWORDS[role].split()}


class Api:
    """One entry of a table."""

    __slots__ = (
        "args", "autocast", "constant", "framework", "in_place", "keywords", "lacks", "mixing",
        "name", "op", "quirks", "repeats", "returns", "several",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        framework: Framework,
        op: Op,
        args: Roles = UNARY,
        returns: Returns = Returns.SAME,
        mixing: Mixing = Mixing.PROMOTES,
        *,
        by_keyword: Roles = (),
        repeats: bool = False,
        several: bool = False,
        in_place: bool = False,
        lacks: Halves = NEITHER,
        constant: float | None = None,
        autocast: Autocast | None = None,
        quirks: tuple[Quirk, ...] = (),
    ) -> None:
        self.name, self.framework, self.op = name, framework, op
        self.args, self.returns, self.mixing = args, returns, mixing
        self.keywords = _keywords(args + by_keyword)
        if op is Op.ATTENTION:
            self.keywords = self.keywords | {"bias": Role.CONDITION}
        self.repeats = repeats  # The last of `args` may be given any number of times.
        self.several = several or returns is Returns.PAIR  # It gives a tuple or a list.
        self.in_place = in_place
        self.lacks = lacks  # The half types for which it has no kernel.
        self.constant = constant  # What it fills with, or its default epsilon.
        self.autocast = autocast  # Only where it differs from others with its `op`.
        self.quirks = quirks


class Table(dict[str, Api]):
    """Entries by name, with a common prefix."""

    def __init__(
        self, framework: Framework, prefix: str = "", mixing: Mixing = Mixing.PROMOTES
    ) -> None:
        self.framework, self.prefix, self.mixing = framework, prefix, mixing

    def add(self, names: str, op: Op, *, mixing: Mixing | None = None, **details: Any) -> None:
        """Add an entry for each of some names, with the `details` that `Api` takes."""
        for short in names.split():
            name = self.prefix + short
            self[name] = Api(name, self.framework, op, mixing=mixing or self.mixing, **details)


def surveyed(framework: Framework, key: str = "") -> Table:
    """Return the operations that are known only from having been run."""
    table = Table(framework)
    for roles, returns, mixing, lacks, several, names in ROWS.get(key or framework, ()):
        table.add(
            names,
            Op.KERNEL,
            args=tuple(Role[role] for role in roles.split()),
            returns=Returns[returns],
            mixing=Mixing[mixing],
            lacks=frozenset(map(Half, lacks.split())),
            several=several,
        )
    return table
