"""Steps are written against the original source, and any subset of them can be applied."""

import builtins
import itertools

import pytest

from dtype_lint.model.edits import Define, Enclose, Replace, Wrap
from dtype_lint.repair.evidence import HOOK
from dtype_lint.repair.patching import Patcher, Step
from dtype_lint.repair.syntax import Program
from dtype_lint.source.python import PythonSource

TEXT = """\
# coding: latin-1
class Base:
    def f(self, a, b, *rest):
        return(a + b) * 2

class Child(Base):
    def f(self, a, b, *rest):
        "é"; c = (a +
             b) * 3
        match c:
            case 1.5: pass
        total: float = sum(x for x in [c, *rest][0:]) if a else -1
        return super().f(a, b) + total + len(f"{a + b}")
"""


@pytest.fixture
def file():
    return Program([PythonSource("/model.py", TEXT.encode("latin-1"))]).files["/model.py"]


def find(file, text, line):
    return next(e for e in file.by_node.values() if (e.text, e.span.line) == (text, line))


def steps_for(file):
    total, a = find(file, "a + b", 8), find(file, "a", 8)
    groups = [
        (Wrap(total.span, "", ".__abs__()"),),
        (Wrap(a.span, "float(", ")"), Define(2, "import math\n")),
        (Wrap(total.span, "round(", ")"),),
        (Replace(find(file, "3", 9).span, "4"),),
        (Enclose(find(file, "total", 13).statement.span, "if True:"),),
    ]
    return [Step(file.path, 8, edits, "") for edits in groups]


def execute(code, monkeypatch):
    seen, names = {}, {}
    monkeypatch.setattr(builtins, HOOK, lambda n, v: (seen.setdefault(n, v), v)[1], raising=False)
    exec(compile(code, "model.py", "exec"), names)
    return names["Child"]().f(-3.25, 1, 10), seen


def test_all_steps_nest_in_order(file):
    edited = Patcher().apply(file, steps_for(file))
    assert "round((float(a) +\n             b).__abs__())" in edited.source.text
    assert "é".encode("latin-1") in edited.source.data
    assert edited.original_line(edited.source.lines.index("        match c:") + 1) == 10


def test_instrumenting_any_subset_keeps_the_result_and_the_numbers(file, monkeypatch):
    steps, patcher = steps_for(file), Patcher()
    product = find(file, "(a + b) * 3", 8).number
    for size in range(len(steps) + 1):
        for subset in itertools.combinations(steps, size):
            edited = patcher.apply(file, subset)
            plain, _ = execute(edited.source.data, monkeypatch)
            observed, seen = execute(edited.instrumented(), monkeypatch)
            assert observed == plain
            assert seen[product] == seen[find(file, "c", 10).number]
            assert edited.instrumented().count(b"\n") == edited.source.data.count(b"\n")
