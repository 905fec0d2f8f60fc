"""The linter on the source of transformers 4.41.2, as the test environment has it installed."""

import shutil
from importlib.metadata import distribution
from pathlib import Path

import pytest
from common import FIXTURES, execute, lint, unchanged, verdict

T5 = "transformers/models/t5/modeling_t5.py"


@pytest.fixture
def tree(tmp_path):
    """A folder with a copy of the package, which a test may rewrite."""
    installed = distribution("transformers")
    assert installed.version == "4.41.2", "later releases have fixed or removed these models"
    source = Path(str(installed.locate_file("transformers")))
    shutil.copytree(source, tmp_path / "transformers")
    return tmp_path


def test_fix_makes_tf_deberta_train_under_mixed_float16(tree):
    probe = FIXTURES / "probes" / "deberta_tf.py"  # fits and runs v1 and then v2

    def train(*dtypes):
        return execute([probe], list(dtypes), PYTHONPATH=str(tree))[probe]

    before = train("float32", "float16")
    assert verdict(before["float16"], before["float32"]) == "raises", before["float32"]
    assert "modeling_tf_deberta.py" in before["float16"]

    lint("--fix", "transformers/models/deberta", "transformers/models/deberta_v2", cwd=tree)
    after = train("float32", "float16")
    assert verdict(after["float16"], after["float32"]) == "pass", after["float16"]
    assert unchanged(after["float32"], before["float32"], exactly=True)


def test_t5_residuals_are_reported_only_without_the_clamps_in_their_caller(tree):
    def residual_findings():
        found = lint("--select", "MXP301,MXP901", T5, cwd=tree)
        return [(finding["code"], finding["line"]) for finding in found]

    assert residual_findings() == []

    # The silence must come from the clamps, not from overlooking the adds.
    clamp = "torch.clamp(hidden_states, min=-clamp_value, max=clamp_value)"
    source = (tree / T5).read_text(encoding="utf-8")
    assert clamp in source
    (tree / T5).write_text(source.replace(clamp, "hidden_states"), encoding="utf-8")
    assert {code for code, _ in residual_findings()} == {"MXP301"}
