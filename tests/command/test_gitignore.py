"""A folder's lint checks the files that git sees in it."""

import random

import pytest
from scratch import CLEAN

from dtype_lint.lint.discovery import find_files
from dtype_lint.lint.settings import SettingsFinder

FOLDERS = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
FILES = [folder + name for folder in FOLDERS for name in ("m.py", "n.py")]
SEGMENTS = ["a", "b", "*", "**", "*.py", "m.py", "[ab]"]


def found(project, named="."):
    files = find_files([str(project.folder / named)], SettingsFinder())
    return sorted(each.removeprefix(f"{project.folder}/") for each in files)


def pattern(draw):
    path = "/".join(draw.choices(SEGMENTS, k=draw.choice([1, 1, 2, 3])))
    return draw.choice(["", "", "!", "/", "!/"]) + path + draw.choice(["", "", "/"])


def test_drawn_ignore_files_mean_what_they_mean_to_git(project):
    project.commit()
    for name in FILES:
        project.write(name, CLEAN)
    draw = random.Random(0)
    lists = [["*", "!*/", "!*.py"], ["a/**", "!a/m.py"], ["/*", "!/a/", "a/b"]]
    lists += [[pattern(draw) for _ in range(draw.randint(1, 4))] for _ in range(300)]
    for lines in lists:
        inner = pattern(draw) * (draw.random() < 0.3)
        project.write(".gitignore", "\n".join(lines))
        project.write("a/.gitignore", inner)
        seen = project.git("ls-files", "--others", "--exclude-standard", "*.py").split()
        assert found(project) == sorted(seen), (lines, inner)


def test_no_pattern_hides_a_tracked_file(project):
    project.write("src/models/net.py")
    project.commit()
    project.write(".gitignore", "models/\n")
    project.write("src/models/scratch.py")
    assert found(project) == found(project, "src") == ["src/models/net.py"]


@pytest.mark.parametrize("ignore", ["out/", "out/*", "out/**", "*"])
def test_a_named_folder_is_checked_though_all_of_it_is_ignored(project, ignore):
    project.commit()
    project.write(".gitignore", ignore)
    project.write("out/m.py")
    assert (found(project), found(project, "out")) == ([], ["out/m.py"])


def test_a_worktree_shares_the_exclude_file(project):
    project.commit()
    project.write(".git/info/exclude", "scratch.py\n")
    project.git("worktree", "add", "tree")
    project.write("tree/scratch.py")
    project.write("tree/m.py")
    assert found(project, "tree") == ["tree/m.py"]
