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
from review_server import TOKEN, Reviews
from scratch import CALLER, CLEAN, HAZARD, HELPER, ROOT, Project, hazards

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
        values["inputs.token"] = TOKEN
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


def test_a_command_is_verified_without_the_token_and_cannot_annotate(runner, project):
    text = "import os, torch\nprint('::warning::', os.environ)\n"
    project.write("serve.py", text + "torch.full((8,), 300.0).half().square().tolist()\n")
    project.env["GITHUB_TOKEN"] = TOKEN
    step = runner.run(CHECK, project, select="MXP5", verify=f"{sys.executable} serve.py")
    assert step.status == 1 and step.annotations[0].startswith("::error file=serve.py,line=3,")
    assert len(step.annotations) == 2 and "RUNNER_TEMP" in step.log and TOKEN not in step.log
    assert "inputs.token" not in json.dumps([INSTALL, CHECK])
    nothing_in_half = runner.run(CHECK, project, select="MXP5", verify="-- true")
    assert nothing_in_half.status == 2 and "could not run" in nothing_in_half.summary


def test_a_flow_is_annotated_on_its_changed_line_with_its_rule(runner, project):
    project.write("helper.py", HELPER)
    project.write("pyproject.toml", "")
    project.write("net.py", CALLER.replace("self.head(x + table(4))", "x + table(4)"))
    base = project.commit()
    project.write("net.py", CALLER)
    project.env |= {"GITHUB_ACTION_REPOSITORY": "team/dtype-lint", "GITHUB_ACTION_REF": "v1"}
    step = runner.run(CHECK, project, {"before": base}, changed_only="true")
    assert step.annotations and all(" file=net.py,line=12," in e for e in step.annotations)
    assert "rule: https://github.com/team/dtype-lint/blob/v1/rules/MXP101.md" in step.log
    assert "%0A   12 | " in step.log


@pytest.fixture
def reviews(project):
    """The base has gained lines, so the checkout's line numbers are not the head's."""
    old = hazards("old", "later").replace("def later", "# gap\n" * 9 + "def later")
    new = "\n\ndef new(x, m):\n    y = x.masked_fill(\n        m, -1e9  # ``` @team\n    )\n"
    project.write("model.py", old)
    base = project.commit()
    project.git("switch", "--create", "feature")
    project.write("model.py", old + new + "    return torch.relu(y)\n")
    for name in ("a.txt", "b.txt", "z é.py"):
        project.write(name, HAZARD)
    head = project.commit()
    names = project.git("diff", "--name-only", "-z", base, head).strip("\0").split("\0")
    patches = {e: "@@" + project.git("diff", base, head, "--", e).partition("@@")[2] for e in names}
    project.git("switch", "main")
    project.write("model.py", "# One\n# Two\n" + old)
    project.commit()
    project.git("merge", "--message=merge", "feature")
    with Reviews(head, patches) as server:
        project.env |= {"GITHUB_API_URL": server.url, "GITHUB_REPOSITORY": "team/models"}
        project.env["no_proxy"] = "127.0.0.1"
        server.event = {"pull_request": {"number": 7, "head": {"sha": head}}}
        yield server
        server.shutdown()


def test_safe_fixes_on_changed_lines_are_suggested_once(runner, project, reviews):
    for _ in range(2):
        step = runner.run(SUGGEST, project, reviews.event, suggest="true")
        assert (step.status, step.annotations) == (0, []) and TOKEN not in step.log, step.log
    [review] = reviews.reviews
    assert [each["path"] for each in review["comments"]] == ["model.py", "z é.py"]

    project.git("switch", "feature")
    for comment in review["comments"]:
        [fence] = [t for t in MarkdownIt().parse(comment["body"]) if t.info == "suggestion"]
        lines = project.read(comment["path"]).splitlines(keepends=True)
        lines[comment.get("start_line", comment["line"]) - 1 : comment["line"]] = [fence.content]
        project.write(comment["path"], "".join(lines))
    assert project.values("line", "model.py", "z é.py") == [5, 19]
    assert "float16 else -1e9  # ``` @team\n    )\n" in project.read("model.py")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"refusal": (403, "Resource not accessible by integration")}, "A fork's pull request"),
        ({"refusal": (403, "You have exceeded a secondary rate limit")}, "rate limit was reached"),
        ({"refusal": (500, f"Failed for {TOKEN}")}, "GitHub answered 500"),
        ({"head": "f" * 40}, "has a newer commit"),
    ],
)
def test_a_refused_review_leaves_annotations_and_says_why(runner, project, reviews, change, reason):
    vars(reviews).update(change)
    step = runner.run(SUGGEST, project, reviews.event, suggest="true")
    assert step.status == 0 and reason in step.annotations[0] and TOKEN not in step.log
    assert not reviews.reviews


def test_nothing_is_suggested_unless_asked_for(runner, project, reviews):
    assert runner.run(SUGGEST, project, reviews.event).status == 0 and not reviews.reviews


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
