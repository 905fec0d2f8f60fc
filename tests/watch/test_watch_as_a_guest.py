"""A watched run loses nothing, leaks nothing, and is healthy only if it was seen to be."""

import json
import re
import shutil
import stat
import textwrap

import pytest
from scratch import ROOT, Project
from watching import ENV, SAVE, TRAIN, place, watch

SCRIPT = """\
import os, sys, torch
{top}

class Net(torch.nn.Linear):
    def forward(self, x):
        hidden = super().forward(x)
        {forward}
        return torch.nn.functional.gelu(hidden * hidden, approximate=self.config["gelu"])


def train():
    torch.manual_seed(0)
    model = Net(8, 8)
    model.config = {{"gelu": "tanh", "tracker": {{"key": os.environ.get("KEY")}}, "argv": sys.argv}}
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=64.0)
    for step in range(12):
        x = torch.randn(4, 8) * (2000 if {loud} else 1)
        with torch.autocast("cpu", torch.float16):
            loss = model(x).float().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        {update}
    open("finished", "w").close()


{main}
"""
SQUARE = 8
SECRETS = ("made-up-token-5f1c09", "made-up-key-77e2b4")


def install(project, top="", forward="", loud="step >= 5", update="", main="train()"):
    parts = {"top": top, "forward": forward, "loud": loud, "update": update}
    project.write("train.py", SCRIPT.format(main=textwrap.dedent(main), **parts))
    return project


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    project = install(Project(tmp_path_factory.mktemp("saved")))
    reports = [
        watch(project, *TRAIN, SECRETS[0], flags=SAVE, env={"KEY": SECRETS[1]})[1] for _ in range(2)
    ]
    return project, [project.folder / each["saved"] for each in reports]


def test_a_saved_step_holds_no_string_that_it_does_not_need(saved):
    project, (probe, _) = saved
    content = b"".join(each.read_bytes() for each in probe.parent.iterdir())
    assert [each for each in SECRETS if each.encode() in content] == []
    (project.folder / "finished").unlink()
    assert f"train.py:{SQUARE}" in project.run("verify", probe, env=ENV).stdout
    assert not (project.folder / "finished").exists()


def test_a_saved_step_is_its_owners_alone_and_replaces_no_other(saved):
    first, second = saved[1]
    assert first.parent != second.parent and first.exists()
    modes = {stat.S_IMODE(each.stat().st_mode) for each in (first.parent, *first.parent.iterdir())}
    assert modes == {0o700, 0o600}


def test_a_step_that_0_2_saved_still_runs(project):
    shutil.copytree(ROOT / "fixtures" / "stored" / "0.2.0", project.folder, dirs_exist_ok=True)
    project.write(
        "step/step.json", project.read("step/step.json").replace("FOLDER", str(project.folder))
    )
    done = project.run("verify", "step/probe.py", env=ENV)
    assert "non-finite" in done.stdout and "train.py:7" in done.stdout, done.stdout


@pytest.mark.parametrize(
    "main",
    [
        "import multiprocessing\nmultiprocessing.get_context('fork').Pool(1).apply(train)",
        "import threading\n(worker := threading.Thread(target=train)).start()\nworker.join()",
        "import threading\nthreading.Thread(target=threading.Event().wait).start()\ntrain()",
        "try:\n    train()\nexcept BaseException:\n    train()",
    ],
    ids=["pool", "thread", "beside a thread", "caught"],
)
def test_stop_ends_all_of_the_run(project, main):
    install(project, main=f"{main}\nopen('finished', 'w')")
    done, report = watch(project, *TRAIN, flags=["--stop"])
    assert (done.returncode, place(report)) == (1, ("non-finite", 5, None, SQUARE))
    assert report["stopped"] and not (project.folder / "finished").exists()


def test_stop_lets_a_run_outlive_one_skipped_step(project):
    _, report = watch(install(project, loud="step == 5"), *TRAIN, flags=["--stop"])
    assert place(report) == ("non-finite", 5, None, SQUARE) and not report["stopped"]
    assert (project.folder / "finished").exists()


def test_a_fault_that_persists_has_its_line_before_the_run_ends(project):
    install(project, update="step < 9 or os.kill(os.getpid(), 9)")
    done, report = watch(project, *TRAIN)
    assert place(report) == ("non-finite", 5, None, SQUARE)
    assert f"dtype-lint: step 5: non-finite at train.py:{SQUARE}" in done.stderr


@pytest.mark.parametrize(
    "wait",
    ["queue.Queue().get()", "signal.pthread_sigmask(signal.SIG_BLOCK, [14]) or signal.pause()"],
)
def test_a_replay_that_waits_for_ever_is_ended(project, wait):
    forward = f"not os.path.exists('finished') or {wait}"
    install(project, "import queue, signal", forward, "step == 5")
    done, report = watch(project, *TRAIN)
    assert (done.returncode, report["verdict"], report["step"]) == (1, "non-finite", 5)
    assert "not compared with float32" in report["reason"]


def test_the_replay_at_the_end_writes_to_no_file(project):
    top = "import logging; logging.basicConfig(filename='a'); LOG = open('b', 'w')"
    forward = "logging.warning('x'); print(file=LOG); print(file=open('c', 'a'))"
    _, report = watch(install(project, top, forward, "step == 5"), *TRAIN)
    assert place(report) == ("non-finite", 5, None, SQUARE)
    assert [project.read(name).count("\n") for name in "abc"] == [12] * 3


def test_what_the_script_leaves_open_is_closed_as_ever(project):
    top = "import tempfile; LOG = open('log', 'w'); SCRATCH = tempfile.NamedTemporaryFile(dir='.')"
    _, report = watch(install(project, top, "print(file=LOG)", "False"), *TRAIN)
    assert (report["verdict"], project.read("log")) == ("healthy", "\n" * 12)
    assert list(project.folder.glob("tmp*")) == []


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "os._exit(0)", "sys.exit(3)"])
def test_a_run_that_is_cut_short_is_not_healthy(project, ending):
    _, report = watch(install(project, loud="False", update=f"step < 5 or {ending}"), *TRAIN)
    assert report["verdict"] == "not-run" and "not seen whole" in report["reason"]


def test_the_report_outlives_a_cleaning_of_temporary_files(project, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    install(project, update="step != 2 or os.system('rm -r $TMPDIR/*')")
    _, report = watch(project, *TRAIN, env={"TMPDIR": str(temporary)})
    assert place(report) == ("non-finite", 5, None, SQUARE)


def test_generated_scripts_run_exactly_as_they_do_unwatched(project):
    """Each is seeded, keeps all kinds of state, and has ordinary skips and perhaps a fault."""
    generator = ROOT / "tests" / "watch" / "stateful_scripts.py"
    runs = json.loads(project.succeed(TRAIN[0], generator, "24", env=ENV))
    assert [seed for seed, run in enumerate(runs) if run["plain"] != run["watched"]] == []
    assert {run["verdict"] for run in runs} >= {"healthy", "non-finite", "not-precision", "stalled"}
    assert all(re.search(r"\d", run["plain"]["log"]) for run in runs)
