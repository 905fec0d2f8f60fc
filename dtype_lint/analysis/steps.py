"""The values that each expression took, for editors and tests. A plain lint keeps no steps."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dtype_lint.analysis.domain.frames import Scope, Site
from dtype_lint.analysis.domain.values import Items, Operand, Value
from dtype_lint.frameworks.ops import Op

_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_OWN_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class StatementRun(NamedTuple):
    """One run of a statement."""

    site: Site
    scope_after: Scope
    results: Sequence[Operand]  # What it returned or threw away.


def values_at(steps: Iterable[StatementRun]) -> dict[ast.AST, list[Value]]:
    found: defaultdict[ast.AST, dict[Value, None]] = defaultdict(dict)
    for site, after, results in steps:
        for result in results:
            found[result.node][result.value] = None
        statement = site.statement
        if isinstance(statement, ast.Assign) and (made := after.get(_key(statement.targets[0]))):
            found[statement.value][made] = None
        for node in _expressions(statement):
            scope = after if isinstance(getattr(node, "ctx", None), ast.Store) else site.scope
            if (named := scope.get(_key(node))) is not None:
                found[node][named] = None
    queue = list({value: None for values in found.values() for value in values})
    seen = set(queue)
    for value in queue:
        if value.site is not None and value.site.is_local and value.nodes:
            for source, written in zip(value.inputs, value.nodes, strict=False):
                found[written][source] = None
        is_written = value.api or value.callee or value.op is Op.PARAMETER
        if is_written and value.site is not None and value.site.is_local:
            found[value.node].setdefault(value)
        for source in value.items if isinstance(value, Items) else value.inputs:
            if source not in seen:
                seen.add(source)
                queue.append(source)
    return {node: list(values) for node, values in found.items()}


def _key(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self":
        return "self." + node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _expressions(statement: ast.AST) -> Iterator[ast.AST]:
    queue = [statement]
    for node in queue:
        yield node
        children = ast.iter_child_nodes(node)
        queue += [each for each in children if not isinstance(each, _BLOCKS + _OWN_SCOPES)]
