"""Place a checkout's lines in a pull request's diff, where alone a review may comment.

The checkout is usually a merge with the base, so its line numbers are not those of the head.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_HEADER = re.compile(r"@@ -\S+ \+(\d+)")


class Hunk(NamedTuple):
    """The right side of one hunk, by the checkout's line numbers."""

    lines: range
    added: frozenset[int]
    shift: int  # From those to the head's.


def hunks_in(patch: str, lines: Sequence[str]) -> Iterator[Hunk]:
    """Leave out a hunk that the base has changed too, or that could be in two places."""
    hunks = [(start, [row[1:] for row in rows], rows) for start, rows in _right_sides(patch)]
    is_the_head = all(list(lines[n - 1 : n - 1 + len(text)]) == text for n, text, _ in hunks)
    for start, text, rows in hunks:
        places = [start] if is_the_head else _places(text, lines)
        if len(places) == 1:
            added = (number for number, row in enumerate(rows, places[0]) if row[0] == "+")
            yield Hunk(range(places[0], places[0] + len(text)), frozenset(added), start - places[0])


def _places(text: list[str], lines: Sequence[str]) -> list[int]:
    starts = (index for index, line in enumerate(lines) if line == text[0])
    return [index + 1 for index in starts if list(lines[index : index + len(text)]) == text]


def _right_sides(patch: str) -> list[tuple[int, list[str]]]:
    found: list[tuple[int, list[str]]] = []
    for row in patch.split("\n"):
        if header := _HEADER.match(row):
            found.append((int(header[1]), []))
        elif found and row[:1] in (" ", "+"):
            found[-1][1].append(row[0] + row[1:].removesuffix("\r").removeprefix("\ufeff"))
    return [each for each in found if each[1]]
