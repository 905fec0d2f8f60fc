"""Changes to source as plain data. `dtype_lint.fixers` turns them into splices of its text."""

import re
from typing import NamedTuple

# Such a comment must stay on the line that it is about.
PRAGMA = re.compile(
    r"#.*(noqa|nosec|type:|dtype-lint|pylint|pragma|fmt:|\w: ?(ignore|disable))", re.IGNORECASE
)


class Span(NamedTuple):
    """A range as `ast` gives it: lines from 1, columns from 0 in UTF-8 bytes."""

    line: int
    column: int
    end_line: int
    end_column: int


class Wrap(NamedTuple):
    """Put text around an expression. With no prefix, it is bracketed if it binds too loosely."""

    span: Span
    prefix: str
    suffix: str


class Prefer(NamedTuple):
    """Make an expression the last arm of a conditional that begins with `text`."""

    span: Span
    text: str


class Replace(NamedTuple):
    """Write other text in place of an expression."""

    span: Span
    text: str


class AddKeyword(NamedTuple):
    """Pass one more keyword argument to a call."""

    span: Span
    name: str
    text: str


class DropRight(NamedTuple):
    """Reduce a binary operation to its left operand."""

    span: Span


class Remove(NamedTuple):
    """Delete a statement."""

    span: Span


class InsertAfter(NamedTuple):
    """Add lines after a statement. A tab in them stands for one level of indentation."""

    span: Span
    text: str


class InsertBefore(NamedTuple):
    """Add lines before a statement that has its lines to itself."""

    span: Span
    text: str


class Lift(NamedTuple):
    """Assign an expression, with the edits inside it, to a name on the line above its statement."""

    span: Span
    statement: Span
    name: str
    then: str = ""  # More lines, after the assignment.
    repeats: tuple[Span, ...] = ()  # Later copies of the expression, which get the name too.
    is_bare: bool = False  # Then what is put around the whole expression goes round the name.


class Enclose(NamedTuple):
    """Indent a statement under a header such as `with ...:`."""

    span: Span
    header: str


class Define(NamedTuple):
    """Add an import or a function above a top-level line, once however many fixes ask for it."""

    line: int
    text: str


Edit = (
    Wrap | Prefer | Replace | AddKeyword | DropRight | Remove | InsertAfter | InsertBefore | Lift
    | Enclose | Define
)  # fmt: skip


class Splice(NamedTuple):
    """Text for a range: lines from 1, columns from 0 in characters, line ends as line feeds."""

    line: int
    column: int
    end_line: int
    end_column: int
    text: str
