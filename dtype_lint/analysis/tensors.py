"""Apply one operation of a framework's table: the result's dtype, facts and clashes."""

import ast
import re
from collections.abc import Sequence

from dtype_lint.analysis import dtypes, scalars
from dtype_lint.analysis.frames import Frame
from dtype_lint.analysis.joins import merge_origins
from dtype_lint.analysis.values import (
    BOOL,
    ESTABLISHED,
    EXPLICIT,
    EXTREME,
    FLOATING,
    FRACTIONAL,
    FROM_SCALARS,
    HALF,
    HUGE,
    INHERITED,
    INT,
    INTEGRAL,
    MAYBE,
    NUMPY,
    OBJECT,
    OPAQUE,
    SCALAR,
    SPECTRUM,
    STORED,
    SYMBOLIC,
    UNKNOWN,
    UPCAST,
    WEAK,
    WIDE,
    Clash,
    Dtype,
    Text,
    Value,
    is_tensor,
)
from dtype_lint.frameworks import api as table
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import JAX, KERAS, TF, TORCH, Api

_OPERANDS = "xyzsvlh"
_KEEP_CONSTANT = frozenset({ops.MOVE, ops.CAST, ops.CONVERT})
_FOLD_CONSTANT = frozenset({ops.NEGATE, ops.MULTIPLY, ops.DIVIDE})
_FORGET_EXTREME = frozenset(
    {ops.SOFTMAX, ops.EXP, ops.COMPARE, ops.DENSE, ops.ATTENTION, ops.NORM, ops.FILLED, ops.SIGMOID}
)
_REDUCTIONS = frozenset({ops.SUM, ops.MEAN, ops.REDUCE_MAX, ops.REDUCE_MIN, ops.LENGTH})
_POWERS: dict[float | None, str] = {2: ops.SQUARE, 0.5: ops.SQRT, -0.5: ops.RSQRT}
_KEEP_RANK = frozenset({"to", "clone", "detach", "cpu", "cuda", "contiguous", "squeeze"})
_FIXED = {table.INTEGER: INT, table.BOOLEAN: BOOL, table.OTHER: OPAQUE}


def apply(
    api: Api,
    inputs: Sequence[Value],
    nodes: Sequence[ast.expr],
    roles: str,
    node: ast.expr,
    frame: Frame,
    dtype: Dtype | None = None,
) -> Value:
    """Return the result of an operation, and record it in the frame's flow."""
    if (
        api.op == ops.MOVE
        and len(inputs) == 1
        and dtype is None
        and is_tensor(inputs[0])
        and api.result == table.SAME
        and api.framework != table.NUMPY
    ):
        return _moved(api, inputs[0], nodes, node, frame)
    site, flow = frame.site, frame.flow
    result = Value(api.op, UNKNOWN, node, site)
    result.inputs, result.nodes, result.roles, result.api = inputs, nodes, roles, api
    result.halves = site.halves
    framework, facts = api.framework, 0
    for index, value in enumerate(inputs):
        if value.dtype == SCALAR:
            if value.const is not None and abs(value.const) >= HUGE and roles[index] != "i":
                flow.extremes.append((result, index))
                facts |= EXTREME
        elif value.site is not None:
            value.used_by(result)
            if not api.framework and framework in ("", table.NUMPY):
                framework = value.framework or framework
            facts |= value.facts if roles[index] in _OPERANDS else value.facts & SYMBOLIC
    result.framework = framework or frame.framework
    result.facts = facts & INHERITED
    if api.op in _FORGET_EXTREME and "v" not in roles:
        result.facts &= ~EXTREME
    _set_dtype(result, api, frame, dtype)
    _set_constant(result, api)
    if api.op == ops.FFT or dtype is dtypes.COMPLEX:
        result.facts |= SPECTRUM
    elif result.facts & SPECTRUM and (dtype is not None or api.op in (ops.COMPLEX_PART, ops.ABS)):
        result.facts = result.facts & ~SPECTRUM | UPCAST
        if dtype is None:
            take_default(result)
    if result.dtype != WIDE:
        result.facts &= ~(UPCAST | MAYBE)
    if result.framework == table.NUMPY and result.dtype == HALF:
        result.dtype = OPAQUE
    if api.op in (ops.POWER, ops.MULTIPLY) and len(inputs) == 2:
        result.op = _respelt(api.op, inputs[0], inputs[1])
    elif result.facts & WEAK and result.framework == TORCH and _adds_dimensions(api):
        result.facts &= ~WEAK
    if frame.module is flow.module:
        flow.ops[result.op].append(result)
    return result


