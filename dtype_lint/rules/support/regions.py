"""Compute a formula in float32: one upcast at its top, and one cast back at its end."""

import ast
from collections.abc import Callable, Sequence
from functools import partial

from dtype_lint.analysis import certainty, paths, queries
from dtype_lint.analysis.domain.values import Dtype, Operand, Trait, Value, is_tensor
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Mixing
from dtype_lint.frameworks.arrays import TF, TORCH, Framework
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import OPERAND_ROLES
from dtype_lint.model import uses
from dtype_lint.model.edits import Lift
from dtype_lint.model.halves import BOTH, Halves
from dtype_lint.model.intents import FLOAT32, CastLike, InFloat32, Like
from dtype_lint.rules.support import casts, likes, naming, ranges
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, is_plain, span

Region = dict[Value, bool]  # Its operations, and whether each is an exit.

_INSIDE = ops.ARITHMETIC | {
    Op.MOVE, Op.JOIN, Op.CAST, Op.SUM, Op.MEAN, Op.SQUARE, Op.SQRT, Op.RSQRT, Op.POWER,
    Op.RECIPROCAL, Op.LOG, Op.EXP, Op.CLAMP, Op.MAXIMUM, Op.MINIMUM, Op.TRIG, Op.OUTER,
    Op.CONCAT, Op.FILL, Op.SELECT, Op.MATMUL, Op.BOUNDED,
}  # fmt: skip
_ON_THE_WAY = ops.ARITHMETIC | {
    Op.SUM, Op.MEAN, Op.SQUARE, Op.SQRT, Op.ABS, Op.LENGTH, Op.VARIANCE, Op.EXP, Op.MOVE,
}  # fmt: skip
_UPCAST = ".to(torch.promote_types(.dtype, torch.float32))"
_SHORT_NAME = 6
_LARGEST_REGION = 24


def _find_region(starts: list[Value], ends_at: Callable[[Value], bool]) -> Region:
    """Return the ops from `starts` to where the values are small again."""
    region: Region = {}
    queue = list(starts)
    frame = queue[0].site.frame
    for value in queue:
        if value in region:
            continue
        if value.site.frame is not frame or len(region) > _LARGEST_REGION:
            raise Unfixable
        is_cast = value.op is Op.CAST and value not in starts
        region[value] = is_cast or ends_at(value)
        if value.op is Op.DIVIDE:  # The two guards of a ratio must stay in step.
            guards = [each for each in value.inputs if ranges.has_guard(each) and each not in queue]
            starts += guards
            queue += guards
        if not region[value]:
            users = [user for user in queries.consumers(value) if user.op is not Op.COMPARE]
            users = [user for user in users if user.op is not Op.JOIN or user.users]
            if not users or value.is_output or any(u.op not in _INSIDE for u in users):
                raise Unfixable
            queue += users
    return region


def _take_in(region: Region, operand: Operand) -> list[Operand]:
    """Grow a region up to the top of its formula, and return the operands that enter there."""
    value, node, site = operand
    is_inline = value.node is node
    if not (value.op in _ON_THE_WAY and value.api and value.site.frame is site.frame):
        return [operand]
    if value.asked or value.layer or value.api.in_place or value.api.several or value.is_output:
        return [operand]
    if not is_inline:
        squares = any(each.op is Op.SQUARE for each in queries.upstream(value, _ON_THE_WAY, 8))
        is_shared = any(user not in region for user in queries.consumers(value))
        if is_shared or not squares or any(naming.other_readings(value, _nodes(region))):
            return [operand]
    elif is_plain(node) or (value.op is Op.MOVE and not _squares(value)):
        return [operand]
    region[value] = False
    return _entering(region, value)


def _squares(value: Value) -> bool:
    return any(e.op in (Op.SQUARE, Op.EXP) for e in queries.upstream(value, _ON_THE_WAY, 8))


