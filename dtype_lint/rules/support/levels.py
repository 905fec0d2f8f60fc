"""The level of a finding, from its rule, its evidence, and the set-up that it holds in."""

from dtype_lint.analysis.domain.values import Evidence
from dtype_lint.frameworks.arrays import TORCH
from dtype_lint.model.findings import Level
from dtype_lint.model.halves import FLOAT16
from dtype_lint.model.setups import BORROWED, MAY_REACH, Check
from dtype_lint.rules.support.hazard import LEVELS, Hazard, Rule

_BY_EVIDENCE: dict[Evidence, Level] = {
    Evidence.DOUBTFUL: "note",
    Evidence.GUESSED: "warning",
    Evidence.ASSUMED: "warning",
}


def level(rule: Rule, hazard: Hazard, check: Check) -> Level:
    limits = [rule.level, hazard.at_most or "error"]
    evidence = (
        hazard.evidence
        if hazard.evidence is not None or not hazard.about
        else hazard.about.evidence
    )
    if evidence is not None:
        limits.append(_BY_EVIDENCE.get(evidence, "error"))
    if evidence is Evidence.GUESSED and check.bearing in (MAY_REACH, BORROWED):
        limits.append("note")  # No half value is seen to reach it, and it may well prepare data.
    # Under autocast, what a layer is given may as well be float32.
    is_unsure = evidence is Evidence.EXPECTED and not check.precision.half_weights
    if check.bearing == BORROWED or (
        is_unsure and hazard.about and hazard.about.framework == TORCH
    ):
        limits.append("warning")
    if check.is_run_in_float32 and rule.level == "warning" and hazard.halves == FLOAT16:
        limits.append("note")  # Its owner meets the errors on the day of the first cast.
    return min(limits, key=LEVELS.index)
