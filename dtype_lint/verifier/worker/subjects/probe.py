"""A function that takes the name of a dtype, and sets up the precision itself."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dtype_lint.model.targets import Options
from dtype_lint.runtime.failures import CannotRun, describe
from dtype_lint.runtime.importing import framework_imports
from dtype_lint.runtime.jobs import Variant
from dtype_lint.verifier.worker.subjects.base import Check, Subject, choose_device


class Probe(Subject):
    checks = (Check("the probe"),)
    weights = "the probe's own"

    def __init__(self, function: Callable[[str], Any], name: str, options: Options) -> None:
        try:
            inspect.signature(function).bind("float32")
        except TypeError:
            raise CannotRun(f"{name} must take one argument, the name of a dtype") from None
        self._function, self._options = function, options
        self._warnings: list[str] = []
        self._asks_for_cpu_autocast = False
        self._waiting_for_imports = not framework_imports
        if options.init or options.inputs or options.weights or options.modes != ("cast",):
            self._warnings.append("--init, --input, --weights and --mode do not apply to a probe")
        if framework_imports:
            self._choose_device()

    def run(self, check: Check, variant: Variant, loss_scale: float) -> Mapping[str, Any]:
        return {"the result": self._function(variant.dtype)}

    def warnings(self, variant: Variant) -> Iterable[str]:
        return self._warnings

    def adapt(self, error: Exception | None) -> bool:
        if self._waiting_for_imports:  # It may import its framework only when it is called.
            self._waiting_for_imports = False
            self._choose_device()
            return bool(framework_imports)
        if not self._torch_on_gpu() or (error is None and not self._asks_for_cpu_autocast):
            return False
        if error is not None and not self._asks_for_cpu_autocast:
            if self._options.device == "cuda":
                return False
            self._warnings.append(f"it ran on the CPU, as it fails on CUDA: {describe(error)}")
        else:
            self._warnings.append("it ran on the CPU, as it asks for the CPU's autocast")
        sys.modules["torch"].set_default_device("cpu")
        self.device = "cpu"
        return True

    def _torch_on_gpu(self) -> bool:
        return self.device != "cpu" and any(each.module == "torch" for each in framework_imports)

    def _choose_device(self) -> None:
        self.device = choose_device(self._options.device, (i.module for i in framework_imports))
        if not self._torch_on_gpu():
            return
        torch = sys.modules["torch"]
        torch.set_default_device("cuda")
        start = torch.autocast.__init__

        def init(region: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
            self._asks_for_cpu_autocast |= device_type == "cpu"
            start(region, device_type, *args, **kwargs)

        torch.autocast.__init__ = init
