"""The two hooks, and flake8's hook with the plugin, under real pre-commit and real git."""

import json
import sys

import pytest
from scratch import HAZARD, notebook


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("pre-commit")


@pytest.fixture
def install(project, store):
    project.env["PRE_COMMIT_HOME"] = str(store)

    def install(repository):
        project.write(".pre-commit-config.yaml", json.dumps({"repos": [repository]}))
        project.commit()
        project.succeed(sys.executable, "-m", "pre_commit", "install")

    return install


def ours(published, hook):
    revision = published.git("rev-parse", "HEAD")
    return {"repo": str(published.folder), "rev": revision, "hooks": [{"id": hook}]}


def try_to_commit(project):
    project.git("add", "--all")
    return project.execute("git", "commit", "--message=model")


def test_the_check_blocks_a_commit(project, published, install):
    project.configure('exclude = ["vendor"]')
    install(ours(published, "dtype-lint"))
    project.write("vendor/theirs.py")
    assert try_to_commit(project).returncode == 0
    project.write("model.py")
    project.write("n.ipynb", notebook(HAZARD))
    project.write("train", "#!/usr/bin/env python\n" + HAZARD).chmod(0o755)
    blocked = try_to_commit(project)
    assert blocked.returncode == 1
    for place in ("model.py:5:26", "n.ipynb:cell 1:5:26", "train:6:26"):
        assert f"{place}: MXP202" in blocked.stderr
    assert project.read("model.py") == HAZARD


def test_the_fix_hook_repairs_and_the_next_commit_passes(project, published, install):
    install(ours(published, "dtype-lint-fix"))
    project.write("model.py")
    first = try_to_commit(project)
    assert first.returncode == 1 and "Fixed 1 finding" in first.stderr
    assert try_to_commit(project).returncode == 0
    assert project.git("show", "HEAD:model.py") != HAZARD.strip()


def test_flake8s_hook_takes_the_plugin(project, published, install):
    # The hook as flake8 defines it, without cloning flake8's repository.
    hook = {"id": "flake8", "name": "flake8", "entry": "flake8", "language": "python"}
    dependencies = ["flake8", f"git+{published.folder.as_uri()}"]
    hook |= {"types": ["python"], "additional_dependencies": dependencies}
    install({"repo": "local", "hooks": [hook]})
    project.write("model.py")
    blocked = try_to_commit(project)
    assert blocked.returncode == 1 and "model.py:5:26: MXP202" in blocked.stderr
