"""Report and fix float32 that reaches an op which refuses to mix it with half precision."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from dtype_lint.analysis import heuristics, paths, queries
from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.values import Clash, Dtype, Evidence, Operand, Trait, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.arrays import JAX
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.findings import Related
from dtype_lint.model.halves import BOTH, NEITHER, Halves
from dtype_lint.rules.support import casts, causes, meetings
from dtype_lint.rules.support.hazard import (
    Hazard,
    guesses_behind,
    half_names,
    place,
    quoted,
    related,
)
from dtype_lint.rules.support.rewrite import Attempt

BECOMES_FLOAT32 = "becomes float32 here"
_PROMOTES = "promotes half precision to float32 here"
_RETURNED = "is returned here"
_BUFFERED = "`from_pretrained` does not cast this buffer"


def is_scalar(clash: Clash) -> bool:
    """Tell whether the refused operand is a Python scalar, or weakly typed like one."""
    return clash.wide.value.dtype not in (Dtype.WIDE, Dtype.NUMPY) or (
        clash.wide.value.has(Trait.WEAK) and clash.op.framework == JAX
    )


def halves_of(clash: Clash) -> Halves:
    return clash.op.site.halves & clash.wide.value.halves


def evidence_of(clash: Clash, graph: Graph) -> Evidence:
    """Return how sure it is that the two sides meet in these dtypes."""
    evidence = clash.half.value.evidence if clash.half else Evidence.ESTABLISHED
    wide, frame = clash.wide.value, clash.op.site.frame
    is_exact = graph.scenario.is_exact
    if (_is_in_kept_layer(clash.op.site) and not is_exact) or _reads_weights_outside_a_call(clash):
        return Evidence.DOUBTFUL
    evidence = min(evidence, _of_a_norm_that_upcasts(clash, is_exact))
    is_off = any(e.site.autocast is False and paths.conditions(e.site) for e in wide.origins)
    if wide.has(Trait.ON_SOME_PATHS) and is_off and not graph.scenario.precision.autocast:
        return Evidence.DOUBTFUL  # that path is for autocast, under which nothing raises
    # Imported code was run without the settings that choose between its paths.
    doubtful = wide.has(Trait.ON_SOME_PATHS) or not frame.is_local
    if (clash.half is None or clash.half.value.has(Trait.WEIGHT)) and not is_exact:
        modules = {frame.module, *(origin.site.frame.module for origin in wide.origins)}
        listed = [name for module in modules for name in module.float32_layers]
        if wide.has(Trait.UPCAST) and _may_be_listed(clash, listed):
            return Evidence.DOUBTFUL
        doubtful |= wide.op is Op.CAST and wide.node is clash.wide.node
    return min(evidence, Evidence.ASSUMED) if doubtful else evidence


def _of_a_norm_that_upcasts(clash: Clash, is_exact: bool) -> Evidence:
    """Such a norm has float32 weights, where a converter casts a model layer by layer."""
    frame, op = clash.op.site.frame, clash.op
    if op.op in (Op.NORM, Op.BATCH_NORM) and frame.owner and casts.is_upcast(clash.wide.value):
        name = frame.owner.definition.name
        says_so = re.search("(?i)f(loat|p)32", name)
        if says_so or re.search(rf"isinstance\(.*\b{name}\b", frame.module.text):
            return Evidence.DOUBTFUL
        if op.layer is not None and heuristics.callee_name(op.node) == "forward":
            return Evidence.ASSUMED if is_exact else Evidence.DOUBTFUL
    return Evidence.ESTABLISHED


def _may_be_listed(clash: Clash, listed: list[str]) -> bool:
    """A list of layers that stay float32 matches parts of names, anywhere on the way to them."""
    statements = (each.statement for each in paths.call_stack(clash.op.site))
    written = [clash.half.node if clash.half else clash.op.node, *statements] if listed else []
    text = " ".join(ast.unparse(each) for each in written if not hasattr(each, "body"))
    return any(name.rpartition(".")[2] in text for name in listed)


def _reads_weights_outside_a_call(clash: Clash) -> bool:
    """Keras casts a weight only while a layer is being called. Other methods see float32."""
    if clash.half is None or not clash.op.framework.has_policy:
        return False
    frames = [site.frame for site in paths.call_stack(clash.op.site)]
    if any(frame.evidence is Evidence.EXPECTED or frame.outer for frame in frames):
        return False
    found = queries.sources(clash.half.value, ops.SAME_VALUES | ops.ARITHMETIC)
    return all(each.has(Trait.WEIGHT) for each in found if each.dtype is Dtype.HALF)


def _is_in_kept_layer(site: Site) -> bool:
    """Tell whether a statement runs in a sublayer that its library lists as staying float32."""
    sites = paths.call_stack(site)
    kept = {name for each in sites for name in each.frame.module.float32_layers}
    return bool(kept) and any(
        isinstance(node, ast.Call) and getattr(node.func, "attr", "") in kept
        for each in sites
        if isinstance(each.statement, ast.Assign | ast.AugAssign | ast.Return)
        for node in ast.walk(each.statement)
    )


def _is_a_mode_of_imported_code(origin: Value, wide: Value) -> bool:
    """Tell whether imported code widens a float on purpose, and on some paths only."""
    widens = origin.op is Op.CAST and any(
        v.dtype in (Dtype.HALF, Dtype.WIDE, Dtype.NOT_HALF) for v in origin.inputs
    )
    return widens and wide.has(Trait.ON_SOME_PATHS) and not origin.site.is_local


def _is_guards_fault(graph: Graph, clash: Clash) -> bool:
    """Tell whether only one half type is left in float32, by a guard that has its own rule."""
    left = clash.wide.value.halves
    if left == clash.op.site.halves:
        return False
    return any(guard.true == guard.named == BOTH - left for guard, _, _ in graph.branches)


def _is_on_another_path(clash: Clash) -> bool:
    """Tell whether the value is float32 only under a test that is false where it is used."""
    if not clash.wide.value.has(Trait.ON_SOME_PATHS):
        return False
    here = paths.conditions(clash.op.site)
    asks = ast.dump(ast.Attribute(clash.wide.node, "requires_grad", ast.Load()))
    if here.get(asks):
        return True  # Only the path on which it is a weight gets here.
    for value in queries.upstream_while(
        clash.wide.value, lambda each: each.dtype is Dtype.WIDE, 40
    ):
        if (
            value.op is Op.JOIN
            and value.dtype is Dtype.WIDE
            and value.inputs[-1].dtype is Dtype.HALF
        ):
            there = (
                paths.conditions(value.inputs[0].site)
                if value.site.frame is value.inputs[0].site.frame
                else {}
            )
            if any(here.get(test, taken) != taken for test, taken in there.items()):
                return True
    return False


def report(graph: Graph, accepts: Callable[[Value], bool], describe: str) -> Iterator[Hazard]:
    """Yield one hazard for each accepted origin of float32, with all the places it clashes."""
    groups: dict[ast.AST, list[tuple[Value, Clash]]] = defaultdict(list)
    for clash in graph.clashes:
        if not clash.wide.value.origins or is_scalar(clash) or not halves_of(clash):
            continue
        if clash.op.op is Op.CONTROL and clash.half is None and not _is_used(clash.op):
            continue
        if _is_on_another_path(clash) or _is_guards_fault(graph, clash):
            continue
        for origin in _blamed_origins(graph, clash.wide.value):
            if accepts(origin) and (anchor := _anchor(graph, origin, clash)):
                groups[anchor].append((origin, clash))
    for anchor, members in groups.items():
        origin, clashes = members[0][0], [clash for _, clash in members]
        evidence = max(evidence_of(each, graph) for each in clashes)
        least = min(evidence, Evidence.GUESSED)
        clashes = [each for each in clashes if evidence_of(each, graph) >= least]
        first, halves = clashes[0], NEITHER
        for clash in clashes:
            halves |= halves_of(clash)
        ways = (
            causes.at_sublayers, causes.at_origins, causes.at_promotions, causes.at_definition,
            meetings.at_meetings, partial(causes.at_returns, origin=origin), causes.at_boundaries,
        )  # fmt: skip
        fix = Attempt(graph, "Give them one dtype", *(partial(w, clashes=clashes) for w in ways))
        other = "a half-precision tensor" if first.half else "half-precision weights"
        if first.op.op is Op.CONTROL:
            other = "the half-precision result of another branch or step"
        message = (
            f"{describe.format(quoted(anchor, 'This value'))} and meets {other} "
            f"{_where(first.op)}, which raises in {half_names(halves)}; "
            f"{_cure(origin)}"
        )
        yield Hazard(
            None,
            message,
            _ends(graph, anchor, origin, clashes),
            fix,
            only=halves,
            at=anchor,
            evidence=evidence,
            guesses=guesses_behind(first.half.value) if first.half else (),
        )


def _cure(origin: Value) -> str:
    if causes.is_sublayer(origin):
        return "give the sublayer `self.dtype_policy`"
    return "give them one dtype"


def _is_used(value: Value) -> bool:
    return bool(value.users) or value.is_output


def _where(op: Value) -> str:
    if op.site.is_local:
        return "in a later operation"
    return "in imported code"


def _blamed_origins(graph: Graph, wide: Value) -> list[Value]:
    """Return one origin for each function of this file, since each alone would make it raise."""
    local: dict[ast.AST, Value] = {}
    for origin in wide.origins:
        if origin.site.is_local:
            local.setdefault(origin.site.frame.node, origin)
    imported = (each for each in wide.origins if not _is_a_mode_of_imported_code(each, wide))
    return list(local.values() or islice(imported, 1))


def _anchor(graph: Graph, origin: Value, clash: Clash) -> ast.AST | None:
    """Return the expression of this file to report: the origin, or where its value passes."""
    if origin.site.is_local:
        return origin.dtype_node or origin.node
    if clash.op.site.is_local:
        return clash.wide.node
    crossing = causes.boundary(clash.wide)
    return crossing.node if crossing else None


def _ends(
    graph: Graph, anchor: ast.AST, origin: Value, clashes: list[Clash]
) -> tuple[Related, ...]:
    first = clashes[0]
    met = [place(c.wide.node, c.wide.site, "meets half precision here") for c in clashes]
    ends = met[:1]
    if not origin.site.is_local:
        ends.append(related(origin, BECOMES_FLOAT32))
    steps = _steps(graph, first.wide)
    kinds = (_BUFFERED, _PROMOTES, _RETURNED)
    firsts = [next((s for s in steps if s.message == kind), None) for kind in kinds]
    others = [
        related(other, "is float32 here too")
        for other in first.wide.value.origins
        if other is not origin and other.site.frame.node is origin.site.frame.node
    ]
    elsewhere = [each for each in met if each[:2] != met[0][:2]]
    ends += [*filter(None, firsts), *elsewhere[:1], *steps[:1], *others[:1]]
    ends += steps[:3] + others[1:] + met[1:]
    here = (graph.module.path, getattr(anchor, "lineno", 0))
    ends = list(dict.fromkeys(ends))
    unique = {(end.path, end.line): end for end in reversed(ends)}
    return tuple(
        e
        for e in ends
        if unique[e.path, e.line] is e and (e is ends[0] or (e.path, e.line) != here)
    )[:8]


def _steps(graph: Graph, wide: Operand) -> list[Related]:
    """Return the places on the way at which a cast would help, from the origin onwards."""
    promotions = graph.promotion_at
    steps = []
    for value in queries.upstream_while(wide.value, lambda each: each.dtype is Dtype.WIDE, 80):
        if value in promotions:
            steps.append(related(value, _PROMOTES))
        elif value.op is Op.JOIN and heuristics.callee_name(value.node) == "register_buffer":
            steps.append(related(value, _BUFFERED))
        elif value.callee is not None and value.dtype is Dtype.WIDE:
            returned = [each for each in value.callee.returns if each.value is value.inputs[0]]
            steps += [place(each.node, each.site, _RETURNED) for each in returned[:1]]
        elif value.op is Op.PARAMETER and value.dtype is Dtype.WIDE and value.passed:
            steps.append(place(value.passed[0].node, value.passed[0].site, "is passed on here"))
    return steps[::-1]
