"""The neutral operations that every framework's API is mapped to."""

# Made by the analysis.
OBJECT = "object"
LITERAL = "literal"
PARAMETER = "parameter"
JOIN = "join"
RESULT = "result"
CALL = "call"  # of something unknown

# Making tensors.
FILLED = "filled"
INDICATOR = "indicator"  # holds only 0 and 1
RANDOM = "random"
RANGE = "range"
CONVERT = "convert"
WEIGHT = "weight"

# Moving values without changing them.
MOVE = "move"
CAST = "cast"
CONCAT = "concat"
SELECT = "select"
FILL = "fill"
WRITE = "write"
TRIANGLE = "triangle"

# Arithmetic.
ADD = "add"
SUBTRACT = "subtract"
MULTIPLY = "multiply"
DIVIDE = "divide"
POWER = "power"
NEGATE = "negate"
ABS = "abs"
SQUARE = "square"
SQRT = "sqrt"
RSQRT = "rsqrt"
RECIPROCAL = "reciprocal"
EXP = "exp"
LOG = "log"
TRIG = "trig"
SIGMOID = "sigmoid"
BOUNDED = "bounded"
ROUND = "round"
ELEMENTWISE = "elementwise"
MAXIMUM = "maximum"
MINIMUM = "minimum"
CLAMP = "clamp"
COMPARE = "compare"
LOGICAL = "logical"
NAN_CHECK = "nan-check"

# Reductions.
SUM = "sum"
MEAN = "mean"
CUMSUM = "cumsum"
REDUCE_MAX = "reduce-max"
REDUCE_MIN = "reduce-min"
RANK = "rank"
VARIANCE = "variance"
LENGTH = "length"
NORMALIZE = "normalize"
SOFTMAX = "softmax"
LOG_SOFTMAX = "log-softmax"

# Layers and kernels.
MATMUL = "matmul"
OUTER = "outer"
DENSE = "dense"
EMBED = "embed"
NORM = "norm"
BATCH_NORM = "batch-norm"
ATTENTION = "attention"
RESAMPLE = "resample"
LINALG = "linalg"
FFT = "fft"
COMPLEX_PART = "complex-part"
TO_NUMPY = "to-numpy"
BCE = "bce"
LOSS = "loss"
CONTROL = "control"

ALIASES = frozenset({PARAMETER, JOIN, RESULT})
SAME_VALUES = ALIASES | {MOVE, CAST, CONVERT}
ARITHMETIC = frozenset({ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATE})
