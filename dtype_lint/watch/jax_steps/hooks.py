"""Stand between the script and the functions that `jit`, `pmap` and `grad` return."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import MethodType
from typing import Any

import jax
from jax._src.core import trace_state_clean
from jax._src.lax import lax

from dtype_lint.model.halves import HALVES
from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.failures import NAMES_HALF, is_out_of_memory
from dtype_lint.runtime.patches import Patches
from dtype_lint.watch import diagnosis
from dtype_lint.watch.jax_steps.programs import Program, read_program
from dtype_lint.watch.jax_steps.replay import Arguments, JaxReplay
from dtype_lint.watch.jax_steps.steps import Steps
from dtype_lint.watch.session import Session

_STEPS = "_watch_steps"  # Passed from a lowered step to the compiled one.


def attach(session: Session, _: object) -> None:
    def transform(original: Any, function: Any = None, /, *args: Any, **options: Any) -> Any:
        if function is None:
            made = original(*args, **options)
            if "fun" in options:
                return Watched(session, made, lambda: made)
            return lambda function: transform(original, function, **options)
        kept = {name: each for name, each in options.items() if not name.startswith("donate")}
        made = original(function, *args, **options)
        if len(kept) == len(options):
            return Watched(session, made, lambda: made)
        return Watched(session, made, lambda: original(function, *args, **kept))

    def differentiate(original: Any, /, *args: Any, **options: Any) -> Any:
        made = original(*args, **options)
        if not trace_state_clean():
            return made
        steps = Steps(session, made, Program.of_gradient())

        @functools.wraps(made)
        def gradient(*args: Any, **kwargs: Any) -> Any:
            if not _is_outermost(session):
                return made(*args, **kwargs)
            with _noting_halves(steps) if not steps.program.dtype else nullcontext():
                result = made(*args, **kwargs)
            with session.guard:
                steps.check(args, kwargs, result, key="grad")
            return result

        return gradient

    def compile_ahead(original: Any, lowered: Any, /, *args: Any, **options: Any) -> Any:
        compiled = original(lowered, *args, **options)
        if steps := vars(lowered).get(_STEPS):
            vars(compiled)[_STEPS] = steps
        return compiled

    def call_compiled(original: Any, compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(compiled, *args, **kwargs)
        if (steps := vars(compiled).get(_STEPS)) and _is_outermost(session):
            with session.guard:
                steps.check(args, kwargs, result, key=id(steps))
        return result

    session.patches.wrap(jax.stages.Lowered, "compile", compile_ahead)
    session.patches.wrap(jax.stages.Compiled, "__call__", call_compiled)
    for name in ("jit", "pmap"):
        session.patches.wrap(jax, name, transform)
    for name in ("grad", "value_and_grad"):
        session.patches.wrap(jax, name, differentiate)
    _adopt_earlier(session, vars(sys.modules["__main__"]))


@contextmanager
def _noting_halves(steps: Steps) -> Iterator[None]:
    """With no jaxpr, only its casts show that a function uses a half type."""

    def convert(
        original: Any, operand: Any, new_dtype: Any = None, *more: Any, **named: Any
    ) -> Any:
        for dtype in map(dtype_name, (getattr(operand, "dtype", None), new_dtype)):
            if dtype in HALVES:
                steps.program = steps.program._replace(dtype=dtype)
        return original(operand, new_dtype, *more, **named)

    with Patches() as patches:
        patches.wrap(lax, "_convert_element_type", convert)
        yield


def _adopt_earlier(session: Session, names: dict[str, Any]) -> None:
    """In a notebook, the step was usually compiled in a cell before the one that is watched."""

    def adopt(name: str, compiled: Any) -> None:
        def on_copies(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = jax.tree.map(_copied, (args, kwargs))
            return compiled(*args, **kwargs)

        donates = getattr(getattr(compiled, "_jit_info", None), "donate_argnums", True)
        mine = names[name] = Watched(session, compiled, lambda: on_copies if donates else compiled)
        session.patches.on_undo(lambda: names.get(name) is mine and names.update({name: compiled}))

    for name, value in list(names.items()):
        if type(value) is Watched:
            adopt(name, value._watch_compiled)
        elif type(value).__name__ == "PjitFunction":
            adopt(name, value)


def _copied(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, jax.Array) else leaf


def _is_outermost(session: Session) -> bool:
    return session.active and not JaxReplay.running and bool(trace_state_clean())


class Watched:
    """A compiled function. If it takes a gradient, it runs without donating its arguments."""

    def __init__(self, session: Session, compiled: Any, undonated: Callable[[], Any]) -> None:
        functools.update_wrapper(self, compiled)
        self._watch_session, self._watch_compiled = session, compiled
        self._watch_undonated = functools.cache(undonated)
        self._watch_steps: dict[int, Steps | None] = {}  # By the number of results.
        self._watch_target: Any = None
        self._watch_compilations = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_watch_compiled"), name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _unwatched, (self._watch_compiled,)

    def __deepcopy__(self, memo: object) -> "Watched":
        return self

    def __repr__(self) -> str:
        return repr(self._watch_compiled)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        session = self._watch_session
        if not _is_outermost(session):
            return self._watch_compiled(*args, **kwargs)
        if self._watch_target is None:
            self._watch_target = self._watch_compiled
            self._learn(args, kwargs)
        target = self._watch_target
        try:
            result = target(*args, **kwargs)
        except Exception as error:
            if target is not self._watch_compiled and is_out_of_memory(error):
                session.switch_off(
                    "the step does not fit in memory unless it donates its arguments"
                )
                return self._watch_compiled(*args, **kwargs)
            with session.guard:
                self._raised(args, kwargs, error)
            raise
        with session.guard:
            # A static argument, such as `train=True`, can make it another program.
            compilations = target._cache_size() if hasattr(target, "_cache_size") else 1
            if compilations > max(self._watch_compilations, 1):
                self._learn(args, kwargs)
            self._watch_compilations = compilations
            if any(self._watch_steps.values()):
                steps = self._watch_steps.get(len(leaves := jax.tree.leaves(result)))
                if steps is not None and target is steps.function:
                    steps.check(args, kwargs, result, id(self), leaves)
        return result

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        steps = self._learn(args, kwargs) if _is_outermost(self._watch_session) else None
        if steps is None or not hasattr(steps.function, "lower"):
            return self._watch_compiled.lower(*args, **kwargs)
        lowered = steps.function.lower(*args, **kwargs)
        vars(lowered)[_STEPS] = steps
        return lowered

    def _learn(self, args: Any, kwargs: Any) -> Steps | None:
        try:
            jaxpr = _jaxpr(self._watch_compiled, args, kwargs)
        except Exception:  # The call itself will say what is wrong.
            return None
        with self._watch_session.guard:
            program, count = read_program(jaxpr), len(jaxpr.out_avals)
            if program and (known := self._watch_steps.get(count)):
                known.program = program
            elif program:
                self._watch_target = self._watch_undonated()
                self._watch_steps[count] = Steps(self._watch_session, self._watch_target, program)
            return self._watch_steps[count] if program else None
        return None

    def _raised(self, args: Any, kwargs: Any, error: Exception) -> None:
        session = self._watch_session
        if session.judging and NAMES_HALF.search(str(error)):
            replay = JaxReplay(self._watch_undonated(), Arguments.of(args, kwargs), None)
            diagnosis.suspect_exception(session, error, lambda: replay)


def _jaxpr(compiled: Any, args: Any, kwargs: Any) -> Any:
    if hasattr(compiled, "trace"):  # The call shares this trace.
        return compiled.trace(*args, **kwargs).jaxpr
    arguments = Arguments.of(args, kwargs)
    return jax.make_jaxpr(lambda *arrays: arguments.with_arrays(arrays).call(compiled))(
        *arguments.arrays()
    )


def _unwatched(compiled: Any) -> Any:
    return compiled
