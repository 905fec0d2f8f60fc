"""torch's autocast: where it is on, and what it makes of each operation, by CUDA's lists."""

import ast

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain import dtypes, objects, outlines
from dtype_lint.analysis.domain.frames import Region
from dtype_lint.analysis.domain.objects import NO_ARGUMENTS, Arguments
from dtype_lint.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Dtype,
    DtypeObject,
    Evidence,
    Operand,
    Trait,
    Value,
    options_of,
)
from dtype_lint.analysis.graph import Mismatch
from dtype_lint.analysis.interpreter import calls, expressions, training
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.api import Api, Autocast, Mixing, Returns
from dtype_lint.frameworks.autocast import on_cuda
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import OPERAND_ROLES, Role
from dtype_lint.frameworks.training import Act
from dtype_lint.model.halves import BFLOAT16, BOTH, FLOAT16, NEITHER

_SWITCHES = ("enabled", "dtype")
_NEVER_AUTOCAST = frozenset({"no_grad", "inference_mode", "name_scope", "open", "GradientTape"})
_FLOATS = (Dtype.HALF, Dtype.WIDE)
_EXACT = (Dtype.INT, Dtype.BOOL, Dtype.NUMBER, Dtype.OBJECT)


def switch_of(node: ast.expr, frame: ActiveFrame) -> bool | None:
    """Tell from its name whether a context manager or decorator turns autocast on, or off."""
    function = node.func if isinstance(node, ast.Call) else node
    name = getattr(function, "attr", None) or getattr(function, "id", "")
    if not heuristics.AUTOCAST.fits(name, frame.names):
        return None
    if isinstance(node, ast.Call):
        switches = [each.value for each in node.keywords if each.arg in ("enabled", "dtype")]
        if any(map(_turns_off, node.args + switches)):
            return False
    return not heuristics.SWITCH_OFF.fits(name, frame.names)


def enter(node: ast.expr, frame: ActiveFrame, *, is_decorator: bool = False) -> None:
    """Apply a context manager or decorator, if it is one of autocast's."""
    by_name = switch_of(node, frame)
    if by_name is False:
        frame.autocast, frame.region = False, None
        written = ast.unparse(node)
        frame.widens = "float32" in written and not ("False" in written or "cpu" in written)
        return
    if by_name is None and not _may_be_autocast(node, frame, is_decorator):
        return
    made = expressions.evaluate(node, frame)
    contexts = [e for e in options_of(made) if isinstance(e, objects.Autocast)]
    if contexts:
        region = next((each.region for each in contexts if each.region), None)
    elif by_name and not _is_own_and_plain(node, frame):
        region = _region(None, _written_arguments(node, frame), node, frame)
    else:
        return
    outer, frame.autocast, frame.widens = frame.region, region is not None, False
    frame.region = region and region._replace(loops=frame.state.open_loops)
    if region is not None:
        if outer is not None:  # The cache lasts until the outermost block ends.
            frame.region = outer._replace(possible=region.possible)
        training.note(Act.ENTER_AUTOCAST, node, frame, FALSE, NO_ARGUMENTS)


def _may_be_autocast(node: ast.expr, frame: ActiveFrame, is_decorator: bool) -> bool:
    """Decorators are many, and would each cost an import."""
    name = heuristics.callee_name(node) or heuristics.spelt_name(node)
    if not is_decorator:
        return name not in _NEVER_AUTOCAST
    statements = (each.statement for each in frame.module.bindings.get(name, ()))
    aliases = (each.alias for each in frame.module.bindings.get(name, ()) if each.alias)
    return any("autocast" in each.name for each in aliases) or any(
        isinstance(each, ast.Assign) and "autocast" in ast.unparse(each) for each in statements
    )


def _is_own_and_plain(node: ast.expr, frame: ActiveFrame) -> bool:
    """Tell whether it is a function of the project that only has the name."""
    callee = expressions.evaluate(getattr(node, "func", node), frame)
    if not isinstance(callee, objects.Function) or callee.module.is_long_helper(callee.definition):
        return False
    body = getattr(callee.definition, "body", [])
    spelt = (each for part in body for each in outlines.spellings(part))
    return callee.owner is None and not any("autocast" in each or "amp" in each for each in spelt)


def _written_arguments(node: ast.expr, frame: ActiveFrame) -> Arguments:
    return calls.arguments_of(node, frame) if isinstance(node, ast.Call) else NO_ARGUMENTS


