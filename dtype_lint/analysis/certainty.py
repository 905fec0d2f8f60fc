"""What surely holds of a value in every run that works. A finding may guess, but no safe fix."""

import ast
import re
from collections.abc import Callable, Hashable, Iterator

from dtype_lint.analysis import heuristics, paths, queries
from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.frames import Site
from dtype_lint.analysis.domain.outlines import walk
from dtype_lint.analysis.domain.values import Dtype, DtypeObject, Evidence, Trait, Value, is_tensor
from dtype_lint.frameworks.api import Api, Autocast, Quirk, Returns
from dtype_lint.frameworks.arrays import JAX, TORCH
from dtype_lint.frameworks.autocast import on_cuda
from dtype_lint.frameworks.ops import ALIASES, ARITHMETIC, Op
from dtype_lint.frameworks.roles import TENSOR_ROLES, Role

# What a dtype follows from, each with whether only its real part counts.
Roots = frozenset[tuple[Hashable, bool]]

PRODUCT, WEIGHTS, WIDENED = "product", "weights", "widened by autocast"

_NEAR = 40
_OF_ARRAYS = ("shape", "dtype", "ndim")
# NumPy's arrays, modules or batches have these too.
_COMMON_METHODS = frozenset({
    "sum", "mean", "max", "min", "std", "var", "reshape", "transpose", "squeeze", "flatten", "clip",
    "cumsum", "prod", "dot", "round", "repeat", "astype", "view", "argmax", "argsort", "swapaxes",
    "ravel", "all", "any", "to", "float", "half", "cuda", "cpu", "type", "split", "numpy", "add",
    "sub", "new", "sort", "select", "norm", "log", "exp", "diagonal",
})  # fmt: skip
_NEED_AXES = frozenset({
    Op.MATMUL, Op.DENSE, Op.NORM, Op.BATCH_NORM, Op.ATTENTION, Op.SOFTMAX, Op.LOG_SOFTMAX, Op.MOVE,
    Op.SUM, Op.MEAN, Op.CUMSUM, Op.VARIANCE, Op.LENGTH, Op.NORMALIZE, Op.LINALG, Op.FFT, Op.CONCAT,
    Op.REDUCE_MAX, Op.REDUCE_MIN, Op.RESAMPLE, Op.OUTER, Op.RANK,
})  # fmt: skip
_REDUCTIONS = (Op.SUM, Op.MEAN, Op.VARIANCE, Op.LENGTH, Op.REDUCE_MAX, Op.REDUCE_MIN)
_TAKE_NUMBERS = ARITHMETIC | {Op.SELECT, Op.POWER, Op.CONVERT, Op.RANGE, Op.RANDOM, Op.KERNEL}
_REFUSE_INTEGERS = frozenset({
    Op.NORM, Op.BATCH_NORM, Op.ATTENTION, Op.SOFTMAX, Op.VARIANCE, Op.LENGTH, Op.NORMALIZE,
    Op.LINALG,
})  # fmt: skip
_FLOAT_FUNCTIONS = frozenset({Op.EXP, Op.LOG, Op.SQRT, Op.RSQRT, Op.TRIG, Op.SIGMOID, Op.BOUNDED})
_GIVE_FLOATS = _REFUSE_INTEGERS | _FLOAT_FUNCTIONS | {Op.DENSE, Op.EMBED, Op.LOG_SOFTMAX}
_DROP_IMAGINARY = frozenset({Op.ABS, Op.LENGTH, Op.VARIANCE, Op.COMPLEX_PART})
_KEEP_DTYPE = (Returns.SAME, Returns.FLOAT, Returns.FIRST, Returns.PAIR)


def is_array(value: Value, at: Site) -> bool:
    """Tell whether it has a `dtype` here. Outside torch it may be one of NumPy's arrays."""
    if value.has(Trait.MAY_BE_NONE, Trait.MAY_BE_UNBOUND):
        return any(_demands_array(user, value) for user in _sure_users(value, at, earlier=True))
    return _holds(value, lambda each: _is_made_array(each, at), _array_sources)


def is_native(value: Value) -> bool:
    """Tell whether it is the framework's own tensor."""
    return _holds(value, _is_made_native, _array_sources)


def is_floating(value: Value, at: Site) -> bool:
    """Tell whether it is of a floating or a complex type."""
    return _holds(value, lambda each: _is_made_floating(each, at), _floating_sources)


