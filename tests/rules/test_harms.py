"""Code in fixtures/harms works, in ways that a careless fix would break. It still does after one.

The linter sees each model without its docstring or its `check` function. Where the check makes
a use that fails loudly, such as scripting, another file of the project shows that use.
"""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from common import FIXTURES, lint

HARMS = sorted(FIXTURES.glob("harms/*.py"))
USES = {
    r"\bfx\.": "torch.fx.symbolic_trace(model)",
    r"jit\.script": "torch.jit.script(model)",
    r"jit\.trace": "torch.jit.trace(model, x)",
    r"quantize": "torch.ao.quantization.quantize_dynamic(model)",
    r"torch\.nested": "model(torch.nested.nested_tensor([x]))",
    r"GradScaler": "torch.amp.GradScaler().scale(model(x)).backward()",
}
# One process for each Keras backend, as importing the frameworks costs more than the checks.
RUN_CHECKS = """
import importlib, pathlib, sys, traceback

for name in sys.argv[1:]:
    try:
        importlib.import_module(name).check()
        outcome = "works"
    except Exception:
        outcome = traceback.format_exc()
    pathlib.Path(f"{name}.txt").write_text(outcome)
"""


def split(path):
    model, separator, check = path.read_text().partition("\ndef check(")
    return re.sub(r'\A""".*', "", model), separator + check


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harms")
    for index, (model, check) in enumerate(map(split, HARMS)):
        shown = [line for pattern, line in USES.items() if re.search(pattern, check)]
        (project := folder / str(index)).mkdir()
        (project / "pyproject.toml").touch()
        (project / "model.py").write_text(model)
        lines = ["import torch\n\n\ndef test_uses(model, x):", *shown, "pass\n"]
        (project / "test_uses.py").write_text("\n    ".join(lines))
    lint("--fix", ".", cwd=folder)
    for index, (model, check) in enumerate(map(split, HARMS)):
        (folder / f"before_{index}.py").write_text(model + check)
        fixed = (folder / str(index) / "model.py").read_text()
        (folder / f"after_{index}.py").write_text(fixed + check)
    by_backend = defaultdict(list)
    for path in sorted(folder.glob("*.py")):
        by_backend[tuple(re.findall("KERAS_BACKEND.*", path.read_text()))].append(path.stem)
    for names in by_backend.values():
        subprocess.run([sys.executable, "-c", RUN_CHECKS, *names], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("index", range(len(HARMS)), ids=[path.stem for path in HARMS])
def test_it_works_before_and_after_the_fix(folder, index):
    assert (folder / f"before_{index}.txt").read_text() == "works"
    fixed = Path(folder, f"after_{index}.py").read_text()
    assert (folder / f"after_{index}.txt").read_text() == "works", fixed


def test_many_of_them_still_get_a_fix(folder):
    def text(name, index):
        return (folder / f"{name}_{index}.py").read_text()

    changed = [
        index for index in range(len(HARMS)) if text("before", index) != text("after", index)
    ]
    assert len(changed) > len(HARMS) / 4