def context(name: str, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    """Return what torch's `autocast` makes. A flag that is false by default may be set."""
    written = [*arguments.nodes, *(arguments.keywords.get(k, (NONE, node))[1] for k in _SWITCHES)]
    given = [each.value if isinstance(each, ast.Starred) else each for each in written]
    if any(map(_turns_off, given)):
        return objects.Autocast(None)
    made = objects.Autocast(_region(name, arguments, node, frame))
    if frame.state.finds_setups:
        training.note(Act.MAKE_AUTOCAST, node, frame, made, arguments)
    return made


def _turns_off(given: ast.expr) -> bool:
    return getattr(given, "value", True) is False or getattr(given, "attr", "") == "float32"


def note_yield(node: ast.expr, frame: ActiveFrame) -> None:
    """A generator that yields under a block of its own is such a block to its caller."""
    before = frame.caller
    if before is not None and (frame.autocast, frame.region) != (before.autocast, before.region):
        frame.returns.append(Operand(objects.Autocast(frame.region), node, frame.site))


def _region(name: str | None, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Region:
    """`name` is that of torch's function, or None for a wrapper's."""
    asked = arguments.get(1, "dtype")
    possible, named = BOTH, NEITHER
    if asked is not None and asked is not NONE:
        dtype = dtypes.as_dtype(asked) or dtypes.SOME
        possible, named = dtype.possible or BOTH, dtype.named
    elif name and not arguments.starred:
        device = getattr(arguments.get(0, "device_type"), "text", "")
        possible = named = BFLOAT16 if device == "cpu" or ".cpu." in name else FLOAT16
    is_cached = arguments.keyword("cache_enabled") in (None, TRUE)
    return Region(node, frame.site, possible, named, is_cached, bool(name), frame.state.open_loops)


def set_dtype(result: Value, api: Api, frame: ActiveFrame, asked: DtypeObject | None) -> bool:
    """Give a result the dtype that autocast decides on, and tell whether it does decide."""
    policy = on_cuda(api) if frame.autocast or frame.widens else Autocast.IGNORES
    policy = Autocast.WIDENS if frame.widens and policy is Autocast.NARROWS else policy
    has_weights = api.returns is Returns.HALF and api.op is not Op.CAST
    if not has_weights and (asked is not None or policy is Autocast.IGNORES):
        return False
    operands = _operands(result)
    if policy is Autocast.NARROWS and not all(each.dtype in _EXACT for each in operands):
        narrow(result, frame)
    elif policy is Autocast.WIDENS and (has_weights or any(v.dtype in _FLOATS for v in operands)):
        result.dtype = Dtype.WIDE
        result.mark(Trait.UPCAST)
    elif has_weights and asked is None and not frame.state.half_weights:
        follows_input = api.op is Op.BATCH_NORM and operands and operands[0].dtype is not Dtype.INT
        result.dtype = operands[0].dtype if follows_input else Dtype.WIDE
        result.evidence = operands[0].evidence if follows_input else result.evidence
    else:
        return False
    return True


def narrow(result: Value, frame: ActiveFrame) -> None:
    result.dtype, result.evidence = Dtype.HALF, Evidence.ESTABLISHED
    result.halves &= frame.region.possible if frame.region else BOTH
    result.mark(Trait.NARROWED)


def _operands(result: Value) -> list[Value]:
    return [v for v, role in zip(result.inputs, result.roles, strict=True) if role in OPERAND_ROLES]


def finish(result: Value, api: Api, frame: ActiveFrame, asked: DtypeObject | None) -> None:
    """Pass on what is surely half precision, and look for a mismatch."""
    if result.dtype is Dtype.HALF:
        if asked is not None:
            sources = [asked.of] if asked.of else []
        elif api.returns is Returns.FIRST:
            sources = [first] if (first := result.input(Role.INPUT)) else []
        else:
            sources = [each for each in _operands(result) if _decides(each)]
        if sources and all(each.has(Trait.NARROWED) for each in sources):
            result.mark(Trait.NARROWED)
    is_reconciled = (frame.autocast or frame.widens) and on_cuda(api) is not Autocast.IGNORES
    refuses = api.mixing is Mixing.REFUSES or api.op is Op.MATMUL
    if refuses and frame.autocast is not None and not is_reconciled and result.runs_in_half():
        _note_mismatch(result, api, frame)


def _decides(operand: Value) -> bool:
    return operand.dtype not in _EXACT and not operand.has(Trait.WEAK, Trait.GIVEN_MASK)


def _note_mismatch(op: Value, api: Api, frame: ActiveFrame) -> None:
    floats = [
        op.operand(index)
        for index, value in enumerate(op.inputs)
        if op.roles[index] in OPERAND_ROLES and value.dtype in _FLOATS and _decides(value)
    ]
    halves = [each for each in floats if each.value.dtype is Dtype.HALF]
    sure = [e for e in halves if frame.state.half_weights or e.value.has(Trait.NARROWED)]
    # Where autocast is turned off, whatever comes in from outside may be half precision.
    # And a buffer stays float32, while what a layer is given for it mostly comes from a product.
    is_open = frame.autocast is False or (op.op is Op.WRITE and op.inputs[0].has(Trait.WEIGHT))
    half = next(iter(sure or (halves if is_open else ())), None)
    if half is None:
        return
    others = [each for each in floats if each.value.dtype is Dtype.WIDE]
    if frame.state.half_weights:  # A float32 that the code makes is a clash, with its own rule.
        others = [each for each in others if not each.value.origins]
    others += [each for each in halves if sure and each not in sure]
    if others:
        frame.state.records.mismatches.append(Mismatch(op, half, others[0]))
    elif api.returns is Returns.HALF and op.dtype is Dtype.WIDE:
        frame.state.records.mismatches.append(Mismatch(op, half, None))
