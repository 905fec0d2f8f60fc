"""Follow each torch operation: run it as it is, and then in every lane."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import TracebackType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dtype_lint.runtime.arrays import Array, to_numpy
from dtype_lint.runtime.failures import is_out_of_memory
from dtype_lint.runtime.twins.causes import Site
from dtype_lint.runtime.twins.ledger import Ledger, Twins
from dtype_lint.runtime.twins.pytorch.arguments import Arguments
from dtype_lint.runtime.twins.pytorch.calls import Call
from dtype_lint.runtime.twins.pytorch.plans import PLANS, Role, plan_of
from dtype_lint.runtime.twins.pytorch.store import NARROW, Store
from dtype_lint.runtime.twins.trails import Trail

_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_MOST_FORWARD_SITES = 1 << 17


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, twins: "TorchTwins") -> None:
        super().__init__()
        self._twins = twins

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        plan, kwargs = PLANS.get(id(op)) or plan_of(op), kwargs or {}
        twins, role = self._twins, plan.role
        if role is Role.PASSES or twins.ledger.failure or twins.local.is_looking:
            return op(*args, **kwargs)
        if torch._C._len_torch_dispatch_stack() and _is_being_traced():
            return op(*args, **kwargs)
        for each in types:
            if each.__torch_dispatch__ is not _PLAIN_DISPATCH:
                return NotImplemented  # It goes first, and its plain operations come here.
        if role is Role.DECOMPOSES and _has_one_kernel(args):
            twins.start()
            try:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            except Exception as error:
                error.__traceback__ = _below(error)
                raise
            finally:
                twins.stop()
        call = Call(twins, plan, args, kwargs)
        try:
            result = (plan.kernel or op)(*args, **kwargs)
        except Exception as error:
            if not is_out_of_memory(error):
                call.note_refusal(error)
                error.__traceback__ = _below(error)
                raise
            del call
            twins.close("they do not fit in memory")
            return op(*args, **kwargs)
        call.finish(result)
        return result


def _below(error: Exception) -> TracebackType | None:
    """Leave our own frame out of a traceback."""
    return error.__traceback__ and error.__traceback__.tb_next


def _is_being_traced() -> bool:
    keys = torch._C._TorchDispatchModeKey
    return any(map(torch._C._get_dispatch_mode, (keys.FAKE, keys.PROXY, keys.FUNCTIONAL)))


def _has_one_kernel(args: Any) -> bool:
    """Other layouts and devices may have a kernel of their own for a composite operation."""
    return all(
        each.layout is torch.strided and (each.is_cpu or each.is_cuda) and not each.is_nested
        for each in args
        if isinstance(each, torch.Tensor)
    )


class TorchTwins(Twins):
    """`exact` gives the float32 values that a tensor was rounded from, if they are known."""

    def __init__(
        self,
        ledger: Ledger,
        has_room: Callable[[int], bool] | None = None,
        exact: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(ledger)
        self.store, self.exact = Store(ledger.lanes, has_room), exact
        self.arguments = [Arguments(self.store, n, exact) for n in range(len(ledger.lanes))]
        self.backward_at = Site()
        self._mode = _Mode(self)
        self._forward_sites: dict[int, Site] = {}

    def start(self) -> None:
        """Follow this thread. Entering the mode would also set flags that all threads share."""
        torch._C._push_on_torch_dispatch_stack(self._mode)

    def stop(self) -> bool:
        """Tell whether this thread was followed. Modes that came later stay as they were."""
        modes = [torch._C._pop_torch_dispatch_stack(None) for _ in range(self._depth())]
        for mode in reversed(modes[:-1]):
            torch._C._push_on_torch_dispatch_stack(mode)
        return bool(modes)

    def _depth(self) -> int:
        count = torch._C._len_torch_dispatch_stack()
        places = (n for n in range(count) if torch._C._get_dispatch_stack_at(n) is self._mode)
        return int(count - max(places, default=count))

    @contextmanager
    def running(self) -> Iterator[None]:
        self.start()
        try:
            yield
        finally:
            self.stop()

    @contextmanager
    def looking(self) -> Iterator[None]:
        hidden = torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction()
        with super().looking(), hidden[0], hidden[1], torch.no_grad():
            yield

    def site(self) -> tuple[Site, Any]:
        """Return where an operation is charged, and its node if it is in a backward pass."""
        node, sites = torch._C._current_autograd_node(), self._forward_sites
        if node is None:
            site = self.ledger.site()
            if not torch.is_grad_enabled():
                return site, None
            if len(sites) > _MOST_FORWARD_SITES:
                sites = self._forward_sites = dict(list(sites.items())[len(sites) // 2 :])
            # Autograd numbered this operation's node just before it got here.
            sites.setdefault(torch.autograd._get_sequence_nr() - 1, site)
            return site, None
        forward = sites.get(node._sequence_nr()) or self.ledger.site()
        if isinstance(node, torch.autograd.function.BackwardCFunction):  # The user wrote it.
            own = self.ledger.site()
            return own._replace(module=forward.module) if own.frames else forward, node
        return Site(forward.frames, forward.module, _forward_name(node.name())), node

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def trail_of(self, tensor: Any) -> Trail | None:
        held = self.store.find(tensor)
        return held.trail if held else None

    def birthplace(self, tensor: Any) -> Site | None:
        held = self.store.find(tensor)
        return held.born if held else None

    def of(self, tensor: Any) -> Any:
        """Return a tensor's values in the float32 run. They must not be changed."""
        return self.store.in_lane(tensor, self.store.find(tensor), 0)

    def judged(self, tensor: Any) -> Any:
        return (
            self.store.in_lane(tensor, self.store.find(tensor), 1)
            if self.ledger.forecast
            else tensor
        )

    def pair(self, tensor: Any) -> tuple[Array, Array] | None:
        held = self.store.find(tensor)
        if held and held.choice:
            choice, held.choice = held.choice, None
            choice()
        is_unseen = self.ledger.has_unseen_half and tensor.is_floating_point()
        if not (tensor.dtype in NARROW or is_unseen or (held and (held.lanes or held.trail))):
            return None
        values, wanted = to_numpy(self.judged(tensor)), to_numpy(self.of(tensor))
        return None if values is None or wanted is None else (values, wanted)

    def _read(self, samples: Sequence[Any]) -> Array:
        if len({each.device for each in samples}) > 1:
            samples = [each.cpu() for each in samples]
        values: Array = torch.cat(samples).float().cpu().numpy()
        return values

    def forget(self) -> None:
        self.store.clear()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()


@cache
def _forward_name(node: str) -> str | None:
    """Turn LogSoftmaxBackward0 into log_softmax."""
    found = re.fullmatch(r"(\w+)Backward\d*", node)
    return re.sub(r"(?<!^)(?=[A-Z])", "_", found[1]).lower() if found else None
