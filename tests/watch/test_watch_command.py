"""What passes through `dtype-lint watch`, and what it refuses. None of it needs a framework."""

import json
import os
import signal
import subprocess
import sys

import pytest
from scratch import ROOT

from dtype_lint.model.verdicts import Origin
from dtype_lint.model.watching import Fault, Record
from dtype_lint.watch import records

PYTHON = ("--", sys.executable, "-c")


def test_streams_arguments_and_the_exit_code_pass_through(project):
    code = "import sys; print(input(), sys.argv[1:]); print('own', file=sys.stderr); sys.exit(7)"
    done = project.run("watch", *PYTHON, code, "--report", "a b", input="typed\n")
    assert (done.returncode, done.stdout) == (7, "typed ['--report', 'a b']\n")
    assert done.stderr.startswith("own\ndtype-lint watch: not-run\n")
    assert "exited with 7" in done.stderr
    assert not list(project.folder.iterdir())


def test_a_run_with_no_step_is_not_called_healthy(project):
    flags = ("--output-format", "json", "--output-file", "report.json")
    done = project.run("watch", *flags, *PYTHON, "pass")
    report = json.loads(project.read("report.json"))
    assert (done.returncode, done.stderr) == (0, "")
    assert (report["verdict"], report["steps"], report["origin"]) == ("not-run", 0, None)


def test_the_users_own_startup_hook_and_path_are_kept(project):
    project.write("hooks/sitecustomize.py", "MINE = 1\n")
    code = "import sitecustomize, sys; print(sitecustomize.MINE, sys.path)"
    env = {"PYTHONPATH": str(project.folder / "hooks")}
    plain = project.succeed(*PYTHON[1:], code, env=env)
    assert project.run("watch", *PYTHON, code, env=env).stdout == plain


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_reaches_the_commands_own_handler(project, name):
    code = (
        f"import signal, sys, time; signal.signal(signal.{name}, lambda *_: sys.exit(5));"
        "print('ready', flush=True); time.sleep(60)"
    )
    command = [sys.executable, "-m", "dtype_lint", "watch", *PYTHON, code]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=project.folder, start_new_session=True, **pipes) as watch:
        assert watch.stdout.readline() == b"ready\n"
        watch.send_signal(getattr(signal, name))
        assert b"exited with 5" in watch.communicate(timeout=30)[1]
    assert watch.returncode == 5


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_comes_once_whoever_else_gets_it(project, send, number):
    code = (
        f"import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [{number:d}]); print(flush=True);"
        f"signal.sigwait([{number:d}]); print(signal.sigtimedwait([{number:d}], 2))"
    )
    command = [sys.executable, "-m", "dtype_lint", "watch", *PYTHON, code]
    with subprocess.Popen(command, start_new_session=True, stdout=subprocess.PIPE) as watch:
        watch.stdout.readline()
        send(watch.pid, number)
        assert watch.communicate(timeout=30)[0] == b"None\n"


def test_a_command_that_is_killed_exits_as_a_shell_would_say(project):
    done = project.run("watch", *PYTHON, "import os; os.kill(os.getpid(), 9)")
    assert done.returncode == 137
    assert "was ended by signal 9" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "no command was given"),
        ("-- train.py", "write `python train.py`"),
        ("--report run.txt -- touch ran", "must end in .html"),
        ("--report absent/run.html -- touch ran", "no such folder"),
        ("--output-file . -- touch ran", "it is a folder"),
        ("--output-file train.py -- touch train.py ran", "would replace train.py"),
        ("--save-to train.py -- touch ran", "train.py is not a folder"),
        ("--records train.py -- touch ran", "train.py is not a folder"),
        ("--records absent", "no records are there"),
        ("--keepgoing -- touch ran", "--keep-going"),
    ],
)
def test_a_mistake_is_refused_before_the_run_begins(project, arguments, message):
    project.write("train.py", "kept\n")
    assert message in project.usage_error("watch", *arguments.split())
    assert os.listdir(project.folder) == ["train.py"]
    assert project.read("train.py") == "kept\n"


def report_from(project, *written):
    for index, record in enumerate(written):
        records.write(str(project.folder), str(index), record)
    done = project.run("watch", "--records", ".", "--output-format", "json")
    return done.returncode, json.loads(done.stderr)


def test_the_rank_that_fails_alone_is_blamed_over_those_that_inherit(project):
    own = Fault("non-finite", "own", 7, Origin("model.py", 3, "mul"))
    inherited = Fault("non-finite", "inherited", 7, reproduced=False)
    cut_off = Fault("not-precision", "connection closed", 6, reproduced=False, fatal_only=True)
    faults = (inherited, cut_off, own)
    code, report = report_from(project, *(Record(n, 3, 8, fault=f) for n, f in enumerate(faults)))
    assert (code, report["rank"], report["reason"], report["warnings"]) == (1, 2, "own", [])


def test_missing_and_damaged_records_are_said(project):
    project.write(f"cut{records.SUFFIX}", '{"rank": 1, "wor')
    code, report = report_from(project, Record(0, 2, 8))
    assert (code, report["steps"], report["verdict"]) == (0, 8, "not-run")
    assert "cannot be read" in report["warnings"][0]
    assert "only 1 of 2 ranks" in report["warnings"][1]


def test_a_folder_that_mixes_two_runs_is_said(project):
    _, report = report_from(project, *(Record(rank, 2, 8) for rank in (0, 1, 0, 1)))
    assert "several runs" in report["warnings"][0]


def test_the_records_of_an_earlier_run_do_not_count(project):
    records.write(str(project.folder), "old", Record(steps=3, fault=Fault("stalled", "old")))
    done = project.run("watch", "--records", ".", *PYTHON, "pass")
    assert (done.returncode, done.stderr.splitlines()[0]) == (0, "dtype-lint watch: not-run")


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (Record(steps=8, ended=False), "left no record after step 7"),
        (Record(steps=8, replaying=True), "left no record after step 7"),
        (Record(steps=8, used_half=False), "Nothing was seen to run in half precision"),
    ],
)
def test_only_a_whole_run_in_half_precision_is_healthy(project, record, words):
    _, report = report_from(project, record)
    assert report["verdict"] == "not-run" and words in report["reason"]


@pytest.mark.parametrize(("name", "verdict"), [("healthy", "healthy"), ("fault", "non-finite")])
def test_the_records_of_0_2_open_whole(project, name, verdict):
    folder = ROOT / "fixtures" / "stored" / "0.2.0" / f"records-{name}"
    report = json.loads(project.run("watch", "--records", folder, "--output-format=json").stderr)
    assert (report["verdict"], report["steps"], report["warnings"]) == (verdict, 6, [])
