"""Fix a clash between the branches, or the steps, of traced control flow."""

import ast
from functools import partial

from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.values import Clash, Operand, Trait
from dtype_lint.frameworks.arrays import JAX, Framework
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.intents import FLOAT32, CastLike, Like
from dtype_lint.rules.support import casts, likes, ranges
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, Way


def ways(clash: Clash) -> list[Way]:
    safe = [_widen_the_callback, _keep_the_carry] if _framework(clash) == JAX else [_to_policy]
    return [partial(way, clash=clash) for way in (*safe, _by_guess)]


def _framework(clash: Clash) -> Framework:
    return clash.op.framework or clash.wide.value.framework


def _is_loop(clash: Clash) -> bool:
    call = clash.op.node
    name = ast.unparse(call.func) if isinstance(call, ast.Call) else ""
    return clash.half is not None and not name.endswith("cond")


def _to_policy(rewrite: Rewrite, clash: Clash) -> None:
    wide, layer = clash.wide, likes.layer_at(clash.wide.site)
    if _is_loop(clash) or ranges.needs_float32(wide.value) or not (layer and layer.cls.declared):
        raise Unfixable
    if casts.holds_large_constant(rewrite.graph, wide.value) or not layer.cls.framework.has_policy:
        raise Unfixable
    like = Like("self.compute_dtype", is_dtype=True)
    if wide.value.node is wide.node and wide.value.api and wide.value.const in (0, 1):
        casts.retype(rewrite, wide.value, like)
    else:
        casts.cast(rewrite, wide, _framework(clash), like)


def _is_only_a_callback(returned: Operand, clash: Clash) -> bool:
    """Tell whether a function is called by this control flow, and by nothing else."""
    function, outer = returned.site.frame.node, returned.site.frame.outer
    if isinstance(function, ast.Lambda):
        return function in ast.walk(clash.op.node)
    if outer is None or outer is not clash.op.site.frame:
        return False
    name = getattr(function, "name", "")
    return sum(getattr(each, "id", "") == name for each in ast.walk(outer.node)) == 1


def _widen_the_callback(rewrite: Rewrite, clash: Clash) -> None:
    """The other side has one fixed dtype, so this one had it too in every run that worked."""
    _, wide, half = clash
    if half is None or not _is_only_a_callback(half, clash) or wide.value.origins != (wide.value,):
        raise Unfixable
    if wide.value.asked is dtypes.FLOAT32:
        like = FLOAT32
    elif wide.value.asked is None and wide.value.op is not Op.CONVERT:
        like = Like(rewrite.builtin("float", half.site), is_dtype=True)
    else:
        raise Unfixable
    rewrite.intend(CastLike(rewrite.editable(half.node, half.site), JAX, like, "number"), half.site)


def _keep_the_carry(rewrite: Rewrite, clash: Clash) -> None:
    """A loop's body must return the dtype that it is given."""
    _, wide, half = clash
    if half is None or not _is_loop(clash) or not _is_only_a_callback(wide, clash):
        raise Unfixable
    carries = [p for p in wide.site.frame.parameters if p.inputs and p.inputs[0] is half.value]
    if len(carries) != 1 or half.value.has(Trait.WEAK):
        raise Unfixable
    names = (name for name, value in wide.site.scope.items() if value is carries[0])
    of_a_number = next((Like(each, may_be_integer=True) for each in names), None)
    like = likes.required(likes.tied(carries[0], wide.site) or of_a_number)
    casts.cast(rewrite, wide, JAX, like)


def _by_guess(rewrite: Rewrite, clash: Clash) -> None:
    wide, half = clash.wide, clash.half
    if ranges.needs_float32(wide.value):
        raise Unfixable
    rewrite.doubts("the other branch or step may have another dtype")
    like = likes.tied(half.value, wide.site) if half else None
    casts.cast(rewrite, wide, _framework(clash), like or likes.guessed(rewrite, wide.site))
