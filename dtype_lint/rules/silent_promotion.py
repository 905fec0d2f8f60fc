"""The model silently goes on in float32: a sublayer has no dtype, or a mix promotes.

## Why

A Flax layer with no `dtype=` returns float32, and so does a mix of float32 and half precision in
JAX or torch. The rest of the model then runs at float32's speed and size, until an op that does
not promote raises. The values are no less accurate, so comparing them shows nothing.

Quiet on: results that are cast back, and modules that have no dtype at all. It is a warning for
a Flax sublayer with products whose parent has a dtype, unless that is a head. The rest are notes.

## Example

```diff
 def __call__(self, x, _):
     mixed = x + nn.Dense(x.shape[-1], dtype=self.dtype)(x)
-    return nn.LayerNorm()(mixed), None
+    return nn.LayerNorm(dtype=self.dtype)(mixed), None
```

## Fix

The parent's dtype is passed on, and a Flax module that lacks a `dtype` field gets one. Otherwise
the float32 operand is cast. Unsafe, because code that worked in float32 then runs in half
precision. A deliberate upcast is left for you to cast back.
"""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, queries
from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.values import Dtype, DtypeObject, Evidence, Trait, Value
from dtype_lint.analysis.graph import Graph, MissingDtype
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.edits import Define, InsertAfter
from dtype_lint.model.intents import Like, MakeLike
from dtype_lint.rules.support import causes, likes, naming
from dtype_lint.rules.support.hazard import Hazard, Rule, quoted, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable, is_plain, span

RULE = Rule("MXP104", "warning", "The model silently continues in float32")


def check(graph: Graph) -> Iterator[Hazard]:
    for node, site, dtype, is_costly in [*graph.missing_dtypes, *_without_policy(graph)]:
        message = (
            f"{quoted(node.func, 'This sublayer')} is not given its parent's dtype, so it returns "
            f"float32 whatever its parent was asked for; pass `dtype={dtype or 'self.dtype'}`"
        )
        add = partial(_pass_dtype, node=node, site=site, dtype=dtype or "")
        yield Hazard(
            None,
            message,
            (),
            Attempt(graph, "Pass the parent's dtype", add),
            at=node,
            at_most=None if is_costly and dtype and not _is_a_head(node, site) else "note",
        )
    refused = {origin for clash in graph.clashes for origin in clash.wide.value.origins}
    for promotion in graph.promotions:
        op, wide, half = promotion
        made = wide.value.origins
        if not made or not refused.isdisjoint(made) or not op.site.is_local:
            continue
        if half is None or half.value.evidence is Evidence.DOUBTFUL or op.site.autocast:
            continue
        if op.op in (Op.COMPARE, Op.WRITE) or _is_cast_back(op):
            continue
        if wide.value.has(Trait.UPCAST) and made[0].op is not Op.CAST:
            continue  # already reported where it was first promoted
        message = (
            f"{quoted(wide.node, 'This operand')} is float32, so the result is too, and it is "
            "never cast back; cast it to the other operand's dtype"
        )
        narrow = partial(causes.narrow, promotion=promotion, clashes=[])
        fix = (
            None
            if wide.value.has(Trait.UPCAST)
            else Attempt(graph, "Cast the float32 operand", narrow)
        )
        ends = tuple(related(origin, "becomes float32 here") for origin in made[:3])
        yield Hazard(op, message, ends, fix, at_most="note", evidence=half.value.evidence)


def _is_a_head(made: ast.Call, site: Site) -> bool:
    """A model's last layer, and its router, are often float32 on purpose."""
    names = [
        naming.target_of(site.statement),
        *(ast.unparse(e) for e in made.keywords if e.arg == "name"),
    ]
    is_named_so = any(heuristics.HEAD.fits(each, site.frame.names) for each in names)
    return is_named_so or isinstance(site.statement, ast.Return)


def _pass_dtype(rewrite: Rewrite, node: ast.Call, site: Site, dtype: str) -> None:
    rewrite.doubts("a layer that ran in float32 would then run in half precision")
    if not dtype:
        _add_field(rewrite, site)
    like = Like(dtype or "self.dtype", is_dtype=True)
    framework = site.frame.framework
    rewrite.intend(
        MakeLike(rewrite.call_without("dtype", node, site), framework, like, "call"), site
    )


def _add_field(rewrite: Rewrite, site: Site) -> None:
    """Give a Flax module a `dtype` after its other fields, so that their places stay."""
    layer = likes.layer_at(site)
    if layer is None or layer.cls.find("__init__") or layer.cls.module is not rewrite.graph.module:
        raise Unfixable
    if any("dtype" in each.fields for each in layer.cls.lineage):
        return
    dtype, float32 = (rewrite.library_name(f"jax.numpy.{e}", site) for e in ("dtype", "float32"))
    body = layer.cls.definition.body
    fields = [each for each in body if isinstance(each, ast.AnnAssign | ast.Expr)]
    if fields:
        rewrite.add(InsertAfter(span(fields[-1]), f"dtype: {dtype} = {float32}"))
    else:
        first = min(each.lineno for each in (body[0], *getattr(body[0], "decorator_list", ())))
        rewrite.add(Define(first, f"{' ' * body[0].col_offset}dtype: {dtype} = {float32}\n\n"))


def _is_cast_back(op: Value) -> bool:
    queue, seen = [op], {op}
    for value in queue:
        for user in queries.consumers(value):
            if user.op is Op.CAST or (user.op is Op.DENSE and user.dtype is Dtype.HALF):
                return True
            if user.dtype is Dtype.WIDE and user not in seen and len(seen) < 60:
                seen.add(user)
                queue.append(user)
    return False


def _without_policy(graph: Graph) -> Iterator[MissingDtype]:
    """Yield the Keras sublayers that follow the global policy while their siblings do not."""
    given: dict[ast.AST, str] = {}
    for layer in graph.keras_layers:
        value, node = layer.options.keywords.get("dtype", (None, None))
        if (
            node is not None
            and is_plain(node)
            and not (isinstance(value, DtypeObject) and value.kind is Dtype.WIDE)
        ):
            given[layer.made_at.frame.node] = ast.unparse(node)
    for layer in graph.keras_layers:
        dtype = given.get(layer.made_at.frame.node)
        passed = "dtype" in layer.options.keywords or layer.options.starred
        if dtype and not passed and isinstance(layer.node, ast.Call):
            yield MissingDtype(layer.node, layer.made_at, dtype)
