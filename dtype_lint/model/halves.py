"""The two half types, and sets of them."""

from collections.abc import Mapping
from enum import Enum


class Half(str, Enum):
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"


HALVES = tuple(each.value for each in Half)
Halves = frozenset[Half]

NEITHER: Halves = frozenset()
FLOAT16: Halves = frozenset({Half.FLOAT16})
BFLOAT16: Halves = frozenset({Half.BFLOAT16})
BOTH: Halves = FLOAT16 | BFLOAT16

FLOAT16_MAX = 65504.0
BFLOAT16_MAX = 3.3895313892515355e38
FLOAT32_MAX = 3.4028234663852886e38
LARGEST = {"float16": FLOAT16_MAX, "bfloat16": BFLOAT16_MAX}


def either(a: Halves, b: Halves) -> Halves:
    """Return the union, as `BOTH` itself if it is that, for which the analysis has quick ways."""
    return BOTH if (union := a | b) == BOTH else union


def half_share(work: Mapping[str, int]) -> float | None:
    """Return the share of multiplications, counted by dtype, that were in a half type."""
    total = sum(work.values())
    return sum(work.get(each.value, 0) for each in Half) / total if total else None
