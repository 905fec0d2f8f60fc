"""Run the analysis and the rules on one parsed file, for each way in which its code runs."""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from dtype_lint import rules
from dtype_lint.analysis import queries
from dtype_lint.analysis.domain import outlines
from dtype_lint.analysis.domain.modules import Module
from dtype_lint.analysis.graph import Graph
from dtype_lint.analysis.interpreter import RECURSION_LIMIT, analyse
from dtype_lint.analysis.interpreter.project import Project
from dtype_lint.frameworks.arrays import JAX
from dtype_lint.frameworks.ops import Op
from dtype_lint.lint import callers
from dtype_lint.lint.anchors import anchor_at
from dtype_lint.lint.scenarios import Analysis, analyses
from dtype_lint.lint.settings import Policy
from dtype_lint.model.catalogue import NOT_CHECKED, RULES
from dtype_lint.model.findings import Finding, Level
from dtype_lint.model.halves import BOTH, Half, Halves
from dtype_lint.model.intents import Fix
from dtype_lint.model.modes import Mode
from dtype_lint.model.setups import Check, Scenario
from dtype_lint.rules.support import levels
from dtype_lint.rules.support.hazard import LEVELS, Hazard, Rule
from dtype_lint.rules.support.rewrite import span

# A cast model has every hazard of autocast but this one, which needs an analysis of its own.
_MISMATCH = "MXP108"
_MOST_CONTEXTS = 8


class Checked(NamedTuple):
    """The findings, sorted, and every other path that was read or looked for to reach them."""

    findings: list[Finding]
    dependencies: frozenset[str]
    helpers: frozenset[str] = frozenset()  # See `callers.helpers`.


class _Held(NamedTuple):
    """A hazard, and the surest of the set-ups in which it holds."""

    hazard: Hazard
    check: Check
    halves: Halves
    level: Level


class Checker:
    """Checks files one after another, and keeps a bounded store of the modules they import."""

    def __init__(self, project: Project | None = None) -> None:
        self._project = project or Project()

    def check(self, path: str, text: str, tree: ast.Module, policy: Policy) -> Checked:
        """Check `tree`, parsed from `text`, as if it stood at the absolute `path`."""
        if not (outlines.may_use_a_framework(text) and outlines.uses_a_framework(tree)):
            return Checked([], frozenset())
        module, dependencies = Module(path, text, tree), set[str]()
        codes = [code for code in RULES if code in policy.codes and code != NOT_CHECKED]
        found: dict[tuple[object, ...], Finding] = {}
        may_mismatch, helpers = set[str](), set[str]()
        for analysis in analyses(module, policy.plan):
            wanted = [_MISMATCH] * bool(may_mismatch and _MISMATCH in codes)
            if wanted := wanted if analysis.is_covered else codes:
                roots = tuple(sorted(may_mismatch)) if analysis.is_covered else None
                scenario = analysis.scenario._replace(roots=roots)
                with self._graph(module, policy, scenario, dependencies) as graph:
                    _add(found, _findings(wanted, graph, analysis, policy))
                    may_mismatch |= graph.may_mismatch
                    helpers |= callers.helpers(graph)
        findings = sorted(found.values(), key=lambda each: (each.line, each.column, each.code))
        return Checked(findings, frozenset(dependencies - {path}), frozenset(helpers))

    def is_clean_anyhow(self, path: str, text: str, tree: ast.Module, policy: Policy) -> bool:
        """A cast model shows the hazards of every set-up, but for weights and training."""
        if not outlines.uses_a_framework(tree):
            return True
        with self._graph(Module(path, text, tree), policy, Scenario(), set()) as graph:
            if graph.depends_on_setups or callers.helpers(graph):
                return False
            finders = (rules.load(code)[1] for code in policy.codes if code != NOT_CHECKED)
            return graph.is_empty or not any(next(iter(find(graph)), None) for find in finders)

    @contextmanager
    def graph(
        self, path: str, text: str, tree: ast.Module, policy: Policy, *, record: bool = False
    ) -> Iterator[Graph]:
        """Give a file's first graph, and free it afterwards. `record` is for `Graph.values_at`."""
        module = Module(path, text, tree)
        scenario = analyses(module, policy.plan)[0].scenario
        with self._graph(module, policy, scenario, set(), record) as graph:
            yield graph

    @contextmanager
    def _graph(
        self,
        module: Module,
        policy: Policy,
        scenario: Scenario,
        dependencies: set[str],
        record: bool = False,
    ) -> Iterator[Graph]:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
        try:
            with analyse(
                module, self._project, policy.names, scenario, dependencies, record
            ) as graph:
                yield graph
        finally:
            sys.setrecursionlimit(limit)

    def forget(self, path: str) -> None:
        """Drop what is known of a file that has been rewritten."""
        self._project.forget(path)


