"""Edits that add, remove or indent whole lines."""

import re

from dtype_lint.fixers.text import CannotEdit, SourceText, insertion
from dtype_lint.model.edits import Define, Enclose, InsertAfter, InsertBefore, Remove, Splice


def _indented(code: str, indent: str, text: SourceText) -> str:
    return re.sub(r"\n(\t*)", lambda tabs: f"\n{indent}{text.indent_unit() * len(tabs[1])}", code)


def insert_after(edit: InsertAfter, text: SourceText) -> list[Splice]:
    if not text.is_alone(edit.span):
        if "\n" in edit.text:
            raise CannotEdit
        return [insertion(text.end(edit.span), f"; {edit.text}")]
    line = edit.span.end_line
    code = _indented(f"\n{edit.text}", text.before(edit.span), text)
    return [insertion((line, len(text.lines[line - 1])), code)]


def insert_before(edit: InsertBefore, text: SourceText) -> list[Splice]:
    if not text.is_alone(edit.span):
        raise CannotEdit
    code = _indented(f"{edit.text}\n", text.before(edit.span), text)
    return [insertion(text.start(edit.span), code)]


def remove(edit: Remove, text: SourceText) -> list[Splice]:
    span = edit.span
    if not text.is_alone(span) or text.after(span).strip() or span.end_line == len(text.lines):
        raise CannotEdit
    if text.lines[span.line - 2].partition("#")[0].rstrip().endswith(":"):
        raise CannotEdit  # it may be the only statement of its block
    return [Splice(span.line, 0, span.end_line + 1, 0, "")]


def enclose(edit: Enclose, text: SourceText) -> list[Splice]:
    span = edit.span
    source = text.source(span)
    if not text.is_alone(span) or '"""' in source or "'''" in source or "\\\n" in source:
        raise CannotEdit
    unit = text.indent_unit()
    header = insertion(text.start(span), f"{edit.header}\n{text.before(span)}{unit}")
    rest = range(span.line + 1, span.end_line + 1)
    return [header, *(insertion((line, 0), unit) for line in rest if text.lines[line - 1])]


def define(edit: Define, text: SourceText) -> list[Splice]:
    line, code = edit
    if code.count("\n") > 1:
        code = code.replace("\n    ", "\n" + text.indent_unit())
        # A comment directly above a definition belongs to it.
        while line > 1 and re.match(r"#(?!!|.*coding[:=]|\s*%%)", text.lines[line - 2]):
            line -= 1
    return [insertion((line, 0), code)]
