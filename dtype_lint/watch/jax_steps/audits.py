"""Find weights that stay still in half precision, where float32 moves them."""

import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from dtype_lint.model.halves import HALVES
from dtype_lint.model.phrases import percent
from dtype_lint.model.watching import Fault
from dtype_lint.runtime.arrays import Array, dtype_name
from dtype_lint.watch import stalls
from dtype_lint.watch.jax_steps.programs import Program
from dtype_lint.watch.jax_steps.replay import Arguments, JaxReplay, Roles, on_host
from dtype_lint.watch.replays import sampled
from dtype_lint.watch.session import Session
from dtype_lint.watch.sites import origin_at, script_line

_OPTIMIZER_STATE = re.compile(r"opt_?state|\.(mu|nu|trace|acc_grads)\b|\['(mu|nu|m|v)'\]")
_KEEP_FLOAT32 = "Keep the parameters in float32, and give the layers a half `dtype`."
_MOST_WEIGHTS = 24
_WARMING_UP = 2  # The growth of the update over three audits. A linear warm-up gives 4.


class Audits:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._strikes = stalls.Strikes(session)
        self._sizes: deque[float] = deque(maxlen=3)
        self._before: list[tuple[int, Array, Array]] = []  # A place, its weight and gradient.

    def compare(self, roles: Roles, arguments: Arguments, results: list[Any]) -> None:
        """The function returns gradients, so the update shows only in its next arguments."""
        before, self._before = self._before, []
        if before and len(arguments.leaves) > before[-1][0]:
            weights = [arguments.leaves[place] for place, _, _ in before]
            parts = [
                (gradient, sampled(on_host(weight)) == old, weight.size)
                for weight, (_, old, gradient) in zip(weights, before, strict=True)
            ]
            self._judge_apart(weights, stalls.lost_share(parts))
        if stalls.is_audit(self._session.step):
            gradients = [results[index] for index in roles.judged]
            self._before = [
                (place, sampled(on_host(arguments.leaves[place])), sampled(on_host(gradient)))
                for place, gradient in _paired(arguments.leaves, gradients)
            ]

    def _judge_apart(self, weights: list[Any], lost: float) -> None:
        if lost > 1 - 1e-9:  # No update was made: it accumulates.
            return
        self._sizes.append(1 - lost)
        fault = stalls.rounded_away(
            lost, dtype_name(weights[0].dtype), script_line(), _KEEP_FLOAT32
        )
        is_warming_up = self._sizes[-1] > _WARMING_UP * self._sizes[0]
        if fault and (is_warming_up or _has_master_copy(weights[0])):
            fault = None
        self._strikes.note("updates", fault)

    def run(
        self,
        replays: tuple[JaxReplay, JaxReplay],
        program: Program,
        roles: Roles,
        arguments: Arguments,
        result: Any,
    ) -> None:
        """The replays are of the program, which is safe now, and of the user's function."""
        results, chosen = jax.tree.leaves(result), _weights(result, roles)
        before = [sampled(on_host(arguments.leaves[roles.state[index]])) for index in chosen]
        still = [sampled(on_host(results[i])) == old for i, old in zip(chosen, before, strict=True)]
        sizes = [results[index].size for index in chosen]
        shares = [float(each.mean()) for each in still]
        if stalls.weighted_mean(zip(shares, sizes, strict=True)) <= stalls.LOST_UPDATES:
            self._strikes.note("updates", None)
            return
        dtypes = {index: dtype_name(results[index].dtype) for index in chosen}

        def judged(replay: JaxReplay) -> Fault | None:
            wide = replay.results(wide=True)
            after = [sampled(on_host(wide[index])) for index in chosen]
            wanted = [new - old for new, old in zip(after, before, strict=True)]
            self._sizes.append(sum(float(np.abs(each).mean()) for each in wanted))
            return _fault(
                stalls.lost_share(zip(wanted, still, sizes, strict=True)), program, roles, dtypes
            )

        try:
            fault = judged(replays[0])
        except Exception:  # Only the function itself can run in float32, once the run is over.
            unsure = Fault("stalled", "", reproduced=False)
            self._strikes.note(
                "updates", unsure, lambda: partial(_later, judged, replays[1].kept())
            )
            return
        if not (fault and self._sizes[-1] > _WARMING_UP * self._sizes[0] and len(self._sizes) == 3):
            self._strikes.note("updates", fault)


def _later(
    judged: Callable[[JaxReplay], Fault | None], replay: JaxReplay, _: object
) -> Fault | None:
    return judged(replay)


def _paired(leaves: list[Any], gradients: list[Any]) -> list[tuple[int, Any]]:
    """Find the arguments that the gradients mirror, if all of them are in half precision."""
    wanted = [(each.shape, each.dtype) for each in gradients]
    given = [(getattr(each, "shape", None), getattr(each, "dtype", None)) for each in leaves]
    starts = (n for n in range(len(given)) if given[n : n + len(wanted)] == wanted)
    if not all(dtype_name(dtype) in HALVES for _, dtype in wanted):
        return []
    pairs = next((list(enumerate(gradients, start)) for start in starts), [])
    return pairs[:: len(pairs) // _MOST_WEIGHTS + 1]


def _has_master_copy(weight: Any) -> bool:
    wide = (x for x in jax.live_arrays() if x.shape == weight.shape and x.dtype == np.float32)
    return any(np.array_equal(on_host(x).astype(weight.dtype), on_host(weight)) for x in wide)


def _weights(result: Any, roles: Roles) -> list[int]:
    paths = [path for path, _ in jax.tree.leaves_with_path(result)]
    names = {index: jax.tree_util.keystr(paths[index]) for index in roles.judged}
    chosen = [index for index, name in names.items() if not _OPTIMIZER_STATE.search(name)]
    if chosen and not any(re.search("[a-z]", name) for name in names.values()):
        # Keras passes plain lists, and the trainable weights come first.
        chosen = [index for index in chosen if paths[index][:-1] == paths[chosen[0]][:-1]]
    return chosen[:: len(chosen) // _MOST_WEIGHTS + 1]


def _fault(lost: float, program: Program, roles: Roles, dtypes: dict[int, str]) -> Fault | None:
    for index, dtype in dtypes.items():
        if dtype in HALVES:
            line = program.line_of_result(index) or roles.line
            return stalls.rounded_away(lost, dtype, line, _KEEP_FLOAT32)
    if lost < stalls.LOST_UPDATES:
        return None
    reason = (
        f"gradients are lost in {roles.dtype}: {percent(lost)} of the update that float32 makes "
        "is exactly zero."
    )
    origin = origin_at(roles.line, "backward")
    if roles.dtype != "float16" or roles.scale is not None:
        return Fault("stalled", reason, 0, origin, roles.dtype)
    fix = "Scale the loss, as `flax.training.dynamic_scale` does, or use bfloat16."
    return Fault("stalled", reason, 0, origin, roles.dtype, "MXP502", fix)
