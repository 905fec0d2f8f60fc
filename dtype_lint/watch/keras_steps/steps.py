"""Check one optimizer's steps. A few ops in the step's own graph leave a status to be read."""

import math
import weakref
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from dtype_lint.model.halves import HALVES, half_share
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.watch import stalls
from dtype_lint.watch.diagnosis import Symptom
from dtype_lint.watch.keras_steps.audits import MIXED, Audits
from dtype_lint.watch.keras_steps.feeding import Hold, own_variable
from dtype_lint.watch.keras_steps.replay import KerasReplay, variable_of, written_line
from dtype_lint.watch.session import Session
from dtype_lint.watch.stopping import Stopped
from dtype_lint.watch.triage import Triage


class Status(NamedTuple):
    updates: float
    loss: float
    gradient: float  # Finite only if they all are.
    scale: float
    peak: float
    layer: float
    weights: float  # The sum of the half-precision ones after the update.


def peak_of(values: Any) -> Any:
    values = tf.stop_gradient(values)
    is_mask = values <= values.dtype.min
    return tf.cast(tf.reduce_max(tf.where(is_mask, tf.zeros_like(values), abs(values))), tf.float32)


def _total(tensors: Sequence[Any]) -> Any:
    """Return a number that is finite only if they all are. `reduce_max` may drop a NaN."""
    dense = [getattr(each, "values", each) for each in tensors]
    return tf.add_n([tf.reduce_sum(tf.cast(each, tf.float32)) for each in dense]) if dense else 0.0


