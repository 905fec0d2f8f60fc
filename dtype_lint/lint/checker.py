"""Run the analysis and the rules on one parsed file."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dtype_lint import rules
from dtype_lint.analysis.domain import outlines
from dtype_lint.analysis.domain.modules import Module
from dtype_lint.analysis.graph import Graph
from dtype_lint.analysis.interpreter import analyse
from dtype_lint.analysis.interpreter.project import Project
from dtype_lint.frameworks.arrays import JAX
from dtype_lint.lint.anchors import anchor_at
from dtype_lint.lint.settings import Policy
from dtype_lint.model.catalogue import NOT_CHECKED, RULES
from dtype_lint.model.findings import Finding
from dtype_lint.model.halves import Half, Halves
from dtype_lint.model.intents import Fix
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support.hazard import LEVELS, Check, Hazard, Rule
from dtype_lint.rules.support.rewrite import span

# Enough for the deepest file that `source` accepts, and little enough for the C stack.
_RECURSION_LIMIT = 6000
# A cast model has every hazard of autocast but this one, which needs an analysis of its own.
_MISMATCH = "MXP108"
_MOST_CONTEXTS = 8
_CLASHES = ("MXP101", "MXP102")


class Checked(NamedTuple):
    """The findings, sorted, and every other path that was read or looked for to reach them."""

    findings: list[Finding]
    dependencies: frozenset[str]


class Checker:
    """Checks files one after another, and keeps a bounded store of the modules they import."""

    def __init__(self, project: Project | None = None) -> None:
        self._project = project or Project()

    def check(self, path: str, text: str, tree: ast.Module, policy: Policy) -> Checked:
        """Check `tree`, parsed from `text`, as if it stood at the absolute `path`."""
        if not (outlines.may_use_a_framework(text) and outlines.uses_a_framework(tree)):
            return Checked([], frozenset())
        dependencies = set[str]()
        codes = [code for code in RULES if code in policy.codes and code != NOT_CHECKED]
        with self.graph(path, text, tree, policy, dependencies=dependencies) as graph:
            findings = _findings(codes, graph, policy)
            needs_autocast = graph.mode is Mode.CAST and _MISMATCH in codes and graph.may_mismatch
        if needs_autocast and Mode.AUTOCAST in policy.setup.modes:
            policy = policy._replace(setup=policy.setup._replace(modes=(Mode.AUTOCAST,)))
            known = {end.line for each in findings if each.code in _CLASHES for end in each.related}
            with self.graph(path, text, tree, policy, dependencies=dependencies) as graph:
                findings += [
                    f for f in _findings([_MISMATCH], graph, policy) if f.line not in known
                ]
        findings.sort(key=lambda finding: (finding.line, finding.column, finding.code))
        return Checked(findings, frozenset(dependencies - {path}))

    @contextmanager
    def graph(
        self,
        path: str,
        text: str,
        tree: ast.Module,
        policy: Policy,
        *,
        record: bool = False,
        dependencies: set[str] | None = None,
    ) -> Iterator[Graph]:
        """Give a file's graph, and free it afterwards. `record` is for `Graph.values_at`."""
        mode = Mode.CAST if Mode.CAST in policy.setup.modes else Mode.AUTOCAST
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        module, read = Module(path, text, tree), set() if dependencies is None else dependencies
        try:
            with analyse(
                module, self._project, policy.names, policy.setup, mode, read, record
            ) as graph:
                yield graph
        finally:
            sys.setrecursionlimit(limit)

    def forget(self, path: str) -> None:
        """Drop what is known of a file that has been rewritten."""
        self._project.forget(path)


def _findings(codes: list[str], graph: Graph, policy: Policy) -> list[Finding]:
    halves = frozenset(map(Half, policy.target_dtypes))
    findings = []
    for code in () if graph.is_empty else codes:
        rule, check = rules.load(code)
        if rule.mode is None or rule.mode in policy.setup.modes:
            found = _run(rule, check, graph, halves, code in policy.named_codes)
            findings += [_finding(rule, each, fix, graph, halves) for each, fix in found]
    return findings


def _run(
    rule: Rule, check: Check, graph: Graph, halves: Halves, with_notes: bool
) -> Iterator[tuple[Hazard, Fix | None]]:
    """Yield a rule's hazards, one for each place however many calls reach it."""
    by_place: dict[ast.AST, list[Hazard]] = {}
    for hazard in check(graph):
        if hazard.halves & halves:
            by_place.setdefault(hazard.node, []).append(hazard)
    for hazards in by_place.values():
        level = max((each.level(rule.level) for each in hazards), key=LEVELS.index)
        if level == "note" and not with_notes:
            continue
        hazards.sort(key=lambda each: each.level(rule.level) != level)
        fixes = [(e, e.attempt.fix if e.attempt else None) for e in hazards[:_MOST_CONTEXTS]]
        worst = (pair for pair in fixes if pair[0].level(rule.level) == level)
        hazard, fix = max(worst, key=lambda pair: pair[1] is not None)
        if fix and any(other and not other.safe for _, other in fixes):
            fix = fix._replace(safe=False)
        yield hazard, fix


def _concerns(rule: Rule, hazard: Hazard, graph: Graph, halves: Halves) -> str:
    """Name the mode that was analysed, which for Keras and Flax is the usual one."""
    framework = hazard.about.framework if hazard.about else graph.module.framework
    is_mixed = framework.has_policy or (framework == JAX and graph.module.spells("self.dtype"))
    usual = Mode.AUTOCAST if is_mixed and Mode.AUTOCAST in graph.setup.modes else graph.mode
    types = " and ".join(half.value for half in Half if half in hazard.halves & halves)
    return f"[{(rule.mode or hazard.mode or usual).value}, {types}]"


def _finding(rule: Rule, hazard: Hazard, fix: Fix | None, graph: Graph, halves: Halves) -> Finding:
    module = graph.module

    def column(line: int, offset: int) -> int:
        before = module.lines[line - 1].encode(errors="surrogatepass")[:offset]
        return len(before.decode(errors="replace")) + 1

    message = f"{hazard.message} {_concerns(rule, hazard, graph, halves)}"
    line, offset, end_line, end_offset = span(hazard.node)
    return Finding(
        rule.code, hazard.level(rule.level), message, module.path,
        line, column(line, offset), end_line, column(end_line, end_offset),
        hazard.related, fix, hazard.assumptions(), anchor_at(module.tree, line, offset),
    )  # fmt: skip
