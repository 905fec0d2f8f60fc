"""A tensor that is float32 only by default reaches an op that refuses the mix."""

from collections.abc import Iterator

from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.values import EXPLICIT, FROM_SCALARS
from dtype_lint.rules.support import clashes
from dtype_lint.rules.support.hazard import Hazard


def check(flow: Flow) -> Iterator[Hazard]:
    return clashes.report(
        flow,
        lambda origin: not origin.facts & (EXPLICIT | FROM_SCALARS),
        "{} is float32 by default",
    )
