"""A run of our own that is followed op by op, with every value measured and each module named."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dtype_lint.model.verdicts import LayerPeak
from dtype_lint.runtime import arrays, twins
from dtype_lint.runtime.layers import LayerStack
from dtype_lint.runtime.twins.causes import Site
from dtype_lint.runtime.twins.ledger import Ledger


class Trace:
    """With `profile`, `layers` gets the peak and the error of each module's result."""

    def __init__(self, *, profile: bool = False) -> None:
        self.stack = LayerStack(self._layer_returned if profile else lambda *_: None)
        self.ledger = Ledger(site=self.site, everything=True, eager=True)
        self.layers: list[LayerPeak] = []

    def site(self) -> Site:
        return Site(self.stack.frames(), self.stack.module)

    @contextmanager
    def following(self, *frameworks: str) -> Iterator[None]:
        with twins.following(self.ledger, *frameworks), self.stack.following():
            yield

    def _layer_returned(self, name: str, result: Any) -> None:
        tensor = next(iter(arrays.float_leaves(result)), None)
        if (owner := self.ledger.owner(tensor)) is None:
            return
        with owner.looking():
            values, wanted = owner.pair(tensor) or (arrays.to_numpy(tensor),) * 2
        if values is not None and wanted is not None:
            right, own = map(arrays.peak_without_masks, (wanted, values))
            self.layers.append(LayerPeak(name, right, own, arrays.inner_error(values, wanted)))
