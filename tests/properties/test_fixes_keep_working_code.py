"""Generated code that worked before `--fix` works after it, in every way that it was used.

Set DTYPE_LINT_EXAMPLES for a longer search.
"""

import os
from collections import Counter

import pytest
from hazard_programs import GRAMMARS, layers
from hypothesis import given
from in_memory import fix
from layer_uses import harms
from seeded import seeded

EXAMPLES = int(os.environ.get("DTYPE_LINT_EXAMPLES", "100"))
ESSENTIAL = {
    "torch": ("float32", "float64", "int64", "complex64", "script", "fx", "autocast float16"),
    "tensorflow": ("float32", "float64", "complex64", "traced"),
    "jax": ("float32", "float64", "int32", "complex64", "jit"),
}


@pytest.mark.parametrize("framework", GRAMMARS)
def test_safe_fixes_break_no_use(framework, worker):
    checked = Counter()

    @seeded(EXAMPLES)
    @given(layers(framework))
    def run(before):
        after = fix(before, "fix")
        if after != before:
            found = worker.submit(harms, framework, before, after).result()
            checked.update(found.keys())
            assert {use: harm for use, harm in found.items() if harm} == {}, after

    run()
    assert all(checked[use] >= 3 for use in ESSENTIAL[framework]), checked


def test_the_comparison_sees_a_careless_fix(worker):
    careful = GRAMMARS["torch"].header + "        return (x * x).sum(-1) * 1e-9\n"
    careless = careful.replace("x * x", "x.float() * x.float()").replace(
        "1e-9", "max(1e-9, torch.finfo(x.dtype).tiny)"
    )
    found = worker.submit(harms, "torch", careful, careless).result()
    assert found["float32"] == ""
    assert all(found[use] for use in ("float64", "int64", "complex64", "script", "fx"))
