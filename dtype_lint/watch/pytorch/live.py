"""Follow one step of the run itself with float32 twins. Its Python runs once, as always."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from dtype_lint.model.halves import LARGEST
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.model.watching import Fault
from dtype_lint.runtime.arrays import Array
from dtype_lint.runtime.twins.causes import How
from dtype_lint.runtime.twins.pytorch.dispatch import TorchTwins
from dtype_lint.runtime.twins.tracing import Trace
from dtype_lint.runtime.twins.trails import Break
from dtype_lint.watch import diagnosis
from dtype_lint.watch.blame import blamed
from dtype_lint.watch.diagnosis import Symptom
from dtype_lint.watch.pytorch import tables
from dtype_lint.watch.pytorch.sharding import local
from dtype_lint.watch.replays import fits_on_host, sampled
from dtype_lint.watch.session import Session
from dtype_lint.watch.stalls import Gradients


def _room() -> Callable[[int], bool]:
    """Offer half of the memory that the run has never needed. What it has cached, it will use."""
    cuda = torch.cuda
    if not cuda.is_initialized():
        return fits_on_host
    (free, total), reserved = cuda.mem_get_info(), cuda.memory_reserved()
    allowed = total * getattr(cuda, "get_per_process_memory_fraction", lambda: 1)()
    spare = min(free + reserved, allowed) - max(cuda.max_memory_reserved(), reserved)
    return lambda size: size < spare / 2


def _is_finite(tensor: Any) -> bool:
    dense = tensor._values() if tensor.is_sparse else tensor
    return not dense.numel() or math.isfinite(dense.abs().max())


class LiveStep:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._trace = Trace()
        self._ledger = self._trace.ledger
        self.twins = TorchTwins(self._ledger, _room(), tables.original_of)
        self._breaks: list[Break] = []  # Of the gradients that are not finite.
        self._twin_is_finite = True
        self._samples: dict[int, tuple[Array, Array, int]] = {}  # A gradient, its twin, its size.
        self.has_bad_gradient = False

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._trace.stack.following(), self.twins.running():
            yield

    @contextmanager
    def backward(self, weights: Sequence[Any]) -> Iterator[None]:
        """See each gradient before it is summed, with other passes or over the ranks."""
        with ExitStack() as hooks:
            for weight in {id(each): each for each in weights if each.requires_grad}.values():
                hooks.enter_context(weight.register_hook(functools.partial(self._see, id(weight))))
            with self.running():
                yield

    def _see(self, weight: int, gradient: Any) -> None:
        if gradient is None or self._ledger.failure:
            return
        with self.twins.looking(), torch.no_grad():
            try:
                self._note(weight, local(gradient))
            except Exception as error:
                self.twins.close(repr(error))

    def _note(self, weight: int, gradient: Any) -> None:
        twin = self.twins.of(gradient)
        self._twin_is_finite &= _is_finite(twin)
        if not _is_finite(gradient):
            self.has_bad_gradient = True
            self._breaks += self._breaks_of([gradient])
        elif not gradient.is_sparse:
            mine, wanted, size = self._samples.get(
                weight, (np.zeros(1), np.zeros(1), gradient.numel())
            )
            self._samples[weight] = mine + sampled(gradient), wanted + sampled(twin), size

    def _breaks_of(self, tensors: Sequence[Any]) -> list[Break]:
        return [each.broke for each in map(self._ledger.trail_of, tensors) if each and each.broke]

    def gradient_error(self) -> float | None:
        if self._ledger.failure or not self._samples:
            return None
        mine, wanted, sizes = map(list, zip(*self._samples.values(), strict=True))
        return Gradients(mine, sizes).error(Gradients(wanted, sizes))

    def judge(
        self, losses: Sequence[Any], line: SourceLine | None, symptom: Symptom
    ) -> Fault | None:
        """Return None if the twins do not settle it."""
        twins, dtype = self.twins, symptom.dtype
        broken = [each for each in map(local, losses) if not _is_finite(each)]
        breaks = self._breaks_of(broken) if broken else self._breaks
        if self._ledger.failure or not breaks or dtype is None:
            return None
        found = min(breaks, key=Break.precedence)
        cause = found.cause
        if cause.how is How.HAS_NO_TWIN:
            return None
        if not (self._twin_is_finite and all(_is_finite(twins.of(each)) for each in broken)):
            origin, text = blamed(found, None, line)
            reason = f"{symptom.text}, and the same step fails in float32: {text}."
            return Fault("not-precision", reason, origin=origin)
        wide_loss = float(twins.of(broken[0]).mean()) if broken else None
        if growth := symptom.trend.divergence(wide_loss):
            return diagnosis.diverged(symptom, growth, reproduced=True)
        overflows = (cause.float32_peak or 0) > LARGEST[dtype]
        if not broken and symptom.skipped and overflows and cause.is_backward:
            return None  # A smaller loss scale may yet absorb it.
        return diagnosis.only_in_half(self._session, symptom, dtype, *blamed(found, dtype, line))
