"""Trace JAX where it evaluates a primitive, with `jit` off so that control flow is followed."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax._src import core, source_info_util

from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime.arrays import is_float
from dtype_lint.runtime.importing import real_path
from dtype_lint.runtime.places import is_framework_path
from dtype_lint.runtime.recording import OpSite, Recorder

_ELEMENTWISE = frozenset(
    {"add", "add_any", "sub", "mul", "div", "pow", "integer_pow", "square", "exp", "log", "log1p"}
    | {"sqrt", "rsqrt", "convert_element_type", "select_n", "max", "min"}
)


def owns(value: object) -> bool:
    return isinstance(value, jax.Array)


def key(tensor: Any) -> Hashable:
    return "jax", id(tensor)


def gpu_name() -> str | None:
    return str(jax.devices()[0].device_kind) if jax.default_backend() == "gpu" else None


def has_used_gpu() -> bool:
    if jax.default_backend() != "gpu":
        return False
    # An allocator that keeps no statistics is taken to be in use, as JAX prefers the GPU.
    return any((each.memory_stats() or {}).get("peak_bytes_in_use", 1) for each in jax.devices())


def work_of(name: str, args: Any, params: Any, output: Any) -> int:
    """Count the multiplications of a product."""
    if name == "dot_general":
        (summed, _), _ = params["dimension_numbers"]
        return int(output.size * math.prod(args[0].shape[axis] for axis in summed))
    if name == "conv_general_dilated":
        features = args[1].shape[params["dimension_numbers"].rhs_spec[0]]
        return int(output.size * args[1].size // features)
    return 0


def _site(recorder: Recorder) -> OpSite:
    """An equation that is replayed, as in a backward pass, remembers where it was written."""
    site = recorder.site()
    written = source_info_util._source_info_context.context.traceback
    if written is None:
        return site
    own = [each for each in written.frames if not is_framework_path(each.file_name)]
    frames = tuple(SourceLine(real_path(each.file_name), each.line_num) for each in own)
    return site._replace(frames=frames or site.frames)


@contextmanager
def tracing(recorder: Recorder) -> Iterator[None]:
    evaluate = core.EvalTrace.process_primitive
    evaluated = 0

    def traced(self: Any, primitive: Any, args: Any, params: Any) -> Any:
        nonlocal evaluated
        evaluated += 1
        started = evaluated
        result = evaluate(self, primitive, args, params)
        results = list(result) if primitive.multiple_results else [result]
        outputs = [each for each in results if is_float(each)]
        # A primitive that ran others, such as `remat`, has been reported through them.
        nested = evaluated != started and primitive.multiple_results
        if outputs and not nested and not recorder.busy:
            name = primitive.name
            if work := work_of(name, args, params, outputs[0]):
                recorder.count_work(args[0].dtype, work, outputs[0].size)
            carried = recorder.carried(filter(is_float, args), key)
            site = _site(recorder)
            recorder.record(name, site, list(args), carried, outputs, key, name in _ELEMENTWISE)
        return result

    core.EvalTrace.process_primitive = traced
    try:
        with jax.disable_jit():
            yield
    finally:
        core.EvalTrace.process_primitive = evaluate