def _holds(
    value: Value,
    is_shown: Callable[[Value], bool],
    sources: Callable[[Value], tuple[list[Value], bool]],
    known: dict[Value, bool] | None = None,
) -> bool:
    """`sources` gives the values that it follows from, and whether all of them must have it."""
    known = {} if known is None else known
    if value not in known:
        known[value] = False
        if is_tensor(value) and len(known) < _NEAR:
            earlier, needs_all = sources(value)
            found = (_holds(each, is_shown, sources, known) for each in earlier)
            follows = all if needs_all and earlier else any
            known[value] = is_shown(value) or follows(found)
    return known[value]


def _array_sources(value: Value) -> tuple[list[Value], bool]:
    if value.op in ALIASES:
        return list(value.inputs), True
    if value.api is None or value.api.several:
        return [], False
    return queries.operands(value)[: 1 if value.api.framework else None], False


def _is_made_native(value: Value) -> bool:
    api = value.api
    if value.op is Op.PARAMETER:
        # TensorFlow converts in silence, so a caller may well pass an array for a `tf.Tensor`.
        is_true = _is_annotated(value, "Tensor") and not value.framework.has_policy
        return is_true or is_keras_input(value)
    if api is None:
        return value.op is Op.WEIGHT and getattr(value.node, "attr", "") != "bias"
    if api.name == "[]" and (source := value.inputs[0].api) and source.several:
        return True
    is_function = "." in api.name and not api.name.startswith("numpy.")
    return not api.several and (is_function or value.has(Trait.WEIGHT) or _is_own_method(value))


def _is_made_array(value: Value, at: Site) -> bool:
    if _is_made_native(value) or _is_annotated(value, "Tensor", "Array", "ndarray"):
        return True
    if value.op is Op.CAST and value.api and value.api.name == "astype":
        return True
    is_named_so = heuristics.NEVER_A_NUMBER.fits_parameter(value)
    if value.op is Op.PARAMETER and (is_named_so or _is_measured(value, at)):
        return True
    if value.framework != TORCH and value.api is not None and value.api.name != "[]":
        tensors = [each for each in queries.operands(value) if is_tensor(each)]
        if len(tensors) == 1 and value.op in _NEED_AXES and not value.api.several:
            return True
    return any(_demands_array(user, value) for user in _sure_users(value, at))


def _is_measured(parameter: Value, at: Site) -> bool:
    """Tell whether every run reads a parameter's shape or dtype, before its name is reused."""
    name, frame = getattr(parameter.node, "arg", None), parameter.site.frame
    body = getattr(frame.node, "body", None)
    for statement in body if isinstance(body, list) else ():
        nodes = walk(statement)
        if not hasattr(statement, "body") or (statement is at.statement and frame is at.frame):
            reads = [e for e in nodes if isinstance(e, ast.Attribute) and e.attr in _OF_ARRAYS]
            if parameter.framework == TORCH:  # It takes no dtype of NumPy's.
                given = [e.value for e in nodes if isinstance(e, ast.keyword) and e.arg == "dtype"]
                is_own = not re.search(r"\b(np|numpy)\.", ast.unparse(statement) if given else "")
                reads = [each for each in reads if each in given and is_own]
            own = (each for each in reads if getattr(each.value, "id", "") == name)
            if any(not paths.is_optional(each, statement) for each in own):
                return True
        for node in nodes:
            is_stored = isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
            if isinstance(node, ast.Return) or (is_stored and getattr(node, "id", "") == name):
                return False
    return False


def _is_annotated(value: Value, *types: str) -> bool:
    annotation = getattr(value.node, "annotation", None) if value.op is Op.PARAMETER else None
    if isinstance(annotation, ast.Subscript) and heuristics.spelt_name(annotation.value) == "Float":
        return True
    return annotation is not None and heuristics.spelt_name(annotation).endswith(types)


def is_keras_input(value: Value) -> bool:
    """`__call__` makes a tensor of it, unless it is a container of them."""
    if value.op is not Op.PARAMETER:
        return False
    frame = value.site.frame
    is_first = frame.evidence is Evidence.EXPECTED and frame.parameters[:1] == [value]
    is_layer = frame.instance is not None and frame.instance.cls.declared
    is_computed_with = any(
        each.api and each.api.name != "[]" and _is_operand(each, value)
        for each in value.users or ()
    )
    return is_first and is_layer and frame.framework.has_policy and is_computed_with


