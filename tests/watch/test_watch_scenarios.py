"""Real training loops, right and wrong, in each framework and under each trainer."""

import json
import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from scratch import ROOT, Project

SCENARIOS = ROOT / "fixtures" / "training" / "scenarios"


class Wanted(NamedTuple):
    verdict: str
    hazard: str | None = None
    step: int | None = None
    rule: str | None = None


OVERFLOW = Wanted("non-finite", "overflow", 5)
HEALTHY = Wanted("healthy")
WANTED = {
    "torch_loops": {
        "accumulation": OVERFLOW,
        "without_a_scaler": OVERFLOW,
        "accumulation_from_a_reused_buffer": OVERFLOW,
        "table_cast_with_the_model": Wanted("non-finite", "table", 5),
        "penalty_left_on_a_layer": OVERFLOW,
        "branch_chosen_by_other_generators": OVERFLOW,
        "target_written_in_place": OVERFLOW,
        "never_updates": Wanted("not-run"),
        "fused_optimizer": OVERFLOW,
        "checkpointing": OVERFLOW,
        "reentrant_checkpointing": OVERFLOW,
        "compiled_module": OVERFLOW,
        "compiled_step": OVERFLOW,
        "two_optimizers": OVERFLOW,
        "frozen_teacher": OVERFLOW,
        "checks_its_own_loss": OVERFLOW,
        "custom_backward": Wanted("non-finite", "custom", 0),
        "written_in_place": Wanted("non-finite", "view", 0),
        "no_modules_and_no_optimizer": Wanted("non-finite", "bare", 5),
        "adam_in_float16": Wanted("non-finite", "step", 0, "MXP503"),
        "steps_on_scaled_gradients": Wanted("non-finite", "plain", None, "MXP501"),
        "updates_round_away": Wanted("stalled", "cast", 16, "MXP503"),
        "gradients_underflow": Wanted("stalled", "backward", 17, "MXP502"),
        "compiled_underflow": Wanted("stalled", "backward", 16, "MXP502"),
        "underflow_behind_dropout": Wanted("stalled", "backward", 16, "MXP502"),
        "all_in_float32": Wanted("not-run"),
        "zero_in_place_of_the_loss": OVERFLOW,
        "bad_batch_and_then_an_overflow": OVERFLOW,
        "own_master_weights": OVERFLOW,
        "overflow_in_a_hook": OVERFLOW,
        "overflow_in_evaluation": OVERFLOW,
        "lone_overflow_and_then_the_model_changes": OVERFLOW,
        "functional_gradients": Wanted("non-finite", None, 5),
        "own_optimizer_takes_a_bad_gradient": Wanted("non-finite", "call", 5),
        "running_variance_overflows": Wanted("non-finite", "state", 4, "MXP504"),
        "float32_is_refused": Wanted("non-finite", "overflow", 5),
        "float32_is_refused_and_the_data_is_bad": Wanted("not-precision", "call", 5),
        "float32_is_refused_and_a_constant_does_not_fit": Wanted("raises", "fill", 0),
        "healthy_own_optimizer_refuses_a_bad_gradient": HEALTHY,
        "healthy_warm_up_by_epoch": HEALTHY,
        "healthy_frozen_gains": HEALTHY,
        "scale_collapses": Wanted("stalled", "steep", 0),
        "values_clipped_while_scaled": Wanted("stalled", "clip", 16, "MXP501"),
        "constant_does_not_fit": Wanted("raises", "fill", 0),
        "scaler_on_half_weights": Wanted("raises", "cast", 0, "MXP503"),
        "wrong_shape": Wanted("not-precision", "call", 0),
        "nan_in_the_data": Wanted("not-precision", "call", 5),
        "log_of_a_negative": Wanted("not-precision", "log", 0),
        "only_inference": Wanted("not-run"),
        "healthy_compiled": HEALTHY,
        "healthy_two_optimizers": HEALTHY,
        "healthy_bfloat16_warm_up": HEALTHY,
        "healthy_faint_but_scaled": HEALTHY,
        "healthy_clipping_at_a_scaled_limit": HEALTHY,
        "healthy_adam_ignores_the_clipping": HEALTHY,
        "healthy_handled_exception": HEALTHY,
        "healthy_stateful": HEALTHY,
        "healthy_closure": HEALTHY,
        "healthy_loader_workers": HEALTHY,
        "healthy_transforms": HEALTHY,
    },
    "torch_trainers": {
        **dict.fromkeys(("accelerated", "trainer", "lit"), Wanted("non-finite", "mask", 5)),
        **dict.fromkeys(("healthy_accelerated", "healthy_trainer", "healthy_lit"), HEALTHY),
    },
    "jax_loops": {
        **dict.fromkeys(("not_compiled", "with_nnx", "with_pmap", "with_scan"), OVERFLOW),
        "compiled_ahead": OVERFLOW,
        "refuses_every_update": Wanted("non-finite", "guard", 5),
        "healthy_refuses_one_update": HEALTHY,
        "healthy_skips_one_bad_gradient": HEALTHY,
        "returns_an_accuracy_too": OVERFLOW,
        "updates_apart_round_away": Wanted("stalled", "apart", 17, "MXP503"),
        "healthy_master_copy": HEALTHY,
        "scale_has_a_floor": Wanted("non-finite", "guard", 5),
        "gradients_apart": Wanted("non-finite", "guard", 5),
        "skipped_at_any_scale": Wanted("non-finite", "guard"),
        "updates_round_away": Wanted("stalled", "update", 16, "MXP503"),
        "gradients_underflow": Wanted("stalled", "grad", 16, "MXP502"),
        "carry_widens": Wanted("raises", "carry", 0),
        "nan_in_the_data": Wanted("not-precision", None, 5),
        **dict.fromkeys(("healthy_donated", "healthy_skips", "healthy_warm_up"), HEALTHY),
    },
    "keras_loops": {
        **dict.fromkeys(("without_a_scaler", "with_xla", "compiled_loop", "eager_loop"), OVERFLOW),
        "several_steps_a_call": OVERFLOW,
        "several_steps_a_call_without_a_scaler": OVERFLOW,
        "legacy": OVERFLOW,
        "healthy_legacy": HEALTHY,
        "built_in_layer": Wanted("non-finite", None, 5),
        "adam_in_float16": Wanted("non-finite", "fit", None, "MXP503"),
        "updates_round_away": Wanted("stalled", "fit", 16, "MXP503"),
        "gradients_underflow": Wanted("stalled", "gradient", 16, "MXP502"),
        "nan_in_the_data": Wanted("not-precision", None, 5),
        "forgets_to_scale": Wanted("stalled", "gradient", 16, "MXP501"),
        "healthy_scales_by_hand": HEALTHY,
        "healthy_late_skips": HEALTHY,
        "healthy_several_steps_a_call": HEALTHY,
        "healthy_eager_loop": HEALTHY,
        "under_a_strategy": Wanted("not-run"),
    },
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    @cache
    def of(file):
        project = Project(tmp_path_factory.mktemp(file))
        runner, path = Path(__file__).with_name("run_scenarios.py"), SCENARIOS / f"{file}.py"
        command = (sys.executable, runner, path, "results.json", *WANTED[file])
        project.succeed(*command, env={"OMP_NUM_THREADS": "1", "KERAS_BACKEND": "tensorflow"})
        return json.loads(project.read("results.json"))

    return of


@pytest.mark.parametrize(
    ("file", "name"),
    [
        (file, name + mode)
        for file, names in WANTED.items()
        for name in names
        for mode in ("", ", stopping")
        if not (mode and name.startswith("healthy"))
    ],
)
def test_scenario(results, file, name):
    result, wanted = results(file)[name], WANTED[file][name.partition(",")[0]]
    assert result["verdict"] == wanted.verdict, result["reason"]
    if name.endswith("stopping"):
        assert result["error"] != "AssertionError"
    else:
        assert not result["stopped"] and result["error"] != "FloatingPointError"
    assert result["plain"] in (None, result["watched"])
    if wanted.hazard:
        origin = result["origin"]
        line = Path(origin["path"]).read_text().splitlines()[origin["line"] - 1]
        assert line.endswith(f"# hazard: {wanted.hazard}"), result["reason"]
    assert wanted.step in (None, result["step"])
    assert wanted.rule in (None, result["rule"])
    if wanted is OVERFLOW:
        assert "overflows float16" in result["reason"]
        assert "finite in float32" in result["reason"]


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("torch_loops", "healthy_stateful"),
        ("torch_loops", "healthy_compiled"),
        ("torch_loops", "healthy_two_optimizers"),
        ("jax_loops", "healthy_skips"),
        ("jax_loops", "healthy_refuses_one_update"),
        ("keras_loops", "healthy_late_skips"),
        ("keras_loops", "healthy_eager_loop"),
    ],
)
def test_the_healthy_runs_do_skip_steps(results, file, name):
    assert results(file)[name]["skipped"] > 0


