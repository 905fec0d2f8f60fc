"""Run taped calls again, forward and backward."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.twins.tracing import Trace
from dtype_lint.watch.pytorch import tape
from dtype_lint.watch.pytorch.graphs import leaves_of
from dtype_lint.watch.pytorch.nests import replaced, tensors_in
from dtype_lint.watch.pytorch.sandbox import Draws, Ops, StandIns, attention_in_any_dtype
from dtype_lint.watch.pytorch.sharding import local
from dtype_lint.watch.pytorch.snapshots import Snapshot
from dtype_lint.watch.pytorch.tape import Call, Input, Result
from dtype_lint.watch.replays import CannotReplay, Outcome, is_bad
from dtype_lint.watch.shielding import unnoticed
from dtype_lint.watch.sites import call_from


class Pass(NamedTuple):
    """One backward pass. With accumulation, a step has several."""

    loss: Any  # Its value, unscaled and detached.
    result: Result | None
    line: SourceLine | None
    seed: Any = None  # The `gradient` argument.
    held_bytes: int = 0
    is_functional: bool = False  # It was taken by `torch.func`, and cannot be replayed.
    enclosed: bool = False  # `result.call` calls `backward` itself, as a compiled step does.

    @staticmethod
    def up_to(call: Call) -> "Pass":
        """Stand for a step that raised in this call, before it had a loss."""
        return Pass(None, Result(call, 0), call.line, enclosed=True)

    def calls(self) -> list[Call]:
        return tape.ancestry((self.result.call, *self.result.writes)) if self.result else []


class ReachedBackward(BaseException):
    """Ends the replay of a call that goes on to update the weights."""

    def __init__(self, loss: Any) -> None:
        self.loss = loss


def evaluate(
    calls: Sequence[Call], take: Callable[[Input], Any], autocast: Callable[[Call], Any]
) -> dict[Call, list[Any]]:
    """Return the tensors that each call gives."""
    results: dict[Call, list[Any]] = {}

    def value(source: Input | Result) -> Any:
        return take(source) if isinstance(source, Input) else results[source.call][source.index]

    for call in calls:
        args, kwargs = replaced(call.arguments, (Input, Result), value)
        if call.random_state is not None:
            tape.set_random_state(call.random_state)
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(call.gradients))
            for device, dtype in autocast(call):
                stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
            returned = call_from(call.line, call.function, args, kwargs)
        is_assignment = getattr(call.function, "__name__", "") == "__setitem__"
        results[call] = tensors_in(args[0] if is_assignment else returned)
    return results


def all_finite(tensors: Sequence[Any]) -> bool:
    dense = [each.coalesce().values() if each.is_sparse else local(each) for each in tensors]
    return all(bool(each.isfinite().all()) for each in dense)


class TorchReplay:
    framework = "torch"
    running: StandIns | None = None  # The hooks ask, to adopt modules that only a call reveals.

    def __init__(
        self, passes: Sequence[Pass], weights: Sequence[Any], whole: Mapping[int, Any] | None
    ) -> None:
        """`whole` has the gathered copies of sharded weights, and is None if they do not fit."""
        self.passes, self._weights, self.snapshot = passes, weights, Snapshot(whole)
        self.line = passes[-1].line if passes else None
        self._obstacle = "the sharded model is too large to gather" if whole is None else ""
        self._draws: Draws = {}

    def of(self, passes: Sequence[Pass]) -> "TorchReplay":
        part = copy.copy(self)
        part.passes, part._draws = passes, {}
        return part

    def kept(self, *, copies: bool = True) -> "TorchReplay":
        kept = self.of(list(self.passes))
        try:
            if not (self._obstacle or self.snapshot.is_taken):
                calls = [call for each in self.passes for call in each.calls()]
                self.snapshot.take(calls, self._weights, copies=copies)
        except CannotReplay as error:
            kept._obstacle, kept.snapshot = str(error), Snapshot()
        return kept

    def trace(self) -> Trace:
        return Trace()

    def bad_input(self) -> tuple[str, SourceLine | None] | None:
        for call in (call for each in self.passes for call in each.calls()):
            for tensor in (
                self.snapshot.value(each.tensor, on_device=False) for each in call.inputs
            ):
                if tensor.is_floating_point() and is_bad(tensor):
                    return dtype_name(tensor.dtype), call.line
        return None

    def run(self, *, wide: bool = False, scale: float = 1.0) -> Outcome:
        if self._obstacle:
            raise CannotReplay(self._obstacle)
        if not self.passes or any(each.result is None for each in self.passes):
            raise CannotReplay("the computation of its loss was not seen")
        with self._sandbox(wide) as (stand_ins, ops):
            losses = [self._run_pass(each, stand_ins, wide, scale) for each in self.passes]
        gradients = [
            torch.zeros_like(each) if each.grad is None else each.grad
            for each in stand_ins.weights
            if each.requires_grad
        ]
        autocast = (dtype for each in self.passes for c in each.calls() for _, dtype in c.autocast)
        half = next(map(dtype_name, autocast), None) or ops.half or stand_ins.half
        return Outcome(losses, gradients, all_finite(gradients), half, scale)

    @contextmanager
    def _sandbox(self, wide: bool) -> Iterator[tuple[StandIns, Ops]]:
        with ExitStack() as stack:
            stack.enter_context(unnoticed())
            stack.enter_context(torch.inference_mode(False))
            undo = stack.enter_context(Patches())
            state = tape.random_state()
            undo.on_undo(lambda: tape.set_random_state(state))
            for weight in self._weights:  # One that is reached without its module has no stand-in.
                if weight.is_leaf and not self.snapshot.is_sharded:
                    undo.on_undo(partial(setattr, weight, "grad", weight.grad))
                    weight.grad = None
            undo.wrap(torch.nn.functional, "scaled_dot_product_attention", attention_in_any_dtype)
            for device, _ in tape.autocast_state():
                stack.enter_context(torch.autocast(device, enabled=False))
            if hasattr(torch.compiler, "set_stance") and "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stand_ins = StandIns(undo, wide, self.snapshot)
            undo.set(TorchReplay, "running", stand_ins)
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            yield stand_ins, stack.enter_context(Ops(undo, wide, self._draws))

    def _run_pass(self, taped: Pass, stand_ins: StandIns, wide: bool, scale: float) -> Any:
        def take(source: Input) -> Any:
            if not self.snapshot.has(source):
                raise CannotReplay("one of its inputs has been overwritten since")
            return stand_ins.tensor(source.tensor, source.requires_grad)

        assert taped.result is not None
        calls = taped.calls()
        for call in calls:
            if isinstance(call.function, torch.nn.Module):
                stand_ins.adopt(call.function)
        stand_ins.stops_at_backward = taped.enclosed
        try:
            results = evaluate(calls, take, lambda call: () if wide else call.autocast)
        except ReachedBackward as reached:
            loss = reached.loss
        else:
            if taped.loss is None:  # The last call raised, and there never was a loss.
                return torch.zeros(())
            loss = results[taped.result.call][taped.result.index]
        stand_ins.stops_at_backward = False
        if loss.requires_grad:
            with torch.enable_grad():
                scaled = loss if scale == 1 else loss.float() * scale
                seed = torch.ones_like(scaled) if taped.seed is None else taped.seed.to(scaled)
                own = [each for each in stand_ins.weights if each.requires_grad]
                known = {id(each) for each in own}
                # Naming the inputs protects other leaves, but a reentrant checkpoint forbids it.
                foreign = any(id(each) not in known for each in leaves_of(scaled))
                options = {"inputs": own} if foreign and own else {}
                call_from(taped.line, torch.autograd.backward, (scaled, seed), options)
        return loss.detach()
