"""`--fix --verify`: a line for each model, and fixes undone where they did harm."""

import textwrap

import pytest
from verifying import write_all

from dtype_lint.lint.verify_targets import ConfiguredTarget
from dtype_lint.verifier.fixcheck import FixedSource, check_fixes

POOL = """
    import torch
    from torch import nn

    class Pool(nn.Module):
        def forward(self, x, mask):
            return x.masked_fill(~mask[..., None], -1e9).softmax(1)
"""
SCRIPT = """
    import torch

    def fill(x, mask):
        return torch.relu(x.masked_fill(mask, -1e9))

    open("script-ran", "w")
"""
PROBE = """\
import numpy, a, b

def run(dtype):
    return a.value(dtype), b.value(dtype), numpy.ones(1, dtype)
"""


def test_models_are_found_and_run_before_and_after(project):
    write_all(project, {"src/pool.py": POOL, "src/script.py": SCRIPT})
    done = project.run("--fix", "--verify", "src")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no model that ran uses the fixes in src/script.py" in done.stderr
    (line,) = [each for each in done.stderr.splitlines() if each.startswith("verify ")]
    assert "src/pool.py:Pool: float16 raises -> pass, bfloat16 pass -> pass" in line
    assert "float32 identical" in line
    assert project.read("src/pool.py") != textwrap.dedent(POOL).lstrip()
    assert not (project.folder / "script-ran").exists()


def value(expression: str) -> bytes:
    return f"def value(dtype):\n    return {expression}\n".encode()


@pytest.mark.parametrize(
    ("after", "unsafe", "why"),
    [
        ("1.5", True, "another float32 result"),
        ("1.000001", False, "another float32 result"),
        ("1.000001", True, None),
        ("1.0 if dtype == 'float32' else 1 / 0", False, "no longer passed in float16"),
        ("1 / 0", False, "no longer ran in float32"),
    ],
)
def test_only_the_file_that_did_harm_is_undone(project, monkeypatch, capsys, after, unsafe, why):
    monkeypatch.chdir(project.folder)
    project.write("probe.py", PROBE)
    a, b = str(project.write("a.py", value(after))), str(project.write("b.py", value("2.0 + 0")))
    changes = [
        FixedSource(a, value("1.0"), value(after), unsafe),
        FixedSource(b, value("2.0"), value("2.0 + 0"), False),
    ]

    originals = {each.path: each.before for each in changes}
    outcome = check_fixes(
        changes, lambda path: project.write(path, originals[path]), [ConfiguredTarget("probe.py")]
    )

    assert outcome == ([a] if why else [], False)
    assert project.read("a.py").encode() == value("1.0" if why else after)
    assert project.read("b.py").encode() == value("2.0 + 0")
    assert (why or "changed by rounding") in capsys.readouterr().err


def test_a_target_that_is_not_repeatable_undoes_nothing(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    before = b"import os, numpy\ndef run(dtype): return os.getpid() / 2, numpy.ones(1, dtype)\n"
    path = str(project.write("probe.py", before + b"# fixed\n"))
    changes = [FixedSource(path, before, before + b"# fixed\n", False)]
    assert check_fixes(changes, pytest.fail) == ([], False)
    assert "differs from run to run" in capsys.readouterr().err


def test_verifying_nothing_is_no_success(project):
    write_all(project, {"script.py": SCRIPT})
    done = project.run("--fix", "--verify")
    assert done.returncode == 1 and "nothing was verified" in done.stderr
    assert project.run("--fix", "--verify").returncode == 0  # There is nothing left to prove.


def test_a_model_that_cannot_run_verifies_nothing(project):
    unloadable = POOL.replace(
        "def forward", "def __init__(self):\n            open('missing')\n\n        def forward"
    )
    write_all(project, {"pool.py": unloadable})
    done = project.run("--fix", "--verify")
    assert done.returncode == 1 and "nothing was verified" in done.stderr
