"""Give a mask's constant a value that fits the tensor it ends up in."""

import ast

from dtype_lint.analysis import certainty, masks, paths, queries
from dtype_lint.analysis.domain.values import Dtype, Operand, Trait, Value, is_tensor
from dtype_lint.analysis.graph import Graph
from dtype_lint.analysis.masks import Mask
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.arrays import JAX, KERAS, TORCH, Framework
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import BINARY
from dtype_lint.model import uses
from dtype_lint.model.halves import FLOAT16_MAX
from dtype_lint.model.intents import FLOAT32, Bound, Clamp, Like
from dtype_lint.rules.support import likes, naming
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, span

_INT64_MAX = 2.0**63
_ABSORBS_SCORES = 1e9  # Added to a smaller mask, float32 scores still tell its places apart.


def framework_of(mask: Mask) -> Framework:
    return mask.entry.framework or mask.entry.site.frame.framework


def needs_halving(mask: Mask) -> bool:
    return mask.needs_room or (mask.entry.op is Op.MULTIPLY and not mask.bounds)


def limit_in_words(mask: Mask) -> str:
    return f"within {'half of ' * needs_halving(mask)}the range of the tensor's dtype"


def holder_like(rewrite: Rewrite, mask: Mask) -> Like:
    """Return the dtype of the tensor that holds the constant, as it can be read beside that."""
    holder, site = mask.narrowed or mask.entry, mask.constant.site
    if holder.dtype is Dtype.WIDE and holder.origins == (holder,):
        return FLOAT32
    like = likes.of_policy(holder, site) if framework_of(mask) == KERAS else None
    if like is None and holder.site is site and (scores := _scores(mask, holder)):
        try:
            like = likes.of(rewrite, scores, "scores", "logits")
        except Unfixable:
            like = None
    if like is None and holder.site.frame is site.frame:
        like = likes.tied(holder, site) or _as_asked(rewrite, holder, mask)
    like = like or likes.of_policy(holder, site)
    if like is None:
        return likes.guessed(rewrite, site)
    if mask.softmaxes and framework_of(mask) != JAX and not _may_be_widened(mask):
        return like  # A softmax refuses integers.
    if framework_of(mask).has_policy and not mask.constant.value.has(Trait.INTEGER):
        return like
    is_in_place = isinstance(holder.node, ast.AugAssign) and holder.op in ops.ARITHMETIC
    is_too_large = holder.op is Op.FILL and abs(mask.number) > _INT64_MAX
    is_fraction = not mask.constant.value.has(Trait.INTEGER)
    if holder.framework == TORCH and (is_too_large or (is_in_place and is_fraction)):
        return like  # An integer tensor would have refused it.
    deciding = _scores(mask, holder)
    is_floating = certainty.is_floating(deciding.value if deciding else holder, holder.site)
    return like if like.is_dtype or is_floating else like._replace(may_be_integer=True)


def _may_be_widened(mask: Mask) -> bool:
    """Tell whether arithmetic on the way to the softmax could make floats of integers."""
    return framework_of(mask) == TORCH and (mask.entry.op is not Op.FILL or mask.needs_room)


def _as_asked(rewrite: Rewrite, holder: Value, mask: Mask) -> Like | None:
    given = holder.dtype_node
    if (
        given is None
        or holder.site is not mask.constant.site
        or not isinstance(given, ast.Attribute)
    ):
        return None
    text = rewrite.source(given)
    return (
        Like(text, is_dtype=True) if text.endswith("dtype") and framework_of(mask) != JAX else None
    )


def _scores(mask: Mask, holder: Value) -> Operand | None:
    """Return the one tensor that gives an operation its dtype."""
    tensors = [
        holder.operand(index)
        for index, role in enumerate(holder.roles)
        if role in BINARY and is_tensor(holder.inputs[index])
        if holder.inputs[index] not in mask.holders or holder is mask.entry
        if holder.inputs[index].dtype not in (Dtype.BOOL, Dtype.INT)
    ]
    return tensors[0] if len(tensors) == 1 and not (holder.dtype_node or holder.layer) else None


def _is_literal(node: ast.AST) -> bool:
    """Tell whether a constant is written out, with no variable that would be left unused."""
    parts = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    return all(each.id in ("float", "math", "np", "numpy", "torch", "jnp", "tf") for each in parts)


def bound(rewrite: Rewrite, mask: Mask, halved: bool) -> None:
    """Put the dtype's own limit in the constant's place if nothing can tell, and else beside it."""
    value, node, site = mask.constant
    framework, like = framework_of(mask), holder_like(rewrite, mask)
    is_recast = any(each.op is Op.CAST for each in mask.holders) or mask.entry is not (
        mask.narrowed or mask.entry
    )
    if mask.infinite and _is_literal(node):
        at = "infinity" if is_recast and like != FLOAT32 else "literal"
    elif _is_literal(node) and not is_recast and _is_interchangeable(rewrite, mask):
        at = "literal"
    elif framework != TORCH and value.has(Trait.AS_DEFAULT):
        at = "traced"
        if framework != JAX:
            at = "number"
            if not isinstance(node, ast.Attribute):  # A layer's own option is a number.
                rewrite.doubts("it may be a tensor, which `max` cannot compare in a graph")
    else:
        at = "number"
    if at in ("number", "infinity"):
        rewrite.builtin("max" if mask.number < 0 else "min", site)
    if (
        mask.infinite
        and framework == TORCH
        and any(rewrite.is_used(u, site) for u in (uses.FX, uses.TRACE))
    ):
        rewrite.doubts("a trace would keep the constant of one dtype for all")
    # TorchScript wants one type from both arms, and `max` with an integer keeps either type.
    takes_either = mask.entry.op not in (Op.FILLED, Op.CONVERT, Op.SELECT) and framework != KERAS
    is_integer = value.has(Trait.INTEGER) or (takes_either and not _is_literal(node))
    place = rewrite.editable(node, site)
    rewrite.intend(Bound(place, framework, like, mask.number, halved, at, is_integer), site)  # type: ignore[arg-type]
    if _is_looked_for(rewrite.graph, mask):
        rewrite.doubts("a comparison may look for the old value")


