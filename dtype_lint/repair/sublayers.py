"""Compute one sublayer in float32. Its weights keep their names and dtypes, so checkpoints load."""

import ast
from collections.abc import Iterator

from dtype_lint.frameworks.arrays import JAX, KERAS
from dtype_lint.model import uses
from dtype_lint.model.edits import AddKeyword, Define, Edit, Prefer, Wrap
from dtype_lint.model.halves import BOTH, Half
from dtype_lint.model.intents import FLOAT32, Intent, Like, MakeLike
from dtype_lint.repair import cures
from dtype_lint.repair.evidence import LayerFacts
from dtype_lint.repair.facts import Facts
from dtype_lint.repair.patching import Step
from dtype_lint.repair.syntax import Expression, span_of
from dtype_lint.repair.wording import Wording

_IN_FLOAT32 = '''\
def _in_float32(module):
    """Call a half-precision module with float32 copies of its weights."""
    stored = dict(module.named_parameters())
    halves = {{weight.dtype for weight in stored.values()}}

    def call(*inputs, **options):
        weights = {{name: each.float() for name, each in stored.items()}}
        inputs = tuple(
            x.float() if getattr(x, "dtype", None) in halves else x
            for x in inputs
        )
        return {functional_call}(module, weights, inputs, options)

    return call if {are_half} else module


'''
_WITHOUT_AUTOCAST = '''\
def _without_autocast(module):
    """Call a float32 module in float32, even under autocast."""
    halves = ({float16}, {bfloat16})

    def call(*inputs, **options):
        inputs = tuple(
            x.float() if getattr(x, "dtype", None) in halves else x
            for x in inputs
        )
        {without_autocast}
            return module(*inputs, **options)

    is_on = any(map({is_autocast_enabled}, ("cuda", "cpu")))
    stored = {{weight.dtype for weight in module.parameters()}}
    return call if is_on and stored == {{{float32}}} else module


'''


def widen_layer(facts: Facts, call: Expression, layer: LayerFacts) -> list[Step]:
    assert call.callee is not None
    why = cures.why_wider(facts, call)
    if facts.fits(call) and not all(map(facts.fits, call.operands)):
        why = f"as its input is beyond {facts.result.dtype}"
    sentence = f"Compute {cures.quote(call.callee)} in float32, {why}."
    if layer.family == "torch":
        wording = cures.wording_of(facts, call)
        return cures.step(call, wording, _torch_edits(facts, call, wording), sentence)
    constructor = _constructor(facts, layer)
    if constructor is None or not layer.takes_dtype:
        return []
    is_flax = layer.family == "flax"
    wording = Wording(constructor, *((JAX, facts.program.halves) if is_flax else (KERAS, BOTH)))
    return cures.step(constructor, wording, [_float32_keyword(constructor, wording)], sentence)


def keras_layers_in_float32(facts: Facts) -> Iterator[list[Step]]:
    """Yield Keras's own cure for each layer: the nearest to the failure, then the last made."""
    made = {
        each.number: each
        for each in facts.ran
        if (layer := facts.seen(each).layer) and layer.family == "keras"
        if layer.constructor == each.number and isinstance(each.node, ast.Call)
        if not layer.class_name.endswith(("Functional", "Sequential", "Model"))
    }
    blamed = [each for statement in facts.blamed for each in statement.expressions]
    feeding = [
        e for s in facts.blamed[:1] for each in facts.feeding(s, 3) for e in each.expressions
    ]
    used = (facts.seen(each).layer for each in (*reversed(blamed), *feeding))
    for number in dict.fromkeys([*(each.constructor for each in used if each), *made]):
        if number is not None and number in made:
            constructor = made[number]
            wording = Wording(constructor, KERAS, BOTH)
            sentence = f"Give {cures.quote(constructor)} a dtype of its own, to compute in float32."
            edit = _float32_keyword(constructor, wording)
            yield cures.step(constructor, wording, [edit], sentence)


def _float32_keyword(constructor: Expression, wording: Wording) -> Intent:
    """Leave a float64 model as it is, wherever the constructor can tell."""
    assert isinstance(constructor.node, ast.Call)
    keyword = next((k.value for k in constructor.node.keywords if k.arg == "dtype"), None)
    if wording.framework == JAX and keyword in constructor.file.by_node:
        return wording.float32_for(constructor.file.by_node[keyword])
    in_layer = wording.framework == KERAS and constructor.statement.known.in_keras_layer
    like = Like("self.variable_dtype", is_dtype=True) if in_layer else FLOAT32
    if keyword is None:
        return MakeLike(constructor.span, wording.framework, like, "call")
    return MakeLike(span_of(keyword), wording.framework, like, "dtype")


def _constructor(facts: Facts, layer: LayerFacts) -> Expression | None:
    found = None if layer.constructor is None else facts.program.expressions.get(layer.constructor)
    return found if found and isinstance(found.node, ast.Call) else None


def _torch_edits(facts: Facts, call: Expression, wording: Wording) -> list[Edit]:
    """Go through the module itself: quantization or an adapter may have taken its place."""
    assert call.callee is not None
    under_autocast, names = facts.under_autocast(call.statement), (half.value for half in Half)
    dtypes = {name: wording.name(f"torch.{name}") for name in ("float32", *names)}
    failing = [f"{{{dtypes[half.value]}}}" for half in Half if half in wording.halves]
    helper = (_WITHOUT_AUTOCAST if under_autocast else _IN_FLOAT32).format(
        are_half=f"halves in ({', '.join(failing)})" if failing[1:] else f"halves == {failing[0]}",
        functional_call=wording.name("torch.func.functional_call"),
        is_autocast_enabled=wording.name("torch.is_autocast_enabled"),
        without_autocast=cures.without_autocast_header(wording),
        **dtypes,
    )
    edits: list[Edit] = [
        Wrap(call.callee.span, "_without_autocast(" if under_autocast else "_in_float32(", ")"),
        Define(call.statement.top_line, helper),
    ]
    if uses.TORCHSCRIPT in call.file.uses:  # It has no closures.
        is_scripted = f"{wording.name('torch.jit.is_scripting')}()"
        edits.append(Prefer(call.span, f"{call.written} if {is_scripted} else "))
    return edits


def accept_float32(facts: Facts, call: Expression, layer: LayerFacts) -> list[Step]:
    """Stop a Keras layer of the user's own from narrowing the float32 stream that it is given."""
    if layer.family != "keras" or layer.built_in:
        return []
    sentence = f"Let {layer.class_name} take a float32 input as it is, as that is beyond half."
    for file in facts.program.files.values():
        for node in ast.walk(file.tree):
            if not isinstance(node, ast.ClassDef) or node.name != layer.class_name:
                continue
            for each in ast.walk(node):
                if isinstance(each, ast.Call) and ast.unparse(each.func).endswith(").__init__"):
                    edit = AddKeyword(span_of(each), "autocast", "False")
                    return [Step(file.path, each.lineno, (edit,), sentence)]
    constructor = _constructor(facts, layer)
    if constructor is None:
        return []
    keyword = cures.set_keyword(constructor, "autocast", "False")
    return [Step(constructor.file.path, constructor.span.line, (keyword,), sentence)]
