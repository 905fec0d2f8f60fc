"""A function that takes the name of a dtype, and sets up the precision itself."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from dtype_lint.runtime.failures import describe
from dtype_lint.runtime.importing import framework_imports, when_imported
from dtype_lint.runtime.jobs import Job, Variant
from dtype_lint.runtime.layers import module_types
from dtype_lint.verifier.worker.devices import choose_device
from dtype_lint.verifier.worker.subjects.base import PROBE, Check, StartAgain, Subject


def takes_one_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind("float32")
    except TypeError:
        return False
    return True


def names_a_dtype(parameter: str) -> bool:
    return re.search(r"type|precision|policy|^dt?$", parameter) is not None


class Probe(Subject):
    checks = (PROBE,)
    weights = "the probe's own"

    def __init__(self, function: Callable[[str], Any], job: Job) -> None:
        super().__init__()
        self._function, self._job = function, job
        self._torch_on_gpu = self._asks_for_cpu_autocast = False
        if job.options.device != "cpu":
            when_imported("torch", self._default_to_gpu)  # It may import torch only when called.

    def run(self, check: Check, variant: Variant, loss_scale: float) -> Mapping[str, Any]:
        return {"the result": self._function(variant.dtype)}

    def warnings(self, variant: Variant) -> Iterable[str]:
        options = self._job.options
        has_mode = options.modes not in (None, ("cast",))
        if options.init or options.inputs or options.weights or options.checks or has_mode:
            yield "--init, --input, --weights, --mode and --checks do not apply to a probe"
        if reason := self._job.setup.on_cpu_because:
            yield f"it ran on the CPU, as {reason}"

    def first_run_ended(self, result: Mapping[str, Any] | None, error: Exception | None) -> None:
        setup, wanted = self._job.setup, self._job.options.device
        choose_device(wanted, (each.module for each in framework_imports))
        if self._builds_model(result):
            failure = describe(error) if error else ""
            raise StartAgain(replace(setup, builds_model=True, probe_failure=failure))
        if self._asks_for_cpu_autocast:
            raise StartAgain(replace(setup, on_cpu_because="it asks for the CPU's autocast"))
        if self._torch_on_gpu and error is not None and wanted != "cuda":
            raise StartAgain(replace(setup, on_cpu_because=f"it fails on CUDA: {describe(error)}"))

    def _builds_model(self, result: Mapping[str, Any] | None) -> bool:
        """`build(width)` looks like a probe, until it returns a model or cannot use a dtype."""
        if self._job.target.name in ("", "run") or not framework_imports:
            return False
        if result is not None:
            return isinstance(result["the result"], module_types())
        first = next(iter(inspect.signature(self._function).parameters))
        return not names_a_dtype(first)

    def _default_to_gpu(self, torch: Any) -> None:
        if not torch.cuda.is_available():
            return
        self._torch_on_gpu = True
        torch.set_default_device("cuda")
        enter = torch.autocast.__enter__

        def enter_region(region: Any) -> Any:
            self._asks_for_cpu_autocast |= region.device == "cpu"
            return enter(region)

        torch.autocast.__enter__ = enter_region
