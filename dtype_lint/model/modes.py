"""How a project runs in half precision."""

from enum import Enum
from typing import NamedTuple


class Mode(str, Enum):
    CAST = "cast"  # The weights are half precision.
    AUTOCAST = "autocast"  # They are float32, and each operation or layer decides.


MODES = ("autocast", "cast")
MASTER_COPY = "master-copy"  # A trainer keeps float32 weights beside the half ones.


class Setup(NamedTuple):
    """What to check for, and what the project's source shows: modes, half types, `MASTER_COPY`."""

    modes: tuple[str, ...] = MODES
    shown: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()  # See `uses`.
