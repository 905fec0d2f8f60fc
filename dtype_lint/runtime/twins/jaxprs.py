"""Evaluate a jaxpr, as it is or with float32 for every half type. No callback is made again."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import core, source_info_util

from dtype_lint.runtime.arrays import HALVES, dtype_name

_CALLS = ("jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call")
_OF_SEVERAL_DEVICES = ("shard_map", "xla_pmap")


class CannotEvaluate(Exception):
    """The message says why, for the user."""


def _is_half(dtype: Any) -> bool:
    return dtype is not None and dtype_name(dtype) in HALVES


def evaluate(jaxpr: Any, inputs: Sequence[Any], wide: bool) -> list[Any]:
    consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
    variables = [*jaxpr.constvars, *jaxpr.invars]
    if any("Ref" in type(each.aval).__name__ for each in variables):
        raise CannotEvaluate("it changes arrays in place")
    values = dict(zip(variables, [*consts, *inputs], strict=True))
    last_use = {v: eqn for eqn in jaxpr.eqns for v in eqn.invars if not isinstance(v, core.Literal)}
    results = {each for each in jaxpr.outvars if not isinstance(each, core.Literal)}

    def read(variable: Any) -> Any:
        value = variable.val if isinstance(variable, core.Literal) else values[variable]
        return (
            jax.numpy.asarray(value, np.float32)
            if wide and _is_half(getattr(variable.aval, "dtype", None))
            else value
        )

    for equation in jaxpr.eqns:
        with source_info_util.user_context(equation.source_info.traceback):
            outputs = _apply(equation, list(map(read, equation.invars)), wide)
        values.update(zip(equation.outvars, outputs, strict=True))
        for each in {v for v in equation.invars if not isinstance(v, core.Literal)} - results:
            if last_use[each] is equation:
                del values[each]
    return list(map(read, jaxpr.outvars))


def _apply(equation: Any, inputs: list[Any], wide: bool) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if "callback" in name or name == "debug_print":
        if equation.outvars:
            raise CannotEvaluate("it takes values from a callback")
        return ()
    if name in _OF_SEVERAL_DEVICES:
        raise CannotEvaluate("it runs on several devices")
    if name.startswith((*_CALLS, "remat", "checkpoint")):
        inner = params.get("jaxpr") or params.get("call_jaxpr") or params["fun_jaxpr"]
        return evaluate(inner, inputs, wide)
    if name in _CONTROL:
        return _CONTROL[name](params, inputs, wide)
    if equation.effects:
        raise CannotEvaluate(f"{name} has effects")
    if name == "scatter-add" and wide:
        return [jax.lax.scatter_add(*inputs, params["dimension_numbers"], mode=params["mode"])]
    # These are written for their dtype, so they run in it.
    if not wide or name == "bitcast_convert_type" or any("jaxpr" in key for key in params):
        pairs = zip(inputs, equation.invars, strict=True)
        inputs = [
            x.astype(v.aval.dtype) if wide and _is_half(v.aval.dtype) else x for x, v in pairs
        ]
    else:
        halves = (
            key
            for key, each in params.items()
            if isinstance(each, np.dtype | type) and _is_half(each)
        )
        params = params | dict.fromkeys(halves, np.dtype(np.float32))
    outputs = equation.primitive.bind(*inputs, **params)
    return list(outputs) if equation.primitive.multiple_results else [outputs]


def _scan(params: Any, inputs: list[Any], wide: bool) -> list[Any]:
    fixed, carried = params["num_consts"], params["num_carry"]

    def body(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        outputs = evaluate(params["jaxpr"], [*inputs[:fixed], *carry, *slices], wide)
        return outputs[:carried], outputs[carried:]

    carry, rest = inputs[fixed : fixed + carried], inputs[fixed + carried :]
    carry, stacked = jax.lax.scan(body, carry, rest, params["length"], params["reverse"])
    return [*carry, *stacked]


def _while(params: Any, inputs: list[Any], wide: bool) -> list[Any]:
    tested, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    return list(
        jax.lax.while_loop(
            lambda carry: evaluate(params["cond_jaxpr"], [*inputs[:tested], *carry], wide)[0],
            lambda carry: evaluate(params["body_jaxpr"], [*inputs[tested:fixed], *carry], wide),
            inputs[fixed:],
        )
    )


def _cond(params: Any, inputs: list[Any], wide: bool) -> list[Any]:
    def branch(jaxpr: Any) -> Callable[..., list[Any]]:
        return lambda *operands: evaluate(jaxpr, operands, wide)

    return list(jax.lax.switch(inputs[0], list(map(branch, params["branches"])), *inputs[1:]))


_CONTROL = {"scan": _scan, "while": _while, "cond": _cond}