def test_an_accuracy_is_not_taken_for_the_loss(results):
    assert "The loss is" in results("jax_loops")["returns_an_accuracy_too"]["reason"]


def test_a_run_that_was_not_followed_says_why(results):
    assert "tf.distribute" in results("keras_loops")["under_a_strategy"]["reason"]
    assert "no optimizer took a step" in results("torch_loops")["never_updates"]["reason"]


def test_weights_that_never_move_are_named(results):
    (warning,) = results("torch_loops")["healthy_frozen_gains"]["warnings"]
    assert "1 bfloat16 weight, of shape [64], never moved" in warning


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("torch_loops", "healthy_stateful"),
        ("jax_loops", "healthy_skips"),
        ("keras_loops", "healthy_late_skips"),
    ],
)
def test_a_result_says_how_much_ran_in_half_precision(results, file, name):
    assert results(file)[name]["half_share"] > 0.9


def test_a_replay_in_float32_has_the_masks_of_half_precision(results):
    reason = results("torch_loops")["underflow_behind_dropout"]["reason"]
    assert float(re.search(r"and ([\d.]+)% at a scale", reason)[1]) < 1


def test_a_harmless_breach_of_the_scalers_protocol_is_a_warning(results):
    (warning,) = results("torch_loops")["healthy_adam_ignores_the_clipping"]["warnings"]
    assert "MXP501" in warning


@pytest.mark.parametrize(
    ("file", "name", "steps"),
    [
        ("torch_loops", "healthy_two_optimizers", 20),
        ("torch_loops", "healthy_closure", 6),
        ("torch_trainers", "healthy_accelerated", 20),
        ("keras_loops", "healthy_several_steps_a_call", 20),
    ],
)
def test_steps_are_counted_once(results, file, name, steps):
    assert results(file)[name]["steps"] == steps
