"""Write one cast, and never a cast of a cast."""

import ast

from dtype_lint.analysis import masks
from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.values import EXTREME, NUMPY, WIDE, Clash, Operand, Value
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import JAX, TORCH
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable


def promotions_by_op(flow: Flow) -> dict[Value, Clash]:
    if len(flow.promoted) < len(flow.promotions):
        flow.promoted = {promotion.op: promotion for promotion in flow.promotions}
    return flow.promoted


def is_wide(value: Value) -> bool:
    return value.dtype in (WIDE, NUMPY)


def is_written_cast(operand: Operand) -> bool:
    value = operand.value
    is_call = value.node is operand.node and isinstance(value.node, ast.Call)
    return is_call and value.op == ops.CAST and bool(value.api and value.api.name)


def holds_large_constant(flow: Flow, value: Value) -> bool:
    if not value.facts & EXTREME:
        return False
    return any(value in mask.holders and not mask.infinite for mask in masks.masks(flow))


def cast(rewrite: Rewrite, operand: Operand, framework: str, dtype: str) -> None:
    value, node, site = operand
    speller = rewrite.speller(framework, site)
    if is_written_cast(operand):
        retype(rewrite, value, dtype)
    elif value.dtype == NUMPY and framework == JAX:
        rewrite.around(node, site, speller.number_as(dtype))
    else:
        rewrite.around(node, site, speller.cast(dtype))


def retype(rewrite: Rewrite, value: Value, dtype: str) -> None:
    """Give another dtype to a cast, or to an operation that makes a tensor."""
    node, name = value.node, value.api.name if value.api else ""
    if isinstance(value.data, ast.expr):
        asked = ast.unparse(value.data)
        # In Keras `self.dtype` is float32, and is what a fix has to undo.
        if asked.endswith(".dtype") and asked != "self.dtype":
            raise Unfixable  # Callers disagree about it, so changing it would never end.
        if value.framework == TORCH and name in ("type_as", "type", "to") and "float" not in asked:
            raise Unfixable
        rewrite.replace(value.data, value.site, dtype)
    elif name == "float" and isinstance(node, ast.Call):
        rewrite.replace_method(node, value.site, f"to({dtype})")
    elif value.op != ops.CAST and name != "tensorflow.fill":
        rewrite.keyword(node, value.site, "dtype", dtype)
    else:
        raise Unfixable
