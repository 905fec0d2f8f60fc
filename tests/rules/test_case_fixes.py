"""What `--fix` writes is executed: it cures the hazard, keeps float32, and settles."""

from collections import Counter

import pytest
from case_corpus import (
    CASES,
    FIX_FLAGS,
    HAZARDS,
    SAFE,
    describe,
    each,
    failures,
    findings,
    fixed,
    fixed_outputs,
    original_outputs,
)
from common import harmed

# The hazards that no static fix can cure, and why. One that a fix does cure must leave this list.
INCURABLE = {
    "torch_residual_two_outliers.py": "a clamp loses the ratio between two unequal outliers",
    "torch_rope_frequency_buffer.py": "the buffer is already rounded when the model reads it",
}

in_each_mode = pytest.mark.parametrize("mode", FIX_FLAGS)


def test_incurable_names_are_hazards():
    assert set(INCURABLE) <= {case.path.name for case in HAZARDS}


@each(case for case in HAZARDS if case.path.name not in INCURABLE)
def test_hazard_is_cured(case):
    assert failures(fixed_outputs()[case, "unsafe"]) == {}, fixed("unsafe")[case].text
    # Plain `--fix` must be enough where it offers to deal with everything that is reported.
    reported = findings()[case]
    if {f["fix"] for f in reported} == {"safe"} and any(f["code"] in case.rules for f in reported):
        assert failures(fixed_outputs()[case, "safe"]) == {}, fixed("safe")[case].text


@each(case for case in HAZARDS if case.path.name in INCURABLE)
def test_incurable_hazard_still_fails(case):
    assert failures(fixed_outputs()[case, "unsafe"]), "cured now: take it off the list"


@in_each_mode
@each(HAZARDS + SAFE)
def test_fix_keeps_float32_and_every_dtype_that_worked(case, mode):
    after, before = fixed_outputs()[case, mode], original_outputs()[case]
    assert not harmed(after, before, exactly=mode == "safe"), fixed(mode)[case].text


@in_each_mode
def test_second_run_changes_nothing(mode):
    results = fixed(mode)
    assert any(results[case].text != case.model for case in CASES)
    unsettled = [c.label for c in CASES if results[c].text_after_second_run != results[c].text]
    assert unsettled == []


@in_each_mode
def test_fixed_code_has_no_new_default_finding(mode):
    def codes(found):
        return Counter(finding["code"] for finding in found)

    worse = {
        case.label: describe(result.findings)
        for case, result in fixed(mode).items()
        if codes(result.findings) - codes(findings()[case])
    }
    assert worse == {}
