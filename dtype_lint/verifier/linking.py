"""Find the lint findings that concern the lines which a run blames."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from dtype_lint.lint.engine import Engine
from dtype_lint.lint.settings import Policy
from dtype_lint.model.catalogue import NOT_CHECKED, RULES
from dtype_lint.model.findings import Finding
from dtype_lint.model.setups import Plan
from dtype_lint.model.verdicts import LinkedFinding, Result, SourceLine
from dtype_lint.source.loading import load_source

_CODES = tuple(code for code in RULES if code != NOT_CHECKED)


class Linker:
    """Lints each blamed file once, with every rule. Suppressed findings stay hidden.

    Whoever applies the findings' fixes must give `uses_at`, which decides their spelling.
    """

    def __init__(self, uses_at: Callable[[str], tuple[str, ...]] = lambda path: ()) -> None:
        self._engine, self._uses_at = Engine(), uses_at
        self._findings: dict[tuple[str, str], list[Finding]] = {}

    def findings(self, path: str, dtype: str) -> list[Finding]:
        if (path, dtype) not in self._findings:
            try:
                plan = Plan(uses=self._uses_at(path), stated_types=(dtype,))
                policy = Policy(_CODES, _CODES, plan)
                found = self._engine.findings(load_source(path), policy)
            except Exception:  # A verdict is worth having even where the file cannot be linted.
                found = []
            self._findings[path, dtype] = found
        return self._findings[path, dtype]

    def concerning(self, place: SourceLine, paths: Iterable[str], dtype: str) -> list[Finding]:
        """Return the findings in `paths` that stand on a line, then those whose flow reaches it."""
        findings = [each for path in dict.fromkeys(paths) for each in self.findings(path, dtype)]
        here = [f for f in findings if f.path == place.path and f.line <= place.line <= f.end_line]
        reaching = [f for f in findings if any((r.path, r.line) == place for r in f.related)]
        return here + [each for each in reaching if each not in here]

    def link(self, result: Result) -> Result:
        origin = result.origin
        if origin is None or not result.failed:
            return result
        found = self.concerning(SourceLine(origin.path, origin.line), [origin.path], result.dtype)
        if not found:
            return result
        first = found[0]
        finding = LinkedFinding(first.code, first.line, first.message, first.fix is not None)
        return replace(result, origin=replace(origin, finding=finding))


def linked(results: Iterable[Result]) -> tuple[Result, ...]:
    return tuple(map(Linker().link, results))
