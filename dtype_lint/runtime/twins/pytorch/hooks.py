"""What a dispatch mode cannot see: values that leave, updates, threads and compiled code."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.optim import optimizer as optimizers

from dtype_lint.runtime.attaching import Attacher
from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.twins.causes import Cause, How
from dtype_lint.runtime.twins.ledger import Ledger
from dtype_lint.runtime.twins.pytorch.dispatch import TorchTwins
from dtype_lint.runtime.twins.pytorch.plans import HALVES, tensors_of

_MOST_WEIGHTS, _VALUES_OF_A_WEIGHT = 24, 512
_LEAST_LOSS_SCALE = 16
_AUDITS = 16  # So many first steps are followed, and then one in so many.
COMPILED = "torch.compile"


def attach(ledger: Ledger, patches: Patches) -> None:
    twins = TorchTwins(ledger)
    _watch_exits(twins, patches)
    _Training(twins).attach(patches)
    _follow_threads(twins, patches)
    compiler = Attacher({"torch._dynamo": lambda _: _step_aside_for_compiler(twins, patches)})
    compiler.start()
    patches.on_undo(compiler.stop)

    def note_buffer(module: Any, name: str, buffer: Any) -> None:
        """A buffer that a cast of its module rounds is mended where it is registered."""
        if torch.compiler.is_compiling() or name in module._buffers:
            return
        if buffer is not None and (held := twins.store.find(buffer)):
            held.registered = ledger.site()

    patches.on_undo(
        torch.nn.modules.module.register_module_buffer_registration_hook(note_buffer).remove
    )
    twins.start()
    patches.on_undo(twins.stop)


def _watch_exits(twins: TorchTwins, patches: Patches) -> None:
    """A function mode would do this too, but it turns off the fast paths of some layers."""

    def reads(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        twins.leave(tensor)
        before, twins.local.is_looking = twins.local.is_looking, True
        try:
            return original(tensor, *args, **kwargs)
        finally:
            twins.local.is_looking = before

    def shares(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        result = reads(original, tensor, *args, **kwargs)
        if not twins.local.is_looking:  # From now on NumPy can write to it.
            twins.store.drop(twins.store.find(tensor))
        return result

    def points_to(original: Any, tensor: Any) -> Any:
        held = None if twins.local.is_looking else twins.store.find(tensor)
        if held and held.lanes and held.trail and held.trail.op not in ("_to_copy", "copy"):
            twins.ledger.untwinned["code that takes a data_ptr"] += 1
        twins.store.drop(held)
        return original(tensor)

    for name, around in (("tolist", reads), ("__reduce_ex__", reads), ("numpy", shares)):
        patches.wrap(torch.Tensor, name, around)
    patches.wrap(torch.Tensor, "data_ptr", points_to)
    patches.wrap(torch._tensor_str, "_str", reads)


def _follow_threads(twins: TorchTwins, patches: Patches) -> None:
    def bootstrap(original: Any, thread: Any) -> None:
        with twins.running():
            original(thread)

    patches.wrap(threading.Thread, "_bootstrap_inner", bootstrap)


def _step_aside_for_compiler(twins: TorchTwins, patches: Patches) -> None:
    """Nothing compiles under a dispatch mode, and a result that is not compiled may differ."""
    dynamo = sys.modules["torch._dynamo"]
    if twins.ledger.eager and hasattr(torch.compiler, "set_stance"):
        stance = torch.compiler.set_stance("force_eager")
        patches.on_undo(lambda: stance.__exit__(None, None, None))
        return
    dynamo.trace_rules.add(__name__.partition(".")[0])

    def enter() -> Callable[[], None]:
        if not twins.stop():
            return lambda: None
        twins.ledger.untwinned[COMPILED] += 1
        for held in twins.store.all():  # Its kernels may write to any of them.
            twins.store.drop(held)
        return twins.start

    def create(original: Any, context: Any, *args: Any, **kwargs: Any) -> None:
        original(context, *args, **kwargs)
        context.enter_exit_hooks.append(enter)

    patches.wrap(dynamo.eval_frame.OptimizeContext, "__init__", create)


class _Training:
    """Twins that trained on their own would drift apart, so each update starts afresh."""

    def __init__(self, twins: TorchTwins) -> None:
        self._twins = twins
        self._before: dict[int, list[tuple[Any, Any, Any]]] = {}
        self._has_learnt = False
        self._steps = weakref.WeakKeyDictionary[Any, int]()

    def attach(self, patches: Patches) -> None:
        patches.wrap(torch.autograd, "_engine_run_backward", self._backward)
        for register, hook in (
            (optimizers.register_optimizer_step_pre_hook, self._before_step),
            (optimizers.register_optimizer_step_post_hook, self._after_step),
        ):
            patches.on_undo(register(self._contained(hook)).remove)

    def _contained(self, hook: Callable[[Any], None]) -> Callable[..., None]:
        def contained(optimizer: Any, *_: object) -> None:
            if torch.compiler.is_compiling() or self._twins.ledger.failure:
                return
            try:
                hook(optimizer)
            except Exception as error:
                self._twins.give_up("an optimizer's step", error)

        return contained

    def _backward(self, original: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
        twins = self._twins
        twins.backward_at = twins.ledger.site()
        if not twins.ledger.scales_loss:
            with twins.looking():
                twins.ledger.scales_loss = any(map(_is_scaled, tensors_of(roots)))
        for trail in filter(None, map(twins.trail_of, tensors_of(roots))):
            if trail.size == 1:
                twins.postpone(partial(twins.ledger.listener.learns_from, trail, twins.backward_at))
        try:
            return original(roots, *args, **kwargs)
        finally:
            # With no optimizer, the weights of the last pass were updated by hand.
            for held in twins.store.all() if self._has_learnt else ():
                if (
                    held.lanes
                    and held.trail
                    and held.trail.is_learnt
                    and not held.trail.backward_at
                ):
                    twins.store.drop(held)
            self._has_learnt = True

    def _before_step(self, optimizer: Any) -> None:
        twins = self._twins
        trained = [
            w for w in _weights(optimizer) if w.requires_grad and type(w.data) is torch.Tensor
        ]
        if self._may_skip(optimizer, trained):
            for each in trained:
                twins.store.drop(twins.store.find(each.grad))
            return
        with twins.looking():
            chosen = trained[:: len(trained) // _MOST_WEIGHTS + 1]
            self._before[id(optimizer)] = [(each, *self._sample(each)) for each in chosen]

    def _may_skip(self, optimizer: Any, weights: list[Any]) -> bool:
        """Float32 weights take finite gradients exactly, so a few of their steps tell enough."""
        steps, gradients = self._steps.get(optimizer, 0), [each.grad for each in weights]
        if steps < _AUDITS or not steps % _AUDITS or any(each is None for each in gradients):
            return False
        trails = map(self._twins.ledger.trail_of, gradients)
        is_wide = all(each.dtype is torch.float32 for each in weights)
        return is_wide and not any(each and each.broke for each in trails)

    def _sample(self, weight: Any) -> Iterator[Any]:
        step = weight.numel() // _VALUES_OF_A_WEIGHT | 1
        for values in (self._twins.judged(weight), self._twins.of(weight)):
            yield values.reshape(-1)[::step].to(torch.float32, copy=True)

    def _after_step(self, optimizer: Any) -> None:
        twins, site = self._twins, self._twins.ledger.site()
        twins.settle()
        twins.ledger.last_update = site
        followed = [each for each in self._before.pop(id(optimizer), ()) if self._has_twin(each[0])]
        broken = next((each for each in _weights(optimizer) if self._is_broken(each)), None)
        if broken is not None:
            twins.leave(broken, site)
        elif followed:
            with twins.looking():
                moves = [
                    [
                        (new - old).cpu().numpy()
                        for new, old in zip(self._sample(w), was, strict=True)
                    ]
                    for w, *was in followed
                ]
                moved, wanted = map(np.concatenate, zip(*moves, strict=True))
                worst = int(np.argmax([np.square(a - b).sum() for a, b in moves]))
                twins.ledger.listener.updated(moved, wanted, self._cause(followed[worst][0]), site)
        state = [list(each.values()) for each in optimizer.state.values() if isinstance(each, dict)]
        for tensor in tensors_of([[(w, w.grad) for w in _weights(optimizer)], state]):
            if held := twins.store.find(tensor):
                twins.store.drop(held)
                held.written_at = site
        for held in () if optimizer in self._steps else twins.store.all():
            if not held.source:
                twins.store.drop(held)  # A copy of a weight must not keep what the weight has lost.
        self._steps[optimizer] = self._steps.get(optimizer, 0) + 1
        self._has_learnt = False

    def _has_twin(self, weight: Any) -> bool:
        held = self._twins.store.find(weight)
        return bool(held and held.lanes)

    def _is_broken(self, weight: Any) -> bool:
        trail = self._twins.trail_of(weight)
        return bool(trail and trail.broke and self._has_twin(weight))

    def _cause(self, weight: Any) -> Cause | None:
        trail, born = self._twins.trail_of(weight), self._twins.birthplace(weight)
        cause = trail.cause if trail else None
        if (
            trail
            and cause
            and born
            and weight.dtype in HALVES
            and cause.how in (How.ROUNDS, How.STORES)
        ):
            return Cause(How.ROUNDS_UPDATES, "", born, trail.dtype)
        return cause


def _weights(optimizer: Any) -> Iterator[Any]:
    return (weight for group in optimizer.param_groups for weight in group["params"])


def _is_scaled(loss: Any) -> bool:
    """A gradient of a scaled loss may overflow in a healthy run."""
    try:
        factor = loss.grad_fn._saved_other if loss.grad_fn.name() == "MulBackward0" else None
        return factor is not None and float(factor) >= _LEAST_LOSS_SCALE
    except (AttributeError, RuntimeError, ValueError):
        return False
