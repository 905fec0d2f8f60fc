"""The largest half-precision activation, from a second program: the step's own stays as it is."""

import math
from typing import Any

import jax.numpy as jnp
from jax._src.api import jit
from jax.extend.core import ClosedJaxpr

from dtype_lint.model.halves import HALVES
from dtype_lint.model.phrases import shown
from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.twins.jaxprs import CannotEvaluate, evaluate
from dtype_lint.watch.jax_steps.programs import Program, lines_of
from dtype_lint.watch.jax_steps.replay import Arguments, on_host

_ACTIVATIONS = frozenset(
    {"dot_general", "conv_general_dilated", "add", "mul", "exp", "integer_pow", "reduce_sum"}
)


class Peaks:
    def __init__(self) -> None:
        self._program: Program | None = None
        self._equations: list[Any] = []
        self._function: Any = None

    def measure(self, program: Program, args: Any, kwargs: Any) -> tuple[float, str] | None:
        if program.jaxpr is None:
            return None
        if program is not self._program:
            self._prepare(program)
        inputs = Arguments.of(args, kwargs).inputs_of(program.jaxpr)
        if not self._equations or inputs is None:
            return None
        try:
            values = on_host(self._function(*inputs)).tolist()
        except CannotEvaluate:
            self._equations = []
            return None
        ranked = [value if math.isfinite(value) else math.inf for value in values]
        index = ranked.index(max(ranked))
        equation = self._equations[index]
        places = [f" at {shown(each.path)}:{each.line}" for each in lines_of(equation)]
        return values[index], equation.primitive.name + "".join(places[:1])

    def _prepare(self, program: Program) -> None:
        self._program, closed = program, program.jaxpr
        self._equations = list(filter(_is_activation, closed.eqns))
        outputs = [each.outvars[0] for each in self._equations]
        forward = ClosedJaxpr(closed.jaxpr.replace(outvars=outputs), closed.consts)
        self._function = jit(lambda *x: jnp.stack(list(map(_peak, evaluate(forward, x, None)))))


def _is_activation(equation: Any) -> bool:
    stack = str(equation.source_info.name_stack)
    if equation.primitive.name not in _ACTIVATIONS or "jvp(" not in stack or "transpose(" in stack:
        return False
    return dtype_name(equation.outvars[0].aval.dtype) in HALVES


def _peak(values: Any) -> Any:
    is_mask = values <= jnp.finfo(values.dtype).min / 2
    return jnp.where(is_mask, 0, abs(values)).max(initial=0).astype(jnp.float32)
