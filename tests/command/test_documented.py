"""The README and the settings page say what the command does."""

import re

from scratch import ROOT

from dtype_lint import cli
from dtype_lint.lint import settings


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_shows_the_real_diff(project):
    project.write("model.py", (ROOT / "demo" / "model.py").read_text())
    project.write("ruff.toml", "line-length = 100")  # As the repository's own.
    shown = blocks("README.md", "diff")[0]
    assert shown in project.run("--diff").stdout


def test_the_example_settings_load_and_every_key_is_listed(project):
    [example] = blocks("docs/configuration.md", "toml")
    project.write("pyproject.toml", example)
    assert project.findings() == []
    listed = re.findall(r"(?m)^\| `([a-z-]+)", (ROOT / "docs" / "configuration.md").read_text())
    assert set(settings._KEYS) <= set(listed)


def test_the_help_names_every_command(project):
    listed = re.findall(r"(?m)^  (\w+)  ", project.run("--help").stdout)
    assert set(cli._COMMANDS) <= set(listed)
