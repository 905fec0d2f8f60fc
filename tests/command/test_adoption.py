"""Baselines and `--changed-since`: old findings are neither reported nor fixed."""

import json

import pytest
from scratch import CLEAN, hazards, notebook


def listed(project) -> list[tuple[str, str]]:
    entries = json.loads(project.read("known.json"))["findings"]
    return [(entry["path"], entry["source"][0]) for entry in entries]


@pytest.fixture
def adopted(project):
    project.write("src/model.py", hazards("a", "b"))
    project.write("other.py", hazards("z"))
    project.configure('baseline = "known.json"')
    assert project.run("--write-baseline").returncode == 0
    return project


def test_the_format_is_versioned_and_has_one_finding_to_a_line(adopted):
    row = '    {{"path": "{}", "code": "MXP202", "source": "{}", "count": 1}}'
    places = [("other.py", "z"), ("src/model.py", "a"), ("src/model.py", "b")]
    rows = [row.format(path, f"{name} = x.masked_fill(m, -1e9)") for path, name in places]
    expected = '{\n  "version": 1,\n  "findings": [\n' + ",\n".join(rows) + "\n  ]\n}\n"
    assert adopted.read("known.json") == expected


def test_only_the_new_finding_is_reported_and_fixed_after_lines_move(adopted):
    adopted.write("src/model.py", hazards("c", "b", "a").replace("    ", "\t"))
    assert adopted.values("line") == adopted.values("line", cwd="src") == [5]
    assert adopted.findings("--fix") == []
    assert adopted.values("line", "--isolated", "src") == [10, 15]


def test_a_copy_of_an_accepted_line_is_new(adopted):
    adopted.write("other.py", hazards("z") + hazards("z").replace("def z", "def y"))
    assert adopted.values("line") == [11]


def test_pruning_only_removes_and_only_where_it_looked(adopted):
    adopted.write("src/model.py", hazards("b", "c"))
    adopted.write("other.py", CLEAN)
    adopted.run("--prune-baseline", "--select", "MXP101")
    assert len(listed(adopted)) == 3
    adopted.run("--prune-baseline", "src")
    assert listed(adopted) == [("other.py", "z"), ("src/model.py", "b")]
    (adopted.folder / "other.py").unlink()
    adopted.write("src/model.py", "def (:")
    adopted.run("--prune-baseline")
    assert listed(adopted) == [("src/model.py", "b")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"version": 2}', "reads version 1"),
        ("[]", "not a dtype-lint baseline"),
        ('{"version": 1, "findings": [{"path": 1}]}', "finding 1 needs"),
        ("{\n<<<<<<< HEAD\n", "merge conflict"),
    ],
)
def test_a_bad_baseline_is_named_and_never_overwritten(project, content, expected):
    project.write("model.py")
    project.write("known.json", content)
    assert expected in project.usage_error("--baseline", "known.json")
    assert expected in project.usage_error("--baseline", "known.json", "--write-baseline")
    assert project.read("known.json") == content


def test_a_missing_baseline_says_how_to_make_it(project):
    project.write("model.py")
    assert "--write-baseline" in project.usage_error("--baseline", "known.json")
    assert "--baseline FILE" in project.usage_error("--write-baseline")


def test_changed_since_follows_edits_renames_and_new_files(project):
    odd = 'sub/é "x".py'
    project.write(odd, hazards("a"))
    project.write("moved.py", hazards("m", "n"))
    project.write("n.ipynb", notebook(hazards("a")))
    project.commit()
    project.git("config", "diff.mnemonicPrefix", "true")
    project.git("mv", "moved.py", "renamed.py")
    project.write(odd, hazards("a", "b"))
    project.write("n.ipynb", notebook(hazards("a"), hazards("b")))
    project.write("untracked.py")
    found = project.findings("--changed-since", "main", "..", cwd="sub")
    assert [(each["path"], each["cell"], each["line"]) for each in found] == [
        ("../n.ipynb", 2, 5),
        ('é "x".py', None, 10),
        ("../untracked.py", None, 5),
    ]
    assert project.findings("--changed-since", "main", "--fix") == []
    assert project.values("line", odd) == [5]


def test_changed_since_ignores_what_the_other_branch_did_later(project):
    project.write("model.py")
    project.commit()
    project.git("branch", "feature")
    project.write("model.py", CLEAN)
    project.commit()
    project.git("switch", "feature")
    assert project.findings("--changed-since", "main") == []


def test_changed_since_names_what_git_lacks(project):
    assert "not a git repository" in project.usage_error("--changed-since", "main")
    project.commit()
    assert "unknown git revision 'nope'" in project.usage_error("--changed-since", "nope")
