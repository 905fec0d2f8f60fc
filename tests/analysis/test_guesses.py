"""Each guess from a name: what it takes, what it leaves, and how settings overrule it."""

import programs
import pytest

from dtype_lint.analysis.heuristics import GUESSES, Named, named_as

FITS_AND_DOES_NOT = {
    "dtypes": ("compute_dtype", "dtype_name"),
    "masks": ("key_padding_mask", "masked_states"),
    "integers": ("input_ids", "id_embedding"),
    "ids": ("input_ids", "timesteps"),
    "numbers": ("hidden_size", "hidden"),
    "activations": ("hidden_states", "table"),
    "arrays": ("logits", "x"),
    "floats": ("hidden_states", "scores"),
    "float32-code": ("compute_iou", "attend"),
    "model-parts": ("BoxHead", "test_head"),
    "positions": ("position_ids", "input_ids"),
    "lengths": ("seq_lens", "lens_table"),
    "causal-masks": ("causal_mask", "attention_mask"),
    "mask-makers": ("merge_masks", "make_causal_mask"),
    "layer-outputs": ("inputs_embeds", "weights"),
    "norms": ("post_ln", "batch_norm"),
    "heads": ("lm_head", "attention"),
    "softmaxes": ("stable_softmax", "soft_cap"),
    "weights": ("kernel", "weight_decay"),
    "storage-dtypes": ("param_dtype", "dtype"),
    "devices": ("target_device", "target"),
    "checkpointers": ("_gradient_checkpointing_func", "check"),
    "autocasts": ("maybe_autocast", "cast"),
    "models": ("reward_model", "model_name"),
    "model-methods": ("encode_text", "save"),
    "logits": ("student_logits", "logit_scale"),
    "log-probs": ("chosen_logps", "log_path"),
    "boxes": ("bbox_preds", "inbox"),
    "scalers": ("grad_scaler", "scale"),
    "optimizers": ("opt_d", "options"),
    "settings": ("training_args", "hidden"),
    "run-dtypes": ("weight_dtype", "index_dtype"),
    "schedules": ("alphas_cumprod", "sqrt_alphas_cumprod"),
    "side-code": ("model_test", "train"),
    "vendored": ("third_party", "models"),
    "factories": ("build_backbone", "backbone"),
    "autocasts-off": ("disable_autocast", "autocast"),
}


@pytest.mark.parametrize("key", GUESSES)
def test_guess(key):
    guess, (fitting, other) = GUESSES[key], FITS_AND_DOES_NOT[key]
    assert guess.fits(fitting, ()) and not guess.fits(other, ())
    overruled = ((key, "!" + fitting), (key, other))
    assert guess.fits(other, overruled) and not guess.fits(fitting, overruled)
    assert f"names.{key}" in guess.reason(fitting)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("output_states", Named.ACTIVATION),
        ("output_attentions", Named.NUMBER),
        ("fill_value", Named.NUMBER),
        ("past_key_value", Named.NOTHING_KNOWN),
        ("t_next", Named.COUNT),
        ("mask_time", Named.MASK),
    ],
)
def test_a_name_that_fits_several(name, kind):
    assert named_as(name, ()) is kind


def test_a_finding_shows_the_guess_that_it_rests_on(tmp_path):
    text = "import torch\ndef f(scores, mask):\n    return scores.masked_fill(mask, -1e9)\n"
    (tmp_path / "model.py").write_text(text)
    [finding] = programs.run(tmp_path / "model.py").diagnostics
    assert GUESSES["activations"].reason("scores") in finding.assumptions
