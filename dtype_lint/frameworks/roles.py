"""What each argument of an operation is for."""

from enum import Enum, auto

from dtype_lint.model.quick_enums import quick


@quick
class Role(Enum):
    INPUT = auto()  # The first tensor operand.
    OTHER = auto()  # The second.
    THIRD = auto()
    TENSORS = auto()  # A sequence of operands.
    FILL = auto()  # A value that is placed in the result.
    CONDITION = auto()
    LOW = auto()  # The bounds of a clamp.
    HIGH = auto()
    NUMBER = auto()  # One from which the dtype is inferred, such as the start of a range.
    DTYPE = auto()
    AXIS = auto()
    EPSILON = auto()
    INDEX = auto()
    OPTION = auto()
    IGNORED = auto()


# For the tables, whose rows would not fit a line otherwise.
INPUT, OTHER, THIRD, TENSORS, FILL = Role.INPUT, Role.OTHER, Role.THIRD, Role.TENSORS, Role.FILL
CONDITION, LOW, HIGH, NUMBER, DTYPE = Role.CONDITION, Role.LOW, Role.HIGH, Role.NUMBER, Role.DTYPE
AXIS, EPSILON, INDEX, OPTION, _ = Role.AXIS, Role.EPSILON, Role.INDEX, Role.OPTION, Role.IGNORED

Roles = tuple[Role, ...]

UNARY: Roles = (INPUT,)
BINARY: Roles = (INPUT, OTHER)
REDUCTION: Roles = (INPUT, AXIS)
TENSOR_ROLES = frozenset({INPUT, OTHER, THIRD, TENSORS})
OPERAND_ROLES = TENSOR_ROLES | {FILL, LOW, HIGH}  # Their numbers go into the result.

# The names by which libraries take each role as a keyword.
KEYWORDS = {
    INPUT: "input x x1 a A tensor input_tensor logits features params inputs t operand array arr "
    "data images lhs query on_true hidden_states obj object self image input_ matrix m ary value",
    OTHER: "other y x2 b B mat2 batch1 exponent rhs weight filter filters kernel src source "
    "updates update on_false key end bias target labels grid window",
    THIRD: "batch2 value",
    TENSORS: "tensors values arrays xs inputs operands tup",
    FILL: "value fill_value constant_values",
    CONDITION: "condition mask pred cond attn_mask",
    LOW: "min a_min x_min clip_value_min min_value",
    HIGH: "max a_max x_max clip_value_max max_value",
    NUMBER: "start stop end limit step delta",
    DTYPE: "dtype preferred_element_type out_type out_dtype new_dtype",
    AXIS: "dim axis axes",
    EPSILON: "eps epsilon",
    INDEX: "index indices",
    OPTION: "mode method equation subscripts antialias",
}