def _nodes(region: Region) -> list[ast.expr]:
    dtypes_read = [getattr(value.dtype_node, "value", None) for value in region]
    return [node for value in region for node in value.nodes] + [*filter(None, dtypes_read)]


def _entering(region: Region, value: Value, is_start: bool = True) -> list[Operand]:
    framework, found = value.framework, []
    for index, role in enumerate(value.roles):
        source = value.inputs[index]
        if role not in OPERAND_ROLES or source in region or source.dtype is Dtype.NUMBER:
            continue
        if source.dtype is Dtype.HALF or not framework.promotes:
            found.append(value.operand(index))
    if value.op is Op.SOFTMAX:  # Its input keeps its rounding, in which a mask swallows the scores.
        return found
    promotes = framework.promotes and value.api and value.api.mixing is Mixing.PROMOTES
    # Each of two operands that are normalised has a guard of its own.
    if promotes and value.op not in (Op.MATMUL, Op.NORMALIZE):
        computed = [each for each in found if each.value.node is each.node and _squares(each.value)]
        found = computed or found[:is_start]
    return [each for operand in found for each in _take_in(region, operand)]


def widen(
    rewrite: Rewrite,
    starts: list[Value],
    ends_at: Callable[[Value], bool],
    halves: Halves,
    already_wide: bool = False,
) -> None:
    starts = list(starts)
    region = _find_region(starts, ends_at)
    clashing = {clash.op for clash in rewrite.graph.clashes}
    # On a widened copy, an operation in place would no longer change its tensor.
    if any(value in clashing or (value.api and value.api.in_place) for value in region):
        raise Unfixable
    if not halves or any(v.dtype_node and v.op in (Op.SUM, Op.MEAN, Op.CUMSUM) for v in region):
        raise Unfixable  # It is told its dtype, and would narrow a widened operand again.
    entering = [
        operand
        for value in list(region)
        if not (value in starts and already_wide) and (value in starts or value.op is not Op.CAST)
        for operand in _entering(region, value, value in starts)
    ]
    _check_sealed(rewrite, region)
    framework = starts[0].framework
    if not framework.promotes:
        entering = [each for each in entering if not _follow_partner(rewrite, each, region)]
    named = upcast(rewrite, entering, framework, halves)
    for value in (each for each, is_exit in region.items() if is_exit):
        is_cast = value.op is Op.CAST and value not in starts
        if value.dtype is Dtype.HALF and not (is_cast or _is_cast_anyway(value, region)):
            cast_back(rewrite, value, region, named)
    if framework == TORCH and rewrite.is_used(uses.TRACE, starts[0].site):
        rewrite.doubts("a model that is traced in float32 could no longer be cast")


def _follow_partner(rewrite: Rewrite, operand: Operand, region: Region) -> bool:
    """Cast an operand like the widened variable that it meets, if it meets one."""
    user = next(each for each in region if operand.node in each.nodes)
    for value, node in zip(user.inputs, user.nodes, strict=False):
        if region.get(value) is False and isinstance(node, ast.Name) and is_tensor(operand.value):
            casts.cast(rewrite, operand, user.framework, Like(node.id))
            return True
    return False


def widen_to_the_end(rewrite: Rewrite, start: Value, halves: Halves) -> None:
    """Upcast for an operation whose result is not small again in this function."""
    if not start.framework.promotes or (start.api and start.api.in_place):
        raise Unfixable
    if any(
        user.op is Op.DIVIDE and all(map(ranges.has_guard, user.inputs))
        for user in queries.consumers(start)
    ):
        raise Unfixable  # The other guard would still vanish.
    rewrite.doubts("the result is then float32")
    upcast(rewrite, _entering({start: False}, start), start.framework, halves)


def _check_sealed(rewrite: Rewrite, region: Region) -> None:
    known = _nodes(region)
    for value in (each for each, is_exit in region.items() if not is_exit):
        compared = [user for user in value.users or () if user.op is Op.COMPARE]
        known += [node for user in compared for node in user.nodes if value.framework.promotes]
        if value.op is not Op.JOIN and any(naming.other_readings(value, known)):
            rewrite.doubts("other code would get float32 too")
    if any(value.op is Op.MATMUL and value.framework == TORCH for value in region):
        rewrite.doubts("autocast narrows the product again")


