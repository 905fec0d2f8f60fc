"""Keep what is needed to compute a loss again: the outermost module calls, and the ops between.

Only inputs are held. A result is known by the call that made it, so activations are freed as
usual, and a call is forgotten when nothing that it led to is alive.
"""

import inspect
import itertools
import math
import random
import re
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime.twins.pytorch.plans import HALVES
from dtype_lint.watch.pytorch import tables
from dtype_lint.watch.pytorch.live import LiveStep
from dtype_lint.watch.pytorch.nests import replaced, tensors_in
from dtype_lint.watch.session import Session
from dtype_lint.watch.sites import model_frames, model_line

MOST_HELD_BYTES = 2**29
_INSPECTIONS = frozenset({"isnan", "isinf", "isfinite", "item", "__float__"})
_MOST_CALLS, _FEW_WRITES = 20_000, 3
_MOST_CALLS_WITHOUT_GRADIENTS = 6  # Enough for a teacher or a frozen encoder; more is evaluation.
_MOST_CALLS_SEARCHED = 4
_HAS_MPS = torch.backends.mps.is_available()
_UNTRACED = nullcontext()
_MODULE_STATE = frozenset(vars(torch.nn.Module()))
_RANDOM = re.compile(r"rand|dropout|bernoulli|multinomial|normal_?$|gumbel|uniform|attention|rrelu")
_WRITES = re.compile(r"[^_]_$|^__(setitem|i(add|sub|mul|div|truediv|pow))__$")


@dataclass(eq=False)
class Call:
    function: Any
    line: SourceLine | None
    gradients: bool
    autocast: tuple[tuple[str, Any], ...]
    random_state: Any
    order: float
    born: int  # The number of updates before the oldest call that it depends on.
    arguments: Any = None
    needs: list["Call"] = field(default_factory=list)
    inputs: list["Input"] = field(default_factory=list)
    within: "Call | None" = None  # The script's function, such as a loss, that ran this op.


@dataclass(slots=True, eq=False)
class Result:
    call: Call
    index: int
    writes: tuple[Call, ...] = ()  # Calls that changed it through a view.


@dataclass(eq=False)
class Input:
    tensor: Any
    version: int
    requires_grad: bool
    device: Any = None  # Where it was, once only a copy on the host is held.


def ancestry(last: Iterable[Call]) -> list[Call]:
    """Return these calls and all that they need, in the order in which they ran."""
    found, waiting = set(), list(last)
    while waiting:
        if (call := waiting.pop()) not in found:
            found.add(call)
            waiting += call.needs
    return sorted(found, key=lambda call: call.order)


