"""Fix a clash at its cause: where its float32 is made, or first widens half precision.

That changes everything downstream, so it is safe only where no run that worked can tell.
"""

import ast
import struct
from collections.abc import Iterable
from functools import partial

from dtype_lint.analysis import certainty, masks, paths, queries
from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.values import Clash, Dtype, Operand, Trait, Value, is_tensor
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.intents import Like, MakeLike
from dtype_lint.rules.support import casts, likes, meetings, naming, ranges
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable

# A sum of ones is a count, which half precision does not hold.
_KEEP_EXACT = ops.ARITHMETIC | ops.ALIASES | {
    Op.WRITE, Op.MOVE, Op.TRIANGLE, Op.FILL, Op.CLAMP, Op.CONCAT,
}  # fmt: skip
_COUNTING = frozenset({Op.SUM, Op.MEAN, Op.CUMSUM})
_PLAIN_MEETINGS = ops.ARITHMETIC | {Op.CONCAT, Op.SELECT}
# Half precision does these as well as a float32 that is rounded afterwards, or very nearly.
_HARMLESS = _KEEP_EXACT | {Op.SELECT, Op.SOFTMAX, Op.SIGMOID, Op.BOUNDED, Op.ELEMENTWISE}
_FAR = 300
_NARROWS = "code that ran in float32 through promotion would then run in half precision"


def is_sublayer(origin: Value) -> bool:
    """Tell whether the float32 comes from a Keras sublayer that was given `self.dtype`."""
    is_a_call = origin.layer is not None or (origin.api is not None and not origin.api.name)
    return is_a_call and origin.dtype_node is not None


def at_sublayers(rewrite: Rewrite, clashes: list[Clash]) -> None:
    """Give Keras sublayers their parent's policy, in place of the dtype that stores its weights."""
    for origin in {each for clash in clashes for each in clash.wide.value.origins}:
        if is_sublayer(origin) and origin.dtype_node is not None:
            site = origin.layer.made_at if origin.layer else origin.site
            policy = Like("self.dtype_policy", is_dtype=True)
            place = rewrite.editable(origin.dtype_node, site)
            rewrite.intend(MakeLike(place, origin.framework, policy, "dtype"), site)


def _is_exact(origin: Value) -> bool:
    """Tell whether an origin makes zeros, ones or a 0/1 mask, which are exact in half."""
    is_state = origin.api is not None and origin.api.name == "tensorflow.Variable"
    if is_state or (origin.site.frame.constructing and not origin.framework.has_policy):
        return False
    if origin.op in (Op.CAST, Op.CONVERT) and origin.inputs:
        source = origin.inputs[0]
        return _fits(source.const) if source.dtype is Dtype.NUMBER else masks.is_zero_one(source)
    return origin.op is Op.INDICATOR or (origin.op is Op.FILLED and _fits(origin.const))


def _fits(constant: float | None) -> bool:
    """A float64 model must get the number that float32 gave it."""
    if constant is None or not (1e-4 <= abs(constant) <= 1e4 or abs(constant) in (0, float("inf"))):
        return False
    return bool(struct.unpack("f", struct.pack("f", constant))[0] == constant)


def at_origins(rewrite: Rewrite, clashes: list[Clash]) -> None:
    """Make exact values in the right dtype at once, in place of casting them at each use."""
    origins = dict.fromkeys(origin for clash in clashes for origin in clash.wide.value.origins)
    if not all(map(_is_exact, origins)) or any(map(meetings.promotes_somewhere, clashes)):
        raise Unfixable
    _require_range(clashes)
    earlier = (
        v for e in clashes for v in queries.upstream_while(e.wide.value, casts.is_wide, _FAR)
    )
    if any(e.dtype is Dtype.INT for value in earlier if value.op is Op.JOIN for e in value.inputs):
        raise Unfixable  # On that path, arithmetic may make the float32 again.
    graph = rewrite.graph
    met = {**graph.promotion_at, **{clash.op: clash for clash in graph.clashes}}
    for origin in {origin.node: origin for origin in origins}.values():
        others = Rewrite(graph)
        like = _like_for(rewrite, origin, origin.site, _partners(others, origin, met), clashes)
        # In torch the weights' dtype changes only a model that is cast, and that one raised.
        if not (origin.framework == TORCH and (like.is_a_weight or like.text == "self.dtype")):
            rewrite.doubts(others.doubt)
        casts.retype(rewrite, origin, like)


