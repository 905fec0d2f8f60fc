"""The edits that turn one text into another."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher

from dtype_lint.model.diagnostics import TextEdit
from dtype_lint.model.edits import Splice
from dtype_lint.source.python import Source, narrowed


def edits_between(old: Source, new: Source) -> tuple[TextEdit, ...]:
    """Return what turns a file into its edited form, placed as the user knows the file."""
    after = new.parts()
    parts = ((cell, text, after.get(cell, "")) for cell, text in old.parts().items())
    return _placed(old, {cell: differences(was, now) for cell, was, now in parts if was != now})


def text_edits(source: Source, splices: Sequence[Splice]) -> tuple[TextEdit, ...]:
    """Place splices as the user knows the file. Raises `SourceError` if they cannot be made."""
    if None in source.parts():
        return _placed(source, {None: splices})
    return edits_between(source, source.apply(splices))


def _placed(source: Source, by_cell: Mapping[int | None, Iterable[Splice]]) -> tuple[TextEdit, ...]:
    return tuple(
        TextEdit(
            cell, line, column + 1, end_line, end_column + 1,
            text.replace("\n", source.line_end(cell, line)) if "\n" in text else text,
        )
        for cell, own in by_cell.items()
        for line, column, end_line, end_column, text in own
    )  # fmt: skip


def differences(old: str, new: str) -> Iterator[Splice]:
    """Yield one splice for each run of changed lines, in order. No two of them touch."""
    before, after = old.split("\n"), new.split("\n")
    head, tail = shared_ends(before, after)
    middles = before[head : len(before) - tail], after[head : len(after) - tail]
    for kind, *bounds in SequenceMatcher(None, *middles).get_opcodes():
        if kind == "equal":
            continue
        start, stop, new_start, new_stop = (head + each for each in bounds)
        ending = "\n"
        if stop == len(before):  # The last line has no line end, so begin with the one above.
            is_one_sided = start == stop or new_start == new_stop
            start, new_start, ending = start - is_one_sided, new_start - is_one_sided, ""
        was, now = (
            "\n".join(lines) + ending if lines else ""
            for lines in (before[start:stop], after[new_start:new_stop])
        )
        yield narrowed(start + 1, 0, was, now)


def shared_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """Count the lines that two texts begin with alike, and those of the rest that end alike."""
    most = min(len(old), len(new))
    head = next((n for n in range(most) if old[n] != new[n]), most)
    tail = next((n for n in range(most - head) if old[~n] != new[~n]), most - head)
    return head, tail
