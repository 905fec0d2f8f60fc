"""What a GPU does otherwise. The tests that a CPU can stand in for run there too."""

import json
import sys

import pytest
from gpus import on_gpu
from scratch import ROOT
from watching import ENV, SAVE, TRAIN, place, watch

SCRIPT = ROOT / "fixtures" / "training" / "on_a_device.py"
ANY = ["cpu", on_gpu("torch")]
CUDA = [on_gpu("torch")]


def line_of(hazard):
    lines = SCRIPT.read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"# hazard: {hazard}"))


def environment(device):
    return {"CUDA_VISIBLE_DEVICES": "0"} if device == "cuda" else {}


def run(project, device, *options, flags=()):
    project.write("train.py", SCRIPT.read_text())
    return watch(project, *TRAIN, device, *options, flags=flags, env=environment(device))


def is_undisturbed(project, done, device, *options):
    return done.stdout == project.succeed(*TRAIN, device, *options, env=ENV | environment(device))


@pytest.mark.parametrize("device", ANY)
@pytest.mark.parametrize("fault", ["lone", "lasting"])
def test_an_overflow_behind_dropout_and_fused_attention(project, fault, device):
    done, report = run(project, device, fault, flags=SAVE)
    assert place(report) == ("non-finite", 6, None, line_of("overflow")), report
    assert report["device"] == device and "finite in float32" in report["reason"]
    assert is_undisturbed(project, done, device, fault)
    verified = project.run("verify", report["saved"], env=ENV | environment(device))
    assert f"train.py:{line_of('overflow')}" in verified.stdout, verified.stdout


@pytest.mark.parametrize("device", ANY)
def test_an_audit_has_the_masks_of_the_step_itself(project, device):
    """Its gradients are small, so it is audited, and scaled, so it is healthy."""
    done, report = run(project, device, "small")
    assert (report["verdict"], report["warnings"]) == ("healthy", []), report
    assert report["half_share"] == 1 and is_undisturbed(project, done, device, "small")


@pytest.mark.parametrize("device", ANY)
def test_an_unscaled_loss_is_named(project, device):
    report = run(project, device, "unscaled")[1]
    assert (report["verdict"], report["rule"]) == ("stalled", "MXP502"), report


@pytest.mark.parametrize("device", ANY)
def test_fsdp_with_its_weights_offloaded(project, device):
    done, report = run(project, device, "offloaded", "lone")
    assert place(report)[:2] == ("non-finite", 6), done.stderr
    assert is_undisturbed(project, done, device, "offloaded", "lone")


@pytest.mark.parametrize("device", ANY)
def test_a_captured_graph_is_left_alone(project, device):
    done, report = run(project, device, "captured")
    assert report["verdict"] == "not-run" and "CUDA graph" in report["reason"], done.stderr
    assert is_undisturbed(project, done, device, "captured")


@pytest.mark.parametrize("device", CUDA)
def test_twins_give_way_when_memory_runs_out(project, device):
    done, report = run(project, device, "lasting", "tight")
    assert place(report)[:2] == ("non-finite", 6), done.stderr
    assert is_undisturbed(project, done, device, "lasting", "tight")


def test_a_flag_is_reduced_on_a_device_that_the_group_takes(project):
    code = """if True:
        import json, types, torch
        from dtype_lint.watch.pytorch.sharding import device_for
        cpu, cuda = torch.device("cpu"), torch.device("cuda")
        groups = [types.SimpleNamespace(_device_types=each) for each in ([cuda], [cuda, cpu])]
        print(json.dumps([device_for(each, cpu).type for each in groups]))
    """
    assert json.loads(project.succeed(sys.executable, "-c", code)) == ["cuda", "cpu"]


def test_twins_that_do_not_fit_end_themselves_and_not_the_program(project):
    code = """if True:
        import torch
        from dtype_lint.runtime.twins.ledger import Ledger
        from dtype_lint.runtime.twins.pytorch.dispatch import TorchTwins
        twins, x = TorchTwins(Ledger(), lambda size: size < 100), torch.ones(64).half()
        with twins.running():
            y = (x * 2).add_(1)
        print(y.sum().item(), twins.ledger.failure, twins.store.size)
    """
    assert project.succeed(sys.executable, "-c", code) == "192.0 they do not fit in memory 0\n"
