"""Python's functions that make containers, or go through them."""

import ast
from collections.abc import Callable

from dtype_lint.analysis.domain.objects import Arguments, RecordType
from dtype_lint.analysis.domain.values import SOME_INT, UNKNOWN, Dtype, Items, Value, is_tensor
from dtype_lint.analysis.interpreter import calls, containers, signatures
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.library import Builtin

Handler = Callable[[Arguments, ast.expr, ActiveFrame], Value]
_MOST_MAPPED = 8


def handler(name: Builtin | str) -> Handler | None:
    return _HANDLERS.get(name)


def _enumerate(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return Items([], Items([SOME_INT, containers.element(arguments.get(0) or UNKNOWN, frame)]))


def _zip(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    return Items([], Items([containers.element(value, frame) for value in arguments.values]))


def _collection(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    value = arguments.get(0)
    if value is None or isinstance(value, Items):
        return value or Items([])
    return Items([], value) if is_tensor(value) else UNKNOWN


def _dict(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    given = arguments.keywords.values()
    rest = UNKNOWN if arguments.values or arguments.starred else None
    pairs = getattr(arguments.get(0), "rest", None)
    if isinstance(pairs, Items) and len(pairs.items) == 2:
        rest = pairs.items[1]
    made = Items([value for value, _ in given], rest, list(arguments.keywords))
    return made.written([node for _, node in given])


def _default_dict(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    holds_lists = getattr(arguments.get(0), "name", "") == "builtins.list"
    return Items([], Items([])) if holds_lists else UNKNOWN


def _named_tuple(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    written = arguments.nodes[1] if arguments.nodes[1:] else node
    words = [getattr(each, "value", None) for each in getattr(written, "elts", [written])]
    if not all(isinstance(each, str) for each in words):
        return UNKNOWN
    return RecordType(" ".join(map(str, words)).replace(",", " ").split())


def _apply(function: Value, values: list[Value], node: ast.expr, frame: ActiveFrame) -> Value:
    """Each call gets a node of its own, so that the flows of the items stay apart."""
    place = signatures.hidden(node, node)
    return calls.call(function, Arguments(values, [place] * len(values), {}), place, frame)


def _map(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    function, *sources = arguments.values or [UNKNOWN]
    if not sources or function.dtype is not Dtype.OBJECT:
        return calls.unknown(arguments, node, frame)
    listed = [e.items for e in sources if isinstance(e, Items) and e.rest is None and not e.names]
    if len(listed) == len(sources) and len(listed[0]) <= _MOST_MAPPED:
        return Items([_apply(function, [*row], node, frame) for row in zip(*listed, strict=False)])
    row = [containers.element(each, frame) for each in sources]
    return Items([], _apply(function, row, node, frame))


def _reduce(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    if len(arguments.values) < 2 or arguments.values[0].dtype is not Dtype.OBJECT:
        return calls.unknown(arguments, node, frame)
    function, source, *start = arguments.values
    each = containers.element(source, frame)
    return _apply(function, [*(start or [each]), each], node, frame)


def _next(arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    source = arguments.get(0)
    return containers.element(source, frame) if isinstance(source, Items) else UNKNOWN


_HANDLERS: dict[Builtin | str, Handler] = {
    "builtins.enumerate": _enumerate,
    "builtins.zip": _zip,
    "builtins.dict": _dict,
    "builtins.map": _map,
    "builtins.next": _next,
    "functools.reduce": _reduce,
    "collections.defaultdict": _default_dict,
    "collections.namedtuple": _named_tuple,
    Builtin.COLLECTION: _collection,
    **{f"builtins.{name}": _collection for name in ("list", "tuple", "reversed", "iter")},
}
