"""Combine two changes to one file."""

from difflib import SequenceMatcher
from itertools import pairwise


def merged(base: bytes, first: bytes, second: bytes) -> bytes | None:
    """Return `base` with both changes, or None if they touch the same or neighbouring lines."""
    lines = base.splitlines(keepends=True)
    changes = set()
    for version in (first, second):
        new = version.splitlines(keepends=True)
        for kind, start, end, low, high in SequenceMatcher(None, lines, new).get_opcodes():
            if kind != "equal":
                changes.add((start, end, b"".join(new[low:high])))
    if any(earlier[1] >= later[0] for earlier, later in pairwise(sorted(changes))):
        return None
    for start, end, text in sorted(changes, reverse=True):
        lines[start:end] = [text]
    return b"".join(lines)
