"""The edits in JSON and SARIF do what `--fix` does."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scratch import BAD, CLEAN, HAZARD, ROOT, hazards, notebook

from dtype_lint.lint.engine import Engine, FileJob
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.source.differences import differences

LONG = HAZARD.replace(BAD, 'y = x.masked_fill(m == len("é😀 makes this line long"), -1e9)')


def applied(text, edits):
    starts = [0, *(match.end() for match in re.finditer("\r\n|\r|\n", text))]
    for edit in reversed(edits):
        start = starts[edit["line"] - 1] + edit["column"] - 1
        end = starts[edit["end_line"] - 1] + edit["end_column"] - 1
        text = text[:start] + edit["text"] + text[end:]
    return text


@pytest.mark.parametrize(
    "text", [HAZARD, LONG, LONG.replace("\n", "\r\n"), LONG.rpartition("\n    return")[0]]
)
def test_edits_write_what_fix_writes(project, text):
    project.write("model.py", text)
    [edits] = project.values("edits")
    assert all(list(each) == ["line", "column", "end_line", "end_column", "text"] for each in edits)
    project.run("--fix")
    assert applied(text, edits) == project.read("model.py") != text


def test_the_edits_of_every_case_with_one_fix_write_what_fix_writes():
    policy, engine, compared = SettingsFinder().for_folder("/").policy, Engine(), 0
    for path in sorted(ROOT.glob("fixtures/cases/hazard/*.py")):
        found = engine.run(FileJob(str(path), policy, with_edits=True)).diagnostics
        assert all(bool(each.edits) == bool(each.fix) for each in found), path
        rewrite = engine.run(FileJob(str(path), policy, "fix-unsafe")).rewrite
        if rewrite and rewrite.counts.total() == len(found) == 1:
            edits = [each._asdict() for each in found[0].edits]
            assert applied(rewrite.old.decode(), edits) == rewrite.new.decode(), path
            compared += 1
    assert compared > 20


def test_each_record_applies_only_its_own_fix(project):
    project.write("model.py", hazards("a", "b"))
    project.write("model.py", applied(hazards("a", "b"), project.values("edits")[1]))
    assert project.values("line") == [5]


def test_edits_in_a_notebook_name_their_cell(project):
    cell = "%matplotlib inline\n" + LONG
    project.write("n.ipynb", notebook("x = 1", cell))
    [edits] = project.values("edits")
    project.run("--fix")
    fixed = "".join(json.loads(project.read("n.ipynb"))["cells"][1]["source"])
    assert {each["cell"] for each in edits} == {2} and applied(cell, edits) == fixed


def test_a_finding_with_no_fix_has_no_edits(project):
    project.configure('unfixable = ["MXP202"]')
    project.write("model.py")
    project.write("broken.py", "(")
    assert project.values("edits") == [[], []]


def test_edits_remove_an_unused_suppression(project):
    text = CLEAN.replace("(x)\n", "(x)  # noqa: MXP101\n")
    project.write("model.py", text)
    assert applied(text, *project.values("edits", "--unused-noqa")) == CLEAN


def test_cached_edits_follow_the_format_and_the_line_length(project):
    project.write("model.py", LONG)
    project.write("ruff.toml", "line-length = 200\n")
    project.run()
    for _ in range(2):
        assert applied(LONG, *project.values("edits")).count("\n") == LONG.count("\n")
        assert project.values("edits") != [[]]
    project.write("ruff.toml", "line-length = 80\n")
    assert applied(LONG, *project.values("edits")).count("\n") > LONG.count("\n")


def test_sarif_has_the_same_fixes(project, validate_sarif):
    project.configure('extend-unsafe-fixes = ["MXP202"]')
    project.write("model.py", LONG)
    document = json.loads(project.run("--output-format", "sarif").stdout)
    validate_sarif(document)
    [fix] = document["runs"][0]["results"][0]["fixes"]
    assert fix["properties"] == {"safe": False} and fix["description"]["text"].endswith("(unsafe)")
    [change] = fix["artifactChanges"]
    assert change["artifactLocation"] == {"uri": "model.py"}
    assert [
        [*each["deletedRegion"].values(), each["insertedContent"]["text"]]
        for each in change["replacements"]
    ] == [list(each.values()) for each in project.values("edits")[0]]


@pytest.mark.parametrize("name", ["concise", "full", "gitlab"])
def test_other_formats_spell_no_fix(project, name):
    project.write("model.py")
    done = project.run_after("sys.modules['libcst'] = None", "--output-format", name)
    assert "MXP202" in done.stdout and "MXP901" not in done.stdout


@given(st.text("ab\n", max_size=14), st.text("ab\n", max_size=14))
def test_differences_turn_any_text_into_any_other(old, new):
    edits = [
        each._asdict() | {"column": each.column + 1, "end_column": each.end_column + 1}
        for each in differences(old, new)
    ]
    assert applied(old, edits) == new
