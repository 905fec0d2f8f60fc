"""Turn fixes into splices of the source text. The only importer of libcst."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dtype_lint import edits
from dtype_lint.edits import Define, Edit, Fix, Splice
from dtype_lint.fixers import expressions, statements
from dtype_lint.fixers.text import Refused, Text

_FIXERS: dict[type, Callable[[Any, Text], list[Splice]]] = {
    edits.Wrap: expressions.wrap,
    edits.Replace: expressions.replace,
    edits.AddKeyword: expressions.add_keyword,
    edits.DropRight: expressions.drop_right,
    edits.Remove: statements.remove,
    edits.InsertAfter: statements.insert_after,
    edits.Enclose: statements.enclose,
    edits.Define: statements.define,
}


class Plan(NamedTuple):
    """Splices in order, none overlapping, and the fixes that they carry out."""

    splices: list[Splice]
    applied: list[Fix]


def plan(text: str, fixes: Sequence[Fix]) -> Plan:
    """Take the fixes in turn. One that touches a line of an earlier one waits for the next pass."""
    source = Text(text)
    done: dict[Edit, list[Splice]] = {}
    taken: set[int] = set()
    applied = []
    for fix in fixes:
        new = [edit for edit in fix.edits if edit not in done]
        lines = {
            n
            for edit in new
            if not isinstance(edit, Define)
            for n in range(edit.span.line, edit.span.end_line + 1)
        }
        if not taken.isdisjoint(lines):
            continue
        try:
            done |= {edit: _FIXERS[type(edit)](edit, source) for edit in new}
        except Refused:
            continue
        taken |= lines
        applied.append(fix)
    return Plan(_in_order(done), applied)


def _in_order(done: dict[Edit, list[Splice]]) -> list[Splice]:
    """Sort splices so that wrappers nest, and keep only the first of equal definitions."""
    first: dict[str, Define] = {}
    for definition in sorted(edit for edit in done if isinstance(edit, Define)):
        first.setdefault(definition.text, definition)
    keyed = []
    for edit, splices in done.items():
        for splice in splices:
            if isinstance(edit, Define):
                if first[edit.text] == edit:
                    keyed.append(((*splice[:2], -1, edit.text.count("\n"), 0), splice))
                continue
            span = edit.span
            opens = len(splices) > 1 and splice is splices[0]
            if splice[:2] != splice[2:4]:
                order = (2, 0, 0)
            elif opens:  # the longer expression opens first
                order = (1, -span.end_line, -span.end_column)
            elif isinstance(edit, edits.InsertAfter):
                order = (1, 0, 0)
            else:  # the one that began later closes first
                order = (0, -span.line, -span.column)
            keyed.append(((*splice[:2], *order), splice))
    return [splice for _, splice in sorted(keyed, key=lambda pair: pair[0])]
