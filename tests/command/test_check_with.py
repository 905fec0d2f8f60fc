"""`--fix --check-with`: the user's own command decides which fixes stay."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest
from scratch import CLEAN, HAZARD

NAMES = [f"m{number}.py" for number in range(8)]
# It logs which files are fixed, and then evaluates its argument: true makes it fail.
JUDGE = """\
import pathlib, sys, time

fixed = {p.stem for p in pathlib.Path().glob("m*.py") if "float16" in p.read_text()}
print(*sorted(fixed), file=open("runs", "a"), flush=True)


def stall():
    pathlib.Path("stalled").touch()
    time.sleep(600)


if eval(sys.argv[1]):
    sys.exit(f"objects to {len(fixed)} files")
"""


@pytest.fixture
def tree(project):
    project.write("judge.py", JUDGE)
    for name in NAMES:
        project.write(name)
    return project


def arguments(fails_if):
    return ["--fix", "--check-with", shlex.join([sys.executable, "judge.py", fails_if])]


def fixed(project):
    return [name for name in NAMES if project.read(name) != HAZARD]


def test_a_command_that_passes_runs_before_and_after(tree):
    done = tree.run(*arguments("False"))
    assert (done.returncode, fixed(tree)) == (0, NAMES)
    assert [len(line.split()) for line in tree.read("runs").splitlines()] == [0, 8]


@pytest.mark.parametrize(
    ("fails_if", "undone"),
    [
        ("'m5' in fixed", ["m5.py"]),
        ("fixed & {'m0', 'm7'}", ["m0.py", "m7.py"]),
        ("fixed >= {'m1', 'm6'}", ["m6.py"]),
        ("fixed", NAMES),
    ],
)
def test_only_the_files_that_make_it_fail_are_undone(tree, fails_if, undone):
    done = tree.run(*arguments(fails_if), "--output-format=json")
    assert fixed(tree) == [name for name in NAMES if name not in undone]
    assert (done.returncode, [each["path"] for each in json.loads(done.stdout)]) == (1, undone)
    assert [name for name in NAMES if f"undid the fixes in {name}" in done.stderr] == undone
    assert "objects to" in done.stderr
    tree.succeed(sys.executable, "judge.py", fails_if)


def test_it_bisects(tree):
    tree.run(*arguments("'m7' in fixed"))
    assert len(tree.read("runs").splitlines()) == 2 + 3


def test_a_command_that_always_fails_judges_nothing(tree):
    done = tree.run(*arguments("True"))
    assert (done.returncode, fixed(tree)) == (2, [])
    assert "without the fixes too" in done.stderr and "objects to 0 files" in done.stderr


def test_a_command_that_is_not_found_changes_nothing(tree):
    done = tree.run("--fix", "--check-with", "no-such-program")
    assert (done.returncode, fixed(tree)) == (2, [])
    assert "no-such-program" in done.stderr


def test_fixes_that_cure_the_command_stay(tree):
    assert (tree.run(*arguments("not fixed")).returncode, fixed(tree)) == (0, NAMES)


def test_with_nothing_to_fix_it_is_not_run(project):
    project.write("model.py", CLEAN)
    done = project.run("--fix", "--check-with", "exit 1")
    assert done.returncode == 0 and "nothing to fix" in done.stderr


def others(project):
    known = {*NAMES, "judge.py", "runs", "stalled", ".dtype_lint_cache"}
    return [each for each in project.folder.iterdir() if each.name not in known]


def test_an_edit_elsewhere_in_the_file_outlives_the_undo(tree):
    edit = "'m7' in fixed and not print('# mine', file=open('m7.py', 'a'), flush=True)"
    done = tree.run(*arguments(edit))
    assert (done.returncode, others(tree)) == (1, [])
    assert tree.read("m7.py").startswith(HAZARD + "# mine\n")


def test_a_check_that_formats_the_fix_loses_neither_version(project):
    project.write("m.py").chmod(0o750)
    project.write("same.txt", HAZARD)
    command = "cmp -s m.py same.txt || { sed -i 's/ = / =  /' m.py; exit 1; }"
    done = project.run("--fix", "--check-with", command, "--no-cache")
    (kept,) = project.folder.glob("m.py.*")
    assert (done.returncode, project.read("m.py")) == (1, HAZARD)
    assert (project.folder / "m.py").stat().st_mode & 0o777 == 0o750
    assert " =  " in kept.read_text() and kept.name in done.stderr


@pytest.mark.parametrize("damage", ["rm m.py", "rm .m.py.*", "rm m.py .m.py.*"])
def test_a_check_that_deletes_files_loses_no_original(project, damage):
    project.write("m.py")
    project.write("same.txt", HAZARD)
    project.run("--fix", "--check-with", f"cmp -s m.py same.txt || {{ {damage}; exit 1; }}")
    assert project.read("m.py") == HAZARD


@pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limits")
def test_undoing_needs_no_room_on_the_disk(project):
    fill = "import resource, sys; resource.prlimit(int(sys.argv[1]), resource.RLIMIT_FSIZE, (0, 0))"
    project.write("m.py")
    project.write("same.txt", HAZARD)
    command = f"cmp -s m.py same.txt || ! {shlex.join([sys.executable, '-c', fill])} $PPID"
    assert "undid the fixes" in project.run("--fix", "--check-with", command).stderr
    assert project.read("m.py") == HAZARD


def test_the_next_fix_puts_back_what_a_killed_run_left(tree):
    tree.write("same.txt", HAZARD)
    tree.run("--fix", "--check-with", "cmp -s m0.py same.txt || kill -9 $PPID")
    (tree.folder / "same.txt").unlink()
    assert fixed(tree) == NAMES and [each.read_text() for each in others(tree)] == [HAZARD] * 8
    tree.write("m7.py", mine := tree.read("m7.py") + "# mine\n")
    done = tree.run("--fix", "--select", "MXP101")
    (left,) = others(tree)
    assert (fixed(tree), tree.read("m7.py")) == (["m7.py"], mine)
    assert "restored m0.py" in done.stderr and left.name in done.stderr


def test_a_check_that_runs_the_fixer_leaves_the_trial_alone(tree):
    inner = shlex.join([sys.executable, "-m", "dtype_lint", "--fix", "--select", "MXP101"])
    tree.run("--fix", "--check-with", inner)
    assert (fixed(tree), others(tree)) == (NAMES, [])


def interrupted(project, flags, number):
    command = [sys.executable, "-m", "dtype_lint", *flags]
    with subprocess.Popen(
        command, cwd=project.folder, stderr=subprocess.PIPE, text=True
    ) as running:
        while running.poll() is None and not (project.folder / "stalled").exists():
            time.sleep(0.02)
        running.send_signal(number)
        said = running.communicate()[1]
    assert running.returncode == 130, said
    return said


@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
class TestInterrupts:
    @pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
    def test_every_unproved_file_is_restored(self, tree, name):
        said = interrupted(tree, arguments("fixed and stall()"), getattr(signal, name))
        assert fixed(tree) == [] and "restored 8 files" in said

    def test_the_first_run_of_the_command_ends_too(self, tree):
        stall = (
            "not print(__import__('os').getpid(), file=open('pid', 'w'), flush=True) and stall()"
        )
        interrupted(tree, ["--fix", "--check-with", "exec " + arguments(stall)[-1]], signal.SIGTERM)
        with pytest.raises(ProcessLookupError):
            os.kill(int(tree.read("pid")), 0)

    def test_proved_files_stay_fixed(self, tree):
        fails_if = "len(fixed) == 8 or (len(fixed) == 6 and stall())"
        interrupted(tree, arguments(fails_if), signal.SIGINT)
        assert fixed(tree) == NAMES[:4]

    def test_during_verify(self, project):
        stall = "open('stalled', 'w').close(); __import__('time').sleep(600)"
        text = f"{HAZARD}\n\ndef run(dtype):\n    {stall}\n"
        project.write("model.py", text)
        assert "restored 1 file" in interrupted(project, ["--fix", "--verify"], signal.SIGTERM)
        assert project.read("model.py") == text


@pytest.mark.parametrize(
    "flags",
    [
        "--check-with true",
        "--fix --check-with=",
        "--fix --diff --check-with true",
        "--fix --check-with true -",
    ],
)
def test_usage_errors(project, flags):
    assert "--check-with" in project.usage_error(*flags.split())
