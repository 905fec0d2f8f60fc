"""Flows that cross files, and what a section of Markdown cannot say."""

import ast
import re
from textwrap import dedent

import pytest
from programs import IMPORTS

from dtype_lint.lint.checker import Checker
from dtype_lint.lint.settings import Policy
from dtype_lint.model.catalogue import RULES
from dtype_lint.model.setups import HALF_TYPES, Plan

TORCH = IMPORTS["torch"]


def check(path, halves=HALF_TYPES):
    text = path.read_text()
    return Checker().check(
        str(path), text, ast.parse(text), Policy(tuple(RULES), (), Plan(stated_types=tuple(halves)))
    )


def reported(path, halves=HALF_TYPES):
    return {(f.line, f.code) for f in check(path, halves).findings if f.level != "note"}


def marked(path):
    lines = enumerate(path.read_text().splitlines(), 1)
    return {(number, code) for number, line in lines for code in re.findall(r"# (MXP\d+)", line)}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


TABLE = "import torch\ndef table(n):\n    return torch.randn(n, 4)\n"
USER = dedent("""
    class Model(Base):
        def forward(self, x):
            return self.dense(x + table(2))  # MXP102
""")
BASE = TORCH + dedent("""
    class Base(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = nn.Linear(4, 4)
""")


@pytest.mark.parametrize(
    "imports",
    [
        "from .tables import table\nfrom .base import Base\n",
        "from pkg.tables import *\nfrom pkg.base import Base\n",
        "from . import table, base\nBase = base.Base\n",
        "import pkg.tables as t, pkg.base\ntable, Base = t.table, pkg.base.Base\n",
    ],
)
def test_flow_through_imports_and_base_classes(imports, tmp_path):
    files = {
        "pkg/__init__.py": "from .model import Model\nfrom .tables import table\n",
        "pkg/tables.py": TABLE,
        "pkg/base.py": BASE,
        "pkg/model.py": imports + USER,
    }
    write(tmp_path, files)
    model, tables = tmp_path / "pkg/model.py", tmp_path / "pkg/tables.py"
    assert reported(model) == marked(model)
    checked = check(model)
    assert str(tables) in checked.dependencies
    assert (str(tables), 3) in {(end.path, end.line) for end in checked.findings[0].related}
    assert reported(tables) == set()


def test_an_imported_function_is_not_run_on_arguments_that_it_would_refuse(tmp_path):
    program = dedent("""
        from helper import project
        def wrong(x):
            return project(torch.randn(4))
        def right(x):
            return project(torch.randn(4), x)  # MXP102
    """)
    helper = "import torch\ndef project(noise, x):\n    return noise @ x\n"
    write(tmp_path, {"model.py": TORCH + program, "helper.py": helper})
    assert reported(tmp_path / "model.py") == marked(tmp_path / "model.py")


def test_import_cycle_ends(tmp_path):
    hazard = "import torch\ndef hide(x, m):\n    return x.masked_fill(m, -1e9) * A  # MXP202\n"
    write(tmp_path, {"a.py": "from b import A\n" + hazard, "b.py": "from a import A\n"})
    assert reported(tmp_path / "a.py") == marked(tmp_path / "a.py")


def test_bfloat16_project_hears_nothing_of_float16s_range(tmp_path):
    text = TORCH + dedent("""
        def hide(scores, mask):
            scores = scores.masked_fill(mask, -1e9)
            return scores.masked_fill(mask, torch.finfo(torch.float32).min)  # MXP202
    """)
    write(tmp_path, {"model.py": text})
    assert reported(tmp_path / "model.py", ["bfloat16"]) == marked(tmp_path / "model.py")
    assert len(reported(tmp_path / "model.py", ["float16"])) == 2


def test_a_scale_that_does_not_fit_is_reported_and_keeps_its_value(tmp_path):
    program = dedent("""
        import tensorflow as tf
        class Layer(tf.keras.layers.Layer):
            def call(self, x, mask):
                penalty = 1e6 * tf.cast(mask > 0, x.dtype)
                return tf.tanh(x) * 1e6, x - penalty
    """)
    write(tmp_path, {"model.py": program})
    found = check(tmp_path / "model.py").findings
    assert [(f.code, f.fix is not None) for f in found] == [("MXP202", True), ("MXP202", False)]
