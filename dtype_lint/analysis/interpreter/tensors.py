"""Apply one operation of a framework's table: the result's dtype, traits and clashes."""

import ast
from collections.abc import Sequence

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.values import (
    HUGE,
    INHERITED,
    NO_TRAITS,
    Dtype,
    DtypeObject,
    Evidence,
    Trait,
    Value,
    is_tensor,
)
from dtype_lint.analysis.interpreter import autocasting, promotion, scalars
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.api import Api, Mixing, Quirk, Returns
from dtype_lint.frameworks.arrays import JAX, NO_FRAMEWORK, NUMPY, TF, TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import OPERAND_ROLES, UNARY, Role, Roles
from dtype_lint.model.halves import BFLOAT16, BOTH, FLOAT16

_KEEP_CONSTANT = frozenset({Op.MOVE, Op.CAST, Op.CONVERT})
_FOLD_CONSTANT = frozenset({Op.NEGATE, Op.MULTIPLY, Op.DIVIDE})
_HAVE_CONSTANTS = _KEEP_CONSTANT | _FOLD_CONSTANT | {Op.FILLED}
_OF_COMPLEX = frozenset({Op.FFT, Op.COMPLEX_PART})
_MAY_BE_POWERS = frozenset({Op.POWER, Op.MULTIPLY})
_FORGET_EXTREME = frozenset(
    {Op.SOFTMAX, Op.EXP, Op.COMPARE, Op.DENSE, Op.ATTENTION, Op.NORM, Op.FILLED, Op.SIGMOID}
)
_POWERS: dict[float | None, Op] = {2: Op.SQUARE, 0.5: Op.SQRT, -0.5: Op.RSQRT}
_SYMBOLIC = frozenset({Trait.SYMBOLIC})
_KEPT_BY_A_RESHAPE = INHERITED | {Trait.NARROWED}
_KEPT_BY_A_MOVE = _KEPT_BY_A_RESHAPE | {Trait.WEAK}
_FIXED = {Returns.INTEGER: Dtype.INT, Returns.BOOLEAN: Dtype.BOOL, Returns.OTHER: Dtype.NOT_HALF}


def apply(
    api: Api,
    inputs: Sequence[Value],
    nodes: Sequence[ast.expr],
    roles: Roles,
    node: ast.expr,
    frame: ActiveFrame,
    dtype: DtypeObject | None = None,
) -> Value:
    """Return the result of an operation, and record it in the graph."""
    op = api.op
    if (
        op is Op.MOVE
        and len(inputs) == 1
        and dtype is None
        and is_tensor(inputs[0])
        and api.returns is Returns.SAME
        and api.framework is not NUMPY
    ):
        return moved(api, inputs[0], nodes, node, frame)
    site, state = frame.site, frame.state
    result = Value(op, Dtype.UNKNOWN, node, site)
    result.inputs, result.nodes, result.roles, result.api = inputs, nodes, roles, api
    result.halves, result.asked = site.halves, dtype
    framework, traits = api.framework, NO_TRAITS
    for index, value in enumerate(inputs):
        if value.dtype is Dtype.NUMBER:
            if (
                value.const is not None
                and abs(value.const) >= HUGE
                and roles[index] is not Role.INDEX
            ):
                state.records.huge_operands.append((result, index))
                traits |= {Trait.HOLDS_HUGE}
        elif value.site is not None:
            value.used_by(result)
            if not api.framework and (not framework or framework is NUMPY):
                framework = value.framework or framework
            if not value.traits.isdisjoint(INHERITED):
                traits |= value.traits & (INHERITED if roles[index] in OPERAND_ROLES else _SYMBOLIC)
    result.framework = framework or frame.framework
    result.traits = traits
    if traits and op in _FORGET_EXTREME and Role.FILL not in roles:
        result.unmark(Trait.HOLDS_HUGE)
    may_autocast = (
        frame.autocast or frame.widens or state.under_autocast
    ) and result.framework == TORCH
    if not (may_autocast and autocasting.set_dtype(result, api, frame, dtype)):
        _set_dtype(result, api, frame, dtype)
    if state.half_default and dtype is None and result.origins == (result,):
        _follow_default(result, api)
    if may_autocast and state.under_autocast:
        autocasting.finish(result, api, frame, dtype)
    if op in _HAVE_CONSTANTS:
        _set_constant(result, api)
    if op in _OF_COMPLEX or dtype is dtypes.COMPLEX or Trait.COMPLEX in result.traits:
        _follow_complex(result, dtype)
    if result.traits and result.dtype is not Dtype.WIDE:
        result.unmark(Trait.UPCAST, Trait.ON_SOME_PATHS, Trait.OF_FLOAT32_PART)
    if result.dtype is Dtype.HALF and result.framework is NUMPY:
        _leave_numpy(result, dtype)
    if op in _MAY_BE_POWERS and len(inputs) == 2:
        result.op = _respelt(op, inputs[0], inputs[1])
    elif Trait.WEAK in result.traits and result.framework == TORCH and _adds_dimensions(api):
        result.unmark(Trait.WEAK)
    if frame.is_local:
        state.records.ops[result.op].append(result)
    return result


