"""Suppression comments: reading, adding and removing them."""

import pytest
from scratch import BAD, CLEAN, HAZARD, hazards

from dtype_lint.lint.suppression import Suppressions


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("x  # noqa", True),
        ("x  # NOQA:mxp202", True),
        ("x  # type: ignore # noqa: E501, MXP202 on purpose", True),
        ("x  # noqa: MXP2", True),
        ("x  # noqa: MXP", True),
        ("x  # noqa: E501", False),
        ("x  # noqa: MXP201", False),
        ("x = '# noqa'", False),
        ("x = \\\n  1  # noqa", True),
        ("x = (\n  1)  # noqa", False),
        ("x  # dtype-lint: ignore", True),
        ("x  # dtype-lint: ignore[mxp101, constant-out-of-range]", True),
        ("x  # dtype-lint: ignore[MXP101]", False),
        ("x  # dtype-lint: ignore[MXP101", False),
        ("x  # dtype-lint: ignored", False),
        ("x = (\n  1\n)  # dtype-lint: ignore[MXP202]", True),
        ("x\ny  # dtype-lint: ignore[MXP202]", False),
        ("x\n# dtype-lint: ignore-file[MXP202]", True),
        ("x\n# flake8: noqa", True),
        ("x\n# flake8: noqa: E501", False),
    ],
)
def test_what_hides_a_finding_on_the_first_line(text, hidden):
    assert Suppressions(text + "\n").hides("MXP202", 1) is hidden


def test_a_suppressed_finding_is_never_fixed(project):
    kept = "a = x.masked_fill(m, -1e9)"
    project.write("model.py", hazards("a", "b").replace(kept, f"{kept}  # noqa: MXP202"))
    assert project.findings("--fix") == []
    assert kept in project.read("model.py")
    assert "b = x.masked_fill(m, -1e9)" not in project.read("model.py")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (BAD, f"{BAD}  # noqa: MXP202"),
        (f"{BAD}  # why", f"{BAD}  # why  # noqa: MXP202"),
        (f"{BAD}  # noqa: E501 long", f"{BAD}  # noqa: E501, MXP202 long"),
        (f"{BAD} + \\\n        x", f"{BAD} + \\\n        x  # noqa: MXP202"),
        (f'{BAD}; """\n"""', f'{BAD}; """\n"""  # noqa: MXP202'),
    ],
)
def test_an_added_noqa_hides_the_finding_and_can_be_removed_again(project, before, after):
    project.write("model.py", HAZARD.replace(BAD, before))
    assert project.findings("--add-noqa") == []
    assert project.read("model.py") == HAZARD.replace(BAD, after)
    assert project.findings() == project.findings("--unused-noqa") == []
    project.write("model.py", project.read("model.py").replace("-1e9", "-1.0"))
    assert project.values("code", "--unused-noqa") == ["MXP902"]
    assert project.findings("--unused-noqa", "--fix") == []
    assert project.read("model.py") == HAZARD.replace(BAD, before).replace("-1e9", "-1.0")


def test_only_our_own_unused_suppressions_are_removed(project):
    lines = {
        "a = 1  # noqa": "a = 1  # noqa",
        "b = 1  # noqa: E501": "b = 1  # noqa: E501",
        "c = 1  # noqa: MXP101 it was needed": "c = 1  # it was needed",
        "d = 1  # dtype-lint: ignore[MXP1011]  # noqa: MXP2": "d = 1",
        "e = 1  # dtype-lint: ignore  # type: int": "e = 1  # type: int",
    }
    project.write("model.py", CLEAN + "\n".join(lines))
    assert project.values("line", "--unused-noqa") == [8, 9, 9, 10]
    project.run("--unused-noqa", "--fix")
    assert project.read("model.py") == CLEAN + "\n".join(lines.values())


def test_a_suppression_of_a_rule_that_is_off_is_still_needed(project):
    project.write("model.py", HAZARD.replace(BAD, f"{BAD}  # noqa: MXP202"))
    assert project.findings("--unused-noqa", "--ignore", "MXP202") == []
