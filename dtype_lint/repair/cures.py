"""The general rewrites. Each returns the steps that make it, or none where it does not apply."""

import ast
from collections.abc import Iterable
from copy import deepcopy

from dtype_lint.analysis import heuristics
from dtype_lint.model.edits import (
    AddKeyword,
    Edit,
    Enclose,
    InsertAfter,
    Replace,
    Wrap,
)
from dtype_lint.model.halves import BOTH, FLOAT16, NEITHER, Halves
from dtype_lint.model.intents import Bound, CastLike, Clamp, InFloat32, Intent, Like, MakeLike
from dtype_lint.model.phrases import magnitude
from dtype_lint.repair.evidence import Observation
from dtype_lint.repair.facts import Facts
from dtype_lint.repair.patching import Step
from dtype_lint.repair.syntax import Expression, Statement, span_of
from dtype_lint.repair.wording import Wording

_PRODUCTS = ("matmul", "bmm", "einsum", "dot", "mm")
_CASTS = ("float", "to", "type", "astype", "cast")
_LONGEST_QUOTE = 48


def quote(expression: Expression) -> str:
    text = expression.text
    return f"`{text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + '...'}`"


def wording_of(facts: Facts, expression: Expression, halves: Halves = NEITHER) -> Wording:
    framework = facts.framework(expression)
    # Neither a Keras layer in float32 nor a product without autocast takes the other half type.
    statement = expression.statement
    has_product = any(_is_product(each.node) for each in statement.expressions)
    is_for_both = framework.has_policy or (
        facts.under_autocast(statement) and (has_product or facts.layer(expression) is not None)
    )
    return Wording(expression, framework, halves or (BOTH if is_for_both else facts.program.halves))


def step(
    at: Expression, wording: Wording, changes: Iterable[Intent | Edit], sentence: str, **flags: bool
) -> list[Step]:
    edits = wording.edits(*changes)
    return [Step(at.file.path, at.span.line, edits, sentence, **flags)] if edits else []


def why_wider(facts: Facts, expression: Expression) -> str:
    if facts.fits(expression):
        return f"as {facts.result.dtype} loses it"
    return f"as it reaches {magnitude(facts.float32_peak(expression))}, beyond {facts.result.dtype}"


def narrow(
    facts: Facts, value: Expression, partners: Iterable[Expression] = (), *, back: bool = False
) -> list[Step]:
    """Cast a float32 value to the half dtype that it meets."""
    dtype = facts.half_dtype(value.statement, list(partners))
    if dtype is None or is_upcast(facts, value):  # Casting that back would only cancel it.
        return []
    wording, seen = wording_of(facts, value), facts.seen(value)
    edit = CastLike(value.span, wording.framework, wording.like(dtype))
    if seen.kind is Observation.MIXED:
        edit = edit._replace(what="parts")
    elif seen.kind in (Observation.NUMBER, Observation.NUMPY_NUMBER) or seen.framework == "numpy":
        edit = edit._replace(what="number")
    if back:
        sentence = f"Cast {quote(value)} back to {dtype}, so that what follows stays in half."
    else:
        sentence = f"Cast {quote(value)} to {dtype}, where float32 meets half precision."
    return step(value, wording, [edit], sentence, narrows_back=back)


def is_upcast(facts: Facts, value: Expression) -> bool:
    """Tell whether it is a half tensor that the author has widened, here or under a name."""
    makers = map(facts.program.expressions.get, facts.seen(value).producers)
    return any(
        heuristics.callee_name(each.node) in _CASTS
        and facts.has(each, Observation.WIDE)
        and facts.last_was(each.operands[:1], Observation.HALF)
        for each in (value, *filter(None, makers))
    )


def plain_number(facts: Facts, value: Expression) -> list[Step]:
    sentence = f"Make {quote(value)} a Python number, as a NumPy one promotes to float32."
    edit = Wrap(value.span, "float(", ")")
    return step(value, wording_of(facts, value), [edit], sentence, may_change_float32=True)


def follow_half_dtype(facts: Facts, dtype_argument: Expression) -> list[Step]:
    dtype = facts.half_dtype(dtype_argument.statement)
    if dtype is None:
        return []
    sentence = f"Use {dtype} in place of {quote(dtype_argument)}, which is always float32."
    wording = wording_of(facts, dtype_argument)
    edit = MakeLike(dtype_argument.span, wording.framework, wording.like(dtype), "dtype")
    return step(dtype_argument, wording, [edit], sentence)


def keep_wide(facts: Facts, dtype_argument: Expression) -> list[Step]:
    """Undo a cast to the half dtype."""
    wording = wording_of(facts, dtype_argument)
    sentence = f"Keep float32 in place of {quote(dtype_argument)}, which rounds too much here."
    return step(dtype_argument, wording, [wording.float32_for(dtype_argument)], sentence)


