"""What is assumed of a parameter that no caller explains, from its name, type and setting."""

import ast
import re

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain.frames import Frame
from dtype_lint.analysis.domain.values import (
    SETTING,
    SOME_FLOAT,
    SOME_INT,
    SOME_OBJECT,
    Dtype,
    DtypeObject,
    Evidence,
    Trait,
    Value,
)
from dtype_lint.analysis.heuristics import Named
from dtype_lint.frameworks.ops import Op


def _type_name(annotation: ast.expr | None) -> str:
    """Return the last word of an annotation, looking through `Optional` and `| None`."""
    while True:
        if isinstance(annotation, ast.BinOp):
            annotation = annotation.left
        elif isinstance(annotation, ast.Subscript):
            if _type_name(annotation.value) not in ("Optional", "Union"):
                return _type_name(annotation.value)
            inner = annotation.slice
            annotation = inner.elts[0] if isinstance(inner, ast.Tuple) and inner.elts else inner
        elif isinstance(annotation, ast.Attribute):
            if isinstance(annotation.value, ast.Name) and annotation.value.id in ("np", "numpy"):
                return "numpy"
            return annotation.attr
        elif isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
            return annotation.value.rpartition(".")[2]
        else:
            return annotation.id if isinstance(annotation, ast.Name) else ""


_OF_LOGITS = frozenset({Trait.LOOKS_FLOATING, Trait.NARROWED})  # A product made them.
_FIT_STEPS = ("train_step", "test_step")
_PLAIN_TYPES = {"int": SOME_INT, "float": SOME_FLOAT, "bool": SOME_OBJECT, "str": SOME_OBJECT}
_TENSOR_TYPES = {
    "LongTensor": Dtype.INT,
    "IntTensor": Dtype.INT,
    "BoolTensor": Dtype.BOOL,
    "numpy": Dtype.NOT_HALF,
}
_TENSOR_LIKE = re.compile("Tensor|[Aa]rray|Float|[Tt]uple|[Ll]ist|Any|Input")


def _is_a_loss(frame: Frame) -> bool:
    owner = frame.owner.definition.name if frame.owner else ""
    words = heuristics.words(getattr(frame.node, "name", "")) + heuristics.words(owner)
    return "loss" in words or "criterion" in words


def logits_in(outputs: Value, key: str, node: ast.expr, frame: Frame) -> Value | None:
    """Return `outputs["logits"]` or `outputs.logits`, of a loss's parameter."""
    is_given = outputs.op is Op.PARAMETER and outputs.evidence < Evidence.EXPECTED
    if not (is_given and heuristics.LOGITS.fits(key, frame.names) and _is_a_loss(frame)):
        return None
    value = Value(Op.CALL, Dtype.HALF, node, frame.site, _OF_LOGITS)
    value.evidence, value.framework = Evidence.ASSUMED, frame.framework
    value.guess = heuristics.LOGITS.reason(key)
    return value


def _is_given_data(value: Value, frame: Frame) -> bool:
    """Make a training step's parameter float32: no layer has cast it yet."""
    if getattr(frame.node, "name", "") in _FIT_STEPS and frame.instance and not frame.parameters:
        value.dtype, value.origins = Dtype.WIDE, (value,)
        frame.in_cycles.append(value)
    elif frame.caller is None and "gradient" in frame.module.outline(frame.node).calls:
        value.dtype = Dtype.NOT_HALF if frame.evidence < Evidence.EXPECTED else value.dtype
    return value.dtype is not Dtype.UNKNOWN and not value.has(Trait.GIVEN_MASK)


def assume(parameter: ast.arg, frame: Frame) -> Value:
    """Return the value that a parameter most likely has in a half-precision run."""
    role, annotated = (
        heuristics.named_as(parameter.arg, frame.names),
        _type_name(parameter.annotation),
    )
    evidence = frame.evidence
    if role is Named.NUMBER and not frame.parameters and len(parameter.arg) == 1:
        # A layer's input, whatever its letter; or probabilities, since a rate would come second.
        is_input = evidence is Evidence.EXPECTED or parameter.arg == "p"
        role = Named.NOTHING_KNOWN if is_input else role
    if role is Named.DTYPE:
        dtype = DtypeObject(Dtype.HALF)
        dtype.evidence = evidence
        return dtype
    if annotated in _PLAIN_TYPES:
        return _PLAIN_TYPES[annotated]
    tensor_typed = bool(annotated and _TENSOR_LIKE.search(annotated))
    if (frame.constructing or role is Named.NUMBER) and not tensor_typed:
        return SETTING
    value = Value(Op.PARAMETER, _TENSOR_TYPES.get(annotated, Dtype.UNKNOWN), parameter, frame.site)
    value.framework = frame.framework
    if heuristics.LOGITS.fits(parameter.arg, frame.names):
        evidence = max(evidence, Evidence.ASSUMED) if _is_a_loss(frame) else evidence
        value.mark(Trait.NARROWED)
    if frame.framework.has_policy and role in heuristics.FLOATING and _is_given_data(value, frame):
        return value
    if role is Named.COUNT and heuristics.TOKENS.fits(parameter.arg, frame.names):
        value.dtype = value.dtype if frame.framework.has_policy else Dtype.INT
    elif role is Named.MASK:
        value.mark(Trait.GIVEN_MASK)
        value.guess = heuristics.MASK.reason(parameter.arg)
    elif value.dtype is Dtype.UNKNOWN and role in heuristics.FLOATING and not frame.constructing:
        if role is Named.NOTHING_KNOWN and evidence is Evidence.ASSUMED:
            evidence = Evidence.GUESSED
        if tensor_typed or not annotated or role is Named.ACTIVATION:
            value.dtype, value.evidence, value.guess = (
                Dtype.HALF,
                evidence,
                heuristics.ACTIVATION.reason(parameter.arg),
            )
        if evidence is not Evidence.DOUBTFUL and (
            role is Named.ACTIVATION or annotated.startswith("Float")
        ):
            value.mark(Trait.LOOKS_FLOATING)
    return value
