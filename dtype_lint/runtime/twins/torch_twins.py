"""Run each torch operation again on float32 twins of its operands, which the program never sees.

Twins belong to storages, so views and writes through views need no code, and a twin is freed with
its tensor. Whatever goes wrong on our side ends the twins, and not the program.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

from dtype_lint.runtime.failures import describe, is_out_of_memory
from dtype_lint.runtime.recording import Cause, Recorder
from dtype_lint.runtime.tracers.torch_ops import Tracer, key, outputs_of

HALVES = (torch.float16, torch.bfloat16)
_TWINNED = (*HALVES, torch.float32)


def named_arguments(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(zip((each.name for each in op._schema.arguments), args, strict=False), **kwargs)


def written_by(op: Any, args: Any, kwargs: Any) -> list[Any]:
    if not op._schema.is_mutable:
        return []
    given = named_arguments(op, args, kwargs)
    names = (a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write)
    return list(filter(torch.is_tensor, tree_leaves([given.get(name) for name in names])))


def dropped_like(values: Any, mask: Any, share: float) -> Any:
    """CUDA's dropout draws another mask in each dtype, so the one that was drawn is used again."""
    return values * mask * (1 / (1 - share) if share < 1 else 0)


def _can_have_twin(value: Any) -> bool:
    is_plain = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_plain and value.dtype in _TWINNED and not (value.is_meta or value.is_nested)


class _Twin:
    def __init__(self, values: Any, dtype: Any, owner: "Twins") -> None:
        self.values, self.dtype, self._held = values, dtype, owner.held
        self._held[0] += values.nbytes

    def __del__(self) -> None:
        self._held[0] -= self.values.nbytes

    def like(self, real: Any) -> Any:
        return self.values.as_strided(real.shape, real.stride(), real.storage_offset())


class _TwinRecorder(Recorder):
    def __init__(self, twins: "Twins") -> None:
        super().__init__()
        self._twins = twins

    def twin_peak(self, tensor: Any) -> float | None:
        return float(self._twins.of(tensor).abs().max())

    def _layer_returned(self, name: str, result: Any) -> None:
        pass


