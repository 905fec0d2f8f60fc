"""Questions about the order of a training step's events."""

import ast
from collections.abc import Iterable, Iterator

from dtype_lint.analysis import paths
from dtype_lint.analysis.domain.events import Event, Trace
from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.values import Trait
from dtype_lint.frameworks.training import Act
from dtype_lint.model.findings import Related
from dtype_lint.rules.support.hazard import place
from dtype_lint.rules.support.rewrite import Unfixable, is_plain


def of_kind(events: Iterable[Event], *acts: Act) -> list[Event]:
    return [event for event in events if event.act in acts]


def each(trace: Trace, *acts: Act) -> Iterator[tuple[Trace, Event, Trace]]:
    """Yield this file's events of some kinds, with those before and after on the same path."""
    seen = set()
    for index, event in enumerate(trace):
        if event.act in acts and event.site.is_local and event.node not in seen:
            seen.add(event.node)
            yield _alongside(trace[:index], event), event, _alongside(trace[index + 1 :], event)


def _alongside(events: Trace, event: Event) -> Trace:
    here = _conditions(event.site)
    return [
        other
        for other in events
        if not here
        or all(here.get(t, taken) == taken for t, taken in _conditions(other.site).items())
    ]


def _conditions(site: Site) -> dict[str, bool]:
    return {k: v for each in paths.call_stack(site) for k, v in paths.conditions(each).items()}


def since_last(events: Trace, *acts: Act) -> Trace:
    start = max((i for i, event in enumerate(events) if event.act in acts), default=-1)
    return events[start + 1 :]


def is_scaled(backward: Event) -> bool:
    loss = backward.subject if backward.act is Act.BACKWARD else backward.arguments.get(0, "target")
    return loss is not None and loss.has(Trait.SCALED)


def here(event: Event, message: str) -> Related:
    return place(event.node, event.site, message)


def receiver(event: Event) -> ast.expr | None:
    function = getattr(event.node, "func", None)
    return function.value if isinstance(function, ast.Attribute) else None


def spelt(node: ast.expr | None, written_at: Site, wanted_at: Site) -> str:
    """Return a name from one place, if it means the same in another."""
    if node is None or not is_plain(node):
        raise Unfixable
    text = ast.unparse(node)
    is_same_self = (
        text.startswith("self.") and written_at.frame.instance is wanted_at.frame.instance
    )
    if written_at.frame is not wanted_at.frame and not is_same_self:
        raise Unfixable
    return text


def own_statement(event: Event) -> ast.AST:
    """Return the statement that is just this call, or that assigns its result."""
    statement = event.site.statement
    if not event.site.is_local or getattr(statement, "value", None) is not event.node:
        raise Unfixable
    if not isinstance(statement, ast.Expr | ast.Assign):
        raise Unfixable
    return statement
