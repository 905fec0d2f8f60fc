"""The real steps of action.yml, run as the runner would on a shallow pull request checkout."""

import json
import re
import shutil
import sys
from collections import Counter
from typing import NamedTuple

import pytest
import yaml
from markdown_it import MarkdownIt
from scratch import CLEAN, HAZARD, ROOT, Project, hazards

from dtype_lint.action.summary import render_summary
from dtype_lint.lint.engine import NewContent
from dtype_lint.model.diagnostics import Diagnostic

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
INSTALL, SUGGEST, CHECK = ACTION["runs"]["steps"]
ODD_NAME = "z new, <b>`x`|*y*.py"
PROBE = """\
import numpy as np


def run(dtype):
    return np.array([300], dtype=dtype) ** 2
"""


class Step(NamedTuple):
    status: int
    annotations: list[str]
    log: str
    summary: str
    outputs: str


class Runner:
    """Holds the runner's folders, and executes steps with its variables and its shell."""

    def __init__(self, folder, action_path):
        self.temp = Project(folder)
        self.action_path = action_path

    def run(self, step, workspace, event=None, **inputs):
        values = {f"inputs.{name}": spec["default"] for name, spec in ACTION["inputs"].items()}
        values |= {"inputs.python": sys.executable, "github.action_path": str(self.action_path)}
        values |= {f"inputs.{name.replace('_', '-')}": value for name, value in inputs.items()}
        env = {
            k: re.sub(r"\$\{\{ (\S+) }}", lambda m: values[m[1]], v) for k, v in step["env"].items()
        }
        env |= {
            "RUNNER_TEMP": str(self.temp.folder),
            "GITHUB_WORKSPACE": str(workspace.folder),
            "GITHUB_EVENT_PATH": str(self.temp.write("event.json", json.dumps(event or {}))),
            "GITHUB_STEP_SUMMARY": str(self.temp.write("summary", "")),
            "GITHUB_OUTPUT": str(self.temp.write("output", "")),
        }
        assert step["shell"] == "bash" and "${{" not in step["run"]
        shell = ["bash", "--noprofile", "--norc", "-e", "-o", "pipefail"]
        done = workspace.execute(*shell, self.temp.write("step.sh", step["run"]), env=env)
        annotations = [line for line in done.stdout.splitlines() if line.startswith("::")]
        files = self.temp.read("summary"), self.temp.read("output")
        return Step(done.returncode, annotations, done.stdout + done.stderr, *files)


@pytest.fixture(scope="module")
def runner(published, tmp_path_factory):
    runner = Runner(tmp_path_factory.mktemp("runner"), published.folder)
    installed = runner.run(INSTALL, Project(tmp_path_factory.mktemp("empty")))
    assert installed.status == 0, installed.log
    return runner


@pytest.fixture
def pull_request(project, tmp_path):
    """Twelve old findings, one that the base gained later, and one that the request adds."""
    origin = Project(tmp_path / "origin")
    origin.write("a_old.py", hazards(*"abcdefghijkl"))
    origin.write("json.py", "raise SystemExit('the checkout was imported')\n")
    base = origin.commit()
    origin.git("switch", "--create", "feature")
    origin.write(ODD_NAME, HAZARD + "# ```\n")
    head = origin.commit()
    origin.git("switch", "main")
    origin.write("b_later.py")
    origin.commit()
    origin.git("switch", "--detach")
    origin.git("merge", "--no-ff", "--message=merge", "feature")
    origin.git("update-ref", "refs/pull/1/merge", "HEAD")
    project.git("init")
    project.git("remote", "add", "origin", origin.folder.as_uri())
    project.git("fetch", "--depth=1", "origin", "refs/pull/1/merge")
    project.git("checkout", "FETCH_HEAD")
    return {"pull_request": {"base": {"sha": base}, "head": {"sha": head}}}


def test_changed_lines_are_annotated_first_and_the_summary_has_all(runner, project, pull_request):
    step = runner.run(CHECK, project, pull_request)
    assert (step.status, len(step.annotations), step.outputs) == (1, 14, "findings=14\n")
    assert " file=z new%2C <b>`x`|*y*.py,line=5,endLine=5,col=26" in step.annotations[0]
    page = MarkdownIt().render(step.summary)
    assert "14 findings, 1 on changed lines" in page and page.count("<tr><td>") == 14
    assert "z new, &lt;b&gt;`x`|*y*.py:5:26" in page and "<em>" not in page
    assert page.count('<code class="language-diff">') == page.count("</details>") == 3
    assert project.git("status", "--porcelain") == ""


