"""What a project shows of how it runs, how that is told, and how settings and flags overrule it."""

import json
import os
import time

import pytest
from scratch import HAZARD, notebook

CLASH = """\
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.head(x.float())
"""
HEAD = "import torch\nfrom net import Net\n"
TRAINING = HEAD + 'with torch.autocast("cuda", dtype=torch.bfloat16):\n    Net()(1)\n'
SERVING = HEAD + "Net().bfloat16()\n"


@pytest.fixture
def app(project):
    project.configure("")
    project.write("net.py", CLASH)
    return project


def setups(project):
    return json.loads(project.run("setups", "--output-format", "json").stdout)


def test_the_summary_and_the_finding_name_the_setup_and_flags_overrule_it(app):
    app.write("train.py", TRAINING)
    app.write("mask.py", HAZARD)
    done = app.run(".")
    assert done.returncode == 0
    assert "Checked as mixed bfloat16 at train.py:3" in done.stderr
    [message] = app.values("message", "--mode", "cast", ".")
    assert message.endswith("one dtype [cast, bfloat16]")
    assert app.values("code", "--target-dtype", "both", "mask.py") == ["MXP202"]
    app.configure('mode = "both"')
    assert app.values("code", ".") == ["MXP101"]
    assert app.values("code", "--mode", "auto", ".") == []
    assert "use auto, cast, autocast or both" in app.usage_error("--mode", "mixed", ".")
    app.write("serve.py", SERVING)
    [message] = app.values("message", "--mode", "auto", "net.py")
    assert message.endswith("(cast to bfloat16 at serve.py:3) [cast, bfloat16]")


def test_the_command_lists_each_setup_and_what_it_reaches(app):
    assert app.run("setups").stdout.startswith("No set-up decides")
    app.write("train.py", TRAINING)
    app.write("tests/test_net.py", HEAD + "model = Net().half()\nmodel.head.float()\n")
    assert app.run("setups").stdout == (
        "tests/test_net.py:3: cast to float16\n"
        "  It reaches Net.\n"
        "  Of its parts, `head` is float32.\n"
        "  It is in a test, an example or a tool, so it adds checks and hides none.\n"
        "train.py:3: mixed bfloat16\n"
        "  It reaches Net.\n"
    )
    found = setups(app)[1]
    assert found["classes"] == [{"path": "net.py", "name": "Net"}]
    assert (found["weights"], found["autocast"], found["strength"]) == ("float32", True, "decides")


def test_a_notebook_sets_a_model_up(app):
    app.write("run.ipynb", notebook(HEAD, "%time 1\nmodel = Net().half()"))
    assert [each["description"] for each in setups(app)] == ["cast to float16"]


def test_a_file_checked_alone_is_never_stale(app):
    def codes():
        time.sleep(0.03)  # The cache keeps nothing that has just been written.
        return app.values("code", "net.py")

    assert codes() == ["MXP101"]
    app.write("scripts/train.py", TRAINING)
    assert codes() == []
    app.write("serve.py", HEAD + "from util import shrink\nshrink(Net())\n")
    assert codes() == []
    helper = app.write("util.py", "import torch\ndef shrink(m):\n    m.to(torch.float16)\n")
    assert codes() == ["MXP101"]
    times = helper.stat()
    helper.write_text(helper.read_text().replace("float16", "float32"))
    os.utime(helper, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert codes() == []
    config = app.write("zero.json", '{"bf16": {"enabled": true}}')
    assert codes() == ["MXP101"]
    config.unlink()
    assert codes() == []


def test_a_moved_setup_is_named_at_its_new_line(app):
    for lines in (0, 2):
        app.write("serve.py", "\n" * lines + SERVING)
        time.sleep(0.03)
        assert f"serve.py:{3 + lines})" in app.values("message", "net.py")[0]


def test_only_what_changed_is_read_again(app):
    app.write("train.py", TRAINING)
    time.sleep(0.03)
    app.run()
    app.write("other.py", "x = 1\n")
    refuse = "import dtype_lint.setups.python_files as p\np.PythonFiles.__init__ = None"
    assert app.run_after(refuse).returncode == 0
    assert app.run_after(refuse, "--no-cache").returncode == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "precision: 16-true\n  b: [1"),
        ("a.yaml", "fp16: " + "[" * 50_000),
        ("a.json", '{"fp16": {"enabled": true},'),
        ("a.toml", "fp16 = = true"),
        ("a.sh", "echo 'it is\npython train.py --fp16"),
    ],
    ids=lambda each: each[:10],
)
def test_a_settings_file_that_cannot_be_read_is_named_and_costs_only_itself(app, name, text):
    app.write("train.py", TRAINING)
    app.write(name, text)
    done = app.run()
    assert done.returncode == 0 and f"warning: {name}: its precision settings" in done.stderr