def _follow_default(result: Value, api: Api) -> None:
    """torch's default dtype is half precision, though perhaps not yet when the model is built."""
    is_given = api.returns is Returns.FLOAT32 or any(v.dtype is Dtype.NUMPY for v in result.inputs)
    if result.framework == TORCH and not is_given:
        result.dtype = Dtype.NOT_HALF if result.site.frame.constructing else Dtype.HALF
        result.origins, result.evidence = (), Evidence.ESTABLISHED


def _follow_complex(result: Value, asked: DtypeObject | None) -> None:
    op = result.op
    if op is Op.FFT or asked is dtypes.COMPLEX:
        result.mark(Trait.COMPLEX)
    elif result.has(Trait.COMPLEX) and (asked is not None or op in (Op.COMPLEX_PART, Op.ABS)):
        result.unmark(Trait.COMPLEX)
        result.mark(Trait.UPCAST)
        if asked is None:
            promotion.take_default(result)
    elif (
        op is Op.COMPLEX_PART
        and result.dtype is Dtype.HALF
        and result.evidence < Evidence.ESTABLISHED
    ):
        result.dtype = Dtype.NOT_HALF  # Its operand is complex, whatever was assumed.


def _leave_numpy(result: Value, asked: DtypeObject | None) -> None:
    """NumPy's own arithmetic is not followed, but `.astype(x.dtype)` makes a value like x."""
    if asked is not None and asked.of is not None and asked.of.framework == JAX:
        result.framework = JAX
    else:
        result.dtype = Dtype.NOT_HALF


def moved(
    api: Api, source: Value, nodes: Sequence[ast.expr], node: ast.expr, frame: ActiveFrame
) -> Value:
    """The quick way for the half of all operations that only rearrange one tensor."""
    site, framework = frame.site, api.framework or source.framework or frame.framework
    traits = NO_TRAITS
    if not source.traits.isdisjoint(_KEPT_BY_A_MOVE):
        is_reshape = framework == TORCH and _adds_dimensions(api)
        traits = source.traits & (_KEPT_BY_A_RESHAPE if is_reshape else _KEPT_BY_A_MOVE)
    dtype = Dtype.WIDE if source.dtype is Dtype.NUMPY and framework != NUMPY else source.dtype
    result = Value(Op.MOVE, dtype, node, site, traits, source.const)
    result.inputs, result.nodes, result.roles, result.api = (source,), nodes, UNARY, api
    result.origins, result.evidence, result.framework = source.origins, source.evidence, framework
    result.halves = source.halves if site.halves is BOTH else site.halves & source.halves
    if (
        frame.constructing
        and source.has(Trait.WEIGHT)
        and framework != TORCH
        and dtype is Dtype.HALF
    ):
        result.dtype = Dtype.NOT_HALF  # Keras weights are cast only during a call
    source.used_by(result)
    return result


