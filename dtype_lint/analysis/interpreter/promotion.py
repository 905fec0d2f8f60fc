"""The dtype that operands of several dtypes give, or the clash if they give none."""

import ast
import re

from dtype_lint.analysis import heuristics, queries
from dtype_lint.analysis.domain.lattice import merge_origins
from dtype_lint.analysis.domain.values import (
    Clash,
    Dtype,
    DtypeObject,
    Text,
    Trait,
    Value,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Api, Autocast, Mixing, Returns
from dtype_lint.frameworks.arrays import JAX, KERAS, NUMPY, TF, TORCH, Framework
from dtype_lint.frameworks.autocast import on_cuda
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import OPERAND_ROLES, Role
from dtype_lint.model.halves import BOTH

_REDUCTIONS = frozenset({Op.SUM, Op.MEAN, Op.REDUCE_MAX, Op.REDUCE_MIN, Op.LENGTH})


def mix(result: Value, api: Api, frame: ActiveFrame) -> None:
    """Promote the operands' dtypes, or record that the op refuses to."""
    inputs, roles, framework = result.inputs, result.roles, result.framework
    half = wide = weak = -1
    seen: set[Dtype] = set()
    for index, value in enumerate(inputs):
        if roles[index] not in OPERAND_ROLES:
            continue
        dtype = value.dtype
        if dtype is Dtype.HALF:
            if half < 0 or value.evidence > inputs[half].evidence:
                half = index
        elif dtype in (Dtype.WIDE, Dtype.NUMPY, Dtype.NUMBER) and _is_weak(value, framework):
            if weak < 0 or (dtype is Dtype.WIDE and inputs[weak].dtype is not Dtype.WIDE):
                weak = index
        elif dtype in (Dtype.WIDE, Dtype.NUMPY):
            result.origins = merge_origins(result.origins, value.origins)
            if wide < 0 or not inputs[wide].origins:
                wide = index
        else:
            seen.add(dtype)
    if half >= 0:
        _mix_with_half(result, api, frame, half, wide, weak)
        if (
            Dtype.NOT_HALF in seen
            and result.dtype is Dtype.HALF
            and _mixing(result, api) is Mixing.PROMOTES
        ):
            result.dtype = Dtype.NOT_HALF
    elif wide >= 0:
        result.dtype = Dtype.WIDE
        result.halves &= inputs[wide].halves
    elif Dtype.NOT_HALF in seen or Dtype.UNKNOWN in seen or Dtype.OBJECT in seen:
        result.dtype = Dtype.NOT_HALF if Dtype.NOT_HALF in seen else Dtype.UNKNOWN
        if api.op is Op.SUBTRACT and framework == TORCH and _inverts_a_token_mask(result):
            take_default(result)
            result.mark(Trait.ON_SOME_PATHS)
    else:
        _mix_without_floats(result, api, seen, inputs[weak] if weak >= 0 else None)
    if framework == TORCH and api.op in _REDUCTIONS and Role.AXIS not in roles:
        result.mark(Trait.WEAK)
    elif framework == JAX and api.op in (Op.SUM, Op.MEAN, Op.SOFTMAX, Op.LOG_SOFTMAX):
        result.unmark(Trait.WEAK)


def _inverts_a_token_mask(difference: Value) -> bool:
    """Recognise `1.0 - mask`, of a mask that comes in beside token ids and so holds integers."""
    one, mask = difference.inputs[0], difference.inputs[-1]
    if one.const != 1 or not one.has(Trait.FLOAT) or not difference.site.is_local:
        return False  # A shared helper has paths for masks of every kind.
    return any(
        each.has(Trait.GIVEN_MASK)
        and each.op is Op.PARAMETER
        and any(heuristics.TOKENS.fits_parameter(e) for e in each.site.frame.parameters)
        for each in queries.sources(mask, ops.MOVES)
    )


def _mixing(result: Value, api: Api) -> Mixing:
    if not api.framework:  # an operator or an einops call
        if result.framework.has_policy or (result.framework == TORCH and api.op is Op.MATMUL):
            return Mixing.REFUSES
    elif api.name == "torch.einsum" and not contracts(result.input(Role.OPTION)):
        return Mixing.PROMOTES
    return api.mixing


def contracts(equation: Value | None, axis: str = "[a-zA-Z]") -> bool:
    """Tell whether an einsum sums over an index that its operands share."""
    if not isinstance(equation, Text):
        return True
    operands, _, output = equation.text.partition("->")
    letters = re.findall(axis, operands)
    return any(letters.count(e) > 1 and e not in re.findall(axis, output) for e in letters)


def _mix_with_half(
    result: Value, api: Api, frame: ActiveFrame, half: int, wide: int, weak: int
) -> None:
    source = result.inputs[half]
    result.dtype, result.evidence = Dtype.HALF, source.evidence
    if source.halves is not BOTH:
        result.halves &= source.halves
    if wide < 0 and weak < 0:
        if len(result.inputs) == 1:
            result.inherit(source, Trait.WEAK)
        if frame.constructing and source.has(Trait.WEIGHT) and result.framework != TORCH:
            result.dtype = Dtype.NOT_HALF  # Keras weights are cast only during a call
        return
    mixing = _mixing(result, api)
    if wide < 0:
        scalar = result.inputs[weak]
        if result.framework == TORCH and scalar.dtype is Dtype.WIDE and source.has(Trait.WEAK):
            result.dtype, result.origins = Dtype.WIDE, scalar.origins  # Neither has dimensions.
            result.mark(Trait.WEAK)
            return
        leads = result.roles[weak] is Role.INPUT and scalar.has(Trait.FLOAT, Trait.INTEGER)
        typed = half_limit(scalar) and _keeps_numpy_type(scalar)
        if not typed and (
            (mixing is Mixing.NUMBER_FIRST and leads and scalar.dtype is Dtype.NUMBER)
            or (mixing is Mixing.STRICT and (leads or scalar.has(Trait.FLOAT) or scalar.origins))
        ):
            record(frame.state.records.clashes, result, weak, half)
        return
    is_keras_3 = frame.instance is not None and frame.instance.cls.keras == 3
    # Its variables promote, unless a TensorFlow tensor on the left takes the operator first.
    is_second = half > wide and result.inputs[wide].framework == TF
    stored_in_keras3 = is_keras_3 and source.has(Trait.WEIGHT) and not is_second
    if mixing is Mixing.WIDE_INPUT and result.roles[wide] is not Role.INPUT:
        result.origins = ()
    elif mixing is Mixing.PROMOTES or stored_in_keras3 or _is_left_to_autocast(result, frame):
        if not source.has(Trait.WEAK):
            record(frame.state.records.promotions, result, wide, half)
        result.dtype = Dtype.WIDE
        result.mark(Trait.UPCAST)
        result.halves = result.site.halves & result.inputs[wide].halves
    else:
        record(frame.state.records.clashes, result, wide, half)
        result.origins = ()


def _is_left_to_autocast(result: Value, frame: ActiveFrame) -> bool:
    """What autocast does not reconcile is a mismatch, which `autocasting` finds."""
    state = frame.state
    if state.under_autocast and state.half_weights and result.api is not None:
        is_reconciled = frame.autocast is True and on_cuda(result.api) is not Autocast.IGNORES
        return result.framework == TORCH and is_reconciled
    return result.framework == TORCH and (frame.autocast is True or state.under_autocast)


def half_limit(number: Value) -> DtypeObject | None:
    dtype = number.limit_of
    return dtype if dtype and dtype.kind is not Dtype.WIDE else None


def _keeps_numpy_type(scalar: Value) -> bool:
    """`x.dtype.min / 2` is still a NumPy scalar of that dtype; `float(...)` of it is not."""
    if scalar.limit_of is None:
        return False
    if scalar.op in ops.ARITHMETIC:
        return any(_keeps_numpy_type(value) for value in scalar.inputs)
    return scalar.op in (Op.LITERAL, Op.JOIN)


def _mix_without_floats(result: Value, api: Api, seen: set[Dtype], weak: Value | None) -> None:
    """Handle integers, booleans and weak scalars among themselves."""
    framework = result.framework
    if weak is not None and weak.dtype is not Dtype.NUMBER:
        result.dtype, result.origins = weak.dtype, weak.origins
        if weak.dtype is Dtype.WIDE and (framework == JAX or not seen):
            result.mark(Trait.WEAK)
        elif weak.dtype is Dtype.NUMPY and framework != NUMPY:
            take_default(result)
        return
    numbers = [v for v, r in zip(result.inputs, result.roles, strict=True) if r in OPERAND_ROLES]
    fractional = any(value.has(Trait.FLOAT) for value in numbers)
    if not fractional and api.returns is not Returns.FLOAT:
        if seen or (numbers and all(value.has(Trait.INTEGER) for value in numbers)):
            all_bool = seen == {Dtype.BOOL} and weak is None and api.op not in (Op.SUM, Op.CUMSUM)
            result.dtype = Dtype.BOOL if all_bool else Dtype.INT
    elif not (seen and framework in (TF, KERAS, "")):  # there, an "integer" may be a Python size
        take_default(result)
        if api.op is Op.SELECT and not seen:
            result.mark(Trait.FROM_NUMBERS)
        if framework == JAX and (fractional or not seen):
            result.mark(Trait.WEAK)


def is_zero_dimensional(result: Value) -> bool:
    if result.op in (Op.CONVERT, Op.CAST):
        data = result.input(Role.INPUT)
        if data is not None and data.dtype is Dtype.NUMPY:
            return queries.is_numpy_number(data)
        return data is not None and result.roles.count(Role.INPUT) == 1 and _is_weak(data, TORCH)
    if result.op is Op.FILLED and isinstance(result.node, ast.Call) and result.node.args:
        shape = result.node.args[0]
        if result.api and result.api.name == "torch.scalar_tensor":
            return True
        return isinstance(shape, ast.Tuple | ast.List) and not shape.elts
    return False


def _is_weak(value: Value, framework: Framework) -> bool:
    if value.dtype is Dtype.NUMPY:
        return framework != JAX
    return value.dtype is Dtype.NUMBER or value.has(Trait.WEAK)


def take_default(result: Value) -> None:
    result.dtype = Dtype.NUMPY if result.framework == NUMPY else Dtype.WIDE
    result.origins = (result,)
    result.site.frame.in_cycles.append(result)
    result.unmark(Trait.ON_SOME_PATHS)
    if result.framework == TORCH and is_zero_dimensional(result):
        result.mark(Trait.WEAK)


def record(events: list[Clash], op: Value, wide: int, half: int | None) -> None:
    if op.runs_in_half():
        events.append(Clash(op, op.operand(wide), None if half is None else op.operand(half)))
