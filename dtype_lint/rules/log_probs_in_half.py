"""Log-probabilities, a hand-written loss, sampling or a softmax head are in half precision.

## Why

A log-probability of -10 has steps of 0.06 in bfloat16, which is more than the differences that a
KL penalty or an importance ratio measures. A small probability is 0 in float16, and its logarithm
is `-inf`. JAX draws its sampling noise in the dtype of the logits, which is too coarse for a large
vocabulary.

Quiet on: logits that are upcast, operations that autocast widens, torch's `cross_entropy`, and a
Keras head with `dtype="float32"`.

## Example

```diff
 features = keras.Input((8,))
-chances = keras.layers.Dense(classes, activation="softmax")(features)
+chances = keras.layers.Dense(classes, activation="softmax", dtype="float32")(features)
```

## Fix

The logits are upcast, or the head is pinned to float32. The result stays float32, so this is unsafe
unless it is a sample.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics, queries
from dtype_lint.analysis.domain.objects import Layer
from dtype_lint.analysis.domain.values import Dtype, Text, Value
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import Quirk
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.frameworks.roles import Role
from dtype_lint.model.halves import BOTH
from dtype_lint.rules.support import regions
from dtype_lint.rules.support.hazard import Hazard, Rule, related
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable

RULE = Rule("MXP405", "warning", "Log-probabilities are taken in half precision")

_PASSING = ops.ALIASES | {Op.MOVE, Op.NEGATE}


def check(graph: Graph) -> Iterator[Hazard]:
    for value in graph.half_ops(Op.LOG_SOFTMAX, Op.SOFTMAX):
        if value.layer is not None and value.framework.has_policy:
            continue
        if use := _as_log_probabilities(value):
            message = (
                "Half precision is too coarse for log-probabilities and for the gradients of a "
                "loss; upcast the logits to float32 first"
            )
            ends = (related(use, "they are used here"),)
            yield Hazard(value, message, ends, _fix(graph, value))
    for draw in graph.ops(Op.RANDOM):
        logits = draw.input(Role.INPUT)
        if draw.has_quirk(Quirk.SAMPLES_LOGITS) and logits and logits.dtype is Dtype.HALF:
            message = (
                "This draws its noise in the dtype of the logits, which is too coarse to sample "
                "rare classes; upcast them to float32"
            )
            yield Hazard(logits, message, (), _fix(graph, draw), at=draw.node)
    for head in graph.heads:
        if _is_softmax(head) and head.made_at.is_local and "dtype" not in head.options.keywords:
            message = (
                "A model's last softmax is rounded to half precision, where small probabilities "
                'are 0; give this layer `dtype="float32"`'
            )
            fix = Attempt(graph, "Pin it to float32", partial(_pin, head=head))
            evidence = head.made_at.frame.evidence
            yield Hazard(None, message, (), fix, at=head.node, evidence=evidence)


def _as_log_probabilities(value: Value) -> Value | None:
    """Return where a softmax's logarithm is picked from, or weighted, as in a loss."""
    if value.has_quirk(Quirk.CLASS_LOSS):
        return None if value.framework == TORCH else value
    if value.op is Op.SOFTMAX:
        log = queries.reaches(value, (Op.LOG,), ops.MOVES)
        return log if log is not None and log.dtype is Dtype.HALF else None
    if not value.has_quirk(Quirk.NEVER_POSITIVE):  # It is a logsumexp.
        rest = queries.reaches(value, (Op.SUBTRACT,), _PASSING)
        picked = (
            v for each in (rest.inputs if rest else ()) for v in queries.upstream(each, _PASSING)
        )
        return rest if any(each.has_quirk(Quirk.GATHERS) for each in picked) else None
    for user in queries.downstream(value, _PASSING):
        if user.op is Op.LOSS and heuristics.callee_name(user.node) == "kl_div":
            return user
        total = user.op is Op.MULTIPLY and queries.reaches(user, (Op.SUM, Op.MEAN), _PASSING)
        # An entropy weights them by their own probabilities, which hides the coarse ones.
        is_summed = total and not any(each.op in (Op.EXP, Op.SOFTMAX) for each in user.inputs)
        if user.has_quirk(Quirk.GATHERS) or (is_summed and queries.scalar_operand(user) is None):
            return user
    return None


def _fix(graph: Graph, value: Value) -> Attempt:
    def upcast(rewrite: Rewrite) -> None:
        if value.op is not Op.RANDOM:
            rewrite.doubts("the result is then float32")
        if not value.framework.promotes and value.users and value.op is not Op.RANDOM:
            raise Unfixable  # Whatever it meets next would refuse it.
        if value.dtype_node is not None or Role.INPUT not in value.roles:
            raise Unfixable
        regions.upcast(
            rewrite, [value.operand(value.roles.index(Role.INPUT))], value.framework, BOTH
        )

    return Attempt(graph, "Upcast the logits", upcast)


def _is_softmax(layer: Layer) -> bool:
    if layer.api is None or layer.options.starred:
        return False
    activation = layer.options.get(int(layer.api.op is Op.DENSE), "activation")
    name = activation.text if isinstance(activation, Text) else getattr(activation, "name", "")
    return name.endswith("softmax") or layer.api.op in (Op.SOFTMAX, Op.LOG_SOFTMAX)


def _pin(rewrite: Rewrite, head: Layer) -> None:
    rewrite.doubts("the model then returns float32")
    rewrite.keyword(head.node, head.made_at, "dtype", '"float32"')
