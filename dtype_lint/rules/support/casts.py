"""Choose where to cast so that float32 and half precision no longer clash."""

import ast
from functools import partial

from dtype_lint.analysis import masks, queries
from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.objects import Layer
from dtype_lint.analysis.tensors import is_numpy_number
from dtype_lint.analysis.values import (
    BOOL,
    EXTREME,
    HALF,
    INT,
    NUMPY,
    OPTIONAL,
    SCALAR,
    UPCAST,
    WEAK,
    WIDE,
    Clash,
    Operand,
    Value,
)
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import JAX, KERAS, TF, TORCH
from dtype_lint.rules.support import dtype_sources
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, required

_EXACT_OPS = (
    ops.ARITHMETIC
    | ops.ALIASES
    | {
        ops.WRITE,
        ops.MOVE,
        ops.JOIN,
        ops.TRIANGLE,
        ops.FILL,
        ops.SUM,
        ops.CLAMP,
        ops.CONCAT,
    }
)
_PLAIN_MEETINGS = ops.ARITHMETIC | {ops.CONCAT, ops.SELECT}
_FAR = 300


def promotions_by_op(flow: Flow) -> dict[Value, Clash]:
    if len(flow.promoted) < len(flow.promotions):
        flow.promoted = {promotion.op: promotion for promotion in flow.promotions}
    return flow.promoted


def _is_wide(value: Value) -> bool:
    return value.dtype in (WIDE, NUMPY)


def boundary(flow: Flow, wide: Operand) -> Operand | None:
    """Return the argument by which this file hands the float32 to imported code."""
    for value in queries.upstream_while(wide.value, _is_wide, _FAR):
        if value.op == ops.PARAMETER and _is_wide(value):
            for argument in value.data or ():
                if queries.is_local(flow, argument.site):
                    return Operand(*argument)
    return None


def _is_exact(origin: Value) -> bool:
    """Tell whether an origin makes zeros, ones or a 0/1 mask, which are exact in half."""
    if origin.site.frame.constructing:
        return False
    if origin.op == ops.CAST:
        return bool(origin.inputs) and masks.is_zero_one(origin.inputs[0])
    return origin.op == ops.INDICATOR or (origin.op == ops.FILLED and _fits(origin.const))


def at_origins(rewrite: Rewrite, clashes: list[Clash]) -> None:
    """Make exact values in the right dtype at once, in place of casting them at each use."""
    origins = list(
        dict.fromkeys(origin for clash in clashes for origin in clash.wide.value.origins)
    )
    if not all(map(_is_exact, origins)):
        raise Unfixable
    meetings = promotions_by_op(rewrite.flow) | {clash.op: clash for clash in rewrite.flow.clashes}
    for origin in {origin.node: origin for origin in origins}.values():
        _retype(rewrite, origin, _partners(origin, meetings))


def _retype(rewrite: Rewrite, origin: Value, partners: list[Operand]) -> None:
    near = [half for half in partners if half.site.frame is origin.site.frame]
    candidates = [dtype_sources.of_operand(half) for half in near]
    usable = [text for text in candidates if text and dtype_sources.holds_at(text, origin.site)]
    dtype = required(usable[0] if usable else dtype_sources.in_scope(origin.site))
    node, name = origin.node, origin.api.name if origin.api else ""
    if isinstance(origin.data, ast.expr):
        rewrite.replace(origin.data, origin.site, dtype)
    elif name == "float" and isinstance(node, ast.Call):
        rewrite.replace_method(node, origin.site, f"to({dtype})")
    elif origin.op != ops.CAST and name != "tensorflow.fill":
        rewrite.keyword(node, origin.site, "dtype", dtype)
    else:
        raise Unfixable


def _fits(constant: float | None) -> bool:
    return constant is not None and (abs(constant) <= 1e4 or abs(constant) == float("inf"))


def _partners(origin: Value, meetings: dict[Value, Clash]) -> list[Operand]:
    """Return the half tensors that an origin meets. It must do nothing else that needs float32."""
    partners: list[Operand] = []
    queue, seen = [origin], {origin}
    for value in queue:
        for user in queries.consumers(value):
            if user in seen:
                continue
            seen.add(user)
            if len(seen) > _FAR:
                raise Unfixable
            if user in meetings:
                partners += filter(None, [meetings[user].half])
            elif (
                user.facts & UPCAST
                or user.op in (ops.COMPARE, ops.CAST)
                or user.dtype in (INT, BOOL)
            ):
                continue  # it has met half precision already, or only its truth is used
            elif user.op == ops.CALL and any(map(_is_activation, user.inputs)):
                continue  # unknown code that is given the activations too
            elif user.op == ops.JOIN and any(each in meetings for each in user.inputs):
                continue  # a buffer that a loop fills with half-precision values
            elif (
                user.op in ops.ARITHMETIC
                and user.framework in (TORCH, JAX)
                and _has_inexact_tensor(user)
            ):
                continue  # that tensor decides the precision, as before
            elif user.op in _EXACT_OPS and _stays_exact(user):
                queue.append(user)
            else:
                raise Unfixable
    return partners


def _is_activation(value: Value) -> bool:
    return value.dtype == HALF or bool(value.facts & UPCAST)


def _has_inexact_tensor(value: Value) -> bool:
    tensors = [each for each in value.inputs if each.dtype not in (SCALAR, INT, BOOL)]
    # A cast to another tensor's dtype shares that tensor's origins, but not its values.
    return any(
        not each.origins
        or not all(map(_is_exact, each.origins))
        or (each.op == ops.CAST and each not in each.origins)
        for each in tensors
    )


