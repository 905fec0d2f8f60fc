"""`keras.ops`, the Keras 2 backend functions, and the layers of both versions."""

from dtype_lint.frameworks import array_api, tensorflow_api
from dtype_lint.frameworks.api import Mixing, Quirk, Returns, Table, surveyed
from dtype_lint.frameworks.arrays import KERAS, TF
from dtype_lint.frameworks.library import Builtin, Library
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import (
    AXIS,
    BINARY,
    CONDITION,
    DTYPE,
    EPSILON,
    HIGH,
    INDEX,
    INPUT,
    LOW,
    NUMBER,
    OTHER,
    REDUCTION,
    TENSORS,
    THIRD,
    _,
)
from dtype_lint.frameworks.training import Act

FUNCTIONS = t = Table(KERAS, "keras.ops.")
array_api.add_functions(t)
array_api.add_activations(t)
t.add("cast", Op.CAST, args=(INPUT, DTYPE))
t.add("saturate_cast", Op.CLAMP, args=(INPUT, DTYPE))
t.add("convert_to_tensor", Op.CONVERT, args=(INPUT, DTYPE), returns=Returns.DATA)
t.add("shape ndim", Op.CALL, args=(), returns=Returns.PYTHON)
t.add("stop_gradient slice", Op.MOVE)
t.add("unstack", Op.MOVE, several=True)
t.add("one_hot", Op.INDICATOR, args=(INDEX, _, _, DTYPE), returns=Returns.DEFAULT)
t.add("slice_update", Op.WRITE, args=(INPUT, _, OTHER), mixing=Mixing.REFUSES)
t.add("scatter_update", Op.WRITE, args=(INPUT, INDEX, OTHER), mixing=Mixing.REFUSES)
t.add("dot_product_attention", Op.ATTENTION, args=(INPUT, OTHER, THIRD, CONDITION))
t.add("erf", Op.BOUNDED, returns=Returns.FLOAT)
t.add("rsqrt", Op.RSQRT, returns=Returns.FLOAT)
t.add("top_k", Op.RANK, returns=Returns.PAIR)
t.add("norm", Op.LENGTH, args=(INPUT, _, AXIS), returns=Returns.FLOAT)
t.add("moments", Op.VARIANCE, args=REDUCTION, several=True)
# The floor under the sum of squares is the square of its epsilon, 1e-7.
t.add(
    "normalize",
    Op.NORMALIZE,
    args=(INPUT, _, _, EPSILON),
    constant=1e-14,
    quirks=(Quirk.SQUARES_EPSILON,),
)
t.add("logsumexp", Op.LOG_SOFTMAX, args=REDUCTION)
t.add("conv depthwise_conv", Op.DENSE, args=BINARY, mixing=Mixing.REFUSES)

RANDOM = t = Table(KERAS, "keras.random.")
t.add("normal uniform truncated_normal", Op.RANDOM, args=(_, _, _, DTYPE), returns=Returns.DEFAULT)

ACTIVATIONS = Table(KERAS, "keras.activations.")
array_api.add_activations(ACTIVATIONS)

BACKEND = t = Table(TF, "keras.backend.", Mixing.REFUSES)
t.add("cast", Op.CAST, args=(INPUT, DTYPE))
t.add("constant", Op.CONVERT, args=(INPUT, DTYPE), returns=Returns.DEFAULT)
t.add("cast_to_floatx", Op.CONVERT, returns=Returns.DEFAULT)
t.add("zeros", Op.FILLED, args=(_, DTYPE), returns=Returns.DEFAULT, constant=0)
t.add("ones", Op.FILLED, args=(_, DTYPE), returns=Returns.DEFAULT, constant=1)
t.add("arange", Op.RANGE, args=(NUMBER, NUMBER, NUMBER, DTYPE), returns=Returns.INTEGER)
t.add("random_uniform random_normal", Op.RANDOM, args=(_, _, _, DTYPE), returns=Returns.DEFAULT)
t.add("random_bernoulli", Op.RANDOM, args=(_, _, DTYPE), returns=Returns.DEFAULT)
t.add("reshape expand_dims squeeze permute_dimensions tile", Op.MOVE)
t.add("concatenate stack", Op.CONCAT, args=(TENSORS,))
t.add("sum", Op.SUM, args=REDUCTION)
t.add("mean", Op.MEAN, args=REDUCTION)
t.add("max", Op.REDUCE_MAX, args=REDUCTION)
t.add("abs", Op.ABS)
t.add("square", Op.SQUARE)
t.add("sqrt", Op.SQRT, returns=Returns.FLOAT)
t.add("exp", Op.EXP, returns=Returns.FLOAT)
t.add("log", Op.LOG, returns=Returns.FLOAT)
t.add("clip", Op.CLAMP, args=(INPUT, LOW, HIGH))
t.add("softmax", Op.SOFTMAX, args=REDUCTION)
t.add("bias_add", Op.ADD, args=BINARY)
t.add("dot", Op.MATMUL, args=BINARY, quirks=(Quirk.MIXES_BFLOAT16,))
t.add("batch_dot", Op.MATMUL, args=BINARY)

