"""The model silently goes on in float32: a sublayer has no dtype, or a mix promotes."""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import queries
from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.values import DOUBTFUL, UPCAST, WIDE, Value
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import BOTH
from dtype_lint.rules.support import casts
from dtype_lint.rules.support.hazard import Hazard, quoted, related
from dtype_lint.rules.support.rewrite import Rewrite, attempt


def check(flow: Flow) -> Iterator[Hazard]:
    for node, site in flow.without_dtype:
        message = (
            f"{quoted(node.func, 'This sublayer')} is not given its parent's dtype, so it returns "
            "float32 whatever was asked for; pass `dtype=self.dtype`"
        )
        add = partial(Rewrite.keyword, node=node, site=site, name="dtype", text="self.dtype")
        yield Hazard(node, "note", message, BOTH, (), attempt(flow, "Pass the parent's dtype", add))
    refused = {origin for clash in flow.clashes for origin in clash.wide.value.origins}
    for promotion in flow.promotions:
        op, wide, half = promotion
        origins = wide.value.origins
        if not origins or not refused.isdisjoint(origins) or not queries.is_local(flow, op.site):
            continue
        if half is None or half.value.evidence == DOUBTFUL or op.site.autocast:
            continue
        if op.op == ops.COMPARE or not _leaves_as_float32(flow, op):
            continue
        if wide.value.facts & UPCAST and origins[0].op != ops.CAST:
            continue  # already reported where it was first promoted
        message = (
            f"{quoted(wide.node, 'This operand')} is float32, so the result is too, and it is "
            "returned without a cast back; cast it to the other operand's dtype"
        )
        narrow = partial(casts.narrow, promotion=promotion)
        fix = (
            None if wide.value.facts & UPCAST else attempt(flow, "Cast the float32 operand", narrow)
        )
        ends = tuple(related(origin, "becomes float32 here") for origin in origins[:3])
        yield Hazard(op.node, "note", message, op.halves, ends, fix)


def _leaves_as_float32(flow: Flow, op: Value) -> bool:
    queue, seen = [op], {op}
    for value in queue:
        if value in flow.outputs or (
            value.op == ops.RESULT and value.data.instance is not value.site.frame.instance
        ):
            return True
        for user in queries.consumers(value):
            if user.dtype == WIDE and user.op != ops.CAST and user not in seen and len(seen) < 60:
                seen.add(user)
                queue.append(user)
    return False
