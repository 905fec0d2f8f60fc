"""Trace a run, and name the operation at fault."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from dtype_lint.model.phrases import magnitude
from dtype_lint.model.verdicts import LARGEST, Origin
from dtype_lint.runtime import tracers
from dtype_lint.runtime.arrays import Array
from dtype_lint.runtime.recording import Cause, NonFiniteCause, OpSite, Recorder, Taint
from dtype_lint.verifier.worker.comparison import Comparison, collect, named_leaves


class Blame(NamedTuple):
    origin: Origin | None
    explanation: str


def trace(run: Callable[[], Mapping[str, Any]], recorder: Recorder) -> Mapping[str, Any]:
    """Run eagerly, operation by operation."""
    with ExitStack() as hooks:
        for framework in tracers.loaded():
            hooks.enter_context(framework.tracing(recorder))
        hooks.enter_context(np.errstate(call=recorder.note_numpy_error, all="call", under="ignore"))
        hooks.enter_context(recorder.stack.following())
        return run()


def blame_non_finite(
    recorder: Recorder, result: Mapping[str, Any], failure: Comparison, dtype: str
) -> Blame:
    assert failure.leaf is not None
    tensor = named_leaves(result)[failure.leaf]
    cause = _cause_of(recorder, tensor, collect({"": tensor})[""])
    if cause is None:
        return Blame(None, "")
    wanted = cause.float32_peak
    if cause.kind is NonFiniteCause.LITERAL and not cause.made_nan:
        text = f"the infinity that {cause.op} brings in is not absorbed later"
    elif wanted is not None and LARGEST[dtype] < wanted < math.inf:
        text = f"{cause.op} overflows {dtype}, where float32 reaches {magnitude(wanted)}"
    else:
        text = f"{cause.op} makes {'a NaN' if cause.made_nan else 'an infinity'}"
        if wanted is not None and math.isfinite(wanted):
            text += f", where float32 reaches {magnitude(wanted)}"
    return Blame(_origin(cause.site, cause.op, wanted), text)


def _cause_of(recorder: Recorder, tensor: Any, array: Array) -> Cause | None:
    for framework in tracers.loaded():
        if framework.owns(tensor) and (taint := recorder.taint_of(framework.key(tensor))):
            return taint.cause
    # The result left its framework as a list or an array: find the tensor that it was made from.
    has_nan = bool(np.isnan(array).any())
    count = int((~np.isfinite(array)).sum())
    alike = [taint for taint in recorder.taints if taint.has_nan == has_nan]
    if same := [taint for taint in alike if (taint.size, taint.count) == (array.size, count)]:
        return same[-1].cause
    if unused := [taint for taint in alike if not taint.used]:
        return min(unused, key=_suspicion).cause
    return recorder.numpy_cause or (alike[-1].cause if alike else None)


def _suspicion(taint: Taint) -> tuple[int, int]:
    return taint.cause.kind, taint.cause.order


def blame_inaccurate(recorder: Recorder, threshold: float, dtype: str) -> Blame:
    """Name the first module whose output departs from float32, and the first such op in it."""
    layer = next((each for each in recorder.layers if each.error > threshold), None)
    steps = [step for step in recorder.steps if step.error > threshold]
    if layer is not None:
        own = [step for step in steps if step.site.module == layer.name]
        steps = own or [s for s in steps if (s.site.module or "").startswith(f"{layer.name}.")]
    text = "" if layer is None else f"{layer.name} is the first module to depart from float32"
    if not steps:
        return Blame(None, text)
    step = steps[0]
    text = f"{text}, at {step.op}" if text else f"{step.op} is the first op to depart from float32"
    if LARGEST[dtype] < step.float32_peak < math.inf:
        text += f", which overflows {dtype} where float32 reaches {magnitude(step.float32_peak)}"
    site = step.site if layer is None else step.site._replace(module=layer.name)
    return Blame(_origin(site, step.op, step.float32_peak), text)


def _origin(site: OpSite, op: str, wanted: float | None) -> Origin | None:
    if not site.frames:
        return None
    wanted = wanted if wanted is not None and math.isfinite(wanted) else None
    return Origin(*site.frames[0], op, site.module, wanted, tuple(dict.fromkeys(site.frames[1:])))
