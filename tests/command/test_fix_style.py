"""Fixes look like what a maintainer would write, and one that misbehaves costs only itself."""

import ast

import pytest
from scratch import HAZARD, hazards

LONG = """\
import torch


def attend(attention_scores, padding_mask):
    weights = attention_scores.masked_fill(padding_mask, -1e9)  # hide padding
    return weights.softmax(-1)
"""
BLOCK = """\
import torch


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mlp = torch.nn.LayerNorm(4), torch.nn.Linear(4, 4)

    def forward(self, x):
"""
ADD = "        x = x + self.mlp(self.norm(x))\n"


def widest(text):
    return max(map(len, text.splitlines()))


@pytest.mark.parametrize(
    ("name", "settings", "width"),
    [
        ("pyproject.toml", "[tool.ruff]\nline-length = 80", 80),
        ("pyproject.toml", "[tool.black]", 88),
        ("ruff.toml", "line-length = 84", 84),
        (".flake8", "[flake8]\nmax-line-length = 82", 82),
        ("setup.cfg", "[flake8]", 79),
    ],
)
def test_a_fix_keeps_to_the_projects_line_length(project, name, settings, width):
    project.write("wide/ruff.toml", "line-length = 200")
    project.write(name, settings)
    own_line = f"# {'-' * 150}\n"
    for path in ("model.py", "wide/model.py"):
        project.write(path, LONG + own_line)
    assert project.findings("--fix") == []
    narrow, wide = (project.read(p).removesuffix(own_line) for p in ("model.py", "wide/model.py"))
    assert widest(narrow) <= width < widest(wide)
    assert ast.dump(ast.parse(narrow)) == ast.dump(ast.parse(wide))
    assert "# hide padding" in narrow


def test_with_no_settings_it_keeps_to_the_files_own(project):
    project.write("model.py", LONG)
    assert project.findings("--fix") == []
    assert widest(project.read("model.py")) <= 79


def test_a_suppression_stays_on_its_line(project):
    project.write("model.py", LONG.replace("# hide padding", "# noqa: E501"))
    project.run("--fix")
    (line,) = [each for each in project.read("model.py").splitlines() if "noqa" in each]
    assert "masked_fill(padding_mask, torch.finfo(" in line


def test_a_long_stack_gets_its_clamps_and_no_helper(project):
    project.write("model.py", BLOCK + ADD * 40 + "        return x\n")
    assert project.findings("--fix") == []
    text = project.read("model.py")
    assert (text.count("clamp("), text.count("def ")) == (40, 2)


def test_a_float32_stream_gets_no_clamp(project):
    text = BLOCK + "        x = x.float() + self.mlp(self.norm(x))\n        return x\n"
    project.write("model.py", text)
    project.run("--fix", "--select", "MXP301")
    assert project.read("model.py") == text


def test_a_fix_that_does_not_settle_costs_only_itself(project):
    project.write("model.py", hazards("a", "b"))
    cure_nothing_in_a = """
from dtype_lint.model.edits import Wrap
from dtype_lint.lint.engine import Engine
real = Engine.findings
def findings(*given):
    found = real(*given)
    return [
        f._replace(fix=f.fix._replace(changes=(Wrap(f.fix.changes[0].span, "float(", ")"),)))
        if f.line == 5 else f for f in found
    ]
Engine.findings = findings
"""
    done = project.run_after(cure_nothing_in_a, "--fix", "--jobs=1")
    assert "the fix for MXP202 on line 5 was not applied: it did not settle" in done.stderr
    assert project.read("model.py").startswith(hazards("a"))
    assert project.values("line", "--no-cache") == [5]


def test_a_fix_does_not_bring_back_an_accepted_finding(project):
    line = "        return self.mlp(x.masked_fill(x > 0, -1e9) * (x > 0).float())\n"
    project.write("model.py", BLOCK + line)
    project.run("--baseline=accepted.json", "--select=MXP101", "--write-baseline")
    project.write("other.py")
    assert project.values("code", "--baseline=accepted.json", "--fix") == ["MXP202"]
    assert project.read("other.py") != HAZARD


def test_new_lines_take_the_files_indentation_and_not_its_docstrings(project):
    model = (BLOCK + ADD + "        return x\n").replace("    ", "  ")
    project.write("model.py", '"""A block.\n\nUsage:\n    import it\n"""\n' + model)
    project.run("--fix")
    assert "float16:\n      x = x.clamp(" in project.read("model.py")


def test_a_fix_that_spans_lines_keeps_to_the_length_too(project):
    text = """\
import tensorflow as tf


def squared_length(dual_quaternion):
    quaternion_real = tf.convert_to_tensor(dual_quaternion)
    quaternion_real_norm_squared = tf.norm(
        tensor=quaternion_real, axis=-1, keepdims=True) ** 2
    return quaternion_real_norm_squared
"""
    project.write("model.py", text)
    assert project.findings("--fix") == []
    assert project.read("model.py") != text and widest(project.read("model.py")) <= 79


@pytest.mark.parametrize(
    ("settings", "is_fixed"),
    [
        ("exclude = vendor", False),
        ("extend-exclude = vendor/*.py", False),
        ("extend-ignore = E501,\n  MXP2", False),
        ("per-file-ignores = a.py: E1 vendor/model.py: F401, MXP202", False),
        ("per-file-ignores = a.py: MXP202", True),
        ("ignore = MXP\nextend-select = MXP202", True),
        ("ignore = M", True),
        ("select = E,F,W", True),
    ],
)
def test_what_flake8_mutes_is_reported_and_not_fixed(project, settings, is_fixed):
    project.write("setup.cfg", f"[flake8]\n{settings}\n")
    project.write("vendor/model.py", HAZARD)
    assert project.values("code", "--fix") == ([] if is_fixed else ["MXP202"])
    assert (project.read("vendor/model.py") != HAZARD) == is_fixed


@pytest.mark.parametrize(
    ("name", "text", "is_plain"),
    [
        ("other.py", "import torch\n", True),
        ("tests/test_it.py", "import torch\ntorch.jit.script(build())\n", False),
        ("export.py", "from torch.fx import symbolic_trace as trace\ntrace(build())\n", False),
        ("pyproject.toml", '[tool.dtype-lint]\nuses = ["torchscript"]\n', False),
    ],
)
def test_a_fix_is_plain_unless_the_project_shows_or_names_a_use(project, name, text, is_plain):
    project.write("pyproject.toml", "")
    project.write(name, text)
    project.write("model.py", LONG)
    assert project.findings("--fix", "model.py") == []
    assert ("torch.finfo" in project.read("model.py")) == is_plain


def test_an_unknown_use_is_refused(project):
    project.configure('uses = ["script"]')
    assert "torchscript" in project.usage_error()


def test_a_flax_module_gets_the_field_that_it_lacks(project):
    source = """\
import flax.linen as nn
import jax.numpy as jnp


class Mlp(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.width)(x)


class Net(nn.Module):
    dtype: jnp.dtype = jnp.float32

    @nn.compact
    def __call__(self, x):
        return Mlp(4)(nn.Dense(4, dtype=self.dtype)(x))
"""
    project.write("model.py", source)
    assert project.values("fix", "--select", "MXP104", "--fix") == ["unsafe"]
    assert project.findings("--select", "MXP104", "--fix", "--unsafe-fixes") == []
    fixed = project.read("model.py")
    assert "Mlp(4, dtype=self.dtype)" in fixed and "Dense(self.width, dtype=self.dtype)" in fixed
