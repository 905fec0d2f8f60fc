"""The places where torch is intercepted. Each calls the original exactly as the script did."""

import functools
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from dtype_lint.runtime.twins.pytorch.plans import HALVES
from dtype_lint.watch.pytorch import graphs, sharding, tables
from dtype_lint.watch.pytorch.replay import Pass, ReachedBackward, TorchReplay
from dtype_lint.watch.pytorch.scaling import Clip
from dtype_lint.watch.pytorch.steps import Steps
from dtype_lint.watch.pytorch.tape import Call, Result, is_capturing, is_followed
from dtype_lint.watch.replays import CannotReplay
from dtype_lint.watch.session import Session
from dtype_lint.watch.sites import script_line

_UNTRACED = nullcontext()
_CLIPS = {"clip_grad_norm_": "max_norm", "clip_grad_value_": "clip_value"}


def attach(session: Session, _: object) -> None:
    Hooks(session).install()


def _hide_from_compiler(function: Any, *, callees: bool) -> None:
    """Keep torch.compile from compiling a frame of ours that runs between two of its graphs."""
    frames, code = torch._C._dynamo.eval_frame, function.__code__
    if hasattr(frames, "set_code_exec_strategy"):
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if callees else default)
        frames.set_code_exec_strategy(code, strategy)
    else:
        frames.skip_code(code)