class Twins(Tracer):
    """`exact` gives the float32 values that a tensor was rounded from, if they are known."""

    def __init__(self, has_room: Callable[[int], bool], exact: Callable[[Any], Any]) -> None:
        super().__init__(_TwinRecorder(self))
        self._has_room, self._exact = has_room, exact
        self._twins = WeakIdKeyDictionary()
        self.held = [0]  # Bytes.
        self.failure = ""  # Why there are no twins any more.
        self.is_whole = True  # False once a kernel with no twin has given a NaN or an infinity.

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._recorder.stack.following(), self:
            yield

    @contextmanager
    def looking(self) -> Iterator[None]:
        """Inside it, our own operations are not the program's."""
        before, self._recorder.busy = self._recorder.busy, True
        try:
            yield
        finally:
            self._recorder.busy = before

    def of(self, tensor: Any) -> Any:
        """Return a tensor's values in the float32 run. They must not be changed."""
        if not _can_have_twin(tensor):
            return tensor
        if twin := self._twin(tensor):
            return twin.like(tensor)
        exact = self._exact(tensor) if tensor.dtype in HALVES else None
        return tensor.float() if exact is None else exact

    def cause_of(self, tensor: Any) -> Cause | None:
        taint = self._recorder.taint_of(key(tensor))
        return taint.cause if taint else None

    def close(self, failure: str = "") -> None:
        self.failure = self.failure or failure
        self._twins.clear()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(each.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for each in types):
            return NotImplemented  # The subclass goes first, and its plain operations come here.
        started = wide = None
        with self._contained():
            if not self.failure and (name := self._traced_name(op)) and name != "_unsafe_view":
                started = self._begin(op, name, args, kwargs)
                wide = self._prepare(op, args, kwargs)
        try:
            result = op(*args, **kwargs)
        except RuntimeError as error:
            if self.failure or not is_out_of_memory(error):
                raise
            started = wide = None
            self.close("they did not fit in memory")
            result = op(*args, **kwargs)
        with self._contained():
            if started and not self.failure:
                followed = wide is not None and self._follow(op, wide, args, kwargs, result)
                outputs = [each for each in outputs_of(args, result) if _can_have_twin(each)]
                if not followed:
                    self._take_as_exact(op, [*outputs, *written_by(op, args, kwargs)], args)
                if outputs := [each for each in outputs if not each.isfinite().all()]:
                    self.is_whole &= followed or wide is None
                    self._record(started, outputs)
        return result

    @contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.close(describe(error))
            error.__traceback__ = None  # Its frames would hold the program's tensors in a cycle.

    def _twin(self, tensor: Any) -> _Twin | None:
        storage = tensor.untyped_storage()
        twin: _Twin | None = self._twins.get(storage)
        size = storage.nbytes() // tensor.element_size()
        return twin if twin and (twin.dtype, len(twin.values)) == (tensor.dtype, size) else None

    def _reserve(self, values: int) -> None:
        if not self._has_room(self.held[0] + 4 * values):
            raise MemoryError("they do not fit")

    def _new_twin(self, real: Any, values: Any = None) -> _Twin:
        storage = real.untyped_storage()
        self._reserve(storage.nbytes() // real.element_size())
        if values is None:
            values = real.new_empty(0).set_(storage).to(torch.float32, copy=True)
        twin = self._twins[storage] = _Twin(values, real.dtype, self)
        return twin

    def _prepare(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Return the twin's arguments and the random state, or None if nothing is in half."""
        leaves = tree_leaves((args, kwargs))
        dtypes = (getattr(each, "dtype", each) for each in leaves)
        has_half = any(isinstance(each, torch.dtype) and each in HALVES for each in dtypes)
        if not (has_half or any(self._twin(each) for each in leaves if _can_have_twin(each))):
            return None
        if op.namespace != "aten":  # It may be the user's Python, or talk to other ranks.
            return ()
        self._reserve(2 * sum(each.numel() for each in leaves if _can_have_twin(each)))
        written = set(map(id, written_by(op, args, kwargs)))
        updates_unsaid = "batch_norm" in op.__name__

        def widen(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return (
                    torch.float32 if isinstance(value, torch.dtype) and value in HALVES else value
                )
            if id(value) in written and _can_have_twin(value):
                return (self._twin(value) or self._new_twin(value)).like(value)
            return (
                self.of(value).clone() if id(value) in written or updates_unsaid else self.of(value)
            )

        drops = named_arguments(op, args, kwargs).get("dropout_p") and args[0].is_cuda
        state = torch.cuda.get_rng_state(args[0].device) if drops else None
        return tree_map(widen, (args, kwargs)), state

    def _follow(self, op: Any, prepared: Any, args: Any, kwargs: Any, result: Any) -> bool:
        """Run the operation on the twins, and tell whether that could be done."""
        if not prepared or (wanted := self._in_float32(op, prepared, args, kwargs, result)) is None:
            return False
        given = set(map(key, filter(torch.is_tensor, tree_leaves((args, kwargs)))))
        for real, wide in zip(tree_leaves(result), tree_leaves(wanted[0]), strict=False):
            if _can_have_twin(real) and key(real) not in given and real.shape == wide.shape:
                size = real.untyped_storage().nbytes() // real.element_size()
                is_alike = (wide.dtype, wide.stride()) == (torch.float32, real.stride())
                is_alike &= wide.untyped_storage().nbytes() == 4 * size and key(wide) not in given
                if is_alike and not (real.storage_offset() or wide.storage_offset()):
                    self._new_twin(real, wide.as_strided((size,), (1,)))
                else:
                    self._new_twin(real).like(real).copy_(wide)
        return True

    def _in_float32(
        self, op: Any, prepared: Any, args: Any, kwargs: Any, result: Any
    ) -> tuple[Any] | None:
        (wide, state), given = prepared, named_arguments(op, args, kwargs)
        if op is torch.ops.aten.native_dropout.default:
            share = given["p"] if given["train"] is not False else 0
            return (dropped_like(wide[0][0], result[1], share),)
        draws = torch.Tag.nondeterministic_seeded in op.tags and given.get("dropout_p", 1)
        draws = draws and (given.get("dropout_p") or "attention" not in op.__name__)
        if draws and state is None:
            return None
        if state is None:
            with suppress(RuntimeError, NotImplementedError):
                return (op(*wide[0], **wide[1]),)
        if op._schema.is_mutable:
            return None

        # Flash attention refuses float32. bfloat16 has its range, and draws float16's mask.
        def narrow(real: Any, twin: Any) -> Any:
            return twin.bfloat16() if _can_have_twin(real) and real.dtype in HALVES else twin

        narrow_args, narrow_kwargs = tree_map(narrow, (args, kwargs), wide)
        devices = [] if state is None else [args[0].device]
        with suppress(RuntimeError, NotImplementedError), torch.random.fork_rng(devices):
            if state is not None:
                torch.cuda.set_rng_state(state, args[0].device)
            return (op(*narrow_args, **narrow_kwargs),)
        return None

    def _take_as_exact(self, op: Any, changed: list[Any], args: Any) -> None:
        if op.namespace != "aten":  # A collective writes later, and its schema does not say where.
            changed = [*changed, *(tree_leaves(args) if "c10d" in op.namespace else ())]
        for tensor in filter(_can_have_twin, changed):
            if (twin := self._twin(tensor)) and op.namespace == "aten":
                twin.like(tensor).copy_(tensor)
            else:
                self._twins.pop(tensor.untyped_storage(), None)


def is_finite(tensor: Any) -> bool:
    dense = tensor._values() if tensor.is_sparse else tensor
    return not dense.numel() or math.isfinite(dense.abs().max())
