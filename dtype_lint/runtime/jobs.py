"""What is sent to a worker process, and the events that it sends back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dtype_lint.model.targets import Options, Target
from dtype_lint.model.verdicts import Result

JOB_FILE, EVENTS_FILE, LOG_FILE, FAULT_FILE = "job", "events", "log", "fault"
FRAMEWORKS = ("torch", "tensorflow", "tf_keras", "keras", "jax", "flax")

Float32Change = Literal["identical", "rounding", "changed"]


class Variant(NamedTuple):
    dtype: str
    mode: str | None


class Import(NamedTuple):
    """A framework to import ahead of the target, and the variables that the target sets for it."""

    module: str
    environment: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Job:
    target: Target
    options: Options
    task: str = "dtype_lint.verifier.worker.verification:verify"
    settled: frozenset[Variant] = frozenset()  # Already judged by a worker that then died.
    explain: bool = True  # Trace a failure, to find its origin.
    profile: bool = False  # Trace a pass too, for its layers.
    overlay: Mapping[str, str] = field(default_factory=dict)  # Real path -> the copy to import.
    search_path: tuple[str, ...] = ()
    cache: str | None = None  # A folder for compiled code, which later jobs then reuse.
    save_float32: str | None = None  # A file in which to keep the float32 results...
    compare_float32: str | None = None  # ...and one to compare them with.
    payload: object = None  # For tasks other than the default.


class Stage(NamedTuple):
    """A step has begun, and the time limit starts again. No variant means float32 or loading."""

    text: str
    variant: Variant | None = None


class Loaded(NamedTuple):
    """The target was imported."""

    variants: tuple[Variant, ...]
    device: str
    imports: tuple[Import, ...]


class Judged(NamedTuple):
    """A verdict. It is not final while its origin is being traced."""

    result: Result
    final: bool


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
