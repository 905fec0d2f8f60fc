"""On generated models, fixes parse, converge and touch only their own bytes."""

import re

import pytest
from hypothesis import given
from in_memory import check, fix
from model_sources import models
from seeded import seeded

in_each_mode = pytest.mark.parametrize("action", ["fix", "fix-unsafe"])


def assert_on_fixes(action, holds):
    """Call `holds(model, before, after)` on generated models, most of which must get a fix."""
    rewritten = []

    @seeded(150)
    @given(models())
    def run(model):
        before = model.source()
        after = fix(before, action)
        rewritten.append(after != before)
        holds(model, before, after)

    run()
    assert sum(rewritten) > len(rewritten) / 2


@in_each_mode
def test_fixes_compile_and_converge(action):
    def holds(model, before, after):
        compile(after, "model.py", "exec")
        assert fix(after, action) == after

    assert_on_fixes(action, holds)


@in_each_mode
def test_fixes_touch_only_their_own_bytes(action):
    def holds(model, before, after):
        offered = {"safe"} if action == "fix" else {"safe", "unsafe"}
        assert (after != before) == any(finding.fix in offered for finding in check(before))
        rest = after
        for piece in model.untouchable():
            _, found, rest = rest.partition(piece)
            assert found, f"{piece!r} is changed or out of order in\n{after}"
        assert set(re.findall(r"\r\n|\r|\n", after)) == {model.newline}
        assert after.endswith("\n") == model.final_newline

    assert_on_fixes(action, holds)
