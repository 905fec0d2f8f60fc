"""The pages in `rules/` and the diffs in `fixers/` say what the rules and the fixers really do."""

import re
from pathlib import Path

import pytest
from common import tool
from test_case_fixes import INCURABLE

from dtype_lint.model.catalogue import NOT_CHECKED, RULES
from dtype_lint.rules import reference

ROOT = Path(__file__).resolve().parents[2]
each_rule = pytest.mark.parametrize("code", [code for code in RULES if code != NOT_CHECKED])


def saved_diff(code):
    return (ROOT / "fixers" / f"{RULES[code].name}.diff").read_text()


def test_pages_are_up_to_date():
    saved = {path.name: path.read_text() for path in (ROOT / "rules").iterdir()}
    assert saved == reference.pages(), "run: python -m dtype_lint.rules.reference rules"


@each_rule
def test_fixer_writes_the_saved_diff(code):
    case = re.match(r"--- a/(\S+)", saved_diff(code))[1]
    # Every other hazard is executed before and after its fix by test_case_fixes.
    assert Path(case).parent.name == "hazard"
    assert Path(case).name not in INCURABLE
    flags = ["--isolated", "--no-cache", "--fix", "--unsafe-fixes", "--diff", "--select", code]
    assert tool(*flags, case, cwd=ROOT).stdout == saved_diff(code)


@each_rule
def test_page_shows_part_of_that_diff(code):
    def squeezed(line):
        return line[0] + line[1:].partition("  # hazard")[0].strip()

    page = reference.page(code)
    assert re.findall(r"^## (\w+)", page, re.MULTILINE) == ["Why", "Example", "Fix"]
    example = re.search(r"```diff\n(.*?)```", page, re.DOTALL)[1].splitlines()
    assert "+" in {line[0] for line in example}
    assert set(map(squeezed, example)) <= set(map(squeezed, saved_diff(code).splitlines()))
