"""What is sent to a worker process, and the events that it sends back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dtype_lint.model.targets import Options, Target
from dtype_lint.model.verdicts import Result

JOB_FILE, EVENTS_FILE, LOG_FILE, FAULT_FILE = "job", "events", "log", "fault"
FRAMEWORKS = ("torch", "tensorflow", "tf_keras", "keras", "jax", "flax", "equinox", "haiku")

Float32Change = Literal["identical", "rounding", "changed", "not compared"]


class Variant(NamedTuple):
    dtype: str
    mode: str | None


class Import(NamedTuple):
    """A framework to import ahead of the target, and the variables that the target sets for it."""

    module: str
    environment: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Setup:
    """What earlier attempts at the float32 run have shown."""

    on_cpu_because: str = ""  # Why a probe cannot use the GPU.
    spoiling: tuple[tuple[str, ...], ...] = ()  # Guessed inputs that broke the CUDA context.
    builds_model: bool = False  # The function is no probe: it returns a model.
    probe_failure: str = ""  # Why it was thought so, if it raised.


@dataclass(frozen=True)
class Job:
    """One process, which runs one precision: no state can then pass from one to another."""

    target: Target
    options: Options
    task: str = ""  # "module:function"
    variant: Variant | None = None
    setup: Setup = Setup()
    reference: str = ""  # The folder in which the float32 run leaves its results.
    compare_float32: str | None = None  # The folder of an earlier one, to compare them with.
    explain: bool = True  # Trace a failure, to find its origin.
    profile: bool = False  # Trace a pass too, for its layers.
    overlay: Mapping[str, str] = field(default_factory=dict)  # Real path -> the copy to import.
    after_loading: str = ""  # Source to run on a checkpoint's `model`.
    search_path: tuple[str, ...] = ()
    cache: str | None = None  # A folder for compiled code, which later jobs then reuse.
    payload: object = None


class Stage(NamedTuple):
    """A step has begun, and the time limit starts again."""

    text: str
    in_half: bool = False  # The target itself is running in half precision.


class Loaded(NamedTuple):
    """The target was imported."""

    variants: tuple[Variant, ...]
    device: str
    imports: tuple[Import, ...]


class Judged(NamedTuple):
    """A verdict. Until it is final, its last check is the one that is running."""

    result: Result
    final: bool = False


class Again(NamedTuple):
    """The float32 run has to be made again, in a new process."""

    setup: Setup


class Inferred(NamedTuple):
    """A class's arguments, inputs and weights are saved. Finding them has used the process up."""

    imports: tuple[Import, ...]


class Imported(NamedTuple):
    """The real paths of the source files, outside the frameworks, that have been imported."""

    paths: frozenset[str]


class Compared(NamedTuple):
    """How the finite float32 results differ from those that were saved."""

    change: Float32Change


class Refused(NamedTuple):
    """The target cannot be run at all. `usage` marks a wrong flag, which ends the command."""

    result: Result
    usage: bool = False


class Finished(NamedTuple):
    """The task returned."""

    value: object = None
