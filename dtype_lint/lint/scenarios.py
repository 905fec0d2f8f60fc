"""Cover all that a file is checked for with as few analyses as will do."""

import ast
from typing import NamedTuple

from dtype_lint.analysis.domain.modules import Module
from dtype_lint.model import setups
from dtype_lint.model.setups import REACHES, Check, Part, Plan, Precision, Scenario

_MOST_ANALYSES = 6
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_Key = tuple[Precision, tuple[Part, ...]]
_PLAIN_CAST: _Key = setups.CAST, ()


class Analysis(NamedTuple):
    """The checks are listed by top-level name."""

    scenario: Scenario
    checks: dict[str, list[Check]]
    autocast_checks: dict[str, list[Check]]  # For the rules that only autocast has.
    is_covered: bool  # The analysis of the cast model has shown all but its mismatches.


def analyses(module: Module, plan: Plan) -> list[Analysis]:
    families = sorted({each.family for each in module.frameworks}) or ["torch"]
    names = ["", *(each.name for each in module.tree.body if isinstance(each, _DEFINITIONS))]
    listed = {name for _, name, _ in plan.checks}
    usual = plan.checks_for(setups.ELSEWHERE, families)
    by_name = {e: plan.checks_for(e, families) if e in listed else usual for e in names}
    every = {check for own in by_name.values() for check in own}
    modes = tuple(sorted({each.precision.mode.value for each in every}))
    # Outside torch, the modes differ in too little for two analyses.
    single = setups.CAST if "cast" in modes else setups.AUTOCAST
    wanted: dict[_Key, dict[str, list[Check]]] = {}
    for name, own in by_name.items():
        for check in own:
            parts = tuple(each for each in check.parts if each.attribute in module.text)
            key = (check.precision, parts) if "torch" in families else (single, ())
            wanted.setdefault(key, {}).setdefault(name, []).append(check)
    mixed = {name: [e for e in own if e.precision.autocast] for name, own in by_name.items()}
    found = []
    for key in sorted(wanted, key=lambda each: (each != _PLAIN_CAST, each[0] != setups.AUTOCAST)):
        checks, (precision, parts) = wanted[key], key
        is_exact = any(each.bearing == REACHES for own in checks.values() for each in own)
        is_exact |= bool(plan.stated_modes)
        is_covered = key != _PLAIN_CAST and _is_covered(key, checks, wanted.get(_PLAIN_CAST, {}))
        if not is_covered or precision == setups.AUTOCAST:
            scenario = Scenario(precision, parts, modes, plan.shown, plan.uses, is_exact)
            found.append(Analysis(scenario, checks, mixed, is_covered))
    return found[:_MOST_ANALYSES]


def _is_covered(key: _Key, checks: dict[str, list[Check]], cast: dict[str, list[Check]]) -> bool:
    def types(own: list[Check]) -> set[str]:
        return {half for each in own for half in each.half_types}

    is_plain = key[0] != setups.FLOAT32 and not key[1]
    return is_plain and all(types(own) <= types(cast.get(n, [])) for n, own in checks.items())
