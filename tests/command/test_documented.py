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


def test_every_link_leads_to_a_page_and_a_heading():
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / path if path else page
            assert linked.exists(), (page, path)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", e).replace(" ", "-") for e in titles], page


def test_the_example_settings_load_and_every_key_is_listed(project):
    [example] = blocks("docs/configuration.md", "toml")
    project.write("pyproject.toml", example)
    assert project.findings() == []
    listed = re.findall(r"(?m)^\| `([a-z-]+)", (ROOT / "docs" / "configuration.md").read_text())
    assert set(settings._KEYS) <= set(listed)


def test_the_help_names_every_command(project):
    listed = re.findall(r"(?m)^  (\w+)  ", project.run("--help").stdout)
    assert set(cli._COMMANDS) <= set(listed)
