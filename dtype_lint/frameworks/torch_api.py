"""PyTorch, as it behaves after `model.half()`."""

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
    HALF_TYPE,
    INTEGER,
    OTHER,
    PAIR,
    PYTHON,
    REFUSES,
    SAME,
    TORCH,
    WIDE_INPUT,
    Table,
)

FUNCTIONS = Table(TORCH, "torch.")
FUNCTIONAL = Table(TORCH, "torch.nn.functional.")
METHODS = Table(TORCH)
LAYERS = Table(TORCH, "torch.nn.")

for t in (FUNCTIONS, METHODS):
    t.add(
        "reshape transpose permute squeeze unsqueeze flatten unflatten t clone detach flip roll "
        "tile repeat_interleave split chunk unbind narrow select movedim moveaxis swapaxes "
        "broadcast_to diagonal diag diag_embed gather index_select masked_select take_along_dim "
        "tensor_split as_strided ravel split_with_sizes",
        ops.MOVE,
    )
    t.add("triu tril", ops.TRIANGLE)
    t.add("add", ops.ADD, "xy")
    t.add("sub subtract", ops.SUBTRACT, "xy")
    t.add("mul multiply", ops.MULTIPLY, "xy")
    t.add("div divide true_divide", ops.DIVIDE, "xy", FLOAT)
    t.add("floor_divide remainder fmod", ops.ROUND, "xy")
    t.add("pow", ops.POWER, "xy")
    t.add("addcmul addcdiv", ops.ELEMENTWISE, "xyz")
    t.add("neg", ops.NEGATE)
    t.add("abs absolute", ops.ABS)
    t.add("square", ops.SQUARE)
    t.add("sqrt", ops.SQRT, "x", FLOAT)
    t.add("rsqrt", ops.RSQRT, "x", FLOAT)
    t.add("reciprocal", ops.RECIPROCAL, "x", FLOAT)
    t.add("exp expm1", ops.EXP, "x", FLOAT)
    t.add("log log2 log10 log1p", ops.LOG, "x", FLOAT)
    t.add("sin cos", ops.TRIG, "x", FLOAT)
    t.add("sigmoid", ops.SIGMOID, "x", FLOAT)
    t.add("tanh erf atan acos asin", ops.BOUNDED, "x", FLOAT)
    t.add("floor ceil round trunc sign", ops.ROUND)
    t.add("relu", ops.ELEMENTWISE)
    t.add("tan sinh cosh erfinv deg2rad rad2deg", ops.ELEMENTWISE, "x", FLOAT)
    t.add("atan2 xlogy copysign", ops.ELEMENTWISE, "xy", FLOAT)
    t.add("logaddexp", ops.ELEMENTWISE, "xy")
    t.add("cross", ops.ELEMENTWISE, "xy", SAME, REFUSES)
    t.add("atanh logit", ops.LOG, "x", FLOAT)
    t.add("maximum", ops.MAXIMUM, "xy")
    t.add("minimum", ops.MINIMUM, "xy")
    t.add("clamp clip clamp_min", ops.CLAMP, "xlh")
    t.add("clamp_max", ops.CLAMP, "xh")
    t.add("eq ne lt le gt ge", ops.COMPARE, "xy", BOOLEAN)
    t.add("not_equal less less_equal greater greater_equal", ops.COMPARE, "xy", BOOLEAN)
    t.add("isclose", ops.COMPARE, "xy", BOOLEAN, REFUSES)
    t.add("logical_and logical_or logical_xor", ops.LOGICAL, "xy", BOOLEAN)
    t.add("logical_not any all", ops.LOGICAL, "x", BOOLEAN)
    t.add("isnan isinf isfinite isneginf isposinf", ops.NAN_CHECK, "x", BOOLEAN)
    t.add("nan_to_num", ops.NAN_CHECK)
    t.add("sum", ops.SUM, "xa")
    t.add("mean", ops.MEAN, "xa")
    t.add("cumsum", ops.CUMSUM, "xa")
    t.add("amax", ops.REDUCE_MAX, "xa")
    t.add("amin", ops.REDUCE_MIN, "xa")
    t.add("max", ops.REDUCE_MAX, "xa", PAIR)
    t.add("min", ops.REDUCE_MIN, "xa", PAIR)
    t.add("topk sort kthvalue cummax cummin", ops.RANK, "x", PAIR)
    t.add("argmax argmin argsort multinomial nonzero", ops.RANK, "x", INTEGER)
    t.add("var", ops.VARIANCE, "xa")
    t.add("std", ops.ELEMENTWISE, "xa")
    t.add("norm", ops.LENGTH, "x_a")
    t.add("softmax", ops.SOFTMAX, "xad")
    t.add("log_softmax", ops.LOG_SOFTMAX, "xad")
    t.add("logsumexp", ops.LOG_SOFTMAX, "xa")
    t.add("matmul mm bmm mv dot", ops.MATMUL, "xy", SAME, REFUSES)
    t.add("baddbmm addmm", ops.MATMUL, "xyz", SAME, REFUSES)
    t.add("outer", ops.OUTER, "xy")
    t.add("lerp", ops.ELEMENTWISE, "xy", SAME, REFUSES)
    t.add("masked_fill", ops.FILL, "xcv", FIRST)
    t.add("index_fill", ops.FILL, "x_iv", FIRST)
    t.add(
        "scatter scatter_add scatter_reduce index_add index_copy", ops.WRITE, "x_iy", FIRST, REFUSES
    )
    t.add("masked_scatter", ops.WRITE, "xcy", FIRST, REFUSES)
    t.add("index_put", ops.WRITE, "xiy", FIRST, REFUSES)
    t.add("inverse det logdet slogdet pinverse svd", ops.LINALG, "x", lacks=BOTH)
    t.add("quantile", ops.LINALG, "x", lacks=BOTH)
    t.add("stft", ops.FFT, "x", OTHER, lacks=BOTH)
    t.return_several("split chunk unbind tensor_split split_with_sizes slogdet svd")

