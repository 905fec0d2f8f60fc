"""Turn the edits of fixes into splices. It imports libcst, so a plain lint must not import it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dtype_lint.fixers import expressions, statements
from dtype_lint.fixers.text import CannotEdit, SourceText, on_one_line
from dtype_lint.model import edits
from dtype_lint.model.edits import Define, Edit, InsertBefore, Lift, Splice

_FIXERS: dict[type, Callable[[Any, SourceText], list[Splice]]] = {
    edits.Wrap: expressions.wrap,
    edits.Prefer: expressions.prefer,
    edits.Replace: expressions.replace,
    edits.AddKeyword: expressions.add_keyword,
    edits.DropRight: expressions.drop_right,
    edits.Remove: statements.remove,
    edits.InsertAfter: statements.insert_after,
    edits.InsertBefore: statements.insert_before,
    edits.Enclose: statements.enclose,
    edits.Define: statements.define,
}
# Edits are tuples, so two of different kinds can be equal.
_Key = tuple[type, Edit]


class Plan(NamedTuple):
    """Splices in order, none overlapping, and the places of the fixes that they carry out."""

    splices: list[Splice]
    applied: list[int]


def plan(source: SourceText, fixes: Sequence[Sequence[Edit]]) -> Plan:
    """Take the fixes in turn. One that touches a line of an earlier one waits for the next pass."""
    done: dict[_Key, list[Splice]] = {}
    made: set[_Key] = set()
    taken: set[int] = set()
    applied = []
    for index, fix in enumerate(fixes):
        new = [edit for edit in fix if (type(edit), edit) not in made]
        lines = edited_lines(new)
        if not taken.isdisjoint(lines):
            continue
        try:
            done |= _splices(new, source)
        except CannotEdit:
            continue
        made.update((type(edit), edit) for edit in new)
        taken |= lines
        applied.append(index)
    return Plan(_in_order(done), applied)


def edited_lines(fix_edits: Sequence[Edit], between: bool = True) -> set[int]:
    """Return the lines that edits change, and `between` them where a name must last."""
    spans = [
        edit.statement if isinstance(edit, Lift) else edit.span
        for edit in fix_edits
        if not isinstance(edit, Define)
    ]
    spans += [each for edit in fix_edits if isinstance(edit, Lift) for each in edit.repeats]
    if between and any(isinstance(edit, Lift | InsertBefore) for edit in fix_edits):
        return set(
            range(min(span.line for span in spans), max(span.end_line for span in spans) + 1)
        )
    return {line for span in spans for line in range(span.line, span.end_line + 1)}


def _splices(fix_edits: Sequence[Edit], text: SourceText) -> dict[_Key, list[Splice]]:
    done: dict[_Key, list[Splice]] = {}
    for edit in sorted(fix_edits, key=_innermost_lift_first):
        if not isinstance(edit, Lift):
            done[type(edit), edit] = _FIXERS[type(edit)](edit, text)
            continue
        inner = {key: done.pop(key) for key in list(done) if _is_inside(key[1], edit)}
        code = on_one_line(text.edited(edit.span, _in_order(inner)))
        lines = InsertBefore(edit.statement, f"{edit.name} = {code}{edit.then}")
        done[InsertBefore, lines] = statements.insert_before(lines, text)
        for span in (edit.span, *edit.repeats):
            (line, column), (end_line, end_column) = text.start(span), text.end(span)
            brackets = expressions.is_bracketed(text, span)
            named = Splice(line, column - brackets, end_line, end_column + brackets, edit.name)
            done[Lift, edit._replace(span=span)] = [named]
    return done


def _innermost_lift_first(edit: Edit) -> tuple[int, ...]:
    if not isinstance(edit, Lift):
        return ()
    return edit.span.end_line, edit.span.end_column, -edit.span.line, -edit.span.column


def _is_inside(edit: Edit, lift: Lift) -> bool:
    span = lift.span
    if isinstance(edit, Define | InsertBefore | edits.InsertAfter):
        return False
    if isinstance(edit, edits.Wrap) and edit.span == span and lift.is_bare:
        return False
    return span[:2] <= edit.span[:2] and edit.span[2:] <= span[2:]


def _in_order(done: dict[_Key, list[Splice]]) -> list[Splice]:
    """Sort splices so that wrappers nest, and keep only the first of equal definitions."""
    first: dict[str, Define] = {}
    for definition in sorted(edit for _, edit in done if isinstance(edit, Define)):
        first.setdefault(definition.text, definition)
    keyed = []
    for (_, edit), splices in done.items():
        for splice in splices:
            if isinstance(edit, Define):
                if first[edit.text] == edit:
                    keyed.append(((*splice[:2], -2, edit.text.count("\n"), 0), splice))
                continue
            span = edit.span
            opens = len(splices) > 1 and splice is splices[0]
            if isinstance(edit, InsertBefore):
                order = (-1, 0, 0)
            elif splice[:2] != splice[2:4]:
                order = (2, 0, 0)
            elif opens:  # the longer expression opens first
                order = (1, -span.end_line, -span.end_column)
            elif isinstance(edit, edits.InsertAfter):
                order = (1, 0, 0)
            else:  # the one that began later closes first
                order = (0, -span.line, -span.column)
            keyed.append(((*splice[:2], *order), splice))
    ordered = sorted(keyed, key=lambda pair: pair[0])
    return [splice for _, splice in ordered if splice.text or splice[:2] != splice[2:4]]