def _is_own_method(call: Value) -> bool:
    """Tell whether only one of torch's tensors has this method."""
    api = call.api
    if api is None or api.framework != TORCH or "." in api.name or not api.name[:1].isalpha():
        return False
    has_own_keyword = any(k.arg in ("dim", "keepdim") for k in getattr(call.node, "keywords", ()))
    is_common = api.name in _COMMON_METHODS or api.op in (Op.LINALG, Op.FFT, Op.KERNEL)
    return has_own_keyword or not is_common


def _is_operand(user: Value, value: Value) -> bool:
    """A lone member of a sequence may stand for the whole sequence."""
    return any(
        each is value and role in TENSOR_ROLES
        and not isinstance(node, ast.Starred)
        and (role is not Role.TENSORS or user.roles.count(role) > 1)
        for each, role, node in zip(user.inputs, user.roles, user.nodes, strict=False)
    )  # fmt: skip


def _demands_array(user: Value, value: Value) -> bool:
    api = user.api
    if api is None or Quirk.TAKES_ANYTHING in api.quirks or not _is_operand(user, value):
        return False
    if api.name == "[]":
        return isinstance(getattr(user.node, "slice", None), ast.Tuple)
    is_method = api.name[:1].isalpha() and "." not in api.name
    if user.framework != TORCH:
        is_receiver = is_method and user.inputs[0] is value
        return is_receiver or (_needs_axes(user) and user.layer is None) or user.op is Op.DENSE
    if is_method and user.inputs[0] is value:
        # What NumPy or a module would return there, no later operation of torch's would take.
        is_passed_on = user.op is not Op.LINALG and user.op is not Op.FFT
        later = (_demands_array(each, user) for each in _sure_users(user, user.site))
        return _is_own_method(user) or api.name == "float" or (is_passed_on and any(later))
    if isinstance(user.node, ast.BinOp) and api.op is Op.MATMUL:  # NumPy would do the product.
        return value.op is not Op.PARAMETER or heuristics.ACTIVATION.fits_parameter(value)
    return api.op is Op.MATMUL or ("." in api.name and api.op not in _TAKE_NUMBERS)


def _needs_axes(op: Value) -> bool:
    """Outside torch, a reduction over everything takes a number too."""
    if op.op not in _REDUCTIONS or not isinstance(op.node, ast.Call):
        return op.op in _NEED_AXES
    axes = [*op.node.args[1:2], *(each.value for each in op.node.keywords if each.arg == "axis")]
    return any(re.fullmatch(r"[-\d, ()\[\]]+", ast.unparse(each)) for each in axes)


def _sure_users(value: Value, at: Site, earlier: bool = False) -> Iterator[Value]:
    """Yield the operations on a value that run whenever a statement does."""
    for user in value.users or ():
        site = user.site
        if site.frame is not at.frame:
            is_surely_run = at.frame is not value.site.frame is site.frame and not paths.around(
                site
            )
        else:
            is_late = earlier and site.statement.lineno > at.statement.lineno  # type: ignore[attr-defined]
            is_surely_run = not is_late and paths.around(site) <= paths.around(at)
        if is_surely_run and (site is at or not paths.is_optional(user.node, site.statement)):
            yield user


def _floating_sources(value: Value) -> tuple[list[Value], bool]:
    if value.op in ALIASES:
        return list(value.inputs), True
    if value.asked is not None:
        return [value.asked.of] if value.asked.of else [], False
    return _deciding(value), False


def _is_made_floating(value: Value, at: Site) -> bool:
    api, asked = value.api, value.asked
    if value.op is Op.PARAMETER:
        if _is_annotated(value, "FloatTensor") or heuristics.NEVER_INTEGERS.fits_parameter(value):
            return True
    elif asked is not None and asked.of is None:
        return asked.kind in (Dtype.HALF, Dtype.WIDE)
    elif value.has(Trait.WEIGHT) and value.dtype in (Dtype.HALF, Dtype.WIDE):
        return True
    elif api is not None and asked is None:
        gives_floats = api.returns in (
            Returns.FLOAT,
            Returns.DEFAULT,
            Returns.FLOAT32,
            Returns.HALF,
        )
        has_a_fraction = value.op in ARITHMETIC and any(e.has(Trait.FLOAT) for e in value.inputs)
        if gives_floats or has_a_fraction or value.op in _GIVE_FLOATS:
            return True
    return _is_used_as_floating(value, at)


