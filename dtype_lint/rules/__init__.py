"""One module for each rule, named after it, with a `check(flow)` that yields hazards."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from dtype_lint.model.catalogue import RULES

if TYPE_CHECKING:
    from dtype_lint.rules.support.hazard import Rule


@cache
def load(code: str) -> "Rule":
    rule: Rule = import_module(f"{__name__}.{RULES[code].name.replace('-', '_')}").check
    return rule
