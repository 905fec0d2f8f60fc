"""What `repair` promises about the user's files, and what it says when it finds nothing."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from scratch import ROOT

MODEL = """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)
        self.up = nn.Linear(8, 32)
        self.mix = nn.Linear(32, 32)
        self.down = nn.Linear(32, 8, bias=False)

    def forward(self, x):  # naïve
        hidden = self.mix(self.up(self.norm(x)))
        return x + self.down(hidden)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block())
        self.norm = nn.LayerNorm(8)

    def forward(self, x):
        return self.norm(self.blocks(x))
"""
PROBE = """\
import torch
from src.model import Net


def run(dtype):
    model = Net()
    for block in model.blocks:
        block.mix.weight.data *= 1000
        block.down.weight.data *= 4000
    open("keys", "w").write(" ".join(model.state_dict()))
    return model.to(getattr(torch, dtype))(torch.randn(4, 8).to(getattr(torch, dtype)))
"""
HOPELESS = """\
import ml_dtypes, numpy

def value(dtype):
    return numpy.full(1, dtype == "float16", dtype) + 1
"""


@pytest.fixture
def model(project):
    project.write("src/model.py", MODEL.replace("\n", "\r\n"))
    project.write("probe.py", PROBE)
    return project


def repair(project, *arguments):
    return project.run("repair", "probe.py", "--device=cpu", *arguments)


def test_an_overflowing_projection_is_repaired(model):
    assert model.run("verify", "probe.py").returncode == 1
    keys = model.read("keys")

    done = repair(model, "--in", ".", "--tolerance=0.01", "--output-format=json", "--report=r.html")

    found, text = json.loads(done.stdout), model.read("src/model.py")
    assert (done.returncode, found["written"], found["float32"]) == (0, True, "identical")
    assert [each["verdict"] for each in found["after"]] == ["pass", "pass"]
    assert 0 < found["moved_to_float32"] < 0.2
    assert "_in_float32(self.down)" in text
    assert all(edit["reason"] and edit["path"] == "src/model.py" for edit in found["edits"])
    assert text.count("\n") == text.count("\r\n") and "naïve" in text
    assert model.read("probe.py") == PROBE
    assert "repaired" in model.read("r.html")
    assert model.run("verify", "probe.py", "--tolerance=0.01").returncode == 0
    assert model.read("keys") == keys  # Its checkpoints still load.
    assert "Nothing to repair" in repair(model, "--in", "src").stderr


def test_the_saved_step_of_the_demo_is_repaired_in_float16_alone(project):
    project.write("train.py", (ROOT / "demo" / "train.py").read_text())
    train = ("watch", "--save-to", "steps", "--", sys.executable, "train.py")
    assert project.run(*train).returncode == 1
    probe = "steps/step-70/probe.py"
    done = project.run("repair", probe, "--in", "train.py", "--output-format=json")
    assert done.returncode == 0, done.stderr
    assert [each["warnings"] for each in json.loads(done.stdout)["after"]] == [[], []]
    assert "bfloat16" not in project.read("train.py")
    assert project.run(*train).returncode == 0


def test_diff_writes_nothing_and_can_be_applied(model):
    before = model.read("src/model.py")
    done = model.run("repair", "probe.py", "--in", "src", "--diff", encoding=None)
    assert done.returncode == 0
    assert b"float16: non-finite -> pass" in done.stderr
    assert model.read("src/model.py") == before
    assert not list(model.folder.rglob("__pycache__"))
    model.write("patch", done.stdout)
    model.git("apply", "patch")
    assert model.read("src/model.py") != before


def test_too_much_work_in_float32_is_not_a_repair(model):
    before = model.read("src/model.py")
    done = repair(model, "--in", "src", "--tolerance=0.01", "--max-float32-share=0", "--budget=45")
    assert done.returncode == 1
    assert "of the matmul work to float32" in done.stderr
    assert model.read("src/model.py") == before


def test_with_no_patch_it_says_what_is_left_and_whether_bfloat16_passes(project):
    project.write("model.py", HOPELESS)
    project.write("probe.py", "from model import value as run\n")
    done = repair(project, "--in", "model.py")
    assert (done.returncode, done.stdout) == (1, "")
    assert "What is left at best: inaccurate" in done.stderr
    assert "bfloat16 passes" in done.stderr
    assert project.read("model.py") == HOPELESS


def test_nothing_outside_the_paths_is_changed(model):
    model.write("other/unused.py", "")
    before = model.read("src/model.py")
    done = repair(model, "--in", "other")
    assert done.returncode == 1
    assert "No Python file from other was imported" in done.stderr
    assert model.read("src/model.py") == before


STALLS = """\
import os, time
from model import value


def run(dtype):
    if os.path.exists("ran"):
        open("stalled", "w").close()
        time.sleep(600)
    if dtype == "bfloat16":
        open("ran", "w").close()
    return value(dtype)
"""


def test_the_budget_ends_a_search(project):
    project.write("model.py", HOPELESS)
    project.write("probe.py", STALLS)
    done = repair(project, "--in", "model.py", "--budget=10")
    assert done.returncode == 1
    assert "budget of 10 seconds ran out" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
def test_ctrl_c_changes_nothing_and_leaves_no_scratch_files(project):
    project.write("model.py", HOPELESS)
    project.write("probe.py", STALLS)
    scratch = project.folder / "scratch"
    scratch.mkdir()
    command = [sys.executable, "-m", "dtype_lint", "repair", "probe.py", "--in", "model.py"]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, cwd=project.folder, env=environment) as running:
        while running.poll() is None and not (project.folder / "stalled").exists():
            time.sleep(0.05)
        running.send_signal(signal.SIGINT)
    assert running.returncode == 130
    assert project.read("model.py") == HOPELESS
    assert not list(scratch.iterdir())


def test_a_file_edited_during_the_search_is_kept(model):
    meddling = "open('src/model.py', 'a').write('# mine\\n') if dtype == 'bfloat16' else None"
    model.write(
        "probe.py", PROBE.replace("    model = Net()", f"    {meddling}\n    model = Net()")
    )
    done = repair(model, "--in", "src")
    assert done.returncode == 2
    assert "edited after dtype-lint read it" in done.stderr
    assert "float()" in done.stdout
    assert "float()" not in model.read("src/model.py")


def test_a_target_that_does_not_run(project):
    project.write("probe.py", "def run(dtype):\n    raise OSError('no data')\n")
    done = repair(project, "--in", ".")
    assert done.returncode == 2
    assert "OSError: no data" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "--in"),
        ("--in nowhere", "no such file"),
        ("--in src --budget=0", "--budget"),
        ("--in src --max-float32-share=2", "from 0 to 1"),
    ],
)
def test_usage_errors(model, arguments, words):
    assert words in model.usage_error("repair", "probe.py", *arguments.split())