def _is_used_as_floating(start: Value, at: Site) -> bool:
    queue = [start]
    for value in queue:
        for user in _sure_users(value, at):
            if user.api is None or user.asked or not _is_operand(user, value):
                continue
            if _refuses_integers(user, user.api):
                return True
            others = [each for each in user.inputs if each is not value]
            is_widened = user.framework.promotes and user.op is not Op.MATMUL and any(
                each.has(Trait.FLOAT) or is_tensor(each) or each.const is None for each in others
            )  # fmt: skip
            keeps = user.api.returns is Returns.FIRST or (
                user.api.returns is Returns.SAME and not (is_widened and user.op not in _NEED_AXES)
            )
            if keeps and user.op not in (Op.CONCAT, Op.DIVIDE) and len(queue) < _NEAR:
                queue.append(user)
    return False


def _refuses_integers(user: Value, api: Api) -> bool:
    if user.framework == JAX:
        return api.name.startswith("jax.lax.") and user.op in _FLOAT_FUNCTIONS
    if user.framework == TORCH:
        meets_weights = user.op is Op.MATMUL and any(e.has(Trait.WEIGHT) for e in user.inputs)
        return meets_weights or user.op in _REFUSE_INTEGERS or user.op in (Op.DENSE, Op.MEAN)
    if api.name.startswith("keras."):
        return False
    has_a_fraction = user.op in ARITHMETIC and any((e.const or 0) % 1 > 0 for e in user.inputs)
    return has_a_fraction or user.op in _REFUSE_INTEGERS or user.op in _FLOAT_FUNCTIONS


def _deciding(value: Value) -> list[Value]:
    """Return the operands that give an operation its dtype."""
    if value.api is None or value.api.returns not in _KEEP_DTYPE:
        return []
    if value.api.returns is Returns.FIRST:
        return [first] if (first := value.input(Role.INPUT)) else []
    tensors = [each for each in queries.operands(value) if each.dtype is not Dtype.NUMBER]
    floats = [each for each in tensors if each.dtype not in (Dtype.INT, Dtype.BOOL)]
    return [each for each in floats if not each.has(Trait.WEAK)] or floats


def roots(start: Value) -> Roots:
    """Return what a tensor's dtype follows from, within its function.

    Where operations promote, two tensors with the same roots have one dtype. In TensorFlow one
    shared root is enough.
    """
    found: set[tuple[Hashable, bool]] = set()
    queue = [(start, False)]
    for value, is_real in queue:
        root, sources = _step(value) if len(queue) < 4 * _NEAR else (value, [])
        if root is not None:
            found.add((root, is_real and not _is_real(root)))
        is_real |= value.op is Op.ABS or (value.op in _DROP_IMAGINARY and value.framework.promotes)
        queue += [pair for each in sources if (pair := (each, is_real)) not in queue]
    return frozenset(found - {(root, True) for root, is_real in found if not is_real})


def _step(value: Value) -> tuple[Hashable, list[Value]]:
    api, asked = value.api, value.asked
    if value.op is Op.JOIN and value.inputs:
        return None, list(value.inputs)
    if value.has(Trait.WEIGHT) and value.dtype is Dtype.HALF:
        return WEIGHTS, []
    if value.site is None or api is None:
        return value, []
    if value.framework == TORCH and value.dtype is Dtype.HALF and asked is None:
        if on_cuda(api) is Autocast.NARROWS:
            return (PRODUCT, value.site.autocast), []
        if value.layer is not None and value.op is Op.EMBED:
            return WEIGHTS, []
    if asked is not None and not (value.layer and value.framework.has_policy):
        if asked.of is not None and asked.of.site is not None:
            return None, [asked.of]
        return WEIGHTS if asked is dtypes.MODEL_DTYPE else asked, []
    if not (sources := _deciding(value)):
        return value, []
    is_widened = value.framework == TORCH and on_cuda(api) is Autocast.WIDENS
    return WIDENED if is_widened else None, sources


def _is_real(root: Hashable) -> bool:
    if isinstance(root, Value) and not isinstance(root, DtypeObject):
        return root.layer is not None or heuristics.NEVER_INTEGERS.fits_parameter(root)
    return True