def test_inputs_narrow_the_report(runner, project, pull_request):
    changed = runner.run(CHECK, project, pull_request, changed_only="true", fail="false")
    assert (changed.status, len(changed.annotations)) == (0, 1)
    assert len(runner.run(CHECK, project, paths=f"b_later.py json.py\n{ODD_NAME}").annotations) == 2
    quiet = runner.run(CHECK, project, select="mxp1, MXP2", ignore="MXP202")
    assert (quiet.status, quiet.annotations) == (0, []) and "No findings" in quiet.summary


def test_a_base_that_cannot_be_fetched_hides_nothing(runner, project, pull_request):
    project.git("remote", "remove", "origin")
    step = runner.run(CHECK, project, pull_request, changed_only="true")
    assert (step.status, len(step.annotations)) == (1, 14)
    assert "cannot tell which lines changed" in step.log


@pytest.mark.parametrize(("link", "name"), [("lint.sarif", "mine.txt"), ("out", "")])
def test_sarif_is_not_written_through_a_link(runner, project, tmp_path, link, name):
    (mine := tmp_path / "mine.txt").write_text("mine")
    (project.folder / link).symlink_to(tmp_path / name)
    step = runner.run(CHECK, project, sarif_file=link if name else f"{link}/mine.txt")
    assert "a link in the checkout" in step.log and mine.read_text() == "mine"


def test_sarif_paths_start_at_the_workspace(runner, project, validate_sarif):
    project.write("sub/model.py")
    runner.run(CHECK, project, working_directory="sub", sarif_file="out/lint.sarif")
    document = json.loads(project.read("sub/out/lint.sarif"))
    validate_sarif(document)
    place = document["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "sub/model.py"


@pytest.mark.parametrize(
    "inputs", [{"paths": "$(touch ran)"}, {"fail": "maybe"}, {"select": "X1"}, {"mode": "x"}]
)
def test_a_bad_input_fails_even_a_step_that_only_reports(runner, project, inputs):
    step = runner.run(CHECK, project, **{"fail": "false"} | inputs)
    assert step.status == 2 and step.annotations[0].startswith("::error title=dtype-lint::")
    assert not list(runner.temp.folder.rglob("ran")) + list(project.folder.iterdir())


def test_a_failed_verification_fails_the_step(runner, project):
    project.write("clean.py", CLEAN)
    project.write("probe.py", PROBE)
    step = runner.run(CHECK, project, paths="clean.py", verify="probe.py --device cpu")
    assert step.status == 1 and step.annotations[0].startswith("::error "), step.log
    assert "Verification failed" in step.summary and "probe.py" in step.summary


def test_the_summary_stays_within_githubs_limit():
    found = [
        Diagnostic(f"/{n}.py", None, 1, 1, 1, 2, "MXP202", "error", "é" * 300, 1)
        for n in range(4000)
    ]
    rewrite = NewContent(b"a\n" * 200, b"b\n" * 200, Counter(MXP202=1), [], None)
    summary = render_summary(found, (), {each.path: rewrite for each in found[:400]})
    assert 900_000 < len(summary.encode()) <= 1024 * 1024
    assert "more findings did not fit" in summary and "more diffs did not fit" in summary


def test_the_manifest_matches_githubs_schema(validator):
    member = "check_jsonschema/builtin_schemas/vendor/github-actions.json"
    validator("check-jsonschema", member)(ACTION)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_documented_workflow(project):
    page = (ROOT / "docs" / "integrations.md").read_text()
    [workflow] = [b for b in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL) if "runs-on" in b]
    workflow = re.sub(r"OWNER/dtype-lint@\w+", "./action", workflow)
    project.write("action/action.yml", (ROOT / "action.yml").read_text())
    project.write(".github/workflows/lint.yml", workflow)
    project.commit()
    project.succeed("actionlint")
    project.write(".github/workflows/lint.yml", workflow.replace("paths:", "pahts:"))
    assert 'input "pahts" is not defined' in project.execute("actionlint").stdout