t = FUNCTIONS
t.add("zeros empty", ops.FILLED, "_", DEFAULT, constant=0)
t.add("ones", ops.FILLED, "_", DEFAULT, constant=1)
t.add("full", ops.FILLED, "_v", DATA)
t.add("scalar_tensor", ops.FILLED, "v", DEFAULT)
t.add("hann_window hamming_window", ops.FILLED, "_", DEFAULT)
t.add("eye", ops.INDICATOR, "_", DEFAULT)
t.add("rand randn", ops.RANDOM, "_", DEFAULT)
t.add("randint randperm", ops.RANDOM, "_", INTEGER)
t.add("zeros_like empty_like", ops.FILLED, "x", FIRST, constant=0)
t.add("ones_like", ops.FILLED, "x", FIRST, constant=1)
t.add("full_like", ops.FILLED, "xv", FIRST)
t.add("rand_like randn_like bernoulli", ops.RANDOM, "x", FIRST)
t.add("arange", ops.RANGE, "nnn", DATA)
t.add("linspace", ops.RANGE, "nn", DEFAULT)
t.add("tensor as_tensor from_numpy", ops.CONVERT, "x", DATA)
t.add("Tensor FloatTensor", ops.CONVERT, "x", FLOAT32)
t.add("LongTensor IntTensor", ops.CONVERT, "x", INTEGER)
t.add("BoolTensor", ops.CONVERT, "x", BOOLEAN)
t.add("searchsorted bucketize", ops.RANK, "x", INTEGER)
t.add("atleast_1d atleast_2d atleast_3d fft.fftshift fft.ifftshift", ops.MOVE)
t.add("special.logit", ops.LOG, "x", FLOAT)
t.add("special.expit", ops.SIGMOID, "x", FLOAT)
t.add("cosine_similarity", ops.NORMALIZE, "xy_e", constant=1e-8)
t.add("linalg.cross", ops.ELEMENTWISE, "xy", SAME, REFUSES)
t.add("cat concat concatenate stack hstack vstack", ops.CONCAT, "s")
t.add("meshgrid cartesian_prod", ops.MOVE, "s*")
t.add("where", ops.SELECT, "cxy")
t.add("einsum", ops.MATMUL, "os*", SAME, REFUSES)
t.add("tensordot", ops.MATMUL, "xy", SAME, REFUSES)
t.add("linalg.norm linalg.vector_norm", ops.LENGTH, "x_a")
t.add(
    "linalg.inv linalg.det linalg.slogdet linalg.eigh linalg.eig linalg.eigvalsh linalg.qr "
    "linalg.svd linalg.svdvals linalg.cholesky linalg.pinv linalg.lu_factor",
    ops.LINALG,
    lacks=BOTH,
)
t.add("linalg.solve linalg.solve_triangular linalg.lstsq cdist", ops.LINALG, "xy", lacks=BOTH)
t.add(
    "fft.fft fft.fft2 fft.fftn fft.ifft fft.ifft2 fft.ifftn fft.rfft fft.rfft2 fft.rfftn",
    ops.FFT,
    "x",
    OTHER,
    lacks=BOTH,
)
t.add("fft.irfft fft.irfft2 fft.irfftn real imag view_as_real", ops.COMPLEX_PART)
t.add("polar", ops.FFT, "xy", OTHER, lacks=BOTH)
t.add("view_as_complex", ops.FFT, "x", OTHER, lacks=BFLOAT16)
t.add("complex", ops.FFT, "xy", OTHER, REFUSES, lacks=BFLOAT16)
t.return_several(
    "meshgrid linalg.slogdet linalg.eigh linalg.eig linalg.qr linalg.svd linalg.lu_factor "
    "linalg.lstsq"
)

