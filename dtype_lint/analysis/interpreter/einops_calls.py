"""The functions and layers of einops whose arguments no table's signature describes."""

import ast

from dtype_lint.analysis.domain.objects import NO_ARGUMENTS, Arguments, Layer
from dtype_lint.analysis.domain.values import SOME_OBJECT, Items, Text, Value
from dtype_lint.analysis.interpreter import promotion, signatures
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.api import Api
from dtype_lint.frameworks.arrays import NO_FRAMEWORK
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import Role

_MOVE = Api("einops.rearrange", NO_FRAMEWORK, Op.MOVE)
_REDUCE = Api("einops.reduce", NO_FRAMEWORK, Op.ELEMENTWISE)
_PACK = Api("einops.pack", NO_FRAMEWORK, Op.CONCAT, (Role.TENSORS,))
_CONTRACTION = Api("einops.einsum", NO_FRAMEWORK, Op.MATMUL, (Role.TENSORS,), repeats=True)
_PRODUCT = Api("einops.product", NO_FRAMEWORK, Op.ELEMENTWISE, (Role.TENSORS,), repeats=True)
_LAYERS = {"Rearrange": _MOVE, "Reduce": _REDUCE}


def call(name: str, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value | None:
    name = name.rpartition(".")[2]
    if name in _LAYERS:
        layer = Layer(_LAYERS[name], NO_ARGUMENTS)
        layer.node, layer.made_at = node, frame.site
        return layer
    if not arguments.values:
        return None
    first = Arguments(arguments.values[:1], arguments.nodes[:1], {})
    if name == "reduce":
        return signatures.apply(_REDUCE, first, node, frame)
    if name == "pack":
        return Items([signatures.apply(_PACK, first, node, frame), SOME_OBJECT])
    if name == "unpack":
        return Items([], signatures.apply(_MOVE, first, node, frame))
    if name == "einsum" and isinstance(pattern := getattr(arguments.nodes[-1], "value", 0), str):
        tensors = Arguments(arguments.values[:-1], arguments.nodes[:-1], {})
        is_summed = promotion.contracts(Text(pattern), axis=r"\w+")
        return signatures.apply(_CONTRACTION if is_summed else _PRODUCT, tensors, node, frame)
    return None
