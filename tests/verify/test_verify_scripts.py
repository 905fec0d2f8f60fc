"""A script is never run to get a class out of it."""

import ast
import textwrap

import pytest
from scratch import Project
from verifying import verify, write_all

from dtype_lint.runtime.scripts import definitions

NET = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(WIDTH, WIDTH)
        def forward(self, x, mask):
            return self.layer(x).masked_fill(~mask[..., None], -1e9).softmax(1)
"""
HEAD = """
    import argparse, shutil, torch
    from torch import nn
    import chores
"""
CHORES = """
    import pathlib, shutil, torch

    def tidy():
        shutil.rmtree("output")

    def width_after(chore):
        chore()
        return 8

    def keep():
        torch.save({}, "output/best.pt")
"""
SCRIPTS = {
    "plain": ("WIDTH = 8", "torch.save(Net().state_dict(), 'output/best.pt')"),
    "hidden": ("WIDTH = 8", "chores.tidy(); result = chores.keep()"),
    "parsed": (
        "parser = argparse.ArgumentParser(); parser.add_argument('--width', default=8)\n"
        "    WIDTH = parser.parse_args().width",
        "for step in range(9 ** 9): print(step)",
    ),
    "imports_one": ("from plain import WIDTH", ""),
    "needs_its_work": ("WIDTH = shutil.rmtree('output') or 8", ""),
    "needs_a_deletion": ("WIDTH = chores.width_after(chores.tidy)", ""),
    "needs_a_save": ("WIDTH = chores.width_after(chores.keep)", ""),
}


def with_scripts(project):
    scripts = {
        f"{name}.py": f"{HEAD}    {before}\n{NET}    {after}\n"
        for name, (before, after) in SCRIPTS.items()
    }
    write_all(project, scripts | {"chores.py": CHORES, "output/best.pt": "trained"})
    return project


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    project = with_scripts(Project(tmp_path_factory.mktemp("scripts")))
    found = verify(project, *(f"{name}.py:Net" for name in SCRIPTS), "plain.py")
    assert project.read("output/best.pt") == "trained"
    return dict(zip([*SCRIPTS, "as_a_probe"], found, strict=True))


@pytest.mark.parametrize("name", ["plain", "hidden", "parsed", "imports_one"])
def test_its_class_is_verified(results, name):
    assert results[name]["verdict"] == "raises", results[name]["reason"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("needs_its_work", "`WIDTH`, which needs_its_work.py:4 makes only by running the script"),
        ("needs_a_deletion", "chores.py:4 was not run, as it would delete output"),
        ("needs_a_save", "it would write output/best.pt"),
        ("as_a_probe", "it has no function run(dtype)"),
    ],
)
def test_or_it_says_why_not(results, name, words):
    assert results[name]["verdict"] == "not-run" and words in results[name]["reason"]


def test_fix_and_verify_runs_no_script(project):
    done = with_scripts(project).run("--fix", "--verify", "plain.py", "hidden.py")
    assert done.stderr.count("float16 raises -> pass") == 2, done.stderr
    assert project.read("output/best.pt") == "trained"


def test_a_named_probe_is_run_whole(project):
    probe = "import numpy\nopen('ran', 'w')\ndef run(dtype):\n    return numpy.ones(1, dtype)\n"
    project.write("probe.py", probe)
    assert verify(project, "probe.py")[0]["verdict"] == "pass"
    assert (project.folder / "ran").exists()


@pytest.mark.parametrize(
    "source",
    [
        """
        import os, keras  # kept
        os.environ["KERAS_BACKEND"] = "jax"  # kept
        keras.mixed_precision.set_global_policy("mixed_float16")  # kept
        os.makedirs("runs")
        keras.Sequential().fit(data)
        keras.utils.get_file("data")
        """,
        """
        text = open("input.txt").read()  # kept
        SIZE = len(set(text))  # kept
        log = open("log.txt", "w")
        data = encode(text)
        print(data)
        def wanted(): return SIZE  # kept
        def unused(batch=data): pass
        """,
        """
        def set_up(): global SIZE; SIZE = 3  # kept
        def loop(): loss.backward()  # kept
        def wanted(): return SIZE, BLOCKS  # kept
        set_up()  # kept
        history = loop()
        BLOCKS = {}  # kept
        for name in "ab": BLOCKS[name] = name  # kept
        while True: pass
        """,
    ],
)
def test_what_is_taken(source):
    source = textwrap.dedent(source)
    kept = definitions(ast.parse(source), ["wanted"], is_script=True).tree.body
    marked = [number for number, line in enumerate(source.split("\n"), 1) if "# kept" in line]
    assert [each.lineno for each in kept] == marked


def test_a_library_is_run_whole():
    assert definitions(ast.parse("import a\na.install_hooks()\nX = a.find()"), None) is None
