"""A set-up, and what one file shows of them. All of it is plain data, which can be cached."""

from typing import Any, NamedTuple

from dtype_lint.model import setups
from dtype_lint.model.setups import Part, Precision
from dtype_lint.model.trainers import Request

Definition = tuple[str, str]  # A path within the project, and a top-level name or "".

# Whose model it runs.
OWN, UNKNOWN, DOWNLOADED = "own", "unknown", "downloaded"
# How far it decides the way in which the project runs.
DECIDES, SIDE_CODE, VENDORED, PART = "decides", "side-code", "vendored", "part"
# When a load takes the dtype of its checkpoint.
ALWAYS, SINCE_VERSION_5 = "always", "since-5"


class SetUp(NamedTuple):
    """A place where the project builds a model, and runs it in some precision."""

    path: str
    line: int
    precision: Precision
    half_types: tuple[str, ...] = ()  # Those that it names.
    is_open: bool = False  # It may be another half type too.
    avoids_float16: bool = False  # It may be that, in a project that all but always has bfloat16.
    family: str = "torch"
    subject: str = UNKNOWN
    strength: str = DECIDES
    classes: tuple[Definition, ...] = ()  # Of the model, without what they build.
    holders: tuple[Definition, ...] = ()  # The code that makes it.
    parts: tuple[Part, ...] = ()
    float16_parts: tuple[Part, ...] = ()  # These have their own dtype in float16 alone.
    request: Request | None = None  # If a library runs the model.
    follows_checkpoint: str = ""
    awaits_caller: bool = False  # One that is seen to pass it a model takes its place.

    @property
    def is_half(self) -> bool:
        return self.precision != setups.FLOAT32

    def in_words(self, half_types: tuple[str, ...] | None = None) -> str:
        types = " or ".join(self.half_types if half_types is None else half_types)
        request = self.request
        by = (
            " with ".join(filter(None, dict.fromkeys((request.library, request.engine))))
            if request
            else ""
        )
        if not self.is_half:
            words = "built with parts in half precision" if types else "run in float32"
        else:
            words = _WORDS[self.precision].format(types)
        return f"{words} by {by}" if by else words


_WORDS = {
    setups.CAST: "cast to {}",
    setups.AUTOCAST: "mixed {}",
    setups.CAST_UNDER_AUTOCAST: "cast to {} under autocast",
    setups.MADE_IN_HALF: "built in {}",
    setups.HALF_BY_DEFAULT: "{} by default",
}


def setup_from(row: list[Any]) -> SetUp:
    """Undo JSON's turning of tuples into lists."""
    plain = SetUp(*row)
    return plain._replace(
        precision=Precision(*plain.precision),
        half_types=tuple(plain.half_types),
        classes=tuple((path, name) for path, name in plain.classes),
        holders=tuple((path, name) for path, name in plain.holders),
        parts=tuple(Part(*each) for each in plain.parts),
        float16_parts=tuple(Part(*each) for each in plain.float16_parts),
        request=plain.request and Request(*plain.request),
    )


class Summary(NamedTuple):
    """What one Python file shows."""

    setups: list[SetUp]
    uses: list[str]
    helpers: list[str]  # Names whose callers may set a model up through them.
    registered: list[Definition]  # Classes that a hub's loader may return.
    problem: str = ""  # Why its set-ups could not be read.


def summary_from(row: list[Any]) -> Summary:
    found, uses, helpers, registered, problem = row
    classes = [(path, name) for path, name in registered]
    return Summary([*map(setup_from, found)], uses, helpers, classes, problem)
