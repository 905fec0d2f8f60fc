"""Generated code that worked before `--fix` works after it, in every way that it was used.

Set DTYPE_LINT_EXAMPLES for a longer search.
"""

import os
from collections import Counter

import pytest
from hazard_programs import GRAMMARS, layers
from hypothesis import given
from in_memory import fix
from layer_uses import MUST_BE_SHOWN, harms
from seeded import seeded

EXAMPLES = int(os.environ.get("DTYPE_LINT_EXAMPLES", "100"))
ESSENTIAL = {
    "torch": ("float32", "float64", "int64", "complex64", "torchscript", "fx", "autocast float16"),
    "tensorflow": ("float32", "float64", "complex64", "traced"),
    "jax": ("float32", "float64", "int32", "complex64", "jit"),
}


@pytest.mark.parametrize("framework", GRAMMARS)
def test_safe_fixes_break_no_use(framework, worker):
    checked = Counter()

    @seeded(EXAMPLES)
    @given(layers(framework))
    def run(before):
        for shown in ((), *zip(MUST_BE_SHOWN if framework == "torch" else ())):
            if (after := fix(before, "fix", shown)) != before:
                found = worker.submit(harms, framework, before, after, shown).result()
                checked.update(found.keys())
                assert {use: harm for use, harm in found.items() if harm} == {}, after

    run()
    assert all(checked[use] >= 3 for use in ESSENTIAL[framework]), checked


def test_the_comparison_sees_a_careless_fix(worker):
    careful = GRAMMARS["torch"].header + "        return (x * x).sum(-1) * 1e-9\n"
    careless = careful.replace("x * x", "x.float() * x.float()").replace(
        "1e-9", "max(1e-9, torch.finfo(x.dtype).tiny)"
    )
    found = worker.submit(harms, "torch", careful, careless, ("torchscript", "fx")).result()
    assert found["float32"] == ""
    assert all(found[use] for use in ("float64", "int64", "complex64", "torchscript", "fx"))
