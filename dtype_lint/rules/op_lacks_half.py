"""An operation refuses half precision, or saturates in it.

## Why

Most linear algebra, FFTs, `cdist` and `quantile` have no half-precision kernel, and NumPy has no
bfloat16. `binary_cross_entropy` gets a sigmoid that has already saturated, and CUDA autocast
refuses it outright.

Quiet on: operands that are already upcast.

## Example

```diff
 moment = features.T @ targets
-return jnp.linalg.solve(gram, moment)
+wide_dtype = jnp.promote_types(gram.dtype, jnp.float32)
+return jnp.linalg.solve(gram.astype(wide_dtype), moment.astype(wide_dtype)).astype(
+    jnp.result_type(moment, 1.0)
+)
```

## Fix

The operands are upcast, which is safe. In TensorFlow and JAX a single real result is cast back; in
torch it stays float32, as it does under autocast. Unsafe inside `try`, where the code may have its
own way out. `.float()` before `.numpy()` is unsafe, unless the array becomes float32 anyway. Taking
the loss from the logits is unsafe, because it rounds differently in float32.
"""

import ast
import re
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import certainty, heuristics, paths, queries
from dtype_lint.analysis.domain.values import Dtype, Evidence, Operand, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Autocast, Quirk
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.autocast import on_cuda
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import BINARY, Role
from dtype_lint.model.edits import Replace
from dtype_lint.model.findings import Level
from dtype_lint.model.halves import BFLOAT16, BOTH, NEITHER, Halves
from dtype_lint.model.intents import FLOAT32, CastLike
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support import regions
from dtype_lint.rules.support.hazard import Hazard, Rule, half_names, quoted, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable

RULE = Rule("MXP105", "error", "An operation refuses half precision")

_FAMILIES = ("linalg.", "fft.", "signal.")  # No device has these in half precision.
_NO_NUMPY = "NumPy has no bfloat16, so `.numpy()` raises; call `.float()` first"


def check(graph: Graph) -> Iterator[Hazard]:
    for kind in (Op.LINALG, Op.FFT, Op.TO_NUMPY, Op.RESAMPLE, Op.KERNEL):
        for value in graph.ops(kind):
            yield from _missing_kernel(graph, value)
    for value in graph.ops(Op.BCE):
        yield from _cross_entropy(graph, value)


def _is_antialiased(value: Value) -> bool:
    keywords = getattr(value.node, "keywords", ()) if value.framework == TORCH else ()
    return any(k.arg == "antialias" and getattr(k.value, "value", True) for k in keywords)


def _missing_kernel(graph: Graph, value: Value) -> Iterator[Hazard]:
    lacks = BOTH if _is_antialiased(value) else value.api.lacks if value.api else NEITHER
    if value.site.autocast and value.api and on_cuda(value.api) is Autocast.WIDENS:
        return
    if (
        value.op is Op.FFT
        and any(each.dtype is Dtype.WIDE for each in value.inputs[1:])
        and "window" in ast.unparse(value.node)
    ):
        return  # The frames are multiplied by it first.
    halves = [each for each in queries.operands(value) if each.dtype is Dtype.HALF]
    if not halves and lacks:
        yield from _sometimes_half(graph, value, lacks)
    if not (lacks and halves) or value.site.frame.constructing:
        return
    if value.has_quirk(Quirk.INVERSE_FFT) and halves[0].evidence < Evidence.ESTABLISHED:
        return  # what comes from outside into an inverse transform is complex
    lacks &= value.site.halves & halves[0].halves
    name = quoted(getattr(value.node, "func", value.node), "This operation")
    level: Level | None = None
    if value.op is Op.TO_NUMPY:
        problem = _NO_NUMPY
        level = "warning" if _comes_from_a_model(halves[0]) else "note"
    else:
        # An input that nothing marks as an activation, such as coordinates, may be kept float32.
        if value.op is Op.RESAMPLE or not _is_activation(halves[0]):
            level = "warning"
        is_everywhere = value.op is not Op.RESAMPLE
        if value.op is Op.KERNEL and value.api and not any(w in value.api.name for w in _FAMILIES):
            level, is_everywhere = "note", False  # It was run on the CPU, and a GPU may have one.
        if value.api and value.api.in_place:  # Weights are often filled before any cast.
            level = "warning" if value.site.frame.instance else "note"
        where = "" if is_everywhere else " on the CPU"
        problem = (
            f"{name} has no kernel for {half_names(lacks)}{where} and raises; compute it in float32"
        )
    fix = Attempt(graph, "Compute it in float32", partial(_upcast, value=value, halves=lacks))
    yield Hazard(halves[0], problem, (), fix, only=lacks, at=value.node, at_most=level)


