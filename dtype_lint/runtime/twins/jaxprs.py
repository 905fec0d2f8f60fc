"""Evaluate a jaxpr, as it is or with another dtype for every half type. It makes no callback."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import core, source_info_util

from dtype_lint.model.halves import HALVES
from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.twins.kinds import CLAMPS
from dtype_lint.runtime.twins.lanes import constant_in

_CALLS = ("jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call")
_OF_SEVERAL_DEVICES = ("shard_map", "xla_pmap")
_JAX = os.path.join(os.path.dirname(jax.__file__), "")
Lane = str | None  # None is the program as it is.


class CannotEvaluate(Exception):
    """The message says why, for the user."""


def is_half(dtype: Any) -> bool:
    return dtype is not None and dtype_name(dtype) in HALVES


def equations_of(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        yield from inner_equations(equation)


def inner_equations(equation: Any) -> Iterator[Any]:
    for each in _inner_jaxprs(equation):
        yield from equations_of(each)


def _inner_jaxprs(equation: Any) -> Iterator[Any]:
    for value in equation.params.values():
        yield from (
            e for e in (value if isinstance(value, tuple) else [value]) if hasattr(e, "eqns")
        )


def matmul_work(jaxpr: Any) -> Counter[str]:
    """Count the multiplications of its products, by dtype. An outer product sums nothing."""
    work = Counter[str]()
    for equation in jaxpr.eqns:
        name, params, summed = equation.primitive.name, equation.params, 0
        if name == "dot_general":
            (axes, _), _ = params["dimension_numbers"]
            summed = math.prod(equation.invars[0].aval.shape[axis] for axis in axes)
        elif name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            summed = kernel.size // kernel.shape[params["dimension_numbers"].rhs_spec[0]]
        if summed > 1:
            work[dtype_name(equation.invars[0].aval.dtype)] += (
                summed * equation.outvars[0].aval.size
            )
        for inner in map(matmul_work, _inner_jaxprs(equation)):
            work.update({dtype: count * params.get("length", 1) for dtype, count in inner.items()})
    return work


def is_built_in(jaxpr: Any) -> bool:
    """The equations of one of JAX's own functions remember whichever line called it first."""
    place = getattr(getattr(jaxpr, "jaxpr", jaxpr).debug_info, "func_src_info", None) or ""
    return _JAX in place


def evaluate(jaxpr: Any, inputs: Sequence[Any], lane: Lane, *, has_lines: bool = True) -> list[Any]:
    consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
    variables = [*jaxpr.constvars, *jaxpr.invars]
    if any("Ref" in type(each.aval).__name__ for each in variables):
        raise CannotEvaluate("it changes arrays in place")
    values = dict(zip(variables, [*consts, *inputs], strict=True))
    last_use = {v: eqn for eqn in jaxpr.eqns for v in eqn.invars if not isinstance(v, core.Literal)}
    results = {each for each in jaxpr.outvars if not isinstance(each, core.Literal)}

    def read(variable: Any, is_bound: bool = False) -> Any:
        is_literal, dtype = (
            isinstance(variable, core.Literal),
            getattr(variable.aval, "dtype", None),
        )
        value = variable.val if is_literal else values[variable]
        if lane and is_literal and not variable.aval.shape and "float" in dtype_name(dtype):
            own = constant_in(lane, value, is_bound)
            value = value if own is value else np.asarray(own, lane if is_half(dtype) else dtype)
        return jax.numpy.asarray(value, lane) if lane and is_half(dtype) else value

    for equation in jaxpr.eqns:
        written, is_clamp = equation.source_info, _name_of(equation) in CLAMPS
        names = source_info_util.current_name_stack() + written.name_stack
        with source_info_util.user_context(
            written.traceback if has_lines else None, name_stack=names
        ):
            operands = [read(each, is_clamp) for each in equation.invars]
            outputs = _apply(equation, operands, lane, has_lines)
        values.update(zip(equation.outvars, outputs, strict=True))
        for each in {v for v in equation.invars if not isinstance(v, core.Literal)} - results:
            if last_use[each] is equation:
                del values[each]
    return list(map(read, jaxpr.outvars))


