"""CUDA: its autocast policy without a GPU, and the tests that need one."""

import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scratch import ROOT
from verifying import verify, write_all

HAZARDS = ROOT / "fixtures" / "cases" / "hazard"
CPU_AUTOCAST = """
    import torch

    def run(dtype):
        with torch.autocast("cpu", getattr(torch, dtype), enabled=dtype != "float32"):
            return (torch.full((1, 1), 12.0) @ torch.ones(1, 1)).exp().tolist()
"""
SEES_GPU = {
    "torch": "import torch; assert torch.cuda.is_available()",
    "tf": "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')",
    "jax": "import jax; assert jax.default_backend() == 'gpu'",
}


@functools.cache
def has_gpu(framework: str) -> bool:
    command = [sys.executable, "-c", SEES_GPU[framework]]
    has_driver = shutil.which("nvidia-smi") is not None
    return has_driver and subprocess.run(command, capture_output=True).returncode == 0


def test_emulated_autocast_gives_the_dtypes_of_fake_cuda_tensors(project):
    script = Path(__file__).with_name("autocast_dtypes.py")
    cuda, cpu, emulated = (
        json.loads(project.succeed(sys.executable, script, kind))
        for kind in ("cuda", "cpu", "emulated")
    )
    assert set(cuda.values()) == {"torch.float16", "torch.float32", "torch.float64", "refused"}
    assert emulated == cuda
    assert sum(cpu[source] != cuda[source] for source in cuda) > 15


def test_a_probe_that_asks_for_cpu_autocast_gets_just_that(project):
    write_all(project, {"probe.py": CPU_AUTOCAST})
    (result,) = verify(project, "probe.py", "--device=auto", "--mode=autocast")
    assert (result["verdict"], result["device"]) == ("non-finite", "cpu")


def test_asking_for_a_gpu_that_is_not_there(project):
    write_all(project, {"probe.py": CPU_AUTOCAST})
    done = project.run("verify", "probe.py", "--device=cuda", env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2
    assert "torch sees no GPU" in done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("framework", "case"),
    [
        ("torch", "torch_residual_prenorm.py"),
        ("tf", "tf_mask_times_large.py"),
        ("jax", "jax_residual_linen.py"),
    ],
)
def test_on_a_gpu(project, framework, case):
    if not has_gpu(framework):
        pytest.skip(f"{framework} sees no GPU")
    targets = [str(HAZARDS / case), str(HAZARDS.parent / "cured" / case)]
    hazard, cured = verify(project, *targets, "--device=auto")
    assert hazard["device"].startswith("cuda (")
    assert (hazard["verdict"], cured["verdict"]) == ("non-finite", "pass")
    assert "# hazard" in (HAZARDS / case).read_text().splitlines()[hazard["origin"]["line"] - 1]
