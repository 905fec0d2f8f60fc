"""How many findings each rule has."""

from collections import Counter
from collections.abc import Sequence

from dtype_lint.model.diagnostics import Diagnostic


def render(diagnostics: Sequence[Diagnostic], as_json: bool) -> str:
    counts = Counter(each.rule for each in diagnostics)
    fixable = Counter(each.rule for each in diagnostics if each.fix == "safe")
    rules = sorted(counts, key=lambda rule: (-counts[rule], rule.code))
    if as_json:
        import json

        rows = [
            {"code": rule.code, "name": rule.name, "count": counts[rule], "fixable": fixable[rule]}
            for rule in rules
        ]
        return json.dumps(rows, indent=2) + "\n"
    return "".join(
        f"{counts[rule]:>6}  {rule.code}  {rule.name:<22}  {fixable[rule]} fixable\n"
        for rule in rules
    )
