"""Decide what each definition is checked for, from the set-ups that reach it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from dtype_lint.model import setups
from dtype_lint.model.setups import (
    BORROWED,
    ELSEWHERE,
    EVERYTHING,
    FAMILIES,
    HALF_TYPES,
    MASTER_COPY,
    MAY_REACH,
    REACHES,
    Check,
    Plan,
)
from dtype_lint.setups import records
from dtype_lint.setups.gathering import Gathered
from dtype_lint.setups.records import Definition, SetUp

_MOST_REACHED = 5000


class Planner:
    def __init__(self, gathered: Gathered) -> None:
        self._gathered = gathered
        self.setups = [e for e in gathered.setups if e.strength != records.VENDORED]
        runs = [each for each in self.setups if each.is_half and each.subject != records.DOWNLOADED]
        self.deciding = [each for each in runs if each.strength == records.DECIDES]
        self._open = [each for each in runs if each.subject == records.UNKNOWN]
        self._builds_openly: list[SetUp] = []
        self._reached: defaultdict[str, defaultdict[str, list[SetUp]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._elsewhere: dict[str, tuple[Check, ...]] = {}
        self._plans: dict[str, Plan] = {}
        self._reach_all()

    def _reach_all(self) -> None:
        """Set-ups that mean the same are followed together, and the first to get there is named."""
        seen: defaultdict[object, set[Definition]] = defaultdict(set)
        for each in self.setups:
            kind = each._replace(path="", line=0, classes=(), holders=(), request=None)
            for path, name in each.holders if each.is_half else ():
                self._reached[path][name].append(each)
            if each.classes and self._can_matter(each):
                reached, is_open = self.reach(each.classes, seen[kind])
                for path, name in reached:
                    self._reached[path][name].append(each)
                self._builds_openly += [each] * (is_open and each in self.deciding)

    def _can_matter(self, found: SetUp) -> bool:
        """Following a set-up costs a parse of each file on its way."""
        deciding = [each for each in self.deciding if each.family == found.family]
        if not found.is_half:
            return bool(found.parts) or (found.strength != records.SIDE_CODE and not deciding)
        if not deciding:
            return False
        everywhere = [each for each in self._open if each.family == found.family]
        if not any(each in deciding for each in everywhere):
            return True
        same = {h for e in everywhere if e.precision == found.precision for h in e.half_types}
        return not same >= {*found.half_types} or bool(found.parts or found.float16_parts)

    def reach(
        self, classes: Iterable[Definition], seen: set[Definition]
    ) -> tuple[list[Definition], bool]:
        """Return all that some classes build, inherit or call, and whether more is out of sight."""
        pending, is_open = [each for each in classes if each not in seen], False
        seen.update(pending)
        for definition in pending:
            found, _, has_a_factory = self._gathered.links(definition)
            is_open |= has_a_factory or len(pending) > _MOST_REACHED
            for each in found if len(pending) <= _MOST_REACHED else ():
                if each not in seen:
                    seen.add(each)
                    pending.append(each)
        return pending, is_open

    def plan(self, path: str) -> Plan:
        key = path if path in self._reached else ""  # Most files share one.
        if key not in self._plans:
            self._plans[key] = self._plan(self._reached.get(path, {}))
        return self._plans[key]

    def _plan(self, reached: Mapping[str, list[SetUp]]) -> Plan:
        checks = []
        for family in FAMILIES:
            if family not in self._elsewhere:
                self._elsewhere[family] = self._checks(family, [])
            usual = self._elsewhere[family]
            checks += [(family, ELSEWHERE, usual)] * (usual != EVERYTHING)
            for name, found in sorted(reached.items()):
                own = [each for each in found if each.family == family]
                if own and (special := self._checks(family, own)) != usual:
                    checks.append((family, name, special))
        here = [each for found in reached.values() for each in found if each.is_half]
        shown = {
            w for e in (*self.deciding, *here) for w in (e.precision.mode.value, *e.half_types)
        }
        if any(each.request and each.request.keeps_master_copy for each in here):
            shown.add(MASTER_COPY)
        return Plan(tuple(checks), tuple(sorted(shown)), self._gathered.uses)

    def _checks(self, family: str, reaching: list[SetUp]) -> tuple[Check, ...]:
        deciding = [each for each in self.deciding if each.family == family]
        with_parts = [each for each in reaching if not each.is_half and each.half_types]
        if not deciding:
            is_float32 = any(not (each.is_half or each.half_types) for each in reaching)
            usual = tuple(each._replace(avoids_float16=is_float32) for each in EVERYTHING)
            return (*usual, *self._merged((each, REACHES) for each in with_parts))
        own = [each for each in reaching if each.is_half or each.parts]
        everywhere = [each for each in self._open if each.family == family]
        bearings = [(each, REACHES) for each in own] + [(each, MAY_REACH) for each in everywhere]
        if not any(each in deciding for each in own):
            is_covered = any(each in deciding for each in everywhere)
            others = self._builds_openly if is_covered else deciding
            bearings += [(each, BORROWED) for each in others if each.family == family]
        return self._merged(bearings)

    def _merged(self, bearings: Iterable[tuple[SetUp, int]]) -> tuple[Check, ...]:
        """Keep the surest set-up for each precision and half type."""
        surest: dict[tuple[object, ...], Check] = {}
        for found, bearing in sorted(
            bearings, key=lambda e: (e[1], bool(e[0].request), e[0].is_open)
        ):
            for check in _checks_of(found, bearing):
                key = check.precision, check.parts, bool(found.request)
                new = tuple(each for each in check.half_types if (*key, each) not in surest)
                source = f"{found.in_words(new)} at {self._gathered.place(found)}"
                for each in new:
                    surest[(*key, each)] = check._replace(
                        half_types=new,
                        source=source,
                        is_trained=bool(found.request),
                        avoids_float16=found.avoids_float16,
                    )
        return tuple(dict.fromkeys(surest.values()))


def _checks_of(found: SetUp, bearing: int) -> Iterator[Check]:
    parts = found.parts if bearing != BORROWED else ()
    if found.precision == setups.FLOAT32:
        yield Check(found.precision, HALF_TYPES, parts, bearing if parts else BORROWED)
    elif found.float16_parts and bearing != BORROWED:
        for half in found.half_types:
            more = found.float16_parts * (half == "float16")
            yield Check(found.precision, (half,), (*parts, *more), bearing)
    else:
        yield Check(found.precision, found.half_types, parts, bearing)
