"""What a loss's autograd graph shows, without running or unpacking any of it."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from dtype_lint.model.halves import HALVES
from dtype_lint.runtime.arrays import dtype_name


class Survey(NamedTuple):
    half: str | None
    work: Counter[str]  # Multiplications in products, by dtype.
    is_compiled: bool


def _nodes(loss: Any) -> Iterator[Any]:
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            waiting += [each for each, _ in node.next_functions]


def leaves_of(loss: Any) -> list[Any]:
    """Return the tensors into which a backward pass from here would put a gradient."""
    return [node.variable for node in _nodes(loss) if hasattr(node, "variable")]


def survey(loss: Any) -> Survey:
    dtypes, work, is_compiled = set[str](), Counter[str](), False
    for node in _nodes(loss):
        results = getattr(node, "_input_metadata", ())
        dtypes.update(dtype_name(getattr(each, "dtype", "")) for each in results)
        if node.name().startswith("CompiledFunction"):
            is_compiled = True
            saved = (getattr(each, "data", None) for each in node._raw_saved_tensors)
            dtypes.update(dtype_name(getattr(each, "dtype", "")) for each in saved)
        elif results and (count := _multiplications(node, results[0])):
            work[dtype_name(results[0].dtype)] += count
    half = next((each for each in HALVES if each in dtypes), None)
    return Survey(half, Counter() if is_compiled else work, is_compiled)


def _multiplications(node: Any, result: Any) -> int:
    name = node.name()
    if not name.startswith(("Mm", "Addmm", "Bmm", "Baddbmm", "Convolution", "ScaledDotProduct")):
        return 0
    shapes = [
        tuple(source._input_metadata[index].shape) if source else ()
        for source, index in node.next_functions
    ]
    size: int = math.prod(result.shape)
    if name.startswith("Convolution"):
        return size * int(math.prod(shapes[1][1:] or shapes[0][1:2]))
    if name.startswith("ScaledDotProduct"):
        return 2 * size * int((shapes[1] or shapes[2] or shapes[0] or (1, 1))[-2])
    first, second = shapes[-2:]
    return size * int(first[-1] if first else second[-2] if second else 0)
