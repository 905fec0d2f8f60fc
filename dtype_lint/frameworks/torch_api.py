"""PyTorch, as it behaves after `model.half()`."""

from dtype_lint.frameworks.api import Autocast, Mixing, Quirk, Returns, Table, surveyed
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.library import Builtin, Library
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import (
    AXIS,
    BINARY,
    CONDITION,
    DTYPE,
    EPSILON,
    FILL,
    HIGH,
    INDEX,
    INPUT,
    LOW,
    NUMBER,
    OPTION,
    OTHER,
    REDUCTION,
    TENSORS,
    THIRD,
    _,
)
from dtype_lint.frameworks.torch_layers import LAYERS
from dtype_lint.frameworks.training import Act
from dtype_lint.model.halves import BFLOAT16, BOTH

FUNCTIONS = Table(TORCH, "torch.")
FUNCTIONAL = Table(TORCH, "torch.nn.functional.")
METHODS = surveyed(TORCH, "torch methods")

for t in (FUNCTIONS, METHODS):
    t.add(
        "reshape transpose permute unsqueeze flatten unflatten t flip roll tile "
        "repeat_interleave narrow select movedim moveaxis swapaxes broadcast_to diagonal diag "
        "diag_embed index_select masked_select as_strided ravel",
        Op.MOVE,
    )
    t.add("squeeze clone detach", Op.MOVE, quirks=(Quirk.KEEPS_RANK,))
    t.add("split chunk unbind tensor_split split_with_sizes", Op.MOVE, several=True)
    t.add("gather take_along_dim", Op.MOVE, quirks=(Quirk.GATHERS,))
    t.add("triu tril", Op.TRIANGLE)
    t.add("add", Op.ADD, args=BINARY)
    t.add("sub subtract", Op.SUBTRACT, args=BINARY)
    t.add("mul multiply", Op.MULTIPLY, args=BINARY)
    t.add("div divide true_divide", Op.DIVIDE, args=BINARY, returns=Returns.FLOAT)
    t.add("floor_divide remainder fmod", Op.ROUND, args=BINARY)
    t.add("pow", Op.POWER, args=BINARY)
    t.add("addcmul addcdiv", Op.ELEMENTWISE, args=(INPUT, OTHER, THIRD))
    t.add("neg", Op.NEGATE)
    t.add("abs absolute", Op.ABS)
    t.add("square", Op.SQUARE)
    t.add("sqrt", Op.SQRT, returns=Returns.FLOAT)
    t.add("rsqrt", Op.RSQRT, returns=Returns.FLOAT)
    t.add("reciprocal", Op.RECIPROCAL, returns=Returns.FLOAT)
    t.add("exp expm1", Op.EXP, returns=Returns.FLOAT)
    t.add("log log2 log10", Op.LOG, returns=Returns.FLOAT)
    t.add("log1p", Op.LOG, returns=Returns.FLOAT, quirks=(Quirk.INFINITE_AT_ONE,))
    t.add("sin cos", Op.TRIG, returns=Returns.FLOAT)
    t.add("sigmoid", Op.SIGMOID, returns=Returns.FLOAT)
    t.add("tanh erf", Op.BOUNDED, returns=Returns.FLOAT, autocast=Autocast.IGNORES)
    t.add("atan acos asin", Op.BOUNDED, returns=Returns.FLOAT)
    t.add("floor ceil round trunc sign", Op.ROUND)
    t.add("relu", Op.ELEMENTWISE, autocast=Autocast.IGNORES, quirks=(Quirk.NEVER_NEGATIVE,))
    t.add("tan sinh cosh erfinv deg2rad rad2deg", Op.ELEMENTWISE, returns=Returns.FLOAT)
    t.add("atan2 xlogy copysign", Op.ELEMENTWISE, args=BINARY, returns=Returns.FLOAT)
    t.add("logaddexp", Op.ELEMENTWISE, args=BINARY)
    t.add("cross", Op.ELEMENTWISE, args=BINARY, mixing=Mixing.REFUSES)
    t.add(
        "atanh logit",
        Op.LOG,
        returns=Returns.FLOAT,
        autocast=Autocast.IGNORES,
        quirks=(Quirk.INFINITE_AT_ONE,),
    )
    t.add("maximum", Op.MAXIMUM, args=BINARY)
    t.add("minimum", Op.MINIMUM, args=BINARY)
    t.add("clamp clip clamp_min", Op.CLAMP, args=(INPUT, LOW, HIGH))
    t.add("clamp_max", Op.CLAMP, args=(INPUT, HIGH))
    t.add("eq ne lt le gt ge", Op.COMPARE, args=BINARY, returns=Returns.BOOLEAN)
    t.add(
        "not_equal less less_equal greater greater_equal",
        Op.COMPARE,
        args=BINARY,
        returns=Returns.BOOLEAN,
    )
    t.add("isclose", Op.COMPARE, args=BINARY, returns=Returns.BOOLEAN, mixing=Mixing.REFUSES)
    t.add("logical_and logical_or logical_xor", Op.LOGICAL, args=BINARY, returns=Returns.BOOLEAN)
    t.add("logical_not any all", Op.LOGICAL, returns=Returns.BOOLEAN)
    t.add("isnan isinf isfinite isneginf isposinf", Op.NAN_CHECK, returns=Returns.BOOLEAN)
    t.add("nan_to_num", Op.NAN_CHECK)
    t.add("sum", Op.SUM, args=REDUCTION)
    t.add("mean", Op.MEAN, args=REDUCTION)
    t.add("cumsum", Op.CUMSUM, args=REDUCTION)
    t.add("cumprod", Op.ELEMENTWISE, args=REDUCTION, quirks=(Quirk.RUNNING_PRODUCT,))
    t.add("amax", Op.REDUCE_MAX, args=REDUCTION)
    t.add("amin", Op.REDUCE_MIN, args=REDUCTION)
    t.add("max", Op.REDUCE_MAX, args=REDUCTION, returns=Returns.PAIR)
    t.add("min", Op.REDUCE_MIN, args=REDUCTION, returns=Returns.PAIR)
    t.add("topk sort kthvalue cummax cummin", Op.RANK, returns=Returns.PAIR)
    t.add("argmax argmin argsort multinomial nonzero", Op.RANK, returns=Returns.INTEGER)
    t.add("var", Op.VARIANCE, args=REDUCTION)
    t.add("std", Op.ELEMENTWISE, args=REDUCTION, quirks=(Quirk.DEVIATION,))
    t.add("norm", Op.LENGTH, args=(INPUT, _, AXIS))
    t.add("softmax", Op.SOFTMAX, args=(INPUT, AXIS, DTYPE))
    t.add("log_softmax", Op.LOG_SOFTMAX, args=(INPUT, AXIS, DTYPE), quirks=(Quirk.NEVER_POSITIVE,))
    t.add("logsumexp", Op.LOG_SOFTMAX, args=REDUCTION)
    t.add(
        "matmul mm bmm mv", Op.MATMUL, args=BINARY, mixing=Mixing.REFUSES, autocast=Autocast.NARROWS
    )
    t.add("dot", Op.MATMUL, args=BINARY, mixing=Mixing.REFUSES)
    t.add(
        "baddbmm addmm",
        Op.MATMUL,
        args=(INPUT, OTHER, THIRD),
        mixing=Mixing.REFUSES,
        autocast=Autocast.NARROWS,
    )
    t.add("outer", Op.OUTER, args=BINARY)
    t.add("lerp", Op.ELEMENTWISE, args=BINARY, mixing=Mixing.REFUSES)
    t.add("masked_fill", Op.FILL, args=(INPUT, CONDITION, FILL), returns=Returns.FIRST)
    t.add("index_fill", Op.FILL, args=(INPUT, _, INDEX, FILL), returns=Returns.FIRST)
    t.add(
        "scatter scatter_add scatter_reduce index_add index_copy index_reduce",
        Op.WRITE,
        args=(INPUT, _, INDEX, OTHER),
        returns=Returns.FIRST,
        mixing=Mixing.REFUSES,
    )
    t.add(
        "masked_scatter",
        Op.WRITE,
        args=(INPUT, CONDITION, OTHER),
        returns=Returns.FIRST,
        mixing=Mixing.REFUSES,
    )
    t.add(
        "index_put",
        Op.WRITE,
        args=(INPUT, INDEX, OTHER),
        returns=Returns.FIRST,
        mixing=Mixing.REFUSES,
    )
    t.add("inverse det logdet pinverse", Op.LINALG, lacks=BOTH)
    t.add("slogdet svd", Op.LINALG, lacks=BOTH, several=True)
    t.add("quantile", Op.LINALG, lacks=BOTH)
    t.add("stft", Op.FFT, returns=Returns.OTHER, lacks=BOTH, by_keyword=(OTHER,))

