"""What is known about the size and the sign of a tensor's values."""

from dtype_lint.analysis import masks, queries
from dtype_lint.analysis.domain.values import Dtype, Trait, Value, is_tensor
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Quirk
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import Role

_SMALL = frozenset({
    Op.NORM, Op.NORMALIZE, Op.SOFTMAX, Op.SIGMOID, Op.BOUNDED, Op.TRIG, Op.RANDOM,
    Op.FILLED, Op.INDICATOR, Op.LOG, Op.COMPARE,
})  # fmt: skip
_NON_NEGATIVE = frozenset(
    {Op.ABS, Op.SQUARE, Op.EXP, Op.SQRT, Op.LENGTH, Op.VARIANCE, Op.SOFTMAX, Op.SIGMOID}
)
_KEEP_SIGN = ops.SAME_VALUES | {
    Op.SUM,
    Op.MEAN,
    Op.CUMSUM,
    Op.CONCAT,
    Op.ADD,
    Op.FILL,
    Op.TRIANGLE,
    Op.SELECT,
}
_DEEPEST = 8
_STATISTICS = frozenset({Op.SUM, Op.MEAN, Op.CUMSUM, Op.VARIANCE, Op.LOSS, Op.EXP})
_ROOTS = (Op.SQRT, Op.RSQRT)
_KEEP_MEANING = ops.SAME_VALUES | ops.ARITHMETIC | {
    *_ROOTS, Op.CLAMP, Op.MAXIMUM, Op.MINIMUM, Op.RECIPROCAL, Op.POWER, Op.SQUARE,
}  # fmt: skip
_GROWING = frozenset({Op.SQUARE, Op.POWER, Op.EXP, Op.CUMSUM, Op.VARIANCE})
_KEEP_SIZE = ops.SAME_VALUES | ops.ARITHMETIC | {Op.SUM, Op.MEAN, Op.CONCAT, Op.ABS, Op.SELECT}
_COUNTS_TO = 256  # In bfloat16.
_SMALLEST_NORMAL = 2.0**-14


def is_small(value: Value) -> bool:
    """Tell whether the values stay near 1, whatever the input and the checkpoint."""
    through = ops.SAME_VALUES | {Op.ADD, Op.SUBTRACT, Op.NEGATE, Op.ABS, Op.MULTIPLY, Op.MEAN}
    for source in queries.sources(value, through):
        clamped = source.op is Op.CLAMP and Role.HIGH in source.roles
        if not (
            source.op in _SMALL
            or source.dtype is Dtype.NUMBER
            or source.has(Trait.WEIGHT)
            or clamped
            or _is_unit(source)
        ):
            return masks.is_zero_one(value)
    return True


def _is_unit(value: Value) -> bool:
    """Recognise `x / norm(x)` and `x / x.abs().max()`."""
    if value.op is not Op.DIVIDE or len(value.inputs) != 2:
        return False
    through = ops.SAME_VALUES | {Op.ADD, Op.CLAMP, Op.MAXIMUM}
    scales = (Op.LENGTH, Op.REDUCE_MAX, Op.SQRT)
    return any(
        each.op in scales and each.dtype is not Dtype.NUMBER
        for each in queries.sources(value.inputs[1], through)
    )


def sign(value: Value, depth: int = 0) -> int:
    """Return 1 if no element is negative, -1 if none is positive, and 0 if that is not known."""
    inputs = queries.operands(value)
    if value.dtype is Dtype.NUMBER:
        return -1 if (value.const or 0) < 0 else 1  # settings such as a temperature are positive
    if depth > _DEEPEST:
        return 0
    if value.op in _NON_NEGATIVE or value.has_quirk(Quirk.NEVER_NEGATIVE):
        return 1
    if (
        value.op is Op.CLAMP
        and (low := value.input(Role.LOW))
        and low.const is not None
        and low.const >= 0
    ):
        return 1
    if value.has_quirk(Quirk.NEVER_POSITIVE):
        return -1
    if value.op is Op.SUBTRACT and len(inputs) == 2 and _is_maximum(inputs[1]):
        return -1
    if (
        value.op not in _KEEP_SIGN
        and value.op not in ops.ARITHMETIC
        and value.op not in (Op.MINIMUM, Op.MATMUL)
    ):
        return 0
    signs = [sign(each, depth + 1) for each in inputs]
    if value.op is Op.NEGATE:
        # A negated running total is a decay, as in volume rendering and survival models.
        totals = all(each.op is Op.CUMSUM for each in queries.sources(inputs[0]))
        return -signs[0] or -totals
    if value.op is Op.MINIMUM:
        return -1 if any(each.const is not None for each in inputs) else min(signs)
    if value.op in (Op.MULTIPLY, Op.DIVIDE, Op.MATMUL) and len(signs) == 2:
        return signs[0] * signs[1]
    if value.op is Op.SUBTRACT and len(signs) == 2:
        signs[1] = -signs[1]
    if value.op in (Op.FILL, Op.SELECT, Op.CONCAT):
        signs = [each for each, source in zip(signs, inputs, strict=True) if source.const != 0]
    return signs[0] if len(set(signs)) == 1 else 0


