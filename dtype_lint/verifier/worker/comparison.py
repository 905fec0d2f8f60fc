"""Judge a half-precision result against the float32 one."""

import math
import re
from typing import NamedTuple

import numpy as np

from dtype_lint.model.phrases import percent
from dtype_lint.model.verdicts import Verdict
from dtype_lint.runtime.arrays import Array
from dtype_lint.runtime.jobs import Float32Change
from dtype_lint.verifier.worker.distances import between_logits, chunks, distance
from dtype_lint.verifier.worker.results import Arrays

_LOGITS = re.compile("(?i)logit")


class Comparison(NamedTuple):
    verdict: Verdict
    reason: str
    error: float | None = None
    leaf: str | None = None  # The part of the result that failed.
    warnings: tuple[str, ...] = ()
    remark: str = ""  # What a pass adds to the reason.


def compare(output: Arrays, reference: Arrays, tolerance: float | None) -> Comparison:
    """Find the worst part of a result. With no tolerance, it only has to be finite."""
    for name, array in output.items():
        if failure := _not_finite(name, array, reference.get(name)):
            return failure
    if tolerance is None:
        return Comparison("pass", "finite")
    if missing := sorted(output.keys() ^ reference.keys()):
        return Comparison("inaccurate", f"{missing[0]} is there in only one of the two precisions")
    for name, array in output.items():
        if array.shape != reference[name].shape:
            shapes = f"{array.shape}, but {reference[name].shape} in float32"
            return Comparison("inaccurate", f"{name} has shape {shapes}", leaf=name)
    found = {
        name: (between_logits if _LOGITS.search(name) else distance)(
            array, reference[name], tolerance
        )
        for name, array in output.items()
    }
    name = max(found, key=lambda each: found[each].error)
    error, text, _ = found[name]
    if error == math.inf:
        return Comparison("inaccurate", f"{name} {text}", None, name)
    if error > tolerance:
        reason = f"{name} {text}, over the tolerance of {percent(tolerance)}"
        return Comparison("inaccurate", reason, error, name)
    warnings = [f"{name} {each.text}" for name, each in found.items() if each.notable]
    warnings += [
        f"{name} is NaN in float32, so not all of it was compared"
        for name, wanted in reference.items()
        if has_nan(wanted)
    ]
    return Comparison("pass", f"{percent(error)} from float32", error, warnings=tuple(warnings))


def shows_nothing(arrays: Arrays) -> bool:
    """Tell whether a result is all zeros or empty, as it would be whatever went wrong before."""
    return not any(each.size and (each.dtype.kind == "U" or each.any()) for each in arrays.values())


def has_nan(array: Array) -> bool:
    return array.dtype.kind in "fc" and array.size > 0 and bool(np.isnan(array.max()))


def _not_finite(name: str, array: Array, wanted: Array | None) -> Comparison | None:
    if array.dtype.kind not in "fc":
        return None
    comparable = wanted is not None and wanted.shape == array.shape and wanted.dtype.kind != "U"
    count = sum(
        int(np.count_nonzero(~np.isfinite(got) & (got != same if comparable else True)))
        for got, same in chunks(array, wanted if wanted is not None and comparable else array)
    )
    if not count:
        return None
    reason = f"{name} is {'NaN' if has_nan(array) else 'infinite'} in {count:,} of {array.size:,}"
    also = ", and has NaN in float32 too" if wanted is not None and has_nan(wanted) else ""
    return Comparison("non-finite", f"{reason} values{also}", leaf=name)


def joint_error(output: Arrays, reference: Arrays) -> float:
    """Return the error of many arrays taken as one, as suits gradients."""
    squared = size = 0.0
    for name, wanted in reference.items():
        if name in output and output[name].shape == wanted.shape:
            finite = np.isfinite(wanted)
            squared += float(np.square(np.abs(output[name] - wanted)[finite], dtype="f8").sum())
            size += float(np.square(np.abs(wanted[finite]), dtype="f8").sum())
    return float((squared / size) ** 0.5) if size else 0.0


def float32_change(after: Arrays, before: Arrays) -> Float32Change:
    """Say what became of every float32 value that was finite."""
    change: Float32Change = "identical"
    for name, old in before.items():
        new = after.get(name)
        if new is None or new.shape != old.shape:
            return "changed"
        if {old.dtype.kind, new.dtype.kind} - set("fc"):
            if not np.array_equal(new, old):
                return "changed"
            continue
        finite = np.isfinite(old)
        if not np.array_equal(new[finite], old[finite]):
            if not np.allclose(new[finite], old[finite], rtol=1e-4, atol=1e-5):
                return "changed"
            change = "rounding"
    return change