t = FUNCTIONS
t.add("zeros empty", Op.FILLED, args=(_,), returns=Returns.DEFAULT, constant=0)
t.add("ones", Op.FILLED, args=(_,), returns=Returns.DEFAULT, constant=1)
t.add("full", Op.FILLED, args=(_, FILL), returns=Returns.DATA)
t.add("scalar_tensor", Op.FILLED, args=(FILL,), returns=Returns.DEFAULT)
t.add("hann_window hamming_window", Op.FILLED, args=(_,), returns=Returns.DEFAULT)
t.add("eye", Op.INDICATOR, args=(_,), returns=Returns.DEFAULT, quirks=(Quirk.DIAGONAL,))
t.add("rand", Op.RANDOM, args=(_,), returns=Returns.DEFAULT, quirks=(Quirk.UNIFORM,))
t.add("randn", Op.RANDOM, args=(_,), returns=Returns.DEFAULT)
t.add("normal", Op.RANDOM, args=BINARY, returns=Returns.FIRST, autocast=Autocast.VARIES)
t.add("randint randperm", Op.RANDOM, args=(_,), returns=Returns.INTEGER)
t.add(
    "zeros_like empty_like",
    Op.FILLED,
    returns=Returns.FIRST,
    constant=0,
    quirks=(Quirk.TAKES_SHAPE,),
)
t.add("ones_like", Op.FILLED, returns=Returns.FIRST, constant=1, quirks=(Quirk.TAKES_SHAPE,))
t.add(
    "full_like", Op.FILLED, args=(INPUT, FILL), returns=Returns.FIRST, quirks=(Quirk.TAKES_SHAPE,)
)
t.add("rand_like", Op.RANDOM, returns=Returns.FIRST, quirks=(Quirk.UNIFORM, Quirk.TAKES_SHAPE))
t.add("randn_like", Op.RANDOM, returns=Returns.FIRST, quirks=(Quirk.TAKES_SHAPE,))
t.add("bernoulli", Op.RANDOM, returns=Returns.FIRST)
t.add("arange", Op.RANGE, args=(NUMBER, NUMBER, NUMBER), returns=Returns.DATA)
t.add(
    "linspace",
    Op.RANGE,
    args=(NUMBER, NUMBER),
    returns=Returns.DEFAULT,
    quirks=(Quirk.SPANS_AN_INTERVAL,),
)
t.add("tensor as_tensor", Op.CONVERT, returns=Returns.DATA)
t.add("from_numpy", Op.CONVERT, returns=Returns.DATA, quirks=(Quirk.TAKES_ANYTHING,))
t.add("Tensor FloatTensor", Op.CONVERT, returns=Returns.FLOAT32)
t.add("LongTensor IntTensor", Op.CONVERT, returns=Returns.INTEGER)
t.add("BoolTensor", Op.CONVERT, returns=Returns.BOOLEAN)
t.add("searchsorted bucketize", Op.RANK, returns=Returns.INTEGER)
t.add("atleast_1d atleast_2d atleast_3d fft.fftshift fft.ifftshift", Op.MOVE)
t.add(
    "special.logit",
    Op.LOG,
    returns=Returns.FLOAT,
    autocast=Autocast.IGNORES,
    quirks=(Quirk.INFINITE_AT_ONE,),
)
t.add("special.expit", Op.SIGMOID, returns=Returns.FLOAT)
t.add("cosine_similarity", Op.NORMALIZE, args=(INPUT, OTHER, _, EPSILON), constant=1e-8)
t.add("linalg.cross", Op.ELEMENTWISE, args=BINARY, mixing=Mixing.REFUSES)
t.add("cat concat concatenate stack hstack vstack", Op.CONCAT, args=(TENSORS,))
t.add("meshgrid", Op.MOVE, args=(TENSORS,), repeats=True, several=True)
t.add("cartesian_prod", Op.MOVE, args=(TENSORS,), repeats=True)
t.add("where", Op.SELECT, args=(CONDITION, INPUT, OTHER))
t.add(
    "einsum",
    Op.MATMUL,
    args=(OPTION, TENSORS),
    repeats=True,
    mixing=Mixing.REFUSES,
    autocast=Autocast.NARROWS,
)
t.add("tensordot", Op.MATMUL, args=BINARY, mixing=Mixing.REFUSES)
t.add("linalg.norm linalg.vector_norm", Op.LENGTH, args=(INPUT, _, AXIS))
t.add(
    "linalg.inv linalg.det linalg.eigvalsh linalg.svdvals linalg.cholesky linalg.pinv",
    Op.LINALG,
    lacks=BOTH,
)
t.add(
    "linalg.slogdet linalg.eigh linalg.eig linalg.qr linalg.svd linalg.lu_factor",
    Op.LINALG,
    lacks=BOTH,
    several=True,
)
t.add("linalg.solve linalg.solve_triangular", Op.LINALG, args=BINARY, lacks=BOTH)
t.add("linalg.lstsq", Op.LINALG, args=BINARY, lacks=BOTH, several=True)
t.add("nn.init.orthogonal_", Op.LINALG, lacks=BOTH, in_place=True)
t.add("cdist", Op.LINALG, args=BINARY, lacks=BOTH, quirks=(Quirk.NEVER_NEGATIVE,))
t.add(
    "fft.fft fft.fft2 fft.fftn fft.rfft fft.rfft2 fft.rfftn",
    Op.FFT,
    returns=Returns.OTHER,
    lacks=BOTH,
)
t.add(
    "fft.ifft fft.ifft2 fft.ifftn",
    Op.FFT,
    returns=Returns.OTHER,
    lacks=BOTH,
    quirks=(Quirk.INVERSE_FFT,),
)
t.add("fft.irfft fft.irfft2 fft.irfftn real imag view_as_real", Op.COMPLEX_PART)
t.add("polar", Op.FFT, args=BINARY, returns=Returns.OTHER, lacks=BOTH)
t.add("view_as_complex", Op.FFT, returns=Returns.OTHER, lacks=BFLOAT16)
t.add("complex", Op.FFT, args=BINARY, returns=Returns.OTHER, mixing=Mixing.REFUSES, lacks=BFLOAT16)

