"""What a method of an object that is out of sight most likely returns."""

import ast

from dtype_lint.analysis.domain.objects import Arguments, Function
from dtype_lint.analysis.domain.values import NONE, UNKNOWN, Items, Value, is_tensor
from dtype_lint.analysis.interpreter import calls, classes, functions
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks import ENTRY_POINTS

METHODS = frozenset({"update", "apply", "get", "get_interface"})


def method(name: str, arguments: Arguments, node: ast.Call, frame: ActiveFrame) -> Value | None:
    values, statement = arguments.values, frame.site.statement
    if name == "update":  # A cache gives back the keys and values, after those that it holds.
        unpacked = getattr(getattr(statement, "targets", [None])[0], "elts", ())
        is_pair = len(unpacked) == 2 and getattr(statement, "value", None) is node
        is_cache = is_pair and len(values) > 1 and all(map(is_tensor, values[:2]))
        return Items(values[:2]) if is_cache else None
    if not values or type(values[-1]) is not Function:
        return None
    if name != "apply":  # A registry falls back to its default.
        return values[1] if len(values) == 2 else None
    if frame.constructing and len(values) == 1:  # It runs for each sublayer, before any cast.
        calls.call(values[0], Arguments([UNKNOWN], [node], {}), node, frame)
        return NONE
    return None


def own_method(name: str, arguments: Arguments, frame: ActiveFrame) -> Function | None:
    """Return the only method of this name among the file's layers, for a plain function's call."""
    if frame.instance or not frame.is_local or not any(map(is_tensor, arguments.values)):
        return None
    layers = (e for e in frame.state.classes.values() if e.framework and e.module is frame.module)
    owners = [each for each in layers if name in each.methods and name not in ENTRY_POINTS]
    if len(owners) != 1 or (cls := owners[0]).methods[name].decorator_list:
        return None
    instance = classes.any_instance(cls, frame.state)
    method = Function(cls.methods[name], cls.module, cls.outer, cls, instance)
    if len(functions.positional(method)) != len(arguments.all()):
        return None
    if not instance.built:
        classes.build(instance, frame)
    return method
