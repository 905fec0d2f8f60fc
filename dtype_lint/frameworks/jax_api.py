"""JAX and Flax. `jax.numpy` promotes silently; `lax` refuses."""

from dtype_lint.frameworks import array_api, ops
from dtype_lint.frameworks.api import (
    BOOLEAN,
    BOTH,
    DATA,
    DEFAULT,
    FIRST,
    FLOAT,
    INTEGER,
    JAX,
    OTHER,
    PAIR,
    PROMOTES,
    PYTHON,
    REFUSES,
    SAME,
    STRICT,
    Table,
)

FUNCTIONS = t = Table(JAX, "jax.numpy.")
array_api.add_functions(t)
t.add("asarray", ops.CONVERT, "xd", DATA)
t.add("astype", ops.CAST, "xd")
t.add("concat", ops.CONCAT, "s")
t.add("pow", ops.POWER, "xy")
t.add("mod", ops.ROUND, "xy")
t.add("arctan2 logaddexp", ops.ELEMENTWISE, "xy", FLOAT)
t.add("atleast_1d atleast_2d atleast_3d", ops.MOVE)
t.add("shape", ops.CALL, "", PYTHON)
t.add("linalg.inv linalg.svd linalg.eigh linalg.cholesky linalg.qr", ops.LINALG, lacks=BOTH)
t.add("linalg.solve", ops.LINALG, "xy", lacks=BOTH)
t.add("fft.rfft fft.rfft2 fft.rfftn", ops.FFT, "x", OTHER, lacks=BOTH)
t.add("fft.fft fft.fft2 fft.fftn fft.ifft", ops.FFT, "x", OTHER)
t.add("fft.irfft fft.irfft2 real imag", ops.COMPLEX_PART)
t.return_several("linalg.svd linalg.eigh linalg.qr")

METHODS = t = Table(JAX)
array_api.add_methods(t)
t.add("flatten", ops.MOVE)
t.add("astype", ops.CAST, "xd")
t.add("item tolist", ops.CALL, "", PYTHON)

NN = t = Table(JAX, "jax.nn.")
array_api.add_activations(t)
t.add("logsumexp", ops.LOG_SOFTMAX, "xa")
t.add("one_hot", ops.INDICATOR, "i", DEFAULT)
t.add("dot_product_attention", ops.ATTENTION, "xyzc", SAME, REFUSES)

RANDOM = t = Table(JAX, "jax.random.")
t.add("normal uniform gumbel", ops.RANDOM, "__d", DEFAULT)
t.add("truncated_normal", ops.RANDOM, "____d", DEFAULT)
t.add("bernoulli", ops.RANDOM, "_", BOOLEAN)
t.add("randint categorical", ops.RANDOM, "_", INTEGER)

LAX = t = Table(JAX, "jax.lax.", STRICT)
t.add("select", ops.SELECT, "cxy")
t.add("add", ops.ADD, "xy")
t.add("sub", ops.SUBTRACT, "xy")
t.add("mul", ops.MULTIPLY, "xy")
t.add("div", ops.DIVIDE, "xy")
t.add("max", ops.MAXIMUM, "xy")
t.add("min", ops.MINIMUM, "xy")
t.add("concatenate", ops.CONCAT, "s")
t.add(
    "dynamic_update_slice dynamic_update_slice_in_dim dynamic_update_index_in_dim", ops.WRITE, "xy"
)
t.add("conv conv_general_dilated conv_transpose", ops.DENSE, "xy")
t.add("stop_gradient dynamic_slice dynamic_slice_in_dim slice_in_dim broadcast_in_dim", ops.MOVE)
t.add("convert_element_type", ops.CAST, "xd")
t.add("full_like", ops.FILLED, "xvd", FIRST, REFUSES)
t.add("square", ops.SQUARE)
t.add("sqrt", ops.SQRT, "x", FLOAT)
t.add("rsqrt", ops.RSQRT, "x", FLOAT)
t.add("exp", ops.EXP, "x", FLOAT)
t.add("top_k", ops.RANK, "x", PAIR)
t.add("dot dot_general batch_matmul", ops.MATMUL, "xy", SAME, PROMOTES)

IMAGE = t = Table(JAX, "jax.image.")
t.add("resize", ops.RESAMPLE)

# A Flax layer computes in its `dtype=`. Without one, its float32 parameters promote the input.
LAYERS = t = Table(JAX, "flax.")
t.add("Dense DenseGeneral Linear LinearGeneral Einsum Conv ConvTranspose", ops.DENSE, "x", DEFAULT)
t.add("MultiHeadDotProductAttention MultiHeadAttention SelfAttention", ops.ATTENTION, "x", DEFAULT)
t.add("LayerNorm RMSNorm GroupNorm", ops.NORM, "x", DEFAULT)
t.add("BatchNorm", ops.BATCH_NORM, "x", DEFAULT)
t.add("Embed", ops.EMBED, "i", DEFAULT)
t.add("Dropout", ops.MOVE)

FLAX = t = Table(JAX, "flax.")
t.add("dot_product_attention_weights", ops.ATTENTION, "xyc")
t.add("dot_product_attention", ops.ATTENTION, "xyzc")
t.add("make_causal_mask", ops.TRIANGLE, "_", OTHER)
t.add("avg_pool max_pool", ops.RESAMPLE)