def _require_range(clashes: list[Clash]) -> None:
    """Everything on the way to a clash would be computed in half precision."""
    if any(ranges.outgrows_half(e.wide.value) or meetings.is_summed(e.wide) for e in clashes):
        raise Unfixable


def _partners(rewrite: Rewrite, origin: Value, met: dict[Value, Clash]) -> list[Value]:
    """Return the half tensors that an origin meets. It must do nothing else that needs float32."""
    partners: list[Value] = []
    queue, seen = [origin], {origin}
    for value in queue:
        if value.is_output:
            rewrite.doubts("it is also returned")
        for user in queries.consumers(value):
            if user in seen:
                continue
            seen.add(user)
            if len(seen) > _FAR:
                raise Unfixable
            others = [each for each in queries.operands(user) if each.dtype is not Dtype.NUMBER]
            if user in met:
                if user in rewrite.graph.promotion_at and _adds_up(rewrite.graph, user):
                    raise Unfixable
                partners += [half.value] if (half := met[user].half) else []
            elif user.op is Op.CAST or (user.op is Op.COMPARE and len(others) == 1):
                continue  # Only its truth is used, or it is given another dtype anyway.
            elif user.op is Op.JOIN and any(
                each in met or each.has(Trait.UPCAST) for each in others
            ):
                continue  # A buffer that a loop fills with half-precision values.
            elif user.op in _KEEP_EXACT and _stays_exact(user, others):
                queue.append(user)
            elif user.op in _COUNTING or (user.op in ops.ARITHMETIC and len(others) == 1):
                raise Unfixable
            else:
                rewrite.doubts("its other uses may need float32")
    return partners


def _adds_up(graph: Graph, meeting: Value) -> bool:
    """Recognise `total = total + term` in a loop, and a sum that a scan carries."""
    site, name = meeting.site, naming.target_of(meeting.site.statement)
    is_own_operand = any(getattr(each, "id", "") == name for each in meeting.nodes)
    is_a_step = any(each.site is site.frame.caller for each in graph.ops(Op.CONTROL))
    is_carried = is_a_step and any(
        casts.is_wide(each) and (each.op is Op.PARAMETER or each.site.frame is not site.frame)
        for each in meeting.inputs
    )
    return meeting.op is Op.ADD and (is_carried or (is_own_operand and bool(paths.loops(site))))


def _stays_exact(value: Value, tensors: list[Value]) -> bool:
    if value.op in ops.ALIASES:
        return all(map(_is_exact, value.origins))
    numbers = [each for each in queries.operands(value) if each.dtype is Dtype.NUMBER]
    if not all(_fits(each.const) for each in numbers) or (value.op is Op.DIVIDE and numbers):
        return False
    floats = [each for each in tensors if each.dtype not in (Dtype.INT, Dtype.BOOL)]
    earlier = (v for each in floats for v in queries.upstream_while(each, casts.is_wide, _FAR))
    is_computed = any(each.op not in _KEEP_EXACT and each.origins != (each,) for each in earlier)
    return not is_computed and all(e.origins and all(map(_is_exact, e.origins)) for e in floats)


