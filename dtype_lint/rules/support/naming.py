"""Whether a fix can add lines round a statement, and give an expression a name."""

import ast
import re
from collections.abc import Iterable, Iterator

from dtype_lint.analysis import heuristics, paths
from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.outlines import walk
from dtype_lint.analysis.domain.values import Operand, Value
from dtype_lint.fixers.text import own_width
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.edits import PRAGMA, Lift
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, span

_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Expr)
_HAS_AN_EFFECT = re.compile(r"rand|drop|normal$|uniform|bernoulli|sample|pop|next|split$|_$")
_NAMES = {
    Op.MATMUL: "product", Op.DENSE: "projected", Op.EMBED: "embedded", Op.MULTIPLY: "scaled",
    Op.DIVIDE: "scaled", Op.ADD: "total", Op.SUM: "total", Op.SUBTRACT: "difference",
    Op.SOFTMAX: "probs", Op.NORM: "normed", Op.NORMALIZE: "normed", Op.CONCAT: "joined",
    Op.MOVE: "reshaped", Op.LENGTH: "length", Op.MEAN: "mean",
}  # fmt: skip
_WIDE_DTYPE = "wide_dtype"
_OF_THE_SHAPE = ("shape", "size", "device", "ndim", "dim", "numel")


def has_own_lines(site: Site) -> bool:
    statement = site.statement
    if not isinstance(statement, _SIMPLE) or not site.is_local:
        return False
    lines = site.frame.module.lines
    before = lines[statement.lineno - 1].encode()[: statement.col_offset]
    after = lines[(statement.end_lineno or 0) - 1].encode()[statement.end_col_offset :].strip()
    continued = statement.lineno > 1 and lines[statement.lineno - 2].endswith("\\")
    return not (before.strip() or continued) and (not after or after.startswith(b"#"))


def has_room(operand: Operand, text: str) -> bool:
    """Tell whether more text fits on an operand's line."""
    module = operand.site.frame.module
    return len(module.lines[span(operand.node).line - 1] + text) <= max(88, own_width(module.text))


def target_of(statement: ast.AST) -> str:
    """Return the one variable that a statement assigns, if there is one."""
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    is_simple = isinstance(statement, _SIMPLE) and len(targets) == 1
    return getattr(targets[0], "id", "") if is_simple else ""


def assigned_name(node: ast.AST, site: Site) -> str:
    """Return `name` if the expression is the whole of `name = ...`, or is `name += ...`."""
    statement = site.statement
    whole = statement if isinstance(statement, ast.AugAssign) else getattr(statement, "value", None)
    return target_of(statement) if node is whole else ""


def require_room(node: ast.AST, site: Site) -> None:
    """The expression must be able to move to a line of its own, with the order of effects kept."""
    if not has_own_lines(site) or paths.is_optional(node, site.statement):
        raise Unfixable
    first, last = span(node).line, span(node).end_line
    lines = site.frame.module.lines[first - 1 : last]
    if PRAGMA.search(lines[-1]) or any(re.search(r"#|\\$|\"\"\"|'''", each) for each in lines[:-1]):
        raise Unfixable
    for other in walk(site.statement):
        if isinstance(other, ast.NamedExpr | ast.JoinedStr | ast.Await | ast.Yield):
            raise Unfixable
        if isinstance(other, ast.Call) and span(other)[2:] <= span(node)[:2] and _may_act(other):
            if any(isinstance(each, ast.Call) and _may_act(each) for each in walk(node)):
                raise Unfixable
            if heuristics.callee_name(other).endswith("_"):
                raise Unfixable


def _may_act(call: ast.Call) -> bool:
    is_own = not isinstance(call.func, ast.Attribute) or ast.unparse(call.func).startswith("self.")
    return is_own or bool(_HAS_AN_EFFECT.search(heuristics.callee_name(call)))


def fresh(rewrite: Rewrite, site: Site, wanted: Iterable[str]) -> str:
    frame = site.frame
    while frame.outer is not None:
        frame = frame.outer
    taken = {getattr(each, "id", None) or getattr(each, "arg", None) for each in walk(frame.node)}
    for name in wanted:
        if name and not (name in taken or name in rewrite.names or name in frame.module.bindings):
            rewrite.names |= {name}
            return name
    raise Unfixable


def for_a_dtype(rewrite: Rewrite, site: Site) -> str:
    """A name that an earlier statement was given for the same purpose is free again."""
    nodes = walk(site.frame.node)
    stores = [each for each in nodes if target_of(each) == _WIDE_DTYPE]
    is_ours = stores and all(ast.unparse(each).endswith(".float32)") for each in stores)
    uses = (each for each in nodes if isinstance(each, ast.Name) and each.id == _WIDE_DTYPE)
    if is_ours and all(span(e) < span(site.statement) for e in uses):
        return _WIDE_DTYPE
    return fresh(rewrite, site, (_WIDE_DTYPE, "compute_dtype"))


def name_for(rewrite: Rewrite, node: ast.AST, site: Site, *wanted: str, reusable: str = "") -> str:
    """Prefer the statement's own target, or a variable that is `reusable` before a `return`."""
    statement = site.statement
    own = target_of(statement) if isinstance(statement, ast.Assign) else ""
    own = reusable if isinstance(statement, ast.Return) else own
    inside = set(walk(node))
    others = (each for each in walk(getattr(statement, "value", statement)) if each not in inside)
    if own and own not in rewrite.names and all(getattr(each, "id", "") != own for each in others):
        rewrite.names |= {own}
        return own
    return fresh(rewrite, site, wanted)


def lift(rewrite: Rewrite, operand: Operand, *wanted: str, reuses: bool = True) -> str:
    """Give an operand a name on the line above its statement."""
    value, node, site = operand
    place = rewrite.editable(node, site)
    if known := rewrite.changes.get((Lift, place)):
        assert isinstance(known, Lift)
        return known.name
    require_room(node, site)
    keywords = (each for each in walk(site.statement) if isinstance(each, ast.keyword))
    wanted += tuple(each.arg or "" for each in keywords if each.value is node)
    if isinstance(node, ast.Subscript):
        wanted += (f"{heuristics.spelt_name(node.value)}_part",)
    wanted += (_NAMES.get(value.op, ""), f"{heuristics.callee_name(node) or 'layer'}_output")
    name = name_for(rewrite, node, site, *wanted) if reuses else fresh(rewrite, site, wanted)
    rewrite.add(Lift(place, span(site.statement), name, is_bare=True))
    return name


def other_readings(value: Value, known: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield what may read a value through its variable, apart from the `known` expressions.

    The graph does not hold every use, such as a list that is appended to.
    """
    statement = value.site.statement
    name = assigned_name(value.node, value.site)
    if not name:
        if getattr(statement, "value", None) is value.node and not isinstance(
            statement, ast.Return
        ):
            yield statement
        return
    nodes = walk(value.site.frame.node)
    harmless: set[ast.AST] = {
        n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in _OF_THE_SHAPE
    }
    harmless.update(known)
    end = span(statement)[2:]
    rebound = (
        span(each)[2:]
        for each in nodes
        if isinstance(each, ast.Assign) and target_of(each) == name and span(each)[:2] > end
        if each.col_offset <= span(statement).column
    )
    last = min(rebound, default=span(value.site.frame.module.tree.body[-1])[2:])
    for node in nodes:
        is_read = isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
        if is_read and node not in harmless and end <= span(node)[:2] <= last:
            yield node
