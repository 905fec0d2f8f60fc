"""One call of a torch operation, from just before it runs to the trails of its results."""

import math
import re
import traceback
import weakref
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import torch

from dtype_lint.runtime.twins.causes import Cause, How, Site
from dtype_lint.runtime.twins.kinds import Kind
from dtype_lint.runtime.twins.pytorch import special
from dtype_lint.runtime.twins.pytorch.plans import Plan, Role, tensors_of
from dtype_lint.runtime.twins.pytorch.samples import sample
from dtype_lint.runtime.twins.pytorch.store import NAMES, NARROW, NUMBERS, Held
from dtype_lint.runtime.twins.trails import Trail

if TYPE_CHECKING:
    from dtype_lint.runtime.twins.pytorch.dispatch import TorchTwins

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_TRACED_TO_BIRTH = NARROW | {torch.float32}
# A weight of up to so many values keeps what it was rounded from, while twins take so many bytes.
_ALWAYS_KEPT, _KEPT_IF_ROOM, _ROOM = 1 << 14, 1 << 22, 1 << 26
_MEASURED_WHOLE = 1 << 15  # Bytes of a storage, of which a part is written.
_ABOUT_DTYPES = re.compile(r"d?type", re.IGNORECASE)


class Call:
    """The defaults are those of a call that has nothing to do with half precision."""

    has_half = has_twin = is_followed = has_failed = False
    written: Sequence[Any] = ()
    copied: Collection[int] = ()  # The ids of written tensors that get no twin.
    prepared: Sequence[tuple[Any, Any]] = ()  # Each lane's arguments, if the call overwrites some.
    random_state: Any = None
    node: Any = None  # In a backward pass.
    site = Site()

    def __init__(self, twins: "TorchTwins", plan: Plan, args: Any, kwargs: Any) -> None:
        self.twins, self.plan, self.args, self.kwargs = twins, plan, args, kwargs
        self.operands = tensors_of((*args, *kwargs.values()) if kwargs else args)
        self.records = list(map(twins.store.find, self.operands))
        try:
            if not twins.ledger.only_counts:
                self._begin()
        except Exception as error:
            self.is_followed = False
            twins.give_up(plan.name, error)

    def _begin(self) -> None:
        twins, plan = self.twins, self.plan
        self.site, self.node = twins.site()
        if plan.written:
            self.written = plan.tensors_in(plan.written, self.args, self.kwargs)
        has_half, has_twin = self.kwargs.get("dtype") in NARROW, False
        is_read = not plan.ignores_first or bool(plan.written)
        for tensor, held in zip(self.operands, self.records):  # noqa: B905
            dtype = tensor.dtype
            has_half = has_half or dtype in NARROW
            if held is not None:
                if (held.choice or held.source) and self.node is None:
                    self._note_use(tensor, held)
                if held.lanes and is_read:
                    has_twin = has_twin or dtype in NUMBERS or plan.keeps_integers or plan.indexes
            is_read = True
        self.has_half, self.has_twin = has_half, has_twin
        if plan.role is Role.READS:
            twins.leave(self.args[0], self.site)
        if plan.role is not Role.COMPUTES or not (has_half or has_twin) or self._is_hidden():
            return
        self.is_followed = has_twin or not self._is_exact()
        if self.is_followed and plan.drops:
            self.random_state = special.random_state(plan, self.args, self.kwargs)
        if self.is_followed and (self.written or plan.updated_unsaid):
            self._prepare()

    def _is_hidden(self) -> bool:
        """A captured graph cannot be read, and compiled kernels write without our seeing it."""
        if self.node is not None and self.node.name() == "CompiledFunctionBackward":
            return True
        is_cuda = self.operands and self.operands[0].is_cuda
        return bool(is_cuda and torch.cuda.is_current_stream_capturing())

    def _is_exact(self) -> bool:
        """Tell whether operands with no twins give a result that needs none."""
        plan, operands = self.plan, self.operands
        if self.twins.exact:
            return False
        if plan.kind is Kind.CASTS:
            source = operands[-1].dtype
            target = operands[0].dtype if self.written else self.kwargs.get("dtype", source)
            if target is source or target not in NARROW:
                return True
        elif not self.written:
            has_constant = "fill" in plan.name or "full" in plan.name or "pad" in plan.name
            has_constant = has_constant or not (operands and all(each.ndim for each in operands))
            return plan.kind is Kind.MOVES and not has_constant
        size = operands[0].numel() if operands else 0
        if size <= _ALWAYS_KEPT or (size <= _KEPT_IF_ROOM and self.twins.store.size < _ROOM):
            return False
        # A twin of every weight would treble the memory, so large ones are widened when used.
        is_loaded = self.records[-1] is None
        return is_loaded or any(isinstance(each, torch.nn.Parameter) for each in operands)

    def _note_use(self, tensor: Any, held: Held) -> None:
        twins = self.twins
        if held.choice:
            twins.postpone(held.choice)
            held.choice = None
        weight = held.source[0]() if held.source and held.lanes else None
        if weight is None or held.source is None or weight._version == held.source[1]:
            return
        # In float32 there is no cast, so a weight's copy always has the weight's values.
        held.lanes[0].copy_(twins.of(weight))
        held.source, weights = (held.source[0], weight._version), twins.store.find(weight)
        trail = held.trail = Trail(
            "", Kind.OTHER, self.site, NAMES[tensor.dtype], tensor.numel(), ()
        )
        trail.how, trail.charged_to = How.LEAVES_STALE_COPY, weights.written_at if weights else None
        twins.note(trail, *sample(tensor, twins.of(tensor), trail.size))

    def _prepare(self) -> None:
        """Take the lanes' arguments before the operation overwrites the real ones."""
        plan, store = self.plan, self.twins.store
        changed = [*self.written, *plan.tensors_in(plan.updated_unsaid, self.args, self.kwargs)]
        # A scaler's flags are the program's decisions, so they get no twins.
        wanted = self.args[0] if plan.name.startswith("_amp") else changed
        opened = (
            e for e in wanted if (e.dtype in NUMBERS or plan.keeps_integers) and store.open(e)
        )
        self.copied = set(map(id, changed)).difference(map(id, opened))
        self.records = list(map(store.find, self.operands))
        self.prepared = [self._arguments(index) for index in range(len(store.lanes))]

    def _arguments(self, index: int) -> tuple[Any, Any]:
        convert, records, kwargs = (
            self.twins.arguments[index].convert,
            iter(self.records),
            self.kwargs,
        )
        args = convert(self.args, self.plan, records, self.copied)
        if kwargs:
            kwargs = dict(zip(kwargs, convert(kwargs.values(), self.plan, records, self.copied)))  # noqa: B905
        return args, kwargs

    def _run(self, index: int, result: Any) -> Any:
        plan, args, twins = self.plan, self.args, self.twins
        if self.prepared and self.written:
            return plan.kernel(*self.prepared[index][0], **self.prepared[index][1])
        if (
            plan.kind is Kind.MULTIPLIES
            and plan.name in ("mm", "addmm")
            and not (index or self.kwargs)
        ):
            weights = self.records[-1]
            if not (weights and weights.lanes) and special.is_worth_blocks(*args[-2:]):
                own = twins.arguments[0].convert(args[:-1], plan, iter(self.records))
                product = special.product_in_blocks(own[-1], args[-1])
                return product.add_(own[0]) if plan.name == "addmm" else product
        if twins.exact:
            twins.store.reserve(8 * sum(each.numel() for each in self.operands))
        own, kwargs = self.prepared[index] if self.prepared else self._arguments(index)
        if plan.is_special:
            return special.run(plan, (args, self.kwargs), (own, kwargs), result, self.random_state)
        if plan.kind is Kind.CASTS and not self.has_twin and args[0].dtype is torch.float32:
            own[0] = twins.store.lanes[index].with_own_masks(args[0])
        return plan.kernel(*own, **kwargs)

    def finish(self, result: Any) -> None:
        plan, twins = self.plan, self.twins
        outputs = self.written or (
            [result] if type(result) is torch.Tensor else tensors_of([result])
        )
        try:
            for each in outputs:
                if not _is_dense(each):
                    self._note_unseen(outputs)
                    return
            if outputs and (plan.kind is Kind.MULTIPLIES or plan.drops) and not self._is_hidden():
                work = plan.work(self.args, outputs[0])
                twins.ledger.count_work(NAMES[outputs[0].dtype], work, outputs[0].numel())
            if twins.ledger.only_counts:
                twins.ledger.results.update(NAMES[e.dtype] for e in (*self.operands, *outputs))
                return
            if not (self.is_followed and outputs and self._follow(result, outputs)):
                self._take_as_exact(outputs)
                for each in outputs if self.node is None and not self.written else ():
                    if each.dtype in _TRACED_TO_BIRTH:
                        twins.store.hold(each).born = self._birthplace(each.dtype)
        except Exception as error:
            for each in outputs:
                twins.store.drop(twins.store.find(each))
            twins.give_up(plan.name, error)

    def _note_unseen(self, outputs: Sequence[Any]) -> None:
        for each in self.written:
            self.twins.store.drop(self.twins.store.find(each))
        if self.is_followed and not any(each.is_meta for each in outputs):
            self.twins.ledger.untwinned[self.plan.name] += 1

    def _follow(self, result: Any, outputs: Sequence[Any]) -> bool:
        plan, store, runs = self.plan, self.twins.store, []
        for index, lane in enumerate(store.lanes):
            try:
                run = self._run(index, result)
            except (RuntimeError, NotImplementedError) as error:
                if index and "overflow" in str(error):
                    cause = Cause(How.MAKES_INFINITY, plan.name, self.site, lane.name)
                    self.twins.ledger.listener.would_raise(cause, error)
                self.twins.give_up(plan.name, error)
                self.has_failed = True
                return False
            runs.append([run] if type(run) is torch.Tensor else tensors_of([run]))
        if self.written:
            for place, real in enumerate(outputs):
                self._note_write(real, place)
            return True
        if plan.kind is Kind.RANKS:
            self._keep_choice(outputs[-1])
        for place, (real, *own) in enumerate(zip(outputs, *runs)):  # noqa: B905
            is_alike = real.shape == own[0].shape and real.numel() and not real.storage_offset()
            if is_alike and (real.dtype in NUMBERS or plan.keeps_integers):
                held, inputs = store.put(real, own), self._trails(place, len(outputs))
                held.born = self._birthplace(real.dtype)
                if plan.copies and self._only_copies(real, inputs):
                    held.trail = inputs[0]
                else:
                    self._measure(real, held, held.lanes, inputs, place)
        return True

    def _only_copies(self, real: Any, inputs: list[Trail]) -> bool:
        if self.twins.ledger.everything:
            return False
        is_exact = real.dtype is torch.float32 or real.dtype is self.operands[0].dtype
        return is_exact and bool(inputs) and inputs[0].size == real.numel()

    def _trails(self, place: int, count: int) -> list[Trail]:
        """Return those of the operands that one of `count` results comes from."""
        records = self.records[1:] if self.plan.ignores_first else self.records
        if count > 1 and self.plan.name.startswith(("_foreach", "_amp", "_fused")):
            whole = len(records) - len(records) % count
            records = records[place:whole:count] + records[whole:]
        found = []
        for each in records:
            if each is not None and each.trail is not None:
                found.append(each.trail)
        return found

    def _note_write(self, real: Any, place: int) -> None:
        store = self.twins.store
        held = store.find(real)
        if held is None or id(real) in self.copied or not held.lanes:
            store.drop(held)
            return
        if not real.numel():
            return
        inputs, old, held.source = self._trails(place, len(self.written)), held.trail, None
        if old is not None and real.numel() < held.lanes[0].numel():  # The rest keeps its errors.
            inputs = inputs if old in inputs else [*inputs, old]
            if held.size <= _MEASURED_WHOLE:
                real = real.new_empty(0).set_(real.untyped_storage())
        own = [store.in_lane(real, held, index) for index in range(len(held.lanes))]
        self._measure(real, held, own, inputs, place)

    def _measure(
        self, real: Any, held: Held, own: Sequence[Any], inputs: list[Trail], place: int
    ) -> Trail:
        """`own` are its values in each lane."""
        plan, twins, size = self.plan, self.twins, real.numel()
        judged = own[1] if len(own) > 1 else real
        trail = held.trail = Trail(
            plan.name, plan.kind, self.site, NAMES[judged.dtype], size, inputs
        )
        if self.node is not None:
            trail.backward_at, trail.is_learnt = twins.backward_at, True
        last = self.args[-1] if self.args else None
        if len(inputs) < len(self.operands) or (type(last) is float and not math.isfinite(last)):
            trail.has_unknown_operand = True
        if place:
            trail.is_aside = True
        if plan.kind is Kind.CASTS and real.dtype in NARROW:
            self._describe_cast(trail, held)
        twins.note(trail, *sample(judged, own[0], size))
        return trail

    def _describe_cast(self, trail: Trail, held: Held) -> None:
        source, record = self.operands[-1], self.records[-1]
        if source.dtype not in NUMBERS:
            trail.how = How.ROUNDS_INTEGERS
        elif self.written:
            trail.how, trail.charged_to = How.STORES, held.born
        elif record and record.registered and _is_casting_a_module():
            trail.site = self.site._replace(frames=record.registered.frames[:1] + self.site.frames)
        elif source.requires_grad and source.is_leaf and torch.is_grad_enabled():
            held.source = weakref.ref(source), source._version

    def _keep_choice(self, indices: Any) -> None:
        held, twins, site, given = self.records[0], self.twins, self.site, self.args[0]
        if not (held and held.lanes and held.trail and given.is_floating_point()):
            return
        if given.ndim and given.numel():
            (scores, count), (wanted, _) = (
                special.ranked_rows(self.plan, self.args, self.kwargs, each)
                for each in (twins.judged(given), twins.of(given))
            )
            trail, listener = held.trail, twins.ledger.listener
            twins.store.hold(indices).choice = lambda: listener.chose(
                scores.cpu().numpy(), wanted.cpu().numpy(), count, trail, site
            )

    def _take_as_exact(self, outputs: Sequence[Any]) -> None:
        plan, store, ledger = self.plan, self.twins.store, self.twins.ledger
        is_foreign = plan.role in (Role.IS_FOREIGN, Role.DECOMPOSES) and (
            self.has_half or self.has_twin
        )
        if is_foreign and "c10d" in getattr(plan.op, "namespace", ""):
            for held in self.records:  # A collective writes later, and does not say where.
                store.drop(held)
            return
        if is_foreign:
            ledger.untwinned[plan.name] += 1
        for real in self.written:
            store.overwrite(real, resizes=plan.name in ("resize", "resize_as"))
        is_unseen = is_foreign or self.has_failed
        is_made = plan.role is Role.LIFTS or plan.kind is Kind.CASTS
        if not (is_unseen or is_made or self.has_half or ledger.everything):
            return
        if plan.role in (Role.ALLOCATES, Role.DRAWS, Role.READS) or self._is_hidden():
            return
        for place, real in enumerate(outputs):
            if not (real.is_floating_point() and real.numel()):
                continue
            inputs = self._trails(place, len(outputs))
            if is_unseen or ledger.everything or (is_made and real.dtype in NARROW):
                given = self.operands[-1] if plan.kind is Kind.CASTS else real
                wanted = given if (given.shape, given.device) == (real.shape, real.device) else real
                trail = self._measure(real, store.hold(real), [wanted], inputs, place)
                trail.how = How.HAS_NO_TWIN if is_unseen else trail.how
            elif inputs:
                store.hold(real).trail = inputs[0]

    def _birthplace(self, dtype: Any) -> Site:
        """Return the line that gave a result its dtype."""
        for index, held in enumerate(self.records):
            if held is not None and held.born:
                tensor = self.operands[index]
                if tensor.dtype is dtype and tensor.ndim:
                    return held.born
        return self.site

    def note_refusal(self, error: Exception) -> None:
        """Keep the likely cause, in case nothing catches the error."""
        ledger, text = self.twins.ledger, str(error)
        known = [(t, held) for t, held in zip(self.operands, self.records, strict=True) if held]
        ledger.settle()
        for _, held in known:
            if held.trail and held.trail.broke and re.search(r"\b(nan|inf|finite)\b", text, re.I):
                ledger.refusal = text, *held.trail.broke.explained()
                return
        for tensor, held in known if self.has_half and _ABOUT_DTYPES.search(text) else ():
            if tensor.dtype is torch.float32 and held.born:
                cause = Cause(How.MAKES_FLOAT32, "", held.born, "float32")
                ledger.refusal = text, cause, str(cause)
                return


def _is_dense(tensor: Any) -> bool:
    is_plain = type(tensor) in _PLAIN and tensor.layout is torch.strided
    return is_plain and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)


def _is_casting_a_module() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(frame.f_code is torch.nn.Module._apply.__code__ for frame in frames)