def _like_for(
    rewrite: Rewrite, wide: Value, at: Site, partners: list[Value], clashes: list[Clash]
) -> Like:
    """Return the dtype that `wide` had in every run that worked, and a half type in the others."""
    if paths.is_caught(at) or any(paths.is_caught(each.op.site) for each in clashes):
        rewrite.doubts("the code may rely on the exception")
    near = [each for each in partners if each.site.frame is at.frame or each.has(Trait.WEIGHT)]
    partner, like = next(((p, x) for p in near if (x := likes.tied(p, at))), (None, None))
    if not wide.framework.promotes:
        meetings.require_refusal(rewrite, clashes[0])
        own = (likes.of_policy(each, at) for each in partners)
        is_sure = partner and (wide.framework != "keras" or certainty.is_floating(partner, at))
        return (
            (like if is_sure else None)
            or next(filter(None, own), None)
            or likes.guessed(rewrite, at)
        )
    if any(likes.has_parts_apart(rewrite, each.op.site) for each in clashes):
        raise Unfixable
    is_floating = partner is not None and certainty.is_floating(partner, at)
    roots = {root for root, _ in certainty.roots(partner)} if partner else set()
    if like and is_floating and roots == {certainty.WEIGHTS}:
        return like  # Autocast leaves it in float32.
    is_contained = _ends_in_refusals(rewrite.graph, [wide])
    # A layer that is kept in float32 may have lived on the promotion of another's output.
    layers = [each.op for each in clashes if each.half is None]
    is_mixed = layers and any(isinstance(root, tuple) for root in roots)
    if like and is_floating and is_contained and not is_mixed:
        return like
    if wide.framework == TORCH and (own_weights := likes.of_model(rewrite, at, layers)):
        return own_weights
    if not is_contained or is_mixed:
        rewrite.doubts(_NARROWS)
    if like and partner:
        return likes.floating(like, partner, at)
    return likes.guessed(rewrite, at)


def _ends_in_refusals(graph: Graph, starts: Iterable[Value]) -> bool:
    """Tell whether float32 goes only to operations that refuse it, or that autocast narrows."""
    refusing = {each.op for each in graph.clashes}
    queue = list(starts)
    seen = set(queue)
    for value in queue:
        if value.is_output or len(seen) > _FAR:
            return False
        users = queries.consumers(value)
        known = [node for user in value.users or () for node in user.nodes]
        known += [each.node for user in users for each in user.passed]
        known += [each.node for each in value.site.frame.returns if users]
        if (
            value.api is not None
            and value.site.is_local
            and any(naming.other_readings(value, known))
        ):
            return False
        for user in users:
            if user in seen or user in refusing or user.op in (Op.CAST, Op.COMPARE):
                continue
            if user.op not in _HARMLESS or ranges.has_guard(user):
                return False
            seen.add(user)
            queue.append(user)
    return True


def _first_promotions(graph: Graph, clash: Clash) -> list[Clash]:
    """Return where a clash's float32 first widens a half tensor, unless it is an upcast."""
    promotions = graph.promotion_at
    path = list(queries.upstream_while(clash.wide.value, casts.is_wide, _FAR))
    found = [promotions[value] for value in path if value in promotions]
    first = [each for each in found if not each.wide.value.has(Trait.UPCAST)]
    if not first or any(value.op is Op.CAST and value.has(Trait.UPCAST) for value in path):
        raise Unfixable
    return first


def at_promotions(rewrite: Rewrite, clashes: list[Clash]) -> None:
    """Cast where float32 first widens a half tensor, so that what follows stays in half."""
    _require_range(clashes)
    first = [each for clash in clashes for each in _first_promotions(rewrite.graph, clash)]
    for node in dict.fromkeys(promotion.op.node for promotion in first):
        # One line may run in several contexts, of which only some have a half tensor in scope.
        ways = [partial(narrow, promotion=e, clashes=clashes) for e in first if e.op.node is node]
        rewrite.take(rewrite.best_way(*dict.fromkeys(ways[:3])))


def narrow(rewrite: Rewrite, promotion: Clash, clashes: list[Clash]) -> None:
    """Cast the float32 side of a silent promotion, where that loses nothing that matters."""
    op, wide, half = promotion
    if not clashes:
        rewrite.doubts(_NARROWS)
    if queries.is_numpy_number(wide.value):  # As a Python float it is weakly typed.
        rewrite.doubts(_NARROWS)
        rewrite.around(wide.node, wide.site, rewrite.builtin("float", wide.site) + "(", ")")
        return
    if (
        half is None
        or op.op not in _PLAIN_MEETINGS
        or queries.becomes_angle(op)
        or _adds_up(rewrite.graph, op)
    ):
        raise Unfixable
    if casts.holds_large_constant(rewrite.graph, wide.value) or ranges.needs_float32(wide.value):
        raise Unfixable
    if not all(
        each.has(Trait.ASKED_FOR) or each.op is not Op.CONVERT for each in wide.value.origins
    ):
        rewrite.doubts("it may be float64")
    if wide.value.has(Trait.ON_SOME_PATHS) and not certainty.is_floating(wide.value, wide.site):
        rewrite.doubts("it may hold integers")
    if casts.is_written_cast(wide) and not _is_exact(wide.value):
        raise Unfixable  # A float64 model would no longer be rounded to float32 here.
    like = _like_for(rewrite, op, wide.site, [half.value], clashes)
    casts.cast(rewrite, wide, op.framework, like)


