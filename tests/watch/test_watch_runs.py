"""What happens to a watched script: where it stops, what it leaves, and what it never notices."""

import json
import pickletools
import re
import shlex
import zipfile

import pytest
from scratch import Project
from watching import ENV, SAVE, TRAIN, install, place, watch

TABLE = """\
import torch


class Scheduled(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) / (1 - self.kept)


model = Scheduled(4, 1)
model.register_buffer("kept", torch.tensor(0.9999))
optimizer = torch.optim.SGD(model.bfloat16().parameters())
model(torch.ones(4).bfloat16()).square().sum().backward()
optimizer.step()
"""
NOTEBOOK = """\
import functools, dtype_lint, jax, jax.numpy as jnp


def loss_of(weights, x):
    return ((x * weights).astype("float16") ** 2).astype("float32").mean()


@functools.partial(jax.jit, donate_argnums=0)
def step(weights, x):
    loss, gradient = jax.value_and_grad(loss_of)(weights, x)
    return weights - 0.01 * gradient, loss


own = step
for gain in (1, 1000):
    weights = jnp.ones(4)
    with dtype_lint.watch(keep_going=True) as run:
        for index in range(8):
            weights, _ = step(weights, jnp.ones((2, 4)) * (gain if index == 6 else 1))
    print(run.result.verdict, run.result.step, run.result.origin and run.result.origin.line)
assert step is own
"""
LOOP = """\
import gc, sys, torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters())
scaler = torch.amp.GradScaler("cpu", growth_interval=50)


def train(steps):
    for _ in range(steps):
        x = torch.randn(4, 8)
        with torch.autocast("cpu", torch.float16):
            loss = (model(x).float() - x[:, :1]).square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return loss.item()

"""


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("stopped"))
    line = install(project, "torch_padded_row.py")
    return (
        project,
        line,
        project.run("watch", "--stop", "--save-to", "steps", "--", *TRAIN, env=ENV),
    )


def last_step(printed):
    return int(re.findall(r"step (\d+)", printed)[-1])


def test_the_run_stops_at_the_fault(stopped):
    _, line, done = stopped
    assert (done.returncode, done.stderr.splitlines()[0]) == (1, "step 72: non-finite")
    assert f"--> train.py:{line}, in Classifier.attention" in done.stderr
    assert last_step(done.stdout) < 72


def test_by_default_it_only_reports(project):
    line = install(project, "torch_padded_row.py")
    done, report = watch(project, *TRAIN)
    assert (done.returncode, place(report)) == (1, ("non-finite", 72, None, line))
    assert report["steps"] == last_step(done.stdout) + 1 > 73
    assert "nan" in done.stdout
    assert "dtype-lint: step 72: non-finite" in done.stderr
    assert (report["stopped"], report["saved"]) == (False, None)
    assert sorted(each.name for each in project.folder.iterdir()) == ["report.json", "train.py"]


def test_the_printed_commands_lead_from_the_saved_step_to_a_run_that_trains(stopped):
    project, line, done = stopped
    verify, repair = map(shlex.split, re.findall(r"(?:saved|patch): dtype-lint (.*)", done.stderr))
    verified = project.run(*verify, env=ENV)
    assert (verified.returncode, f"train.py:{line}" in verified.stdout) == (1, True), verified
    repaired = project.run(*repair, env=ENV)
    assert repaired.returncode == 0, repaired.stderr
    done, report = watch(project, *TRAIN)
    assert (done.returncode, report["verdict"]) == (0, "healthy")
    assert report["steps"] > 73


def test_a_saved_step_holds_no_pickled_code(stopped):
    (folder,) = (stopped[0].folder / "steps").iterdir()
    assert json.loads((folder / "step.json").read_text())["calls"]
    with zipfile.ZipFile(folder / "tensors.pt") as saved:
        opcodes = pickletools.genops(saved.read("archive/data.pkl"))
        names = {argument for code, argument, _ in opcodes if code.name == "GLOBAL"}
    storages = {each for each in names if re.fullmatch(r"torch \w+Storage", each)}
    assert names - storages == {"collections OrderedDict", "torch._utils _rebuild_tensor_v2"}


def test_a_saved_step_keeps_the_float32_values_of_a_table_that_was_cast(project):
    project.write("train.py", TABLE)
    _, report = watch(project, *TRAIN, flags=SAVE)
    verified = project.run("verify", report["saved"], "--dtype", "bfloat16", env=ENV)
    assert "bfloat16: non-finite" in verified.stdout, verified.stdout + verified.stderr


def test_a_model_that_inductor_compiled(project):
    line = install(project, "inductor.py")
    done, report = watch(project, *TRAIN)
    assert place(report) == ("non-finite", 21, None, line), done.stderr


def test_a_failure_in_the_watcher_switches_it_off_and_the_run_goes_on(project):
    fault = (
        "if watcher := sys.modules.get('dtype_lint.watch.history'):\n    del watcher.History.add"
    )
    project.write("train.py", f"{LOOP}train(5)\n{fault}\nprint(train(20))\n")
    done, report = watch(project, *TRAIN)
    assert (done.returncode, done.stdout) == (0, project.succeed(*TRAIN, env=ENV))
    assert done.stderr.count("the watcher failed at step 5 and switched itself off") == 1
    assert report["verdict"] == "not-run"


def test_memory_does_not_grow_with_the_steps(project):
    count = "    train(1024)\n    gc.collect()\n    print(len(gc.get_objects()))\n"
    project.write("train.py", f"{LOOP}for _ in range(3):\n{count}")
    done, report = watch(project, *TRAIN, flags=["--report", "run.html"])
    assert (report["verdict"], report["steps"]) == ("healthy", 3072)
    first, _, last = map(int, done.stdout.split())
    assert last - first < 200
    assert project.read("run.html").count("<circle") <= 3 * 512


def test_a_block_watches_a_jax_step_from_an_earlier_cell(project):
    project.write("train.py", NOTEBOOK)
    verdicts = project.succeed(*TRAIN, env=ENV).splitlines()
    assert verdicts == ["healthy None None", "non-finite 6 5"]