t = METHODS
t.add(
    "view view_as reshape_as expand expand_as repeat unfold requires_grad_ pin_memory detach_",
    Op.MOVE,
)
t.add("contiguous cpu cuda", Op.MOVE, quirks=(Quirk.KEEPS_RANK,))
t.add("to type type_as", Op.CAST, args=(INPUT, DTYPE), repeats=True)
t.add("float", Op.CAST, returns=Returns.FLOAT32)
t.add("double", Op.CAST, returns=Returns.OTHER)
t.add("half bfloat16", Op.CAST, returns=Returns.HALF)
t.add("long int short byte", Op.CAST, returns=Returns.INTEGER)
t.add("bool", Op.CAST, returns=Returns.BOOLEAN)
t.add(
    "size dim numel item tolist stride is_contiguous is_floating_point",
    Op.CALL,
    args=(),
    returns=Returns.PYTHON,
)
t.add("ndimension nelement element_size", Op.CALL, args=(), returns=Returns.PYTHON)
t.add("numpy", Op.TO_NUMPY, returns=Returns.OTHER, lacks=BFLOAT16)
t.add("where", Op.SELECT, args=(INPUT, CONDITION, OTHER))
t.add("new_zeros new_empty new", Op.FILLED, returns=Returns.FIRST, constant=0)
t.add("new_ones", Op.FILLED, returns=Returns.FIRST, constant=1)
t.add("new_full", Op.FILLED, args=(INPUT, _, FILL), returns=Returns.FIRST)
t.add("new_tensor", Op.FILLED, args=(INPUT, FILL), returns=Returns.FIRST)
_IN_PLACE = (
    "add sub mul div pow neg abs square sqrt rsqrt exp log sigmoid tanh floor relu clamp clip "
    "clamp_min clamp_max triu tril masked_fill index_fill scatter scatter_add index_add "
    "index_copy masked_scatter index_put squeeze unsqueeze nan_to_num ge gt le lt cumsum "
    "addcmul addcdiv lerp round scatter_reduce index_reduce erfinv"
)
for name in _IN_PLACE.split():
    base = METHODS[name]
    t.add(
        name + "_", base.op, args=base.args, returns=Returns.FIRST, in_place=True,
        mixing=Mixing.REFUSES if base.op is Op.WRITE else base.mixing,
    )  # fmt: skip
