"""Judge a choice by what it costs in float32's scores. A near tie that flips is only rounding."""

from typing import NamedTuple

import numpy as np

from dtype_lint.runtime.arrays import Array
from dtype_lint.runtime.twins.measures import MASKED
from dtype_lint.runtime.twins.trails import FEW

_TOP = 10
_COSTLY = 0.25  # Of the spread of the scores.
_SAME_SIZE = 0.05


class Ranking(NamedTuple):
    choices: int
    wrong: int
    is_costly: bool  # A choice is far behind float32's.
    error: float  # Of the scores, against their spread.


def judge(scores: Array, wanted: Array, count: int) -> Ranking:
    """Both are rows of finite or masked scores, of which the highest `count` are taken."""
    count = min(count, _TOP, scores.shape[1])
    is_open = np.isfinite(wanted) & np.isfinite(scores) & ((wanted > MASKED) | (scores > MASKED))
    rows = is_open.sum(1) > 1
    if not rows.any():
        return Ranking(0, 0, False, 0.0)
    scores, wanted, is_open = scores[rows], wanted[rows], is_open[rows]
    scores, wanted = (np.where(is_open, each, -np.inf) for each in (scores, wanted))
    chosen, best = _top(scores, count), _top(wanted, count)
    spread = _spread(wanted, is_open)
    error = _spread(scores - wanted, is_open) / (spread or 1)
    if (wanted[is_open] >= 0).all() and np.allclose(wanted.sum(1, where=is_open), 1, atol=0.02):
        wanted = np.log(np.maximum(wanted, 1e-30))  # Probabilities, judged as their logits.
        spread = _spread(wanted, is_open)
    highest = np.take_along_axis(wanted, best, 1)
    cost = np.nan_to_num(highest - np.take_along_axis(wanted, chosen, 1), posinf=0)
    size = float(np.abs(highest[np.isfinite(highest)]).mean())
    # A few scores show no spread to measure by.
    near_tie = max(_COSTLY * spread, _SAME_SIZE * (size if is_open.sum() >= FEW else max(size, 1)))
    return Ranking(cost.size, int((cost != 0).sum()), bool((cost > near_tie).any()), error)


def _top(scores: Array, count: int) -> Array:
    if count == 1:
        return np.asarray(scores.argmax(1)[:, None])
    return np.argsort(-scores, 1, kind="stable")[:, :count]


def _spread(values: Array, is_open: Array) -> float:
    """Return the root mean square, without what each row shares."""
    values = np.where(is_open, values, 0)
    means = values.sum(1, keepdims=True, dtype="f8") / is_open.sum(1, keepdims=True)
    return float(
        np.sqrt(
            np.square(values - means, where=is_open, out=np.zeros(values.shape)).sum()
            / is_open.sum()
        )
    )
