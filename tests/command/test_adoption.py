"""Baselines and `--changed-since`: old findings are neither reported nor fixed."""

import json

import pytest
from scratch import CLEAN, Project, hazards, notebook


def listed(project) -> list[tuple[str, str]]:
    entries = json.loads(project.read("known.json"))["findings"]
    return [(entry["path"], entry["statement"][0]) for entry in entries]


@pytest.fixture
def adopted(project):
    project.write("src/model.py", hazards("a", "b"))
    project.write("other.py", hazards("z"))
    project.configure('baseline = "known.json"')
    assert project.run("--write-baseline").returncode == 0
    return project


def test_the_format_is_versioned_and_has_one_finding_to_a_line(adopted):
    first, version, _, *rows, _, last = adopted.read("known.json").splitlines()
    assert (first, version, last, len(rows)) == ("{", '  "version": 2,', "}", 3)
    assert json.loads(rows[-1]) == {
        "path": "src/model.py",
        "code": "MXP202",
        "scope": "b",
        "statement": "b = x.masked_fill(m, -1000000000.0)",
        "after": "",
        "count": 1,
    }


def test_version_1_opens_whole_and_is_migrated_when_it_is_written(adopted):
    places = [("other.py", "z"), ("src/model.py", "a"), ("src/model.py", "b")]
    entries = [
        {"path": path, "code": "MXP202", "source": f"{name} = x.masked_fill(m, -1e9)", "count": 1}
        for path, name in places
    ]
    adopted.write("known.json", json.dumps({"version": 1, "findings": entries}))
    assert adopted.findings() == []
    adopted.run("--prune-baseline", "src")
    kept = json.loads(adopted.read("known.json"))
    assert (kept["version"], len(kept["findings"]), kept["findings"][0]) == (2, 3, entries[0])
    assert adopted.findings() == []


def test_an_accepted_finding_may_be_wrapped_again(adopted):
    adopted.write(
        "other.py", hazards("z").replace("(m, -1e9)", "(\n        m,\n        -1e9,\n    )")
    )
    assert adopted.findings() == []


def test_a_copy_above_an_accepted_line_is_the_new_one(adopted):
    adopted.write("other.py", hazards("z").replace("def z", "def y") + hazards("z"))
    assert adopted.values("line") == [5]


def test_pruning_for_one_dtype_keeps_the_entries_of_the_other(adopted):
    adopted.run("--prune-baseline", "--target-dtype", "bfloat16")
    assert len(listed(adopted)) == 3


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
        ('{"version": 3}', "reads 1 and 2"),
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


@pytest.mark.parametrize("attribute", ["-diff", "diff=stripped"])
def test_changed_since_sees_notebooks_that_git_shows_otherwise(project, attribute):
    project.write(".gitattributes", f"*.ipynb {attribute}\n")
    project.write("n.ipynb", notebook(hazards("a")))
    project.commit()
    project.git("config", "diff.stripped.textconv", "wc -l")
    project.write("n.ipynb", notebook(hazards("a"), hazards("b")))
    assert project.values("cell", "--changed-since", "main") == [2]


def test_a_file_that_cannot_be_read_is_never_accepted(adopted):
    adopted.write("broken.py", "def (:")
    assert "broken.py:1:5: MXP901" in adopted.run("--write-baseline").stderr
    assert len(listed(adopted)) == 3
    stored = json.loads(adopted.read("known.json"))
    stored["findings"].append({"path": "broken.py", "code": "MXP901", "source": "def (:"})
    adopted.write("known.json", json.dumps(stored))
    assert adopted.values("path") == ["broken.py"]


def test_entries_outlive_a_checkout_that_lacks_their_files(adopted):
    adopted.commit()
    adopted.git("sparse-checkout", "set", "--cone", "docs")
    assert not (adopted.folder / "src").exists()
    adopted.run("--write-baseline")
    assert len(listed(adopted)) == 3


def test_entries_outlive_a_submodule_that_is_not_fetched(adopted):
    commit = adopted.commit()
    adopted.git("rm", "-r", "src")
    adopted.git("update-index", "--add", "--cacheinfo", f"160000,{commit},src")
    adopted.run("--prune-baseline")
    assert len(listed(adopted)) == 3


def test_a_missing_file_is_dropped_only_under_a_named_path(adopted):
    (adopted.folder / "other.py").unlink()
    adopted.run("--prune-baseline", "src")
    assert len(listed(adopted)) == 3


def test_a_baseline_holds_however_its_folder_is_reached(adopted, tmp_path):
    (link := tmp_path / "link").symlink_to(adopted.folder)
    assert adopted.findings("--baseline", str(link / "known.json")) == []
    assert adopted.findings("--baseline", "known.json", str(link)) == []


def test_changed_since_judges_a_submodule_by_the_commit_that_was_pinned(project, tmp_path):
    library = Project(tmp_path / "library")
    library.write("m.py", hazards("a"))
    library.commit()
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.folder), "lib")
    assert project.values("line", "--changed-since", "main") == [5]
    project.commit()
    assert project.findings("--changed-since", "main") == []
    project.write("lib/m.py", hazards("a", "b"))
    assert project.values("line", "--changed-since", "main") == [10]
    Project(project.folder / "lib").commit()
    assert project.values("line", "--changed-since", "main") == [10]


def test_changed_since_reads_files_that_this_repository_does_not_track(project):
    project.write("m.py", hazards("a"))
    project.write(".gitignore", "ignored.py\n")
    project.commit()
    project.git("worktree", "add", "../tree")
    project.write("../tree/m.py", hazards("a", "b"))
    assert project.values("line", "--changed-since", "main", "../tree") == [10]
    for name in ("ignored.py", "../loose.py"):
        project.write(name)
        assert project.values("path", "--changed-since", "main", name) == [name]


def test_changed_since_is_deaf_to_what_a_hook_inherits(project):
    project.write("sub/m.py", CLEAN)
    project.commit()
    project.write("sub/m.py")
    inherited = {"GIT_LITERAL_PATHSPECS": "1", "GIT_DIR": str(project.folder / ".git")}
    assert project.values("line", "--changed-since", "HEAD", cwd="sub", env=inherited) == [5]


def test_changed_since_says_when_there_is_no_common_history(project):
    project.commit()
    project.git("switch", "--orphan", "topic")
    project.write("m.py")
    project.commit()
    assert "no history in common" in project.run("--changed-since", "main").stderr
