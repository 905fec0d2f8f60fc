"""Call a step again with the arguments that it had."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src.api import jit
from jax._src.lax import lax

from dtype_lint.model.halves import HALVES
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime.arrays import dtype_name, is_float
from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.twins.jaxprs import evaluate
from dtype_lint.runtime.twins.tracing import Trace
from dtype_lint.watch.replays import CannotReplay, Outcome, fits_on_host, is_bad, is_finite
from dtype_lint.watch.shielding import unnoticed


class Arguments(NamedTuple):
    leaves: list[Any]
    structure: Any

    @staticmethod
    def of(args: Any, kwargs: Any) -> "Arguments":
        return Arguments(*jax.tree.flatten((args, kwargs)))

    def arrays(self) -> list[Any]:
        return list(filter(_is_array, self.leaves))

    def with_arrays(self, arrays: Sequence[Any]) -> "Arguments":
        fresh = iter(arrays)
        return self._replace(leaves=[next(fresh) if _is_array(x) else x for x in self.leaves])

    def inputs_of(self, jaxpr: Any) -> list[Any] | None:
        """Static arguments are not among them."""
        inputs = self.leaves if len(self.leaves) == len(jaxpr.in_avals) else self.arrays()
        return (
            inputs if [np.shape(x) for x in inputs] == [x.shape for x in jaxpr.in_avals] else None
        )

    def call(self, function: Any) -> Any:
        args, kwargs = jax.tree.unflatten(self.structure, self.leaves)
        return function(*args, **kwargs)


class Roles(NamedTuple):
    """Which of a step's results are what, by their place among its leaves."""

    loss: int | None
    judged: Sequence[int]  # The new state, or the gradients where it returns none.
    state: dict[int, int]  # For each result that is passed back in, the argument that it becomes.
    scale: int | None
    dtype: str | None
    line: SourceLine | None
    refuses: bool = False  # With no dynamic scale, only a state that stays as it is shows a skip.


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


def on_host(array: Any) -> Any:
    """Return its values, or those of this process's first shard, without compiling anything."""
    whole = getattr(array, "is_fully_addressable", True)
    return np.asarray(array if whole else array.addressable_data(0))


def is_unchanged(roles: Roles, arguments: Arguments, results: Sequence[Any]) -> bool:
    pairs = ((results[index], arguments.leaves[roles.state[index]]) for index in roles.judged)
    return bool(roles.judged) and all(np.array_equal(*map(on_host, pair)) for pair in pairs)


class JaxReplay:
    framework = "jax"
    running = False

    def __init__(self, function: Any, arguments: Arguments, roles: Roles | None) -> None:
        self._function, self._arguments = function, arguments
        self._roles = roles or Roles(None, (), {}, None, None, None)
        self.line = self._roles.line
        self._half: str | None = None

    def kept(self) -> "JaxReplay":
        """On the host, where no later call can donate them, and the device has its memory back."""
        arrays = self._arguments.arrays()
        if not fits_on_host(sum(each.nbytes for each in arrays)):
            return JaxReplay(_too_large, Arguments.of((), {}), None)
        copies = [np.array(each) if _can_move(each) else each for each in arrays]
        return JaxReplay(self._function, self._arguments.with_arrays(copies), self._roles)

    def trace(self) -> Trace:
        return Trace()

    def bad_input(self) -> tuple[str, SourceLine | None] | None:
        bad = (x for x in self._arguments.arrays() if is_float(x) and x.ndim and is_bad(x))
        return next(((dtype_name(each.dtype), self.line) for each in bad), None)

    def results(self, *, wide: bool = False, scale: float | None = None) -> list[Any]:
        roles, leaves = self._roles, list(self._arguments.leaves)
        if roles.scale is not None and scale is not None:
            old = leaves[roles.state[roles.scale]]
            leaves[roles.state[roles.scale]] = old * 0 + scale
        with Patches() as patches:
            patches.set(JaxReplay, "running", True)
            return self._call(self._arguments._replace(leaves=leaves), wide)

    def _call(self, arguments: Arguments, wide: bool) -> list[Any]:
        with unnoticed(), self._in_float32() if wide else nullcontext():
            leaves = [
                x.astype(np.float32) if wide and self._is_half(x) else x for x in arguments.leaves
            ]
            result = arguments._replace(leaves=leaves).call(self._function)
            jax.effects_barrier()
        return list(jax.tree.leaves(result))

    def run(self, *, wide: bool = False, scale: float = 1.0) -> Outcome:
        scale = 2.0 if scale == 1 else scale  # A scale with a floor of 1 could not show a skip.
        roles, results = self._roles, self.results(wide=wide, scale=scale)
        judged = [results[index] for index in roles.judged]
        after = scale if roles.scale is None else on_host(results[roles.scale]).min()
        skipped = not scale <= after <= 2 * scale  # Above that, it went to its floor.
        if roles.refuses:
            skipped = is_unchanged(roles, self._arguments, results)
        losses = [] if roles.loss is None else [results[roles.loss]]
        finite = not skipped and all(map(is_finite, judged))
        return Outcome(losses, judged, finite, roles.dtype or self._half)

    def _is_half(self, value: Any) -> bool:
        name = dtype_name(value.dtype) if _is_array(value) else None
        self._half = name if name in HALVES else self._half
        return name in HALVES

    @contextmanager
    def _in_float32(self) -> Iterator[None]:
        """Trace it afresh. Its jaxpr is of no use: there, 1e-8 has already been rounded to 0."""

        def convert(
            original: Any, operand: Any, new_dtype: Any = None, *more: Any, **kw: Any
        ) -> Any:
            if new_dtype is not None and dtype_name(new_dtype) in HALVES:
                self._half, new_dtype = dtype_name(new_dtype), np.dtype(np.float32)
            return original(operand, new_dtype, *more, **kw)

        # The setting is part of every cache key, so these traces never mix with the script's.
        unused = "highest" if jax.config.jax_default_matmul_precision == "float32" else "float32"
        with Patches() as patches, jax.default_matmul_precision(unused):
            patches.wrap(lax, "_convert_element_type", convert)
            yield


def _can_move(array: Any) -> bool:
    is_whole = getattr(array, "is_fully_addressable", True)
    return isinstance(array, np.ndarray) or (is_whole and is_float(array) and array.ndim > 0)


def _too_large() -> None:
    raise CannotReplay("a copy of its arguments would not be safe in memory")


class Compiled:
    """A step's jaxpr, as it is and in float32. Running them calls none of the user's Python."""

    def __init__(self, jaxpr: Any) -> None:
        self.jaxpr = jaxpr
        self.run = jit(
            lambda x, wide: evaluate(jaxpr, x, "float32" if wide else None), static_argnums=1
        )


class JaxprReplay(JaxReplay):
    """It is safe while the run goes on. But there, a constant such as 1e-8 is already 0."""

    def _call(self, arguments: Arguments, wide: bool) -> list[Any]:
        if self._function.jaxpr is None or jax.process_count() > 1:
            raise CannotReplay("it is not compiled, or runs in several processes")
        if (inputs := arguments.inputs_of(self._function.jaxpr)) is None:
            raise CannotReplay("its arguments are not those of its program")
        return list(self._function.run(inputs, wide))