def half_dtype_arguments(facts: Facts, statement: Statement) -> list[Expression]:
    calls = [each for each in statement.expressions if facts.has(each, Observation.HALF)]
    return [o for call in calls for o in call.operands if facts.has(o, Observation.HALF_DTYPE)]


def oversized_numbers(facts: Facts, statement: Statement) -> list[Expression]:
    """Return the whole constants, such as `-1e9` and not its `1e9`, that half cannot hold."""
    numbers = [
        e
        for e in statement.expressions
        if facts.has(e, Observation.NUMBER, Observation.NUMPY_NUMBER)
    ]
    parts = {node for each in numbers for node in ast.walk(each.node) if node is not each.node}
    large = [each for each in numbers if abs(facts.seen(each).number) >= facts.limit * 0.75]
    return [each for each in large if each.node not in parts]


def bound_number(facts: Facts, number: Expression, halved: bool) -> list[Step]:
    """Use another constant in the half type that cannot hold this one."""
    dtype = facts.half_dtype(number.statement)
    if dtype is None:
        return []
    wording, value = wording_of(facts, number), facts.seen(number).number
    literal = number.node.operand if isinstance(number.node, ast.UnaryOp) else number.node
    is_integer = not isinstance(getattr(literal, "value", None), float)
    edit = Bound(
        number.span, wording.framework, wording.like(dtype), value, halved, "number", is_integer
    )
    room = ", with room for what is added to it" if halved else ""
    sentence = f"Keep {quote(number)} within the range of {dtype}{room}."
    return step(number, wording, [edit], sentence, may_change_float32=True)


def clamp(facts: Facts, value: Expression) -> list[Step]:
    dtype = facts.half_dtype(value.statement, facts.last_was(value.operands, Observation.HALF))
    if dtype is None:
        return []
    wording = wording_of(facts, value)
    sentence = f"Clamp {quote(value)} to the range of {dtype}, so that it saturates."
    edit = Clamp(value.span, wording.framework, "", like=wording.like(dtype))
    return step(value, wording, [edit], sentence, may_change_float32=True)


def scale_first(facts: Facts, scaled: Expression) -> list[Step]:
    """Turn `(a @ b) * s` into `(a * s) @ b`, so that the product is never large."""
    node = scaled.node
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Mult | ast.Div):
        return []
    orders = [(node.left, node.right)] + [(node.right, node.left)] * isinstance(node.op, ast.Mult)
    for product_node, scale in orders:
        product = scaled.file.by_node.get(product_node)
        if product is None or not _is_product(product_node):
            continue
        factors = [
            each for each in product.operands if facts.has(each, Observation.HALF, Observation.WIDE)
        ]
        if not factors:
            continue
        text = _Scaled(factors[0].node, node.op, scale).rewrite(product_node)
        if "'" not in (ast.get_source_segment(scaled.file.source.text, node) or ""):
            text = text.replace("'", '"')  # Keep the file's own quotes.
        sentence = f"Scale {quote(factors[0])} before the product, {why_wider(facts, product)}."
        edits = [Replace(scaled.span, text)]
        return step(scaled, wording_of(facts, scaled), edits, sentence, may_change_float32=True)
    return []


def _is_product(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return ast.unparse(node.func).rpartition(".")[2] in _PRODUCTS
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult)


class _Scaled(ast.NodeTransformer):
    def __init__(self, factor: ast.expr, operator: ast.operator, scale: ast.expr) -> None:
        self._factor, self._operator, self._scale = span_of(factor), operator, scale

    def rewrite(self, product: ast.expr) -> str:
        return ast.unparse(self.visit(deepcopy(product)))

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.expr) and span_of(node) == self._factor:
            return ast.BinOp(node, self._operator, self._scale)
        return self.generic_visit(node)


def widen_operand(facts: Facts, operand: Expression, user: Expression) -> list[Step]:
    wording = wording_of(facts, operand)
    sentence = f"Compute {quote(user)} in float32, {why_wider(facts, user)}."
    edit = wording.widen(operand, facts.half_dtype(operand.statement, operand.operands))
    for call in operand.statement.expressions:
        if call.text.endswith(f".type_as({operand.text})"):  # Only its dtype is used.
            assert isinstance(call.node, ast.Call)
            _, _, line, column = span_of(call.node.func)
            method = call.span._replace(line=line, column=column - len("type_as"))
            edit = InFloat32(method, wording.framework, Like(operand.written), "type_as")
    if edit is None:
        return []
    return step(operand, wording, [edit, *_autocast_off(facts, wording, user)], sentence)


def without_autocast(facts: Facts, statement: Statement) -> list[Step]:
    """Stop autocast from narrowing a product of float32 operands."""
    for product in statement.expressions:
        narrowed = facts.has(product, Observation.HALF) and facts.last_was(
            product.operands, Observation.WIDE
        )
        wording = wording_of(facts, product) if narrowed else None
        if wording and (edits := _autocast_off(facts, wording, product)):
            sentence = f"Turn autocast off round {quote(product)}, which must stay in float32."
            return step(product, wording, edits, sentence)
    return []


