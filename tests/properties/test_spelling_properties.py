"""Findings depend on what the code means, not on its layout or its import aliases."""

import ast
import io
import tokenize

from hypothesis import given
from in_memory import check
from model_sources import models
from seeded import seeded


def findings_by_statement(text, fix_of):
    """Describe the findings in terms that survive a change of layout."""
    starts = sorted(
        (node.lineno, len(text.splitlines()[node.lineno - 1].encode()[: node.col_offset].decode()))
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.stmt)
    )
    return sorted(
        (sum(start < (f.line, f.column) for start in starts), f.code, f.level, fix_of(f))
        for f in check(text)
    )


def normalised(model):
    return ast.unparse(ast.parse(model.source()))


def exploded(model):
    """Break the line after every opening bracket and every comma inside brackets."""
    text, depth, breaks = normalised(model), 0, []
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.OP:
            depth += (token.string in "([{") - (token.string in ")]}")
            if depth and token.string in "([{,":
                breaks.append(token.end)
    lines = text.split("\n")
    for line, column in reversed(breaks):
        lines[line - 1] = f"{lines[line - 1][:column]}\n   {lines[line - 1][column:]}"
    return "\n".join(lines)


def renamed(model):
    return model.source({alias: f"library_{n}" for n, alias in enumerate(model.dialect.imports)})


def misleadingly_renamed(model):
    """Give each module the usual alias of another."""
    return model.source(dict(zip(model.dialect.imports, ["np", "tf", "torch", "K"], strict=False)))


def assert_same_findings(*rewrites, fix_of=lambda finding: finding.fix or ""):
    reported = []

    @seeded(150)
    @given(models())
    def run(model):
        expected = findings_by_statement(model.source(), fix_of)
        reported.append(bool(expected))
        for rewrite in rewrites:
            assert findings_by_statement(rewrite(model), fix_of) == expected, rewrite(model)

    run()
    assert sum(reported) > len(reported) / 2


def test_reformatting_changes_no_finding():
    # A safe fix may need a line of its own, which a statement after a semicolon does not have.
    assert_same_findings(normalised, exploded, fix_of=lambda finding: "")


def test_renaming_an_import_alias_changes_no_finding():
    assert_same_findings(renamed, misleadingly_renamed)