t = METHODS
t.add(
    "view view_as reshape_as expand expand_as repeat contiguous cpu cuda unfold requires_grad_ "
    "pin_memory detach_",
    ops.MOVE,
)
t.add("to type type_as", ops.CAST, "xd*")
t.add("float", ops.CAST, "x", FLOAT32)
t.add("double", ops.CAST, "x", OTHER)
t.add("half bfloat16", ops.CAST, "x", HALF_TYPE)
t.add("long int short byte", ops.CAST, "x", INTEGER)
t.add("bool", ops.CAST, "x", BOOLEAN)
t.add("size dim numel item tolist stride is_contiguous is_floating_point", ops.CALL, "", PYTHON)
t.add("ndimension nelement element_size", ops.CALL, "", PYTHON)
t.add("numpy", ops.TO_NUMPY, "x", OTHER, lacks=BFLOAT16)
t.add("where", ops.SELECT, "xcy")
t.add("new_zeros new_empty new", ops.FILLED, "x", FIRST, constant=0)
t.add("new_ones", ops.FILLED, "x", FIRST, constant=1)
t.add("new_full", ops.FILLED, "x_v", FIRST)
t.add("new_tensor", ops.FILLED, "xv", FIRST)
_IN_PLACE = (
    "add sub mul div pow neg abs square sqrt rsqrt exp log sigmoid tanh floor relu clamp clip "
    "clamp_min clamp_max triu tril masked_fill index_fill scatter scatter_add index_add "
    "index_copy masked_scatter index_put squeeze unsqueeze nan_to_num ge gt le lt cumsum "
    "addcmul addcdiv lerp round scatter_reduce erfinv"
)
for name in _IN_PLACE.split():
    base = METHODS[name]
    mixing = REFUSES if base.op == ops.WRITE else base.mixing
    t.add(name + "_", base.op, base.slots, FIRST, mixing, in_place=True)
t.add("fill_", ops.FILLED, "xv", FIRST, in_place=True)
t.add("zero_", ops.FILLED, "x", FIRST, constant=0, in_place=True)
t.add("fill_diagonal_", ops.FILL, "xv", FIRST, in_place=True)
t.add("copy_", ops.WRITE, "xy", FIRST, in_place=True)
t.add("uniform_ normal_ bernoulli_ exponential_", ops.RANDOM, "x", FIRST, in_place=True)

