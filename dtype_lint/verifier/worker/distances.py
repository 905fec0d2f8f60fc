"""How far one part of a result is from float32's, measured as its user would measure it."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtype_lint.model.phrases import percent
from dtype_lint.runtime.arrays import Array
from dtype_lint.verifier.worker import choices

_CHUNK = 1 << 20  # Values at a time, so that comparing takes little memory.
_LOW = -990.0  # Below it, values that stand apart from the rest are judged apart.
_STILL_MASKED = -9900.0  # -1e4, as bfloat16 rounds it.
_GAP = 10
_LEVELS_OF_A_PICTURE = 32
_QUOTED = 30
_HIDDEN_ERROR = 0.25  # A part of a tensor that is this far off is wrong, whatever the rest is...
_NEGLIGIBLE = 0.01  # ...unless it is this near to zero, where it may be nothing but rounding.
_FEW = 8
_MOST_SLICED = 1 << 22
_MOST_IDS = 1 << 20


class Distance(NamedTuple):
    error: float
    text: str  # It follows the name of the part.
    notable: bool = False  # It is worth a warning, even within the tolerance.


def distance(output: Array, reference: Array, tolerance: float) -> Distance:
    """The arrays have one shape, and `output` is finite wherever `reference` is."""
    kinds = {output.dtype.kind, reference.dtype.kind}
    if "U" in kinds:
        return _between_texts(output.astype(str), reference.astype(str))
    if kinds <= set("iub") and not _is_picture(reference):
        labels = _between_labels(output, reference)
        may_pass = 0 < labels.error <= tolerance and "b" not in kinds
        wrong = choices.wrong_choice(output, reference) if may_pass else ""
        return Distance(math.inf, wrong) if wrong else labels
    whole = _between_numbers(output, reference)
    is_plainly_wrong = whole.error > min(tolerance, _HIDDEN_ERROR)
    if is_plainly_wrong or kinds != {"f"} or not 0 < reference.size <= _MOST_SLICED:
        return whole
    if (collided := choices.colliding_positions(output, reference)) > tolerance:
        return Distance(collided, f"holds whole numbers, of which {percent(collided)} collide")
    hidden = _hidden_part(output, reference, whole)
    if hidden and not hidden.notable:
        return hidden
    if (spread := _lost_spread(output, reference)) and _has_other_maxima(output, reference):
        return spread
    doubts = [each.text for each in (hidden, spread) if each]
    doubt = (
        next(iter(doubts), "") or choices.tied_best(output, reference) or _ids(output, reference)
    )
    return Distance(whole.error, doubt, notable=True) if doubt else whole


def between_logits(output: Array, reference: Array, tolerance: float) -> Distance:
    """A softmax ignores what the logits of a row share, so that neither hides nor makes error."""
    is_float = output.dtype.kind == reference.dtype.kind == "f"
    if not is_float or not reference.size or reference.shape[-1:] < (2,):
        return distance(output, reference, tolerance)
    is_open = np.isfinite(reference) & (reference > _STILL_MASKED)
    for fill in _constant_fills(reference):
        is_open &= reference != fill
    if (output[~is_open] > np.maximum(reference[~is_open] / 2, _STILL_MASKED)).any():
        whole = distance(output, reference, tolerance)  # It knows which fills are as good.
        if whole.error > tolerance:
            return whole
    count = np.maximum(is_open.sum(-1, keepdims=True), 1)

    def centred(values: Array) -> float:
        values = np.where(is_open, values, 0)
        mean = values.sum(-1, keepdims=True, dtype="f8") / count
        return _root_mean_square(np.where(is_open, values - mean.astype(values.dtype), 0))

    with np.errstate(all="ignore"):
        # Where all are nearly equal, a difference matters by what it does to a probability.
        unit = min(1.0, _root_mean_square(np.where(is_open, reference, 0)))
        error = centred(output - reference) / (max(centred(reference), unit) or 1.0)
    return Distance(error, f"is {percent(error)} from float32, apart from each row's offset")


def _root_mean_square(values: Array) -> float:
    return math.sqrt(
        sum(np.square(c, dtype="f8").sum() for c, _ in chunks(values, values)) / values.size
    )


def _has_other_maxima(output: Array, reference: Array) -> bool:
    """Tell whether most rows of scores would now give another choice."""
    return reference.ndim > 1 and bool((output.argmax(-1) != reference.argmax(-1)).mean() > 0.5)


def _is_picture(array: Array) -> bool:
    return (
        array.dtype == np.uint8 and array.ndim > 1 and len(np.unique(array)) > _LEVELS_OF_A_PICTURE
    )


def _between_texts(output: Array, reference: Array) -> Distance:
    for got, wanted in zip(map(str, output.flat), map(str, reference.flat), strict=True):
        if got.replace("bfloat16", "float32").replace("float16", "float32") != wanted != got:
            return Distance(math.inf, f"is other text: {departure(got, wanted)}")
    return Distance(0.0, "is the same text")


def departure(got: str, wanted: str) -> str:
    """Quote two texts from just before the place at which they part."""
    shared = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, got, wanted)))
    start = max(0, shared - _QUOTED)

    def quote(text: str) -> str:
        end = start + 3 * _QUOTED
        return repr("..." * (start > 0) + text[start:end] + "..." * (len(text) > end))

    return f"{quote(got)}, where float32 has {quote(wanted)}"


def _between_labels(output: Array, reference: Array) -> Distance:
    """Ids are right or wrong. Agreeing on padding or background earns nothing."""
    differs = output != reference
    wrong = int(np.count_nonzero(differs))
    if not wrong:
        return Distance(0.0, "is the same")
    values, counts = np.unique(reference, return_counts=True)
    counted = reference.size
    if len(values) > 1 and counts.max() > reference.size / 2:
        counted = int(np.count_nonzero(differs | (reference != values[counts.argmax()])))
    first = int(differs.argmax())
    example = f"{output.flat[first]} for {reference.flat[first]}"
    text = f"differs from float32 in {wrong:,} of {counted:,} values, first with {example}"
    return Distance(wrong / counted, text, notable=True)


def chunks(output: Array, reference: Array) -> Iterator[tuple[Array, Array]]:
    got, wanted = output.reshape(-1), reference.reshape(-1)
    for start in range(0, wanted.size, _CHUNK):
        yield got[start : start + _CHUNK], wanted[start : start + _CHUNK]


def _between_numbers(output: Array, reference: Array) -> Distance:
    """Return the relative L2 error. A mask must stay a mask, and must not swamp the norm."""
    wide = np.result_type(reference.dtype, output.dtype, np.float64)
    apart, rest = _low_values(reference)
    constant = reference.size > 1 and reference.min() == reference.max()
    fills = list(_constant_fills(reference))
    # A fill that suits float16 is often divided later, by a temperature or a head's width.
    still_masked = max(_STILL_MASKED, min(_LOW, -_GAP * rest)) if apart else _STILL_MASKED
    sums = np.zeros((2, 2))  # For the rest and for the low values: error and size, squared.
    for got, wanted in chunks(output, reference):
        got, wanted = got.astype(wide), wanted.astype(wide)
        masked = np.zeros(wanted.shape, bool)
        if wide.kind == "f":
            masked = _is_fill(wanted, apart, constant) & (got <= still_masked)
        for fill in fills:
            is_kept = got / fill >= 0.99 * min(1, -_STILL_MASKED / abs(fill))
            masked |= (wanted == fill) & is_kept
        if (np.isinf(wanted) & (got != wanted) & ~masked).any():
            return Distance(math.inf, "is finite where float32 is infinite")
        counted = np.isfinite(wanted) & ~masked
        low = counted & (wanted.real <= _LOW) & apart
        with np.errstate(all="ignore"):
            for row, chosen in enumerate((counted & ~low, low)):
                sums[row, 0] += np.square(np.abs(got[chosen] - wanted[chosen])).sum()
                sums[row, 1] += np.square(np.abs(wanted[chosen])).sum()
    errors = [math.sqrt(squared / (size or 1.0)) for squared, size in sums]
    error = max(errors) if all(map(math.isfinite, errors)) else math.inf
    return Distance(error, f"is {percent(error)} from float32")


def _constant_fills(reference: Array) -> Iterator[float]:
    """Find a mask of either sign that is a round number, such as -100 or 1e4, far from the rest."""
    if reference.dtype.kind != "f" or not reference.size:
        return
    for extreme in map(float, (reference.min(), reference.max())):
        power = math.log10(abs(extreme)) if 100 <= abs(extreme) < math.inf else 0.5
        if power >= 30 or abs(power - round(power)) < 1e-6:
            others = (each[each != extreme] for _, each in chunks(reference, reference))
            rest = max(float(np.abs(each).max(initial=-1)) for each in others)
            if 0 <= rest * _GAP <= abs(extreme):
                yield extreme


def _hidden_part(output: Array, reference: Array, whole: Distance) -> Distance | None:
    """Find a wrong row or column that larger ones swamp, as boxes in pixels swamp their scores."""
    counted = np.abs(reference) < 1e8
    if _low_values(reference)[0]:
        counted &= reference > _LOW
    for fill in _constant_fills(reference):
        counted &= reference != fill
    got, wanted = (np.where(counted, each, 0).astype("f8") for each in (output, reference))
    squares, errors = np.square(wanted), np.square(got - wanted)
    found, mean, fewest = [], squares.mean(), _FEW if reference.size > _FEW else 1
    for axis, length in enumerate(reference.shape):
        count = reference.size // length
        others = tuple(each for each in range(reference.ndim) if each != axis)
        sizes = squares.mean(others)
        relative = np.sqrt(errors.mean(others) / np.where(sizes >= _NEGLIGIBLE**2, sizes, np.inf))
        for worst in np.flatnonzero(relative > _HIDDEN_ERROR) if count >= fewest else ():
            # Only a warning: one number may be a difference of large ones, one row among its like
            # may have met a near tie, as in routing, and a norm rescales all beside a clamped peak.
            is_wrong = reference.size > _FEW and sizes[worst] * _GAP**2 <= mean
            is_wrong = is_wrong and not _is_rescaled(*(a.take(worst, axis) for a in (got, wanted)))
            found.append((bool(is_wrong), float(relative[worst]), f"[{':, ' * axis}{worst}]"))
    if not found:
        return None
    is_wrong, error, place = max(found)
    text = f"is {percent(error)} from float32 at {place}, which its other values hide"
    return Distance(error, text) if is_wrong else Distance(whole.error, text, notable=True)


def _is_rescaled(got: Array, wanted: Array) -> bool:
    lengths = np.linalg.norm(got) * np.linalg.norm(wanted)
    return bool(np.vdot(got, wanted) > math.sqrt(1 - _HIDDEN_ERROR**2) * lengths)


def _lost_spread(output: Array, reference: Array) -> Distance | None:
    """Logits or positions with a large offset are near in norm, even when they are all equal."""
    if reference.size < _FEW or not np.isfinite(reference).all():
        return None
    spread, error = reference.std(dtype="f8"), (output.astype("f8") - reference).std()
    if spread < _NEGLIGIBLE or spread * _GAP > abs(reference.mean(dtype="f8")):
        return None
    text = f"is {percent(error / spread)} from float32 once its mean is taken off"
    return Distance(float(error / spread), text) if error > _HIDDEN_ERROR * spread else None


def _ids(output: Array, reference: Array) -> str:
    """Whole numbers may be ids or positions that are kept as floats."""
    in_range = reference.size >= _FEW and 0 <= reference.min() <= reference.max() < _MOST_IDS
    if not in_range or (reference % 1).any() or (output % 1).any() or (output == reference).all():
        return ""
    labels = _between_labels(output.astype(int), reference.astype(int))
    return f"holds whole numbers, and {labels.text}"


def _low_values(reference: Array) -> tuple[bool, float]:
    """Tell whether the very low values stand apart, and return the peak of the others."""
    if reference.dtype.kind != "f":
        return False, 0.0
    highest_low, rest = -math.inf, -1.0
    for _, values in chunks(reference, reference):
        low = values <= _LOW
        highest_low = max(highest_low, float(values[low].max(initial=-math.inf)))
        others = values[~low & np.isfinite(values)]
        rest = max(rest, float(np.abs(others).max()) if others.size else -1.0)
    return 0 <= rest * _GAP <= -highest_low, rest


def _is_fill(wanted: Array, apart: bool, constant: bool) -> Array:
    """Find the values that only say "masked", for which any very low value will do."""
    low = wanted <= _STILL_MASKED
    if not low.any():
        return low
    with np.errstate(all="ignore"):
        power = np.log10(-wanted)
        is_round = (np.abs(power - np.round(power)) < 0.005) & (apart or constant)
    return np.asarray(low & (is_round | (wanted <= (-1e7 if apart else -1e30))))
