"""Dtypes as values: their spellings, their limits, and tests on them."""

import ast

from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.objects import External
from dtype_lint.analysis.domain.values import (
    A_FLOAT,
    SOME_INT,
    SOME_OBJECT,
    Dtype,
    DtypeObject,
    Guard,
    Items,
    Text,
    Trait,
    Value,
)
from dtype_lint.frameworks import ARRAY_NAMESPACES, CONSTANTS
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.halves import (
    BFLOAT16,
    BFLOAT16_MAX,
    BOTH,
    FLOAT16,
    FLOAT16_MAX,
    FLOAT32_MAX,
    NEITHER,
    Halves,
)

FLOAT32 = DtypeObject(Dtype.WIDE, literal=True)
FLOAT64 = DtypeObject(Dtype.WIDE, literal=True)
SOME = DtypeObject(Dtype.UNKNOWN)
MODEL_DTYPE = DtypeObject(Dtype.HALF)
INTENDED_FLOAT32 = DtypeObject(Dtype.WIDE)  # The user chose it, so no finding points to it.
OF_FLOAT32_PART = DtypeObject(Dtype.WIDE)  # Of weights that are known to stay so.
_FLOAT16 = DtypeObject(Dtype.HALF, literal=True, halves=FLOAT16)
_BFLOAT16 = DtypeObject(Dtype.HALF, literal=True, halves=BFLOAT16)
COMPLEX = DtypeObject(Dtype.NOT_HALF, literal=True)
FLOAT8 = DtypeObject(Dtype.UNKNOWN)
FLOAT8.may_be_float8 = True
POLICY = Items([MODEL_DTYPE, FLOAT32], SOME_OBJECT, names=("compute_dtype", "variable_dtype"))

_BY_NAME = {
    name: dtype
    for names, dtype in (
        ("float32 float f4 single FloatTensor", FLOAT32),
        ("float64 double f8", FLOAT64),
        ("float16 half f2 HalfTensor mixed_float16", _FLOAT16),
        ("bfloat16 BFloat16Tensor mixed_bfloat16", _BFLOAT16),
        (
            "int int8 int16 int32 int64 uint8 uint32 long short i4 i8",
            DtypeObject(Dtype.INT, literal=True),
        ),
        ("bool bool_", DtypeObject(Dtype.BOOL, literal=True)),
        ("float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz", FLOAT8),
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
_REPORTED = {Dtype.NUMBER: Dtype.UNKNOWN, Dtype.NUMPY: Dtype.WIDE}
_FLOAT16_LIMITS = (FLOAT16_MAX, 2.0**-14, 2.0**-10)
_LIMITS = {_BFLOAT16: (BFLOAT16_MAX, 2.0**-126, 2.0**-7), FLOAT64: (1.79e308, 2.2e-308, 2.2e-16)}


def library_value(found: External, node: ast.AST, site: Site) -> Value:
    """Return the dtype or number that a library name stands for, or else the name."""
    if found.name in CONSTANTS:
        return Value(Op.LITERAL, Dtype.NUMBER, node, site, A_FLOAT, CONSTANTS[found.name])
    return _BY_PATH.get(found.name, found)


def as_dtype(value: Value) -> DtypeObject | None:
    if isinstance(value, DtypeObject):
        return value
    if isinstance(value, Text):
        return _BY_NAME.get(value.text.removeprefix("torch."))
    if isinstance(value, External):
        return _BY_NAME.get(value.name.rpartition(".")[2])
    return None


def dtype_of(tensor: Value, in_a_call: bool = False) -> DtypeObject:
    is_keras_weight = tensor.has(Trait.WEIGHT) and tensor.framework.has_policy
    if is_keras_weight and tensor.dtype is Dtype.HALF and not in_a_call:
        # Only during a call does it report the compute dtype.
        return DtypeObject(Dtype.NOT_HALF)
    return DtypeObject(_REPORTED.get(tensor.dtype, tensor.dtype), tensor, False, tensor.halves)


def limit(dtype: DtypeObject, name: str, node: ast.expr, site: Site) -> Value:
    """Return an attribute of `finfo(dtype)`."""
    if dtype.kind in (Dtype.INT, Dtype.BOOL):
        return SOME_INT
    ordinary = (FLOAT32_MAX, 2.0**-126, 2.0**-23) if dtype.kind is Dtype.WIDE else _FLOAT16_LIMITS
    largest, tiny, eps = _LIMITS.get(dtype, ordinary)
    numbers = {"max": largest, "min": -largest, "tiny": tiny, "smallest_normal": tiny, "eps": eps}
    value = Value(Op.LITERAL, Dtype.NUMBER, node, site, A_FLOAT, numbers.get(name))
    value.limit_of = dtype
    if dtype.kind is not Dtype.WIDE and not dtype.literal:
        value.mark(Trait.FROM_FINFO)
    return value


def _matches(
    subject: DtypeObject, other: DtypeObject, asks_if_equal: bool
) -> tuple[Halves, Halves]:
    """Return the half types for which two dtypes can be equal, and can differ."""
    if subject.of and subject.of.has(Trait.ON_SOME_PATHS):
        # Code that asks whether it is half precision deals with the path on which it is.
        is_handled = asks_if_equal and other.literal and other.kind is Dtype.HALF
        return (other.halves, BOTH - other.halves) if is_handled else (BOTH, BOTH)
    unsure = subject.kind in (Dtype.UNKNOWN, Dtype.NOT_HALF)
    if not other.literal:
        if unsure or other.kind in (Dtype.UNKNOWN, Dtype.NOT_HALF):
            return BOTH, BOTH
        return (BOTH, NEITHER) if subject.kind == other.kind else (NEITHER, BOTH)
    if other.kind not in (Dtype.HALF, Dtype.WIDE):
        return (
            (NEITHER, BOTH)
            if subject.kind in (Dtype.HALF, Dtype.WIDE) and other.kind is Dtype.NOT_HALF
            else (BOTH, BOTH)
        )
    if subject.kind is Dtype.HALF or unsure:
        equal = other.halves if other.kind is Dtype.HALF else NEITHER
        return equal, BOTH - equal
    return (BOTH, NEITHER) if subject.kind is Dtype.WIDE and other is FLOAT32 else (NEITHER, BOTH)


def compare(left: Value, operator: ast.cmpop, right: Value) -> Guard | None:
    """Return the guard for `x.dtype == torch.float16` and its relatives."""
    if not isinstance(left, DtypeObject) or (
        left.literal and isinstance(right, DtypeObject) and right.of
    ):
        left, right = right, left
    if not isinstance(left, DtypeObject):
        return None
    others = [as_dtype(item) for item in (right.items if isinstance(right, Items) else [right])]
    equal, differ, named = NEITHER, BOTH, NEITHER
    asks_if_equal = isinstance(operator, ast.Eq | ast.Is | ast.In)
    for other in others:
        if other is None:
            return None
        can_equal, can_differ = _matches(left, other, asks_if_equal)
        equal, differ = equal | can_equal, differ & can_differ
        named |= other.halves if other.literal and other.kind is Dtype.HALF else NEITHER
    return Guard(equal, differ, named) if asks_if_equal else Guard(differ, equal, named)
