"""Find what a fix can read a dtype from, at one statement."""

import ast
import re
from collections.abc import Container, Iterator
from itertools import combinations

from dtype_lint.analysis import certainty, heuristics, paths, queries
from dtype_lint.analysis.certainty import Roots
from dtype_lint.analysis.domain.frames import Frame, Site
from dtype_lint.analysis.domain.objects import Instance, Layer
from dtype_lint.analysis.domain.outlines import walk
from dtype_lint.analysis.domain.values import Dtype, DtypeObject, Operand, Trait, Value, is_tensor
from dtype_lint.analysis.heuristics import Named
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Returns
from dtype_lint.frameworks.arrays import JAX, TF, TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model import uses
from dtype_lint.model.intents import Like
from dtype_lint.rules.support import naming
from dtype_lint.rules.support.rewrite import Rewrite, Unfixable, is_plain

_MOST_NAMES = 40
_KNOW_THEIR_DTYPE = ("PreTrainedModel", "ModelMixin")
# By a pattern of the layer's class, where one of its weights is.
_WEIGHTS = (
    (r"Linear|Conv.*d|Embedding|(Layer|Group|RMS)Norm|BatchNorm.d|PReLU", "weight"),
    (r"(GRU|LSTM|RNN)Cell", "weight_ih"),
    (r"GRU|LSTM|RNN", "weight_ih_l0"),
    (r"MultiheadAttention", "out_proj.weight"),
    (r"Transformer(En|De)coderLayer", "linear1.weight"),
)


def required(like: Like | None) -> Like:
    if like is None:
        raise Unfixable
    return like


def of(rewrite: Rewrite, operand: Operand, *names: str, reuses: bool = True) -> Like:
    """Return an operand's dtype, in its own statement. If nothing has it, it gets a name."""
    value, node, site = operand
    while value.node is node and value.op is Op.MOVE and value.nodes and is_plain(value.nodes[0]):
        if not certainty.is_array(value.inputs[0], site):
            break
        value, node = value.inputs[0], value.nodes[0]
    weights = (each for each in queries.sources(value, {Op.MOVE}) if each.has(Trait.WEIGHT))
    is_keras_weight = value.framework.has_policy and any(weights)
    if is_plain(node) and not is_keras_weight and certainty.is_array(value, site):
        return _like(rewrite.source(node), value)
    if like := tied(value, site) or of_policy(value, site):
        return like
    if is_keras_weight or is_plain(node) or not certainty.is_array(value, site):
        raise Unfixable
    return _like(naming.lift(rewrite, operand, *names, reuses=reuses), value)


def _like(text: str, value: Value) -> Like:
    return Like(text, may_be_numpy=value.framework == TF and not certainty.is_native(value))


def floating(like: Like, value: Value, at: Site) -> Like:
    """Allow for a caller who passes integers, where the dtype must be one for fractions."""
    is_sure = like.is_dtype or certainty.is_floating(value, at)
    return like if is_sure else like._replace(may_be_integer=True)


def tied(value: Value, at: Site, avoided: Container[Value] = ()) -> Like | None:
    """Return a variable that surely has the dtype of a value, or two that give it together."""
    whole = certainty.roots(value)
    wanted = _unwidened(whole)
    parts: list[tuple[str, Roots]] = []
    for name, other in _variables(at):
        if other in avoided or (other.has(Trait.WEIGHT) and other.framework.has_policy):
            continue
        if isinstance(other, DtypeObject):
            own = certainty.roots(other.of) if other.of else frozenset({(other, False)})
            if _unwidened(own) == wanted and not _may_be_none(name, at.frame):
                return Like(name, is_dtype=True)
        elif is_tensor(other):
            own = certainty.roots(other)
            is_same = (
                own in (wanted, whole) if value.framework.promotes else not own.isdisjoint(wanted)
            )
            if (is_same or other is value) and certainty.is_array(other, at):
                may_differ = _may_differ(value, other, at)
                if value.framework.promotes or not may_differ:
                    return _like(name, other)._replace(may_be_integer=may_differ)
            if own < wanted and certainty.is_array(other, at):
                parts.append((name, own))
    pairs = (Like(a, others=(b,)) for (a, x), (b, y) in combinations(parts, 2) if x | y == wanted)
    return next(pairs, None) if value.framework.promotes else None


def _may_differ(value: Value, other: Value, at: Site) -> bool:
    """Arithmetic may have made fractions of integers."""
    earlier = list(queries.upstream_while(value, lambda each: each is not other, _MOST_NAMES))
    kinds = {each.op for each in earlier if each is not other}
    is_kept = Op.DIVIDE not in kinds
    if value.framework.promotes:
        is_kept = other in earlier and kinds <= ops.MOVES
    return not (is_kept or certainty.is_floating(other, at))


