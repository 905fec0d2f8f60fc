"""A clone's links, settings and file names steer no write out of it, and start no command."""

import os
import re

import pytest
from scratch import CLEAN, HAZARD, Project


@pytest.fixture
def outside(tmp_path):
    other = Project(tmp_path / "outside")
    other.write("m.py")
    return other


def is_untouched(outside):
    return os.listdir(outside.folder) == ["m.py"] and outside.read("m.py") == HAZARD


def test_a_linked_cache_folder_is_not_used(project, outside):
    os.utime(project.write("m.py"), (0, 0))
    (project.folder / ".dtype_lint_cache").symlink_to(outside.folder)
    assert project.values("code") == ["MXP202"] and is_untouched(outside)


@pytest.mark.parametrize("is_repository", [False, True])
@pytest.mark.parametrize("flags", ["--fix", "--add-noqa", "--fix --check-with true", "--fix m.py"])
def test_a_linked_file_elsewhere_is_reported_and_not_changed(
    project, outside, flags, is_repository
):
    (project.folder / "m.py").symlink_to("../outside/m.py")
    if is_repository:
        project.commit()
    done = project.run(*flags.split())
    assert done.returncode == 1 and "the link m.py leads out of the project" in done.stderr
    assert is_untouched(outside)


def test_a_linked_folder_elsewhere_is_not_changed(project, outside):
    (project.folder / "src").symlink_to(outside.folder)
    project.commit()
    assert "the link src leads out" in project.run("--fix", "src/").stderr
    assert is_untouched(outside)


def test_a_project_that_is_reached_by_a_link_is_fixed(project, tmp_path):
    project.write("m.py")
    project.commit()
    (tmp_path / "link").symlink_to(project.folder)
    assert project.findings("--fix", "link", cwd="..") == []


def test_a_linked_file_of_secrets_is_not_quoted(project, outside):
    (project.folder / "m.py").symlink_to(outside.write("tokens", "user: made up secret\n"))
    done = project.run()
    assert "MXP901" in done.stdout and "secret" not in done.stdout


@pytest.mark.parametrize("name", ["../outside/new.json", "folder/new.json", "b.json", ".git/x"])
def test_a_setting_writes_no_baseline_elsewhere(project, outside, name):
    project.write("m.py")
    (project.folder / "folder").symlink_to(outside.folder)
    (project.folder / "b.json").symlink_to("../outside/new.json")
    project.configure(f'baseline = "{name}"')
    project.commit()
    assert "out of the project" in project.usage_error("--write-baseline")
    assert is_untouched(outside)


def test_a_baseline_may_lie_higher_in_the_repository_or_where_the_flag_says(project, outside):
    project.write("package/m.py")
    project.configure('baseline = "../b.json"', "package")
    project.commit()
    for flags in ([], ["--baseline", str(outside.folder / "b.json")]):
        assert project.run("--write-baseline", *flags, cwd="package").returncode == 0
        assert project.findings(*flags, cwd="package") == []


@pytest.mark.parametrize("name", ["-x.py", "--check-with=touch ran #.py", "--select=MXP1"])
def test_a_file_that_is_named_like_a_flag_is_a_file(project, name):
    project.write(name)
    assert project.values("path", "--force-exclude", name) == [name]
    assert project.findings("--force-exclude", "--fix", name) == []
    assert not (project.folder / "ran").exists()


@pytest.mark.parametrize("name", ["--unsafe-fixes", "--diff", "--"])
def test_a_file_with_the_very_name_of_a_flag_is_refused(project, name):
    project.write(name, CLEAN)
    project.write("m.py")
    assert "both a flag and a file" in project.usage_error("--fix", name, "m.py")


@pytest.mark.parametrize("output_format", ["full", "concise", "github"])
@pytest.mark.parametrize("name", ["::stop::m.py", " ::stop::m.py", "\x1b[31m\n::stop::m.py"])
def test_a_name_steers_no_runner_and_no_terminal(project, name, output_format):
    project.write(name)
    shown = project.run("--output-format", output_format).stdout
    assert "MXP202" in shown and not re.search(r"(?m)\x1b|^\s*::stop", shown)


def test_odd_settings_files_neither_hang_nor_crash_a_lint(project):
    project.write("m.py")
    os.mkfifo(project.folder / "tox.ini")
    assert project.values("code", timeout=60) == ["MXP202"]
    project.configure("exclude = " + "[" * 2000 + "]" * 2000)
    assert "pyproject.toml is not valid TOML" in project.usage_error()


def test_broken_settings_elsewhere_do_not_narrow_what_is_checked(project):
    serve = "import torch\ndef serve(model, x):\n    return model.{0}()(x.{0}())\n"
    project.write("setup.py", "")
    project.write("m.py")
    project.write("a.py", serve.format("bfloat16"))
    assert project.findings("m.py") == []
    project.write("z/serve.py", serve.format("half"))
    project.configure("mode = {{ mode }}", "template")
    assert project.values("code", "m.py") == ["MXP202"]
