"""`dtype_lint.verify`, and the pytest plugin."""

import sys

import numpy as np
import pytest
from verifying import write_all

import dtype_lint

SUITE = """
    import pytest, torch
    from torch import nn

    class Scale(nn.Module):
        def __init__(self, by):
            super().__init__()
            self.by = by

        def forward(self, x):
            return x * self.by

    def test_small(verify_half_precision):
        report = verify_half_precision(Scale, init={"by": 2}, inputs={"x": "float[3]"})
        assert report.results[0].inputs == ("x=float[3]",)

    def nearly_flat(dtype):
        return (torch.tensor([1e3, 1001] * 8).to(getattr(torch, dtype)) + 4e3,)

    def test_doubtful(verify_half_precision):
        with pytest.warns(UserWarning, match="once its mean is taken off"):
            verify_half_precision(nearly_flat)

    def test_large(verify_half_precision):
        verify_half_precision(Scale, init={"by": 1e6}, device="cpu")
"""


def drifts(dtype):
    return [1.0, 3.0] if dtype == "bfloat16" else np.array([1, 2], dtype)


def test_a_function_as_the_target():
    report = dtype_lint.verify(drifts, dtype=["float16", "bfloat16"], device="cpu")
    assert [result.verdict for result in report.results] == ["pass", "inaccurate"]
    assert not report
    assert dtype_lint.verify(drifts, dtype="bfloat16", tolerance=0.5)


@pytest.mark.parametrize(
    ("targets", "options", "words"),
    [
        ((), {}, "no target"),
        ((lambda dtype: 1.0,), {}, "top level"),
        ((object(),), {}, "not an instance"),
        ((drifts,), {"dtype": "half"}, "unknown dtype"),
    ],
)
def test_wrong_arguments(targets, options, words):
    with pytest.raises(ValueError, match=words):
        dtype_lint.verify(*targets, **options)


def test_the_fixture_fails_with_the_report(project):
    write_all(project, {"test_model.py": SUITE})
    plugin = ["-p", "dtype_lint.pytest_plugin"]
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = project.execute(sys.executable, "-m", "pytest", *plugin, env=alone)
    assert "1 failed, 2 passed" in done.stdout
    assert "return x * self.by" in done.stdout


def test_the_plugin_imports_nothing_until_it_is_used(project):
    code = "import sys, dtype_lint.pytest_plugin; print(*sorted(sys.modules))"
    loaded = project.succeed(sys.executable, "-c", code).split()
    assert [name for name in loaded if name.startswith(("dtype_lint", "numpy"))] == [
        "dtype_lint",
        "dtype_lint.pytest_plugin",
    ]