def _unwidened(roots: Roots) -> Roots:
    """CUDA's autocast widens some operations. The dtype that went into them serves as well."""
    return roots - {(certainty.WIDENED, False)}


def _variables(at: Site) -> Iterator[tuple[str, Value]]:
    """Yield those that the statement reads first, and then the others in the order of their age."""
    if at.frame.older:
        return
    own = [each for each in walk(at.statement) if isinstance(each, ast.Name)]
    bound = (each.target for each in walk(at.statement) if isinstance(each, ast.comprehension))
    hidden = {getattr(name, "id", "") for each in bound for name in walk(each)}
    read = [each.id for each in own if isinstance(each.ctx, ast.Load)]
    for name in list(dict.fromkeys([*read, *at.scope]))[:_MOST_NAMES]:
        if name in at.scope and name not in hidden and name != "_":
            yield name, at.scope[name]


def _may_be_none(name: str, frame: Frame) -> bool:
    spec = getattr(frame.node, "args", None)
    if not isinstance(spec, ast.arguments):
        return False
    listed = [*spec.posonlyargs, *spec.args][
        len(spec.posonlyargs + spec.args) - len(spec.defaults) :
    ]
    pairs = zip([*listed, *spec.kwonlyargs], [*spec.defaults, *spec.kw_defaults], strict=True)
    return any(each.arg == name and getattr(given, "value", 0) is None for each, given in pairs)


def layer_at(site: Site) -> Instance | None:
    """Return the layer that `self` is here."""
    frame: Frame | None = site.frame
    while frame is not None and not (
        receiver := frame.scope.get("self") or frame.older.get("self")
    ):
        frame = frame.outer
    is_own = frame is not None and receiver is site.frame.instance
    return site.frame.instance if is_own else None


def of_policy(value: Value, at: Site) -> Like | None:
    """Return a Keras layer's compute dtype, if a value is tied to its own input or weights."""
    layer = layer_at(at)
    if layer is None or not (layer.cls.declared and layer.cls.framework.has_policy):
        return None
    if value.site.frame.instance is not layer and not value.has(Trait.WEIGHT):
        return None
    for root, _ in certainty.roots(value):
        while isinstance(root, Value) and root.op is Op.PARAMETER and root.passed:
            caller = root.passed[0]
            if caller.site.frame.instance is not layer:
                break
            if like := of_policy(caller.value, at):
                return like
            root = None
        is_input = isinstance(root, Value) and certainty.is_keras_input(root)
        if is_input and isinstance(root, Value) and _may_differ(value, root, at):
            continue
        if is_input or root == certainty.WEIGHTS:
            return Like("self.compute_dtype", is_dtype=True)
    return None


def of_model(rewrite: Rewrite, at: Site, called: list[Value]) -> Like | None:
    """Return the dtype of a torch model's weights, which autocast leaves at float32."""
    layer = layer_at(at)
    if layer is None or layer.cls.framework != TORCH or at.frame.constructing:
        return None
    owner = layer.cls.find("dtype")
    # Hugging Face's property skips quantized weights, and works in a DataParallel replica.
    is_known = owner and "get_parameter_dtype(" in ast.unparse(owner.methods["dtype"])
    if is_known or any(base.endswith(_KNOW_THEIR_DTYPE) for base in layer.cls.bases):
        return Like("self.dtype", is_dtype=True)
    here = [each for each in rewrite.graph.ops(Op.DENSE, Op.EMBED) if each.site.frame is at.frame]
    for call in (*called, *here):
        # A norm is often kept in float32, so it tells of no other layer.
        tells = call.op not in (Op.NORM, Op.BATCH_NORM) or len(called) == 1
        is_sure = tells and call.site.frame.instance is layer and _is_always_made(call, at)
        if is_sure and (like := of_layer(rewrite, call)):
            return like
    for name, weight in layer.attributes.items():
        is_parameter = weight.api is not None and weight.api.name == "torch.nn.Parameter"
        if is_parameter and weight.dtype is Dtype.HALF and _is_set_once(name, weight.site, layer):
            is_sure = certainty.is_floating(weight.inputs[0], weight.site)
            if is_sure and not paths.around(weight.site) and not weight.has(Trait.MAY_BE_NONE):
                return Like(f"self.{name}", is_a_weight=True)
    return None


def of_fed(at: Site) -> Like | None:
    """Return a variable that another of this layer's own has surely taken as its input."""
    for name, value in _variables(at):
        for user in value.users or () if value.dtype is Dtype.HALF else ():
            is_own = user.op is Op.DENSE and user.layer is not None and user.site.frame is at.frame
            is_sure = is_own and paths.around(user.site) <= paths.around(at)
            if is_sure and not paths.is_optional(user.node, user.site.statement):
                return Like(name)
    return None


