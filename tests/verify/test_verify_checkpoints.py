"""`hf:` targets, on small checkpoints that the test saves itself."""

import json
import shutil
import sys

import pytest
from gpus import on_gpu
from scratch import Project
from verifying import by_target, skip_unless_autocast_is_emulated, verify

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

# Logits with a large offset are near float32's in norm, and in another order.
config = t.GPTJConfig(vocab_size=64, n_embd=16, n_layer=1, n_head=2, rotary_dim=4, n_positions=64)
model = t.GPTJForCausalLM(config)
model.lm_head.weight.data *= 10
model.save_pretrained("decoder")
model.lm_head.bias.data += 8000
model.save_pretrained("offset")
"""
PASTED = """
import sys, torch, transformers

ids = torch.arange(24).view(2, 12) % 8
model = transformers.T5ForConditionalGeneration.from_pretrained("outliers")
wanted = model(ids, decoder_input_ids=ids).logits
model.half()
exec(sys.stdin.read())
assert (model(ids, decoder_input_ids=ids).logits - wanted).norm() < 0.01 * wanted.norm()
"""
LOAD = """
import transformers
transformers.GPTJForCausalLM.from_pretrained("with_code", trust_remote_code=False)
"""
ONLY_TORCH = {"USE_TF": "0", "USE_FLAX": "0"}
on_each_device = pytest.mark.parametrize("device", ["cpu", on_gpu("torch")])


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("checkpoints"))
    project.succeed(sys.executable, "-c", SAVE, env=ONLY_TORCH)
    (project.folder / "empty").mkdir()
    return project


@pytest.fixture(scope="module")
def results(checkpoints):
    skip_unless_autocast_is_emulated()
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


@on_each_device
def test_a_checkpoint_runs_as_it_is_loaded_unless_told_to_cast(checkpoints, device):
    (loaded,) = verify(checkpoints, "hf:outliers", "--checks=forward,generate", device=device)
    (cast,) = verify(checkpoints, "hf:outliers", "--checks=forward", "--mode=cast", device=device)
    assert (loaded["mode"], loaded["verdict"]) == ("loaded", "pass")
    assert "top-1 agreement" in loaded["reason"]
    assert cast["verdict"] == "inaccurate"


def test_an_offset_hides_no_wrong_logits(checkpoints):
    (wrong,) = verify(checkpoints, "hf:offset", "--checks=forward")
    assert wrong["verdict"] == "inaccurate" and "each row's offset" in wrong["reason"]


def test_generate_compares_the_chosen_tokens(checkpoints):
    right, wrong = verify(checkpoints, "hf:decoder", "hf:offset", "--checks=generate")
    assert "the same text, with top-1 agreement 48 of 48" in right["reason"]
    assert (wrong["verdict"], wrong["checks"]) == ("inaccurate", ["generate"])
    assert "departs at token" in wrong["reason"]


@on_each_device
def test_repair_offers_lines_to_paste(checkpoints, device):
    flags = ["--mode=cast", "--tolerance=0.01", "--checks=forward", "--output-format=json"]
    done = checkpoints.run("repair", "hf:outliers", f"--device={device}", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    offer = json.loads(done.stdout)["keep_in_float32"]
    assert offer["modules"] == ["encoder.block.0.layer.1.DenseReluDense.wo"]
    checkpoints.succeed(sys.executable, "-c", PASTED, input=offer["code"], env=ONLY_TORCH)


@pytest.fixture(scope="module")
def newer(checkpoints):
    """The release of transformers that imports a folder's code."""
    packages = ["transformers==4.57.6", "tokenizers==0.22.1"]
    flags = ["--quiet", "--no-deps", "--no-compile", "--target=newer"]
    checkpoints.succeed(sys.executable, "-m", "pip", "install", *flags, *packages)
    folder = checkpoints.folder
    return ONLY_TORCH | {"PYTHONPATH": str(folder / "newer"), "HF_MODULES_CACHE": str(folder / "m")}


def test_the_code_in_a_checkpoint_is_never_run(checkpoints, newer):
    ran = checkpoints.folder / "ran"
    code = f"open({str(ran)!r}, 'w').close()\ndef generate(*args, **kwargs): pass\n"
    shutil.copytree(checkpoints.folder / "decoder", checkpoints.folder / "with_code")
    for name in ("custom_generate/generate.py", "safetensors.py"):
        checkpoints.write(f"with_code/{name}", code)

    (result,) = verify(checkpoints, "hf:.", "--checks=generate", cwd="with_code", env=newer)

    assert (result["verdict"], ran.exists()) == ("pass", False)
    checkpoints.succeed(sys.executable, "-c", LOAD, env=newer)
    assert ran.exists(), "transformers no longer runs it, so this test shows nothing"


@pytest.mark.parametrize(
    ("limits", "device"), [("cpu=20KB", "cpu"), on_gpu("torch", "0=12KB,cpu=8KB")]
)
def test_a_checkpoint_that_is_spread_over_memory_and_disk(checkpoints, limits, device):
    flags = [f"--max-memory={limits}", "--mode=loaded,cast"]
    loaded, cast = verify(checkpoints, "hf:outliers", *flags, device=device)
    assert (loaded["verdict"], loaded["checks"]) == ("pass", ["forward", "generate"])
    assert any("partly on disk" in each for each in loaded["warnings"])
    assert cast["verdict"] == "inaccurate"