t.add("fill_", Op.FILLED, args=(INPUT, FILL), returns=Returns.FIRST, in_place=True)
t.add("zero_", Op.FILLED, returns=Returns.FIRST, constant=0, in_place=True)
t.add("fill_diagonal_", Op.FILL, args=(INPUT, FILL), returns=Returns.FIRST, in_place=True)
t.add("copy_", Op.WRITE, args=BINARY, returns=Returns.FIRST, in_place=True)
t.add("uniform_", Op.RANDOM, returns=Returns.FIRST, in_place=True, quirks=(Quirk.UNIFORM,))
t.add("normal_ bernoulli_ exponential_", Op.RANDOM, returns=Returns.FIRST, in_place=True)

t = FUNCTIONAL
t.add("relu", Op.ELEMENTWISE, autocast=Autocast.IGNORES, quirks=(Quirk.NEVER_NEGATIVE,))
t.add("gelu silu", Op.ELEMENTWISE, autocast=Autocast.IGNORES)
t.add("elu selu mish leaky_relu glu hardswish", Op.ELEMENTWISE)
t.add("softplus", Op.ELEMENTWISE, quirks=(Quirk.NEVER_NEGATIVE,))
t.add("logsigmoid", Op.ELEMENTWISE, quirks=(Quirk.NEVER_POSITIVE,))
t.add("tanh", Op.BOUNDED, autocast=Autocast.IGNORES)
t.add("hardtanh relu6 hardsigmoid", Op.BOUNDED)
t.add("sigmoid", Op.SIGMOID)
t.add("softmax", Op.SOFTMAX, args=REDUCTION)
t.add("log_softmax", Op.LOG_SOFTMAX, args=REDUCTION, quirks=(Quirk.NEVER_POSITIVE,))
t.add("cross_entropy", Op.LOG_SOFTMAX, autocast=Autocast.VARIES, quirks=(Quirk.CLASS_LOSS,))
t.add("dropout dropout2d", Op.MOVE, quirks=(Quirk.DROPS_AT_RANDOM,))
t.add("unfold pixel_shuffle pixel_unshuffle", Op.MOVE)
t.add("pad", Op.FILL, args=(INPUT, _, _, FILL), returns=Returns.FIRST)
t.add("one_hot", Op.INDICATOR, args=(_,), returns=Returns.INTEGER)
t.add("embedding", Op.EMBED, args=(INDEX, OTHER))
t.add(
    "conv_transpose1d conv_transpose2d conv_transpose3d",
    Op.DENSE,
    args=BINARY,
    mixing=Mixing.REFUSES,
    autocast=Autocast.NARROWS,
)
t.add(
    "linear conv1d conv2d conv3d",
    Op.DENSE,
    args=(INPUT, OTHER, THIRD),
    mixing=Mixing.REFUSES,
    autocast=Autocast.NARROWS,
)
t.add(
    "layer_norm group_norm",
    Op.NORM,
    args=(INPUT, _, OTHER),
    returns=Returns.FIRST,
    mixing=Mixing.WIDE_INPUT,
)
t.add("rms_norm", Op.NORM, returns=Returns.FIRST)
t.add("batch_norm", Op.BATCH_NORM, args=BINARY, returns=Returns.FIRST, mixing=Mixing.WIDE_INPUT)
t.add("fold gumbel_softmax", Op.ELEMENTWISE)
t.add("normalize", Op.NORMALIZE, args=(INPUT, _, _, EPSILON), constant=1e-12)
t.add("cosine_similarity", Op.NORMALIZE, args=(INPUT, OTHER, _, EPSILON), constant=1e-8)
t.add(
    "scaled_dot_product_attention",
    Op.ATTENTION,
    args=(INPUT, OTHER, THIRD, CONDITION),
    mixing=Mixing.REFUSES,
    autocast=Autocast.NARROWS,
)
t.add("interpolate", Op.RESAMPLE, by_keyword=(OPTION,))
t.add("avg_pool1d avg_pool2d max_pool1d max_pool2d adaptive_avg_pool2d", Op.RESAMPLE)
t.add("adaptive_avg_pool1d adaptive_avg_pool3d adaptive_max_pool2d max_pool3d", Op.RESAMPLE)
t.add("avg_pool3d", Op.RESAMPLE, lacks=BOTH)
t.add("grid_sample", Op.RESAMPLE, args=BINARY, mixing=Mixing.REFUSES)
t.add("ctc_loss", Op.LINALG, lacks=BOTH)
t.add("binary_cross_entropy", Op.BCE)
t.add("mse_loss l1_loss binary_cross_entropy_with_logits kl_div", Op.LOSS, returns=Returns.OTHER)
t.add("smooth_l1_loss huber_loss nll_loss", Op.LOSS, returns=Returns.OTHER)

