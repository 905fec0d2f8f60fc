"""What torch's autocast does to the dtype of each operation."""

from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Api, Autocast, Quirk
from dtype_lint.frameworks.ops import Op

_IGNORED_OPS = ops.ARITHMETIC | {
    Op.MOVE, Op.CAST, Op.CONVERT, Op.CONCAT, Op.SELECT, Op.FILL, Op.FILLED, Op.TRIANGLE,
    Op.INDICATOR, Op.RANDOM, Op.RANGE, Op.ABS, Op.SQRT, Op.TRIG, Op.SIGMOID, Op.ROUND,
    Op.MAXIMUM, Op.MINIMUM, Op.CLAMP, Op.NAN_CHECK, Op.MEAN, Op.REDUCE_MAX, Op.REDUCE_MIN,
    Op.VARIANCE, Op.OUTER, Op.EMBED, Op.BATCH_NORM,
}  # fmt: skip
_WIDENED_OPS = frozenset({
    Op.EXP, Op.LOG, Op.POWER, Op.SQUARE, Op.RSQRT, Op.RECIPROCAL, Op.SUM, Op.CUMSUM,
    Op.LENGTH, Op.NORMALIZE, Op.SOFTMAX, Op.LOG_SOFTMAX, Op.NORM,
})  # fmt: skip


def autocast_of(api: Api) -> Autocast:
    if api.in_place:
        return Autocast.IGNORES
    if api.autocast:
        return api.autocast
    if api.op in _IGNORED_OPS:
        return Autocast.IGNORES
    return Autocast.WIDENS if api.op in _WIDENED_OPS else Autocast.VARIES


# By the last part of a name. `tests/frameworks/test_autocast.py` runs each on fake CUDA tensors.
_ON_CUDA = {
    name: policy
    for policy, names in {
        Autocast.NARROWS: "@ matmul mm bmm mv baddbmm addmm addbmm addmv addr einsum linear "
        "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d prelu PReLU "
        "scaled_dot_product_attention Linear LazyLinear Conv1d Conv2d Conv3d ConvTranspose1d "
        "ConvTranspose2d ConvTranspose3d GRUCell RNNCell LSTMCell GRU RNN LSTM "
        "MultiheadAttention vecdot pca_lowrank svd_lowrank",
        Autocast.WIDENS: "** pow square exp expm1 log log2 log10 log1p rsqrt reciprocal acos asin "
        "cosh sinh tan erfinv sum prod cumsum cumprod logsumexp norm vector_norm normalize "
        "softmax log_softmax gumbel_softmax softplus layer_norm group_norm cosine_similarity cdist "
        "cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss kl_div ctc_loss CTCLoss "
        "binary_cross_entropy_with_logits interpolate LayerNorm GroupNorm Softmax LogSoftmax "
        "Softplus CosineSimilarity CrossEntropyLoss BCEWithLogitsLoss MSELoss L1Loss "
        "SmoothL1Loss Upsample TransformerEncoderLayer TransformerEncoder rms_norm RMSNorm softmin "
        "cumulative_trapezoid trapezoid trapz matrix_norm dist pdist pairwise_distance "
        "multi_margin_loss multilabel_soft_margin_loss poisson_nll_loss triplet_margin_loss "
        "triplet_margin_with_distance_loss",
        Autocast.WIDEST: "addcmul addcdiv atan2 cross dot tensordot grid_sample index_put "
        "scatter_add Bilinear",
    }.items()
    for name in names.split()
}


def on_cuda(api: Api) -> Autocast:
    """Unlike `autocast_of`, which fixes rely on, this leaves nothing to the device."""
    if Quirk.WRITES_OUT in api.quirks:
        return Autocast.IGNORES
    if api.name.startswith(("torch.masked.", "torch.sparse.")) and api.name != "torch.masked.prod":
        return Autocast.IGNORES
    return _ON_CUDA.get(api.name.rpartition(".")[2], Autocast.IGNORES)
