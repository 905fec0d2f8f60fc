"""Save a failing step as a probe that `verify` and `repair` accept."""

import contextlib
import functools
import itertools
import json
import math
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any

import torch

from dtype_lint.model.watching import Fault
from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.failures import CannotRun
from dtype_lint.runtime.importing import imported_files
from dtype_lint.source.projects import is_within
from dtype_lint.watch.pytorch import sharding
from dtype_lint.watch.pytorch.encoding import Encoder
from dtype_lint.watch.pytorch.nests import replaced, tensors_in
from dtype_lint.watch.pytorch.redacting import redacted
from dtype_lint.watch.pytorch.replay import Pass, TorchReplay
from dtype_lint.watch.pytorch.restoring import STEP_FILE, TENSORS_FILE, run_step
from dtype_lint.watch.pytorch.sandbox import wrapped_module
from dtype_lint.watch.pytorch.tape import Call, Input, Result
from dtype_lint.watch.session import Session
from dtype_lint.watch.shielding import unnoticed

_PROBE = '''\
"""A failing training step, saved by `dtype-lint watch`. It runs the model's current source."""

import torch  # noqa: F401

from dtype_lint.watch.pytorch.restoring import SavedStep

run = SavedStep(__file__).run
'''


def save(replay: TorchReplay, parent: str, session: Session, fault: Fault) -> str:
    """Return the path of the probe."""
    taped = _failing_pass(replay)
    if taped.enclosed and taped.loss is not None:
        raise CannotRun("the compiled function also updates the weights")
    assert taped.result is not None
    _lift_functions(replay, taped)
    calls = taped.calls()
    for call in calls:
        is_op = not isinstance(call.function, torch.nn.Module) and call.within is not call
        if is_op and fault.origin and call.line == (fault.origin.path, fault.origin.line):
            raise CannotRun("the line is in no module or top-level function, which it could import")
    places = {call: index for index, call in enumerate(calls)}

    def special(value: Any) -> Any:
        if isinstance(value, Result):
            return ["result", places[value.call], value.index]
        if isinstance(value, Input):
            return ["input", encoder.encode(value.tensor), value.requires_grad]
        return None

    encoder = Encoder(replay.snapshot, special)
    step: dict[str, Any] = {
        "calls": [_describe(call, encoder) for call in calls],
        "loss": None if taped.loss is None else special(taped.result),
        "objects": encoder.objects,
        "device": session.device or "cpu",
        "script": _script(),
    }
    if step["script"] is None and '["name", "__main__"' in json.dumps(step):
        raise CannotRun("its classes are defined in a notebook, and not in a file")
    step = redacted(step, _outcome_test(step, encoder.tensors, fault))
    step["path"] = _import_folders()
    rank = "" if session.rank is None else f"-rank-{session.rank}"
    return _write(parent, f"step-{fault.step}{rank}", json.dumps(step), encoder.tensors)


def _script() -> str | None:
    """Python has removed `__file__` by the time that it exits."""
    main = sys.modules["__main__"]
    path = getattr(main, "__file__", None) or getattr(main.__loader__, "path", None)
    return path and os.path.abspath(path)


def _import_folders() -> list[str]:
    files = [*imported_files(), os.path.realpath(_script() or os.sep)]
    folders = (os.path.realpath(each) for each in sys.path if not each.startswith(sys.base_prefix))
    return [each for each in folders if any(is_within(file, each) for file in files)]


def _outcome_test(step: Any, tensors: dict[str, Any], fault: Fault) -> Callable[[Any], bool]:
    """Return what tells whether another version of a step runs as this one does."""

    def outcome(version: Any, dtype: str) -> str:
        try:
            with (
                unnoticed(),
                torch.inference_mode(False),
                torch.autocast(step["device"], enabled=False),
            ):
                values = tensors_in(run_step(version, tensors, _loaded, dtype))
        except Exception as error:
            return type(error).__name__
        return " ".join(f"{each.float().mean().item():.3g}" for each in values)

    plain = json.loads(json.dumps(step))
    wanted = {dtype: outcome(plain, dtype) for dtype in ("float32", fault.dtype or "float16")}
    if len(set(wanted.values())) == 1:
        raise CannotRun("it does not fail without the rest of the script")
    return lambda version: all(outcome(version, dtype) == wanted[dtype] for dtype in wanted)


def _loaded(module: str, name: str) -> Any:
    return functools.reduce(getattr, filter(None, name.split(".")), sys.modules[module])


def _failing_pass(replay: TorchReplay) -> Pass:
    for each in replay.passes[:-1]:
        if not replay.of([each]).run().finite:
            return each
    return replay.passes[-1]


def _lift_functions(replay: TorchReplay, taped: Pass) -> None:
    """Replace the ops of a loss function by one call of it, where that gives the same loss."""
    calls = taped.calls()
    assert taped.result is not None
    for function in dict.fromkeys(call.within for call in calls if call.within):
        outside = [call for call in calls if call.within is not function]
        results = {(r.call, r.index) for r in (taped.result, *_results_taken(outside))}
        own = [(call, index) for call, index in results if call.within is function]
        if len(own) != 1 or own[0][1]:
            continue
        call = own[0][0]
        fields = ("function", "arguments", "needs", "inputs", "random_state", "line", "within")
        before = {name: getattr(call, name) for name in fields}
        wanted = replay.of([taped]).run(wide=True).loss
        for name in fields:
            setattr(call, name, getattr(function, name))
        call.line, call.within = None, call
        try:
            is_same = math.isclose(replay.of([taped]).run(wide=True).loss, wanted, rel_tol=1e-4)
        except Exception:
            is_same = False
        for name, value in () if is_same else before.items():
            setattr(call, name, value)


def _results_taken(calls: Sequence[Call]) -> list[Result]:
    found: list[Result] = []
    replaced([call.arguments for call in calls], Result, found.append)
    return found


def _describe(call: Call, encoder: Encoder) -> dict[str, Any]:
    autocast = next((dtype for _, dtype in call.autocast), None)
    module = call.function if isinstance(call.function, torch.nn.Module) else None
    chain = []
    while module is not None:
        chain.append(module)
        module = wrapped_module(module)
    accelerated = any("_original_forward" in vars(each) for each in chain)
    autocast = sharding.accelerate_dtype() if accelerated else autocast
    return {
        "function": encoder.encode(call.function),
        "arguments": encoder.encode(call.arguments),
        "line": call.line,
        "gradients": call.gradients,
        "autocast": autocast and dtype_name(autocast),
        "widens_result": accelerated,
        "narrows_inputs": any(map(sharding.compute_dtype, chain)),
        "random_state": encoder.encode(call.random_state),
    }


def _write(parent: str, name: str, text: str, tensors: dict[str, Any]) -> str:
    """It holds training data, so only its owner may read it."""
    size = sum(each.numel() * each.element_size() for each in tensors.values())
    os.makedirs(parent, exist_ok=True)
    if 2 * size > shutil.disk_usage(parent).free:
        raise CannotRun(f"its {size / 1e9:.1f} GB would take most of the free disk")
    for number in itertools.count(1):
        folder = os.path.join(parent, name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)
            break

    def create(file_name: str) -> IO[bytes]:
        path = os.path.join(folder, file_name)
        return open(path, "xb", opener=lambda each, flags: os.open(each, flags, 0o600))

    with create(TENSORS_FILE) as file:
        torch.save(tensors, file)
    for file_name, content in ((".gitignore", "*\n"), (STEP_FILE, text), ("probe.py", _PROBE)):
        with create(file_name) as file:
            file.write(content.encode())
    return os.path.join(folder, "probe.py")