def upcast(
    rewrite: Rewrite,
    operands: Sequence[Operand],
    framework: Framework,
    halves: Halves = BOTH,
    are_alike: bool = False,
) -> dict[Value, Like]:
    """Widen half-precision operands, each once, and return where their own dtypes can be read."""
    halves = halves if framework == TF else BOTH  # Elsewhere one spelling widens both.
    groups: dict[Value, list[Operand]] = {}
    for operand in sorted(operands, key=lambda each: span(each.node)):
        groups.setdefault(operand.value, []).append(operand)
    if any(casts.is_written_cast(first) for first, *_ in groups.values()):
        raise Unfixable  # It is narrowed on purpose.
    are_alike |= len(set(map(certainty.roots, groups))) == 1
    is_short = len(operands) == 1 and naming.has_room(
        operands[0], _UPCAST + ast.unparse(operands[0].node)
    )
    ways = [partial(_upcast_together, operands=operands)] if are_alike and not is_short else []
    if operands and (shared := rewrite.best_way(*ways)):
        rewrite.take(shared)
        first = _plainest(operands)
        return {first.value: _dtype_of(rewrite, first)}
    named = {}
    for value, (first, *others) in groups.items():
        site = first.site
        if not is_tensor(value) or value.dtype is Dtype.NUMPY:
            continue  # TensorFlow makes it like the other operand.
        named[value] = like = _dtype_of(rewrite, first)
        is_shared = all(paths.around(site) <= paths.around(each.site) for each in others)
        can_bind = is_shared and isinstance(first.node, ast.Name) and naming.has_own_lines(site)
        if others and can_bind and not paths.is_optional(first.node, site.statement):
            name = naming.fresh(rewrite, site, [f"{ast.unparse(first.node)}_fp32"])
            repeats = tuple(rewrite.editable(each.node, each.site) for each in others)
            rewrite.add(Lift(span(first.node), span(site.statement), name, repeats=repeats))
            others = []
        for each in (first, *others):
            own = like if each is first else _dtype_of(rewrite, each)
            place = rewrite.editable(each.node, each.site)
            rewrite.intend(InFloat32(place, framework, own, halves=halves), each.site)
    return named


def _plainest(operands: Sequence[Operand]) -> Operand:
    return min(operands, key=lambda each: (not is_plain(each.node), span(each.node)))


def _upcast_together(rewrite: Rewrite, operands: Sequence[Operand]) -> None:
    """Name the wide dtype once, for operands of one statement that have one dtype."""
    first = _plainest(operands)
    site, framework = first.site, first.value.framework
    is_repeated = all(isinstance(e.node, ast.Name) and e.value is first.value for e in operands)
    if operands[1:] and is_repeated and len(ast.unparse(first.node)) <= _SHORT_NAME:
        raise Unfixable  # Its wide copy gets a name.
    if not framework.promotes or any(each.site is not site for each in operands):
        raise Unfixable
    like = _dtype_of(rewrite, first)
    if rewrite.changes or not naming.has_own_lines(site):
        raise Unfixable
    name = naming.for_a_dtype(rewrite, site)
    rewrite.intend(InFloat32(span(site.statement), framework, like, "name", name=name), site)
    for each in operands:
        if paths.is_optional(each.node, site.statement):
            raise Unfixable
        casts.cast(rewrite, each, framework, Like(name, is_dtype=True))


def _dtype_of(rewrite: Rewrite, operand: Operand) -> Like:
    value, node, site = operand
    if is_plain(node) and not certainty.is_array(value, site) and not value.has(Trait.WEIGHT):
        rewrite.doubts(f"`{rewrite.source(node)}` may be no tensor")
        return Like(rewrite.source(node))
    return likes.of(rewrite, operand, reuses=False)


