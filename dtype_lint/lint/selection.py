"""Turn codes, prefixes, rule names and ALL into sets of rules."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from dtype_lint.model.catalogue import NOT_CHECKED, RULES
from dtype_lint.model.errors import UsageError, suggestion

_PREFIX = "MXP"
_BY_NAME = {entry.name: code for code, entry in RULES.items()}


class Selection(NamedTuple):
    """What one place, a settings file or the command line, says. Each item is a code prefix."""

    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()


def split_words(values: Iterable[str]) -> list[str]:
    return [word for value in values for word in re.split(r"[,\s]+", value) if word]


def prefix_of(word: str) -> str | None:
    """Return the code prefix that a selector stands for, or None if it matches no rule."""
    prefix = _BY_NAME.get(word.lower().replace("_", "-"), word.upper())
    if prefix == "ALL":
        return _PREFIX
    return prefix if prefix.startswith(_PREFIX) and expand([prefix]) else None


def parse_selectors(values: Iterable[str], where: str) -> tuple[str, ...]:
    prefixes = []
    for word in split_words(values):
        prefix = prefix_of(word)
        if prefix is None:
            hint = suggestion(word, [*RULES, *_BY_NAME, "ALL"]) or "; see `dtype-lint rule`"
            raise UsageError(f"unknown rule {word!r} in {where}{hint}")
        prefixes.append(prefix)
    return tuple(prefixes)


def expand(prefixes: Iterable[str]) -> set[str]:
    wanted = tuple(prefixes)
    return {code for code in RULES if code.startswith(wanted)}


def resolve(choices: Iterable[Selection]) -> tuple[set[str], set[str]]:
    """Return the codes that are on, and those of them that were asked for by name.

    A later choice overrides an earlier one. Within one, the longer prefix wins, then `ignore`.
    """
    codes = {code for code, entry in RULES.items() if entry.level != "note"}
    named: set[str] = set()
    for choice in choices:
        if choice.select is not None:
            # A file that was not checked must not look clean, whichever rules were chosen.
            codes, named = {NOT_CHECKED}, set()
        steps = [(prefix, False) for prefix in (*(choice.select or ()), *choice.extend_select)]
        steps += [(prefix, True) for prefix in choice.ignore]
        for prefix, ignored in sorted(steps, key=lambda step: (len(step[0]), step[1])):
            if ignored:
                codes -= expand([prefix])
            else:
                codes |= expand([prefix])
                named |= expand([prefix])
    return codes, named & codes
