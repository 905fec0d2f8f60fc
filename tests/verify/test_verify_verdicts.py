"""The verdicts, the exit codes, and targets that misbehave. NumPy probes keep these quick."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from scratch import Project
from verifying import blamed_line, by_target, verify, write_all

PROBES = """
    import ctypes, os, subprocess, sys, time
    import numpy as np

    def half(dtype):
        return dtype != "float32"

    def one(dtype):
        import ml_dtypes  # For bfloat16.
        return np.ones(1, dtype)

    def ignores_the_dtype(dtype):
        return np.ones(2)

    def zeros(dtype):
        return np.zeros(4, dtype), np.zeros((0, 4), dtype)

    def close(dtype):
        return {"a": [np.full(3, 0.1, dtype)], "count": 3}

    def far(dtype):
        return np.ones(4) * (1.2 if half(dtype) else 1)

    def small_part_far(dtype):
        return np.full(1000, 100.0), np.ones(2) * (2 if half(dtype) else 1)

    def other_shape(dtype):
        return np.ones(3 if half(dtype) else 4)

    def overflows(dtype):
        x = np.full(2, 300, dtype)
        return x * x

    def nan_in_both(dtype):
        return np.array([1, np.nan])

    def same_infinity(dtype):
        return np.array([1, -np.inf], dtype)

    def other_infinity(dtype):
        return np.array([1, np.inf if half(dtype) else -np.inf])

    def raises(dtype):
        if half(dtype):
            raise TypeError("no half here")
        return 1.0

    def always_raises(dtype):
        raise KeyError("broken")

    def returns_nothing(dtype):
        return None

    def no_argument():
        return 1.0

    def exits(dtype):
        return sys.exit(0) if half(dtype) else 1.0

    def exits_hard(dtype):
        return os._exit(0) if half(dtype) else 1.0

    def segfaults(dtype):
        return ctypes.string_at(0) if dtype == "float16" else one(dtype)

    def prints(dtype):
        print("{not json")
        os.write(1, b"nor this")
        return one(dtype) + len(sys.stdin.read())

    def patches(dtype):
        np.hanning = None
        os.environ["LEFT_BEHIND"] = "1"
        return np.full(1, 1, dtype)

    def after_patches(dtype):
        assert "LEFT_BEHIND" not in os.environ and np.hanning
        return np.ones(2, dtype)

    def unseeded(dtype):
        return np.random.default_rng().normal(size=50)

    def hangs(dtype):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        with open("pids", "a") as file:
            print(os.getpid(), child.pid, file=file)
        while half(dtype):
            time.sleep(0.01)
        return 1.0