def test_yaml_runs_nothing_and_aliases_cost_nothing(app):
    laughs = "".join(f"l{n + 1}: &l{n + 1} [*l{n}, *l{n}, *l{n}]\n" for n in range(40))
    call = "x: !!python/object/apply:os.mkdir [made]\n"
    app.write("a.yaml", f"l0: &l0 [a]\n{laughs}{call}trainer:\n  precision: 16-mixed\n")
    assert [(each["line"], each["description"]) for each in setups(app)] == [
        (44, "mixed float16 by Lightning")
    ]
    assert not (app.folder / "made").exists()


def test_a_settings_file_as_people_save_it(app):
    app.write("a.yaml", "\ufeff# caf\xe9\r\ntrainer:\r\n  precision: 'bf16-true'\r\n")
    assert [(each["line"], each["default_dtype"]) for each in setups(app)] == [(3, "half")]


def test_flake8_agrees_with_the_command(app):
    for name, text, count in (("train.py", TRAINING, 0), ("serve.py", SERVING, 1)):
        app.write(name, text)
        lines = app.execute("flake8", "--select", "MXP", "net.py").stdout.splitlines()
        assert [each.partition("MXP101 ")[2] for each in lines] == app.values("message", "net.py")
        assert len(lines) == count


def test_a_comment_that_only_a_setup_needs_is_not_unused(app):
    app.write("net.py", CLASH.replace("x.float())", "x)  # noqa: MXP102"))
    assert app.values("code", "--unused-noqa") == ["MXP902"]
    app.write("serve.py", HEAD + "model = Net().half()\nmodel.head.float()\n")
    assert app.values("code", "--unused-noqa") == []


HELPER = "import torch\n\n\ndef ramp(n, like):\n    return torch.linspace(0, 1, n{})[:, None]\n"
CALLER = "from tables import ramp\n" + CLASH.replace("x.float()", "x + ramp(4, x)")


def test_a_helper_that_is_named_alone_shows_its_callers_clash_and_is_never_stale(app):
    def found():
        report = json.loads(app.run("--output-format", "json", "tables.py").stdout)
        return [(each["code"], each["line"], each["related"][0]["path"]) for each in report]

    app.write("tables.py", HELPER.format(""))
    assert found() == []
    app.write("net.py", CALLER)
    assert found() == [("MXP102", 5, "net.py")]
    app.write("net.py", CALLER.replace("4, x))", "4, x))  # noqa: MXP102"))
    assert found() == []
    app.write("net.py", CALLER)
    app.write("tables.py", HELPER.format(", dtype=like.dtype"))
    assert found() == []


def test_a_file_that_is_clean_in_any_setup_needs_no_other_file(project):
    project.write("pyproject.toml", "")
    project.write("broken.yaml", "precision: [bf16-mixed\n")
    project.write("plain.py", "import torch\n\n\ndef f(x):\n    return torch.relu(x)\n")
    project.write("model.py")
    assert "broken.yaml" not in project.run("--no-cache", "plain.py").stderr
    assert "broken.yaml" in project.run("--no-cache", "model.py").stderr