t = FUNCTIONAL
t.add("relu gelu silu elu selu mish leaky_relu softplus glu logsigmoid hardswish", ops.ELEMENTWISE)
t.add("tanh hardtanh relu6 hardsigmoid", ops.BOUNDED)
t.add("sigmoid", ops.SIGMOID)
t.add("softmax", ops.SOFTMAX, "xa")
t.add("log_softmax", ops.LOG_SOFTMAX, "xa")
t.add("cross_entropy", ops.LOG_SOFTMAX, "x")
t.add("dropout dropout2d unfold pixel_shuffle pixel_unshuffle", ops.MOVE)
t.add("pad", ops.FILL, "x__v", FIRST)
t.add("one_hot", ops.INDICATOR, "_", INTEGER)
t.add("embedding", ops.EMBED, "iy")
t.add(
    "linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    ops.DENSE,
    "xy",
    SAME,
    REFUSES,
)
t.add("layer_norm group_norm", ops.NORM, "x_y", FIRST, WIDE_INPUT)
t.add("rms_norm", ops.NORM, "x", FIRST)
t.add("batch_norm", ops.BATCH_NORM, "xy", FIRST, WIDE_INPUT)
t.add("fold gumbel_softmax", ops.ELEMENTWISE)
t.add("normalize", ops.NORMALIZE, "x__e", constant=1e-12)
t.add("cosine_similarity", ops.NORMALIZE, "xy_e", constant=1e-8)
t.add("scaled_dot_product_attention", ops.ATTENTION, "xyzc", SAME, REFUSES)
t.add("interpolate", ops.RESAMPLE, "x|o")
t.add("avg_pool1d avg_pool2d max_pool1d max_pool2d adaptive_avg_pool2d", ops.RESAMPLE)
t.add("adaptive_avg_pool1d adaptive_avg_pool3d adaptive_max_pool2d max_pool3d", ops.RESAMPLE)
t.add("avg_pool3d", ops.RESAMPLE, lacks=BOTH)
t.add("grid_sample", ops.RESAMPLE, "xy", SAME, REFUSES)
t.add("binary_cross_entropy", ops.BCE, "x")
t.add("mse_loss l1_loss binary_cross_entropy_with_logits kl_div", ops.LOSS, "x", OTHER)
t.add("smooth_l1_loss huber_loss nll_loss", ops.LOSS, "x", OTHER)

t = LAYERS
t.add(
    "Linear LazyLinear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d",
    ops.DENSE,
    "x",
    HALF_TYPE,
    REFUSES,
)
t.add("Bilinear GRUCell RNNCell GRU RNN", ops.DENSE, "xy", HALF_TYPE, REFUSES)
t.add("LSTMCell LSTM", ops.DENSE, "xs", HALF_TYPE, REFUSES)
t.add("MultiheadAttention", ops.ATTENTION, "xyz|c", HALF_TYPE, REFUSES)
t.add("TransformerEncoderLayer TransformerEncoder", ops.ATTENTION, "xc", HALF_TYPE, REFUSES)
t.add("LayerNorm GroupNorm", ops.NORM, "x", HALF_TYPE, REFUSES)
t.add("RMSNorm", ops.NORM)
t.add("BatchNorm1d BatchNorm2d BatchNorm3d", ops.BATCH_NORM, "x", HALF_TYPE, REFUSES)
t.add("Embedding", ops.EMBED, "i", HALF_TYPE)
t.add("Dropout Dropout2d Identity Flatten PixelShuffle PixelUnshuffle Unfold", ops.MOVE)
t.add("ZeroPad2d ReflectionPad1d ReflectionPad2d ReplicationPad1d ReplicationPad2d", ops.MOVE)
t.add("ReLU GELU SiLU ELU LeakyReLU Mish Softplus GLU Hardswish", ops.ELEMENTWISE)
t.add("Tanh ReLU6 Hardtanh Hardsigmoid", ops.BOUNDED)
t.add("Sigmoid", ops.SIGMOID)
t.add("Softmax", ops.SOFTMAX)
t.add("LogSoftmax CrossEntropyLoss", ops.LOG_SOFTMAX)
t.add("AvgPool1d AvgPool2d MaxPool1d MaxPool2d AdaptiveAvgPool2d Upsample", ops.RESAMPLE)
t.add("AdaptiveAvgPool1d AdaptiveAvgPool3d AdaptiveMaxPool2d MaxPool3d", ops.RESAMPLE)
t.add("AvgPool3d", ops.RESAMPLE, lacks=BOTH)
t.add("CosineSimilarity", ops.NORMALIZE, "xy", constant=1e-8)
t.add("BCELoss", ops.BCE)
t.add("BCEWithLogitsLoss MSELoss L1Loss SmoothL1Loss", ops.LOSS, "x", OTHER)
t.return_several("GRU RNN LSTM LSTMCell MultiheadAttention")