def at_returns(rewrite: Rewrite, clashes: list[Clash], origin: Value) -> None:
    """Cast back where a function returns what it has upcast."""
    function = origin.site.frame.node
    if not casts.is_upcast(origin) or any(e.op.site.frame.node is function for e in clashes):
        raise Unfixable
    path = (v for e in clashes for v in queries.upstream_while(e.wide.value, casts.is_wide, _FAR))
    result = next((each for each in path if each.callee is origin.site.frame), None)
    if result is None or ranges.outgrows_half(result):
        raise Unfixable
    before = origin.inputs[0]
    is_apart = any(likes.has_parts_apart(rewrite, each.op.site) for each in clashes)
    for returned in origin.site.frame.returns:
        if returned.value.dtype is not Dtype.WIDE:
            continue
        # In torch the weights' dtype changes only a model that is cast, and that one raised.
        like = None if is_apart else likes.of_model(rewrite, returned.site, [])
        if like is None:
            like = likes.tied(before, returned.site) or likes.guessed(rewrite, returned.site)
            like = likes.floating(like, before, returned.site)
            rewrite.doubts("other callers may count on float32")
        casts.cast(rewrite, returned, returned.value.framework, like)


def boundary(wide: Operand) -> Operand | None:
    """Return the argument by which this file hands the float32 to other code."""
    for value in queries.upstream_while(wide.value, casts.is_wide, _FAR):
        if value.op is Op.PARAMETER and casts.is_wide(value):
            for argument in value.passed:
                if argument.site.is_local:
                    return argument
    return None


def at_definition(rewrite: Rewrite, clashes: list[Clash]) -> None:
    """Cast a variable once, where it is assigned, if all that reads it would refuse it."""
    readings = [_crossing(each) if not each.op.site.is_local else each.wide for each in clashes]
    value, nodes = readings[0].value, {each.node for each in readings}
    if len(nodes) < 2 or any(each.value.node is not value.node for each in readings):
        raise Unfixable
    if value.framework != TORCH or not naming.assigned_name(value.node, value.site):
        raise Unfixable
    if any(naming.other_readings(value, nodes)) or isinstance(value.node, ast.AugAssign):
        raise Unfixable
    _hand_over(rewrite, Operand(value, value.node, value.site), clashes)


def at_boundaries(rewrite: Rewrite, clashes: list[Clash]) -> None:
    """Cast an argument on its way to a sublayer, or to code that cannot be edited."""
    arguments = [_crossing(each) for each in clashes]
    for argument in arguments:
        if argument.value.framework != TORCH:
            rewrite.doubts("the code that is called may also use the argument in float32")
        if _hand_over(rewrite, argument, clashes).is_a_weight:
            rewrite.doubts("the dtype is that of another layer")
    meetings.require_few_casts(rewrite, arguments)


def _crossing(clash: Clash) -> Operand:
    if (argument := boundary(clash.wide)) is None:
        raise Unfixable
    return argument


def _hand_over(rewrite: Rewrite, operand: Operand, clashes: list[Clash]) -> Like:
    value = operand.value
    if not is_tensor(value) or value.has(Trait.HOLDS_HUGE, Trait.WEAK, Trait.MAY_BE_NONE):
        raise Unfixable
    if casts.is_upcast(value) or casts.is_written_cast(operand):
        raise Unfixable
    if queries.becomes_angle(value) or ranges.outgrows_half(value):
        raise Unfixable
    _require_range(clashes)
    meetings.require_own_cause(rewrite, operand)
    like = _like_for(rewrite, value, operand.site, [], clashes)
    casts.cast(rewrite, operand, value.framework, like)
    return like
