"""The largest half-precision activation of a step, for the plot."""

import math
import weakref
from typing import Any

import torch

from dtype_lint.model.halves import LARGEST
from dtype_lint.runtime.twins.pytorch.plans import HALVES
from dtype_lint.watch.pytorch.nests import tensors_in
from dtype_lint.watch.session import Session

_MOST_LAYERS, _MOST_RESULTS = 10_000, 3
_LOWEST, _HIGHEST_MASK = -LARGEST["float16"], -9984.0  # The second is -1e4 in bfloat16.


class Peaks:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._peaks: list[tuple[Any, Any]] = []
        self._roots: dict[int, Any] = {}
        self._measured: dict[int, weakref.ref[Any]] = {}
        self.wanted = session.wants_peaks

    def measure(self, module: Any, args: Any, result: Any, outermost: bool = False) -> None:
        """A residual stream may be no layer's first result, but it is some layer's input."""
        with self._session.guard:
            if not torch.is_grad_enabled() or len(self._peaks) > _MOST_LAYERS:
                return
            if outermost:
                self._roots[id(module)] = module
            first, *others = tensors_in(result)[:_MOST_RESULTS] or [None]
            self._note(first, module, _LOWEST)
            for tensor in (*others, *(() if outermost else args[:1])):
                self._note(tensor, module, _HIGHEST_MASK)

    def _note(self, tensor: Any, module: Any, mask: float) -> None:
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        if not is_plain or tensor.dtype not in HALVES or not tensor.numel():
            return
        known = self._measured.get(id(tensor))
        if known is None or known() is not tensor:
            self._measured[id(tensor)], values = weakref.ref(tensor), tensor.detach()
            self._peaks.append((values.abs().masked_fill_(values <= mask, 0).max(), module))

    def take(self) -> tuple[float, str] | None:
        """Return the peak and its layer: the first that is not finite, if any is not."""
        peaks, roots, self._peaks, self._roots = self._peaks, self._roots, [], {}
        self.wanted, self._measured = False, {}
        if not peaks:
            return None
        values = torch.stack([peak.float().to(peaks[0][0].device) for peak, _ in peaks]).tolist()
        ranked = [value if math.isfinite(value) else math.inf for value in values]
        index = ranked.index(max(ranked))
        module = peaks[index][1]
        names = (
            name
            for root in roots.values()
            for name, each in root.named_modules(prefix=type(root).__name__)
            if each is module
        )
        return values[index], next(names, type(module).__name__)
