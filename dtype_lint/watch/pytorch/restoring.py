"""Run a saved step, in the precision that `verify` or `repair` asks for."""

import functools
import importlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch

from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime.cuda_autocast import follow_cuda_policy
from dtype_lint.runtime.failures import CannotRun, definitions_of, not_made
from dtype_lint.runtime.importing import left_out
from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.twins.pytorch.plans import HALVES
from dtype_lint.watch.pytorch.encoding import NARROWED, Decoder
from dtype_lint.watch.pytorch.nests import replaced
from dtype_lint.watch.pytorch.replay import all_finite, evaluate
from dtype_lint.watch.pytorch.sandbox import Ops, attention_in_any_dtype, widened
from dtype_lint.watch.pytorch.sharding import casting_inputs
from dtype_lint.watch.pytorch.tape import Call, Input, Result

STEP_FILE, TENSORS_FILE = "step.json", "tensors.pt"
_SCRIPT = ("__main__", "__mp_main__")

Finder = Callable[[str, str], Any]  # From the names of a module and of something in it.


class SavedStep:
    def __init__(self, probe: str) -> None:
        self._folder = os.path.dirname(os.path.abspath(probe))
        with open(os.path.join(self._folder, STEP_FILE), encoding="utf-8") as file:
            self._step = json.load(file)
        sys.path[:0] = [each for each in self._step["path"] if each not in sys.path]
        device = self._step["device"]
        if device != "cpu" and not getattr(torch, device).is_available():
            self._step["device"] = "cpu"
            follow_cuda_policy()

    def run(self, dtype: str) -> dict[str, Any]:
        path = os.path.join(self._folder, TENSORS_FILE)
        tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return run_step(self._step, tensors, self._find, dtype)

    def _find(self, module: str, name: str) -> Any:
        with definitions_of(None, ()):
            found = self._script if module in _SCRIPT else importlib.import_module(module)
        try:
            return functools.reduce(getattr, filter(None, name.split(".")), found)
        except AttributeError:
            if (first := name.partition(".")[0]) in left_out:
                raise CannotRun(not_made(first)) from None
            where = self._step["script"] if module in _SCRIPT else module
            raise CannotRun(f"{where} does not define {name}") from None

    @functools.cached_property
    def _script(self) -> Any:
        path = self._step["script"]
        wanted = re.findall(r'"name", "__(?:mp_)?main__", "(\w+)', json.dumps(self._step))
        spec = importlib.util.spec_from_file_location("dtype_lint_script", path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        with Patches() as patches, definitions_of(path, wanted):
            patches.set(sys, "argv", self._step.get("argv", [path]))  # Older steps have one.
            spec.loader.exec_module(module)
        return module


def run_step(step: Any, tensors: Mapping[str, Any], find: Finder, dtype: str) -> dict[str, Any]:
    """Return the loss, and a zero that is NaN if any gradient is not finite."""
    wanted = getattr(torch, dtype)
    calls, weights, loss = _restore(step, tensors, find, wanted)

    def autocast(call: Call) -> Any:
        return call.autocast if wanted in HALVES else ()

    def take(source: Input) -> Any:
        is_weight = isinstance(source.tensor, torch.nn.Parameter)
        return source.tensor if is_weight else source.tensor.requires_grad_(source.requires_grad)

    with ExitStack() as stack:
        patches = stack.enter_context(Patches())
        patches.wrap(torch.nn.functional, "scaled_dot_product_attention", attention_in_any_dtype)
        if wanted not in HALVES:  # The source may name a half type itself.
            stack.enter_context(Ops(None, wide=True))
        results = evaluate(calls, take, autocast)
        if loss is None:
            return {"the result": results[calls[-1]]}
        value = results[loss.call][loss.index]
        if value.requires_grad and value.isfinite().all():
            value.backward(torch.ones_like(value))
    gradients = [each.grad for each in weights if each.grad is not None]
    broken = next((each for each in gradients if not all_finite([each])), None)
    return {"loss": value.detach(), "gradients": torch.zeros(()) if broken is None else broken}


def _restore(
    step: Any, tensors: Mapping[str, Any], find: Finder, dtype: Any
) -> tuple[list[Call], list[Any], Result | None]:
    device = step["device"]
    calls: list[Call] = []

    def tensor(key: str) -> Any:
        saved = tensors[key]
        is_half = saved.dtype in HALVES or key.startswith(NARROWED)
        return saved.to(device, dtype if is_half else None, copy=True)

    special: dict[str, Callable[..., Any]] = {
        "result": lambda place, index: Result(calls[place], index),
        "input": lambda value, requires_grad: Input(value, 0, requires_grad),
        "device": lambda name: torch.device("cpu" if name == "cpu" else device),
    }
    decoder = Decoder(step["objects"], tensor, find, special)
    for order, saved in enumerate(step["calls"]):
        function = decoder.decode(saved["function"])
        function = _widening(function) if saved["widens_result"] else function
        function = casting_inputs(function, dtype) if saved["narrows_inputs"] else function
        state = replaced(decoder.decode(saved["random_state"]), torch.Tensor, torch.Tensor.cpu)
        line = saved["line"] and SourceLine(*saved["line"])
        autocast = ((device, dtype),) if saved["autocast"] else ()
        arguments = decoder.decode(saved["arguments"])
        calls.append(Call(function, line, saved["gradients"], autocast, state, order, 0, arguments))
    return calls, decoder.weights, decoder.decode(step["loss"])


def _widening(function: Any) -> Any:
    return lambda *args, **kwargs: replaced(function(*args, **kwargs), torch.Tensor, widened)