def _autocast_off(facts: Facts, wording: Wording, user: Expression) -> list[Edit]:
    statement = user.statement
    if not facts.under_autocast(statement) or hasattr(statement.node, "body"):
        return []
    if not any(_is_product(n) for n in ast.walk(user.node) if isinstance(n, ast.expr)):
        return []
    return [Enclose(statement.span, without_autocast_header(wording))]


def without_autocast_header(wording: Wording) -> str:
    """A tensor's own device type is no constant for TorchScript, and may be `meta`."""
    autocast = wording.name("torch.autocast")
    return f'with {autocast}("cuda", enabled=False), {autocast}("cpu", enabled=False):'


def unrounded_buffer(facts: Facts, read: Expression) -> list[Step]:
    """Read a float32 copy of a torch buffer, since `module.to(half)` rounds the buffer itself."""
    if not isinstance(read.node, ast.Attribute) or not facts.has(read, Observation.HALF):
        return []
    name, file = read.node.attr, read.file
    for made in file.statements:
        registers = made.value and made.value.text.startswith(f"self.register_buffer({name!r},")
        if registers and read.text == f"self.{name}" and made.top_line == read.statement.top_line:
            copy = f"self.{name}_float32"
            edits: list[Edit] = [InsertAfter(made.span, f"{copy} = self.{name}.clone()")]
            edits += [
                Replace(each.span, f"{copy}.to(self.{name}.device)")
                for each in facts.ran
                if each.text == read.text and each.statement.function is read.statement.function
            ]
            sentence = (
                f"Use a float32 copy of the buffer `{name}`, which a cast of the module rounds."
            )
            return [
                Step(file.path, read.span.line, tuple(edits), sentence, may_change_float32=True)
            ]
    return []


def widen_operation(facts: Facts, operation: Expression) -> list[Step]:
    """Compute one operation, or one sublayer, in float32."""
    from dtype_lint.repair.sublayers import widen_layer

    layer = facts.layer(operation)
    if layer is not None and layer.has_weights:
        return widen_layer(facts, operation, layer)
    steps = []
    for operand in operation.operands:
        if facts.has(operand, Observation.HALF):
            steps += widen_operand(facts, operand, operation)
        elif facts.has(operand, Observation.HALF_DTYPE):
            steps += keep_wide(facts, operand)
    return steps


def widen_statement(facts: Facts, statement: Statement) -> list[Step]:
    """Widen the half tensors that a statement starts from. Sublayers in it stay as they are."""
    value = getattr(statement.node, "value", None)
    steps: list[Step] = []

    def visit(expression: Expression, whole: Expression) -> None:
        layer = facts.layer(expression)
        tensors = [
            o for o in expression.operands if facts.has(o, Observation.HALF, Observation.WIDE)
        ]
        dtypes = [o for o in expression.operands if facts.has(o, Observation.HALF_DTYPE)]
        if not isinstance(expression.node, ast.Call | ast.BinOp | ast.UnaryOp | ast.IfExp):
            tensors = []
        if (layer and layer.has_weights) or not (tensors or dtypes):
            if facts.has(expression, Observation.HALF) and expression is not whole:
                steps.extend(widen_operand(facts, expression, whole))
            return
        for each in dtypes:
            steps.extend(keep_wide(facts, each))
        for each in tensors:
            visit(each, whole)

    for whole in statement.file.among([value] if value else []):
        visit(whole, whole)
    return steps + widen_in_place_update(facts, statement)


def widen_in_place_update(facts: Facts, statement: Statement) -> list[Step]:
    """Widen `x` ahead of `x += y`, which would otherwise keep the dtype of `x`."""
    node, value = statement.node, statement.value
    if not isinstance(node, ast.AugAssign) or not isinstance(node.target, ast.Name) or not value:
        return []
    wording, name = wording_of(facts, value), node.target.id
    edit = InFloat32(statement.span, wording.framework, Like(name), "variable", wording.halves)
    return step(value, wording, [edit], f"Update `{name}` in float32.")


def clamp_in_place_update(facts: Facts, statement: Statement) -> list[Step]:
    node, value = statement.node, statement.value
    if not isinstance(node, ast.AugAssign) or not isinstance(node.target, ast.Name) or not value:
        return []
    wording, name = wording_of(facts, value, FLOAT16), node.target.id
    edit = Clamp(statement.span, wording.framework, name)
    sentence = f"Clamp `{name}` to the range of its dtype, so that it saturates."
    return step(value, wording, [edit], sentence, may_change_float32=True)


def set_keyword(call: Expression, name: str, text: str) -> Edit:
    assert isinstance(call.node, ast.Call)
    given = next((each.value for each in call.node.keywords if each.arg == name), None)
    return Replace(span_of(given), text) if given else AddKeyword(call.span, name, text)