# Every Keras layer casts its floating inputs to its compute dtype.
LAYERS = t = Table(KERAS, "keras.layers.")
t.add(
    "Dense EinsumDense Conv1D Conv2D Conv3D Conv1DTranspose Conv2DTranspose DepthwiseConv2D "
    "SeparableConv1D SeparableConv2D LSTM GRU SimpleRNN",
    Op.DENSE,
    returns=Returns.HALF,
)
t.add(
    "MultiHeadAttention Attention", Op.ATTENTION, args=(INPUT, OTHER, THIRD), returns=Returns.HALF
)
t.add("LayerNormalization GroupNormalization RMSNormalization", Op.NORM, returns=Returns.HALF)
t.add("BatchNormalization", Op.BATCH_NORM, returns=Returns.HALF)
t.add("Embedding", Op.EMBED, args=(INDEX,), returns=Returns.HALF)
t.add("Add", Op.ADD, args=(TENSORS,), returns=Returns.HALF)
t.add("Multiply", Op.MULTIPLY, args=(TENSORS,), returns=Returns.HALF)
t.add("Concatenate", Op.CONCAT, args=(TENSORS,), returns=Returns.HALF)
t.add("Dropout", Op.MOVE, returns=Returns.HALF, quirks=(Quirk.DROPS_AT_RANDOM,))
t.add("Reshape Permute Flatten ZeroPadding1D ZeroPadding2D", Op.MOVE, returns=Returns.HALF)
t.add("Activation LeakyReLU ELU Rescaling", Op.ELEMENTWISE, returns=Returns.HALF)
t.add("ReLU", Op.ELEMENTWISE, returns=Returns.HALF, quirks=(Quirk.NEVER_NEGATIVE,))
t.add("Softmax", Op.SOFTMAX, returns=Returns.HALF)
t.add(
    "MaxPooling1D MaxPooling2D AveragePooling1D AveragePooling2D GlobalAveragePooling1D "
    "GlobalAveragePooling2D GlobalMaxPooling1D GlobalMaxPooling2D UpSampling2D MaxPool1D "
    "MaxPool2D AvgPool2D GlobalAveragePooling3D",
    Op.RESAMPLE,
    returns=Returns.HALF,
)

LAYER_FUNCTIONS = t = Table(KERAS, "keras.layers.")
t.add("add", Op.ADD, args=(TENSORS,), returns=Returns.HALF)
t.add("multiply", Op.MULTIPLY, args=(TENSORS,), returns=Returns.HALF)
t.add("concatenate", Op.CONCAT, args=(TENSORS,), returns=Returns.HALF)

LIBRARY = Library(
    KERAS,
    packages={"keras": KERAS, "keras_core": KERAS, "tf_keras": TF},
    functions=(surveyed(KERAS), FUNCTIONS, RANDOM, ACTIVATIONS, BACKEND, LAYER_FUNCTIONS),
    layers=(LAYERS,),
    methods=tensorflow_api.METHODS,
    builtins={
        Builtin.SEQUENTIAL: "keras.Sequential keras.models.Sequential",
        Builtin.FUNCTIONAL_MODEL: "keras.Model keras.models.Model",
        Builtin.SYMBOLIC_INPUT: "keras.Input keras.layers.Input",
        Builtin.COND: "keras.ops.cond",
        Builtin.SPREAD_WHILE_LOOP: "keras.ops.while_loop",
        Builtin.AS_DTYPE: "keras.backend.standardize_dtype",
        Builtin.DTYPE_OF: "keras.backend.dtype keras.ops.dtype",
        Builtin.PROMOTE_TYPES: "keras.backend.result_type",
        Builtin.FLOAT32: "keras.backend.floatx keras.config.floatx",
        Builtin.POLICY: "keras.mixed_precision.global_policy keras.config.dtype_policy",
        Builtin.SHAPE: "keras.backend.int_shape",
    },
    training_functions={
        Act.MAKE_SCALING_OPTIMIZER: "keras.mixed_precision.LossScaleOptimizer "
        "keras.optimizers.LossScaleOptimizer",
        Act.SET_POLICY: "keras.mixed_precision.set_global_policy keras.config.set_dtype_policy "
        "keras.backend.set_floatx keras.config.set_floatx",
    },
    training_methods={
        Act.SCALE: "get_scaled_loss",
        Act.SCALE_FOR_OPTIMIZER: "scale_loss",
        Act.UNSCALE: "get_unscaled_gradients",
        Act.APPLY_GRADIENTS: "apply_gradients apply",
        Act.FIT: "fit",
    },
    layer_bases=(
        "keras.layers.", "keras.Layer", "keras.Model", "keras.models.", "keras.engine.base_layer.",
    ),
    other_bases=("keras.losses.", "keras.Loss"),
    synonyms={
        **dict.fromkeys(
            ("tensorflow.python.keras", "tensorflow.keras", "tf_keras", "keras_core", "keras.src"),
            "keras",
        ),
        "keras.ops.nn": "keras.ops",
        "keras.ops.numpy": "keras.ops",
        "keras.layers.experimental": "keras.layers",
    },
    keras_versions={"tf_keras": 2, "keras": 3, "keras_core": 3},
)  # fmt: skip
