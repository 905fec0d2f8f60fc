"""What every kind of target offers to the verifier."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dtype_lint.runtime import tracers
from dtype_lint.runtime.failures import WrongFlag
from dtype_lint.runtime.jobs import Variant

FLOAT32 = Variant("float32", None)


class Check(NamedTuple):
    """One way of running a model."""

    name: str
    compiled: bool = False
    gradients: bool = False
    training: bool = False


FORWARD = Check("forward")
GRADIENTS = Check("backward", gradients=True)
TRAINING = Check("training", gradients=True, training=True)


class Subject:
    checks: tuple[Check, ...] = (FORWARD,)
    has_modes = False
    device = "cpu"
    weights: str | None = None
    init: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()

    def run(self, check: Check, variant: Variant, loss_scale: float) -> Mapping[str, Any]:
        """Return results by name. Gradients come back divided by `loss_scale`."""
        raise NotImplementedError

    def warnings(self, variant: Variant) -> Iterable[str]:
        return ()

    def adapt(self, error: Exception | None) -> bool:
        """Learn from the first float32 run, and tell whether it has to be made again."""
        return False


def choose_device(wanted: str, packages: Iterable[str]) -> str:
    """Name the device on which these packages' frameworks will run."""
    names = dict.fromkeys(filter(tracers.has_adapter, map(tracers.engine_of, packages)))
    for name in names if wanted != "cpu" else ():
        if gpu := tracers.adapter(name).gpu_name():
            return f"cuda ({gpu})"
    if wanted == "cuda":
        blind = f"{' and '.join(names)} sees no GPU" if names else "the target uses no framework"
        raise WrongFlag(f"--device cuda was given, but {blind}; use --device cpu")
    return "cpu"