def _moved(
    api: Api, source: Value, nodes: Sequence[ast.expr], node: ast.expr, frame: Frame
) -> Value:
    """The quick way for the half of all operations that only rearrange one tensor."""
    site, framework = frame.site, api.framework or source.framework or frame.framework
    kept = INHERITED if framework == TORCH and _adds_dimensions(api) else INHERITED | WEAK
    dtype = WIDE if source.dtype == NUMPY and framework != table.NUMPY else source.dtype
    result = Value(ops.MOVE, dtype, node, site, source.facts & kept, source.const)
    result.inputs, result.nodes, result.roles, result.api = (source,), nodes, "x", api
    result.origins, result.evidence, result.framework = source.origins, source.evidence, framework
    result.halves = site.halves & source.halves
    if frame.constructing and source.facts & STORED and framework != TORCH and dtype == HALF:
        result.dtype = OPAQUE  # Keras weights are cast only during a call
    source.used_by(result)
    return result


def _respelt(op: str, left: Value, right: Value) -> str:
    if op == ops.MULTIPLY:
        return ops.SQUARE if left is right else op
    return _POWERS.get(right.const, op)


def _adds_dimensions(api: Api) -> bool:
    return api.op in (ops.MOVE, ops.CONCAT) and api.name not in _KEEP_RANK


def _set_constant(result: Value, api: Api) -> None:
    op, inputs = api.op, result.inputs
    if op in _KEEP_CONSTANT:
        result.const = inputs[0].const if inputs else None
    elif op == ops.FILLED:
        placed = result.input("v")
        result.const = placed.const if placed else api.constant
    elif op in _FOLD_CONSTANT and inputs and inputs[0].const is not None:
        result.const = scalars.folded(op, inputs)


def _set_dtype(result: Value, api: Api, frame: Frame, dtype: Dtype | None) -> None:
    kind = api.result
    if dtype is not None:
        take_dtype(result, dtype)
    elif kind in (table.SAME, table.FLOAT, table.PAIR):
        _mix(result, api, frame)
    elif kind in _FIXED:
        if api.op == ops.COMPARE:
            _mix(result, api, frame)
        result.dtype, result.origins = _FIXED[kind], ()
        result.facts &= ~WEAK
    elif kind == table.FIRST:
        if api.mixing != table.PROMOTES:
            _mix(result, api, frame)
        _copy(result, result.input("x"))
    elif kind == table.DATA:
        _from_data(result)
    elif kind == table.HALF_TYPE:
        _through_weights(result, api, frame)
    else:
        take_default(result)
        if kind == table.FLOAT32:
            _note_upcast(result)
            result.facts |= EXPLICIT if api.op != ops.RESAMPLE else 0


def take_dtype(result: Value, dtype: Dtype) -> None:
    """Give a result the dtype that the code asked for."""
    result.dtype = OPAQUE if dtype is dtypes.FLOAT64 else dtype.kind
    result.facts &= ~MAYBE
    if dtype.kind == HALF:
        result.evidence = dtype.evidence
        result.facts |= FLOATING if dtype.of is None else dtype.of.facts & FLOATING
        result.halves &= dtype.halves
    elif result.dtype == WIDE:
        if dtype.literal:
            take_default(result)
            result.facts |= EXPLICIT
        elif dtype.of is not None:
            result.origins = dtype.of.origins
            result.facts |= dtype.of.facts & MAYBE
        _note_upcast(result)
    if result.framework == TORCH and _is_zero_dimensional(result):
        result.facts |= WEAK


def _note_upcast(result: Value) -> None:
    source = result.input("x")
    if source is not None and result.op != ops.FILLED:
        result.facts |= UPCAST if source.dtype == HALF else 0
        result.facts |= source.facts & WEAK if result.framework == TORCH else 0


def _is_zero_dimensional(result: Value) -> bool:
    if result.op in (ops.CONVERT, ops.CAST):
        data = result.input("x")
        if data is not None and data.dtype == NUMPY:
            return is_numpy_number(data)
        return data is not None and result.roles.count("x") == 1 and _is_weak(data, TORCH)
    if result.op == ops.FILLED and isinstance(result.node, ast.Call) and result.node.args:
        shape = result.node.args[0]
        if result.api and result.api.name == "torch.scalar_tensor":
            return True
        return isinstance(shape, ast.Tuple | ast.List) and not shape.elts
    return False


def is_numpy_number(value: Value) -> bool:
    """Recognise `np.sqrt(size)`, as opposed to an array."""
    if value.dtype != NUMPY or value.op not in (ops.SQRT, ops.LOG, ops.POWER):
        return False
    return all(each.dtype == SCALAR for each in value.inputs)


