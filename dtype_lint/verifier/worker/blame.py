"""Run a failure again with float32 twins, and name the operation at fault."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dtype_lint.model.verdicts import Origin, Result, SourceLine
from dtype_lint.runtime import twins
from dtype_lint.runtime.twins.causes import Cause, How
from dtype_lint.runtime.twins.ledger import Ledger
from dtype_lint.runtime.twins.tracing import Trace
from dtype_lint.runtime.twins.trails import Trail
from dtype_lint.verifier.commands.judging import Judge
from dtype_lint.verifier.commands.merging import precedence
from dtype_lint.verifier.worker.comparison import Comparison
from dtype_lint.verifier.worker.results import Gradient, parts

Run = Callable[[], Mapping[str, Any]]
_NO_CAUSE = (
    "the origin is unknown: with float32 twins the same steps come out alike, so look at what the "
    "code itself does differently in half precision, such as a constant or a branch"
)


class Blame(NamedTuple):
    origin: Origin | None
    explanation: str = ""
    warning: str = ""


def counted(run: Run) -> Ledger:
    """Note only the work and the dtypes of a run."""
    ledger = Ledger(eager=True, only_counts=True)
    with twins.following(ledger):
        run()
    return ledger


class Inquiry(Trace):
    """`threshold` is the least error that could explain the failure."""

    def __init__(self, threshold: float, *, profile: bool = False) -> None:
        super().__init__(profile=profile)
        self._faults: list[Result] = []
        self._judge = Judge(self.ledger, threshold, self._faults.append)
        self._in_numpy: Cause | None = None
        self._result: Mapping[str, Any] = {}

    def follow(self, run: Run) -> Mapping[str, Any]:
        with self.following(), np.errstate(call=self._note_numpy_error, all="call", under="ignore"):
            self._result = run()
        return self._result

    def _note_numpy_error(self, error: str, _: int) -> None:
        if self._in_numpy is None and not self.ledger.is_looking and (site := self.site()).frames:
            how = How.MAKES_NAN if "invalid" in error else How.MAKES_INFINITY
            self._in_numpy = Cause(how, "NumPy", site, "")

    def blame(self, failure: Comparison) -> Blame:
        tensor = parts(self._result).get(failure.leaf or "")
        tensor = tensor.tensor if isinstance(tensor, Gradient) else tensor
        is_broken = failure.verdict == "non-finite"
        if own := _blame_trail(self.ledger.trail_of(tensor), is_broken):
            return own
        # The result has left its framework, as a list or an array, or it is a choice.
        if owner := self.ledger.owner(tensor):
            owner.leave(tensor)
        self._judge.end_part(judges_last=False)
        alike = [
            each for each in self._faults if each.verdict == failure.verdict and each.explanation
        ]
        if alike:
            worst = min(reversed(alike), key=precedence)
            return Blame(worst.origin, worst.explanation)
        if is_broken and self._in_numpy:
            zeroed = self._judge.last_left and self._judge.last_left.zeroed
            return (
                _blame(zeroed, f"{zeroed}, so that {self._in_numpy}")
                if zeroed
                else _blame(self._in_numpy)
            )
        if not is_broken and (update := self.ledger.last_update):
            return _blame(Cause(How.UPDATES_OTHERWISE, "", update, ""))
        last = self.ledger.last_broken if is_broken else self._judge.last_left
        return _blame_trail(last, is_broken) or Blame(None, warning=_NO_CAUSE)

    def blame_carry(self, raised_at: Origin) -> Blame:
        """A JAX loop refuses a carry that comes back wider. Op by op, it shows where."""
        under = SourceLine(raised_at.path, raised_at.line)
        inside = (each for each in reversed(self.ledger.widenings) if under in each.site.frames[1:])
        return next(map(_blame, inside), Blame(raised_at))


def _blame(cause: Cause, words: str = "") -> Blame:
    return Blame(cause.origin(), words or str(cause))


def _blame_trail(trail: Trail | None, is_broken: bool) -> Blame | None:
    if trail and is_broken:
        return _blame(*trail.broke.explained()) if trail.broke else None
    return _blame(cause) if trail and (cause := trail.cause) else None
