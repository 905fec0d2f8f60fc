"""Compute one sublayer in float32. Its weights keep their names and dtypes, so checkpoints load."""

import ast

from dtype_lint.edits import AddKeyword, Define, Edit, Replace, Wrap
from dtype_lint.repair import rewrites
from dtype_lint.repair.dialects import Dialect
from dtype_lint.repair.evidence import Kind, LayerFacts
from dtype_lint.repair.facts import Facts
from dtype_lint.repair.patching import Step
from dtype_lint.repair.syntax import Expression, span_of

_HELPER = '''\
def _in_float32(module):
    """Call a module with float32 copies of its weights, whatever they are stored in."""

    def call(first, *rest, **options):
        weights = {{name: weight.float() for name, weight in module.named_parameters()}}
        with {autocast}(first.device.type, enabled=False):
            return {functional_call}(module, weights, (first, *rest), options)

    return call


'''


def widen_layer(facts: Facts, call: Expression, layer: LayerFacts) -> list[Step]:
    assert call.callee is not None
    why = rewrites.why_wider(facts, call)
    if facts.fits(call) and not all(map(facts.fits, call.operands)):
        why = f"as its input is beyond {facts.result.dtype}"
    sentence = f"Compute {rewrites.quote(call.callee)} in float32, {why}."
    constructor = _constructor(facts, layer)
    if layer.family == "torch":
        dialect = rewrites.dialect_of(facts, call)
        edits = _torch_edits(facts, call, layer, constructor, dialect)
        return rewrites.step(call, dialect, edits, sentence) if edits else []
    if constructor is None or not layer.takes_dtype:
        return []
    dialect = Dialect(constructor.file, "jax" if layer.family == "flax" else "keras")
    edit = rewrites.set_keyword(constructor, "dtype", dialect.float32())
    return rewrites.step(constructor, dialect, [edit], sentence)


def _constructor(facts: Facts, layer: LayerFacts) -> Expression | None:
    found = None if layer.constructor is None else facts.program.expressions.get(layer.constructor)
    return found if found and isinstance(found.node, ast.Call) else None


def _torch_edits(
    facts: Facts,
    call: Expression,
    layer: LayerFacts,
    constructor: Expression | None,
    dialect: Dialect,
) -> list[Edit]:
    assert call.callee is not None and isinstance(call.node, ast.Call)
    if not call.node.args:
        return []
    arguments = [each for each in call.operands if facts.has(each, Kind.HALF)]
    edits: list[Edit] = [dialect.widen(each.span) for each in arguments]
    if _is_plain_linear(facts, call, layer, constructor):
        name = call.callee.text
        weights = f", {name}.weight.float()" + (f", {name}.bias.float()" if layer.has_bias else "")
        linear = dialect.name("torch.nn.functional.linear")
        text = f"{linear}({dialect.cast_text(call.operands[-1].text)}{weights})"
        if isinstance(call.node.args[0], ast.Name):
            return [Replace(call.span, text)]
    helper = _HELPER.format(
        autocast=dialect.name("torch.autocast"),
        functional_call=dialect.name("torch.func.functional_call"),
    )
    wrap = Wrap(call.callee.span, "_in_float32(", ")")
    return [wrap, *edits, Define(call.statement.top_line, helper)]


def _is_plain_linear(
    facts: Facts, call: Expression, layer: LayerFacts, constructor: Expression | None
) -> bool:
    """Tell whether it is always an `nn.Linear`, and its source settles whether it has a bias."""
    if not layer.built_in or layer.class_name != "Linear" or constructor is None:
        return False
    assert isinstance(constructor.node, ast.Call) and isinstance(call.node, ast.Call)
    given = [
        *constructor.node.args[2:3],
        *(k.value for k in constructor.node.keywords if k.arg in ("bias", None)),
    ]
    settled = all(isinstance(each, ast.Constant) for each in given)
    is_attribute = isinstance(call.node.func, ast.Attribute)
    return settled and is_attribute and not facts.under_autocast(call.statement)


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
    keyword = rewrites.set_keyword(constructor, "autocast", "False")
    return [Step(constructor.file.path, constructor.span.line, (keyword,), sentence)]
