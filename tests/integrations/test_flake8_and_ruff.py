"""The plugin agrees with the command, and our comments and fixes survive ruff."""

import shutil
import sys

import pytest
from scratch import BAD, CALLER, HAZARD, HELPER, ROOT, hazards

CASES = ROOT / "fixtures" / "cases" / "hazard"


def flake8(project, *arguments, **options):
    done = project.execute(sys.executable, "-m", "flake8", "--select=MXP", *arguments, **options)
    assert not done.stderr
    return sorted(line.removeprefix("./") for line in done.stdout.splitlines())


def command(project, *arguments):
    return sorted(project.run("--output-format", "concise", *arguments).stdout.splitlines())


def ruff(project, *arguments):
    return project.execute(sys.executable, "-m", "ruff", *arguments, "--no-cache")


@pytest.mark.parametrize("settings", ["", 'select = ["ALL"]\ntarget-dtype = "float16"'])
def test_flake8_reports_what_the_command_does(project, settings):
    shutil.copytree(CASES, project.folder / "cases")
    project.write(
        "wide.py", "\ufeff" + HAZARD.replace(BAD, f'"é日\f"; {BAD}').replace("\n", "\r\n")
    )
    project.write("helper.py", HELPER)
    project.write("net.py", CALLER)
    project.configure(settings)
    expected = command(project)
    assert len(expected) > 30
    assert flake8(project, "--jobs=2") == expected


def test_both_apply_the_same_comments_settings_and_baseline(project):
    comments = ["noqa", "noqa: MXP2", "noqa: E501", "noqa:E1,MXP202", "dtype-lint: ignore[MXP202]"]
    for index, comment in enumerate(comments):
        project.write(f"m{index}.py", HAZARD.replace(BAD, f"{BAD}  # {comment}"))
    project.write("whole.py", "# flake8: noqa\n" + HAZARD)
    project.write("joined.py", HAZARD.replace(BAD, f"{BAD} + \\\n  x  # noqa: MXP202"))
    for name in ("vendor/a.py", "old.py", "known.py"):
        project.write(name)
    project.configure(
        'exclude = ["vendor"]\nbaseline = "b.json"\nper-file-ignores."old.py" = "ALL"'
    )
    project.run("--write-baseline", "known.py")
    [only] = command(project)
    assert only.startswith("m2.py:5:26: MXP202") and flake8(project) == [only]
    assert len(flake8(project, "--disable-noqa")) == 6


def test_flake8_can_read_standard_input(project):
    [line] = flake8(project, "--stdin-display-name=model.py", "-", input=HAZARD)
    assert line.startswith("model.py:5:26: MXP202")


def test_a_failure_never_escapes_into_flake8(project):
    project.write("bad/model.py")
    project.configure("selct = []", "bad")
    project.write("good.py")
    bad, good = flake8(project)
    assert "MXP901 unknown key 'selct'" in bad and "MXP202" in good


def test_suppressions_survive_ruff_as_the_docs_advise(project):
    ours = HAZARD.replace(BAD, f"{BAD}  # dtype-lint: ignore[MXP202]")
    project.write("ours.py", ours)
    project.write("noqa.py", HAZARD.replace(BAD, f"{BAD}  # noqa: MXP202, E501"))
    project.write("pyproject.toml", '[tool.ruff.lint]\nselect = ["E", "RUF"]\nexternal = ["MXP"]\n')
    ruff(project, "check", "--fix")
    assert "E501" not in project.read("noqa.py") and project.findings() == []
    project.write("pyproject.toml", '[tool.ruff.lint]\nselect = ["E", "RUF"]\n')
    ruff(project, "check", "--fix")
    assert project.values("path") == ["noqa.py"] and project.read("ours.py") == ours


def test_our_comment_survives_being_wrapped(project):
    source = hazards("name").replace("-1e9)", "-1e9)  # dtype-lint: ignore[MXP202]")
    project.write("model.py", source)
    ruff(project, "format", "--line-length=40")
    assert project.read("model.py") != source and project.findings() == []


def test_fixed_code_survives_ruff_format(project):
    shutil.copytree(CASES, project.folder / "cases")
    found = len(project.findings())
    remaining = [
        (each["path"], each["code"]) for each in project.findings("--fix", "--unsafe-fixes")
    ]
    assert len(remaining) < found
    assert ruff(project, "format", "--line-length=60").returncode == 0
    assert [(each["path"], each["code"]) for each in project.findings()] == remaining