def _is_weak(value: Value, framework: str) -> bool:
    if value.dtype == NUMPY:
        return framework != JAX
    return value.dtype == SCALAR or bool(value.facts & WEAK)


def take_default(result: Value) -> None:
    result.dtype = NUMPY if result.framework == table.NUMPY else WIDE
    result.origins = (result,)
    result.site.frame.flow.cyclic.append(result)
    result.facts &= ~MAYBE
    if result.framework == TORCH and _is_zero_dimensional(result):
        result.facts |= WEAK


def _copy(result: Value, source: Value | None) -> None:
    if source is None or source.dtype in (OBJECT, SCALAR):
        return
    result.dtype, result.origins, result.evidence = source.dtype, source.origins, source.evidence
    result.halves &= source.halves
    result.facts |= source.facts & WEAK if result.framework == JAX else 0


def _from_data(result: Value) -> None:
    """Infer a dtype as `tf.constant`, `torch.full` and `arange` do."""
    data = [v for v, role in zip(result.inputs, result.roles, strict=True) if role in "xvns"]
    framework = result.framework
    if len(data) == 1 and data[0].dtype not in (SCALAR, NUMPY, OBJECT) and result.op != ops.RANGE:
        _copy(result, data[0])
        if framework == TORCH and result.op == ops.FILLED and result.dtype == HALF:
            take_default(result)
    elif framework == TF and any(isinstance(v.data, Dtype) and v.data.kind != WIDE for v in data):
        result.dtype, result.evidence = HALF, data[0].data.evidence  # `dtype.min` is typed
    elif any(value.facts & FRACTIONAL or value.dtype in (NUMPY, WIDE) for value in data):
        take_default(result)
        if framework == JAX and result.op != ops.RANGE and "s" not in result.roles:
            result.facts |= WEAK if data[0].dtype == SCALAR else 0
    elif result.op == ops.RANGE or (data and all(value.facts & INTEGRAL for value in data)):
        result.dtype = INT


def _through_weights(result: Value, api: Api, frame: Frame) -> None:
    """Handle a cast to a half type, and a layer whose weights have one."""
    result.dtype, result.evidence = HALF, ESTABLISHED
    if api.op == ops.CAST:
        result.halves &= table.BFLOAT16 if api.name == "bfloat16" else table.FLOAT16
    elif api.mixing == table.REFUSES and frame.autocast is not True:
        for index, value in enumerate(result.inputs):
            if value.dtype == WIDE and result.roles[index] in _OPERANDS:
                _record(frame.flow.clashes, result, index, None)


def _record(events: list[Clash], op: Value, wide: int, half: int | None) -> None:
    if op.runs_in_half():
        events.append(Clash(op, op.operand(wide), None if half is None else op.operand(half)))


def _mix(result: Value, api: Api, frame: Frame) -> None:
    """Promote the operands' dtypes, or record that the op refuses to."""
    inputs, roles, framework = result.inputs, result.roles, result.framework
    half = wide = weak = -1
    seen = set()
    for index, value in enumerate(inputs):
        if roles[index] not in _OPERANDS:
            continue
        dtype = value.dtype
        if dtype == HALF:
            if half < 0 or value.evidence > inputs[half].evidence:
                half = index
        elif dtype in (WIDE, NUMPY, SCALAR) and _is_weak(value, framework):
            if weak < 0 or (dtype == WIDE and inputs[weak].dtype != WIDE):
                weak = index
        elif dtype in (WIDE, NUMPY):
            result.origins = merge_origins(result.origins, value.origins)
            if wide < 0 or not inputs[wide].origins:
                wide = index
        else:
            seen.add(dtype)
    if half >= 0:
        _mix_with_half(result, api, frame, half, wide, weak)
        if OPAQUE in seen and result.dtype == HALF and _mixing(result, api) == table.PROMOTES:
            result.dtype = OPAQUE
    elif wide >= 0:
        result.dtype = WIDE
        result.halves &= inputs[wide].halves
    elif OPAQUE in seen or UNKNOWN in seen or OBJECT in seen:
        result.dtype = OPAQUE if OPAQUE in seen else UNKNOWN
    else:
        _mix_without_floats(result, api, seen, inputs[weak] if weak >= 0 else None)
    if framework == TORCH and api.op in _REDUCTIONS and "a" not in roles:
        result.facts |= WEAK
    elif framework == JAX and api.op in (ops.SUM, ops.MEAN, ops.SOFTMAX, ops.LOG_SOFTMAX):
        result.facts &= ~WEAK


