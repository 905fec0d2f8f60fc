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

# The hazards that no fix cures, and why. One that a fix does cure must leave this list.
INCURABLE = {
    "torch_residual_two_outliers.py": "a clamp loses the ratio between two unequal outliers",
    "torch_rope_frequency_buffer.py": "the buffer is already rounded when the model reads it",
    "torch_rope_buffer_cast_by_to.py": "the buffer is already rounded when the model reads it",
    "torch_timestep_cast_in_pipeline.py": "the timestep goes on into code that needs its dtype",
    "torch_adam_half_parameters.py": "float32 weights would need an autocast too",
    "torch_bfloat16_weights_small_lr.py": "float32 weights would need an autocast too",
    "keras_functional_residual_never_settles.py": "a clamp loses the ratio between outliers",
    "jax_nnx_lora_ignores_dtype.py": "the factors would have to be cast, and the finding is a note",
    "tf_k2_pair_count_narrowed.py": "the count must not be narrowed, and the result must be",
    "tf_k2_traced_float32_signature.py": "no rule reports it",
    "torch_router_config_dtype.py": "a cast would cancel the author's upcast",
    "jax_positions_through_one_hot.py": "the one-hot matrix has other users, and gets no fix",
    "jax_time_steps_times_weak_frequencies.py": "no dtype is written that a fix could widen",
    "torch_fp8_cache_without_scale.py": "a scale must be stored, and applied at each reading",
    "torch_index_mean_count_stalls.py": "the rows and their destination must change together",
    "torch_linear_bias_in_activation_dtype.py": "the scores would have to be float32 too",
    "torch_orthogonal_init_after_cast.py": "an upcast would fill a copy",
    "torch_router_bias_stored_in_half.py": "the bias is already rounded when the model reads it",
    "torch_gated_mlp_product.py": "no rule reports it",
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
