"""Judge what a model would learn: its gradients, and the updates of its own training step."""

import math
from typing import Any

import numpy as np

from dtype_lint.model.phrases import magnitude, percent
from dtype_lint.verifier.worker.comparison import Comparison, compare, joint_error
from dtype_lint.verifier.worker.results import Arrays

_WORTH_A_WARNING, _USELESS = 0.25, 0.75
_NOISE = 1e-4
_FAINTEST = 1e-10  # A real scaler would rise further than ours to keep it.
_WRONG_FACTOR = 2.0  # Other random draws turn an update, and hardly change its length.
_SHARE_THAT_MATTERS = 0.01
_OF_THE_FORWARD_PASS = ("the output", "the added losses")


def compare_gradients(output: Arrays, reference: Arrays, tolerance: float) -> Comparison:
    found = compare(output, reference, None)
    gradients = {name: each for name, each in reference.items() if name.startswith("the gradient")}
    if found.verdict != "pass":
        return found
    error = joint_error(output, gradients)
    text = f"the gradients are finite, but {percent(error)} from float32"
    if error > max(_USELESS, tolerance):
        worst = max(gradients, key=lambda name: _squares(output.get(name, 0) - gradients[name]))
        return Comparison("inaccurate", text, error, worst)
    if tolerance < 1 and (lost := _lost_gradient(output, gradients)):
        return Comparison("inaccurate", f"{lost} is all zeros, and is not in float32", 1.0, lost)
    return found._replace(warnings=(text,)) if error > max(_WORTH_A_WARNING, tolerance) else found


def _lost_gradient(output: Arrays, reference: Arrays) -> str | None:
    """Some gradients, such as that of a key's bias, are zero but for float32's own rounding."""
    total = sum(map(_squares, reference.values())) / (sum(e.size for e in reference.values()) or 1)
    for name, wanted in reference.items():
        is_real = _squares(wanted) > wanted.size * max(total * _NOISE**2, _FAINTEST**2)
        if is_real and not np.any(output.get(name, 0)):
            return name
    return None


def _squares(array: Any) -> float:
    return float(np.square(np.abs(np.nan_to_num(array, posinf=0, neginf=0)), dtype="f8").sum())


def compare_training(
    output: Arrays, reference: Arrays, tolerance: float, draws_alike: bool
) -> Comparison:
    """A difference is only a warning: the statistics of a small batch magnify rounding."""
    found = compare(output, reference, None)
    got, wanted = (
        {name: each for name, each in arrays.items() if name.startswith(_OF_THE_FORWARD_PASS)}
        for arrays in (output, reference)
    )
    if found.verdict != "pass" or not draws_alike or not wanted:
        return found
    values = compare(got, wanted, max(_WORTH_A_WARNING, tolerance))
    if values.verdict == "pass":
        return found
    return found._replace(warnings=(f"in training, {values.reason.partition(', over the')[0]}",))


def compare_updates(output: Arrays, reference: Arrays, tolerance: float) -> Comparison:
    found = compare(output, reference, None)
    if found.verdict != "pass":
        return found
    got, wanted = (
        {name: float(np.linalg.norm(each.astype("f8"))) for name, each in arrays.items()}
        for arrays in (output, reference)
    )
    total, error = math.hypot(*wanted.values()), joint_error(output, reference)
    lengths = [("the step", math.hypot(*got.values()), total)]
    lengths += [
        (n, got.get(n, 0.0), w) for n, w in wanted.items() if w > _SHARE_THAT_MATTERS * total
    ]
    for name, length, right in lengths if error > tolerance else ():
        if not right / _WRONG_FACTOR <= length <= right * _WRONG_FACTOR:
            return Comparison("inaccurate", f"{name} {_how_far(length, right)}", error)
    if error > max(_WORTH_A_WARNING, tolerance):
        warning = f"the updates have the right size, but are {percent(error)} from float32"
        return found._replace(warnings=(warning,))
    return found


def _how_far(length: float, right: float) -> str:
    if not length:
        return "changes nothing, though it does in float32"
    factor, word = max((right / length, "small"), (length / right, "large"))
    return f"is {magnitude(factor)} times too {word}, against float32"
