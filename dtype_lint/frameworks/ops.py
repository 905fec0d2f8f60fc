"""The neutral operations that every framework's API is mapped to."""

from enum import Enum, auto

from dtype_lint.model.quick_enums import quick


@quick
class Op(Enum):
    # Made by the analysis.
    OBJECT = auto()
    LITERAL = auto()
    PARAMETER = auto()
    JOIN = auto()
    RESULT = auto()  # Of a function of the project.
    CALL = auto()  # Of something unknown.

    # Making tensors.
    FILLED = auto()  # With one constant.
    INDICATOR = auto()  # It holds only 0 and 1.
    RANDOM = auto()
    RANGE = auto()
    CONVERT = auto()
    WEIGHT = auto()

    # Moving values without changing them.
    MOVE = auto()
    CAST = auto()
    CONCAT = auto()
    SELECT = auto()
    FILL = auto()  # Placing a constant in parts of a tensor.
    WRITE = auto()
    TRIANGLE = auto()

    # Arithmetic.
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    NEGATE = auto()
    ABS = auto()
    SQUARE = auto()
    SQRT = auto()
    RSQRT = auto()
    RECIPROCAL = auto()
    EXP = auto()
    LOG = auto()
    TRIG = auto()
    SIGMOID = auto()
    BOUNDED = auto()  # Its results lie in a small range, as those of tanh do.
    ROUND = auto()
    ELEMENTWISE = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    CLAMP = auto()
    COMPARE = auto()
    LOGICAL = auto()
    NAN_CHECK = auto()

    # Reductions.
    SUM = auto()
    MEAN = auto()
    CUMSUM = auto()
    REDUCE_MAX = auto()
    REDUCE_MIN = auto()
    RANK = auto()  # Sorting, or finding the largest.
    VARIANCE = auto()
    LENGTH = auto()  # Of a vector.
    NORMALIZE = auto()
    SOFTMAX = auto()
    LOG_SOFTMAX = auto()

    # Layers and kernels.
    MATMUL = auto()
    OUTER = auto()
    DENSE = auto()
    EMBED = auto()
    NORM = auto()
    BATCH_NORM = auto()
    ATTENTION = auto()
    RESAMPLE = auto()
    LINALG = auto()
    FFT = auto()
    COMPLEX_PART = auto()
    TO_NUMPY = auto()
    BCE = auto()
    LOSS = auto()
    KERNEL = auto()  # Only its dtypes are known, from running it.
    CONTROL = auto()  # Where traced control flow merges values.


ALIASES = frozenset({Op.PARAMETER, Op.JOIN, Op.RESULT})
MOVES = ALIASES | {Op.MOVE}
SAME_VALUES = MOVES | {Op.CAST, Op.CONVERT}
ARITHMETIC = frozenset({Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.NEGATE})
