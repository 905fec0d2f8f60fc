"""Twins for JAX: each compiled call, down to a single primitive, is compiled again in float32.

The program's own executables run unchanged. A call whose result goes wrong is then run op by op,
on the side, to find the line and to let the twin follow the program's choices.
"""

import functools
import time
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import array, core, pjit, source_info_util

from dtype_lint.model.halves import HALVES
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.importing import real_path
from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.places import is_framework_path
from dtype_lint.runtime.twins import jaxprs
from dtype_lint.runtime.twins.causes import How, Site
from dtype_lint.runtime.twins.kinds import CLAMPS, Kind, kind_of
from dtype_lint.runtime.twins.lanes import constant_in
from dtype_lint.runtime.twins.ledger import Ledger
from dtype_lint.runtime.twins.trails import Trail
from dtype_lint.runtime.twins.values import LARGE_WEIGHT, Operation, ValueTwins

_WRAPPERS = ("jit", "pjit", "shard_map", "pvary")
_DECISIONS = ("is_finite", "while", "cond")
_SMALL, _QUICK_TO_COMPILE = 1 << 16, {"xla_backend_optimization_level": 0}
_WORTH_EXPLAINING = 0.02
_MORE_FOR_A_LOSS = 5  # A loss that is not finite is worth so many times as long again.
_SECONDS_FOR_A_FUNCTION, _SECONDS_FOR_A_CALL = 5.0, 120.0


class _Function:
    """What one jaxpr does, and its twins."""

    def __init__(self, closed: Any, name: str) -> None:
        equations = list(jaxprs.equations_of(closed))
        names = [each.primitive.name for each in equations if each.primitive.name not in _WRAPPERS]
        variables = [*closed.jaxpr.invars, *(v for each in equations for v in each.outvars)]
        active = [each for each in names if kind_of(each) not in (Kind.MOVES, Kind.CASTS)]
        casts = [each for each in names if kind_of(each) is Kind.CASTS]
        self.jaxpr, self.is_built_in = closed, jaxprs.is_built_in(closed)
        self.halves = {dtype_name(getattr(each.aval, "dtype", "")) for each in variables} & {
            *HALVES
        }
        self.name = name if active[1:] else next(iter((*active, *casts, *names)), name)
        self.kind = Kind.OTHER if active[1:] else kind_of(self.name)
        self.only = closed.eqns[0] if len(equations) == 1 else None
        self.chooses = any(kind_of(each) is Kind.RANKS or each in _DECISIONS for each in names)
        self.differentiates = any("transpose(" in str(e.source_info.name_stack) for e in equations)
        self.work = jaxprs.matmul_work(closed)
        is_small = max((getattr(each.aval, "size", 0) for each in variables), default=0) < _SMALL
        is_brief = is_small and not {"scan", "while"} & {*names} and jax.default_backend() == "cpu"
        self.run = jax.jit(
            lambda inputs, lane: jaxprs.evaluate(closed, inputs, lane),
            static_argnums=1,
            compiler_options=_QUICK_TO_COMPILE if is_brief else None,
        )
        self.seconds = 0.0  # Spent on running it op by op.
        self.explained: list[Trail | None] = []  # Its results, when it last was.


_function_of = functools.lru_cache(maxsize=4096)(_Function)


