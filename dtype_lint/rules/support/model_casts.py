"""Find where the source itself makes weights or state half precision, and undo that."""

import ast

from dtype_lint.analysis import heuristics, queries
from dtype_lint.analysis.domain.values import Dtype, Items, Trait, Value
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.arrays import JAX, TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.edits import Replace
from dtype_lint.model.intents import FLOAT32, MakeLike
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable

_KEEP_STATE = ops.ALIASES | {Op.MOVE, Op.FILLED}


def cast_behind(value: Value, depth: int = 0) -> Value | None:
    """Return the weights of a model that the code casts, or a JAX tree that it casts."""
    if isinstance(value, Items):
        members = [*value.items, *filter(None, [value.rest])] if depth < 3 else []
        return next(filter(None, (cast_behind(each, depth + 1) for each in members)), None)
    if value.dtype is not Dtype.HALF:
        return None
    for source in queries.upstream(value, _KEEP_STATE):
        is_model = (
            source.op is Op.WEIGHT and source.api is None and isinstance(source.node, ast.Call)
        )
        is_tree = source.op is Op.CAST and source.framework == JAX and not source.has(Trait.WEIGHT)
        if is_model or is_tree:
            return source
    return None


def widen_state(rewrite: Rewrite, made: Value) -> None:
    """Keep a value float32 for all its readers, where they can promote."""
    if not (made.framework or TORCH).promotes:
        raise Unfixable
    rewrite.doubts("whatever reads it then gets float32")
    keep_float32(rewrite, made)


def keep_float32(rewrite: Rewrite, made: Value) -> None:
    """Ask for float32 in a cast, or in a call that makes a tensor."""
    node, site = made.node, made.site
    framework, asked = made.framework or TORCH, made.dtype_node or _dtype_argument(node)
    if asked is not None:
        rewrite.intend(MakeLike(rewrite.editable(asked, site), framework, FLOAT32, "dtype"), site)
    elif heuristics.callee_name(node) in ("half", "bfloat16"):
        rewrite.add(Replace(rewrite.method_of(node, site), "float()"))
    elif made.op in (Op.FILLED, Op.CONVERT):
        call = rewrite.call_without("dtype", node, site)
        rewrite.intend(MakeLike(call, framework, FLOAT32, "call"), site)
    else:
        raise Unfixable


def _dtype_argument(call: ast.AST) -> ast.expr | None:
    named = [k.value for k in getattr(call, "keywords", ()) if k.arg in ("dtype", "torch_dtype")]
    given = getattr(call, "args", []) if heuristics.callee_name(call) == "to" else []
    return next(iter(named + given[-1:]), None)
