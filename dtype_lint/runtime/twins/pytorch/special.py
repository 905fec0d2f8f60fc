"""The torch operations whose twin is more than the same call on other values."""

import math
from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import tree_map

from dtype_lint.runtime.twins.kinds import Kind
from dtype_lint.runtime.twins.lanes import is_clear_cut
from dtype_lint.runtime.twins.pytorch.plans import HALVES, Plan

_MOST_SCORES, _FEWEST_ROWS = 1 << 16, 4
_BLOCK = 1 << 18  # Values of a weight that stay in a CPU's cache once widened.


def dropped_like(values: Any, mask: Any, share: float) -> Any:
    """CUDA's dropout draws another mask in each dtype, so the one that was drawn is used again."""
    return values * mask * (1 / (1 - share) if share < 1 else 0)


def random_state(plan: Plan, args: Any, kwargs: Any) -> Any:
    """Return what lets attention draw its dropout again, or None if it draws none."""
    drops = plan.named(args, kwargs).get("dropout_p")
    return torch.cuda.get_rng_state(args[0].device) if drops and args[0].is_cuda else None


def run(plan: Plan, real: tuple[Any, Any], lane: tuple[Any, Any], result: Any, state: Any) -> Any:
    """Run an operation on a lane's arguments. It follows the draws and choices of the real one."""
    args, kwargs = lane
    if plan.name == "native_dropout":
        given = plan.named(args, kwargs)
        return dropped_like(args[0], result[1], given["p"] if given["train"] is not False else 0)
    if plan.kind is Kind.RANKS and not plan.written:
        return _chosen(plan, args, kwargs, result)
    if plan.kind is Kind.COMPARES and not plan.written and args[0].is_floating_point():
        return torch.where(is_clear_cut(args[0].float(), args[1]), plan.op(*args, **kwargs), result)
    if plan.drops:
        return _attention(plan, real, lane, state)
    return plan.op(*args, **kwargs)


def _dimension(plan: Plan, args: Any, kwargs: Any) -> int | None:
    default = None if plan.name.startswith("arg") else -1
    dimension: int | None = plan.named(args, kwargs).get("dim", default)
    return dimension


def _chosen(plan: Plan, args: Any, kwargs: Any, result: Any) -> Any:
    if not isinstance(result, tuple | list):
        return ()
    dimension, indices = _dimension(plan, args, kwargs), result[1]
    if indices.ndim == args[0].ndim:
        return args[0].gather(dimension, indices)
    return args[0].gather(dimension, indices.unsqueeze(dimension)).squeeze(dimension)


def ranked_rows(plan: Plan, args: Any, kwargs: Any, scores: Any) -> tuple[Any, int]:
    """Copy some rows of the scores, highest first to be taken, and say how many are taken."""
    given, dimension = plan.named(args, kwargs), _dimension(plan, args, kwargs)
    rows = scores.flatten()[None] if dimension is None else scores.movedim(dimension, -1)
    rows = rows.reshape(-1, rows.shape[-1])
    rows = rows[:: max(1, min(rows.numel() // _MOST_SCORES, len(rows) // _FEWEST_ROWS))]
    if plan.name == "sort":
        takes_highest, count = given.get("descending", False), rows.shape[1]
    else:
        takes_highest, count = given.get("largest", "min" not in plan.name), given.get("k", 1)
    return rows.float() * (1 if takes_highest else -1), count


def _attention(plan: Plan, real: tuple[Any, Any], lane: tuple[Any, Any], state: Any) -> Any:
    (args, kwargs), given = lane, plan.named(*lane)
    if state is None:
        if given.get("dropout_p"):
            raise NotImplementedError
        with suppress(RuntimeError, NotImplementedError):
            return plan.op(*args, **kwargs)
        if plan.attends and not real[0][0].requires_grad:
            return plain_attention(given)

    # Flash attention refuses float32. bfloat16 has its range, and draws float16's mask.
    def narrow(own: Any, twin: Any) -> Any:
        return twin.bfloat16() if torch.is_tensor(own) and own.dtype in HALVES else twin

    args, kwargs = tree_map(narrow, real, lane)
    with torch.random.fork_rng([] if state is None else [args[0].device]):
        if state is not None:
            torch.cuda.set_rng_state(state, args[0].device)
        return plan.op(*args, **kwargs)


def plain_attention(given: dict[str, Any]) -> Any:
    """Let torch choose a kernel that takes these arguments."""
    query, mask = given["query"], given.get("attn_mask", given.get("attn_bias"))
    key, value = (
        given[name].repeat_interleave(query.shape[-3] // given[name].shape[-3], -3)
        for name in ("key", "value")
    )
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=given.get("is_causal", False), scale=given.get("scale")
    )


def is_worth_blocks(rows: Any, weight: Any) -> bool:
    """Widening a whole weight for a few rows would cost many times the product itself."""
    is_large = weight.numel() > 2 * _BLOCK and weight.dtype in HALVES
    return bool(is_large and weight.is_cpu and rows.shape[0] <= 256)


def product_in_blocks(rows: Any, weight: Any) -> Any:
    """Return `rows @ weight` in float32, widening one block of the weight at a time."""
    by_columns = weight.stride(0) == 1
    stored = weight.t() if by_columns else weight
    count = math.ceil(_BLOCK / stored.shape[1])
    block = rows.new_empty(count, stored.shape[1])
    parts = (block[: len(each)].copy_(each) for each in stored.split(count))
    if by_columns:
        return torch.cat([rows @ each.t() for each in parts], 1)
    total = rows.new_zeros(len(rows), weight.shape[1])
    for some, each in zip(rows.split(count, 1), parts, strict=True):
        total.addmm_(some, each)
    return total