def _comes_from_a_model(value: Value) -> bool:
    """A bare parameter is too little: what is handed to NumPy is often data, or integers."""
    found = queries.sources(value, ops.MOVES)
    is_bare = all(each.op is Op.PARAMETER and not each.inputs for each in found)
    return not is_bare and (value.evidence >= Evidence.EXPECTED or queries.is_floating(value))


def _is_activation(value: Value) -> bool:
    path = queries.upstream_while(value, lambda each: each.dtype is Dtype.HALF, 30)
    return value.evidence is Evidence.ESTABLISHED or any(
        each.has(Trait.LOOKS_FLOATING) for each in path
    )


def _upcasts_by_device(value: Value, joins: list[Value]) -> bool:
    tests = [test for join in joins for test in paths.conditions(join.inputs[0].site)]
    return value.op is Op.RESAMPLE and any(
        heuristics.DEVICE.fits(test, value.site.frame.names) for test in tests
    )


def _sometimes_half(graph: Graph, value: Value, lacks: Halves) -> Iterator[Hazard]:
    """Report an operand that is upcast on some paths only, or is a float of unknown precision."""
    operand = value.input(Role.INPUT)
    if operand is None or not value.site.halves:
        return
    if operand.has(Trait.ON_SOME_PATHS):
        left = [
            each
            for each in queries.upstream(operand, {Op.JOIN, Op.MOVE})
            if each.op is Op.JOIN and each.dtype is Dtype.WIDE
        ]
        halves = [
            j for j in left if j.inputs[-1].dtype is Dtype.HALF and j.inputs[0].dtype is Dtype.WIDE
        ]
        uncovered = lacks & BFLOAT16 if halves else NEITHER
        for join in halves:
            uncovered -= join.halves if join.halves != BOTH else NEITHER
        # Resampling lacks half precision on the CPU alone, so an upcast for one device is right.
        if uncovered and value.op is not Op.TO_NUMPY and not _upcasts_by_device(value, halves):
            message = (
                "On the path that does not upcast, this has no kernel for bfloat16 and raises; "
                "always compute it in float32"
            )
            fix = Attempt(
                graph, "Compute it in float32", partial(_upcast, value=value, halves=lacks)
            )
            yield Hazard(
                halves[0].inputs[-1],
                message,
                (),
                fix,
                only=uncovered,
                at=value.node,
                at_most="warning",
            )
    elif value.op is Op.TO_NUMPY and operand.dtype is Dtype.UNKNOWN:
        path = list(queries.upstream(operand, {Op.MOVE, Op.CLAMP, *ops.ARITHMETIC}))
        if any(each.op is Op.DIVIDE for each in path) and any(
            each.op is Op.CALL and each.site for each in path
        ):
            yield Hazard(None, _NO_NUMPY, only=BFLOAT16, at=value.node, at_most="note")


