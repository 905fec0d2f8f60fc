"""What must hold for any input to the parsers that we wrote. Each takes arbitrary bytes."""

import ast
import contextlib
import json
import os
import warnings

from dtype_lint.lint import baseline
from dtype_lint.lint.suppression import Suppressions
from dtype_lint.lint.suppression_edits import additions, find_unused, removal
from dtype_lint.model.edits import Splice
from dtype_lint.model.findings import Finding
from dtype_lint.runtime.failures import CannotRun
from dtype_lint.source.loading import load_source
from dtype_lint.source.magics import python_lines
from dtype_lint.source.python import PythonSource, SourceError, normalise_line_ends
from dtype_lint.verifier.worker.subjects.values import assignments


def comments(data: bytes) -> None:
    """Adding and removing suppressions changes comments only, and has the intended effect."""
    try:
        source = PythonSource("a.py", data)
        suppressions = Suppressions(source.text)
        tree = source.parse()
    except SourceError:
        return
    lines = {node.lineno for node in ast.walk(tree) if isinstance(node, ast.expr)}
    lines = {line for line in lines if not suppressions.hides("MXP202", line)}
    findings = [Finding("MXP202", "error", "", "a.py", line, 1, line, 1) for line in lines]
    if source.data.isascii() or b"coding" not in source.data:
        added = source.apply(list(additions(source, findings)))
        assert ast.dump(added.parse()) == ast.dump(tree)
        assert all(Suppressions(added.text).hides("MXP202", line) for line in lines)
        removed = source.apply(removal(source, find_unused(suppressions, [])))
        assert ast.dump(removed.parse()) == ast.dump(tree)


def magics(data: bytes) -> None:
    """Lines are kept one for one, and a cell that is plain Python is not changed."""
    text = normalise_line_ends(data.decode(errors="replace"))
    lines = text.split("\n")
    result = python_lines(lines)
    assert len(result) == len(lines)
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
        assert result == lines


def notebooks(data: bytes) -> None:
    """A notebook loads or is refused with a cause, and an edit touches only cell sources."""
    with contextlib.suppress(SourceError):
        source = load_source("a.ipynb", data)
        for line in range(1, len(source.lines)):
            assert 1 <= source.file_line(line) <= data.count(b"\n") + 1
            edited = source.apply([Splice(line, 0, line, 0, "pass\n")])
            assert _without_sources(edited.data) == _without_sources(data)


def baselines(data: bytes) -> None:
    """A baseline is refused with a cause, or survives being written and read again."""
    try:
        counts = baseline.parse(data)
    except ValueError:
        return
    assert baseline.parse(baseline.render(counts)) == counts


def inputs(data: bytes) -> None:
    """An `--input` is refused with a cause, or split into named values. None is evaluated."""
    flag = os.fsdecode(data.replace(b"\0", b""))  # As a command line would deliver it.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            sources = assignments([flag], ["x", "mask"], "--input")
        except CannotRun:
            return
    assert all(name and source for name, source in sources.items())


def _without_sources(data: bytes) -> str:
    document = json.loads(data.decode("utf-8-sig"))
    return json.dumps(document | {"cells": [c | {"source": ""} for c in document["cells"]]})


# Each property, with well-formed inputs for the fuzzer to start from.
SEEDS = {
    comments: [
        b"x = f(1,  # noqa: E501, MXP1 why\n  '# noqa')  # dtype-lint: ignore[MXP2, late-scale]\n",
        b"# flake8: noqa: E1\n# dtype-lint: ignore-file[MXP1]\nif x: \\\n y = '''\n'''  # NOQA\r\n",
        b"# coding: latin-1\nx = 1  # noqa:MXP1 # dtype-lint: ignore # c",
    ],
    magics: [
        b"%%time\nx = !ls \\\n -l\nif x:\n    %cd a\nx?\npip install b",
        b"x = ('''\n%a''' '\\''\n% 2)  # (\nrun = f'{x!r}'\nls if cd else env\n",
    ],
    notebooks: [
        b'{"cells": [{"cell_type": "code", "source": ["%a\\n", "x = \\"\\ud83d\\ude00\\""]},\n'
        b'{"cell_type": "code", "source": " y\\r\\n"}], "metadata": {"kernelspec": {"language": '
        b'"python"}}}'
    ],
    inputs: [b"float[2,8], mask=bool[2, 8], text='a'", b"x=2x8x64", b"x=batch.npy"],
    baselines: [
        b'{"version": 1, "findings": [{"path": "a", "code": "b", "source": "", "count": 2}]}'
    ],
}
