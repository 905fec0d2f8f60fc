"""CUDA: its autocast policy without a GPU, and the tests that need one."""

import json
import sys
from pathlib import Path

import pytest
from gpus import on_gpu
from scratch import ROOT, Project
from verifying import by_target, skip_unless_autocast_is_emulated, verify, write_all

HAZARDS = ROOT / "fixtures" / "cases" / "hazard"
CPU_AUTOCAST = """
    import torch

    def run(dtype):
        with torch.autocast("cpu", getattr(torch, dtype), enabled=dtype != "float32"):
            return (torch.full((1, 1), 12.0) @ torch.ones(1, 1)).exp().tolist()
"""
FOR_CUDA = """
    import torch
    from torch import nn

    def region(dtype):
        return torch.autocast("cuda", getattr(torch, dtype), enabled=dtype != "float32")

    def overflows(dtype):
        with region(dtype):
            return torch.full((2, 2), 300.0) @ torch.full((2, 2), 300.0)

    @torch.autocast("cuda", enabled=False)
    def in_float32(x):
        return x.float() @ x.float()

    class Widened(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            return x * x

    def follows_cuda(dtype):
        with region(dtype):
            x = torch.full((2, 2), 15.0) @ torch.full((2, 2), 10.0)
            recurrent = nn.GRU(2, 2)(torch.ones(1, 2))[0]
            assert recurrent.dtype == x.dtype == getattr(torch, dtype)
            assert dtype == "float32" or torch.get_autocast_dtype("cuda") == x.dtype
            return in_float32(x), Widened.apply(x), x.pow(2), recurrent

    def scaled(dtype):
        layer, scaler = nn.Linear(4, 1), torch.amp.GradScaler(enabled=dtype == "float16")
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        with region(dtype):
            loss = layer(torch.ones(4)).sum() * 1e-8
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        return layer.weight.grad

    def stale(dtype):
        layer = nn.Linear(4, 4)
        with region(dtype):
            layer(torch.ones(4))
            with torch.no_grad():
                layer.weight.neg_()
            return layer(torch.ones(4))

    def forgets(dtype):
        return torch.ones(2).exp().tolist()

    def other_half(dtype):
        return (torch.rand(4) + 1).to(torch.float32 if dtype == "float32" else torch.bfloat16)

    def exact(dtype):
        return torch.ones(2, dtype=getattr(torch, dtype)).tolist()

    def mixed_norm(dtype):
        return nn.LayerNorm(4)(torch.arange(4.0).to(getattr(torch, dtype)))

    class Spoils(nn.Module):
        spoilt = False
        def forward(self, x):
            Spoils.spoilt |= x.dim() == 3
            if Spoils.spoilt:
                raise RuntimeError("CUDA error: device-side assert triggered")
            return x * 3
"""
FOR_CUDA_VERDICTS = {
    "overflows": "non-finite",
    "follows_cuda": "pass",
    "scaled": "pass",
    "stale": "inaccurate",
    "forgets": "not-run",
    "other_half": "not-run",
    "exact": "pass",
}
TF32 = """
    import jax, tensorflow as tf, torch

    def run(dtype):
        with open(f"{dtype}.txt", "w") as file:
            print(torch.backends.cudnn.allow_tf32, file=file)
            print(tf.config.experimental.tensor_float_32_execution_enabled(), file=file)
            print(jax.config.jax_default_matmul_precision != "highest", file=file)
        return torch.ones(1, dtype=getattr(torch, dtype))
"""
ON_A_GPU = """
    import torch
    from torch import nn

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.LSTM(8, 8, 2, dropout=0.1)
        def forward(self, x):
            return self.layer(x)[0]

    class SmallTable(nn.Module):
        def forward(self, x, ids):
            return x.flatten()[::64][ids] * 3  # The first guess at `x` is too small for the ids.

    def stays_on_the_cpu(dtype):
        return torch.ones(2, device="cpu", dtype=getattr(torch, dtype))
"""
ONE_COPY = """
    import torch
    from torch import nn

    class Large(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(8)))
        def forward(self, x):
            own = sum(each.nbytes for each in self.parameters())
            assert torch.cuda.memory_allocated() < 1.4 * own
            return self.layers(x)
"""
# In float32 each keeps 2**-12, which float16 and TF32 both lose.
FINE_DETAIL = {
    "torch": """
    import torch

    def run(dtype):
        x = torch.full((8, 64, 64), 1 + 2.0**-12).to(getattr(torch, dtype))
        return torch.nn.functional.conv1d(x, torch.ones(64, 64, 1).to(x.dtype)) - 64
    """,
    "tf": """
    import tensorflow as tf

    def run(dtype):
        return tf.cast(tf.fill((64, 64), 1 + 2.0**-12), dtype) @ tf.ones((64, 64), dtype) - 64
    """,
    "jax": """
    import jax.numpy as jnp

    def run(dtype):
        return jnp.full((64, 64), 1 + 2.0**-12, dtype) @ jnp.ones((64, 64), dtype) - 64
    """,
}
HAZARD_IN = {
    "torch": "torch_residual_prenorm.py",
    "tf": "tf_mask_times_large.py",
    "jax": "jax_residual_linen.py",
}


