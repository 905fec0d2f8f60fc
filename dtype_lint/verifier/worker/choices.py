"""Results that are choices: rankings, indices and positions. A few wrong ones can spoil all."""

import numpy as np

from dtype_lint.runtime.arrays import Array

_TOP = 10
_NEAR_TIE = 3  # Rounding may move an item this many places, among scores that are all but equal.
_FEW = 8
_MANY_TIES = 5


def wrong_choice(output: Array, reference: Array) -> str:
    """Say what is wrong with integers that differ from float32's, whatever share of them does."""
    return _out_of_range(output, reference) or _changed_top(output, reference)


def _out_of_range(output: Array, reference: Array) -> str:
    low, high = int(reference.min()), int(reference.max())
    if low >= 0 > output.min():
        return f"holds {output.min()}, and float32 nothing below {low}"
    if low < 0 or high < 2 or not (output[reference == high] == high + 1).any():
        return ""
    is_round = not high & (high + 1) or not (high + 1) % 10
    if is_round or len(np.unique(reference)) == high + 1:
        return f"holds {high + 1}, which is past the end of float32's {low} to {high}"
    return ""


def _changed_top(output: Array, reference: Array) -> str:
    if not reference.ndim or reference.shape[-1] < _NEAR_TIE:
        return ""
    got, wanted = (each.reshape(-1, reference.shape[-1]) for each in (output, reference))
    for row in np.flatnonzero((got[:, :_TOP] != wanted[:, :_TOP]).any(-1)):
        mine, right = got[row].tolist(), wanted[row].tolist()
        if not len(set(mine)) == len(set(right)) == len(right):
            continue  # It is no ranking.
        places = {item: place for place, item in enumerate(mine)}
        best = enumerate(right[:_NEAR_TIE])
        has_fallen = any(places.get(item, len(mine)) > at + _NEAR_TIE for at, item in best)
        # In a list of all items, one stranger is a changed label and not a changed order.
        is_replaced = len(set(mine[:_TOP]) & set(right[:_TOP])) * 2 < len(right[:_TOP])
        if is_replaced or (has_fallen and set(mine[:_TOP]) <= set(right)):
            where = f" in row {row}" if len(got) > 1 else ""
            return f"ranks {mine[:5]} first{where}, where float32 ranks {right[:5]}"
    return ""


def colliding_positions(output: Array, reference: Array) -> float:
    """Return the share of consecutive whole numbers that half precision no longer tells apart."""
    if reference.size < _FEW or not np.isfinite(reference).all() or (reference % 1).any():
        return 0.0
    distinct = np.unique(reference)
    if len(distinct) < _FEW or np.median(np.diff(distinct)) != 1:
        return 0.0
    return max(1 - len(np.unique(output)) / len(distinct), 0.0)


def tied_best(output: Array, reference: Array) -> str:
    """Say if a list's best scores have become equal, so that they can no longer be ranked."""
    if reference.ndim != 1:
        return ""
    tied = len(np.unique(reference[output == output.max()]))
    return f"has {tied} best scores that are equal, and differ in float32" * (tied >= _MANY_TIES)