def _is_cast_anyway(value: Value, region: Region) -> bool:
    users = queries.consumers(value)
    known = [node for user in users for node in user.nodes]
    if value.is_output or not users or any(naming.other_readings(value, known)):
        return False
    for user in users:
        is_passed_on = user.op is Op.MOVE or (
            user.op is Op.CONCAT and all(map(region.get, user.inputs))
        )
        if not (user.op is Op.CAST or (is_passed_on and _is_cast_anyway(user, region))):
            return False
    return True


def cast_back(rewrite: Rewrite, value: Value, region: Region, named: dict[Value, Like]) -> None:
    """Give a widened result the dtype that it had."""
    site = value.site
    is_discarded = isinstance(site.statement, ast.Expr) and site.statement.value is value.node
    if is_discarded or isinstance(value.node, ast.AugAssign):
        raise Unfixable
    inside = {each for each, is_exit in region.items() if not is_exit}
    like = likes.tied(value, site, inside) or _named_like(rewrite, value, named)
    like = like or likes.of_policy(value, site) or likes.guessed(rewrite, site, inside)
    sources = [site.scope[name] for name in (like.text, *like.others) if name in site.scope]
    sources = [each for each, own in named.items() if own == like] + sources
    if (
        value.framework.promotes
        and sources
        and not any(certainty.is_floating(e, site) for e in sources)
    ):
        like = likes.floating(like, sources[0], site)
    rewrite.intend(CastLike(rewrite.editable(value.node, site), value.framework, like), site)


def _named_like(rewrite: Rewrite, value: Value, named: dict[Value, Like]) -> Like | None:
    """Return an operand that can still be read where the region ends."""
    wanted = certainty.roots(value) - {(certainty.WIDENED, False)}
    for source, like in named.items():
        own = certainty.roots(source)
        is_alike = own == wanted if value.framework.promotes else not own.isdisjoint(wanted)
        is_kept = like.text in rewrite.names or like.text.startswith("self.")
        is_kept |= value.site.scope.get(like.text) is source
        if is_alike and is_kept and paths.around(source.site) <= paths.around(value.site):
            return like
    return None


def only_user(value: Value, *kinds: Op) -> bool:
    """Tell whether a value goes on into one op of some kinds, in its own function."""
    users = queries.consumers(value)
    if len(users) != 1 or users[0].site.frame is not value.site.frame:
        return False
    return users[0].op in kinds and isinstance(users[0].node, ast.expr)


def keep_float32(rewrite: Rewrite, rounded: list[Value], ends_at: Callable[[Value], bool]) -> None:
    """Start a region at casts to half precision, which then ask for float32."""
    if not rounded:
        raise Unfixable
    for value in rounded:
        if value.dtype_node is None or value.asked is None:
            raise Unfixable
        if value.asked.of not in rounded:  # Or it follows that one.
            _widen_dtype(rewrite, value, value.dtype_node)
    widen(rewrite, rounded, ends_at, BOTH, already_wide=True)


def _widen_dtype(rewrite: Rewrite, value: Value, given: ast.expr) -> None:
    """Ask for float32 where a half type was asked for, and for any other dtype as before."""
    site, name, text = value.site, value.api.name if value.api else "", rewrite.source(given)
    if not is_plain(given) or (name == "to" and not text.endswith(("dtype", "float16"))):
        raise Unfixable  # `to(other)` takes the other tensor's device too.
    if value.asked is not None and value.asked.literal:
        rewrite.doubts("float32 is then no longer rounded")
        casts.retype(rewrite, value, FLOAT32)
    elif name == "type_as":
        place = rewrite.method_of(value.node, site)
        rewrite.intend(InFloat32(place, value.framework, Like(text), "type_as"), site)
    else:
        like = Like(text, is_dtype=True)
        rewrite.intend(
            InFloat32(rewrite.editable(given, site), value.framework, like, "dtype"), site
        )
