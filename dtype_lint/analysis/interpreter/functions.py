"""Call the project's own functions. A body runs once for each kind of arguments."""

import ast
from copy import copy
from typing import Any

from dtype_lint.analysis import heuristics, paths
from dtype_lint.analysis.domain import dtypes, lattice, outlines
from dtype_lint.analysis.domain.modules import CONSTRUCTORS
from dtype_lint.analysis.domain.objects import Arguments, Function, Instance
from dtype_lint.analysis.domain.values import (
    HUGE,
    NO_TRAITS,
    NONE,
    SETTING,
    SOME_OBJECT,
    UNKNOWN,
    UNREACHED,
    Dtype,
    DtypeObject,
    Evidence,
    Items,
    Object,
    Operand,
    Text,
    Trait,
    Value,
    is_tensor,
)
from dtype_lint.analysis.heuristics import Named
from dtype_lint.analysis.interpreter import (
    autocasting,
    classes,
    containers,
    expressions,
    names,
    parameters,
    parts,
    roots,
    special_calls,
    statements,
    training,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame, State
from dtype_lint.frameworks import CELL_BASES, ENTRY_POINTS, PLAIN_BASES
from dtype_lint.frameworks.arrays import JAX, NO_FRAMEWORK, TF, TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.halves import BOTH, NEITHER

DEEPEST_CALL = 30
_DEEPEST_IMPORTED_CALL = 5
_MOST_CONTEXTS = 24
_SHORT_FUNCTION = 10  # statements
_KEYED_TRAITS = frozenset({
    Trait.WEAK, Trait.UPCAST, Trait.ON_SOME_PATHS, Trait.HOLDS_HUGE, Trait.GIVEN_MASK,
    Trait.SYMBOLIC, Trait.NARROWED, Trait.SCALED, Trait.OF_FLOAT32_PART,
})  # fmt: skip
_ONLY_A_MASK = frozenset({Trait.GIVEN_MASK})
# A layer would assume as much of its input, so passing it makes no new kind of call.
_PLAIN_INPUT = (Dtype.HALF, Evidence.EXPECTED, NO_TRAITS, None, None)

_NOT_GIVEN = NONE, None

Given = dict[str, tuple[Value, ast.expr]]


def call(function: Function, arguments: Arguments, node: ast.expr, caller: ActiveFrame) -> Value:
    state, definition = caller.state, function.definition
    imported_depth = caller.foreign_depth + 1 if function.module is not state.module else 0
    if (
        definition in state.active
        or len(state.active) >= DEEPEST_CALL
        or imported_depth > _DEEPEST_IMPORTED_CALL
    ):
        return UNKNOWN
    given = match(function, arguments)
    if imported_depth and not _accepts(function, arguments, given):
        return UNKNOWN  # Python would raise, so something else must be called here
    for name, (value, source) in given.items():
        if Trait.ON_SOME_PATHS in value.traits and _is_widened_on_another_path(value, caller):
            given[name] = UNKNOWN, source
    key = _context(function, given, node, caller)
    frame = state.calls.get(key)
    if frame is not None:
        _link(frame, given, caller)
        training.repeat(frame)
    elif state.contexts[definition] >= 4 * _MOST_CONTEXTS:
        return UNKNOWN
    else:
        frame = state.calls[key] = _enter(function, state, caller)
        frame.foreign_depth = imported_depth
        trace = state.records.traces[-1]
        start = len(trace)
        _run(frame, function, given, arguments.starred)
        frame.events = trace[start:]
    return _returned(frame.result or UNKNOWN, node, caller, frame)


def _is_widened_on_another_path(value: Value, caller: ActiveFrame) -> bool:
    """Tell whether each upcast is under a test that is false where this call is made."""
    if not value.origins or any(each.site.frame is not caller for each in value.origins):
        return False
    here = paths.conditions(caller.site)
    return all(
        any(here.get(test, taken) != taken for test, taken in paths.conditions(each.site).items())
        for each in value.origins
    )


def run_root(function: Function, state: State) -> ActiveFrame:
    """Run a function that nothing in this file calls, on assumed arguments."""
    frame = _enter(function, state, None)
    _run(frame, function, {}, starred=True)
    if function.owner and any(base.startswith(CELL_BASES) for base in function.owner.bases):
        special_calls.check_carry(frame)
    result = frame.result or UNKNOWN
    for output in filter(is_tensor, result.items if isinstance(result, Items) else [result]):
        output.is_output = True
        state.records.outputs.append(output)
    return frame


def positional(function: Function) -> list[ast.arg]:
    """Return the positional parameters, without the one that takes the receiver."""
    spec = function.definition.args
    listed = spec.posonlyargs + spec.args if spec.posonlyargs else spec.args
    return listed[1:] if function.receiver is not None else listed


def match(function: Function, arguments: Arguments) -> Given:
    given = arguments.keywords.copy()
    if not arguments.values:
        return given
    listed = positional(function)
    for parameter, value, node in zip(listed, arguments.values, arguments.nodes):  # noqa: B905
        given[parameter.arg] = value, node
    if len(arguments.values) > len(listed) and (extra := function.definition.args.vararg):
        given[extra.arg] = Items(arguments.values[len(listed) :]), arguments.nodes[len(listed)]
    return given


def _accepts(function: Function, arguments: Arguments, given: Given) -> bool:
    """Tell whether no parameter is passed twice, and none that is required is missing."""
    if getattr(function.definition, "decorator_list", None):
        return True
    listed = [parameter.arg for parameter in positional(function)]
    if not arguments.keywords.keys().isdisjoint(listed[: len(arguments.values)]):
        return False
    required = listed[: max(len(listed) - len(function.definition.args.defaults), 0)]
    return arguments.starred or all(name in given for name in required)


def kind_of(value: Value, depth: int = 0) -> Any:
    """Return what matters about an argument. Two calls that agree on it share one run."""
    if value.dtype is Dtype.OBJECT:
        if type(value) is Object or type(value) is Text:
            return None
        if type(value) is Items:
            return tuple([kind_of(item, 1) for item in value.items[:4]]) if depth == 0 else None
        if type(value) is DtypeObject:
            return value.kind, value.literal, value.halves, value.named
        return (value.definition, value.receiver) if type(value) is Function else value
    if value.dtype is Dtype.NUMBER:
        small_integer = Trait.INTEGER in value.traits and abs(value.const or 0) < HUGE
        if value.alternatives:
            return value.const, *(each.const for each in value.alternatives)
        return None if small_integer else value.const
    traits = NO_TRAITS if _KEYED_TRAITS.isdisjoint(value.traits) else value.traits & _KEYED_TRAITS
    if value.dtype is Dtype.UNKNOWN and traits <= _ONLY_A_MASK:
        return None
    origin = value.origins[0].node if value.origins else None
    return value.dtype, value.evidence, traits, origin, value.const


def _context(function: Function, given: Given, node: ast.expr, caller: ActiveFrame) -> Any:
    definition = function.definition
    kinds = []
    is_entry = getattr(definition, "name", "") in ENTRY_POINTS
    for name, (value, _) in given.items():
        if (
            value is SOME_OBJECT
            or value is UNKNOWN
            or value is SETTING
            or (kind := kind_of(value)) is None
            or kind == ()
        ):
            continue
        is_plain = is_entry and kind == _PLAIN_INPUT
        if not (is_plain and heuristics.named_as(name, caller.names) in heuristics.FLOATING):
            kinds.append((name, kind))
    # A short helper is run for each place that calls it, so that its callers' flows stay apart.
    apart = is_short(function) and definition not in caller.state.tensorless
    place = node if apart and caller.state.contexts[definition] < _MOST_CONTEXTS else None
    switch = caller.halves, caller.autocast, caller.widens, caller.region, caller.constructing
    return definition, function.receiver, function.outer, frozenset(kinds), place, switch


def is_short(function: Function) -> bool:
    return function.module.size_of(function.definition) <= _SHORT_FUNCTION


def _link(frame: ActiveFrame, given: Given, caller: ActiveFrame) -> None:
    """Connect another caller's arguments to a run that has already been made."""
    for parameter in frame.parameters:
        name = getattr(parameter.node, "arg", "")
        if name in given and is_tensor(value := given[name][0]):
            parameter.inputs = [*parameter.inputs[:8], value]
            parameter.passed = [*parameter.passed[:8], Operand(value, given[name][1], caller.site)]
            value.used_by(parameter)


def _enter(function: Function, state: State, caller: ActiveFrame | None) -> ActiveFrame:
    definition, receiver = function.definition, function.receiver
    frame = ActiveFrame(state, function.module, definition)
    frame.outer, frame.owner = function.outer, function.owner
    context = caller or function.outer
    name = getattr(definition, "name", "")
    if context is not None:
        frame.framework = frame.framework or context.framework
        frame.evidence, frame.constructing = (
            min(context.evidence, Evidence.ASSUMED),
            context.constructing,
        )
        frame.halves, frame.autocast, frame.doubt = context.halves, context.autocast, context.doubt
        frame.region, frame.widens = context.region, context.widens
    elif state.float32_file_name:
        _doubt(frame, heuristics.FLOAT32_CODE.reason(state.float32_file_name))
    if caller is not None:
        frame.caller = caller.site
    elif function.outer is not None:
        frame.constructing, frame.halves = False, BOTH
    if function.outer is not None:
        frame.instance = function.outer.instance
    if type(receiver) is Instance:
        frame.instance = receiver
        receiver.has_run |= name in ENTRY_POINTS
        frame.framework = receiver.cls.framework or frame.framework
        frame.constructing = name in CONSTRUCTORS or (frame.constructing and caller is not None)
        if name in ENTRY_POINTS and receiver.cls.framework:
            frame.evidence, frame.constructing = Evidence.EXPECTED, False
    owner = function.owner
    if heuristics.is_float32_code(name, state.names):
        _doubt(frame, heuristics.FLOAT32_CODE.reason(name))
    elif owner and heuristics.is_float32_code(
        owner.definition.name, state.names, bool(owner.framework)
    ):
        _doubt(frame, heuristics.FLOAT32_CODE.reason(owner.definition.name))
    may_read_data = caller is None and TF in function.module.frameworks
    if (
        may_read_data
        and frame.evidence is Evidence.ASSUMED
        and function.module.outline(definition).reads_data
    ):
        _doubt(frame, "a function that uses `tf.data`, `tf.io` or `tf.image` runs in float32")
    if owner and not owner.framework and any(each.startswith(PLAIN_BASES) for each in owner.bases):
        _doubt(frame, "no policy casts the arguments of a `tf.Module`")
    may_autocast = state.under_autocast and frame.framework in (TORCH, NO_FRAMEWORK)
    if may_autocast and frame.region is None and frame.autocast is not False:
        frame.autocast = _is_autocast_assumed(frame, caller) or None
    for decorator in getattr(definition, "decorator_list", ()):
        autocasting.enter(decorator, frame, is_decorator=True)
        for keyword in getattr(decorator, "keywords", ()):
            if keyword.arg in ("input_signature", "cast_inputs"):
                _doubt(frame, f"`{keyword.arg}` decides the dtypes of the arguments")
    frame.begin(definition)
    return frame


def _is_autocast_assumed(frame: ActiveFrame, caller: ActiveFrame | None) -> bool:
    """Layers and their helpers run under autocast. Code that trains says where it is on."""
    if frame.constructing or frame.evidence is Evidence.EXPECTED or caller is not None:
        return not frame.constructing and (
            frame.evidence is Evidence.EXPECTED or bool(frame.autocast)
        )
    blocks = (each for each in outlines.walk(frame.node) if isinstance(each, ast.withitem))
    is_switched = any(autocasting.switch_of(each.context_expr, frame) for each in blocks)
    return not (is_switched or "backward" in frame.module.outline(frame.node).calls)


def _doubt(frame: ActiveFrame, reason: str) -> None:
    frame.evidence, frame.doubt = Evidence.DOUBTFUL, reason


def _run(frame: ActiveFrame, function: Function, given: Given, starred: bool) -> None:
    state, definition = frame.state, function.definition
    state.contexts[definition] += 1
    state.active.add(definition)
    _bind_parameters(frame, function, given, starred)
    if isinstance(definition, ast.Lambda):
        frame.begin(definition)
        value = expressions.evaluate(definition.body, frame)
        frame.returns.append(Operand(value, definition.body, frame.site))
    else:
        statements.execute(definition.body, frame)
    result, halves = UNREACHED, NEITHER
    for value, _, site in frame.returns:
        if site.halves:
            result = lattice.join(result, value, frame.site, halves, site.halves)
        halves = site.halves if site.halves is BOTH else halves | site.halves
    frame.result = NONE if result is UNREACHED else result
    if not _holds_tensors(frame.result):
        state.tensorless.add(definition)
    if frame.instance is not None and frame.sets_attributes:
        for name, value in frame.scope.items():
            if name.startswith("self.") and value is not NONE and _is_merged(value):
                frame.instance.attributes[name[5:]] = value
    state.active.discard(definition)
    if frame.closures and frame.is_local:
        roots.defer(frame)


def _holds_tensors(value: Value) -> bool:
    if isinstance(value, Items):
        return any(is_tensor(item) or isinstance(item, Items) for item in containers.members(value))
    return is_tensor(value)


def _is_merged(value: Value) -> bool:
    """Tell whether a branch may have produced this, unseen by the assignments themselves."""
    return value.op is Op.JOIN or value.dtype in (Dtype.OBJECT, Dtype.NUMBER) or value.origins != ()


def _bind_parameters(frame: ActiveFrame, function: Function, given: Given, starred: bool) -> None:
    spec, scope = function.definition.args, {}
    listed = spec.posonlyargs + spec.args
    defaults = [None] * (len(listed) - len(spec.defaults)) + spec.defaults + spec.kw_defaults
    for index, (parameter, default) in enumerate(
        zip(listed + spec.kwonlyargs, defaults)  # noqa: B905
    ):
        if index == 0 and function.receiver is not None and listed:
            scope[parameter.arg] = function.receiver
        else:
            scope[parameter.arg] = _argument(frame, parameter, default, given, starred)
    if spec.vararg:
        scope[spec.vararg.arg] = given.get(spec.vararg.arg, (UNKNOWN,))[0]
    if spec.kwarg:
        more = {k: v for k, (v, _) in given.items() if k not in scope and _holds_tensors(v)}
        scope[spec.kwarg.arg] = Items([*more.values()], UNKNOWN, [*more]) if more else UNKNOWN
    frame.scope = scope


def _argument(
    frame: ActiveFrame, parameter: ast.arg, default: ast.expr | None, given: Given, starred: bool
) -> Value:
    optional = type(default) is ast.Constant and default.value is None
    passed, node = given.get(parameter.arg, _NOT_GIVEN)
    if node is None and default is not None and not optional:
        passed = names.evaluate_in(frame.state, frame.module, default, frame.outer)
        if (
            isinstance(passed, Text)
            and heuristics.named_as(parameter.arg, frame.names) is Named.DTYPE
        ):
            passed = dtypes.as_dtype(passed) or passed
        if starred and passed.const is not None and passed.has(Trait.FLOAT):
            passed = copy(passed)
            passed.mark(Trait.AS_DEFAULT)
        is_storage = frame.framework == JAX and heuristics.STORAGE_DTYPE.fits(
            parameter.arg, frame.names
        )
        if is_storage or not (starred and isinstance(passed, DtypeObject)):
            return passed
        if passed.kind is not Dtype.WIDE or (frame.constructing and frame.framework != JAX):
            usual = DtypeObject(Dtype.NOT_HALF if passed.kind is Dtype.WIDE else passed.kind)
            usual.named = passed.named
            return usual
        passed = NONE  # a float32 default is how a dtype is left to the caller
    if passed is NONE or passed is UNKNOWN:
        value = _assumed(frame, parameter)
    elif not is_tensor(passed):
        return passed
    else:
        value = passed.alias(Op.PARAMETER, parameter, frame.site)
        if passed.dtype is Dtype.UNKNOWN and not passed.has(Trait.GIVEN_MASK, Trait.HOLDS_HUGE):
            guess = _assumed(frame, parameter)
            if guess.has(Trait.LOOKS_FLOATING) and guess.dtype is Dtype.HALF:
                value.dtype, value.evidence, value.guess = Dtype.HALF, guess.evidence, guess.guess
            value.inherit(guess, Trait.LOOKS_FLOATING)
            value.inherit(guess, Trait.GIVEN_MASK)
        elif (
            passed.dtype is Dtype.HALF
            and heuristics.named_as(parameter.arg, frame.names) is Named.ACTIVATION
        ):
            value.mark(Trait.LOOKS_FLOATING)
    if value.op is Op.PARAMETER:
        value.passed = (
            [Operand(passed, node, frame.caller)] if value.inputs and node and frame.caller else []
        )
        if optional:
            value.mark(Trait.MAY_BE_NONE)
        frame.parameters.append(value)
    return value


def _assumed(frame: ActiveFrame, parameter: ast.arg) -> Value:
    if frame.constructing and (sublayer := classes.annotated_layer(parameter, frame)):
        return sublayer
    value = parameters.assume(parameter, frame)
    if value.dtype is Dtype.HALF and frame.instance is not None and frame.instance.pinned:
        value.dtype = Dtype.WIDE
    elif value.dtype is Dtype.HALF and parts.runs_in_float32(frame):
        value.dtype = Dtype.NOT_HALF
    return value


def _returned(
    value: Value, node: ast.expr, caller: ActiveFrame, callee: ActiveFrame, depth: int = 0
) -> Value:
    if is_tensor(value):
        result = value.alias(Op.RESULT, node, caller.site)
        result.callee = callee
        return result
    if isinstance(value, Items) and value.items and depth == 0:
        items = [_returned(item, node, caller, callee, 1) for item in value.items]
        return Items(items, value.rest, value.names)
    return value
