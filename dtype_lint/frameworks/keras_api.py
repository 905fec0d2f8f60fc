"""`keras.ops`, the Keras 2 backend functions, and the layers of both versions."""

from dtype_lint.frameworks import array_api, ops
from dtype_lint.frameworks.api import (
    DATA,
    DEFAULT,
    FLOAT,
    HALF_TYPE,
    KERAS,
    PAIR,
    PYTHON,
    REFUSES,
    SAME,
    TF,
    Table,
)

FUNCTIONS = t = Table(KERAS, "keras.ops.")
array_api.add_functions(t)
array_api.add_activations(t)
t.add("cast", ops.CAST, "xd")
t.add("saturate_cast", ops.CLAMP, "xd")
t.add("convert_to_tensor", ops.CONVERT, "xd", DATA)
t.add("shape ndim", ops.CALL, "", PYTHON)
t.add("stop_gradient unstack slice", ops.MOVE)
t.add("one_hot", ops.INDICATOR, "i__d", DEFAULT)
t.add("slice_update", ops.WRITE, "x_y", SAME, REFUSES)
t.add("scatter_update", ops.WRITE, "xiy", SAME, REFUSES)
t.add("dot_product_attention", ops.ATTENTION, "xyzc")
t.add("erf", ops.BOUNDED, "x", FLOAT)
t.add("rsqrt", ops.RSQRT, "x", FLOAT)
t.add("top_k", ops.RANK, "x", PAIR)
t.add("norm", ops.LENGTH, "x_a", FLOAT)
t.add("moments", ops.VARIANCE, "xa")
# The floor under the sum of squares is the square of its epsilon, 1e-7.
t.add("normalize", ops.NORMALIZE, "x__e", constant=1e-14)
t.add("logsumexp", ops.LOG_SOFTMAX, "xa")
t.add("conv depthwise_conv", ops.DENSE, "xy", SAME, REFUSES)
t.return_several("unstack moments")

RANDOM = t = Table(KERAS, "keras.random.")
t.add("normal uniform truncated_normal", ops.RANDOM, "___d", DEFAULT)

ACTIVATIONS = Table(KERAS, "keras.activations.")
array_api.add_activations(ACTIVATIONS)

BACKEND = t = Table(TF, "keras.backend.", REFUSES)
t.add("cast", ops.CAST, "xd")
t.add("constant", ops.CONVERT, "xd", DEFAULT)
t.add("cast_to_floatx", ops.CONVERT, "x", DEFAULT)
t.add("zeros", ops.FILLED, "_d", DEFAULT, constant=0)
t.add("ones", ops.FILLED, "_d", DEFAULT, constant=1)
t.add("random_uniform random_normal", ops.RANDOM, "___d", DEFAULT)
t.add("reshape expand_dims squeeze permute_dimensions tile", ops.MOVE)
t.add("concatenate stack", ops.CONCAT, "s")
t.add("sum", ops.SUM, "xa")
t.add("mean", ops.MEAN, "xa")
t.add("max", ops.REDUCE_MAX, "xa")
t.add("abs", ops.ABS)
t.add("square", ops.SQUARE)
t.add("sqrt", ops.SQRT, "x", FLOAT)
t.add("exp", ops.EXP, "x", FLOAT)
t.add("log", ops.LOG, "x", FLOAT)
t.add("clip", ops.CLAMP, "xlh")
t.add("softmax", ops.SOFTMAX, "xa")
t.add("bias_add", ops.ADD, "xy")
t.add("dot batch_dot", ops.MATMUL, "xy")

# Every Keras layer casts its floating inputs to its compute dtype.
LAYERS = t = Table(KERAS, "keras.layers.")
t.add(
    "Dense EinsumDense Conv1D Conv2D Conv3D Conv1DTranspose Conv2DTranspose DepthwiseConv2D "
    "SeparableConv1D SeparableConv2D LSTM GRU SimpleRNN",
    ops.DENSE,
    "x",
    HALF_TYPE,
)
t.add("MultiHeadAttention Attention", ops.ATTENTION, "xyz", HALF_TYPE)
t.add("LayerNormalization GroupNormalization RMSNormalization", ops.NORM, "x", HALF_TYPE)
t.add("BatchNormalization", ops.BATCH_NORM, "x", HALF_TYPE)
t.add("Embedding", ops.EMBED, "i", HALF_TYPE)
t.add("Add", ops.ADD, "s", HALF_TYPE)
t.add("Multiply", ops.MULTIPLY, "s", HALF_TYPE)
t.add("Concatenate", ops.CONCAT, "s", HALF_TYPE)
t.add("Dropout Reshape Permute Flatten ZeroPadding1D ZeroPadding2D", ops.MOVE, "x", HALF_TYPE)
t.add("Activation ReLU LeakyReLU ELU Rescaling", ops.ELEMENTWISE, "x", HALF_TYPE)
t.add("Softmax", ops.SOFTMAX, "x", HALF_TYPE)
t.add(
    "MaxPooling1D MaxPooling2D AveragePooling1D AveragePooling2D GlobalAveragePooling1D "
    "GlobalAveragePooling2D GlobalMaxPooling1D GlobalMaxPooling2D UpSampling2D MaxPool1D "
    "MaxPool2D AvgPool2D GlobalAveragePooling3D",
    ops.RESAMPLE,
    "x",
    HALF_TYPE,
)

LAYER_FUNCTIONS = t = Table(KERAS, "keras.layers.")
t.add("add", ops.ADD, "s", HALF_TYPE)
t.add("multiply", ops.MULTIPLY, "s", HALF_TYPE)
t.add("concatenate", ops.CONCAT, "s", HALF_TYPE)
