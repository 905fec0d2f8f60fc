"""What each format prints, and that a user's text stays text in it."""

import json
import re
from urllib.parse import unquote

from scratch import BAD, CALLER, HAZARD, HELPER, hazards, notebook

from dtype_lint.report import github, sarif

ODD_NAME = "a%0A,b:c::d\n##[error]`<i>é.py"


def test_json_has_the_promised_fields(project):
    project.write("src/model.py")
    [finding] = project.findings()
    assert isinstance(finding.pop("message"), str) and isinstance(finding.pop("related"), list)
    assert "`x` is taken for" in finding.pop("assumptions")[0]
    assert isinstance(finding.pop("edits"), list)
    assert finding.pop("level") in ("error", "warning")
    assert finding == {
        "code": "MXP202",
        "name": "constant-out-of-range",
        "path": "src/model.py",
        "line": 5,
        "column": 26,
        "end_line": 5,
        "end_column": 30,
        "cell": None,
        "fix": "safe",
    }


def test_full_marks_the_span_and_shows_the_other_end(project):
    project.write("model.py", HAZARD.replace(BAD, f'print("日\x1b"); {BAD}'))
    source, marks = project.run().stdout.splitlines()[1:3]
    assert source == f'  5 |     print("日\\x1b"); {BAD}'
    assert marks == "    |" + " " * 43 + "^^^^"
    project.write("helper.py", HELPER)
    project.write("net.py", CALLER)
    assert re.search(r"helper\.py:5: .*\n +5 \| +return torch\.ones", project.run("net.py").stdout)


def test_concise_is_one_line_whatever_the_name(project):
    project.write(ODD_NAME)
    [line] = project.run("--output-format", "concise").stdout.splitlines()
    assert line.startswith("a%0A,b:c::d\\n## [error]`<i>é.py:5:26: MXP202 ")


def test_statistics(project):
    project.write("model.py", hazards("a", "b"))
    project.write("broken.py", "(")
    rows = [line.split()[:2] for line in project.run("--statistics").stdout.splitlines()]
    assert rows == [["2", "MXP202"], ["1", "MXP901"]]
    assert project.values("fixable", "--statistics") == [2, 0]


def test_an_annotation_is_one_escaped_command_relative_to_the_workspace(project):
    project.write(f"sub/{ODD_NAME}")
    env = {"GITHUB_WORKSPACE": str(project.folder)}
    done = project.run("--output-format", "github", cwd="sub", env=env)
    [line] = done.stdout.splitlines()
    [level] = project.values("level")
    assert line.startswith(
        f"::{level} file=sub/a%250A%2Cb%3Ac%3A%3Ad%0A## [error]`<i>é.py,line=5,endLine=5,col=26,"
        "endColumn=30,title=MXP202 constant-out-of-range::"
    )
    assert "##[" not in line + done.stderr


def test_an_annotation_over_several_lines_has_no_columns():
    span = {"line": 1, "end_line": 2, "column": 3, "end_column": 4}
    command = github.annotation("note", "50%\r\n::x", title="t", **span)
    assert command == "::notice line=1,endLine=2,title=t::50%25%0D%0A::x\n"
    assert github.message_of(command.rstrip()) == "50%\r\n::x"


def test_sarif_is_valid_and_has_what_github_needs(project, validate_sarif):
    validate_sarif(json.loads(project.run("--output-format", "sarif").stdout))
    files = {
        ODD_NAME: HAZARD,
        "broken.py": "(",
        "helper.py": HELPER,
        "n.ipynb": notebook(HAZARD),
        "net.py": CALLER,
    }
    for name, content in files.items():
        project.write(name, content)
    document = json.loads(project.run("--output-format", "sarif").stdout)
    validate_sarif(document)
    [run] = document["runs"]
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    for name, result in zip(files, run["results"], strict=True):
        place = result["locations"][0]["physicalLocation"]
        uri = place["artifactLocation"]["uri"]
        assert unquote(uri) == name and re.fullmatch(r"[\w.%/-]+", uri, re.ASCII)
        assert set(place["region"]) == {"startLine", "startColumn", "endLine", "endColumn"}
        assert {"shortDescription", "fullDescription", "help"} <= set(rules[result["ruleId"]])


def test_sarif_keeps_the_errors_when_there_are_too_many_results():
    results = [sarif.result("R", "note", "n", [])] * sarif.MAX_RESULTS
    [run] = json.loads(sarif.document([], [*results, sarif.result("R", "error", "e", [])]))["runs"]
    assert len(run["results"]) == sarif.MAX_RESULTS and run["results"][0]["level"] == "error"
    assert "1 more" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]


def test_rdjson_counts_bytes_and_suggests_only_safe_fixes(project):
    project.write("model.py", HAZARD.replace("y", "é"))
    [found] = json.loads(project.run("--output-format=rdjson").stdout)["diagnostics"]
    line, span = project.read("model.py").splitlines()[4].encode(), found["location"]["range"]
    assert line[span["start"]["column"] - 1 : span["end"]["column"] - 1] == b"-1e9"
    [suggestion] = found["suggestions"]
    assert suggestion["range"] == {"start": {"line": 5}, "end": {"line": 5}}

    project.configure('extend-unsafe-fixes = ["MXP202"]')
    assert "suggestions" not in project.run("--output-format=rdjson").stdout
    project.run("--fix", "--unsafe-fixes")
    assert project.read("model.py").splitlines()[4] == suggestion["text"]


def test_gitlab_fingerprints_are_distinct_and_outlast_a_move(project):
    def report(text):
        project.write("model.py", text)
        return json.loads(project.run("--output-format=gitlab").stdout)

    twice = HAZARD + HAZARD.replace("def f", "def g")
    before, after = report(twice), report("# moved\n" + twice)
    assert len({each["fingerprint"] for each in before}) == 2
    assert [each["fingerprint"] for each in before] == [each["fingerprint"] for each in after]
    assert after[0]["location"] == {"path": "model.py", "lines": {"begin": 6, "end": 6}}
    assert (after[0]["check_name"], after[0]["severity"]) == ("MXP202", "minor")