def _add(found: dict[tuple[object, ...], Finding], new: Sequence[Finding]) -> None:
    """Keep the worst finding of each place. A mismatch may only repeat the end of a clash."""
    met = {
        end.line for each in found.values() if each.code in callers.CODES for end in each.related
    }
    for each in new:
        key = each.code, each.line, each.column, each.end_line, each.end_column
        is_worse = key not in found or LEVELS.index(each.level) > LEVELS.index(found[key].level)
        if is_worse and not (each.code == _MISMATCH and each.line in met):
            found[key] = each


def _findings(codes: list[str], graph: Graph, analysis: Analysis, policy: Policy) -> list[Finding]:
    findings = []
    for code in () if graph.is_empty else codes:
        rule, find = rules.load(code)
        if rule.mode is not None and rule.mode not in graph.scenario.modes:
            continue
        by_place: dict[ast.AST, list[_Held]] = {}
        for hazard in find(graph):
            checks = analysis.checks if rule.mode is None else analysis.autocast_checks
            if held := _held(rule, hazard, checks, graph, not policy.plan.stated_types):
                by_place.setdefault(hazard.node, []).append(held)
        for contexts in by_place.values():
            level = max((each.level for each in contexts), key=LEVELS.index)
            if level != "note" or code in policy.named_codes:
                findings.append(_finding(rule, *_worst(contexts, level), graph))
    return findings


def _held(
    rule: Rule,
    hazard: Hazard,
    checks: Mapping[str, Sequence[Check]],
    graph: Graph,
    is_inferred: bool,
) -> _Held | None:
    own = checks.get(graph.module.top_level_name(getattr(hazard.node, "lineno", 0)), ())
    level = partial(levels.level, rule, hazard, path=graph.module.path)
    fitting = [each for each in own if not hazard.halves.isdisjoint(each.half_types)]
    if fitting:
        fitting.sort(key=lambda each: each.bearing)
        check = max(fitting, key=lambda each: LEVELS.index(level(each)))
        halves = hazard.halves & {Half(name) for each in fitting for name in each.half_types}
    elif own and is_inferred and _names_its_type(hazard):
        check, halves = Check(own[0].precision), hazard.halves
    else:
        return None
    return _Held(hazard, check, halves, level(check))


def _names_its_type(hazard: Hazard) -> bool:
    """After `x.half()`, a value is float16 in a project that runs its models in bfloat16 too."""
    if hazard.about is None or hazard.about.halves == BOTH or not hazard.halves:
        return False
    earlier = queries.upstream_while(hazard.about, lambda each: each.halves != BOTH, 40)
    return any(e.op is Op.CAST and e.halves != BOTH == e.site.halves for e in earlier)


def _worst(contexts: list[_Held], level: Level) -> tuple[_Held, Fix | None]:
    """Choose one hazard for a place, however many calls reach it."""
    contexts = sorted(contexts, key=lambda each: each.level != level)[:_MOST_CONTEXTS]
    fixes = [(each, each.hazard.attempt.fix if each.hazard.attempt else None) for each in contexts]
    worst = (pair for pair in fixes if pair[0].level == level)
    held, fix = max(worst, key=lambda pair: pair[1] is not None)
    if fix and any(other and not other.safe for _, other in fixes):
        fix = fix._replace(safe=False)
    return held, fix


def _concerns(rule: Rule, held: _Held, graph: Graph) -> str:
    """Name the set-up, and the mode that was analysed or, for Keras and Flax, is usual."""
    hazard, check = held.hazard, held.check
    framework = hazard.about.framework if hazard.about else graph.module.framework
    is_mixed = framework.has_policy or (framework == JAX and graph.module.spells("self.dtype"))
    usual = check.precision.mode
    if is_mixed and Mode.AUTOCAST in graph.scenario.modes:
        usual = Mode.AUTOCAST
    types = " and ".join(half.value for half in Half if half in held.halves)
    source = f"({check.source}) " if check.source else ""
    return f"{source}[{(rule.mode or hazard.mode or usual).value}, {types}]"


def _finding(rule: Rule, held: _Held, fix: Fix | None, graph: Graph) -> Finding:
    module, hazard = graph.module, held.hazard

    def column(line: int, offset: int) -> int:
        before = module.lines[line - 1].encode(errors="surrogatepass")[:offset]
        return len(before.decode(errors="replace")) + 1

    message = f"{hazard.message} {_concerns(rule, held, graph)}"
    line, offset, end_line, end_offset = span(hazard.node)
    return Finding(
        rule.code, held.level, message, module.path,
        line, column(line, offset), end_line, column(end_line, end_offset),
        hazard.related, fix, hazard.assumptions(), anchor_at(module.tree, line, offset),
    )  # fmt: skip
