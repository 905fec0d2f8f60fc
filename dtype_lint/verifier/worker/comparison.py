"""Judge a half-precision result against the float32 one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dtype_lint.model.phrases import percent
from dtype_lint.model.verdicts import Verdict
from dtype_lint.runtime.arrays import (
    Array,
    dtype_name,
    is_float,
    leaves,
    relative_error,
    to_numpy,
)
from dtype_lint.runtime.failures import CannotRun
from dtype_lint.runtime.jobs import Float32Change

Arrays = dict[str, Array]


class Comparison(NamedTuple):
    verdict: Verdict
    reason: str
    error: float | None = None
    leaf: str | None = None  # The part of the result that failed.


def collect(result: Mapping[str, Any]) -> Arrays:
    """Copy the numbers out of a check's named results."""
    arrays = {}
    for name, leaf in named_leaves(result).items():
        array = to_numpy(leaf)
        if array is None and is_float(leaf):
            raise CannotRun(f"{name} is a {type(leaf).__name__} whose values cannot be read")
        if array is not None:
            arrays[name] = array.copy()
    return arrays


def named_leaves(result: Mapping[str, Any]) -> dict[str, Any]:
    return {place: leaf for name, value in result.items() for place, leaf in leaves(value, name)}


def came_back_float32(result: Mapping[str, Any]) -> bool:
    """Tell whether every framework tensor is float32. A NumPy array was converted on purpose."""
    tensors = (leaf for leaf in named_leaves(result).values() if is_float(leaf))
    own = [each for each in tensors if not isinstance(each, np.ndarray | np.generic)]
    return {dtype_name(each.dtype) for each in own} == {"float32"}


def compare(output: Arrays, reference: Arrays, tolerance: float | None) -> Comparison:
    """Find the worst part of a result. With no tolerance, it only has to be finite."""
    for name, array in output.items():
        wanted = reference.get(name)
        comparable = wanted is not None and wanted.shape == array.shape
        bad = ~np.isfinite(array) & (array != wanted if comparable else True)
        if bad.any():
            kind = "NaN" if np.isnan(array).any() else "infinite"
            reason = f"{name} is {kind} in {int(bad.sum()):,} of {array.size:,} values"
            if wanted is not None and np.isnan(wanted).any():
                reason += ", and has NaN in float32 too"
            return Comparison("non-finite", reason, leaf=name)
    if tolerance is None:
        return Comparison("pass", "finite")
    if missing := sorted(output.keys() ^ reference.keys()):
        return Comparison("inaccurate", f"{missing[0]} is there in only one of the two precisions")
    for name, array in output.items():
        if array.shape != reference[name].shape:
            shapes = f"{array.shape}, but {reference[name].shape} in float32"
            return Comparison("inaccurate", f"{name} has shape {shapes}", leaf=name)
    error, name = max((relative_error(output[name], reference[name]), name) for name in output)
    if error <= tolerance:
        return Comparison("pass", f"{percent(error)} from float32", error)
    reason = f"{name} is {percent(error)} from float32, over the tolerance of {percent(tolerance)}"
    return Comparison("inaccurate", reason, error, name)


def joint_error(output: Arrays, reference: Arrays) -> float:
    """Return the error of many arrays taken as one, as suits gradients."""
    distance = size = 0.0
    for name, wanted in reference.items():
        if name in output and output[name].shape == wanted.shape:
            finite = np.isfinite(wanted)
            distance += float(np.square(output[name][finite] - wanted[finite], dtype="f8").sum())
            size += float(np.square(wanted[finite], dtype="f8").sum())
    return float((distance / size) ** 0.5) if size else 0.0


def float32_change(after: Arrays, before: Arrays) -> Float32Change:
    """Say what became of every float32 value that was finite."""
    change: Float32Change = "identical"
    for name, old in before.items():
        new = after.get(name)
        if new is None or new.shape != old.shape:
            return "changed"
        finite = np.isfinite(old)
        if not np.array_equal(new[finite], old[finite]):
            if not np.allclose(new[finite], old[finite], rtol=1e-4, atol=1e-5):
                return "changed"
            change = "rounding"
    return change
