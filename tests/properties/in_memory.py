"""Lint and fix a string with every rule, through the engine that the CLI uses."""

import tempfile
from pathlib import Path

from dtype_lint.lint.engine import Action, Engine, FileJob, FileResult
from dtype_lint.lint.settings import Policy
from dtype_lint.model.catalogue import NOT_CHECKED, RULES
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.setups import Plan

EVERY_RULE = Policy(codes=tuple(RULES), named_codes=tuple(RULES))


def _run(text: str, action: Action, uses: tuple[str, ...] = ()) -> FileResult:
    policy = EVERY_RULE._replace(plan=Plan(uses=uses))
    with tempfile.TemporaryDirectory() as empty:  # so that no import resolves to a real file
        result = Engine().run(FileJob(str(Path(empty, "model.py")), policy, action, text.encode()))
    # The engine contains crashes and drops fixes that do not parse or settle. Here they must show.
    assert [d.message for d in result.diagnostics if d.code == NOT_CHECKED] == [], text
    assert result.warnings == (), text
    return result


def check(text: str) -> list[Diagnostic]:
    return _run(text, "check").diagnostics


def fix(text: str, action: Action, uses: tuple[str, ...] = ()) -> str:
    rewrite = _run(text, action, uses).rewrite
    return rewrite.new.decode() if rewrite else text
