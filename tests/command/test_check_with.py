"""`--fix --check-with`: the user's own command decides which fixes stay."""

import json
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


def test_a_file_edited_meanwhile_is_kept(tree):
    edit = "len(fixed) == 8 and not print('# mine', file=open('m7.py', 'a'), flush=True)"
    done = tree.run(*arguments(edit))
    assert (done.returncode, fixed(tree)) == (2, ["m7.py"])
    assert tree.read("m7.py").endswith("# mine\n") and "could not restore m7.py" in done.stderr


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

    def test_proved_files_stay_fixed(self, tree):
        fails_if = "len(fixed) == 8 or (len(fixed) == 6 and stall())"
        interrupted(tree, arguments(fails_if), signal.SIGINT)
        assert fixed(tree) == NAMES[:4]

    def test_during_verify(self, project):
        stall = "open('stalled', 'w').close(); __import__('time').sleep(600)"
        text = f"{stall}\n{HAZARD}\n\ndef run(dtype):\n    return 1.0\n"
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
