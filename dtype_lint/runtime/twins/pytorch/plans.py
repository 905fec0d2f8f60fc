"""What each torch operation needs, read once from its schema."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch

from dtype_lint.model.quick_enums import quick
from dtype_lint.runtime.twins.kinds import CLAMPS, Kind, kind_of

HALVES = (torch.float16, torch.bfloat16)


@quick
class Role(IntEnum):
    COMPUTES = 0
    PASSES = 1  # A view, or a question about a tensor.
    DECOMPOSES = 2  # In inference mode, composite operations arrive whole.
    ALLOCATES = 3  # Its result is the same in any dtype, or is not yet written.
    LIFTS = 4  # Its result was made outside, and NumPy may still write to it.
    READS = 5
    DRAWS = 6
    IS_FOREIGN = 7  # It may be the user's Python, or talk to other ranks.


_PASSING = (
    "_unsafe_view",
    "unsafe_split",
    "is_",
    "sym_",
    "_assert",
    "record_stream",
    "equal",
    "allclose",
    "_has_",
    "set",
    "_fused_sdp_choice",
    "_nested_tensor_from_mask_left",
)
_ALLOCATING = frozenset(
    {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
    | {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "eye", "zero"}
    | {"_foreach_zero", "resize", "resize_as"}
)
_INDEXING = frozenset({"embedding", "index", "gather", "index_select"})
_BINNING = frozenset({"_to_copy", "copy", "bucketize", "searchsorted"})
_PLAIN = frozenset({int, float, bool, list, type(None), torch.dtype})  # Quicker than isinstance.
_SEQUENCES = (list, tuple)
_RUNNING_STATE = ("running_mean", "running_var")
_BACKENDS = ("CPU", "CUDA", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


@dataclass(frozen=True, slots=True)
class Plan:
    op: Any
    name: str
    role: Role
    kind: Kind = Kind.OTHER
    arguments: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    updated_unsaid: tuple[str, ...] = ()  # Arguments that it changes, though its schema is silent.
    ignores_first: bool = False  # Its first argument gives only a shape, or is overwritten.
    keeps_integers: bool = False  # It is safe on integers and booleans that are the twin's own.
    indexes: bool = False
    is_clamp: bool = False
    drops: bool = False  # It is attention, which may have dropout.
    is_special: bool = False
    copies: bool = False
    kernel: Any = None  # The operation, without its wrapper in Python.

    def named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        return dict(zip(self.arguments, args, strict=False), **kwargs)

    def tensors_in(self, names: tuple[str, ...], args: Any, kwargs: Any) -> list[Any]:
        if names == ("self",):
            return tensors_of(args[:1])
        return tensors_of(map(self.named(args, kwargs).get, names)) if names else []

    def work(self, args: Any, result: Any) -> int:
        """Count the multiplications of a product."""
        if self.name == "convolution":
            return int(result.numel() * math.prod(args[1].shape[1:]))
        if self.kind is Kind.MULTIPLIES:
            return int(result.numel() * args[-2].shape[-1])
        return int(2 * args[0].numel() * args[1].shape[-2]) if self.attends else 0

    @property
    def attends(self) -> bool:
        return self.name.startswith("_scaled_dot_product") and "backward" not in self.name


PLANS: dict[int, Plan] = {}  # By id: the hash of an operation is slow.


def plan_of(op: Any) -> Plan:
    if id(op) not in PLANS:
        PLANS[id(op)] = _read(op)
    return PLANS[id(op)]


def _read(op: Any) -> Plan:
    if not hasattr(op, "overloadpacket"):  # An operation that takes functions.
        return Plan(op, op.name(), Role.IS_FOREIGN)
    name, schema = op.overloadpacket.__name__.rstrip("_"), op._schema
    arguments = tuple(each.name for each in schema.arguments)
    written = tuple(a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write)
    role, kind = _role(op, name), kind_of(name)
    name = "tensor" if role is Role.LIFTS else name
    if name in ("max", "min") and "dim" in arguments:
        kind = Kind.RANKS
    is_pointwise = torch.Tag.pointwise in op.tags or kind is Kind.COMPARES
    return Plan(
        op,
        name,
        role,
        Kind.MOVES if role is Role.LIFTS else kind,
        arguments,
        written,
        tuple(each for each in _RUNNING_STATE if each in arguments and "backward" not in name),
        ignores_first=name.startswith("new_") or name in ("full_like", "fill", "copy"),
        keeps_integers=is_pointwise
        or name in _BINNING
        or name in ("cat", "stack", "clone", "masked_fill", "where"),
        indexes=name in _INDEXING,
        is_clamp=name in CLAMPS,
        copies=name in ("_to_copy", "clone"),
        kernel=op._op,
        drops="dropout_p" in arguments,
        is_special=kind in (Kind.RANKS, Kind.COMPARES)
        or "dropout_p" in arguments
        or name == "native_dropout",
    )


def _role(op: Any, name: str) -> Role:
    if op.namespace in ("prim", "profiler"):
        return Role.PASSES
    if op.namespace != "aten":
        return Role.IS_FOREIGN
    has_kernel = op.has_kernel_for_dispatch_key
    keys = torch._C.DispatchKey
    if not torch._C._dispatch_has_kernel(op.name()):
        return Role.PASSES
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(
        op.name(), keys.CompositeImplicitAutograd
    )
    if is_composite and not any(has_kernel(getattr(keys, each)) for each in _BACKENDS):
        return Role.DECOMPOSES
    if name == "lift_fresh":
        return Role.LIFTS
    if name in _ALLOCATING:
        return Role.ALLOCATES
    if op.is_view or torch.Tag.inplace_view in op.tags or name.startswith(_PASSING):
        return Role.PASSES
    if name == "_local_scalar_dense":
        return Role.READS
    if "rnn" in name and "backward" in name:  # Its workspace has a layout for each dtype.
        return Role.IS_FOREIGN
    draws = torch.Tag.nondeterministic_seeded in op.tags
    return (
        Role.DRAWS
        if draws and "attention" not in name and name != "native_dropout"
        else Role.COMPUTES
    )


def tensors_of(values: Any) -> list[Any]:
    found = []
    for value in values:
        kind = type(value)
        if kind is torch.Tensor or (kind not in _PLAIN and isinstance(value, torch.Tensor)):
            found.append(value)
        elif isinstance(value, _SEQUENCES):
            found += tensors_of(value)
    return found


def named_arguments(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return plan_of(op).named(args, kwargs)


def written_by(op: Any, args: Any, kwargs: Any) -> list[Any]:
    plan = plan_of(op)
    return plan.tensors_in(plan.written, args, kwargs) if plan.written else []
