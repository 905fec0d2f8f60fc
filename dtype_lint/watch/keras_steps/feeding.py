"""Keep the batch that a graph takes from an iterator, which a replay could not take again."""

import copy
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from dtype_lint.watch.replays import CannotReplay

_STREAMS = (tf.data.Iterator, tf.data.Dataset)


def own_variable(make: Callable[[], Any], **options: Any) -> Any:
    """Make a variable of our own, even while a function is being traced."""
    with tf.init_scope():
        return tf.Variable(make(), trainable=False, **options)


def _is_in_loop() -> bool:
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    while graph is not None and "WhileBody" not in type(graph).__name__:
        graph = graph.outer_graph if graph.building_function else None
    return graph is not None


class Hold:
    """Where one call makes several steps, what is kept of the first bad one must outlast them."""

    def __init__(self) -> None:
        self._is_held: Any = None

    def unless_held(self, assign: Callable[[], object], *, then: Any = None) -> None:
        """Make these assignments, and begin to hold if `then` is true."""
        if not _is_in_loop():
            assign()
            return
        if self._is_held is None:
            self._is_held = own_variable(lambda: False)

        def branch() -> None:
            assign()
            if then is not None:
                self._is_held.assign(then, read_value=False)

        tf.cond(tf.identity(self._is_held), lambda: None, branch)

    def release(self) -> None:
        if self._is_held is not None:
            self._is_held.assign(False, read_value=False)


class Feed:
    """The last batch that one function took from the iterator or dataset that it is given."""

    def __init__(self, hold: Hold) -> None:
        self._hold = hold
        self._kept: list[Any] = []
        self._structure: Any = None

    def keep(self, batch: Any, inputs: Any) -> None:
        """Call it while the function is traced, with what may be a batch of its inputs."""
        streams = [each for each in tf.nest.flatten(inputs) if isinstance(each, _STREAMS)]
        if len(streams) != 1 or not _is_element(batch, streams[0].element_spec):
            return
        parts = tf.nest.flatten(batch, expand_composites=True)
        if [each.dtype for each in parts] != [each.dtype for each in self._kept]:
            self._kept = [_holder(each.dtype) for each in parts]
        self._structure = streams[0].element_spec
        pairs = list(zip(self._kept, parts, strict=True))
        self._hold.unless_held(lambda: [kept.assign(x, read_value=False) for kept, x in pairs])

    def batch(self) -> Any:
        values = [tf.identity(each) for each in self._kept]
        if not values:
            return None
        return tf.nest.pack_sequence_as(self._structure, values, expand_composites=True)

    def kept(self) -> "Feed":
        feed = copy.copy(self)
        feed._kept = [tf.identity(each) for each in self._kept]
        return feed

    def refilled(self, inputs: Any) -> Any:
        """Return the inputs, with a stream of that one batch in place of theirs."""

        def refill(value: Any) -> Any:
            if not isinstance(value, _STREAMS):
                return value
            if not self._kept:
                raise CannotReplay("the batch that it takes from an iterator was not kept")
            dataset = tf.data.Dataset.from_tensors(self.batch())
            return iter(dataset) if isinstance(value, tf.data.Iterator) else dataset

        has_stream = any(isinstance(each, _STREAMS) for each in tf.nest.flatten(inputs))
        return tf.nest.map_structure(refill, inputs) if has_stream else inputs


def _is_element(batch: Any, spec: Any) -> bool:
    mine, wanted = (tf.nest.flatten(each, expand_composites=True) for each in (batch, spec))
    dtypes = [getattr(each, "dtype", None) for each in mine]
    is_plain = not {tf.variant, tf.resource} & set(dtypes)
    return is_plain and dtypes == [each.dtype for each in wanted]


def _holder(dtype: Any) -> Any:
    """On the host, where the iterator gives its batch."""
    with tf.init_scope(), tf.device("CPU:0"):
        return own_variable(lambda: tf.zeros((), dtype), shape=tf.TensorShape(None))
