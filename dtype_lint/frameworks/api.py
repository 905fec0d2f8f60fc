"""How a table describes one function, method or layer.

A signature has one letter for each positional argument:

    x y z  tensor operands        s  a sequence of them     v  a value that is placed
    c      a condition            l h  clamp bounds         n  a number that sets the dtype
    d      the dtype              a  an axis                e  an epsilon
    i      an index               o  an option              _  anything else

Letters after "|" can only be passed by keyword. A final "*" repeats the letter before it.
"""

from functools import cache

from dtype_lint.frameworks import ops

TORCH, TF, KERAS, JAX, NUMPY = "torch", "tensorflow", "keras", "jax", "numpy"

# Sets of half types.
FLOAT16, BFLOAT16, BOTH = 1, 2, 3
HALF_TYPES = {"float16": FLOAT16, "bfloat16": BFLOAT16}

# What the result's dtype is when no dtype is passed.
SAME = "same"  # that of the operands
FLOAT = "float"  # the same, but integers become the default float
FIRST = "first"  # that of the first operand
PAIR = "pair"  # values like the operand, and their indices
DATA = "data"  # inferred from Python or NumPy data
DEFAULT = "default"  # the default float
FLOAT32 = "float32"
HALF_TYPE = "half"
INTEGER = "integer"
BOOLEAN = "boolean"
PYTHON = "python"
OTHER = "other"

# What happens when float32 meets half precision.
PROMOTES = "promotes"
REFUSES = "refuses"
STRICT = "strict"  # refuses a Python scalar too
SCALAR_FIRST = "scalar-first"  # refuses, and a leading Python scalar counts as float32
WIDE_INPUT = "wide-input"  # refuses a float32 first operand, accepts float32 others

_FIRST_OPERAND = (
    "input x x1 a A tensor input_tensor logits features params inputs t operand array arr data "
    "images lhs query on_true hidden_states obj object self "
    "image input_ matrix m ary"
)
_KEYWORDS = {
    "x": _FIRST_OPERAND + " value",
    "y": "other y x2 b B mat2 batch1 exponent rhs weight filter filters kernel src source "
    "updates update on_false key end bias target labels grid",
    "z": "batch2 value",
    "s": "tensors values arrays xs inputs operands tup",
    "v": "value fill_value constant_values",
    "c": "condition mask pred cond attn_mask",
    "l": "min a_min x_min clip_value_min min_value",
    "h": "max a_max x_max clip_value_max max_value",
    "n": "start stop end limit step delta",
    "d": "dtype preferred_element_type out_type new_dtype",
    "a": "dim axis axes",
    "e": "eps epsilon",
    "i": "index indices",
    "o": "mode method equation subscripts antialias",
}


@cache
def _keywords(signature: str) -> dict[str, str]:
    roles = [role for role in _KEYWORDS if role in signature or role == "d"]
    return {name: role for role in roles for name in _KEYWORDS[role].split()}


class Api:
    """One entry of a table."""

    __slots__ = (
        "constant", "framework", "in_place", "keywords", "lacks", "mixing", "name", "op",
        "repeats", "result", "several", "slots",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        framework: str,
        op: str,
        signature: str = "x",
        result: str = SAME,
        mixing: str = PROMOTES,
        *,
        constant: float | None = None,
        lacks: int = 0,
        in_place: bool = False,
    ) -> None:
        self.name, self.framework, self.op = name, framework, op
        self.result, self.mixing = result, mixing
        self.constant, self.lacks, self.in_place = constant, lacks, in_place
        self.several = result == PAIR  # it returns a tuple or a list of tensors
        positional = signature.partition("|")[0]
        self.repeats = positional.endswith("*")
        self.slots = positional.rstrip("*")
        self.keywords = _keywords(signature)
        if op == ops.ATTENTION:
            self.keywords = self.keywords | {"bias": "c"}


class Table(dict[str, Api]):
    """Entries by name, for one framework."""

    def __init__(self, framework: str, prefix: str = "", mixing: str = PROMOTES) -> None:
        self.framework, self.prefix, self.mixing = framework, prefix, mixing

    def add(
        self,
        names: str,
        op: str,
        signature: str = "x",
        result: str = SAME,
        mixing: str | None = None,
        *,
        constant: float | None = None,
        lacks: int = 0,
        in_place: bool = False,
    ) -> None:
        for short in names.split():
            name = self.prefix + short
            self[name] = Api(
                name, self.framework, op, signature, result, mixing or self.mixing,
                constant=constant, lacks=lacks, in_place=in_place,
            )  # fmt: skip

    def return_several(self, names: str) -> None:
        """Mark entries whose result is a tuple or a list of tensors."""
        for short in names.split():
            self[self.prefix + short].several = True
