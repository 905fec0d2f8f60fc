"""What a run shows about each expression of the files that may be changed."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from dtype_lint.model.verdicts import Result

HOOK = "__dtype_lint_saw__"  # The builtin that instrumented code passes its values through.


class Observation(Enum):
    HALF = auto()
    WIDE = auto()  # A float32 or float64 tensor.
    MIXED = auto()  # A list or tuple of both.
    NUMBER = auto()
    NUMPY_NUMBER = auto()
    HALF_DTYPE = auto()
    WIDE_DTYPE = auto()
    LAYER = auto()
    OTHER = auto()


class LayerFacts(NamedTuple):
    family: str  # torch, keras or flax
    class_name: str
    built_in: bool
    has_weights: bool
    takes_dtype: bool
    constructor: int | None  # The expression that made it.


@dataclass
class Seen:
    """One expression, over all the times that it ran. Times count observations."""

    kind: Observation = Observation.OTHER  # As it last was.
    kinds: set[Observation] = field(default_factory=set)
    first: int = 0
    last: int = 0
    framework: str = ""
    number: float = 0.0
    peak: float = 0.0  # Without masks.
    twin_peak: float = 0.0  # In a command, which has no float32 run.
    broke: int | None = None  # When it first held an infinity or a NaN.
    departed: int | None = None  # When it first was far from float32.
    producers: set[int] = field(default_factory=set)  # The expressions that made its tensors.
    layer: LayerFacts | None = None


@dataclass
class Surroundings:
    """One statement: the sources of the half dtype that it could always use, oldest first."""

    dtypes: list[str]
    autocast: bool = False


@dataclass
class Observations:
    seen: dict[int, Seen] = field(default_factory=dict)
    scopes: dict[int, Surroundings] = field(default_factory=dict)
    clock: int = 0


class Request(NamedTuple):
    """The payload of a repair job."""

    statements: dict[int, int]  # Expression -> its statement.
    float32_samples: str
    check: str | None = None  # The check to study; by default, the one that fails.


class CommandRequest(NamedTuple):
    """What each process of a command is asked. It leaves its observations in `answers`."""

    statements: dict[int, int]
    copies: list[str]
    answers: str


class Observed(NamedTuple):
    """The answer to a trial."""

    result: Result
    evidence: Observations
