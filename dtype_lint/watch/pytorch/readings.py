"""The few numbers that are read from the device at each step, in one transfer."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from dtype_lint.watch.pytorch.replay import Pass, all_finite
from dtype_lint.watch.pytorch.sharding import local


class Reading(NamedTuple):
    losses: list[float]
    scale: float | None
    gradients_finite: bool
    skipped: bool

    @property
    def finite(self) -> bool:
        return self.gradients_finite and math.isfinite(sum(self.losses))

    @property
    def loss(self) -> float | None:
        return sum(self.losses) / len(self.losses) if self.losses else None


def read(
    passes: Sequence[Pass], weights: Sequence[Any], optimizer: Any, scaler: Any, skipped: bool
) -> Reading:
    values, count = [_scalar(each.loss) for each in passes], len(passes)
    if scaler is not None:  # It has checked the gradients. A fused optimizer gets its flag.
        flag = getattr(optimizer, "found_inf", None)
        found = numbers([*values, scaler._scale, *([] if flag is None else [local(flag)])])
        skipped = skipped or any(found[count + 1 :])
        return Reading(found[:count], found[count], not skipped, skipped)
    gradients = [each.grad for each in weights]
    found = numbers([*values, *([norm(gradients)] if gradients else [])])
    # A norm can overflow where no value does.
    finite = math.isfinite(sum(found[count:])) or all_finite(gradients)
    return Reading(found[:count], None, finite, optimizer is None and not finite)


def losses_of(passes: Sequence[Pass]) -> list[float]:
    return numbers([_scalar(each.loss) for each in passes])


def _scalar(loss: Any) -> Any:
    loss = local(loss)
    return loss.float().mean() if loss.ndim else loss


def norm(tensors: Sequence[Any], order: float = 2) -> Any:
    """Return a number that is finite only if they all are, without waiting for the device."""
    plain = [local(each._values() if each.is_sparse else each) for each in tensors]
    norms = torch._foreach_norm([each for each in plain if each.numel()] or [torch.zeros(1)], order)
    try:
        return torch.stack(norms).max()
    except RuntimeError:  # They are on several devices.
        return torch.stack([each.to(norms[0].device) for each in norms]).max()


def numbers(scalars: Sequence[Any]) -> list[float]:
    if all(each.is_cpu for each in scalars):
        return [each.item() for each in scalars]
    device = scalars[0].device
    return list(torch.stack([each.float().reshape(()).to(device) for each in scalars]).tolist())
