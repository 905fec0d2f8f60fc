"""Write one cast, and never a cast of a cast."""

import ast

from dtype_lint.analysis import certainty, paths, queries
from dtype_lint.analysis.domain.outlines import walk
from dtype_lint.analysis.domain.values import Dtype, Operand, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.arrays import JAX, TORCH, Framework
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.intents import CastLike, Like, MakeLike
from dtype_lint.rules.support import naming
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, span

_HAVE_NEW = ("torch.zeros", "torch.ones", "torch.empty", "torch.full")


def is_wide(value: Value) -> bool:
    return value.dtype in (Dtype.WIDE, Dtype.NUMPY)


def is_written_cast(operand: Operand) -> bool:
    value = operand.value
    is_call = value.node is operand.node and isinstance(value.node, ast.Call)
    return is_call and value.op is Op.CAST and bool(value.api and value.api.name)


def is_upcast(value: Value) -> bool:
    """Tell whether it is a half tensor that the author has widened, and that is no more yet."""
    return any(
        each.op is Op.CAST and each.has(Trait.ASKED_FOR) and each.inputs[0].dtype is Dtype.HALF
        for each in queries.upstream(value, ops.MOVES)
    )


def holds_large_constant(graph: Graph, value: Value) -> bool:
    if not value.has(Trait.HOLDS_HUGE):
        return False
    return any(value in mask.holders and not mask.infinite for mask in graph.masks)


def cast(rewrite: Rewrite, operand: Operand, framework: Framework, like: Like) -> None:
    value, node, site = operand
    if is_written_cast(operand):
        retype(rewrite, value, like)
        return
    is_number = value.dtype is Dtype.NUMPY and framework == JAX
    if framework.promotes and not is_number and not certainty.is_array(value, site):
        rewrite.doubts("it may be no tensor")
    place = rewrite.editable(node, site)
    can_move = like.text not in rewrite.names and not is_number and _may_be_rebound(operand)
    if can_move and not naming.has_room(operand, f".to({like.text}.dtype)"):
        name = ast.unparse(node)
        rewrite.intend(CastLike(span(site.statement), framework, like, variable=name), site)
        return
    rewrite.intend(CastLike(place, framework, like, "number" if is_number else "tensor"), site)


def _may_be_rebound(operand: Operand) -> bool:
    """Tell whether it is the only reading of the variable that its statement assigns."""
    _, node, site = operand
    name = naming.target_of(site.statement)
    readings = [each for each in walk(site.statement) if getattr(each, "id", None) == name]
    is_alone = node in readings and len(readings) == 2 and isinstance(site.statement, ast.Assign)
    return is_alone and naming.has_own_lines(site) and not paths.is_optional(node, site.statement)


def retype(rewrite: Rewrite, value: Value, like: Like) -> None:
    """Give another dtype to a cast, or to an operation that makes a tensor."""
    node, site, framework = value.node, value.site, value.framework
    name = value.api.name if value.api else ""
    if value.dtype_node is not None:
        asked = ast.unparse(value.dtype_node)
        # In Keras `self.dtype` is float32, and is what a fix has to undo.
        if asked.endswith(".dtype") and asked != "self.dtype":
            raise Unfixable  # Callers disagree about it, so changing it would never end.
        if framework == TORCH and name in ("type_as", "type", "to") and "float" not in asked:
            raise Unfixable
        if not _is_in(value.dtype_node, node):
            raise Unfixable
        intent = MakeLike(rewrite.editable(value.dtype_node, site), framework, like, "dtype")
    elif name == "float":
        intent = MakeLike(rewrite.method_of(node, site), framework, like, "method")
    elif _is_on_the_device_of(value, like):
        intent = MakeLike(rewrite.editable(node, site), framework, like, "new")
    elif value.op is not Op.CAST and name != "tensorflow.fill":
        intent = MakeLike(rewrite.call_without("dtype", node, site), framework, like, "call")
    else:
        raise Unfixable
    rewrite.intend(intent, site)


def _is_on_the_device_of(value: Value, like: Like) -> bool:
    """Recognise `torch.zeros(n, device=x.device)`, with no other option."""
    call, name = value.node, value.api.name if value.api else ""
    if name not in _HAVE_NEW or like != Like(like.text) or not isinstance(call, ast.Call):
        return False
    is_short = isinstance(call.func, ast.Attribute) and call.lineno == call.end_lineno
    return is_short and [*map(ast.unparse, call.keywords)] == [f"device={like.text}.device"]


def _is_in(argument: ast.expr, call: ast.expr) -> bool:
    """One that comes from a dict of options is shared with other calls."""
    return any(each is argument for each in ast.walk(call))
