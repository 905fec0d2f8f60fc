"""In a command's process: observe its expressions, with the twins standing for a float32 run."""

import os
import pickle
from contextlib import nullcontext
from typing import Any

from dtype_lint.repair.evidence import CommandRequest
from dtype_lint.repair.observer import Observer
from dtype_lint.runtime.arrays import Array


class Guest:
    def __init__(self, request_path: str) -> None:
        with open(request_path, "rb") as file:
            self._request: CommandRequest = pickle.load(file)
        self._observer = Observer(self._request.statements, self._request.copies)

    def join(self, session: Any) -> None:
        ledger = session.ledger

        def twin_of(tensor: Any) -> tuple[Array, Array] | None:
            owner = ledger.owner(tensor)
            with owner.looking() if owner else nullcontext():
                pair: tuple[Array, Array] | None = owner and owner.pair(tensor)
            return pair

        self._observer.pause, self._observer.twin_of = ledger.pause, twin_of
        self._observer.start(measure=True, threshold=session.settings.tolerance)
        session.at_the_end = self._save

    def _save(self) -> None:
        with open(os.path.join(self._request.answers, str(os.getpid())), "wb") as file:
            pickle.dump(self._observer.evidence, file)