class Hooks:
    def __init__(self, session: Session) -> None:
        self._session, self._guard = session, session.guard
        self._steps = Steps(session)
        self._tape = self._steps.tape
        self._tape.on_error = self._steps.raised
        self._call: Call | None = None
        self._in_backward = False
        self._scaler_types: set[type] = set()
        self._open_update: Any = None  # The frame of the outermost `step` that is running.

    def install(self) -> None:
        patches, steps = self._session.patches, self._steps
        self._hook_calls()
        self._wrap(torch.Tensor, "backward", self._tensor_backward)
        self._wrap(torch.autograd, "backward", self._backward)
        self._wrap(torch.autograd, "grad", self._grad)
        self._wrap(torch.optim.Optimizer, "__init__", self._new_optimizer)
        self._wrap(torch.optim.Optimizer, "zero_grad", self._clear)
        self._wrap(torch.nn.Module, "zero_grad", self._clear)
        self._wrap(torch.amp.GradScaler, "__init__", self._new_scaler)
        for kind in (torch.amp.GradScaler, *torch.amp.GradScaler.__subclasses__()):
            self._hook_scaler(kind)
        for name in ("to", "half", "bfloat16", "type"):
            self._wrap(torch.nn.Module, name, self._cast)
        for owner in (torch.nn.utils, torch.nn.utils.clip_grad):
            for name in _CLIPS:
                self._wrap(owner, name, self._clip)
        for register, hook in (
            (register_optimizer_step_pre_hook, self._before_step),
            (register_optimizer_step_post_hook, self._after_step),
        ):
            patches.on_undo(register(torch._disable_dynamo(functools.partial(hook))).remove)
        patches.on_undo(steps.forget)
        self._session.last_looks.append(steps.last_look)
        if "torch._dynamo" in sys.modules:  # Making an optimizer imports it, so there may be one.
            gc.collect()
            kinds = (issubclass(type(each), torch.optim.Optimizer) for each in gc.get_objects())
            steps.optimizers_made = sum(kinds)

    def _wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        _hide_from_compiler(hooked, callees=True)
        self._session.patches.set(owner, name, hooked)

    def _hook_calls(self) -> None:
        """Modules, custom autograd, scripted and compiled functions go on the tape whole."""
        patches, steps, outermost = self._session.patches, self._steps, self._outermost
        call_module, compile_ = torch.nn.Module.__call__, torch.compile
        apply = vars(torch.autograd.Function)["apply"].__func__
        call_scripted = torch.jit.ScriptFunction.__call__

        @functools.wraps(call_module)
        def module_call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return call_module(module, *args, **kwargs)
            if TorchReplay.running:
                TorchReplay.running.adopt(module)
                return call_module(module, *args, **kwargs)
            if not steps.inside:
                return outermost(module, functools.partial(call_module, module), args, kwargs)
            result = call_module(module, *args, **kwargs)
            if steps.peaks.wanted:
                steps.peaks.measure(module, args, result)
            return result

        @functools.wraps(apply)
        def function_apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or steps.inside or not self._tape.listening:
                return apply(cls, *args, **kwargs)
            return outermost(cls.apply, functools.partial(apply, cls), args, kwargs)

        def scripted_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or steps.inside or not self._tape.listening:
                return call_scripted(function, *args, **kwargs)
            return outermost(function, functools.partial(call_scripted, function), args, kwargs)

        @functools.wraps(compile_)
        def compile_watched(model: Any = None, *options: Any, **named: Any) -> Any:
            compiled = compile_(model, *options, **named)
            steps.is_compiled = True
            if model is None or isinstance(compiled, torch.nn.Module | type):
                return compiled

            @functools.wraps(compiled)
            def compiled_call(*args: Any, **kwargs: Any) -> Any:
                if is_compiling() or steps.inside:
                    return compiled(*args, **kwargs)
                return outermost(model, compiled, args, kwargs)

            _hide_from_compiler(compiled_call, callees=False)
            return compiled_call

        for function in (module_call, function_apply, scripted_call):
            _hide_from_compiler(function, callees=False)
        _hide_from_compiler(steps.peaks.measure, callees=True)
        patches.set(torch.nn.Module, "__call__", module_call)
        patches.set(torch.autograd.Function, "apply", classmethod(function_apply))
        patches.set(torch.jit.ScriptFunction, "__call__", scripted_call)
        patches.set(torch, "compile", compile_watched)

    def _outermost(self, function: Any, run: Any, args: Any, kwargs: Any) -> Any:
        steps, tape = self._steps, self._tape
        is_module = isinstance(function, torch.nn.Module)
        if is_module and sharding.is_sharded(function):
            steps.note_sharded(function)
        is_ours = threading.get_ident() == tape.thread and is_followed(self._session)
        if not is_ours or _is_transformed() or (is_module and _is_redirected(function)):
            return run(*args, **kwargs)
        tape.pause()
        call = evaluated = None
        with self._guard:
            if is_module:
                steps.aftermath.note_root(function)
                steps.is_compiled |= _is_compiled(function)
                if tape.refused or torch.is_grad_enabled():
                    steps.before_forward()
            if tape.admits_module_call():
                call = tape.begin(function, args, kwargs)
            if is_module and self._is_evaluation(function):
                evaluated = call or tape.begin(function, args, kwargs)
        live = None if call is None or steps.is_compiled else tape.live
        steps.inside, self._call = True, call
        try:
            with live.running() if live else _UNTRACED:
                result = run(*args, **kwargs)
        except Exception as error:
            if call is not None:
                steps.raised(call, error)
            raise
        finally:
            steps.inside, self._call = False, None
        with self._guard:
            if is_module and steps.peaks.wanted:
                steps.peaks.measure(function, args, result, outermost=True)
            if evaluated is not None:
                steps.aftermath.note_output(evaluated, result)
            if call is not None:
                tape.end(call, result)
            if call is not None or tape.awaits_backward:
                tape.listen()
        return result

    def _is_evaluation(self, module: Any) -> bool:
        """A metric is a module too, and may rightly be NaN. It has no weights."""
        if torch.is_grad_enabled() or not (self._session.steps and self._session.judging):
            return False
        return self._steps.aftermath.wants_outputs and next(module.parameters(), None) is not None

    def _tensor_backward(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._tape.pause()
        return original(*args, **kwargs)

    def _backward(
        self, original: Any, /, tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        steps, tape = self._steps, self._tape
        if TorchReplay.running and TorchReplay.running.stops_at_backward:
            TorchReplay.running.stops_at_backward = False
            raise ReachedBackward(_first(tensors))
        if self._in_backward or not is_followed(self._session):
            return original(tensors, grad_tensors, *args, **kwargs)
        tape.pause()
        tape.thread = threading.get_ident()
        taped, leaves = None, []
        tracing: Any = _UNTRACED
        with self._guard:
            if isinstance(loss := _first(tensors), torch.Tensor):
                taped = self._pass(loss, _first(grad_tensors))
                steps.note_backward(taped, loss)
                leaves = graphs.leaves_of(loss) if steps.live or not steps.has_optimizer else []
                if steps.live and not steps.is_compiled and not steps.inside:
                    tracing = steps.live.backward(steps.weights(leaves))
        was_inside, steps.inside, self._in_backward = steps.inside, True, True
        try:
            with tracing:
                result = original(tensors, grad_tensors, *args, **kwargs)
        except Exception as error:
            if taped is not None:
                steps.raised(taped, error)
            raise
        finally:
            steps.inside, self._in_backward = was_inside, False
        if leaves:
            steps.after_backward(leaves)
        return result

    def _grad(self, original: Any, /, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Asking for the weights' gradients, as values, is a backward pass too."""
        steps, tape, loss = self._steps, self._tape, _first(outputs)
        is_ours = steps.has_optimizer and not steps.inside and is_followed(self._session)
        if is_ours and isinstance(loss, torch.Tensor):
            is_weight = isinstance(_first(inputs), torch.nn.Parameter)
            is_final = not args and not kwargs.get("create_graph") and "grad_outputs" not in kwargs
            with self._guard:
                if torch._C._are_functorch_transforms_active() and not loss.ndim:
                    self._note_functional(loss)
                elif is_weight and is_final and tape.pause():
                    steps.note_backward(self._pass(loss, None), loss)
        return original(outputs, inputs, *args, **kwargs)

    def _note_functional(self, loss: Any) -> None:
        was_listening, functorch, plain = self._tape.pause(), torch._C._functorch, loss
        while functorch.is_functorch_wrapped_tensor(plain):
            plain = functorch.get_unwrapped(plain)
        with torch._C._DisableFuncTorch():
            self._steps.note_backward(
                Pass(plain.detach(), None, script_line(), is_functional=True), loss
            )
        if was_listening:
            self._tape.listen()

    def _pass(self, loss: Any, seed: Any) -> Pass:
        enclosing, self._call = self._call, None
        result = Result(enclosing, 0) if enclosing else self._tape.result_of(loss)
        value, held = self._steps.scaling.unscaled(loss), self._tape.held_bytes
        return Pass(value, result, script_line(), seed, held, enclosed=bool(enclosing))

    def _new_optimizer(self, original: Any, /, *args: Any, **kwargs: Any) -> None:
        self._steps.optimizers_made += 1
        original(*args, **kwargs)

    def _clear(self, original: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        was_listening = self._tape.pause()
        with self._guard:
            if is_followed(self._session):
                self._steps.before_clearing(_weights_of(owner))
        try:
            return original(owner, *args, **kwargs)
        finally:
            if was_listening:
                self._tape.listen()

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        if TorchReplay.running:
            raise CannotReplay("it updates weights before its backward pass")
        if _is_running(self._open_update) or is_capturing():
            return None
        self._open_update = _step_frame()
        self._tape.pause()
        closure = kwargs.get("closure", args[1] if args[1:] else None)
        if not callable(closure):
            self._steps.before_update(optimizer)
            return None
        unchecked = [optimizer]

        def checked_closure() -> Any:
            loss = closure()
            self._tape.pause()
            if unchecked:
                self._steps.before_update(unchecked.pop())
            return loss

        if "closure" in kwargs:
            return args, kwargs | {"closure": checked_closure}
        return (args[0], checked_closure, *args[2:]), kwargs

    def _after_step(self, optimizer: Any, *_: object) -> None:
        if self._open_update is _step_frame():
            self._open_update = None
            self._steps.after_update(optimizer)

    def _new_scaler(self, original: Any, scaler: Any, /, *args: Any, **kwargs: Any) -> None:
        with self._guard:
            self._hook_scaler(type(scaler))
        original(scaler, *args, **kwargs)

    def _hook_scaler(self, kind: type) -> None:
        hooks = {"scale": self._scale, "unscale_": self._unscale, "step": self._scaler_step}
        for name, around in hooks.items():
            if kind not in self._scaler_types and name in vars(kind):
                self._wrap(kind, name, around)
        self._scaler_types.add(kind)

    def _scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        if TorchReplay.running:
            return outputs
        was_listening = self._tape.pause()
        scaled = original(scaler, outputs)
        with self._guard:
            if scaled is not outputs and isinstance(outputs, torch.Tensor):
                self._steps.scaling.note_scaled(scaler, outputs)
                if result := self._tape.result_of(outputs):  # The tape has the unscaled loss.
                    self._tape.alias(scaled, result)
            if was_listening:
                self._tape.listen()
        return scaled

    def _unscale(self, original: Any, scaler: Any, optimizer: Any) -> Any:
        self._tape.pause()
        try:
            result = original(scaler, optimizer)
        except ValueError as error:
            self._steps.scaler_refused(optimizer, error)
            raise
        self._steps.scaling.note_unscaled()
        return result

    def _scaler_step(
        self, original: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        scaling = self._steps.scaling
        if not scaler.is_enabled() or scaling.stepping is not None or is_capturing():
            return original(scaler, optimizer, *args, **kwargs)
        self._tape.pause()
        scaling.stepping, checks = scaler, self._steps.checks
        try:
            result = original(scaler, optimizer, *args, **kwargs)
            if self._steps.checks == checks:  # It never called the optimizer.
                self._steps.before_update(optimizer, skipped=True)
                self._steps.after_update(optimizer)
        finally:
            scaling.stepping = None
        return result

    def _clip(self, original: Any, /, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        self._tape.pause()
        if not self._steps.scaling.gradients_are_scaled or is_capturing():
            return original(parameters, *args, **kwargs)
        weights = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        norm = original(weights, *args, **kwargs)
        with self._guard:
            limit = float(args[0] if args else kwargs[_CLIPS[original.__name__]])
            ids = frozenset(map(id, weights))
            self._steps.scaling.clip = Clip(script_line(), original.__name__, limit, norm, ids)
        return norm

    def _cast(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        before, buffers = None, {}
        with self._guard:
            before = getattr(next(module.parameters(), None), "dtype", None)
            buffers = dict(module.named_buffers())
        result = original(module, *args, **kwargs)
        with self._guard:
            after = getattr(next(module.parameters(), None), "dtype", None)
            if after in HALVES and after != before:
                self._steps.updates.note_cast(module, script_line())
            for name, buffer in module.named_buffers():
                tables.note_cast(buffers.get(name, buffer), buffer)
        return result


def _weights_of(owner: Any) -> Iterator[Any]:
    if isinstance(owner, torch.nn.Module):
        yield from owner.parameters()
    else:
        yield from (each for group in owner.param_groups for each in group["params"])


def _first(tensors: Any) -> Any:
    return tensors[0] if isinstance(tensors, tuple | list) and tensors else tensors


def _is_transformed() -> bool:
    """Under vmap, `grad` or the tracer, tensors mean nothing once the transform returns."""
    return bool(torch._C._are_functorch_transforms_active() or torch._C._get_tracing_state())


def _is_compiled(module: Any) -> bool:
    return "_orig_mod" in module._modules or vars(module).get("_compiled_call_impl") is not None


def _is_redirected(module: Any) -> bool:
    """Lightning lends `forward` to `training_step` for one call, which cannot be made again."""
    state = vars(vars(module).get("_modules", {}).get("module") or module)
    return "forward" in state and "Redirection" in getattr(state["forward"], "__qualname__", "")


def _step_frame() -> Any:
    """Return the frame of torch's wrapper round `step`, which calls the hooks."""
    frame: Any = sys._getframe(2)
    while frame is not None and frame.f_globals.get("__name__") != "torch.optim.optimizer":
        frame = frame.f_back
    return frame


def _is_running(wanted: Any) -> bool:
    frame: Any = sys._getframe() if wanted is not None else None
    while frame is not None and frame is not wanted:
        frame = frame.f_back
    return frame is not None
