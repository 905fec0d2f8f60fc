"""Follow one step of the run itself with float32 twins. Its Python runs once, as always."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from dtype_lint.model.verdicts import LARGEST, SourceLine
from dtype_lint.model.watching import Fault
from dtype_lint.runtime.arrays import Array
from dtype_lint.runtime.recording import Cause
from dtype_lint.runtime.twins.torch_twins import Twins, is_finite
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


class LiveStep:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.twins = Twins(_room(), tables.original_of)
        self._causes: list[Cause] = []  # Of the gradients that are not finite.
        self._twin_is_finite = True
        self._samples: dict[int, tuple[Array, Array, int]] = {}  # A gradient, its twin, its size.
        self.has_bad_gradient = False

    @contextmanager
    def backward(self, weights: Sequence[Any]) -> Iterator[None]:
        """See each gradient before it is summed, with other passes or over the ranks."""
        with ExitStack() as hooks:
            for weight in {id(each): each for each in weights if each.requires_grad}.values():
                hooks.enter_context(weight.register_hook(functools.partial(self._see, id(weight))))
            with self.twins.running():
                yield

    def _see(self, weight: int, gradient: Any) -> None:
        if gradient is None or self.twins.failure:
            return
        with self.twins.looking(), torch.no_grad():
            try:
                self._note(weight, local(gradient))
            except Exception as error:
                self.twins.close(repr(error))

    def _note(self, weight: int, gradient: Any) -> None:
        twin = self.twins.of(gradient)
        self._twin_is_finite &= is_finite(twin)
        if not is_finite(gradient):
            self.has_bad_gradient = True
            self._causes += filter(None, [self.twins.cause_of(gradient)])
        elif not gradient.is_sparse:
            mine, wanted, size = self._samples.get(
                weight, (np.zeros(1), np.zeros(1), gradient.numel())
            )
            self._samples[weight] = mine + sampled(gradient), wanted + sampled(twin), size

    def gradient_error(self) -> float | None:
        if self.twins.failure or not self._samples:
            return None
        mine, wanted, sizes = map(list, zip(*self._samples.values(), strict=True))
        return Gradients(mine, sizes).error(Gradients(wanted, sizes))

    def judge(
        self, losses: Sequence[Any], line: SourceLine | None, symptom: Symptom
    ) -> Fault | None:
        """Return None if the twins do not settle it."""
        twins, dtype = self.twins, symptom.dtype
        broken = [each for each in map(local, losses) if not is_finite(each)]
        causes = [c for each in broken if (c := twins.cause_of(each))] if broken else self._causes
        if twins.failure or not twins.is_whole or not causes or dtype is None:
            return None
        cause = min(causes, key=lambda each: (each.kind, each.order))
        if not (self._twin_is_finite and all(is_finite(twins.of(each)) for each in broken)):
            origin, text = blamed(cause, None, line)
            reason = f"{symptom.text}, and the same step fails in float32: {text}."
            return Fault("not-precision", reason, origin=origin)
        wide_loss = float(twins.of(broken[0]).mean()) if broken else None
        if growth := symptom.trend.divergence(wide_loss):
            return diagnosis.diverged(symptom, growth, reproduced=True)
        overflows = (cause.float32_peak or 0) > LARGEST[dtype]
        if not broken and symptom.skipped and overflows and "backward" in cause.op:
            return None  # A smaller loss scale may yet absorb it.
        return diagnosis.only_in_half(self._session, symptom, dtype, *blamed(cause, dtype, line))