"""
VERDICTS = {
    "close": "pass",
    "ignores_the_dtype": "not-run",
    "zeros": "not-run",
    "far": "inaccurate",
    "small_part_far": "inaccurate",
    "other_shape": "inaccurate",
    "overflows": "non-finite",
    "nan_in_both": "non-finite",
    "same_infinity": "pass",
    "other_infinity": "non-finite",
    "raises": "raises",
    "always_raises": "not-run",
    "returns_nothing": "not-run",
    "no_argument": "not-run",
    "missing": "not-run",
    "exits": "raises",
    "exits_hard": "raises",
    "segfaults": "raises",
    "prints": "pass",
    "patches": "pass",
    "after_patches": "pass",
    "unseeded": "inaccurate",
}


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("probes"))
    write_all(project, {"probes.py": PROBES})
    return project


@pytest.fixture(scope="module")
def results(probes):
    return by_target(verify(probes, *(f"probes.py:{name}" for name in VERDICTS)))


@pytest.mark.parametrize("name", VERDICTS)
def test_verdict(results, name):
    assert results[name]["verdict"] == VERDICTS[name], results[name]["reason"]


def test_reasons_name_the_cause(probes, results):
    assert results["far"]["error"] == pytest.approx(0.2)
    assert "TypeError: no half here" in results["raises"]["reason"]
    assert "float32" in results["always_raises"]["reason"]
    assert "sys.exit" in results["exits"]["reason"]
    assert "SIGSEGV" in results["segfaults"]["reason"]
    assert "seed" in results["unseeded"]["warnings"][0]
    assert blamed_line(probes, results["overflows"]) == "return x * x"
    assert "string_at" in blamed_line(probes, results["segfaults"])


def test_a_crash_in_one_dtype_leaves_the_next(probes):
    found = verify(probes, "probes.py:segfaults", "--dtype=float16,bfloat16")
    assert [each["verdict"] for each in found] == ["raises", "pass"]


@pytest.mark.parametrize(
    ("names", "code"),
    [
        ("close", 0),
        ("close far", 1),
        ("always_raises", 2),
        ("close always_raises", 2),
        ("far always_raises", 1),
    ],
)
def test_exit_code(probes, names, code):
    done = probes.run("verify", *(f"probes.py:{name}" for name in names.split()))
    assert done.returncode == code


def test_tolerance(probes):
    assert verify(probes, "probes.py:far", "--tolerance=0.25")[0]["verdict"] == "pass"


def survivors(project: Project) -> list[str]:
    def is_alive(pid: str) -> bool:
        status = Path(f"/proc/{pid}/stat")
        return status.exists() and ") Z" not in status.read_text()

    pids = project.read("pids").split()
    for _ in range(200):  # A signal takes a moment to arrive.
        if not (alive := [*filter(is_alive, pids)]):
            break
        time.sleep(0.05)
    return alive


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_hang_is_a_result_and_leaves_no_process(project):
    write_all(project, {"probes.py": PROBES})
    hung, later = verify(project, "probes.py:hangs", "probes.py:close", "--timeout=8")
    assert (hung["verdict"], later["verdict"]) == ("not-run", "pass")
    assert "--timeout" in hung["reason"]
    assert blamed_line(project, hung) in (
        "time.sleep(0.01)",
        "while half(dtype):",
        'return dtype != "float32"',
    )
    assert not survivors(project)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_command_ends_its_workers(project, ending):
    write_all(project, {"probes.py": PROBES})
    command = [sys.executable, "-m", "dtype_lint", "verify", "probes.py:hangs"]
    environment = os.environ | {"TMPDIR": str(project.folder)}
    with subprocess.Popen(command, cwd=project.folder, env=environment) as running:
        pids = project.folder / "pids"
        while running.poll() is None and (not pids.exists() or pids.read_text().count("\n") < 2):
            time.sleep(0.05)
        running.send_signal(ending)
    assert not survivors(project)


def test_targets_that_cannot_be_imported(project):
    files = {
        "absent.py": "import no_such_package",
        "syntax.py": "def run(:",
        "quits.py": "raise SystemExit(3)",
        "no_torch.py": "import sys\nsys.modules['torch'] = None\nimport torch",
    }
    write_all(project, files)
    done = project.run("verify", "--output-format=json", *files)
    found = by_target(json.loads(done.stdout)["results"])
    assert done.returncode == 2
    assert {each["verdict"] for each in found.values()} == {"not-run"}
    assert "no_such_package" in found["absent.py"]["reason"]
    assert "SyntaxError" in found["syntax.py"]["reason"]
    assert "pip install torch" in found["no_torch.py"]["reason"]


def test_a_package_and_its_relative_imports(project):
    files = {"src/pkg/__init__.py": "", "src/pkg/data.py": "import numpy\nVALUE = numpy.ones(1)"}
    write_all(
        project,
        files | {"src/pkg/probe.py": "from .data import VALUE\nrun = lambda d: VALUE.astype(d)"},
    )
    found = verify(project, "src/pkg/probe.py", "pkg.probe:run", env={"PYTHONPATH": "src"})
    assert [each["verdict"] for each in found] == ["pass", "pass"]
    assert not list(project.folder.rglob("__pycache__"))


def test_configured_targets_are_the_default(project):
    write_all(project, {"probes.py": PROBES})
    project.configure('verify.targets = ["probes.py:far"]')
    assert [each["verdict"] for each in verify(project)] == ["inaccurate"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nowhere.py", "no such file"),
        ("nonsense", "not a target"),
        ("", "no TARGET"),
        ("probes.py --dtype=float8", "unknown dtype"),
        ("probes.py --mode=amp", "unknown mode"),
        ("probes.py --tolerance=nan", "tolerance"),
        ("probes.py --timeout=0", "timeout"),
        ("probes.py --weights=none.pt", "no such file"),
        ("probes.py --report=probes.py", ".html"),
        ("probes.py:close --device=cuda", "--device cuda"),
    ],
)
def test_usage_errors(probes, arguments, words):
    done = probes.run("verify", *arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
