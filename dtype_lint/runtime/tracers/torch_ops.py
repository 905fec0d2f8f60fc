"""Trace torch below autograd, where backward operations are seen too."""

import math
import re
import sys
import traceback
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime.recording import Carried, OpSite, Recorder

_MATMULS = frozenset({"mm", "addmm", "bmm", "baddbmm"})
_SELECTIONS = frozenset({"where", "masked_fill", "_to_copy", "clone", "copy"})
_UNINITIALISED = ("empty", "new_empty", "resize", "set")


def owns(value: object) -> bool:
    return isinstance(value, torch.Tensor)


def key(tensor: Any) -> Hashable:
    try:
        return "torch", tensor.untyped_storage()._cdata  # Views share it.
    except (RuntimeError, NotImplementedError):
        return "torch", id(tensor)


def gpu_name() -> str | None:
    return str(torch.cuda.get_device_name()) if torch.cuda.is_available() else None


def has_used_gpu() -> bool:
    if not torch.cuda.is_initialized():
        return False
    return any(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count())))


def _floats(values: list[Any]) -> list[Any]:
    return [each for each in values if owns(each) and each.is_floating_point()]


def _work(name: str, args: Any, result: Any) -> int:
    """Count the multiplications of a product."""
    if name in _MATMULS:
        return int(result.numel() * args[-1].shape[-2])
    if name == "convolution":
        return int(result.numel() * math.prod(args[1].shape[1:]))
    if name.startswith("_scaled_dot_product") and "backward" not in name:
        return int(2 * args[0].numel() * args[1].shape[-2])
    return 0


def _is_casting_a_module() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(frame.f_code is torch.nn.Module._apply.__code__ for frame in frames)


def _forward_name(node: str) -> str | None:
    """Turn LogSoftmaxBackward0 into log_softmax."""
    found = re.fullmatch(r"(\w+)Backward\d*", node)
    return re.sub(r"(?<!^)(?=[A-Z])", "_", found[1]).lower() if found else None


def outputs_of(args: Any, result: Any) -> list[Any]:
    """Some in-place operations, such as an optimizer's, return nothing."""
    return _floats(tree_leaves(args[0] if result is None and args else result))


class _Started(NamedTuple):
    op: Any
    name: str
    operands: list[Any]
    carried: Carried
    site: OpSite
    backward: bool


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._forward_sites: dict[int, OpSite] = {}
        self._buffers: dict[int, tuple[Any, tuple[SourceLine, ...]]] = {}

    def note_buffer(self, module: Any, name: str, buffer: Any) -> None:
        """A buffer that a cast of its module rounds is mended where it is registered."""
        if self._recorder.compares and name not in module._buffers:
            self._buffers[id(buffer)] = buffer, self._recorder.site().frames[:1]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (name := self._traced_name(op)):
            return op(*args, **kwargs)
        started = self._begin(op, name, args, kwargs)
        result = op(*args, **kwargs)
        if outputs := outputs_of(args, result):
            self._recorder.count_work(
                outputs[0].dtype, _work(name, args, result), outputs[0].numel()
            )
            self._record(started, outputs)
        return result

    def _traced_name(self, op: Any) -> str:
        name = op.overloadpacket.__name__.rstrip("_") if hasattr(op, "overloadpacket") else ""
        if self._recorder.busy or not name or name.startswith(_UNINITIALISED):
            return ""
        return "" if op.is_view and name != "lift_fresh" else name

    def _begin(self, op: Any, name: str, args: Any, kwargs: Any) -> _Started:
        operands = [] if name == "lift_fresh" else tree_leaves((args, kwargs))
        carried = self._recorder.carried(_floats(operands), key)
        return _Started(op, name, operands, carried, *self._site())

    def _record(self, started: _Started, outputs: list[Any]) -> None:
        op, name, operands, carried, site, backward = started
        first = operands[0] if operands else None
        kept = [each for each in operands if not any(each is output for output in outputs)]
        elementwise = torch.Tag.pointwise in op.tags or name in _SELECTIONS
        label = "tensor" if name == "lift_fresh" else name
        label += " (backward)" if backward and "backward" not in label else ""
        updated = first if first is outputs[0] and not name.startswith("_foreach") else None
        if name == "_to_copy" and id(first) in self._buffers and _is_casting_a_module():
            site = site._replace(frames=self._buffers[id(first)][1] + site.frames)
        self._recorder.record(label, site, kept, carried, outputs, key, elementwise, updated)

    def _site(self) -> tuple[OpSite, bool]:
        site = self._recorder.site()
        node = torch._C._current_autograd_node()
        if node is None:
            # Autograd numbered this operation's node just before it got here.
            self._forward_sites.setdefault(torch.autograd._get_sequence_nr() - 1, site)
            return site, False
        forward = self._forward_sites.get(node._sequence_nr(), site)
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            return site._replace(module=forward.module), True  # The user wrote this backward.
        return forward._replace(forward_op=_forward_name(node.name())), True


@contextmanager
def tracing(recorder: Recorder) -> Iterator[None]:
    with ExitStack() as hooks:
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            hooks.enter_context(torch.compiler.set_stance("force_eager"))
        hooks.enter_context(torch.autograd.set_multithreading_enabled(False))
        tracer = Tracer(recorder)
        hooks.enter_context(
            torch.nn.modules.module.register_module_buffer_registration_hook(tracer.note_buffer)
        )
        hooks.enter_context(tracer)
        yield