def _respelt(op: Op, left: Value, right: Value) -> Op:
    if op is Op.MULTIPLY:
        return Op.SQUARE if left is right else op
    return _POWERS.get(right.const, op)


def _adds_dimensions(api: Api) -> bool:
    return api.op in (Op.MOVE, Op.CONCAT) and Quirk.KEEPS_RANK not in api.quirks


def _set_constant(result: Value, api: Api) -> None:
    op, inputs = api.op, result.inputs
    if op in _KEEP_CONSTANT:
        result.const = inputs[0].const if inputs else None
    elif op is Op.FILLED:
        placed = result.input(Role.FILL)
        result.const = placed.const if placed else api.constant
    elif op in _FOLD_CONSTANT and inputs and inputs[0].const is not None:
        result.const = scalars.folded(op, inputs)


def _set_dtype(result: Value, api: Api, frame: ActiveFrame, dtype: DtypeObject | None) -> None:
    kind = api.returns
    if dtype is not None:
        take_dtype(result, dtype)
    elif kind in (Returns.SAME, Returns.FLOAT, Returns.PAIR):
        promotion.mix(result, api, frame)
    elif kind in _FIXED:
        if api.op is Op.COMPARE:
            promotion.mix(result, api, frame)
        result.dtype, result.origins = _FIXED[kind], ()
        result.unmark(Trait.WEAK)
    elif kind is Returns.FIRST:
        if api.mixing is not Mixing.PROMOTES:
            promotion.mix(result, api, frame)
        _copy(result, result.input(Role.INPUT))
        if api.name.startswith("new_") and promotion.is_zero_dimensional(result):
            result.mark(Trait.WEAK)
    elif kind is Returns.DATA:
        _from_data(result)
    elif kind is Returns.WITH_WEIGHTS:
        _promote_with_weights(result, frame)
    elif kind is Returns.HALF:
        _through_weights(result, api, frame)
    else:
        promotion.take_default(result)
        if kind is Returns.FLOAT32:
            _note_upcast(result)
            if api.op is not Op.RESAMPLE:
                result.mark(Trait.ASKED_FOR)


def take_dtype(result: Value, dtype: DtypeObject) -> None:
    """Give a result the dtype that the code asked for."""
    result.dtype = Dtype.NOT_HALF if dtype is dtypes.FLOAT64 else dtype.kind
    result.unmark(Trait.ON_SOME_PATHS)
    if dtype.kind is Dtype.HALF:
        result.evidence = dtype.evidence
        if dtype.of is None or dtype.of.has(Trait.LOOKS_FLOATING):
            result.mark(Trait.LOOKS_FLOATING)
        result.halves &= dtype.halves
    elif result.dtype is Dtype.WIDE:
        if dtype.literal:
            promotion.take_default(result)
            result.mark(Trait.ASKED_FOR)
        elif dtype.of is not None:
            result.origins = dtype.of.origins
            result.inherit(dtype.of, Trait.ON_SOME_PATHS)
        elif dtype is dtypes.OF_FLOAT32_PART:
            result.mark(Trait.OF_FLOAT32_PART)
        _note_upcast(result)
    if result.framework == TORCH and promotion.is_zero_dimensional(result):
        result.mark(Trait.WEAK)


def _note_upcast(result: Value) -> None:
    source = result.input(Role.INPUT)
    if source is not None and result.op is not Op.FILLED:
        if source.dtype is Dtype.HALF:
            result.mark(Trait.UPCAST)
        if result.framework == TORCH:
            result.inherit(source, Trait.WEAK)


def _copy(result: Value, source: Value | None) -> None:
    if source is None or source.dtype in (Dtype.OBJECT, Dtype.NUMBER):
        return
    result.dtype, result.origins, result.evidence = source.dtype, source.origins, source.evidence
    result.halves &= source.halves
    if result.framework == JAX:
        result.inherit(source, Trait.WEAK)


