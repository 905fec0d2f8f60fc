"""What is known about the size and the sign of a tensor's values."""

from dtype_lint.analysis import masks, queries
from dtype_lint.analysis.values import HALF, NUMPY, SCALAR, STORED, UPCAST, WIDE, Value, is_tensor
from dtype_lint.frameworks import ops

_SMALL = frozenset({
    ops.NORM, ops.NORMALIZE, ops.SOFTMAX, ops.SIGMOID, ops.BOUNDED, ops.TRIG, ops.RANDOM,
    ops.FILLED, ops.INDICATOR, ops.LOG, ops.COMPARE,
})  # fmt: skip
_NON_NEGATIVE = frozenset(
    {ops.ABS, ops.SQUARE, ops.EXP, ops.SQRT, ops.LENGTH, ops.VARIANCE, ops.SOFTMAX, ops.SIGMOID}
)
_KEEP_SIGN = ops.SAME_VALUES | {
    ops.SUM,
    ops.MEAN,
    ops.CUMSUM,
    ops.CONCAT,
    ops.ADD,
    ops.FILL,
    ops.TRIANGLE,
    ops.SELECT,
}
_DEEPEST = 8
_STATISTICS = frozenset({ops.SUM, ops.MEAN, ops.CUMSUM, ops.VARIANCE, ops.LOSS, ops.EXP})
_ROOTS = (ops.SQRT, ops.RSQRT)
_KEEP_MEANING = ops.SAME_VALUES | ops.ARITHMETIC | {
    *_ROOTS, ops.CLAMP, ops.MAXIMUM, ops.MINIMUM, ops.RECIPROCAL, ops.POWER, ops.SQUARE,
}  # fmt: skip
_SMALLEST_NORMAL = 2.0**-14


def is_small(value: Value) -> bool:
    """Tell whether the values stay near 1, whatever the input and the checkpoint."""
    through = ops.SAME_VALUES | {ops.ADD, ops.SUBTRACT, ops.NEGATE, ops.ABS, ops.MULTIPLY, ops.MEAN}
    for source in queries.sources(value, through):
        clamped = source.op == ops.CLAMP and "h" in source.roles
        if not (
            source.op in _SMALL
            or source.dtype == SCALAR
            or source.facts & STORED
            or clamped
            or _is_unit(source)
        ):
            return masks.is_zero_one(value)
    return True


def _is_unit(value: Value) -> bool:
    """Recognise `x / norm(x)` and `x / x.abs().max()`."""
    if value.op != ops.DIVIDE or len(value.inputs) != 2:
        return False
    through = ops.SAME_VALUES | {ops.ADD, ops.CLAMP, ops.MAXIMUM}
    scales = (ops.LENGTH, ops.REDUCE_MAX, ops.SQRT)
    return any(
        each.op in scales and each.dtype != SCALAR
        for each in queries.sources(value.inputs[1], through)
    )


def sign(value: Value, depth: int = 0) -> int:
    """Return 1 if no element is negative, -1 if none is positive, and 0 if that is not known."""
    inputs = queries.operands(value)
    if value.dtype == SCALAR:
        return -1 if (value.const or 0) < 0 else 1  # settings such as a temperature are positive
    if depth > _DEEPEST:
        return 0
    name = value.api.name.rpartition(".")[2].lower() if value.api else ""
    if value.op in _NON_NEGATIVE or name in ("relu", "softplus", "cdist"):
        return 1
    if (value.op == ops.LOG_SOFTMAX and "logsumexp" not in name) or name.endswith(
        ("logsigmoid", "log_sigmoid")
    ):
        return -1
    if value.op == ops.SUBTRACT and len(inputs) == 2 and _is_maximum(inputs[1]):
        return -1
    if (
        value.op not in _KEEP_SIGN
        and value.op not in ops.ARITHMETIC
        and value.op not in (ops.MINIMUM, ops.MATMUL)
    ):
        return 0
    signs = [sign(each, depth + 1) for each in inputs]
    if value.op == ops.NEGATE:
        # A negated running total is a decay, as in volume rendering and survival models.
        totals = all(each.op == ops.CUMSUM for each in queries.sources(inputs[0]))
        return -signs[0] or -totals
    if value.op == ops.MINIMUM:
        return -1 if any(each.const is not None for each in inputs) else min(signs)
    if value.op in (ops.MULTIPLY, ops.DIVIDE, ops.MATMUL) and len(signs) == 2:
        return signs[0] * signs[1]
    if value.op == ops.SUBTRACT and len(signs) == 2:
        signs[1] = -signs[1]
    if value.op in (ops.FILL, ops.SELECT, ops.CONCAT):
        signs = [each for each, source in zip(signs, inputs, strict=True) if source.const != 0]
    return signs[0] if len(set(signs)) == 1 else 0


def _is_maximum(value: Value) -> bool:
    maxima = (ops.REDUCE_MAX, ops.MAXIMUM, ops.LOG_SOFTMAX)
    return any(
        each.op in maxima
        for each in queries.upstream(value, ops.SAME_VALUES | {ops.SELECT, ops.FILL})
    )


def needs_float32(start: Value) -> bool:
    """Tell whether a float32 value is a guard, a count, a statistic or running state."""
    queue, seen = [(start, False)], {start}
    for value, under_root in queue:
        if value.op in _STATISTICS or _has_guard(value) or is_running_state(value):
            return True
        if _is_upcast(value) or (_is_count(value) and not under_root):
            return True
        if value.op in _KEEP_MEANING and not _is_rescaled(value) and len(seen) < 60:
            sources = {each for each in queries.operands(value) if each.dtype in (WIDE, NUMPY)}
            queue += [(each, under_root or value.op in _ROOTS) for each in sources - seen]
            seen |= sources
    return False


def _has_guard(value: Value) -> bool:
    is_tiny = (0 < abs(each.const or 0) < _SMALLEST_NORMAL for each in value.inputs)
    return value.op in (ops.ADD, ops.CLAMP, ops.MAXIMUM) and any(is_tiny)


def _is_upcast(value: Value) -> bool:
    return value.op == ops.CAST and any(each.dtype == HALF for each in value.inputs)


def _is_count(value: Value) -> bool:
    if value.op == ops.RANGE:
        return value.api is not None and "linspace" not in value.api.name
    if value.op != ops.CAST or not value.inputs or value.inputs[0].dtype in (WIDE, NUMPY):
        return False
    return value.inputs[0].const is None and not masks.is_zero_one(value.inputs[0])


def _is_rescaled(value: Value) -> bool:
    """A quotient, or activations times a factor, are back at the scale of a model's values."""
    if value.op == ops.DIVIDE:
        return all(map(is_tensor, value.inputs))
    return (
        value.op == ops.MULTIPLY
        and all(map(is_tensor, value.inputs))
        and bool(value.facts & UPCAST)
    )


def is_running_state(value: Value) -> bool:
    if value.api is None or value.api.name != "tensorflow.Variable":
        return False
    keywords = getattr(value.node, "keywords", ())
    frozen = any(
        k.arg == "trainable" and getattr(k.value, "value", True) is False for k in keywords
    )
    return frozen or any(
        user.op == ops.WRITE and user.inputs[0] is value for user in value.users or ()
    )
