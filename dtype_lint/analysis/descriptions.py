"""Say in words what the analysis takes a value's dtype to be."""

from collections.abc import Iterable

from dtype_lint.analysis.domain.values import Dtype, Trait, Value
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.halves import BOTH

_WORDS = {Dtype.NOT_HALF: "unknown", Dtype.UNREACHED: "unknown"}
_ORDER = ("half", "float16", "bfloat16", "float32")
_PASSING_ON = (Op.JOIN, Op.RESULT, Op.PARAMETER)


def dtype_words(values: Iterable[Value]) -> str:
    """Return, for example, `half | float32` for what is half precision on some paths only."""
    words = {word for value in values for word in _words(value, 8)}
    return " | ".join([word for word in _ORDER if word in words] + sorted(words - {*_ORDER}))


def _words(value: Value, depth: int) -> set[str]:
    if value.dtype is Dtype.HALF and value.halves and value.halves != BOTH:
        return {half.value for half in value.halves}
    words = {_WORDS.get(value.dtype, value.dtype.value)}
    if value.has(Trait.ON_SOME_PATHS) and value.op in _PASSING_ON and depth:
        words = words.union(*(_words(source, depth - 1) for source in value.inputs))
    return words
