"""What torch's autocast does to the dtype of each operation, by CUDA's lists."""

from enum import Enum, auto

from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Api


class Autocast(Enum):
    IGNORES = auto()
    NARROWS = auto()  # It casts every operand to the half type.
    WIDENS = auto()  # On CUDA it computes in float32. On the CPU it does not.
    VARIES = auto()  # It depends on the device or on the operands.


_IGNORED_OPS = ops.ARITHMETIC | {
    ops.MOVE, ops.CAST, ops.CONVERT, ops.CONCAT, ops.SELECT, ops.FILL, ops.FILLED, ops.TRIANGLE,
    ops.INDICATOR, ops.RANDOM, ops.RANGE, ops.ABS, ops.SQRT, ops.TRIG, ops.SIGMOID, ops.ROUND,
    ops.MAXIMUM, ops.MINIMUM, ops.CLAMP, ops.NAN_CHECK, ops.MEAN, ops.REDUCE_MAX, ops.REDUCE_MIN,
    ops.VARIANCE, ops.OUTER, ops.EMBED, ops.BATCH_NORM,
}  # fmt: skip
_WIDENED_OPS = frozenset({
    ops.EXP, ops.LOG, ops.POWER, ops.SQUARE, ops.RSQRT, ops.RECIPROCAL, ops.SUM, ops.CUMSUM,
    ops.LENGTH, ops.NORMALIZE, ops.SOFTMAX, ops.LOG_SOFTMAX, ops.NORM,
})  # fmt: skip
_EXCEPTIONS = {
    name: policy
    for names, policy in (
        ("atanh logit tanh erf relu gelu silu Tanh ReLU GELU SiLU", Autocast.IGNORES),
        (
            "@ matmul mm bmm mv baddbmm addmm einsum linear conv1d conv2d conv3d conv_transpose1d "
            "conv_transpose2d conv_transpose3d scaled_dot_product_attention Linear LazyLinear "
            "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d",
            Autocast.NARROWS,
        ),
        ("cross_entropy CrossEntropyLoss", Autocast.VARIES),
    )
    for name in names.split()
}


def autocast_of(api: Api) -> Autocast:
    if api.in_place:
        return Autocast.IGNORES
    if policy := _EXCEPTIONS.get(api.name.rpartition(".")[2]):
        return policy
    if api.op in _IGNORED_OPS:
        return Autocast.IGNORES
    return Autocast.WIDENS if api.op in _WIDENED_OPS else Autocast.VARIES
