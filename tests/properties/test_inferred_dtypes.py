"""The dtype that the analysis infers for a program is the one that the framework computes."""

from collections import Counter

import pytest
from framework_dtypes import true_answers
from hypothesis import given
from seeded import seeded
from tensor_programs import GRAMMARS, programs

from dtype_lint.analysis import infer_returned_dtype


@pytest.mark.parametrize("framework", GRAMMARS)
def test_inferred_dtype_matches_the_framework(framework, worker):
    answers = Counter()

    @seeded(500)
    @given(programs(framework))
    def run(text):
        inferred = infer_returned_dtype(text, "f")
        answers[inferred] += 1
        if inferred != "unknown":
            assert inferred in worker.submit(true_answers, framework, text).result(), text

    run()
    assert answers["unknown"] < 0.2 * answers.total(), answers
    assert {"half", "float32", "int", "bool", "raises"} <= set(answers), answers
