"""`hf:` targets, on small checkpoints that the test saves itself."""

import sys

import pytest
from scratch import Project
from verifying import by_target, verify

SAVE = """
import torch, transformers as t

torch.manual_seed(0)
small = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
t.ViTModel(t.ViTConfig(image_size=16, patch_size=8, **small)).save_pretrained("vision")
config = t.T5Config(vocab_size=32, d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2,
                    decoder_start_token_id=0)
model = t.T5ForConditionalGeneration(config)
dense = model.encoder.block[0].layer[1].DenseReluDense
dense.wi.weight.data *= 300
dense.wo.weight.data *= 1000
model.save_pretrained("outliers")
"""


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("checkpoints"))
    project.succeed(sys.executable, "-c", SAVE, env={"USE_TF": "0", "USE_FLAX": "0"})
    (project.folder / "empty").mkdir()
    return project


@pytest.fixture(scope="module")
def results(checkpoints):
    return by_target(verify(checkpoints, "hf:vision", "hf:outliers", "hf:empty", "--mode=autocast"))


def test_a_sound_checkpoint_passes_every_check(results):
    assert results["vision"]["verdict"] == "pass"
    assert results["vision"]["checks"] == ["forward", "backward", "training"]
    assert "vision" in results["vision"]["weights"]


def test_an_overflow_in_the_weights_is_blamed_on_the_library_line(checkpoints, results):
    origin = results["outliers"]["origin"]
    assert results["outliers"]["verdict"] == "non-finite"
    assert origin["module"].endswith("encoder.block.0.layer.1.DenseReluDense.wo")
    assert "self.wo(" in checkpoints.read(origin["path"]).splitlines()[origin["line"] - 1]


def test_a_folder_with_no_checkpoint(results):
    assert results["empty"]["verdict"] == "not-run"
    assert "cannot be loaded" in results["empty"]["reason"]
