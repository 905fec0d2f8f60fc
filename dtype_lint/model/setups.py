"""The ways in which a model runs, and which of them each part of a file is checked for."""

from collections.abc import Iterable
from typing import NamedTuple

from dtype_lint.model.halves import HALVES
from dtype_lint.model.modes import MODES, Mode

HALF_TYPES = tuple(sorted(HALVES))
FAMILIES = ("torch", "keras", "jax")  # A set-up of one says nothing about code of another.
MASTER_COPY = "master-copy"  # A trainer keeps float32 weights beside the half ones.
ELSEWHERE = "*"  # Stands for every definition that a plan does not name.


class Precision(NamedTuple):
    half_weights: bool
    autocast: bool
    half_default: bool = False  # New tensors are half precision too.
    is_made_so: bool = False  # It is never cast, so what its code makes float32 stays that.

    @property
    def mode(self) -> Mode:
        return Mode.AUTOCAST if self.autocast else Mode.CAST


CAST = Precision(half_weights=True, autocast=False)
AUTOCAST = Precision(half_weights=False, autocast=True)
CAST_UNDER_AUTOCAST = Precision(half_weights=True, autocast=True)
MADE_IN_HALF = Precision(half_weights=True, autocast=False, is_made_so=True)
HALF_BY_DEFAULT = MADE_IN_HALF._replace(half_default=True)
FLOAT32 = Precision(half_weights=False, autocast=False)
_OF_MODE = {Mode.CAST.value: CAST, Mode.AUTOCAST.value: AUTOCAST}


class Part(NamedTuple):
    """A sublayer whose weights have a dtype of their own."""

    owner: str  # The class that holds it, or "" for any.
    attribute: str
    dtype: str


# How a set-up bears on some code, surest first.
REACHES, MAY_REACH, BORROWED, UNSHOWN = range(4)


class Check(NamedTuple):
    """One way of running that some code is checked for."""

    precision: Precision
    half_types: tuple[str, ...] = HALF_TYPES
    parts: tuple[Part, ...] = ()
    bearing: int = UNSHOWN
    source: str = ""  # Such as "cast to float16 at serve.py:31".
    is_trained: bool = False  # A training library runs the model in this precision.
    avoids_float16: bool = False  # It is run in float32 or bfloat16, though it could be cast.


EVERYTHING = (Check(CAST), Check(AUTOCAST))


class Plan(NamedTuple):
    """What one file is checked for."""

    checks: tuple[tuple[str, str, tuple[Check, ...]], ...] = ()  # By family and top-level name.
    shown: tuple[str, ...] = ()  # The modes and half types of set-ups, and `MASTER_COPY`.
    uses: tuple[str, ...] = ()  # See `uses`.
    stated_modes: tuple[str, ...] = ()  # These two are the user's word, and overrule the rest.
    stated_types: tuple[str, ...] = ()
    is_widened: bool = False
    callers: tuple[tuple[str, "Plan"], ...] = ()  # Some models' files that import its functions.

    def widest(self) -> "Plan":
        return self._replace(stated_modes=(), stated_types=(), is_widened=True)

    def without_sources(self) -> "Plan":
        """Leave out what only words a finding."""
        checks = tuple(
            (family, name, tuple(each._replace(source="") for each in own))
            for family, name, own in self.checks
        )
        callers = tuple((path, plan.without_sources()) for path, plan in self.callers)
        return self._replace(checks=checks, callers=callers)

    def checks_for(self, definition: str, families: Iterable[str]) -> tuple[Check, ...]:
        table = {(family, name): own for family, name, own in self.checks}
        checks = tuple(
            check
            for family in families
            for check in table.get((family, definition))
            or table.get((family, ELSEWHERE), EVERYTHING)
        )
        if self.stated_modes:
            types = tuple(sorted({half for each in checks for half in each.half_types}))
            checks = tuple(Check(_OF_MODE[mode], types) for mode in self.stated_modes)
        if self.stated_types:
            checks = tuple(_with_types(each, self.stated_types) for each in checks)
        return checks + EVERYTHING * self.is_widened


def _with_types(check: Check, types: tuple[str, ...]) -> Check:
    if set(types) <= set(check.half_types):
        return check._replace(half_types=types, is_trained=False, avoids_float16=False)
    return Check(check.precision, types, check.parts)


class Scenario(NamedTuple):
    """What one analysis of a file assumes."""

    precision: Precision = CAST
    parts: tuple[Part, ...] = ()
    modes: tuple[str, ...] = MODES  # All that the file is checked for.
    shown: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()
    is_exact: bool = False  # Set-ups that are in sight say which parts stay float32.
    roots: tuple[str, ...] | None = None  # The top-level names to start from, if not all.
