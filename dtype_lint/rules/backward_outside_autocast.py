"""A custom backward runs layers or products with autocast off.

## Why

Autocast applies to the `forward` of a `torch.autograd.Function`, and never to its `backward`. There
a half-precision gradient or input meets float32 weights, and the product raises.

Quiet on: elementwise functions, `custom_bwd`, and a backward that casts, or restores autocast.

## Example

```diff
 @staticmethod
+@torch.amp.custom_fwd(device_type="cuda" if torch.cuda.is_available() else "cpu")
 def forward(ctx, block, x):
 @staticmethod
+@torch.amp.custom_bwd(device_type="cuda" if torch.cuda.is_available() else "cpu")
 def backward(ctx, grad):
```

## Fix

`custom_fwd` and `custom_bwd` are added, for the device that the file's own autocast names, or else
for CUDA where there is one. Unsafe, because they need torch 2.4.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import FUNCTIONS
from dtype_lint.frameworks.api import Autocast
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.autocast import on_cuda
from dtype_lint.frameworks.training import Act
from dtype_lint.model.edits import InsertBefore
from dtype_lint.model.findings import Related
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support.hazard import Hazard, Rule
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, span

RULE = Rule("MXP109", "warning", "A custom backward runs with autocast off", Mode.AUTOCAST)

_PRODUCTS = frozenset(
    name.rpartition(".")[2]
    for name, api in FUNCTIONS.items()
    if api.framework == TORCH and on_cuda(api) is Autocast.NARROWS
)
_CASTS = ("to", "type", "type_as", "float", "half", "bfloat16")


def check(graph: Graph) -> Iterator[Hazard]:
    for node, cls in graph.definitions.classes.items():
        forward, backward = cls.methods.get("forward"), cls.methods.get("backward")
        is_function = any(base.startswith("torch.autograd.") for base in cls.bases)
        if not (is_function and forward and backward and cls.module is graph.module):
            continue
        if _minds_autocast(node) or _casts(backward):
            continue
        recomputes = any(heuristics.spelt_name(n) == "enable_grad" for n in ast.walk(backward))
        made, rerun = (_narrowing_step(each, recomputes) for each in (forward, backward))
        if made is None or rerun is None:
            continue
        message = (
            "Autocast is off in a custom backward, so here half precision meets float32 weights "
            "and raises; use `custom_fwd` and `custom_bwd`"
        )
        ends = (Related(graph.module.path, span(made).line, "autocast is on here"),)
        decorate = partial(_decorate, methods=(forward, backward), site=graph.top)
        yield Hazard(None, message, ends, Attempt(graph, "Restore autocast", decorate), at=rerun)


def _minds_autocast(cls: ast.ClassDef) -> bool:
    names = (heuristics.spelt_name(each) for each in ast.walk(cls))
    return any(word in name for name in names for word in ("autocast", "custom_fwd", "custom_bwd"))


def _casts(method: ast.FunctionDef) -> bool:
    return any(heuristics.callee_name(each) in _CASTS for each in ast.walk(method))


def _narrowing_step(method: ast.FunctionDef, runs_layers: bool) -> ast.AST | None:
    """Return a product, or a call of something that was passed in or kept on the context."""
    given = {each.arg for each in method.args.args}
    context = method.args.args[0].arg if method.args.args else ""
    for node in ast.walk(method):
        if isinstance(node, ast.Assign) and _is_kept(node.value, context):
            given |= {each.id for each in node.targets if isinstance(each, ast.Name)}
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
            return node
        elif isinstance(node, ast.Call) and node.args:
            name = heuristics.callee_name(node)
            is_layer = getattr(node.func, "id", "") in given or _is_kept(node.func, context)
            if name in _PRODUCTS or (
                is_layer and runs_layers and not name.startswith(("save_", "mark_", "set_"))
            ):
                return node
    return None


def _is_kept(node: ast.expr, context: str) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == context


def _decorate(rewrite: Rewrite, methods: tuple[ast.FunctionDef, ...], site: Site) -> None:
    rewrite.doubts("it needs torch 2.4")
    blocks = [each.node for each in rewrite.graph.events(Act.ENTER_AUTOCAST)]
    named = [getattr(arg, "value", 0) for each in blocks for arg in getattr(each, "args", ())[:1]]
    device = next((f'"{each}"' for each in named if isinstance(each, str)), None)
    has_gpu = rewrite.library_name("torch.cuda.is_available", site)
    device = device or f'"cuda" if {has_gpu}() else "cpu"'
    for method, name in zip(methods, ("custom_fwd", "custom_bwd"), strict=True):
        decorator = rewrite.library_name(f"torch.amp.{name}", site)
        rewrite.add(InsertBefore(span(method), f"@{decorator}(device_type={device})"))
