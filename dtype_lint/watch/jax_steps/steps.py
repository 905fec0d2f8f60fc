"""Check the results of one step function, before the script gets them."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.api import jit

from dtype_lint.model.halves import HALVES
from dtype_lint.model.watching import Fault
from dtype_lint.runtime.arrays import dtype_name, is_float
from dtype_lint.watch import diagnosis, stalls
from dtype_lint.watch.blame import computes_non_finite
from dtype_lint.watch.diagnosis import Symptom
from dtype_lint.watch.jax_steps.audits import Audits
from dtype_lint.watch.jax_steps.peaks import Peaks
from dtype_lint.watch.jax_steps.programs import Program
from dtype_lint.watch.jax_steps.replay import (
    Arguments,
    Compiled,
    JaxprReplay,
    JaxReplay,
    Roles,
    is_unchanged,
    on_host,
)
from dtype_lint.watch.replays import is_bad, is_finite
from dtype_lint.watch.session import Session
from dtype_lint.watch.sites import script_line
from dtype_lint.watch.triage import Triage

_REFUSALS_IN_A_ROW = 3
_SMALLEST_FIRST_SCALE = 64
_MOMENT = re.compile(r"\[\d+\]\.(mu|nu|trace)\b")  # In the state of an optax chain.


@jit  # type: ignore[untyped-decorator]
def _summarise(arrays: Sequence[Any]) -> Any:
    """Return the value of each scalar and the mean of the rest, in one transfer."""
    return jnp.stack([each.astype(jnp.float32).mean() for each in arrays])


def _means(arrays: Sequence[Any], in_place: bool) -> list[float]:
    if not in_place:
        return list(on_host(_summarise(arrays)).tolist())
    with np.errstate(all="ignore"):
        return [float(np.add.reduce(each, None)) / each.size for each in map(np.asarray, arrays)]


def _is_on_host(array: Any) -> bool:
    """NumPy can read a CPU's float32 where it lies, which is quicker than a second program."""
    is_whole = isinstance(array, jax.Array) and len(array.devices()) == 1
    return is_whole and array.dtype == np.float32 and jax.default_backend() == "cpu"


def _at_risk(result: Any, results: Any, weights: Sequence[int], is_scaled: bool) -> list[int]:
    """A NaN in a float32 moment reaches the weights at once, and a scaler's own check shows."""
    paths = [path for path, _ in jax.tree.leaves_with_path(result)]
    return [
        index
        for index in weights
        if dtype_name(results[index].dtype) in HALVES
        or not (is_scaled or _MOMENT.search(jax.tree_util.keystr(paths[index])))
    ]


