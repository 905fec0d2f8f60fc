"""Dtypes as values: their spellings, their limits, and tests on them."""

import ast

from dtype_lint.analysis.frames import Site
from dtype_lint.analysis.objects import Library
from dtype_lint.analysis.values import (
    BFLOAT16_MAX,
    BOOL,
    FLOAT16_MAX,
    FLOAT32_MAX,
    FRACTIONAL,
    HALF,
    INT,
    MAYBE,
    NUMPY,
    OPAQUE,
    OTHER,
    RELATIVE,
    SCALAR,
    SIZE,
    STORED,
    UNKNOWN,
    WIDE,
    Dtype,
    Guard,
    Items,
    Text,
    Value,
)
from dtype_lint.frameworks import ARRAY_NAMESPACES, CONSTANTS, ops
from dtype_lint.frameworks.api import BFLOAT16, BOTH, FLOAT16, KERAS, TF

FLOAT32 = Dtype(WIDE, literal=True)
FLOAT64 = Dtype(WIDE, literal=True)
COMPUTE = Dtype(HALF)
PINNED = Dtype(WIDE)  # float32 that nothing is to blame for
_FLOAT16 = Dtype(HALF, literal=True, halves=FLOAT16)
_BFLOAT16 = Dtype(HALF, literal=True, halves=BFLOAT16)
COMPLEX = Dtype(OPAQUE, literal=True)
POLICY = Items([COMPUTE, FLOAT32], OTHER, names=("compute_dtype", "variable_dtype"))

_BY_NAME = {
    name: dtype
    for names, dtype in (
        ("float32 float f4 single FloatTensor", FLOAT32),
        ("float64 double f8", FLOAT64),
        ("float16 half f2 HalfTensor mixed_float16", _FLOAT16),
        ("bfloat16 mixed_bfloat16", _BFLOAT16),
        ("int int8 int16 int32 int64 uint8 uint32 long short i4 i8", Dtype(INT, literal=True)),
        ("bool bool_", Dtype(BOOL, literal=True)),
        ("complex64 complex128 cfloat", COMPLEX),
    )
    for name in names.split()
}
_BY_PATH = {
    f"{namespace}.{name}": dtype
    for namespace in ARRAY_NAMESPACES
    for name, dtype in _BY_NAME.items()
    if not name.endswith("Tensor")
}
_FLOAT16_LIMITS = (FLOAT16_MAX, 2.0**-14, 2.0**-10)
_LIMITS = {_BFLOAT16: (BFLOAT16_MAX, 2.0**-126, 2.0**-7), FLOAT64: (1.79e308, 2.2e-308, 2.2e-16)}


def library_value(found: Library, node: ast.AST, site: Site) -> Value:
    """Return the dtype or number that a library name stands for, or else the name."""
    if found.name in CONSTANTS:
        return Value(ops.LITERAL, SCALAR, node, site, FRACTIONAL, CONSTANTS[found.name])
    return _BY_PATH.get(found.name, found)


def as_dtype(value: Value) -> Dtype | None:
    if isinstance(value, Dtype):
        return value
    if isinstance(value, Text):
        return _BY_NAME.get(value.text.removeprefix("torch."))
    if isinstance(value, Library):
        return _BY_NAME.get(value.name.rpartition(".")[2])
    return None


def dtype_of(tensor: Value) -> Dtype:
    if tensor.facts & STORED and tensor.framework in (TF, KERAS) and tensor.dtype == HALF:
        # During a call, a weight reports the compute dtype in Keras 3 and tf-keras, but float32 in
        # older releases, and before the call.
        return Dtype(OPAQUE)
    kind = {SCALAR: UNKNOWN, NUMPY: WIDE}.get(tensor.dtype, tensor.dtype)
    return Dtype(kind, tensor, halves=tensor.halves)


def limit(dtype: Dtype, name: str, node: ast.expr, site: Site) -> Value:
    """Return an attribute of `finfo(dtype)`."""
    if dtype.kind in (INT, BOOL):
        return SIZE
    ordinary = (FLOAT32_MAX, 2.0**-126, 2.0**-23) if dtype.kind == WIDE else _FLOAT16_LIMITS
    largest, tiny, eps = _LIMITS.get(dtype, ordinary)
    numbers = {"max": largest, "min": -largest, "tiny": tiny, "smallest_normal": tiny, "eps": eps}
    relative = RELATIVE if dtype.kind != WIDE and not dtype.literal else 0
    value = Value(ops.LITERAL, SCALAR, node, site, FRACTIONAL | relative, numbers.get(name))
    value.data = dtype
    return value


def _matches(subject: Dtype, other: Dtype, asks_if_equal: bool) -> tuple[int, int]:
    """Return the half types for which two dtypes can be equal, and can differ."""
    if subject.of and subject.of.facts & MAYBE:
        # Code that asks whether it is half precision deals with the path on which it is.
        is_handled = asks_if_equal and other.literal and other.kind == HALF
        return (other.halves, BOTH & ~other.halves) if is_handled else (BOTH, BOTH)
    unsure = subject.kind in (UNKNOWN, OPAQUE)
    if not other.literal:
        if unsure or other.kind in (UNKNOWN, OPAQUE):
            return BOTH, BOTH
        return (BOTH, 0) if subject.kind == other.kind else (0, BOTH)
    if other.kind not in (HALF, WIDE):
        return (0, BOTH) if subject.kind in (HALF, WIDE) and other.kind == OPAQUE else (BOTH, BOTH)
    if subject.kind == HALF or unsure:
        equal = other.halves if other.kind == HALF else 0
        return equal, BOTH & ~equal
    return (BOTH, 0) if subject.kind == WIDE and other is FLOAT32 else (0, BOTH)


def compare(left: Value, operator: ast.cmpop, right: Value) -> Guard | None:
    """Return the guard for `x.dtype == torch.float16` and its relatives."""
    if not isinstance(left, Dtype) or (left.literal and isinstance(right, Dtype) and right.of):
        left, right = right, left
    if not isinstance(left, Dtype):
        return None
    others = [as_dtype(item) for item in (right.items if isinstance(right, Items) else [right])]
    equal, differ, named = 0, BOTH, 0
    asks_if_equal = isinstance(operator, ast.Eq | ast.Is | ast.In)
    for other in others:
        if other is None:
            return None
        can_equal, can_differ = _matches(left, other, asks_if_equal)
        equal, differ = equal | can_equal, differ & can_differ
        named |= other.halves if other.literal and other.kind == HALF else 0
    return Guard(equal, differ, named) if asks_if_equal else Guard(differ, equal, named)
