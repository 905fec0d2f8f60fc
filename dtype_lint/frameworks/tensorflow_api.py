"""TensorFlow, as it behaves under `tf.function`. It never promotes."""

from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import (
    BFLOAT16,
    BOOLEAN,
    BOTH,
    DATA,
    DEFAULT,
    FIRST,
    FLOAT,
    FLOAT32,
    INTEGER,
    OTHER,
    PAIR,
    REFUSES,
    SAME,
    SCALAR_FIRST,
    TF,
    Table,
)

FUNCTIONS = t = Table(TF, "tensorflow.", REFUSES)
t.add("zeros", ops.FILLED, "_d", DEFAULT, constant=0)
t.add("ones", ops.FILLED, "_d", DEFAULT, constant=1)
t.add("fill", ops.FILLED, "_v", DATA)
t.add("zeros_like", ops.FILLED, "xd", FIRST, constant=0)
t.add("ones_like", ops.FILLED, "xd", FIRST, constant=1)
t.add("TensorArray", ops.FILLED, "d", DEFAULT, constant=0)
t.add("eye", ops.INDICATOR, "___d", DEFAULT)
t.add("one_hot", ops.INDICATOR, "i____d", DEFAULT)
t.add("sequence_mask", ops.INDICATOR, "i_d", BOOLEAN)
t.add("random.uniform random.normal random.truncated_normal", ops.RANDOM, "___d", DEFAULT)
t.add("random.stateless_uniform random.stateless_normal", ops.RANDOM, "____d", DEFAULT)
t.add("range", ops.RANGE, "nnnd", DATA)
t.add("linspace", ops.RANGE, "nn", DEFAULT)
t.add("constant convert_to_tensor", ops.CONVERT, "xd", DATA)
t.add("cast", ops.CAST, "xd")
t.add("saturate_cast", ops.CLAMP, "xd")
t.add("shape size rank", ops.CALL, "", INTEGER)
t.add(
    "reshape transpose squeeze expand_dims identity stop_gradient tile repeat broadcast_to split "
    "unstack slice strided_slice gather gather_nd boolean_mask reverse roll ensure_shape "
    "linalg.diag linalg.diag_part linalg.matrix_transpose nn.dropout nn.embedding_lookup",
    ops.MOVE,
)
t.add("meshgrid", ops.MOVE, "s*")
t.add(
    "random.shuffle nn.depth_to_space nn.space_to_depth image.pad_to_bounding_box "
    "image.crop_to_bounding_box image.flip_left_right image.random_flip_left_right",
    ops.MOVE,
)
t.add("linalg.band_part experimental.numpy.tril experimental.numpy.triu", ops.TRIANGLE)
t.add("concat stack", ops.CONCAT, "s")
t.add("add_n", ops.ADD, "s")
t.add("where", ops.SELECT, "cxy", SAME, SCALAR_FIRST)
t.add("pad", ops.FILL, "x__v")
t.add("tensor_scatter_nd_update tensor_scatter_nd_add", ops.WRITE, "xiy")
t.add("scatter_nd", ops.MOVE, "iy")
t.add("add", ops.ADD, "xy", SAME, SCALAR_FIRST)
t.add("nn.bias_add", ops.ADD, "xy")
t.add("subtract", ops.SUBTRACT, "xy", SAME, SCALAR_FIRST)
t.add("multiply", ops.MULTIPLY, "xy")
t.add("divide math.divide_no_nan", ops.DIVIDE, "xy")
t.add("truediv realdiv", ops.DIVIDE, "xy", SAME, SCALAR_FIRST)
t.add("math.floormod math.floordiv", ops.ROUND, "xy", SAME, SCALAR_FIRST)
t.add("math.xlogy math.multiply_no_nan atan2", ops.ELEMENTWISE, "xy", SAME, SCALAR_FIRST)
t["tensorflow.atan2"].keywords = {"y": "x", "x": "y"}  # its first operand is named `y`
t.add("math.squared_difference", ops.SQUARE, "xy", SAME, SCALAR_FIRST)
t.add("pow", ops.POWER, "xy")
t.add("negative", ops.NEGATE)
t.add("abs", ops.ABS)
t.add("square", ops.SQUARE)
t.add("sqrt", ops.SQRT, "x", FLOAT)
t.add("math.rsqrt", ops.RSQRT, "x", FLOAT)
t.add("math.reciprocal", ops.RECIPROCAL, "x", FLOAT)
t.add("exp math.expm1", ops.EXP, "x", FLOAT)
t.add("math.log math.log1p atanh", ops.LOG, "x", FLOAT)
t.add("sin cos", ops.TRIG, "x", FLOAT)
t.add("sigmoid nn.sigmoid", ops.SIGMOID, "x", FLOAT)
t.add("tanh nn.tanh math.erf nn.relu6", ops.BOUNDED, "x", FLOAT)
t.add("floor math.ceil round sign", ops.ROUND)
t.add("nn.relu nn.gelu nn.silu nn.swish nn.elu nn.leaky_relu nn.softplus", ops.ELEMENTWISE)
t.add("math.softplus math.log_sigmoid nn.selu tan", ops.ELEMENTWISE)
t.add("reduce_prod math.cumprod", ops.ELEMENTWISE, "xa")
t.add("maximum", ops.MAXIMUM, "xy", SAME, SCALAR_FIRST)
t.add("minimum", ops.MINIMUM, "xy", SAME, SCALAR_FIRST)
t.add("clip_by_value", ops.CLAMP, "xlh")
t.add(
    "equal not_equal less less_equal greater greater_equal",
    ops.COMPARE,
    "xy",
    BOOLEAN,
    SCALAR_FIRST,
)
t.add("logical_and logical_or", ops.LOGICAL, "xy", BOOLEAN)
t.add("logical_not reduce_any reduce_all", ops.LOGICAL, "x", BOOLEAN)
t.add("math.is_nan math.is_inf math.is_finite", ops.NAN_CHECK, "x", BOOLEAN)
t.add("reduce_sum", ops.SUM, "xa")
t.add("reduce_mean", ops.MEAN, "xa")
t.add("cumsum", ops.CUMSUM, "xa")
t.add("reduce_max", ops.REDUCE_MAX, "xa")
t.add("reduce_min", ops.REDUCE_MIN, "xa")
t.add("math.top_k nn.top_k", ops.RANK, "x", PAIR)
t.add("sort", ops.RANK)
t.add("argmax argmin argsort math.count_nonzero random.categorical", ops.RANK, "x", INTEGER)
t.add("math.reduce_variance math.reduce_std", ops.VARIANCE, "xa")
t.add("nn.moments", ops.VARIANCE, "xa")
t.add("norm linalg.norm", ops.LENGTH, "x_a")
t.add("nn.l2_normalize math.l2_normalize linalg.l2_normalize", ops.NORMALIZE, "x_e", constant=1e-12)
t.add("nn.softmax math.softmax", ops.SOFTMAX, "xa")
t.add("nn.log_softmax math.log_softmax reduce_logsumexp", ops.LOG_SOFTMAX, "xa")
t.add("matmul linalg.matmul linalg.matvec tensordot", ops.MATMUL, "xy")
t.add("einsum", ops.MATMUL, "os*")
t.add("nn.conv1d nn.conv2d nn.conv3d nn.depthwise_conv2d nn.convolution", ops.DENSE, "xy")
t.add("nn.avg_pool nn.max_pool nn.avg_pool2d nn.max_pool2d", ops.RESAMPLE)
t.add("image.resize", ops.RESAMPLE, "x_o", FLOAT32)
t.add("image.crop_and_resize", ops.RESAMPLE, "x", FLOAT32, lacks=BFLOAT16)
t.add("linalg.det linalg.cholesky linalg.svd linalg.eigh", ops.LINALG, lacks=BOTH)
t.add("linalg.inv linalg.qr", ops.LINALG, lacks=BFLOAT16)
t.add("linalg.solve", ops.LINALG, "xy", lacks=BOTH)
t.add("signal.rfft signal.rfft2d", ops.FFT, "x", OTHER, lacks=BOTH)
t.add("signal.fft signal.fft2d signal.ifft signal.ifft2d", ops.FFT, "x", OTHER)
t.add("signal.irfft signal.irfft2d math.real math.imag", ops.COMPLEX_PART)
t.add("complex", ops.FFT, "xy", OTHER, lacks=BOTH)
t.add("nn.sigmoid_cross_entropy_with_logits", ops.LOSS, "yx")
t.return_several("split unstack meshgrid nn.moments linalg.svd linalg.eigh linalg.qr")

METHODS = t = Table(TF, "", REFUSES)
t.add("write", ops.WRITE, "x_y")
t.add("assign assign_add assign_sub", ops.WRITE, "xy")
t.add("stack read concat", ops.MOVE)
