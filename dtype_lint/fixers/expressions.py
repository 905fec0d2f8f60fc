"""Edits to one expression. libcst gets that expression alone, to settle brackets and commas."""

import re

import libcst as cst

from dtype_lint.fixers.text import CannotEdit, SourceText, insertion
from dtype_lint.model.edits import AddKeyword, DropRight, Prefer, Replace, Span, Splice, Wrap

# libcst's parser crashes on very long chains, and its code generator overflows sooner.
_LONGEST_EXPRESSION = 5000
_MOST_OPERATORS = 250
_ATOMS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.List, cst.Dict, cst.ListComp)
_TIGHT_OPERATORS = (cst.Multiply, cst.Divide, cst.Power, cst.MatrixMultiply)
_EMPTY = cst.Module([])


def _parse(source: str) -> cst.BaseExpression:
    if (
        len(source) > _LONGEST_EXPRESSION
        or len(re.findall(r"[-+*/@.(\[]", source)) > _MOST_OPERATORS
    ):
        raise CannotEdit
    try:
        node = cst.parse_expression(f"({source}\n)")
    except (cst.ParserSyntaxError, RecursionError):
        raise CannotEdit from None
    return node.with_changes(lpar=node.lpar[1:], rpar=node.rpar[:-1])


def _code(node: cst.CSTNode) -> str:
    return _EMPTY.code_for_node(node)


def is_bracketed(text: SourceText, span: Span) -> bool:
    """Tell whether an expression has brackets of its own on its lines, as opposed to a call's."""
    opens = re.search(r"(^|[^\w)\]\s]|\breturn\s)\s*\($", text.before(span))
    return bool(opens) and text.after(span).startswith(")")


def _needs_brackets_here(text: SourceText, span: Span) -> bool:
    """Tell whether a quotient put in this place would bind differently from an atom."""
    return text.before(span).rstrip().endswith(("*", "/", "@", "%", "-", "~")) or text.after(
        span
    ).lstrip().startswith((".", "**", "[", "(", "@"))


def _takes_a_conditional(text: SourceText, span: Span) -> bool:
    before, after = text.before(span).rstrip(), text.after(span).lstrip()
    opens = re.search(r"([(\[,]|[^=!<>]=|\breturn)$", before) or (not before and after[:1] == ",")
    return bool(opens) and after[:1] in ("", ")", "]", ",", "#")


def wrap(edit: Wrap, text: SourceText) -> list[Splice]:
    span, prefix, suffix = edit
    start, end = text.start(span), text.end(span)
    if prefix.endswith("(") and is_bracketed(text, span):  # A call needs no second pair.
        call = Splice(start[0], start[1] - 1, *start, prefix)
        return [call, Splice(*end, end[0], end[1] + 1, suffix)]
    if not prefix:
        node = _parse(text.source(span))
        is_operator = suffix.startswith(" ")
        tight = isinstance(node, _ATOMS) or (is_operator and _binds_tightly(node))
        if not tight and not is_operator and is_bracketed(text, span):
            return [insertion((end[0], end[1] + 1), suffix)]
        if not tight:
            prefix, suffix = "(", ")" + suffix
        if is_operator and _needs_brackets_here(text, span):
            prefix, suffix = "(" + prefix, suffix + ")"
    if re.match(r"\*\*\S", text.after(span)):  # Only simple operands hug their `**`.
        return [insertion(start, prefix), Splice(*end, end[0], end[1] + 2, f"{suffix} ** ")]
    return [insertion(start, prefix)] * bool(prefix) + [insertion(end, suffix)]


def prefer(edit: Prefer, text: SourceText) -> list[Splice]:
    start, end = text.start(edit.span), text.end(edit.span)
    if not _takes_a_conditional(text, edit.span):
        return [insertion(start, f"({edit.text}"), insertion(end, ")")]
    return [insertion(start, edit.text), insertion(end, "")]


def _binds_tightly(node: cst.BaseExpression) -> bool:
    if isinstance(node, cst.BinaryOperation):
        return isinstance(node.operator, _TIGHT_OPERATORS)
    return isinstance(node, cst.BaseNumber | cst.UnaryOperation)


def replace(edit: Replace, text: SourceText) -> list[Splice]:
    new = edit.text
    if "#" in text.source(edit.span) and edit.span.line != edit.span.end_line:
        raise CannotEdit  # a comment would be lost
    node = _parse(new)
    is_loose = isinstance(node, cst.IfExp) and not _takes_a_conditional(text, edit.span)
    if is_loose or (not isinstance(node, _ATOMS) and _needs_brackets_here(text, edit.span)):
        new = f"({new})"
    return [Splice(*text.start(edit.span), *text.end(edit.span), new)]


def add_keyword(edit: AddKeyword, text: SourceText) -> list[Splice]:
    source = text.source(edit.span)
    call = _parse(source)
    if not isinstance(call, cst.Call) or _code(call) != source:
        raise CannotEdit
    argument = f"{edit.name}={edit.text}"
    line, column = text.end(edit.span)
    if not call.args:
        return [insertion((line, column - 1), argument)]
    last = call.args[-1]
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        raise CannotEdit
    # What follows the last argument's value: a comma, comments, white space and the bracket.
    tail = (
        _code(last)[
            len(
                _code(
                    last.with_changes(
                        comma=cst.MaybeSentinel.DEFAULT,
                        whitespace_after_arg=cst.SimpleWhitespace(""),
                    )
                )
            ) :
        ]
        + ")"
    )
    head = source[: len(source) - len(tail)].split("\n")
    last_line = edit.span.line + len(head) - 1
    point = (last_line, len(head[-1]) + (text.start(edit.span)[1] if len(head) == 1 else 0))
    if isinstance(last.comma, cst.Comma) and "\n" in tail and len(head) > 1:
        indent = re.split(r"\S", head[-1])[0]
        return [insertion((last_line, len(text.lines[last_line - 1])), f"\n{indent}{argument},")]
    return [insertion(point, f", {argument}")]


def drop_right(edit: DropRight, text: SourceText) -> list[Splice]:
    source = text.source(edit.span)
    operation = _parse(source)
    if not isinstance(operation, cst.BinaryOperation) or not source.startswith(
        _code(operation.left)
    ):
        raise CannotEdit
    kept = _code(operation.left)
    if "#" in source[len(kept) :]:
        raise CannotEdit
    lines = kept.split("\n")
    line, column = text.start(edit.span)
    start = (line + len(lines) - 1, len(lines[-1]) + (column if len(lines) == 1 else 0))
    return [Splice(*start, *text.end(edit.span), "")]


def as_new(source: str, like: str) -> str:
    """Turn `torch.zeros(n, device=x.device)` into `x.new_zeros(n)`."""
    call = cst.ensure_type(_parse(source), cst.Call)
    maker = cst.ensure_type(call.func, cst.Attribute).attr.value
    given = (each.with_changes(comma=cst.MaybeSentinel.DEFAULT) for each in call.args)
    sizes = (_code(each).strip() for each in given if each.keyword is None)
    return f"{like}.new_{maker}({', '.join(sizes)})"