def is_a_negated_distance(scores: Value) -> bool:
    through = ops.SAME_VALUES | ops.ARITHMETIC | {Op.SUM, Op.MEAN}
    return any(each.op is Op.SQUARE for each in queries.upstream(scores, through, 12))


def _is_maximum(value: Value) -> bool:
    maxima = (Op.REDUCE_MAX, Op.MAXIMUM, Op.LOG_SOFTMAX)
    return any(
        each.op in maxima
        for each in queries.upstream(value, ops.SAME_VALUES | {Op.SELECT, Op.FILL, Op.CLAMP})
    )


def needs_float32(start: Value) -> bool:
    """Tell whether a float32 value is a guard, a count, a statistic or running state."""
    queue, seen = [(start, False)], {start}
    for value, under_root in queue:
        if value.op in _STATISTICS or has_guard(value) or is_running_state(value):
            return True
        if _is_upcast(value) or _is_offset(value) or (_is_count(value) and not under_root):
            return True
        if value.op in _KEEP_MEANING and not _is_rescaled(value) and len(seen) < 60:
            sources = {
                each for each in queries.operands(value) if each.dtype in (Dtype.WIDE, Dtype.NUMPY)
            }
            queue += [(each, under_root or value.op in _ROOTS) for each in sources - seen]
            seen |= sources
    return False


def outgrows_half(start: Value) -> bool:
    """Tell whether a float32 value may not fit half precision, as a power or a clock does not."""
    queue, seen = [start], {start}
    for value in queue:
        grows = value.op in _GROWING and value.inputs and not is_small(value.inputs[0])
        is_bounded_exp = value.op is Op.EXP and sign(value.inputs[0]) < 0
        if (grows and not is_bounded_exp) or (_is_count(value) and not _is_upcast(value)):
            return True
        if _is_offset(value):
            return True
        if value.op in _KEEP_SIZE and not _shrinks(value) and len(seen) < 60:
            sources = {each for each in queries.operands(value) if each.dtype is Dtype.WIDE}
            queue += sources - seen
            seen |= sources
    return False


def _is_offset(value: Value) -> bool:
    """Beside a large number, half precision loses the differences."""
    numbers = (abs(each.const or 0) for each in value.inputs if each.dtype is Dtype.NUMBER)
    return value.op in (Op.ADD, Op.SUBTRACT) and any(each >= _COUNTS_TO for each in numbers)


def _shrinks(value: Value) -> bool:
    if value.op is Op.MULTIPLY:
        factors = (each for each in value.inputs if each.dtype is Dtype.NUMBER)
        is_normalised = any(each.op in (Op.RSQRT, Op.RECIPROCAL) for each in value.inputs)
        return is_normalised or any(each.const is None or abs(each.const) < 0.1 for each in factors)
    return value.op is Op.DIVIDE


def has_guard(value: Value) -> bool:
    is_tiny = (0 < abs(each.const or 0) < _SMALLEST_NORMAL for each in value.inputs)
    return value.op in (Op.ADD, Op.CLAMP, Op.MAXIMUM) and any(is_tiny)


def _is_upcast(value: Value) -> bool:
    return value.op is Op.CAST and any(each.dtype is Dtype.HALF for each in value.inputs)


def _is_count(value: Value) -> bool:
    if value.op is Op.RANGE:
        return not value.has_quirk(Quirk.SPANS_AN_INTERVAL)
    if (
        value.op is not Op.CAST
        or not value.inputs
        or value.inputs[0].dtype in (Dtype.WIDE, Dtype.NUMPY)
    ):
        return False
    return value.inputs[0].const is None and not masks.is_zero_one(value.inputs[0])


def _is_rescaled(value: Value) -> bool:
    """A quotient, or activations times a factor, are back at the scale of a model's values."""
    if value.op is Op.DIVIDE:
        return all(map(is_tensor, value.inputs))
    return value.op is Op.MULTIPLY and all(map(is_tensor, value.inputs)) and value.has(Trait.UPCAST)


def is_running_state(value: Value) -> bool:
    if value.api is None or value.api.name != "tensorflow.Variable":
        return False
    keywords = getattr(value.node, "keywords", ())
    frozen = any(
        k.arg == "trainable" and getattr(k.value, "value", True) is False for k in keywords
    )
    return frozen or any(
        user.op is Op.WRITE and user.inputs[0] is value for user in value.users or ()
    )
