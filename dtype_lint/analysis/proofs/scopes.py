"""What each name of a function is bound to, at every time."""

from bisect import bisect_right
from collections.abc import Iterator

from dtype_lint.analysis.proofs.terms import Term

Bindings = dict[str, Term | None]


class NameHistory:
    """Keeps each name's history, since a copy for each statement would grow with the square."""

    def __init__(self) -> None:
        self._times: dict[str, list[int]] = {}
        self._terms: dict[str, list[Term | None]] = {}
        self._log: list[str] = []
        self.shared: set[str] = set()  # Other code reads these whenever it likes.
        self.volatile: set[str] = set()  # It assigns these, too.

    def __contains__(self, name: str) -> bool:
        return name in self._times

    def bind(self, name: str, term: Term | None, time: int) -> None:
        if term is not None and name in self.shared:
            term.escapes = True
        self._times.setdefault(name, []).append(time)
        self._terms.setdefault(name, []).append(term)
        self._log.append(name)

    def get(self, name: str, time: int) -> Term | None:
        index = bisect_right(self._times.get(name, ()), time)
        return self._terms[name][index - 1] if index else None

    def bound_after(self, name: str, time: int) -> list[Term | None]:
        return self._terms.get(name, [])[bisect_right(self._times.get(name, ()), time) :]

    def mark(self) -> int:
        return len(self._log)

    def undo(self, mark: int, start: int, now: int) -> Bindings:
        """Go back to the bindings at `start`, and return those that have been made since."""
        changed = {name: self.get(name, now) for name in self._log[mark:]}
        for name in changed:
            self.bind(name, self.get(name, start), now)
        del self._log[mark:]
        return changed

    def at(self, time: int) -> Iterator[tuple[str, Term]]:
        for name in self._times:
            if name not in self.volatile and (term := self.get(name, time)) is not None:
                yield name, term
