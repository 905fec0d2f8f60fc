"""A dtype is read too early or too late, or is not passed on to code that has another by default.

## Why

`model.half()` changes the weights, but not a dtype that a constructor has copied from them, so
later casts go back to float32. After `x = x.float()`, `type_as(x)` casts nothing back. And a helper
whose dtype is float16 by default makes float16 in a bfloat16 model, unless it is told.

Quiet on: a dtype that is read from the weights at each call. A remembered dtype is a note, unless
the file casts that model after building it. A Flax or Keras sublayer without a dtype is MXP104's.

## Example

```diff
 def forward(self, x):
-    prefix = self.prefix.expand(len(x), -1, -1).to(self.base_dtype)
+    prefix = self.prefix.expand(len(x), -1, -1).to(next(self.base.parameters()).dtype)
```

## Fix

The dtype is read where it is used, or is passed on. Unsafe, because the old one may be meant.
"""

import ast
import re
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, queries
from dtype_lint.analysis.domain.objects import Class, Instance
from dtype_lint.analysis.domain.outlines import walk
from dtype_lint.analysis.domain.values import Dtype, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.training import Act
from dtype_lint.rules.support import casts, naming
from dtype_lint.rules.support.hazard import Hazard, Rule, place, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable

RULE = Rule("MXP110", "warning", "A dtype setting is lost")

_OF_WEIGHTS = re.compile(r"next\(([\w.]+)\.parameters\(\)\)\.dtype|([\w.]+)\.weight\.dtype")
_HALF_DEFAULT = re.compile(r"dtype(: [^=\n]+ )?= ?\w+\.(b?float16|half)\b")


def check(graph: Graph) -> Iterator[Hazard]:
    text = graph.module.text
    if "parameters()).dtype" in text or "weight.dtype" in text:
        for cls in list(graph.definitions.classes.values()):
            if cls.module is graph.module and cls.framework == TORCH and "__init__" in cls.methods:
                yield from _remembered(graph, cls)
    if "16" in text and _HALF_DEFAULT.search(text):
        yield from _not_passed_on(graph)
    for cast in graph.ops(Op.CAST):
        if upcast := _rebinding_upcast(cast):
            message = (
                "This casts back to the dtype of a name that now holds float32, so the result "
                "stays float32; give the upcast a name of its own"
            )
            ends = (related(upcast, "the name is bound to float32 here"),)
            yield Hazard(upcast.inputs[0], message, ends, at=cast.node)


def _rebinding_upcast(cast: Value) -> Value | None:
    """Return the `x = x.float()` that makes a later `result.type_as(x)` do nothing."""
    like = cast.asked.of if cast.asked and cast.dtype is Dtype.WIDE else None
    if like is None or like.op is not Op.CAST or like.site.frame is not cast.site.frame:
        return None
    name = naming.target_of(like.site.statement)
    is_rebound = casts.is_upcast(like) and getattr(like.nodes[0], "id", None) == name
    is_read_anew = cast.dtype_node and ast.unparse(cast.dtype_node).removesuffix(".dtype") == name
    if not (is_rebound and is_read_anew and cast.inputs[0].dtype is Dtype.WIDE):
        return None
    is_result = like in queries.upstream_while(cast.inputs[0], casts.is_wide, 40)
    is_narrowed = any(e.op is Op.CAST for e in queries.downstream(cast, frozenset(Op)))
    return like if is_result and not is_narrowed else None


def _remembered(graph: Graph, cls: Class) -> Iterator[Hazard]:
    assigned = [each for each in cls.methods["__init__"].body if isinstance(each, ast.Assign)]
    for statement in (each for each in assigned if getattr(each.value, "attr", "") == "dtype"):
        target, source = ast.unparse(statement.targets[0]), ast.unparse(statement.value)
        if not (target.startswith("self.") and (match := _OF_WEIGHTS.fullmatch(source))):
            continue
        methods = (node for name, node in cls.methods.items() if name != "__init__")
        uses = [e for node in methods for e in walk(node) if getattr(e, "attr", 0) == target[5:]]
        uses = [e for e in uses if isinstance(e, ast.Attribute) and ast.unparse(e) == target]
        if not uses or any(isinstance(getattr(each, "ctx", 0), ast.Store) for each in uses):
            continue
        layer = match[1] or match[2]
        held = [ast.unparse(e.targets[0]) for e in assigned if ast.unparse(e.value) == layer]
        current = source.replace(layer, held[0], 1) if held else source
        casts = (each.subject for each in graph.events(Act.CAST_MODEL))
        is_cast = any(isinstance(each, Instance) and each.cls is cls for each in casts)
        yield Hazard(
            None,
            "This dtype is copied when the model is built, so it is wrong once the model has been "
            "cast; read it from the weights where it is used",
            (place(uses[0], graph.top, "it is used here"),),
            Attempt(graph, "Read it at each use", partial(_read_anew, uses=uses, text=current)),
            at=statement.value,
            at_most=None if is_cast else "note",
        )


def _read_anew(rewrite: Rewrite, uses: list[ast.AST], text: str) -> None:
    if not text.removeprefix("next(").startswith("self."):
        raise Unfixable
    rewrite.doubts("the dtype at construction may be meant")
    for each in uses:
        rewrite.replace(each, rewrite.graph.top, text)


def _half_default(node: ast.stmt) -> tuple[int, str] | None:
    """Return the position of a definition's `dtype` parameter, and its half type by default."""
    is_class = isinstance(node, ast.ClassDef)
    bodies = getattr(node, "body", ()) if is_class else ()
    function = next((e for e in bodies if getattr(e, "name", "") == "__init__"), node)
    if not isinstance(function, ast.FunctionDef):
        return None
    listed = function.args.args[is_class:]
    for parameter, default in zip(listed[::-1], function.args.defaults[::-1], strict=False):
        name = getattr(default, "attr", "")
        if parameter.arg == "dtype" and name in ("float16", "bfloat16", "half"):
            return listed.index(parameter), name
    return None


def _not_passed_on(graph: Graph) -> Iterator[Hazard]:
    top = graph.module.tree.body
    defaults = {getattr(e, "name", ""): found for e in top if (found := _half_default(e))}
    members = [
        each for node in top for each in (node.body if isinstance(node, ast.ClassDef) else [node])
    ]
    for function in (each for each in members if defaults and isinstance(each, ast.FunctionDef)):
        if "dtype" not in [each.arg for each in (*function.args.args, *function.args.kwonlyargs)]:
            continue
        for call in walk(function):
            if not isinstance(call, ast.Call) or getattr(call.func, "id", "") not in defaults:
                continue
            position, half = defaults[name := heuristics.callee_name(call)]
            is_spread = any(isinstance(each, ast.Starred) for each in call.args)
            is_named = any(each.arg in ("dtype", None) for each in call.keywords)
            if len(call.args) <= position and not (is_spread or is_named):
                message = (
                    f"`{name}` is not given this function's dtype, so it takes its default, "
                    f"{half}; pass `dtype=dtype`"
                )
                fix = Attempt(graph, "Pass the dtype on", partial(_pass_on, call=call))
                yield Hazard(None, message, (), fix, at=call)


def _pass_on(rewrite: Rewrite, call: ast.Call) -> None:
    rewrite.doubts("the default may be meant")
    rewrite.keyword(call, rewrite.graph.top, "dtype", "dtype")