class JaxTwins(ValueTwins):
    _deadline: float | None = None  # While a call is run op by op.

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def birthplace(self, tensor: Any) -> Site | None:
        written = getattr(
            vars(tensor).get("_line_info")
            if hasattr(tensor, "__dict__")
            else getattr(tensor, "_line_info", None),
            "traceback",
            None,
        )
        return super().birthplace(tensor) or (written and Site(_lines(written)))

    def _on_device(self, tensor: Any, step: int) -> list[Any] | None:
        if not self.owns(tensor) or next(iter(tensor.devices())).platform == "cpu":
            return None
        return [_sampled(tensor, step)]

    def call(self, original: Any, *args: Any, **params: Any) -> Any:
        if self.local.is_looking or self.ledger.failure:
            return original(*args, **params)
        if self._deadline and time.monotonic() > self._deadline:
            raise TimeoutError
        function = _function_of(params["jaxpr"], params["name"])
        if self.ledger.only_counts:
            self.ledger.work.update(function.work)
            self.ledger.results.update(function.halves)
            return original(*args, **params)
        is_followed = bool(function.halves) or any(map(self.lanes_of, args))
        operands = list(args)
        try:
            if is_followed and any(params["donated_invars"]):
                operands = self._kept(args, params["donated_invars"])
        except Exception as error:
            is_followed = False
            self.give_up(function.name, error)
        result = original(*args, **params)
        outputs = [each for each in result[0] if isinstance(each, array.ArrayImpl)]
        try:
            with core.eval_context():
                self._finish(function, operands, result[0], outputs, is_followed)
        except Exception as error:
            for each in outputs:
                self.hold(each).lanes = ()
            self.give_up(function.name, error)
        return result

    def call_unseen(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.ledger.untwinned["lower().compile()"] += 1
        return original(*args, **kwargs)

    def create(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Values from NumPy or Python are rounded on the host, where no primitive sees them."""
        result = original(*args, **kwargs)
        is_new = isinstance(result, array.ArrayImpl) and jaxprs.is_half(result.dtype)
        if is_new and args and not (self.local.is_looking or self.owns(args[0])):
            self.note_creation(result, args[0], original)
        return result

    def _kept(self, args: Sequence[Any], donated: Sequence[bool]) -> list[Any]:
        """Copy the arguments that the call will use up."""
        self.settle()
        kept = list(args)
        with self.looking():
            for place in (
                n for n, is_given in enumerate(donated) if is_given and self.owns(args[n])
            ):
                kept[place] = jnp.copy(args[place])
                if (old := self.find(args[place])) and isinstance(kept[place], array.ArrayImpl):
                    new = self.hold(kept[place])
                    new.lanes, new.trail = old.lanes, old.trail
        return kept

    def _finish(
        self,
        function: _Function,
        operands: list[Any],
        results: Any,
        outputs: list[Any],
        is_followed: bool,
    ) -> None:
        ledger, names = self.ledger, str(source_info_util.current_name_stack())
        is_backward = "transpose(" in names
        here = ledger.site()
        written = source_info_util._source_info_context.context.traceback
        site = here._replace(frames=_lines(written) or here.frames) if written else here
        operation = Operation(
            function.name, function.kind, site, operands, here if is_backward else None
        )
        if not self._deadline:
            ledger.work.update(function.work)
            ledger.results.update(function.halves if function.only is None else ())
            if not is_backward and (function.differentiates or "jvp(" in names):
                self._start_afresh(operands)
        self.note_births(operation, outputs)
        runs = (
            self._in_lanes(function, operands)
            if is_followed and self._needs_twins(function, operands)
            else []
        )
        is_unseen = runs is None
        if not (runs or is_unseen or ledger.everything or any(map(self.trail_of, operands))):
            return
        with self.looking():
            twins = [[run[n] for run in runs or ()] for n in range(len(results))]
            is_new = self._record_all(function, operation, results, twins, is_unseen)
        if runs and function.only is None and is_new and not self._deadline:
            self._look_inside(function, operation, results, twins)

    def _start_afresh(self, operands: Sequence[Any]) -> None:
        """Twins that trained on their own would drift apart."""
        for held in filter(None, map(self.find, operands)):
            if held.trail and held.trail.is_learnt:
                held.lanes, held.trail = (), held.trail if held.trail.broke else None

    def _needs_twins(self, function: _Function, operands: Sequence[Any]) -> bool:
        if (
            function.kind is not Kind.CASTS
            or self.ledger.everything
            or any(map(self.lanes_of, operands))
        ):
            return True
        return all(np.size(each) <= LARGE_WEIGHT for each in operands)

    def _in_lanes(self, function: _Function, operands: Sequence[Any]) -> list[Any] | None:
        def in_lane(value: Any, index: int, lane: str) -> Any:
            if own := self.lanes_of(value):
                return own[index]
            if (
                self.owns(value)
                or np.ndim(value)
                or "float" not in dtype_name(np.asarray(value).dtype)
            ):
                return value
            constant = constant_in(lane, value, function.name in CLAMPS)
            return value if constant is value else np.float32(constant)

        try:
            with (
                self.looking(),
                jax.disable_jit(False),
                jax.debug_nans(False),
                jax.debug_infs(False),
            ):
                return [
                    function.run([in_lane(each, index, lane) for each in operands], lane)
                    for index, lane in enumerate(self.ledger.lanes)
                ]
        except Exception as error:
            self.give_up(function.name, error)
            return None

    def _record_all(
        self,
        function: _Function,
        operation: Operation,
        results: Any,
        twins: list[Any],
        is_unseen: bool,
    ) -> bool:
        """Tell whether a result is much worse than the operands were."""
        if function.only is not None and function.kind is Kind.RANKS:
            self._rank(function.only, operation)
        trails, differs = [], False
        for place, (real, own) in enumerate(zip(results, twins, strict=True)):
            if not isinstance(real, array.ArrayImpl):
                continue
            is_float = "float" in dtype_name(real.dtype)
            if own and not is_float and function.chooses:
                differs |= function.only is None and not np.array_equal(real, own[0])
                continue
            if own and function.kind is Kind.COMPARES and len(operation.operands) == 2:
                sides = [next(iter(self.lanes_of(each)), each) for each in operation.operands]
                own = [self.decided(real, each, *sides) for each in own]
            if trail := self.record(operation, real, own):
                trail.is_aside, trail.is_learnt = (
                    place > 0,
                    trail.is_learnt or function.differentiates,
                )
                trail.how = How.HAS_NO_TWIN if is_unseen else trail.how
                trails.append(trail)
        if function.only is not None or (function.kind is not Kind.OTHER and not differs):
            return False
        self.settle()
        known = list(filter(None, map(self.trail_of, operation.operands)))
        usual = max([_WORTH_EXPLAINING / 2, *(each.error for each in known)])
        was_broken = any(each.measure.has_nan or each.measure.has_high for each in known)
        breaks = any(each.measure.has_nan or each.measure.is_unlike_twin for each in trails)
        return differs or (breaks and not was_broken) or any(e.error > 2 * usual for e in trails)

    def _rank(self, equation: Any, operation: Operation) -> None:
        name, params, scores = equation.primitive.name, equation.params, operation.operands[0]
        if name == "top_k":
            self.rank(scores, params.get("axis", -1), params["k"], [1], operation.site)
        elif name != "sort":
            self.rank(scores, params["axes"][0], 1, [1 if name == "argmax" else -1], operation.site)
        elif operation.operands[1:]:  # A ranking may be read from either end.
            axis = params["dimension"]
            self.rank(scores, axis, scores.shape[axis], [1, -1], operation.site)

    def _look_inside(
        self, function: _Function, operation: Operation, results: Any, twins: list[Any]
    ) -> None:
        scalars = (trail for each in results if (trail := self.trail_of(each)) and trail.size == 1)
        loses_loss = function.differentiates and any(each.broke for each in scalars)
        has_time = function.seconds < _SECONDS_FOR_A_FUNCTION * (1 + _MORE_FOR_A_LOSS * loses_loss)
        again = self._op_by_op(function, operation) if has_time else None
        for trail in filter(None, map(self.trail_of, again if again and loses_loss else ())):
            self.settle()
            if trail.size == 1:
                self.ledger.listener.learns_from(trail, operation.site)
        if again is not None:
            function.explained = list(map(self.trail_of, again))
        elif function.chooses:  # A near tie that fell the other way cannot be told from a fault.
            self.ledger.untwinned[function.name] += 1
        inside = operation._replace(kind=Kind.MOVES)
        with self.looking():
            for place, (real, own) in enumerate(zip(results, twins, strict=True)):
                if not isinstance(real, array.ArrayImpl) or not (old := self.trail_of(real)):
                    continue
                if function.chooses:
                    own = [] if again is None else self._shifted(real, again[place])
                inner = function.explained[place] if function.explained else None
                if inner or function.chooses:
                    trail = self.record(inside, real, own, [inner] if inner else None)
                    if trail:
                        trail.is_aside, trail.is_learnt = old.is_aside, old.is_learnt

    def _op_by_op(self, function: _Function, operation: Operation) -> list[Any] | None:
        start = time.monotonic()
        self._deadline = start + _SECONDS_FOR_A_CALL
        try:
            with jax.disable_jit(), jax.debug_nans(False), jax.debug_infs(False):
                has_lines = not function.is_built_in
                return jaxprs.evaluate(
                    function.jaxpr, operation.operands, None, has_lines=has_lines
                )
        except Exception:
            return None
        finally:
            self._deadline = None
            function.seconds += time.monotonic() - start

    def _shifted(self, real: Any, again: Any) -> list[Any]:
        """Compiled code rounds a little differently, so only the twin's distance carries over."""
        own = list(self.lanes_of(again))
        if own and "float" in dtype_name(real.dtype):
            moved = own[0] + (real.astype(own[0].dtype) - again.astype(own[0].dtype))
            own[0] = jnp.where(jnp.isfinite(moved), moved, own[0])
        return own


@functools.partial(jax.jit, static_argnums=1)
def _sampled(tensor: Any, step: int) -> Any:
    flat = tensor.reshape(-1).astype(jnp.float32)
    return (
        flat if step == 1 else jnp.concatenate([flat[::step], jnp.stack([flat.min(), flat.max()])])
    )


def _lines(traceback: Any) -> tuple[SourceLine, ...]:
    own = (each for each in traceback.frames if not is_framework_path(each.file_name))
    return tuple(SourceLine(real_path(each.file_name), each.line_num) for each in own)


def attach(ledger: Ledger, patches: Patches) -> None:
    twins, value = JaxTwins(ledger), array.ArrayImpl._value

    def read(tensor: Any) -> Any:
        twins.leave(tensor)
        return value.fget(tensor)

    # Without its fast path, every call comes through Python.
    patches.set(pjit, "_get_fastpath_data", lambda *_, **__: None)
    patches.wrap(pjit, "_pjit_call_impl_python", twins.call)
    patches.set(array.ArrayImpl, "_value", property(read))
    patches.wrap(jnp, "array", twins.create)
    patches.wrap(jnp, "asarray", twins.create)
    patches.wrap(jax.stages.Compiled, "__call__", twins.call_unseen)
    twins.watch_numpy(patches)
    patches.on_undo(_forget_fast_paths)
    _forget_fast_paths()
    if ledger.eager:
        eagerly = jax.disable_jit()
        eagerly.__enter__()
        patches.on_undo(lambda: eagerly.__exit__(None, None, None))


def _forget_fast_paths() -> None:
    pjit._cpp_pjit_cache_fun_only.clear()
    pjit._cpp_pjit_cache_explicit_attributes.clear()
    type(pjit._cpp_pjit_cache_fun_only).clear_all()