class Steps:
    def __init__(self, session: Session, optimizer: Any, hold: Hold) -> None:
        self._session, self._optimizer, self._hold = session, weakref.ref(optimizer), hold
        self._triage, self._audits = Triage(session), Audits(session)
        self._status = own_variable(lambda: tf.zeros(len(Status._fields)))
        self._backups: dict[int, tuple[Any, Any]] = {}
        self._parts: list[Any] = []
        self._layers: list[str] = []
        self.weights: list[Any] = []
        self._updates = 0
        self._has_loss = self.was_loss_scaled = False
        self.line: SourceLine | None = None
        self._update_line: SourceLine | None = None
        self.is_scaled = hasattr(optimizer, "inner_optimizer") and hasattr(
            optimizer, "initial_scale"
        )
        session.device = "cuda" if tf.config.list_logical_devices("GPU") else "cpu"

    def before_update(self, pairs: Any, loss: Any, peaks: Any, line: SourceLine | None) -> None:
        self.line, self._update_line = line, self._update_line or written_line()
        self.weights = [variable_of(weight) for _, weight in pairs]
        self._has_loss = _is_reachable(loss)
        peaks = [each for each in peaks if _is_reachable(each[0])]
        self._layers = [name for _, name in peaks]
        values = tf.stack([peak for peak, _ in peaks] or [0.0])
        values = tf.where(tf.math.is_nan(values), math.inf, values) if peaks else values
        self._parts = [
            tf.reduce_mean(tf.cast(loss, tf.float32)) if self._has_loss else 0.0,
            # A loss scaler checks them itself, and its scale shows the answer.
            0.0 if self.is_scaled else _total([gradient for gradient, _ in pairs]),
            self._scale(),
            tf.reduce_max(values) if peaks else 0.0,
            tf.cast(tf.argmax(values), tf.float32) if peaks else 0.0,
        ]
        at_risk = [w for w in self.weights if not self.is_scaled or w.dtype.name in HALVES]
        if halves := [each.dtype.name for each in self.weights if each.dtype.name in HALVES]:
            KerasReplay.half_type = halves[0]
        if KerasReplay.half_type and (at_risk or not self.was_loss_scaled):
            self._audits.take_samples(pairs)
        if not tf.executing_eagerly():
            self._session.half_share = self._session.half_share or half_share(_work_in_graph())
        for weight in (each for each in at_risk if id(each) not in self._backups):
            self._backups[id(weight)] = weight, own_variable(partial(tf.identity, weight))
        if backups := [self._backups[id(each)] for each in at_risk]:
            self._hold.unless_held(lambda: [b.assign(w, read_value=False) for w, b in backups])

    def _scale(self) -> Any:
        optimizer: Any = self._optimizer()
        if not self.is_scaled:
            return 0.0
        scale = getattr(optimizer, "dynamic_scale", getattr(optimizer, "loss_scale", None))
        scale = optimizer.initial_scale if scale is None else scale
        return tf.cast(tf.convert_to_tensor(scale), tf.float32)

    def after_update(self) -> None:
        (loss, gradient, scale, *peak), self._parts = self._parts, []
        if self.is_scaled:
            gradient = tf.where(self._scale() < scale, math.nan, 0.0)
        weights = _total([each for each in self.weights if each.dtype == tf.float16])
        updates = tf.math.floormod(self._status[0] + 1, 2.0**20)
        status = tf.stack([updates, loss, gradient, scale, *peak, weights])
        is_bad = ~tf.math.is_finite(loss + weights + (0.0 if self.is_scaled else gradient))
        self._hold.unless_held(lambda: self._status.assign(status, read_value=False), then=is_bad)

    def check(self, replay: KerasReplay, together: Sequence["Steps"]) -> None:
        """`together` are the optimizers that the same call has stepped."""
        session, status = self._session, Status(*self._status.numpy().tolist())
        count, self._updates = (int(status.updates) - self._updates) % 2**20, int(status.updates)
        if not count:
            return
        if not math.isfinite(sum(status)):
            self._hold.release()
        session.begin_update(id(self), count)
        loss = status.loss if self._has_loss else None
        scale = status.scale if self.is_scaled else None
        finite = math.isfinite(status.gradient)
        skipped = self.is_scaled and not finite
        peak = (status.peak, self._layers[int(status.layer)]) if self._layers else None
        session.log(loss, scale, skipped, peak)
        if not session.judging:
            return
        session.used_half |= KerasReplay.half_type is not None
        replay.earlier = [pair for each in together for pair in each._backups.values()]
        try:
            self._judge(Symptom(loss, KerasReplay.half_type, skipped, scale), status, replay)
        except Stopped:  # The update ran in the same graph, so the run is stopped with it undone.
            for weight, backup in replay.earlier:
                weight.assign(backup)
            raise
        self._audits.plan(count)

    def _judge(self, symptom: Symptom, status: Status, replay: KerasReplay) -> None:
        session, optimizer = self._session, self._optimizer()
        inner = getattr(optimizer, "inner_optimizer", optimizer)
        is_finite = math.isfinite(status.gradient)
        if not (is_finite and symptom.loss_is_finite):
            self._triage.bad_step(symptom._replace(is_harmless=is_finite), replay)
        elif not math.isfinite(status.weights):
            epsilon, line = getattr(inner, "epsilon", None), self._update_line
            session.report(
                "weights", stalls.spoilt_by_update("float16", line, epsilon, None, MIXED)
            )
        else:
            self._triage.good_step(symptom.scale)
        session.note_loss(symptom.loss)
        if not (is_finite and session.judging and self._audits.is_due):
            return
        if hasattr(optimizer, "dynamic_scale") and self._has_loss and not self.was_loss_scaled:
            self._audits.check_scaling(optimizer, status.loss, replay)
        pairs = [self._backups[id(each)] for each in self.weights if id(each) in self._backups]
        self._audits.check_updates(pairs, inner, self._update_line, replay)


def _work_in_graph() -> Counter[str]:
    """A size that is not known yet, as that of the batch, is the same in each product."""
    work = Counter[str]()
    for op in tf.compat.v1.get_default_graph().get_operations():
        if "MatMul" in op.type or op.type in ("Einsum", "Conv2D", "Conv3D"):
            first, second, result = (each.shape for each in (*op.inputs[:2], op.outputs[0]))
            if first.rank and second.rank and result.rank:
                summed = second[:-1] if op.type.startswith("Conv") else first[-1:]
                is_flipped = any(op.node_def.attr[n].b for n in ("transpose_a", "adj_x"))
                sizes = (*result, *(first[-2:-1] if is_flipped else summed))
                work[op.outputs[0].dtype.name] += math.prod(each or 1 for each in sizes)
    return work


def _is_reachable(tensor: Any) -> bool:
    """Tell whether the graph that is being built can use it."""
    if not isinstance(tensor, tf.Tensor):
        return False
    if not tf.is_symbolic_tensor(tensor):
        return bool(tf.executing_eagerly())
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    while graph is not None and graph is not tensor.graph:
        graph = getattr(graph, "outer_graph", None) if graph.building_function else None
    return graph is not None
