"""The dtype of each part of a torch model, where that is not the whole model's."""

import ast
from copy import copy

from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.objects import Instance, Layer, Model, ModelCast
from dtype_lint.analysis.domain.values import (
    Choice,
    Dtype,
    DtypeObject,
    Evidence,
    Items,
    Text,
    Trait,
    Value,
    is_tensor,
)
from dtype_lint.analysis.graph import Mismatch
from dtype_lint.analysis.interpreter import promotion
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.api import Mixing, Returns
from dtype_lint.frameworks.arrays import NO_FRAMEWORK, TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import OPERAND_ROLES
from dtype_lint.model.halves import BOTH

_FLOATS = (Dtype.HALF, Dtype.WIDE)


def default_weights(frame: ActiveFrame) -> DtypeObject:
    """Return the dtype of the weights that the code says nothing about."""
    state = frame.state
    if state.half_weights:
        return dtypes.MODEL_DTYPE
    return dtypes.INTENDED_FLOAT32 if state.under_autocast else dtypes.OF_FLOAT32_PART


def weights_of(model: Model | None, frame: ActiveFrame) -> DtypeObject:
    return (model and model.weights) or default_weights(frame)


def runs_in_float32(frame: ActiveFrame) -> bool:
    """Tell whether nothing here is half precision, unless the code makes it so."""
    is_torch = frame.framework in (TORCH, NO_FRAMEWORK)
    is_wide = is_torch and weights_of(frame.instance, frame) is dtypes.OF_FLOAT32_PART
    return is_wide and not frame.state.under_autocast


def lasting(dtype: DtypeObject, frame: ActiveFrame) -> DtypeObject | None:
    """Return what weights are after a cast to a dtype, unless a cast of the whole model follows."""
    state = frame.state
    is_recast = state.half_weights and not (state.is_made_so or state.finds_setups)
    if is_recast and frame.constructing and frame.is_in_layer():
        return None
    if dtype.kind is Dtype.HALF:
        return dtype
    return dtypes.OF_FLOAT32_PART if dtype is dtypes.FLOAT32 else None


def converted(
    value: Value, weights: DtypeObject, cast: ModelCast | None, known: dict[int, Value]
) -> Value:
    """Return a copy with other weights, as other names may stand for models made the same way."""
    if id(value) in known:
        return known[id(value)]
    if isinstance(value, Items):
        items = [converted(each, weights, cast, known) for each in value.items]
        return Items(items, value.rest and converted(value.rest, weights, cast, known), value.names)
    if isinstance(value, Choice):
        return Choice([converted(each, weights, cast, known) for each in value.options])
    if is_tensor(value):
        return _converted_weight(value, weights)
    if not isinstance(value, Model) or (isinstance(value, Instance) and not value.cls.framework):
        return value
    result = known[id(value)] = copy(value)
    result.weights, result.cast = weights, cast
    if isinstance(result, Layer):
        result.children = [converted(each, weights, cast, known) for each in result.children]
    elif isinstance(result, Instance):
        held = result.attributes.items()
        result.attributes = {name: converted(each, weights, cast, known) for name, each in held}
    return result


def _converted_weight(value: Value, weights: DtypeObject) -> Value:
    if not value.has(Trait.WEIGHT) or value.dtype not in _FLOATS or value.dtype is weights.kind:
        return value
    result = value.alias(Op.WEIGHT, value.node, value.site)
    result.dtype, result.origins, result.evidence = weights.kind, (), Evidence.ESTABLISHED
    result.unmark(Trait.OF_FLOAT32_PART, Trait.UPCAST)
    if weights.kind is Dtype.WIDE:
        result.mark(Trait.OF_FLOAT32_PART)
    return result


def finish_building(instance: Instance, frame: ActiveFrame) -> None:
    """Apply a cast that came before the constructor was needed, and then the set-up's parts."""
    held, known = instance.attributes, {id(instance): instance}
    for name, value in held.items() if instance.weights else ():
        held[name] = converted(value, weights_of(instance, frame), instance.cast, {**known})
    owners = {"", *(each.definition.name for each in instance.cls.lineage)}
    for owner, name, dtype in frame.state.scenario.parts:
        if owner in owners and name in held:
            asked = dtypes.as_dtype(Text(dtype)) or dtypes.MODEL_DTYPE
            weights = asked if asked.kind is Dtype.HALF else dtypes.OF_FLOAT32_PART
            held[name] = converted(held[name], weights, None, {**known})


def result_dtype(layer: Layer, frame: ActiveFrame) -> DtypeObject | None:
    """Return the dtype that a layer is made to return, or None to leave that to its table."""
    if layer.framework != TORCH or layer.api is None or layer.api.returns is not Returns.HALF:
        return layer.given
    weights = layer.weights or layer.given or default_weights(frame)
    if weights.kind is Dtype.HALF:
        return None if frame.state.half_weights else dtypes.MODEL_DTYPE
    return weights if layer.weights or layer.given or not frame.state.under_autocast else None


def check_input(layer: Layer, result: Value, frame: ActiveFrame) -> None:
    """Compare the input of a layer with the weights that it has of its own."""
    weights = layer.weights or layer.given or default_weights(frame)
    api = result.api
    if layer.framework != TORCH or api is None or api.returns is not Returns.HALF or frame.autocast:
        return
    if frame.widens:
        return
    result.halves &= weights.halves
    if result.op is not Op.DENSE and weights is dtypes.OF_FLOAT32_PART:
        # A norm with float32 weights takes half precision on most devices, and returns it.
        if (
            any(each.dtype is not Dtype.WIDE for each in result.inputs[:1])
            and api.op is not Op.EMBED
        ):
            result.dtype = Dtype.NOT_HALF
        return
    records = frame.state.records
    for index, value in enumerate(result.inputs if api.mixing is Mixing.REFUSES else ()):
        if result.roles[index] not in OPERAND_ROLES or not result.runs_in_half():
            continue
        if value.dtype is Dtype.HALF:
            is_other_half = value.halves and value.halves.isdisjoint(weights.halves)
            if weights is dtypes.OF_FLOAT32_PART or (is_other_half and frame.halves == BOTH):
                records.part_clashes.append(Mismatch(result, result.operand(index), None))
        elif value.dtype is Dtype.WIDE and weights.kind is Dtype.HALF and result.asked:
            promotion.record(records.clashes, result, index, None)


def weight(model: Model, node: ast.expr, frame: ActiveFrame) -> Value:
    """Return one of a torch layer's own weights."""
    weights = weights_of(model, frame)
    value = Value(Op.WEIGHT, weights.kind, node, frame.site)
    value.halves = weights.halves
    if weights is dtypes.OF_FLOAT32_PART:
        value.mark(Trait.OF_FLOAT32_PART)
    return value
