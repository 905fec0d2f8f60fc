"""Move a few operations to float32 and cast their result back. In float32 this changes nothing."""

import ast
from collections.abc import Callable

from dtype_lint.analysis import queries
from dtype_lint.analysis.values import HALF, Value
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import JAX, PROMOTES, TORCH
from dtype_lint.rules.support import dtype_sources
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, required

_INSIDE = ops.ARITHMETIC | {
    ops.MOVE, ops.JOIN, ops.CAST, ops.SUM, ops.MEAN, ops.SQUARE, ops.SQRT, ops.RSQRT, ops.POWER,
    ops.RECIPROCAL, ops.LOG, ops.EXP, ops.CLAMP, ops.MAXIMUM, ops.MINIMUM, ops.TRIG, ops.OUTER,
    ops.CONCAT, ops.FILL, ops.SELECT, ops.MATMUL, ops.BOUNDED,
}  # fmt: skip
_LARGEST_REGION = 24


def find_region(starts: list[Value], ends_at: Callable[[Value], bool]) -> dict[Value, bool]:
    """Return the ops from `starts` to where the values are small again, and which are the exits."""
    region: dict[Value, bool] = {}
    queue = list(starts)
    frame = queue[0].site.frame
    for value in queue:
        if value in region:
            continue
        if value.site.frame is not frame or len(region) > _LARGEST_REGION:
            raise Unfixable
        is_cast = value.op == ops.CAST and value not in starts
        region[value] = is_cast or ends_at(value)
        if not region[value]:
            users = [user for user in queries.consumers(value) if user.op != ops.COMPARE]
            users = [user for user in users if user.op != ops.JOIN or user.users]
            if not users or value in frame.flow.outputs or any(u.op not in _INSIDE for u in users):
                raise Unfixable
            queue += users
    return region


def widen(
    rewrite: Rewrite,
    starts: list[Value],
    ends_at: Callable[[Value], bool],
    already_wide: bool = False,
) -> None:
    """Upcast what enters the region, and cast back what leaves it."""
    region = find_region(starts, ends_at)
    preferred = None
    for value in region:
        promotes = value.framework in (TORCH, JAX) and value.api and value.api.mixing == PROMOTES
        if value in starts and already_wide:
            continue
        for index, role in enumerate(value.roles):
            source = value.inputs[index]
            if source.dtype != HALF or source in region or role not in "xyzsvlh":
                continue
            if value in starts or not promotes or value.op == ops.MATMUL:
                preferred = preferred or dtype_sources.of_operand(value.operand(index))
                rewrite.upcast(value.operand(index), value.framework)
                rewrite.safe &= queries.is_floating(source)
                if promotes and value.op != ops.MATMUL:
                    break
    for value, is_exit in region.items():
        if is_exit and not (value.op == ops.CAST and value not in starts) and value.dtype == HALF:
            _cast_back(rewrite, value, preferred, region)


def _cast_back(
    rewrite: Rewrite, value: Value, dtype: str | None, region: dict[Value, bool]
) -> None:
    users = value.users or []
    if users and all(user.op == ops.CAST and user.api and user.api.name for user in users):
        return
    site = value.site
    inside = {each for each, is_exit in region.items() if not is_exit}
    bound = site.scope.get((dtype or "").removesuffix(".dtype"))
    if not (bound is not None and bound.dtype == HALF and bound not in inside):
        dtype = dtype_sources.in_scope(site, inside)
    if isinstance(value.node, ast.AugAssign):
        raise Unfixable
    rewrite.cast(value.node, site, value.framework, required(dtype))


def only_user(value: Value, *kinds: str) -> bool:
    """Tell whether a value goes on into one op of some kinds, in its own function."""
    users = queries.consumers(value)
    if len(users) != 1 or users[0].site.frame is not value.site.frame:
        return False
    return users[0].op in kinds and isinstance(users[0].node, ast.expr)
