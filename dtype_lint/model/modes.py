"""The two modes that a user can name. `setups` has the finer ways of running."""

from enum import Enum


class Mode(str, Enum):
    CAST = "cast"  # The weights are half precision.
    AUTOCAST = "autocast"  # They are float32, and each operation or layer decides.


MODES = ("autocast", "cast")