def _from_data(result: Value) -> None:
    """Infer a dtype as `tf.constant`, `torch.full` and `arange` do."""
    data = [
        v
        for v, role in zip(result.inputs, result.roles, strict=True)
        if role in (Role.INPUT, Role.FILL, Role.NUMBER, Role.TENSORS)
    ]
    framework = result.framework
    if (
        len(data) == 1
        and data[0].dtype not in (Dtype.NUMBER, Dtype.NUMPY, Dtype.OBJECT)
        and result.op is not Op.RANGE
    ):
        _copy(result, data[0])
        if framework == TORCH and result.op is Op.FILLED and result.dtype is Dtype.HALF:
            promotion.take_default(result)
    elif framework == TF and (typed := next(filter(None, map(promotion.half_limit, data)), None)):
        result.dtype, result.evidence = Dtype.HALF, typed.evidence  # `dtype.min` is typed
    elif any(value.has(Trait.FLOAT) or value.dtype in (Dtype.NUMPY, Dtype.WIDE) for value in data):
        promotion.take_default(result)
        is_number = data[0].dtype is Dtype.NUMBER and Role.TENSORS not in result.roles
        if framework == JAX and result.op is not Op.RANGE and is_number:
            result.mark(Trait.WEAK)
    elif result.op is Op.RANGE or (data and all(value.has(Trait.INTEGER) for value in data)):
        result.dtype = Dtype.INT
    if framework == TORCH and result.op is Op.CONVERT and _is_one_number(result):
        result.mark(Trait.WEAK)


def _is_one_number(conversion: Value) -> bool:
    """A setting may as well be a list, unless its name says otherwise."""
    if conversion.roles != UNARY or conversion.inputs[0].dtype is not Dtype.NUMBER:
        return False
    name = heuristics.spelt_name(conversion.nodes[0])
    is_named_so = heuristics.NUMBER.fits(name, conversion.site.frame.names)
    return conversion.inputs[0].has(Trait.INTEGER) or (
        is_named_so and not name.endswith(("s", "shape", "std"))
    )


def _through_weights(result: Value, api: Api, frame: ActiveFrame) -> None:
    """Handle a cast to a half type, and a layer whose weights have one."""
    result.dtype, result.evidence = Dtype.HALF, Evidence.ESTABLISHED
    if api.op is Op.CAST:
        result.halves &= BFLOAT16 if api.name == "bfloat16" else FLOAT16
    elif api.mixing is Mixing.REFUSES and frame.autocast is not True:
        for index, value in enumerate(result.inputs):
            if value.dtype is Dtype.WIDE and result.roles[index] in OPERAND_ROLES:
                promotion.record(frame.state.records.clashes, result, index, None)


def _promote_with_weights(result: Value, frame: ActiveFrame) -> None:
    """Handle a layer whose half-precision weights are widened by a float32 input."""
    result.dtype, result.evidence = Dtype.HALF, Evidence.ESTABLISHED
    for index, value in enumerate(result.inputs):
        if result.roles[index] not in OPERAND_ROLES or value.has(Trait.WEAK):
            continue
        if value.dtype in (Dtype.WIDE, Dtype.NUMPY):
            result.dtype, result.origins = Dtype.WIDE, value.origins
            result.mark(Trait.UPCAST)
            promotion.record(frame.state.records.promotions, result, index, None)
            return
        if value.dtype is Dtype.NOT_HALF:
            result.dtype = Dtype.NOT_HALF


def cast(
    value: Value, node: ast.expr, frame: ActiveFrame, dtype: DtypeObject = dtypes.MODEL_DTYPE
) -> Value:
    """Return the cast that a framework inserts by itself."""
    return apply(_IMPLICIT_CAST, (value,), (node,), UNARY, node, frame, dtype)


_IMPLICIT_CAST = Api("", NO_FRAMEWORK, Op.CAST)