def _name_of(equation: Any) -> str:
    return str(equation.params.get("name") or equation.primitive.name)


def _apply(equation: Any, inputs: list[Any], lane: Lane, has_lines: bool) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if "callback" in name or name == "debug_print":
        if equation.outvars:
            raise CannotEvaluate("it takes values from a callback")
        return ()
    if name == "shard_map" and lane and "check_vma" in params:
        return _on_each_device(params, inputs, lane)
    if name in _OF_SEVERAL_DEVICES:
        raise CannotEvaluate("it runs on several devices")
    if name.startswith((*_CALLS, "remat", "checkpoint")):
        inner = params.get("jaxpr") or params.get("call_jaxpr") or params["fun_jaxpr"]
        return evaluate(inner, inputs, lane, has_lines=has_lines and not is_built_in(inner))
    if name in _CONTROL:
        return _CONTROL[name](params, inputs, lane)
    if any("NamedAxis" not in type(each).__name__ for each in equation.effects):
        raise CannotEvaluate(f"{name} has effects")
    if name in _SCATTERS and lane:
        return [_SCATTERS[name](*inputs, params["dimension_numbers"], mode=params["mode"])]
    # These are written for their dtype, so they run in it.
    has_body = any("jaxpr" in key and each is not None for key, each in params.items())
    if not lane or name == "bitcast_convert_type" or has_body:
        pairs = zip(inputs, equation.invars, strict=True)
        inputs = [x.astype(v.aval.dtype) if lane and is_half(v.aval.dtype) else x for x, v in pairs]
    else:
        halves = (
            k for k, each in params.items() if isinstance(each, np.dtype | type) and is_half(each)
        )
        params = params | dict.fromkeys(halves, jax.numpy.dtype(lane))
    outputs = equation.primitive.bind(*inputs, **params)
    return list(outputs) if equation.primitive.multiple_results else [outputs]


def _on_each_device(params: Any, inputs: list[Any], lane: Lane) -> list[Any]:
    settings = {name: params[name] for name in ("mesh", "in_specs", "check_vma")}
    axes = params.get("newly_manual_axes", params.get("manual_axes"))
    sharded = jax.shard_map(
        lambda *own: tuple(evaluate(params["jaxpr"], own, lane)),
        out_specs=tuple(params["out_specs"]),
        axis_names=axes,
        **settings,
    )
    return list(sharded(*inputs))


def _scan(params: Any, inputs: list[Any], lane: Lane) -> list[Any]:
    fixed, carried = params["num_consts"], params["num_carry"]

    def body(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        outputs = evaluate(params["jaxpr"], [*inputs[:fixed], *carry, *slices], lane)
        return outputs[:carried], outputs[carried:]

    carry, rest = inputs[fixed : fixed + carried], inputs[fixed + carried :]
    carry, stacked = jax.lax.scan(body, carry, rest, params["length"], params["reverse"])
    return [*carry, *stacked]


def _while(params: Any, inputs: list[Any], lane: Lane) -> list[Any]:
    tested, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    return list(
        jax.lax.while_loop(
            lambda carry: evaluate(params["cond_jaxpr"], [*inputs[:tested], *carry], lane)[0],
            lambda carry: evaluate(params["body_jaxpr"], [*inputs[tested:fixed], *carry], lane),
            inputs[fixed:],
        )
    )


def _cond(params: Any, inputs: list[Any], lane: Lane) -> list[Any]:
    def branch(jaxpr: Any) -> Callable[..., list[Any]]:
        return lambda *operands: evaluate(jaxpr, operands, lane)

    return list(jax.lax.switch(inputs[0], list(map(branch, params["branches"])), *inputs[1:]))


_CONTROL = {"scan": _scan, "while": _while, "cond": _cond}
_SCATTERS = {
    "scatter-add": jax.lax.scatter_add,
    "scatter-max": jax.lax.scatter_max,
    "scatter-min": jax.lax.scatter_min,
}
