"""`[tool.dtype-lint]`, rule selection, and which files are found."""

import pytest
from scratch import HAZARD

from dtype_lint.lint.selection import Selection, parse_selectors, resolve
from dtype_lint.model.catalogue import RULES

LATE_SCALE = """\
import torch


def attend(q, k, v):
    scores = torch.matmul(q, k.transpose(-1, -2)) / q.size(-1) ** 0.5
    return torch.softmax(scores, dim=-1) @ v
"""


def test_selectors_are_forgiving():
    words = ["mxp101, MXP2", " Late_Scale ,all,"]
    assert parse_selectors(words, "") == ("MXP101", "MXP2", "MXP305", "MXP")


def test_the_more_specific_and_the_later_choice_win():
    assert resolve([Selection(("MXP101",), (), ("MXP1",))])[0] == {"MXP101", "MXP901"}
    assert resolve([Selection(("MXP",), (), ("MXP101",))])[0] == set(RULES) - {"MXP101"}
    assert (
        "MXP101" in resolve([Selection(ignore=("MXP101",)), Selection(extend_select=("MXP1",))])[0]
    )


def test_notes_show_only_when_selected(project):
    project.write("model.py", LATE_SCALE)
    assert project.findings() == []
    assert project.values("code", "--extend-select", "late-scale") == ["MXP305"]


def test_each_file_takes_the_nearest_settings(project):
    for name in ("a.py", "own/b.py", "other/c.py"):
        project.write(name)
    project.write("pyproject.toml", '\ufeff[tool.dtype-lint]\r\nignore = "mxp101, mxp202"\r\n')
    project.configure("", "own")
    project.write("other/pyproject.toml", "this is [not our business")
    assert project.values("path") == ["own/b.py"]
    assert project.values("path", "..", cwd="other") == ["../own/b.py"]
    assert len(project.findings("--isolated")) == len(project.findings("--select", "MXP202")) == 3


def test_a_bfloat16_project_hears_nothing_of_float16_range(project):
    project.write("model.py")
    project.configure('target-dtype = "bfloat16"')
    assert project.findings() == []
    assert project.values("code", "--target-dtype", "float16,bfloat16") == ["MXP202"]


def test_per_file_ignores(project):
    for name in ("src/a.py", "src/old_b.py", "tests/deep/c.py"):
        project.write(name)
    project.configure('per-file-ignores = {"tests" = ["ALL"], "old_*.py" = ["MXP2"]}')
    assert project.values("path") == ["src/a.py"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("extend_select = []", "did you mean 'extend-select'?"),
        ('ignore = ["MPX101"]', "did you mean 'MXP101'?"),
        ("select = 3", "tool.dtype-lint.select of"),
        ('respect-gitignore = "no"', "must be true or false"),
        ('per-file-ignores = ["a"]', "must be a table"),
        ("verify.target = []", "did you mean 'targets'?"),
        ('exclude = ["!"]', "bad pattern"),
        ("select = [", "is not valid TOML"),
        ("[tool.dtype_lint]", "write [tool.dtype-lint]"),
    ],
)
def test_a_bad_setting_names_itself(project, settings, expected):
    project.configure(settings)
    message = project.usage_error()
    assert expected in message and "pyproject.toml" in message


def test_excludes_yield_to_a_named_path_unless_forced(project):
    for name in ("a.py", "vendor/b.py", "gen/c_pb2.py"):
        project.write(name)
    project.configure('exclude = ["./vendor/"]')
    assert project.values("path", "--exclude", "*_pb2.py, x") == ["a.py"]
    for named in ("vendor/b.py", "vendor"):
        assert project.values("path", named) == ["vendor/b.py"]
        assert project.findings("--force-exclude", named) == []


def test_ignored_files_and_environments_are_skipped(project):
    project.commit()
    for name in ("src/a.py", "src/out/b.py", "src/tmp_c.py", "src/tmp_keep.py", "env/lib/d.py"):
        project.write(name)
    project.write("env/pyvenv.cfg", "")
    project.write(".gitignore", "out/\r\ntmp_*\r\n!\r\n")
    project.write("src/.gitignore", "!tmp_keep.py\n")
    assert (
        project.values("path") == project.values("path", "src") == ["src/a.py", "src/tmp_keep.py"]
    )
    assert project.values("path", "src/out", "env") == ["env/lib/d.py", "src/out/b.py"]
    project.configure("respect-gitignore = false")
    assert len(project.findings()) == 4


def test_a_named_script_needs_no_suffix(project):
    project.write("train", "#!/usr/bin/env python\n" + HAZARD)
    assert project.findings() == []
    assert project.values("path", "train", "./train") == ["train"]
