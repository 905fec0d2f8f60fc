"""A lane is the program as it would run in another dtype: float32, or the forecast half type."""

from typing import Any

from dtype_lint.model.halves import FLOAT32_MAX, LARGEST

WIDE = "float32"
_LIMITS = LARGEST | {WIDE: FLOAT32_MAX}
_NEAR_FLOAT16_MAX = 6e4
_NEAR_TIE = 0.05


def foreign_limit(lane: str) -> float:
    """Return the largest value of the half type whose `finfo` would be wrong in a lane."""
    return LARGEST["bfloat16" if lane == "float16" else "float16"]


def limit_of(lane: str) -> float:
    return _LIMITS[lane]


def constant_in(lane: str, value: Any, is_bound: bool = False) -> Any:
    """A mask or a clamp that was written with `finfo` has another value in each dtype."""
    foreign, size = foreign_limit(lane), abs(float(value))
    if value < 0 and size in (foreign, foreign / 2):
        return -_LIMITS[lane] * (size / foreign)
    if is_bound and foreign * _NEAR_FLOAT16_MAX / LARGEST["float16"] < size <= foreign:
        return _LIMITS[lane] if value > 0 else -_LIMITS[lane]
    return value


def is_clear_cut(left: Any, right: Any) -> Any:
    """Mark where a lane may answer a comparison itself. At a near tie it follows the program."""
    sizes = abs(left) + abs(right)
    are_whole = (left % 1 == 0) & (right % 1 == 0) & (sizes < 2**24)
    return are_whole | (abs(left - right) > _NEAR_TIE * (sizes + sizes.mean()))