_OPTIMIZERS = "SGD Adam AdamW Adamax NAdam RAdam RMSprop Adagrad Adadelta"

LIBRARY = Library(
    TORCH,
    packages={"torch": TORCH},
    nicknames=("nn",),
    functions=(surveyed(TORCH), FUNCTIONS, FUNCTIONAL),
    layers=(LAYERS,),
    methods=METHODS,
    builtins={
        Builtin.WRAPPER: "torch.compile torch.jit.script torch.vmap torch.nn.utils.weight_norm "
        "torch.nn.utils.spectral_norm torch.nn.DataParallel "
        "torch.nn.parallel.DistributedDataParallel",
        Builtin.CALLS_FIRST: "torch.utils.checkpoint.checkpoint",
        Builtin.COLLECTION: "torch.nn.ModuleList torch.nn.ModuleDict torch.nn.ParameterList",
        Builtin.SEQUENTIAL: "torch.nn.Sequential",
        Builtin.CAST_PARAMETER: "torch.nn.Parameter torch.nn.Buffer",
        Builtin.FINFO: "torch.finfo",
        Builtin.PROMOTE_TYPES: "torch.promote_types",
        Builtin.MODEL_DTYPE: "torch.get_autocast_dtype torch.get_autocast_gpu_dtype",
        Builtin.SOME_DTYPE: "torch.get_default_dtype",
        Builtin.SET_DEFAULT_DTYPE: "torch.set_default_dtype torch.set_default_tensor_type",
        Builtin.AUTOCAST: "torch.autocast torch.amp.autocast torch.amp.autocast_mode.autocast "
        "torch.cuda.amp.autocast torch.cuda.amp.autocast_mode.autocast torch.cpu.amp.autocast "
        "torch.xpu.amp.autocast torch.npu.amp.autocast",
        Builtin.OBJECT: "torch.device torch.is_tensor torch.is_floating_point",
    },
    training_functions={
        Act.MAKE_SCALER: "torch.amp.GradScaler torch.GradScaler torch.cuda.amp.GradScaler "
        "torch.cpu.amp.GradScaler torch.amp.grad_scaler.GradScaler "
        "torch.cuda.amp.grad_scaler.GradScaler",
        Act.MAKE_OPTIMIZER: " ".join(f"torch.optim.{name}" for name in _OPTIMIZERS.split()),
        Act.BACKWARD: "torch.autograd.backward",
        Act.CLIP: "torch.nn.utils.clip_grad_norm_ torch.nn.utils.clip_grad_value_ "
        "torch.nn.utils.clip_grad_norm torch.nn.utils.clip_grad.clip_grad_norm_",
    },
    training_methods={
        Act.SCALE: "scale",
        Act.BACKWARD: "backward",
        Act.UNSCALE: "unscale_",
        Act.READ_SCALE: "get_scale",
        Act.STEP: "step",
        Act.UPDATE_SCALE: "update",
    },
    layer_bases=(
        "torch.nn.",
        "transformers.PreTrainedModel",
        "transformers.modeling_utils.PreTrainedModel",
        "diffusers.ModelMixin",
        "diffusers.models.modeling_utils.ModelMixin",
        "lightning.LightningModule",
        "lightning.pytorch.LightningModule",
        "pytorch_lightning.LightningModule",
    ),
    synonyms={"torch.nn.parameter": "torch.nn"},
)
