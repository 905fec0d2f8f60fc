"""Give a mask's constant a value that fits the tensor it ends up in."""

import ast

from dtype_lint.analysis import masks
from dtype_lint.analysis.frames import Flow, Site
from dtype_lint.analysis.masks import Mask
from dtype_lint.analysis.values import HALF, WIDE, Value
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import JAX, TF, TORCH
from dtype_lint.rules.support import dtype_sources
from dtype_lint.rules.support.rewrite import Rewrite, required


def framework_of(mask: Mask) -> str:
    return mask.entry.framework or mask.entry.site.frame.framework


def target_dtype(mask: Mask) -> str:
    """Return the dtype that the constant must fit, as an expression that holds where it enters."""
    entry, narrowed = mask.entry, mask.narrowed
    placed_here = narrowed is entry or (narrowed is None and entry.op in (ops.FILL, ops.SELECT))
    if placed_here and (own := dtype_sources.of_result(entry, exact=True)):
        return own
    if narrowed is not None and narrowed is not entry:
        later = dtype_sources.of_result(narrowed)
        same_statement = narrowed.site is entry.site
        if later and (same_statement or dtype_sources.holds_at(later, entry.site)):
            return later
    if narrowed is None and entry.dtype == WIDE:
        return ""
    return required(dtype_sources.in_scope(entry.site))


def is_spelt_out(node: ast.expr, value: Value) -> bool:
    """Tell whether a constant is written here, and not read from a name that users may set."""
    return (
        value.node is node
        and all(not isinstance(each, ast.Name) or each.id != "self" for each in ast.walk(node))
        and all(inner.site is value.site for inner in value.inputs)
    )


def bound_constant(rewrite: Rewrite, mask: Mask, halve: bool, replace: bool = False) -> None:
    """Write the dtype's limit in place of the constant, or beside it so that float32 keeps it."""
    _, node, site = mask.constant
    framework, negative = framework_of(mask), mask.number < 0
    dtype = target_dtype(mask) or rewrite.float32(framework, site)
    # Alone in `tf.fill`, a typed limit would change the dtype of the tensor.
    python = not replace or (framework == TF and mask.entry.dtype != HALF)
    limit = rewrite.limit(framework, dtype, "min" if negative else "max", site, python)
    limit += " / 2" if halve else ""
    if replace:
        rewrite.replace(node, site, limit)
    else:
        choose = rewrite.builtin("max" if negative else "min", site)
        rewrite.wrap(node, site, f"{choose}(", f", {limit})")


def rivals(flow: Flow, mask: Mask) -> list[Mask]:
    """Return the other finite masks that end up in the same scores."""
    holders = {value for value in mask.holders if value.op not in ops.ALIASES}
    found = []
    for other in masks.masks(flow):
        if other.constant.node is mask.constant.node or other.infinite or other.bounds:
            continue
        shared = [value for value in other.holders if value in holders]
        # Masks over separate keys compete only in rows that are wholly masked, then overwritten.
        apart = (
            shared and shared[0].op == ops.CONCAT and all(map(masks.nan_is_handled, mask.softmaxes))
        )
        if shared and not apart and _truly_meet(shared[0], mask, other):
            found.append(other)
    return found


def _truly_meet(value: Value, mask: Mask, other: Mask) -> bool:
    """Two masks that reach an op by the same input are alternatives, from different branches."""
    if value is mask.entry or value is other.entry:
        return True
    inputs = [{each for each in value.inputs if each in one.holders} for one in (mask, other)]
    return inputs[0] != inputs[1]


def only_softmax_sees(mask: Mask) -> bool:
    """Tell whether any huge value would give the same float32 results as this one."""
    plain = all(softmax.op != ops.LOG_SOFTMAX for softmax in mask.softmaxes)
    return bool(mask.softmaxes) and plain and not mask.inspected and not mask.scaled


def at_least(rewrite: Rewrite, node: ast.AST, site: Site, framework: str, floor: str) -> None:
    if framework == TORCH:
        rewrite.wrap(node, site, "", f".clamp(min={floor})")
    else:
        package, member = {TF: ("tensorflow", "maximum"), JAX: ("jax.numpy", "maximum")}.get(
            framework, ("keras", "ops.maximum")
        )
        rewrite.wrap(node, site, rewrite.spell(package, member, site) + "(", f", {floor})")