def _stays_exact(value: Value) -> bool:
    constants = [abs(each.const) for each in value.inputs if each.const]
    if any(size < 1e-4 or not _fits(size) for size in constants):
        return False
    return all(map(_is_exact, value.origins))


def at_meetings(rewrite: Rewrite, clashes: list[Clash]) -> None:
    for clash in clashes:
        ways = (_at_promotions, _at_refusal, _at_boundary)
        rewrite.try_ways(*(partial(way, clash=clash) for way in ways))


def _at_promotions(rewrite: Rewrite, clash: Clash) -> None:
    """Cast where float32 first widens a half tensor, so that what follows stays in half."""
    promotions = promotions_by_op(rewrite.flow)
    path = list(queries.upstream_while(clash.wide.value, _is_wide, _FAR))
    first = [
        promotions[v]
        for v in path
        if v in promotions and not promotions[v].wide.value.facts & UPCAST
    ]
    if not first or any(value.op == ops.CAST and value.facts & UPCAST for value in path):
        raise Unfixable
    for node in dict.fromkeys(promotion.op.node for promotion in first):
        # One line may run in several contexts, of which only some have a half tensor in scope.
        ways = [partial(narrow, promotion=each) for each in first if each.op.node is node]
        if not rewrite.try_ways(*ways):
            raise Unfixable


def narrow(rewrite: Rewrite, promotion: Clash) -> None:
    """Cast the float32 side of a silent promotion, where that loses nothing that matters."""
    op, wide, half = promotion
    if is_numpy_number(wide.value):  # as a Python float it is weakly typed
        rewrite.wrap(wide.node, wide.site, rewrite.builtin("float", wide.site) + "(", ")")
        return
    if half is None or op.op not in _PLAIN_MEETINGS or not queries.is_floating(half.value):
        raise Unfixable
    if _holds_large_constant(rewrite.flow, wide.value) or queries.becomes_angle(op):
        raise Unfixable
    _cast(rewrite, wide, op.framework, required(dtype_sources.for_meeting(half)))


def _holds_large_constant(flow: Flow, value: Value) -> bool:
    if not value.facts & EXTREME:
        return False
    return any(value in mask.holders and not mask.infinite for mask in masks.masks(flow))


def _cast(rewrite: Rewrite, wide: Operand, framework: str, dtype: str) -> None:
    if wide.value.dtype == NUMPY:
        convert = rewrite.spell("jax.numpy", "asarray", wide.site)
        rewrite.wrap(wide.node, wide.site, convert + "(", f", {dtype})")
    else:
        rewrite.cast(wide.node, wide.site, framework, dtype)


def _at_refusal(rewrite: Rewrite, clash: Clash) -> None:
    op, wide, half = clash
    framework = op.framework or wide.value.framework
    if half is None:
        dtype = dtype_sources.in_scope(op.site) or _dtype_of_weights(op)
        _cast(rewrite, wide, framework, required(dtype))
    elif op.op == ops.WRITE and op.inputs[0] is wide.value:
        rewrite.cast(half.node, half.site, framework, required(dtype_sources.of_operand(wide)))
    elif framework in (TF, KERAS) and queries.becomes_angle(op):
        rewrite.upcast(half, framework)  # rounding positions would be the next bug
    elif op.op == ops.DIVIDE and framework in (TF, KERAS) and wide.value.facts & UPCAST:
        rewrite.upcast(half, framework)  # a float32 sum may not fit; the quotient does
        rewrite.cast(op.node, op.site, framework, required(dtype_sources.for_meeting(half)))
    else:
        elsewhere = half.site is not wide.site
        dtype = dtype_sources.in_scope(wide.site) if elsewhere else dtype_sources.for_meeting(half)
        _cast(rewrite, wide, framework, required(dtype))


def _dtype_of_weights(op: Value) -> str | None:
    layer = getattr(op.node, "func", None)
    if op.framework != TORCH or layer is None or not dtype_sources.is_plain(layer):
        return None
    called = op.site.frame.instance and op.site.frame.instance.attributes.get(
        getattr(layer, "attr", "")
    )
    plain = isinstance(op.data, Layer) and op.op == ops.DENSE and op.api and op.api.slots == "x"
    # These hooks replace `weight` with a copy that `model.half()` does not cast.
    hooked = any(hook in op.site.frame.module.text for hook in ("weight_norm", "spectral_norm"))
    if (
        plain
        and not hooked
        and (called is op.data or op.site.scope.get(getattr(layer, "id", "")) is op.data)
    ):
        return f"{ast.unparse(layer)}.weight.dtype"
    sure = isinstance(called, Layer) and op.op in (ops.DENSE, ops.ATTENTION)
    return f"next({ast.unparse(layer)}.parameters()).dtype" if sure else None


def _at_boundary(rewrite: Rewrite, clash: Clash) -> None:
    """Cast an argument on the way, when the op itself cannot be edited."""
    for value in queries.upstream_while(clash.wide.value, _is_wide, _FAR):
        if value.op != ops.PARAMETER or not _is_wide(value) or value.facts & (EXTREME | WEAK):
            continue
        for argument in value.data or ():
            dtype = dtype_sources.in_scope(argument.site)
            optional = argument.value.facts & OPTIONAL
            if (
                dtype
                and not optional
                and queries.is_local(rewrite.flow, argument.site)
                and not queries.becomes_angle(value)
            ):
                _cast(rewrite, argument, value.framework, dtype)
                return
    raise Unfixable
