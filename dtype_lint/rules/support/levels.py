"""The level of a finding, from its rule, its evidence, and the set-up that it holds in."""

import os
from collections.abc import Iterator

from dtype_lint.analysis import paths, queries
from dtype_lint.analysis.domain.values import Dtype, Evidence, Value
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.frameworks.ops import Op
from dtype_lint.model.findings import Level
from dtype_lint.model.halves import FLOAT16
from dtype_lint.model.setups import BORROWED, MAY_REACH, UNSHOWN, Check
from dtype_lint.rules.support.hazard import LEVELS, Hazard, Rule

_BY_EVIDENCE: dict[Evidence | None, Level] = {
    Evidence.DOUBTFUL: "note",
    Evidence.GUESSED: "warning",
    Evidence.ASSUMED: "warning",
}
_RESIDUAL_OVERFLOW = "MXP301"


def level(rule: Rule, hazard: Hazard, check: Check, path: str) -> Level:
    is_in_a_test = os.path.basename(path).startswith("test_")
    evidence = hazard.evidence
    if evidence is None and hazard.about is not None:
        evidence = hazard.about.evidence
    limits = (rule.level, hazard.at_most or "error", _BY_EVIDENCE.get(evidence, "error"))
    return min(*limits, *_by_setup(rule, hazard, check, evidence, is_in_a_test), key=LEVELS.index)


def _by_setup(
    rule: Rule, hazard: Hazard, check: Check, evidence: Evidence | None, is_in_a_test: bool
) -> Iterator[Level]:
    about, precision = hazard.about, check.precision
    is_torch = about is not None and about.framework in (TORCH, "")
    if check.avoids_float16 and rule.level == "warning" and hazard.halves == FLOAT16:
        yield "note"  # The errors stay, for the day of the first cast to float16.
    if is_torch and evidence is Evidence.EXPECTED and not precision.half_weights:
        yield "warning"  # Under autocast, what a layer is given may as well be float32.
    is_trained = check.bearing != UNSHOWN and (check.is_trained or precision.autocast)
    if rule.code == _RESIDUAL_OVERFLOW and is_torch and is_trained:
        yield "note"  # A stream that is trained in float16 has learnt to fit it.
    if check.bearing == BORROWED:
        # With a bare guess, no half value is seen to reach it, and it may well prepare data.
        yield "note" if evidence is Evidence.GUESSED else "warning"
    if check.bearing in (MAY_REACH, BORROWED) and is_in_a_test:
        yield "note"  # Its stand-ins for models are built right there, and in float32.
    is_uncast = about is not None and _is_uncast(about)
    if check.bearing in (MAY_REACH, BORROWED) and is_uncast and rule.level == "error":
        yield "error" if precision.autocast else "note"  # A loss or a metric is seldom cast.


def _is_uncast(value: Value) -> bool:
    """Tell whether it is in code that usually runs in float32, and is no model's output."""
    if not paths.call_stack(value.site)[-1].frame.doubt:
        return False
    earlier = queries.upstream_while(value, lambda each: each.dtype is Dtype.HALF, 40)
    return not any(e.op is Op.CALL and e.dtype is Dtype.HALF and e.inputs for e in earlier)