def is_weight(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or (tensor.requires_grad and tensor.is_leaf)


def version_of(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _accelerator() -> Any:
    """Return the module of the device that the process has begun to use, if it has."""
    for module in (torch.cuda, getattr(torch, "xpu", None)):
        if module and module.is_initialized():
            return module
    return torch.mps if _HAS_MPS else None


def is_capturing() -> bool:
    """While a CUDA graph is captured, nothing may be read from the device."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def random_state(with_host: bool = True) -> tuple[Any, Any, Any]:
    on_device = device.get_rng_state() if (device := _accelerator()) else None
    return torch.get_rng_state(), on_device, _host_state() if with_host else None


def _host_state() -> tuple[Any, Any]:
    """Layer drop and masking often draw from Python's or NumPy's generator."""
    name, key, *rest = np.random.get_state()
    return random.getstate(), (name, np.asarray(key).tolist(), *rest)


def set_random_state(state: tuple[Any, Any, Any]) -> None:
    torch.set_rng_state(state[0])
    if state[2] is not None:
        random.setstate(state[2][0])
        np.random.set_state(state[2][1])
    if state[1] is not None and (device := _accelerator()):
        device.set_rng_state(state[1])


def autocast_state() -> tuple[tuple[str, Any], ...]:
    devices = ("cpu", "cuda", "mps", "xpu") if torch._C._is_any_autocast_enabled() else ()
    return tuple((d, torch.get_autocast_dtype(d)) for d in devices if torch.is_autocast_enabled(d))


@lru_cache(maxsize=2048)
def _traits(name: str) -> tuple[bool, bool]:
    return bool(_RANDOM.search(name)), bool(_WRITES.search(name))


def is_followed(session: Session) -> bool:
    if is_capturing():
        session.blind = "its steps run in a CUDA graph, which calls no Python"
        return False
    return session.active and not session.replaying


class Tape(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._results: dict[int, tuple[Any, Result]] = {}
        self._inputs: weakref.WeakValueDictionary[int, Input] = weakref.WeakValueDictionary()
        self._orders = itertools.count()
        self._module_calls: deque[weakref.ref[Call]] = deque(maxlen=_MOST_CALLS_SEARCHED)
        self._calls = self._calls_without_gradients = 0
        # Python's and NumPy's random state is slow to read. It is read for this many more module
        # calls, and for ever once one of them draws from it.
        self._host_trials = 32.0
        self._has_gradients = False
        self.listening = False
        self.thread = threading.get_ident()
        self.updates = self.held_bytes = 0
        self.misses_ops = False  # A gradient flows through ops before any module is called.
        self.last_scalar: tuple[Any, Result] | None = None
        self.refused: tuple[Any, Result] | None = None  # The script has seen that it is not finite.
        self.on_error: Any = None
        self.live: LiveStep | None = None  # While a step is followed in float32.
        # A saved step must run the source of a loss function, and not a list of its ops.
        self.notes_functions = bool(session.settings.save_to)
        self._callers: set[int] = set()
        self._function: tuple[Any, Call | None] = None, None

    def listen(self) -> None:
        """Go beneath the script's own modes, which must stay on top to be popped."""
        if not self.listening:
            others = _pop_modes()
            keeps_bottom = bool(others) and type(others[0]).__name__ == "DeviceContext"
            others.insert(int(keeps_bottom), self)
            _push_modes(others)
            self.listening = True

    def pause(self) -> bool:
        """Stop listening, and tell whether it was."""
        if not self.listening or threading.get_ident() != self.thread:
            return False
        modes = _pop_modes()
        _push_modes([each for each in modes if each is not self])
        # While it handles an op, torch holds it off the stack, and will put it back.
        self.listening = not any(each is self for each in modes)
        return not self.listening

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        session, call = self._session, None
        name = getattr(func, "__name__", "")
        if (name == "__get__" and _is_metadata(func)) or not is_followed(session):
            return func(*args, **kwargs)
        is_random, writes = _traits(name)
        with session.guard:
            tensors = tensors_in((args, kwargs) if kwargs else args)
            if name in _INSPECTIONS and tensors:
                self._note_inspection(tensors[0])
            if any(map(self._concerns_loss, tensors)):
                call = self.begin(func, args, kwargs, is_random)
                call.within = self._running_function() if self._callers else None
                if writes and args:
                    self._before_write(args[0])
        if call is None:
            return func(*args, **kwargs)
        try:
            with self.live.running() if self.live else _UNTRACED:
                result = func(*args, **kwargs)
        except Exception as error:
            self.on_error(call, error)
            raise
        with session.guard:
            if writes and args and isinstance(args[0], torch.Tensor):
                self._note_write(call, args[0])
            self.end(call, args[0] if name == "__setitem__" else result)
        return result

    def _concerns_loss(self, tensor: Any) -> bool:
        """Arithmetic on half-precision targets has no gradient, but float32 would redo it."""
        return id(tensor) in self._results or tensor.requires_grad or tensor.dtype in HALVES

    def _note_inspection(self, tensor: Any) -> None:
        """The script is about to wait for this value, so reading it adds no pause of our own."""
        result = self.result_of(tensor)
        is_loss = self._has_gradients and tensor.requires_grad and not tensor.ndim
        if result and is_loss and not math.isfinite(tensor.item()):
            self.refused = tensor.detach(), result

    def _running_function(self) -> Call | None:
        """Return the outermost plain function that began after the last module returned."""
        frames = [each for each in model_frames() if id(each) not in self._callers]
        if not frames or frames[-1] is self._function[0]:
            return self._function[1] if frames else None
        frame, call = frames[-1], None
        code = frame.f_code
        function = frame.f_globals.get(code.co_name)
        takes_any = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        if getattr(function, "__code__", None) is code and not takes_any:
            values, names = frame.f_locals, code.co_varnames
            given = {n: values.get(n) for n in names[: code.co_argcount + code.co_kwonlyargcount]}
            call = self.begin(function, (), given)
        self._function = frame, call
        return call

    def admits_module_call(self) -> bool:
        if self.notes_functions:
            self._callers, self._function = set(map(id, model_frames())), (None, None)
        if torch.is_grad_enabled():
            self._calls_without_gradients, self._has_gradients = 0, True
            return True
        self._calls_without_gradients += 1
        if self._calls_without_gradients <= _MOST_CALLS_WITHOUT_GRADIENTS:
            return not torch.is_inference_mode_enabled()
        if not self._has_gradients:
            self._results.clear()
        return False

    @property
    def awaits_backward(self) -> bool:
        return self._has_gradients

    def begin(self, function: Any, args: Any, kwargs: Any, is_random: bool = True) -> Call:
        self._calls += 1
        if self._calls > _MOST_CALLS or (self.held_bytes > MOST_HELD_BYTES and self._calls > 256):
            self._results.clear()  # No backward pass is coming.
            self._calls = self.held_bytes = 0
        state = random_state(self._host_trials > 0) if is_random else None
        order, gradients = next(self._orders), torch.is_grad_enabled()
        call = Call(function, model_line(), gradients, autocast_state(), state, order, self.updates)
        call.arguments = replaced((args, kwargs), torch.Tensor, lambda t: self._source(call, t))
        return call

    def _source(self, call: Call, tensor: Any) -> Result | Input:
        result = self.result_of(tensor) or self._left_on_a_module(tensor, call)
        if result and not is_weight(tensor):
            call.needs += (result.call, *result.writes)
            call.born = min(call.born, result.call.born)
            return result
        requires_grad = tensor.requires_grad
        if tensor.grad_fn is not None:
            self.misses_ops = True
            tensor = tensor.detach()
        if not requires_grad and not is_weight(tensor) and version_of(tensor) > _FEW_WRITES:
            tensor = tensor.clone()  # The script refills it, perhaps before the step is judged.
        if not isinstance(tensor, torch.nn.Parameter):
            self.misses_ops |= tensor.dtype in HALVES and tables.were_cast()  # It may be from one.
            self.held_bytes += tensor.numel() * tensor.element_size()
        known, version = self._inputs.get(id(tensor)), version_of(tensor)
        if known is None or known.tensor is not tensor or known.version != version:
            known = self._inputs[id(tensor)] = Input(tensor, version, requires_grad)
        call.inputs.append(known)
        return known

    def _before_write(self, tensor: Any) -> None:
        """The calls that have read this input, and the write itself, need its old values."""
        known = self._inputs.get(id(tensor))
        if known is not None and known.tensor is tensor and not is_weight(tensor):
            known.tensor = tensor.clone()
            known.version = version_of(known.tensor)

    def _left_on_a_module(self, tensor: Any, reader: Call) -> Result | None:
        """A layer may leave a result, such as a router's loss, in an attribute for the script."""
        if tensor.grad_fn is None:
            return None
        for maker in filter(None, (each() for each in reversed(self._module_calls))):
            if found := _attribute_with(tensor, maker.function):
                call = Call(getattr, None, True, (), None, reader.order - 0.5, maker.born)
                call.arguments, call.needs = (found, {}), [maker]
                self.end(call, getattr(*found))
                return self.result_of(tensor)
        return None

    def end(self, call: Call, returned: Any) -> None:
        if call.gradients and isinstance(call.function, torch.nn.Module):
            self._module_calls.append(weakref.ref(call))
            if 0 < self._host_trials < math.inf:
                has_drawn = call.random_state[2] != _host_state()
                self._host_trials = math.inf if has_drawn else self._host_trials - 1
        for index, tensor in enumerate(tensors_in(returned)):
            if not is_weight(tensor):
                result = Result(call, index)
                self.alias(tensor, result)
                if tensor.requires_grad and not tensor.ndim:
                    self.last_scalar = tensor.detach(), result

    def alias(self, tensor: Any, result: Result) -> None:
        key, results = id(tensor), self._results
        results[key] = weakref.ref(tensor, lambda _: results.pop(key, None)), result

    def result_of(self, tensor: Any) -> Result | None:
        known = self._results.get(id(tensor))
        return known[1] if known and known[0]() is tensor else None

    def _note_write(self, call: Call, tensor: Any) -> None:
        for each in call.inputs:
            if each.tensor is tensor:  # A weight, which is not copied.
                each.version = version_of(tensor)
        base = tensor._base
        if base is not None and (old := self.result_of(base)):
            self.alias(base, Result(old.call, old.index, (*old.writes, call)))

    def after_backward(self) -> None:
        self._calls = self._calls_without_gradients = self.held_bytes = 0
        self._has_gradients, self._function = False, (None, None)
        self.last_scalar = self.refused = None
        self._module_calls.clear()

    def forget(self) -> None:
        self.pause()
        self.after_backward()
        self._results.clear()
        self.live = None

    def after_update(self, optimizers: int) -> None:
        """Forget calls on old weights. A generator's output outlives its critic's update."""
        self.updates += 1
        for key, (_, result) in list(self._results.items()):
            if result.call.born <= self.updates - optimizers:
                self._results.pop(key, None)


def _attribute_with(tensor: Any, module: Any) -> tuple[Any, str] | None:
    for layer in module.modules():
        for name in vars(layer).keys() - _MODULE_STATE:
            if any(each is tensor for each in tensors_in(vars(layer)[name])):
                return layer, name
    return None


def _is_metadata(getter: Any) -> bool:
    name = getattr(getter.__self__, "__name__", "")
    return name not in ("T", "mT", "H", "mH", "data", "real", "imag")


def _pop_modes() -> list[Any]:
    count = torch._C._len_torch_function_stack()
    return [torch._C._pop_torch_function_stack() for _ in range(count)][::-1]


def _push_modes(modes: list[Any]) -> None:
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)
