"""A guard or a cast handles one half type and forgets the other."""

import ast
from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import queries
from dtype_lint.analysis.frames import Branch, Flow
from dtype_lint.analysis.values import EXPECTED, HALF, WIDE, Value
from dtype_lint.findings import Related
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import BFLOAT16, BOTH, FLOAT16
from dtype_lint.rules.support import dtype_sources
from dtype_lint.rules.support.hazard import Hazard, half_names, related
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, attempt, required

_LACKING = (ops.LINALG, ops.FFT, ops.TO_NUMPY)


def check(flow: Flow) -> Iterator[Hazard]:
    named: dict[ast.AST, int] = {}
    for guard, _, site in flow.branches:
        named[site.frame.node] = named.get(site.frame.node, 0) | guard.named
    casts: dict[ast.AST, list[Value]] = {}
    for value in flow.ops.get(ops.CAST, ()):
        if value.api and value.api.name and value.inputs:
            casts.setdefault(value.site.frame.node, []).append(value)
    for branch in flow.branches:
        function = branch.site.frame.node
        if branch.guard.named in (FLOAT16, BFLOAT16) and named[function] != BOTH:
            yield from _forgetful_guard(flow, branch, casts.get(function, []))
    for function, listed in casts.items():
        if named.get(function) != BOTH:
            yield from _fixed_casts(flow, listed)


def _inside(value: Value, block: list[ast.stmt]) -> bool:
    return bool(block) and block[0].lineno <= value.node.lineno <= (block[-1].end_lineno or 0)


def _forgetful_guard(flow: Flow, branch: Branch, casts: list[Value]) -> Iterator[Hazard]:
    guard, node, site = branch
    missed = BOTH & ~guard.named
    if guard.true != guard.named:
        return
    last = node
    while len(last.orelse) == 1 and isinstance(last.orelse[0], ast.If):
        last = last.orelse[0]
    inside = [cast for cast in casts if _inside(cast, node.body) and cast.site.frame is site.frame]
    narrowing = [c for c in inside if c.dtype == HALF and c.inputs[0].dtype == WIDE]
    if narrowing and not any(_inside(cast, node.orelse) for cast in casts):
        outcome, ends = "stays float32", (related(narrowing[0], "the cast back"),)
    elif last is not node and last.orelse and isinstance(last.orelse[0], ast.Raise):
        outcome, ends = (
            "reaches the `raise`",
            (Related(flow.module.path, last.lineno, "the last test"),),
        )
    elif op := next(filter(None, (_lacking_user(cast, missed) for cast in inside)), None):
        outcome, ends = "reaches an op that has no kernel for it", (related(op, "the op"),)
    else:
        return
    message = (
        f"This handles {half_names(guard.named)} only, so {half_names(missed)} {outcome}; "
        "test for both half types"
    )
    fixable = all(not _is_fixed(cast) for cast in inside)
    fix = attempt(flow, "Test for both half types", partial(_test_both, branch=branch))
    yield Hazard(node.test, "warning", message, missed, ends, fix if fixable else None)


def _lacking_user(cast: Value, missed: int) -> Value | None:
    op = queries.reaches(cast, _LACKING, ops.SAME_VALUES) if cast.dtype == WIDE else None
    return op if op is not None and op.api is not None and op.api.lacks & missed else None


def _test_both(rewrite: Rewrite, branch: Branch) -> None:
    test = branch.node.test
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq | ast.Is)):
        raise Unfixable
    one = (
        ast.unparse(test.comparators[0])
        .replace("'", '"')
        .replace("bfloat16", "float16")
        .replace(".half", ".float16")
    )
    if "float16" not in one:
        raise Unfixable
    both = f"({one}, {one.replace('float16', 'bfloat16')})"
    rewrite.replace(test, branch.site, f"{ast.unparse(test.left)} in {both}")


def _is_fixed(cast: Value) -> bool:
    """Tell whether a cast names one half type."""
    spelt = (
        ast.unparse(cast.data)
        if isinstance(cast.data, ast.expr)
        else cast.api.name
        if cast.api
        else ""
    )
    return spelt.strip("'").rpartition(".")[2] in ("half", "float16", "bfloat16")


def _fixed_casts(flow: Flow, casts: list[Value]) -> Iterator[Hazard]:
    """Report a cast back from float32 to one half type, whichever the model runs in."""
    for cast in casts:
        site = cast.site
        if cast.dtype != HALF or site.frame.evidence < EXPECTED or not _is_fixed(cast):
            continue
        after_float32_test = site.halves == 0
        if not (after_float32_test or (site.halves == BOTH and cast.inputs[0].dtype == WIDE)):
            continue
        spelt = ast.unparse(cast.data or cast.node)
        missed = FLOAT16 if "bfloat16" in spelt else BFLOAT16
        message = (
            f"This casts back to {half_names(BOTH & ~missed)} even when the model runs in "
            f"{half_names(missed)}; cast to the model's own dtype"
        )
        fix = attempt(flow, "Cast to the model's dtype", partial(_use_model_dtype, cast=cast))
        yield Hazard(cast.node, "warning", message, missed, (), None if after_float32_test else fix)


def _use_model_dtype(rewrite: Rewrite, cast: Value) -> None:
    rewrite.safe = False  # float32 is no longer rounded
    if not isinstance(cast.data, ast.expr):
        raise Unfixable
    rewrite.replace(cast.data, cast.site, required(dtype_sources.in_scope(cast.site)))
