"""Choose, among the expressions whose dtype is proved, one for a fix to read."""

import ast
from collections.abc import Iterable

from dtype_lint.analysis.frames import Site
from dtype_lint.analysis.proofs.points import Point, Witness
from dtype_lint.analysis.proofs.terms import TENSOR, Fact, Fixed, Formula
from dtype_lint.analysis.values import HALF, NUMPY, WIDE, Dtype, Value
from dtype_lint.fixers.spelling import Speller
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import JAX, KERAS, TF

_NAMES = {
    ops.MATMUL: "product", ops.DENSE: "projected", ops.EMBED: "embedded", ops.MULTIPLY: "scaled",
    ops.DIVIDE: "scaled", ops.ADD: "total", ops.SUM: "total", ops.SUBTRACT: "difference",
    ops.SOFTMAX: "probs", ops.NORM: "normed", ops.NORMALIZE: "normed", ops.CONCAT: "joined",
}  # fmt: skip


def name_for(value: Value) -> str:
    """Return a name for a variable that holds a value."""
    return _NAMES.get(value.op, "values")


def guessed_width(witness: Witness, site: Site) -> str:
    """Return what the analysis takes a witness to be while the model runs in half precision."""
    text, instance = witness.text, site.frame.instance
    if instance and text == "self.dtype" and instance.cls.framework in (TF, KERAS):
        return WIDE
    text = text.removesuffix(".dtype") if text != "self.dtype" else text
    value = site.scope.get(text)
    if value is None and instance is not None:
        value = instance.attributes.get(text.removeprefix("self."))
    width = value.kind if isinstance(value, Dtype) else value.dtype if value else ""
    return WIDE if width == NUMPY else width


def first(
    candidates: Iterable[Witness], site: Site, facts: Fact, width: str = HALF
) -> Witness | None:
    """Return a dtype, or a value with these facts, that is not known to have the other width."""
    other = WIDE if width == HALF else HALF
    for witness in candidates:
        if (witness.is_dtype or witness.has(facts)) and guessed_width(witness, site) != other:
            return witness
    return None


def is_half(speller: Speller, witness: Witness, halves: int) -> str:
    if not witness.is_dtype:
        return speller.tensor_is(witness.text, halves, surely_array=witness.has(Fact.ARRAY))
    if witness.term.operands and witness.text.endswith(".dtype"):
        return speller.tensor_is(witness.text.removesuffix(".dtype"), halves)
    return speller.dtype_is(witness.text, halves)


def exact_dtype(speller: Speller, witness: Witness) -> str:
    if speller.framework == JAX and not (witness.is_dtype or witness.has(TENSOR)):
        return f"{speller.function('result_type')}({witness.text})"  # NumPy's float64 is JAX's 32.
    return witness.dtype


def weights_dtype(point: Point) -> str | None:
    """Return the dtype of a torch model's weights, which autocast leaves at float32."""
    for witness in point.witnesses():
        if witness.has(TENSOR) and witness.term.dtype == Formula.of(Fixed.WEIGHTS):
            return witness.dtype
    if getattr(point.unit.root, "name", "") == "__init__" or not point.has_self:
        return None
    owner = point.unit.owner
    holder = owner.find("dtype") if owner else None
    # Hugging Face's property skips quantized weights, and works in a DataParallel replica.
    if holder and "get_parameter_dtype(" in ast.unparse(holder.methods["dtype"]):
        return "self.dtype"
    return next((f"self.{name}.dtype" for name in point.unit.weights()), None)