def _is_always_made(call: Value, at: Site) -> bool:
    if call.layer is None:
        return False
    is_reached = call.site.frame is at.frame and paths.around(call.site) <= paths.around(at)
    made_at = call.layer.made_at
    is_optional = paths.around(made_at) or paths.is_optional(call.layer.node, made_at.statement)
    return (is_reached and not paths.is_optional(call.node, call.site.statement)) or not is_optional


def of_layer(rewrite: Rewrite, call: Value) -> Like | None:
    """Return the weight of the torch layer that a call runs, if it surely has that one."""
    written, site, layer = getattr(call.node, "func", None), call.site, call.layer
    owner = site.frame.instance
    is_own = isinstance(written, ast.Attribute) and getattr(written.value, "id", "") == "self"
    if not (is_own and layer and layer.api and owner and layer.api.returns is Returns.HALF):
        return None
    assert isinstance(written, ast.Attribute)
    held, path = owner.attributes.get(written.attr), f"self.{written.attr}"
    if isinstance(held, Layer) and layer in held.children and _is_listed(held, layer):
        path += f"[{held.children.index(layer)}]"
    elif held is not layer:
        return None
    kind = layer.api.name.rpartition(".")[2]
    weight = next((name for pattern, name in _WEIGHTS if re.fullmatch(pattern, kind)), None)
    may_lack_it = layer.options.starred or any("affine" in key for key in layer.options.keywords)
    is_recomputed = layer.made_at.frame.module.spells("weight_norm", "spectral_norm")
    is_quantized = rewrite.is_used(uses.QUANTIZATION, site) and not re.search("Norm|Conv", kind)
    if is_recomputed or is_quantized or (may_lack_it and "Norm" in kind):
        return None
    return (
        Like(f"{path}.{weight}", is_a_weight=True)
        if weight and _is_set_once(written.attr, layer.made_at, owner)
        else None
    )


def _is_listed(container: Layer, layer: Layer) -> bool:
    written = container.options.nodes[: container.children.index(layer) + 1]
    return written[-1:] == [layer.node] and not any(isinstance(e, ast.Starred) for e in written)


def _is_set_once(name: str, made_at: Site, owner: Instance) -> bool:
    """Another assignment may put anything there, and the analysis keeps only what it knows."""
    stores = [
        node
        for cls in owner.cls.lineage[:3]
        for node in walk(cls.definition)
        if isinstance(node, ast.Attribute) and node.attr == name and isinstance(node.ctx, ast.Store)
    ]
    choices = (each for each in walk(made_at.statement) if isinstance(each, ast.IfExp | ast.BoolOp))
    has_others = any(
        isinstance(each, ast.BoolOp) or getattr(each.orelse, "value", 0) is not None
        for each in choices
        if each is getattr(made_at.statement, "value", None)
    )
    return len(stores) <= 1 and not has_others


def has_parts_apart(rewrite: Rewrite, site: Site) -> bool:
    """Tell whether the project gives a part of a model that runs here a dtype of its own."""
    shown = rewrite.graph.scenario.uses
    for frame in (each.frame for each in paths.call_stack(site)):
        if frame.instance is None:
            continue
        owners = ("", *(f"{each.definition.name}." for each in frame.instance.cls.lineage))
        held = frame.instance.attributes.items()
        parts = [name for name, value in held if isinstance(value, Layer | Instance)]
        if any(each in parts for each in frame.module.float32_layers):
            return True
        if any(uses.CAST_APART + owner + name in shown for name in parts for owner in owners):
            return True
    return False


def guessed(rewrite: Rewrite, at: Site, avoided: Container[Value] = ()) -> Like:
    """Return the layer's dtype, or that of any half tensor that has a name here."""
    like = required(_guessed(at, avoided))
    rewrite.doubts(f"`{like.text}` may have another dtype")
    return like


def _guessed(at: Site, avoided: Container[Value]) -> Like | None:
    layer = layer_at(at)
    if layer is not None and layer.cls.declared and layer.cls.framework.has_policy:
        return Like("self.compute_dtype", is_dtype=True)
    own = layer.attributes.get("dtype") if layer and layer.cls.framework == JAX else None
    if isinstance(own, DtypeObject) and own.kind is Dtype.HALF:
        return Like("self.dtype", is_dtype=True)
    halves = [
        (name, value)
        for name, value in _variables(at)
        if value.dtype is Dtype.HALF and value not in avoided
        if heuristics.named_as(name, at.frame.names) is not Named.MASK
    ]
    named = [
        (name, value)
        for name, value in halves
        if certainty.is_array(value, at)
        if certainty.is_floating(value, at) or value.has(Trait.LOOKS_FLOATING)
    ]
    if named:
        return _like(*max(named, key=lambda pair: pair[1].evidence))
    has_weights = layer is not None and layer.cls.framework == TORCH and not at.frame.constructing
    if has_weights and layer and any(isinstance(e, Layer) for e in layer.attributes.values()):
        return Like("next(self.parameters())")
    return _like(*halves[0]) if halves else None
