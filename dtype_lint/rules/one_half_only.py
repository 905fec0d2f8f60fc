"""A guard or a cast handles one half type and forgets the other.

## Why

Code that was written for float16 often tests for it alone. In bfloat16 the cast back is skipped,
or the dispatch falls through to its `raise`. A cast to a literal half type does the same from the
other side.

Quiet on: guards that concern float16's range, such as a clamp or a smaller mask value, and
a constructor that refuses a setting.

## Example

```diff
 def forward(self, x):
     x = x * torch.rsqrt(x.to(torch.float32).pow(2).mean(-1, keepdim=True) + 1e-6)
-    if self.weight.dtype == torch.float16:
-        x = x.to(torch.float16)
+    if self.weight.dtype in (torch.float16, torch.bfloat16):
+        x = x.to(self.weight.dtype)
     return self.proj(self.weight * x)
```

## Fix

A guard is made to test for both types. Replacing a literal half type by the model's dtype is
unsafe, because float32 is then no longer rounded, and so is narrowing a result that was float32.
"""

import ast
import re
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import queries
from dtype_lint.analysis.domain.frames import Branch
from dtype_lint.analysis.domain.values import Dtype, Evidence, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.edits import Replace
from dtype_lint.model.halves import BFLOAT16, BOTH, FLOAT16, NEITHER, Halves
from dtype_lint.model.intents import MakeLike
from dtype_lint.rules.support import likes
from dtype_lint.rules.support.hazard import Hazard, Rule, half_names, place, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable, is_plain, span

RULE = Rule("MXP106", "warning", "Only one of the two half types is handled")

_LACKING = (Op.LINALG, Op.FFT, Op.TO_NUMPY)


def check(graph: Graph) -> Iterator[Hazard]:
    named: dict[ast.AST, Halves] = {}
    for guard, _, site in graph.branches:
        named[site.frame.node] = named.get(site.frame.node, NEITHER) | guard.named
    casts: dict[ast.AST, list[Value]] = {}
    for value in graph.ops(Op.CAST):
        if value.api and value.api.name and value.inputs:
            casts.setdefault(value.site.frame.node, []).append(value)
    for branch in graph.branches:
        function = branch.site.frame.node
        if branch.guard.named in (FLOAT16, BFLOAT16) and named[function] != BOTH:
            yield from _forgetful_guard(graph, branch, casts.get(function, []))
    for function, listed in casts.items():
        if named.get(function) != BOTH:
            yield from _fixed_casts(graph, listed)


def _inside(value: Value, block: list[ast.stmt] | ast.expr) -> bool:
    nodes = block if isinstance(block, list) else [block]
    return bool(nodes) and span(nodes[0])[:2] <= span(value.node)[:2] <= span(nodes[-1])[2:]


def _refuses_the_other(branch: Branch) -> ast.If | None:
    """Return the test after which a dispatch over float32 and one half type raises."""
    guard, last, _ = branch
    if not isinstance(last, ast.If):
        return None
    tests = ast.unparse(last.test)
    if guard.false == guard.named:
        return last if isinstance(last.body[0], ast.Raise) and "float32" in tests else None
    while len(last.orelse) == 1 and isinstance(last.orelse[0], ast.If):
        last = last.orelse[0]
        tests += ast.unparse(last.test)
    raises = guard.true == guard.named and last.orelse and isinstance(last.orelse[0], ast.Raise)
    is_of_stored_data = "int" in re.findall("[a-z]+", tests)  # As are audio samples or pixels.
    return last if raises and "float32" in tests and not is_of_stored_data else None


def _forgetful_guard(graph: Graph, branch: Branch, casts: list[Value]) -> Iterator[Hazard]:
    guard, node, site = branch
    missed = BOTH - guard.named
    inside = [cast for cast in casts if _inside(cast, node.body) and cast.site.frame is site.frame]
    inside = inside if guard.true == guard.named else []
    narrowing = [
        cast for cast in inside if cast.dtype is Dtype.HALF and _was_wide(cast, branch, missed)
    ]
    if narrowing and not any(_inside(cast, node.orelse) for cast in casts):
        outcome, end = "stays float32", related(narrowing[0], "the cast back")
    elif not site.frame.constructing and (last := _refuses_the_other(branch)):
        outcome, end = "reaches the `raise`", place(last, site, "the last test")
    elif op := next(filter(None, (_lacking_user(cast, missed) for cast in inside)), None):
        outcome, end = "reaches an op that has no kernel for it", related(op, "the op")
    else:
        return
    message = (
        f"This handles {half_names(guard.named)} only, so {half_names(missed)} {outcome}; "
        "test for both half types"
    )
    fix = Attempt(
        graph, "Test for both half types", partial(_test_both, branch=branch, casts=inside)
    )
    yield Hazard(None, message, (end,), fix if inside else None, only=missed, at=node.test)


