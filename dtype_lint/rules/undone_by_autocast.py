"""Autocast narrows a float32 product of positions and frequencies to half precision again."""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import queries
from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.values import Value
from dtype_lint.edits import Enclose
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import BOTH, TORCH
from dtype_lint.rules.support import dtype_sources
from dtype_lint.rules.support.hazard import Hazard, related
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, attempt, required, span


def check(flow: Flow) -> Iterator[Hazard]:
    for trig in flow.ops.get(ops.TRIG, ()):
        if trig.framework != TORCH or not trig.inputs:
            continue
        for product in queries.angle_sources(trig.inputs[0]):
            site = product.site
            if product.op != ops.MATMUL or site.autocast is False or site.frame.constructing:
                continue
            if not queries.is_local(flow, site) or not all(
                map(_is_position_arithmetic, queries.operands(product))
            ):
                continue
            message = (
                "Autocast runs this product in half precision even on float32 inputs, so distant "
                "angles are wrong; use `torch.outer` or `*`, or turn autocast off here"
            )
            fix = attempt(
                flow, "Turn autocast off for the product", partial(_disable, product=product)
            )
            yield Hazard(
                product.node,
                "warning",
                message,
                BOTH,
                (related(trig, "becomes an angle here"),),
                fix,
            )


def _is_position_arithmetic(value: Value) -> bool:
    return not any(each.op in (ops.DENSE, ops.EMBED) for each in queries.sources(value))


def _disable(rewrite: Rewrite, product: Value) -> None:
    statement = product.site.statement
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.Return):
        raise Unfixable
    names = (
        dtype_sources.of_operand(product.operand(i))
        for i, role in enumerate(product.roles)
        if role in "xys"
    )
    tensor = required(
        next((name for name in names if name and name.endswith(".dtype")), None)
    ).removesuffix(".dtype")
    # Without autocast nothing reconciles the operands' dtypes, so they must already agree.
    rewrite.safe = len({each.dtype for each in queries.operands(product)}) == 1
    autocast = rewrite.spell("torch", "autocast", product.site)
    rewrite.add(Enclose(span(statement), f"with {autocast}({tensor}.device.type, enabled=False):"))
