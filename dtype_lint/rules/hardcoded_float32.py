"""An explicit float32 reaches a half-precision tensor or weight in an op that refuses the mix."""

from collections.abc import Iterator

from dtype_lint.analysis.frames import Flow
from dtype_lint.analysis.values import EXPLICIT
from dtype_lint.rules.support import clashes
from dtype_lint.rules.support.hazard import Hazard


def check(flow: Flow) -> Iterator[Hazard]:
    return clashes.report(
        flow, lambda origin: bool(origin.facts & EXPLICIT), "{} is always float32"
    )
