"""What a falling training loss does not show: evaluation, and running statistics."""

import functools
import math
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from dtype_lint.model.watching import PRECISION_FAULTS, Fault
from dtype_lint.watch import diagnosis
from dtype_lint.watch.diagnosis import Symptom
from dtype_lint.watch.pytorch.nests import tensors_in
from dtype_lint.watch.pytorch.replay import Pass, TorchReplay
from dtype_lint.watch.pytorch.tape import Call, Result
from dtype_lint.watch.pytorch.updates import Updates
from dtype_lint.watch.session import Session
from dtype_lint.watch.sites import origin_at

_MOST_UNREAD, _MOST_RESULTS = 4, 3
_IN_EVALUATION = "a model's output in evaluation"


def _is_plain_float(tensor: Any) -> bool:
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    return is_plain and tensor.is_floating_point() and not (tensor.is_meta or tensor.is_nested)


def _peaks(root: Any) -> Iterator[tuple[str, Any, float]]:
    """A -inf is a mask, and the largest value leaves it out."""
    for name, buffer in root.named_buffers():
        if _is_plain_float(buffer) and buffer.numel() and buffer.element_size() > 1:
            yield name, buffer, buffer.max().item()


class Aftermath:
    def __init__(self, session: Session, updates: Updates) -> None:
        self._session, self._updates = session, updates
        self._roots: dict[int, tuple[weakref.ref[Any], set[str]]] = {}
        self._unread: list[tuple[Any, Result]] = []
        self.wants_outputs = True

    def note_root(self, module: Any) -> None:
        if (key := id(module)) not in self._roots:
            meant = {name for name, _, peak in _peaks(module) if not peak < math.inf}
            self._roots[key] = weakref.ref(module, lambda _: self._roots.pop(key, None)), meant

    def check_running_state(self) -> None:
        for reference, meant in list(self._roots.values()):
            for name, buffer, peak in _peaks(root) if (root := reference()) is not None else ():
                if name not in meant and not peak < math.inf:
                    meant.add(name)
                    self._spoilt(root, name, buffer.dtype == torch.float16 and peak == math.inf)

    def _spoilt(self, root: Any, name: str, has_overflowed: bool) -> None:
        effect = "Training may not use it, but evaluation and the saved model do."
        if not has_overflowed:
            self._session.warn("state", f"the buffer {name} is no longer finite. {effect}")
            return
        reason = f"the running state {name} has overflowed float16. {effect}"
        origin = origin_at(self._updates.cast_of(next(root.parameters(), None)))
        fix = "Keep that layer in float32."
        fault = Fault("non-finite", reason, 0, origin, "float16", "MXP504", fix)
        self._session.report("state", fault, decides=False)

    def note_output(self, call: Call, returned: Any) -> None:
        """Values are read a few calls late, so that the device is seldom waited for."""
        for index, tensor in enumerate(tensors_in(returned)[:_MOST_RESULTS]):
            if _is_plain_float(tensor) and tensor.numel() and tensor.element_size() > 1:
                self._unread.append((tensor.max(), Result(call, index)))
        if len(self._unread) >= _MOST_UNREAD:
            self.check_outputs()

    def check_outputs(self) -> None:
        unread, self._unread = self._unread, []
        for peak, result in unread:
            if self.wants_outputs and not peak.item() < math.inf:
                self.wants_outputs = False
                symptom = Symptom(peak.item(), None, subject=_IN_EVALUATION)
                replay = TorchReplay([Pass(peak, result, result.call.line)], [], {}).kept()
                examine = functools.partial(self._examine, replay, symptom, self._session.steps)
                self._session.suspect("evaluation", self._session.steps, examine)

    def _examine(self, replay: TorchReplay, symptom: Symptom, step: int, _: object) -> Fault | None:
        fault = diagnosis.non_finite(self._session, replay, symptom)
        if fault and fault.reproduced and fault.verdict in PRECISION_FAULTS:
            return fault
        text = fault.reason if fault and fault.reproduced else f"{symptom.text}."
        self._session.warn("evaluation", text, step)
        return None