class Steps:
    def __init__(self, session: Session, function: Any, program: Program) -> None:
        self._session, self.function, self.program = session, function, program
        self._roles: Roles | None = None
        self._floats: list[int] = []
        self._always: list[int] = []  # The results that are read at every step.
        self._reads_in_place = False
        self._previous: list[Any] = []
        self._first: list[Any] = []
        self._calls = self._count = 0
        self._scale: float | None = None
        self._totals: list[float] | None = None
        self._unchecked: tuple[int, Symptom, Arguments] | None = None  # The script may drop it.
        self._refusals = 0
        self._triage, self._audits, self._peaks = Triage(session), Audits(session), Peaks()
        self._compiled = Compiled(None)

    def check(self, args: Any, kwargs: Any, result: Any, key: Hashable, leaves: Any = None) -> None:
        session, results = self._session, leaves or jax.tree.leaves(result)
        self._calls += 1
        if self._calls <= 2 or len(results) != self._count:
            self._count = len(results)
            self._learn_roles(Arguments.of(args, kwargs), result, results)
        roles = self._roles
        if roles is None or not self._floats:
            return
        wants_peaks = session.wants_peaks
        session.begin_update(key)
        means = _means([results[index] for index in self._always], self._reads_in_place)
        values = dict(zip(self._always, means, strict=True))
        loss = None if roles.loss is None else values[roles.loss]
        scale, self._scale = self._scale, None if roles.scale is None else values[roles.scale]
        skipped = scale is not None and self._scale is not None and self._scale < scale
        if scale is not None and not skipped and self._triage.is_in_a_streak:  # It has a floor.
            skipped = is_unchanged(roles, Arguments.of(args, kwargs), results)
        totals = [values[index] for index in roles.judged if index in values]
        # A mean can overflow where no value does, and a script may forget to skip.
        is_doubtful = skipped or not math.isfinite(sum(values.values()))
        finite = not is_doubtful or all(is_finite(results[index]) for index in roles.judged)
        peak = self._peaks.measure(self.program, args, kwargs) if wants_peaks else None
        refused, self._totals = roles.refuses and totals == self._totals, totals
        session.log(loss, scale, skipped or refused, peak)
        if not session.judging:
            return
        symptom = Symptom(loss, roles.dtype, skipped or refused, scale if skipped else None)
        if self._unchecked:
            self._check_last_update(
                Arguments.of(args, kwargs), roles, finite and symptom.loss_is_finite
            )
        if not finite or symptom.skipped or not symptom.loss_is_finite:
            if session.judging:
                self._judge(Arguments.of(args, kwargs), symptom, finite)
        else:
            self._refusals = 0
            self._triage.good_step(scale)
        session.note_loss(loss)
        if not roles.dtype or not finite or skipped or refused or not session.judging:
            return
        if not roles.state and any(map(stalls.is_audit, (session.step, session.step - 1))):
            self._audits.compare(roles, Arguments.of(args, kwargs), results)
        elif roles.state and stalls.is_audit(session.step):
            arguments = Arguments.of(args, kwargs)
            self._audits.run(self._replays(arguments), self.program, roles, arguments, result)

    def _replays(self, arguments: Arguments) -> tuple[JaxReplay, JaxReplay]:
        if self._compiled.jaxpr is not self.program.jaxpr:
            self._compiled = Compiled(self.program.jaxpr)
        roles = self._roles
        return JaxprReplay(self._compiled, arguments, roles), JaxReplay(
            self.function, arguments, roles
        )

    def _judge(self, arguments: Arguments, symptom: Symptom, finite: bool) -> None:
        assert self._roles is not None
        if not finite:  # Whether the script uses these results shows in its next arguments.
            self._unchecked = self._session.step, symptom, arguments
            symptom = symptom._replace(skipped=True, by_script=not symptom.skipped)
        elif not symptom.skipped:
            symptom = symptom._replace(is_harmless=True, may_be_a_metric=True)
        elif self._roles.refuses and symptom.loss_is_finite:
            self._refusals += 1
            if self._refusals == _REFUSALS_IN_A_ROW and not self._has_non_finite(arguments):
                self._roles = self._roles._replace(refuses=False)  # Its gradients are just zero.
                self._triage.good_step()
                return
        self._bad_step(symptom, arguments, None)

    def _has_non_finite(self, arguments: Arguments) -> bool:
        try:
            return computes_non_finite(self._replays(arguments)[0])
        except Exception:
            return True

    def _check_last_update(self, arguments: Arguments, roles: Roles, is_fine: bool) -> None:
        assert self._unchecked is not None
        (step, symptom, earlier), self._unchecked = self._unchecked, None
        places = [roles.state[index] for index in roles.judged if index in roles.state]
        weights = [arguments.leaves[place] for place in places] or arguments.arrays()
        if not is_fine and any(is_float(each) and each.ndim and is_bad(each) for each in weights):
            self._bad_step(symptom._replace(skipped=False), earlier, step)

    def _bad_step(self, symptom: Symptom, arguments: Arguments, step: int | None) -> None:
        safe, whole = self._replays(arguments)

        def live(symptom: Symptom) -> Fault | None:
            if symptom.by_script:  # It is too early to say what the script does with it.
                symptom = symptom._replace(skipped=symptom.loss_is_finite, by_script=False)
            fault = diagnosis.non_finite(self._session, safe, symptom)
            return fault if fault and fault.reproduced else None

        self._triage.bad_step(symptom, whole, live, step)

    def last_look(self) -> None:
        """The last step's results are the run's own, whatever the script would have done."""
        if self._unchecked and self._roles and self._roles.state:
            step, symptom, arguments = self._unchecked
            self._bad_step(symptom._replace(skipped=False), arguments, step)

    def _learn_roles(self, arguments: Arguments, result: Any, results: list[Any]) -> None:
        """State is what comes back as an argument, so it is known at the second call."""
        places = {id(leaf): index for index, leaf in enumerate(arguments.leaves)}
        self._floats = [i for i, each in enumerate(results) if is_float(each) and each.size]
        state = {
            index: places[id(self._previous[index])]
            for index in (self._floats if len(self._previous) == len(results) else ())
            if id(self._previous[index]) in places
        }
        scale = self._find_scale(arguments, results, state)
        if scale is not None and on_host(self._first[state[scale]]).max() > (self._scale or 0):
            self._session.skipped += 1  # The first step, when the scale was not yet known.
        self._previous, self._first = (results, arguments.leaves) if self._calls == 1 else ([], [])
        loss = self._find_loss(result, results, state)
        shapes = {each.shape for each in arguments.arrays() if is_float(each) and each.ndim}
        weights = [
            index
            for index in state or self._floats
            if results[index].shape in shapes and index not in self.program.forward
        ]
        if state:  # A mask that is passed along is no weight.
            weights = [
                i for i in weights if self._unchecked or is_finite(arguments.leaves[state[i]])
            ]
        line = self.program.line or script_line()
        refuses = self.program.is_guarded and scale is None and bool(state and weights)
        self._roles = Roles(loss, weights, state, scale, self.program.dtype, line, refuses)
        self._always = [each for each in (loss, scale) if each is not None]
        self._always += _at_risk(result, results, weights, scale is not None)
        self._reads_in_place = all(_is_on_host(results[index]) for index in self._always)
        session = self._session
        session.device = jax.default_backend()
        session.used_half |= self.program.dtype is not None
        session.half_share = session.half_share or self.program.half_share
        if self._calls == 2:
            session.last_looks.append(self.last_look)
        if jax.process_count() > 1:
            session.rank, session.world = jax.process_index(), jax.process_count()

    def _find_scale(self, arguments: Arguments, results: Any, state: dict[int, int]) -> int | None:
        """A dynamic loss scale is a large power of two that is passed along."""
        for index, place in state.items():
            if results[index].shape in ((), (jax.local_device_count(),)):
                old, new = (
                    float(on_host(x).max()) for x in (arguments.leaves[place], results[index])
                )
                is_power = old >= _SMALLEST_FIRST_SCALE and math.frexp(old)[0] == 0.5
                # Not doubled, as a running count of examples would be.
                if is_power and new in (old, old / 2, old / 4) and self.program.dtype == "float16":
                    self._scale = old
                    return index
        return None

    def _find_loss(self, result: Any, results: Any, state: dict[int, int]) -> int | None:
        paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(result)]
        small = [i for i in self._floats if i not in state and np.ndim(results[i]) <= 1]
        named = [i for i in small if "loss" in paths[i].lower() and "scale" not in paths[i]]
        named.sort(key=lambda i: not re.search(r"\W(total_|train_)?loss\W*$", paths[i]))
        scalars = [i for i in small if not np.ndim(results[i])]
        forward = [i for i in scalars if i in self.program.forward]
        # Where the jaxpr does not say, as under `scan`, a loss is no entry of a large tree.
        alone = [i for i in small if paths[i].count("[") + paths[i].count(".") <= 1]
        unsure = [] if self.program.forward else [i for i in alone if i in scalars or state]
        return next(iter(named or forward or unsure), None)
