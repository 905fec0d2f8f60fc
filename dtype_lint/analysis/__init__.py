"""One forward abstract interpretation over `ast`, which every rule asks."""

import ast

from dtype_lint.analysis import functions
from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.modules import Module, Project
from dtype_lint.analysis.objects import Function
from dtype_lint.analysis.values import BOOL, HALF, INT, SCALAR, WIDE


def infer_returned_dtype(text: str, function: str) -> str:
    """Return what one function gives for half-precision arguments, to check against a real run."""
    flow = Flow(Module("<text>", text, ast.parse(text)), Project())
    definition = flow.module.bindings[function][-1].statement
    assert isinstance(definition, ast.FunctionDef)
    result = functions.run_root(Function(definition, flow.module), flow).result
    if flow.clashes:
        return "raises"
    if result is None or result.dtype not in (HALF, WIDE, INT, BOOL, SCALAR):
        return "unknown"
    return result.dtype