def _upcast(rewrite: Rewrite, value: Value, halves: Halves) -> None:
    operands = [
        value.operand(index)
        for index, source in enumerate(value.inputs)
        if value.roles[index] in BINARY and source.dtype not in (Dtype.NUMBER, Dtype.INT)
        if source.dtype is not Dtype.WIDE or source.has(Trait.ON_SOME_PATHS)
    ]
    if value.api and value.api.in_place:
        raise Unfixable  # It would fill a copy.
    if paths.is_caught(value.site):
        rewrite.doubts("the code may rely on the exception")
    if value.op is Op.TO_NUMPY:
        _upcast_for_numpy(rewrite, operands[0])
        return
    named = regions.upcast(rewrite, operands, value.framework, halves, value.op is Op.LINALG)
    if value.framework == TORCH and value.op in (Op.RESAMPLE, Op.KERNEL):
        rewrite.doubts("on a GPU this works in half precision, and would then return float32")
    # Autocast returns float32 from these, so a cast back would change what works.
    is_single = value.api is not None and not value.api.several and "vals" not in value.api.name
    if value.dtype is Dtype.HALF and value.framework != TORCH and is_single:
        regions.cast_back(rewrite, value, {}, named)


def _upcast_for_numpy(rewrite: Rewrite, operand: Operand) -> None:
    value, node, site = operand
    if not (certainty.is_floating(value, site) or _comes_from_a_model(value)):
        raise Unfixable  # It may hold keys or indices.
    if value.halves != BFLOAT16 and not _becomes_float32(operand):
        rewrite.doubts("an array of any other dtype becomes float32 too")
    while value.node is node and heuristics.callee_name(node) == "cpu":  # It is quicker there.
        value, node, site = value.operand(0)
    rewrite.intend(CastLike(rewrite.editable(node, site), TORCH, FLOAT32), site)


def _becomes_float32(operand: Operand) -> bool:
    text = ast.unparse(operand.node) + ".numpy().astype("
    rest = ast.unparse(operand.site.statement).partition(text)[2]
    return bool(re.match(r"(\w+\.|')float32'?\)", rest))


def _cross_entropy(graph: Graph, loss: Value) -> Iterator[Hazard]:
    probabilities = loss.input(Role.INPUT)
    found = queries.sources(probabilities) if probabilities else []
    sigmoid = next(
        (each for each in found if each.op is Op.SIGMOID and each.dtype is Dtype.HALF), None
    )
    if sigmoid is None:
        if loss.site.region is not None:
            message = "CUDA autocast refuses this loss; use `binary_cross_entropy_with_logits`"
            yield Hazard(None, message, at=loss.node, mode=Mode.AUTOCAST)
        return
    message = (
        "A half-precision sigmoid saturates at 1, so this loss jumps to 100, and CUDA autocast "
        "refuses the call; take the loss from the logits with `binary_cross_entropy_with_logits`"
    )
    # A sigmoid of a layer's input is a hazard even in a loss, as the input is a model's output.
    evidence = max(sigmoid.evidence, Evidence.ASSUMED)
    fix = Attempt(
        graph, "Take the loss from the logits", partial(_use_logits, loss=loss, sigmoid=sigmoid)
    )
    yield Hazard(
        sigmoid, message, (related(sigmoid, "the sigmoid"),), fix, at=loss.node, evidence=evidence
    )


def _use_logits(rewrite: Rewrite, loss: Value, sigmoid: Value) -> None:
    rewrite.doubts("float32 then rounds differently")
    logits = sigmoid.operand(0)
    if sigmoid is not loss.input(Role.INPUT) or sigmoid.site.frame is not loss.site.frame:
        raise Unfixable
    written_here = loss.nodes[loss.roles.index(Role.INPUT)]
    if (
        written_here is sigmoid.node
        or loss.site.scope.get(ast.unparse(logits.node)) is logits.value
    ):
        rewrite.replace(written_here, loss.site, ast.unparse(logits.node))
    elif len(sigmoid.users or ()) == 1:
        rewrite.replace(sigmoid.node, sigmoid.site, ast.unparse(logits.node))
    else:
        raise Unfixable
    if loss.layer is not None:
        users = [each for each in rewrite.graph.ops(Op.BCE) if each.layer is loss.layer]
        if any(each.node is not loss.node for each in users):
            raise Unfixable
        name = rewrite.method_of(loss.layer.node, loss.layer.made_at, with_arguments=False)
        rewrite.add(Replace(name, "BCEWithLogitsLoss"))
    else:
        name = rewrite.method_of(loss.node, loss.site, with_arguments=False)
        rewrite.add(Replace(name, "binary_cross_entropy_with_logits"))