def _is_interchangeable(rewrite: Rewrite, mask: Mask) -> bool:
    is_added = mask.needs_room and abs(mask.number) < _ABSORBS_SCORES
    is_traced = rewrite.is_used(uses.TRACE, mask.constant.site)
    is_alone = not rivals(rewrite.graph, mask) and not meets_a_given_mask(mask)
    return only_softmax_sees(mask) and is_alone and not (is_added or is_traced)


def _is_looked_for(graph: Graph, mask: Mask) -> bool:
    thresholds = (each.const or 0 for test in graph.ops(Op.COMPARE) for each in test.inputs)
    is_beyond = (each * mask.number > 0 and abs(each) > FLOAT16_MAX / 2 for each in thresholds)
    return mask.inspected and any(is_beyond)


def meets_a_given_mask(mask: Mask) -> bool:
    """Tell whether a caller's mask, whose values are unknown, is added to the same scores."""
    earlier = queries.upstream(mask.entry, ops.SAME_VALUES | {Op.ADD, Op.FILL, Op.SELECT})
    terms = (
        term
        for value in (*earlier, *mask.holders)
        if value.op is Op.ADD
        for term in value.inputs
        if term not in mask.holders
    )
    return any(each.has(Trait.GIVEN_MASK) for term in terms for each in queries.sources(term))


def halve_limit(rewrite: Rewrite, mask: Mask) -> None:
    _, node, site = mask.constant
    place = rewrite.editable(node, site)
    rewrite.intend(Bound(place, framework_of(mask), FLOAT32, mask.number, True, "limit"), site)


def clamp(rewrite: Rewrite, value: Value, *names: str, floor: str = "") -> None:
    """Saturate a value where it is float16, in lines of their own."""
    node, site = value.node, value.site
    framework = (
        KERAS
        if value.framework.has_policy and _may_be_symbolic(rewrite, value)
        else value.framework
    )
    if not naming.has_own_lines(site) or paths.is_optional(node, site.statement):
        raise Unfixable
    if name := naming.assigned_name(node, site):
        in_place = framework == TORCH and isinstance(node, ast.AugAssign)  # Others may hold it.
        intent = Clamp(span(site.statement), framework, name, None, in_place, floor)
    else:
        place = rewrite.editable(node, site)
        naming.require_room(node, site)
        own = (each.id for each in value.nodes if isinstance(each, ast.Name))
        name = naming.name_for(rewrite, node, site, *names, reusable=next(own, ""))
        intent = Clamp(place, framework, name, span(site.statement), False, floor)
    rewrite.intend(intent, site)


def _may_be_symbolic(rewrite: Rewrite, value: Value) -> bool:
    """Keras 3 takes no TensorFlow op on a symbolic tensor."""
    layer = likes.layer_at(value.site)
    if layer is not None and layer.cls.declared and not value.site.frame.constructing:
        return False
    return value.has(Trait.SYMBOLIC) or any(
        "keras" in e for e in rewrite.graph.module.imported_names
    )


def rivals(graph: Graph, mask: Mask) -> list[Mask]:
    """Return the other finite masks that end up in the same scores."""
    holders = {value for value in mask.holders if value.op not in ops.ALIASES}
    found = []
    for other in graph.masks:
        if other.constant.node is mask.constant.node or other.infinite or other.bounds:
            continue
        shared = [value for value in other.holders if value in holders]
        # Masks over separate keys compete only in rows that are wholly masked, then overwritten.
        apart = (
            shared and shared[0].op is Op.CONCAT and all(map(masks.nan_is_handled, mask.softmaxes))
        )
        if shared and not apart and _truly_meet(shared[0], mask, other):
            found.append(other)
    return found


def _truly_meet(value: Value, mask: Mask, other: Mask) -> bool:
    """Two masks that reach an op by the same input are alternatives, from different branches."""
    if value is mask.entry or value is other.entry:
        return True
    inputs = [{each for each in value.inputs if each in one.holders} for one in (mask, other)]
    return inputs[0] != inputs[1]


def only_softmax_sees(mask: Mask) -> bool:
    """Tell whether any huge value would give the same float32 results as this one."""
    plain = all(softmax.op is not Op.LOG_SOFTMAX for softmax in mask.softmaxes)
    return bool(mask.softmaxes) and plain and not mask.inspected and not mask.scaled