def _was_wide(cast: Value, branch: Branch, missed: Halves) -> bool:
    """Tell whether what is cast back was float32 before the guard, for the other half type too."""
    source = cast.inputs[0]
    return (
        source.dtype is Dtype.WIDE
        and bool(source.halves & missed)
        and not _inside(source, branch.node.body)
    )


def _lacking_user(cast: Value, missed: Halves) -> Value | None:
    op = queries.reaches(cast, _LACKING, ops.SAME_VALUES) if cast.dtype is Dtype.WIDE else None
    return op if op is not None and op.api is not None and op.api.lacks & missed else None


def _test_both(rewrite: Rewrite, branch: Branch, casts: list[Value]) -> None:
    test = branch.node.test
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq | ast.Is)):
        raise Unfixable
    one = (
        ast.unparse(test.comparators[0])
        .replace("'", '"')
        .replace("bfloat16", "float16")
        .replace(".half", ".float16")
    )
    if "float16" not in one or not is_plain(test.left):
        raise Unfixable
    only_upcasts = all(cast.dtype is Dtype.WIDE for cast in casts)
    if not only_upcasts or len(_statements(branch)) > len(casts):
        rewrite.doubts("the other half type then takes a path that it did not take")
    for cast in filter(_is_fixed, casts):
        if cast.dtype_node is not None:
            rewrite.replace(cast.dtype_node, cast.site, ast.unparse(test.left))
        else:
            rewrite.add(
                Replace(rewrite.method_of(cast.node, cast.site), f"to({ast.unparse(test.left)})")
            )
    both = f"({one}, {one.replace('float16', 'bfloat16')})"
    left = ast.unparse(test.left)
    if isinstance(test.ops[0], ast.Is):  # `torch.fx` can trace that, and not `in`.
        other = one.replace("float16", "bfloat16")
        rewrite.replace(test, branch.site, f"{left} is {one} or {left} is {other}")
    else:
        rewrite.replace(test, branch.site, f"{left} in {both}")


def _statements(branch: Branch) -> list[ast.AST]:
    body = branch.node.body
    return [*body] if isinstance(body, list) else [body]


def _is_fixed(cast: Value) -> bool:
    """Tell whether a cast names one half type."""
    spelt = (
        ast.unparse(cast.dtype_node)
        if cast.dtype_node is not None
        else cast.api.name
        if cast.api
        else ""
    )
    return spelt.strip("'").rpartition(".")[2] in ("half", "float16", "bfloat16")


def _fixed_casts(graph: Graph, casts: list[Value]) -> Iterator[Hazard]:
    """Report a cast back from float32 to one half type, whichever the model runs in."""
    for cast in casts:
        site = cast.site
        if (
            cast.dtype is not Dtype.HALF
            or site.frame.evidence < Evidence.EXPECTED
            or not _is_fixed(cast)
        ):
            continue
        after_float32_test = not site.halves
        if not (after_float32_test or (site.halves == BOTH and cast.inputs[0].dtype is Dtype.WIDE)):
            continue
        spelt = ast.unparse(cast.dtype_node or cast.node)
        missed = FLOAT16 if "bfloat16" in spelt else BFLOAT16
        message = (
            f"This casts back to {half_names(BOTH - missed)} even when the model runs in "
            f"{half_names(missed)}; cast to the model's own dtype"
        )
        fix = Attempt(graph, "Cast to the model's dtype", partial(_use_model_dtype, cast=cast))
        yield Hazard(
            None, message, (), None if after_float32_test else fix, only=missed, at=cast.node
        )


def _use_model_dtype(rewrite: Rewrite, cast: Value) -> None:
    rewrite.doubts("float32 is then no longer rounded")
    if cast.dtype_node is None:
        raise Unfixable
    place, like = rewrite.editable(cast.dtype_node, cast.site), likes.guessed(rewrite, cast.site)
    rewrite.intend(MakeLike(place, cast.framework, like, "dtype"), cast.site)