def test_emulated_autocast_gives_the_dtypes_of_fake_cuda_tensors(project):
    skip_unless_autocast_is_emulated()
    script = Path(__file__).with_name("autocast_dtypes.py")
    cuda, cpu, emulated = (
        json.loads(project.succeed(sys.executable, script, kind))
        for kind in ("cuda", "cpu", "emulated")
    )
    assert set(cuda.values()) == {"torch.float16", "torch.float32", "torch.float64", "refused"}
    # A fake tensor does not know that CUDA's trace is a sum, which autocast widens.
    assert emulated == cuda | {"torch.trace(h)": "torch.float32"}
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


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    skip_unless_autocast_is_emulated()
    project = Project(tmp_path_factory.mktemp("for_cuda"))
    write_all(project, {"probes.py": FOR_CUDA})
    names = [*FOR_CUDA_VERDICTS, "mixed_norm", "Spoils"]
    return by_target(verify(project, *(f"probes.py:{name}" for name in names)))


@pytest.mark.parametrize("name", FOR_CUDA_VERDICTS)
def test_a_probe_that_is_written_for_cuda(emulated, name):
    assert emulated[name]["verdict"] == FOR_CUDA_VERDICTS[name], emulated[name]["reason"]
    assert emulated[name]["warnings"] == []


def test_what_only_cuda_refuses_is_a_warning(emulated):
    assert "CUDA would raise: layer_norm" in emulated["mixed_norm"]["warnings"][0]


def test_a_guess_that_spoils_the_process_is_left_behind(emulated):
    assert (emulated["Spoils"]["verdict"], emulated["Spoils"]["inputs"]) == (
        "pass",
        ["x=float[2,8]"],
    )


def test_only_the_reference_runs_without_tf32(project):
    write_all(project, {"probe.py": TF32})
    verify(project, "probe.py")
    assert project.read("float32.txt").split() == ["False"] * 3
    assert project.read("float16.txt").split() == ["True"] * 3


@pytest.mark.parametrize("device", [on_gpu("torch")])
def test_the_emulation_agrees_with_a_gpu(project, device):
    skip_unless_autocast_is_emulated()
    script = Path(__file__).with_name("autocast_dtypes.py")
    real, emulated = (project.succeed(sys.executable, script, each) for each in ("gpu", "emulated"))
    assert json.loads(real) == json.loads(emulated)

    write_all(project, {"probes.py": FOR_CUDA})
    names = [*FOR_CUDA_VERDICTS, "mixed_norm"]
    found = by_target(verify(project, *(f"probes.py:{name}" for name in names), device=device))
    verdicts = {name: result["verdict"] for name, result in found.items()}
    assert verdicts == FOR_CUDA_VERDICTS | {"mixed_norm": "raises"}


@pytest.mark.parametrize("device", ["cpu", on_gpu("torch")])
def test_what_cuda_is_fussy_about(project, device):
    write_all(project, {"m.py": ON_A_GPU})
    names = ("Recurrent", "SmallTable", "stays_on_the_cpu")
    found = by_target(verify(project, *(f"m.py:{name}" for name in names), device=device))
    assert found["Recurrent"]["checks"] == ["forward", "backward", "training"]
    assert found["Recurrent"]["device"].startswith(device)
    assert found["SmallTable"]["verdict"] == "pass"
    assert found["stays_on_the_cpu"]["device"] == "cpu"


@pytest.mark.parametrize("device", [on_gpu("torch")])
def test_one_copy_of_the_weights_is_on_the_gpu(project, device):
    write_all(project, {"m.py": ONE_COPY})
    (result,) = verify(project, "m.py:Large", device=device)
    assert (result["verdict"], result["checks"]) == ("pass", ["forward", "backward", "training"])


@pytest.mark.parametrize(
    ("framework", "device"),
    [each for name in HAZARD_IN for each in ((name, "cpu"), on_gpu(name, name))],
)
def test_verdicts_and_blame_on_each_device(project, framework, device):
    write_all(project, {"fine.py": FINE_DETAIL[framework]})
    path = HAZARDS / HAZARD_IN[framework]
    targets = [str(path), str(HAZARDS.parent / "cured" / path.name), "fine.py"]
    results = verify(project, *targets, device=device)
    assert [each["verdict"] for each in results] == ["non-finite", "pass", "inaccurate"]
    assert all(each["device"].startswith(device) for each in results)
    assert "# hazard" in path.read_text().splitlines()[results[0]["origin"]["line"] - 1]


def test_the_policy_is_found_where_conda_keeps_it(project):
    skip_unless_autocast_is_emulated()
    code = """if True:
        import os, sys, torch
        from dtype_lint.runtime.cuda_autocast import follow_cuda_policy
        os.symlink(os.path.join(torch.__path__[0], "include"), "include")
        sys.prefix, torch.__file__ = os.getcwd(), "/absent/lib/python3/site-packages/torch/a.py"
        follow_cuda_policy()
        with torch.autocast("cuda"):
            print(torch.ones(1).half().exp().dtype)
    """
    assert project.succeed(sys.executable, "-c", code) == "torch.float32\n"
