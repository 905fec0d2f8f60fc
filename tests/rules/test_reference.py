"""The generated files are up to date, and each rule's example is what its fixer really writes."""

import re
from pathlib import Path

import pytest
from case_corpus import HAZARDS
from test_case_fixes import INCURABLE

from dtype_lint.lint.engine import Engine, FileJob
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.catalogue import NOT_CHECKED, RULES
from dtype_lint.rules import reference

ROOT = Path(__file__).resolve().parents[2]


def test_generated_files_are_up_to_date():
    generated = reference.generated()
    assert {path: (ROOT / path).read_text() for path in generated} == generated, "run: make rules"
    assert {f"rules/{page.name}" for page in (ROOT / "rules").iterdir()} <= generated.keys()


def lines(text, signs):
    return {sign + line.strip() for line in text.splitlines() for sign in signs}


def unwrapped(text):
    return re.sub(r"[\s(),]", "", text)


@pytest.mark.parametrize("code", [code for code in RULES if code != NOT_CHECKED])
def test_example_is_the_fix_of_a_case_that_is_executed(code, project):
    page = reference.page(code)
    assert re.findall(r"^## (\w+)", page, re.MULTILINE) == ["Why", "Example", "Fix"]
    example = re.search(r"```diff\n(.*?)```", page, re.DOTALL)[1].splitlines()
    shown = {line[0] + line[1:].strip() for line in example}
    removed = {line for line in shown if line[0] != "+"}
    assert removed < shown
    cases = [case for case in HAZARDS if removed <= lines(case.model, " -")]
    case = next(case for case in cases if case.path.name not in INCURABLE)
    project.configure(f'select = ["{code}"]')
    path = str(project.write("model.py", case.model))
    policy = SettingsFinder().for_file(path).policy_for(path)
    rewrite = Engine().run(FileJob(path, policy, "fix-unsafe")).rewrite
    written = unwrapped(rewrite.new.decode())
    assert [line for line in shown - removed if unwrapped(line[1:]) not in written] == []


EXAMPLES = [
    pytest.param(path, diff, id=f"{page.stem}-{Path(path).stem}")
    for page in sorted((ROOT / "fixers").glob("*.md"))
    for path, diff in re.findall(r"(?s)\]\(\.\./(\S+\.py)\):\s*```diff\n(.*?)```", page.read_text())
]


def test_each_intent_has_an_example_in_each_framework():
    assert len(EXAMPLES) == 5 * 3


@pytest.mark.parametrize(("path", "diff"), EXAMPLES)
def test_a_fixers_example_is_the_safe_fix_of_a_case_that_is_executed(path, diff, project):
    [case] = [each for each in HAZARDS if each.path == ROOT / path]
    assert case.path.name not in INCURABLE
    file = str(project.write("model.py", case.model))
    job = FileJob(file, SettingsFinder().for_file(file).policy_for(file), "fix", line_length=100)
    before, after = lines(case.model, " "), lines(Engine().run(job).rewrite.new.decode(), " ")
    shown = {
        sign: {f" {e[1:].strip()}" for e in diff.splitlines() if e[0] == sign} for sign in "-+"
    }
    assert after - before == shown["+"] - before != set()
    assert before - after == shown["-"] - after