def _mixing(result: Value, api: Api) -> str:
    if not api.framework:  # an operator or an einops call
        if result.framework in (TF, KERAS) or (result.framework == TORCH and api.op == ops.MATMUL):
            return table.REFUSES
    elif api.name == "torch.einsum" and not _contracts(result.input("o")):
        return table.PROMOTES
    return api.mixing


def _contracts(equation: Value | None) -> bool:
    """Tell whether an einsum sums over an index that its operands share."""
    if not isinstance(equation, Text):
        return True
    operands, _, output = equation.text.partition("->")
    letters = re.findall("[a-zA-Z]", operands)
    return any(letters.count(letter) > 1 and letter not in output for letter in letters)


def _mix_with_half(result: Value, api: Api, frame: Frame, half: int, wide: int, weak: int) -> None:
    source = result.inputs[half]
    result.dtype, result.evidence = HALF, source.evidence
    result.halves &= source.halves
    if wide < 0 and weak < 0:
        result.facts |= source.facts & WEAK if len(result.inputs) == 1 else 0
        if frame.constructing and source.facts & STORED and result.framework != TORCH:
            result.dtype = OPAQUE  # Keras weights are cast only during a call
        return
    mixing = _mixing(result, api)
    if wide < 0:
        scalar = result.inputs[weak]
        leads = result.roles[weak] == "x" and scalar.facts & (FRACTIONAL | INTEGRAL)
        typed = isinstance(scalar.data, Dtype) and scalar.op == ops.LITERAL
        typed = (typed or _keeps_numpy_type(scalar)) and scalar.data.kind != WIDE
        if not typed and (
            (mixing == table.SCALAR_FIRST and leads and scalar.dtype == SCALAR)
            or (mixing == table.STRICT and (leads or scalar.facts & FRACTIONAL or scalar.origins))
        ):
            _record(frame.flow.clashes, result, weak, half)
        return
    stored_in_keras3 = source.facts & STORED and frame.instance and frame.instance.cls.keras == 3
    if mixing == table.WIDE_INPUT and result.roles[wide] != "x":
        result.origins = ()
    elif mixing == table.PROMOTES or stored_in_keras3 or frame.autocast is True:
        if source.facts & WEAK == 0:
            _record(frame.flow.promotions, result, wide, half)
        result.dtype = WIDE
        result.facts |= UPCAST
        result.halves = result.site.halves & result.inputs[wide].halves
    else:
        _record(frame.flow.clashes, result, wide, half)
        result.origins = ()


def _keeps_numpy_type(scalar: Value) -> bool:
    """`x.dtype.min / 2` is still a NumPy scalar of that dtype; `float(...)` of it is not."""
    if not isinstance(scalar.data, Dtype):
        return False
    if scalar.op in ops.ARITHMETIC:
        return any(_keeps_numpy_type(value) for value in scalar.inputs)
    return scalar.op in (ops.LITERAL, ops.JOIN)


def _mix_without_floats(result: Value, api: Api, seen: set[str], weak: Value | None) -> None:
    """Handle integers, booleans and weak scalars among themselves."""
    framework = result.framework
    if weak is not None and weak.dtype != SCALAR:
        result.dtype, result.origins = weak.dtype, weak.origins
        if weak.dtype == WIDE and (framework == JAX or not seen):
            result.facts |= WEAK
        elif weak.dtype == NUMPY and framework != table.NUMPY:
            take_default(result)
        return
    numbers = [v for v, r in zip(result.inputs, result.roles, strict=True) if r in _OPERANDS]
    fractional = any(value.facts & FRACTIONAL for value in numbers)
    if not fractional and api.result != table.FLOAT:
        if seen or (numbers and all(value.facts & INTEGRAL for value in numbers)):
            all_bool = seen == {BOOL} and weak is None and api.op not in (ops.SUM, ops.CUMSUM)
            result.dtype = BOOL if all_bool else INT
    elif not (seen and framework in (TF, KERAS, "")):  # there, an "integer" may be a Python size
        take_default(result)
        result.facts |= FROM_SCALARS if api.op == ops.SELECT and not seen else 0
        if framework == JAX and (fractional or not seen):
            result.facts |= WEAK


def cast(value: Value, node: ast.expr, frame: Frame, dtype: Dtype = dtypes.COMPUTE) -> Value:
    """Return the cast that a framework inserts by itself."""
    return apply(_IMPLICIT_CAST, (value,), (node,), "x", node, frame, dtype)


_IMPLICIT_CAST = Api("", "", ops.CAST)
