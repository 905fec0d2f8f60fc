"""Break the lines that a fix made too long. Only white space, brackets and commas are added.

A formatter would also respell the rest of the statement, and a fix changes only its own bytes.
"""

import ast
import keyword
import re
import tokenize
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from dtype_lint.fixers.text import SourceText, on_one_line
from dtype_lint.model.edits import PRAGMA, Splice
from dtype_lint.source.python import SourceError, parse_text

_USUAL_WIDTHS = (79, 80, 88, 100, 120)
_MOST_TOKENS = 250
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
# A line inside brackets breaks before the loosest of these that it has.
_BREAKS = (
    ("for",), ("if", "else"), ("or",), ("and",), ("==", "!=", "<", ">", "<=", ">=", "is", "in"),
    ("|",), ("&",), ("+", "-"), ("*", "/", "@", "//", "%"),
)  # fmt: skip
# Lines that are hard to read, and how many more lines it is worth to avoid one.
_AWKWARD = [
    (re.compile(pattern), cost)
    for pattern, cost in (
        (r"^\s*[)\]}]+ (if|else|and|or|in|is|==) ", 4),
        (r"^\s*[)\]}]+ [-+*/@]", 2),
        (r"^\s*[)\]}].*[(\[{]$", 1),
        (r"[\w)\]]\[$|\S (and|or|if|else) \S.*\($", 3),
    )
]


class _Token(NamedTuple):
    gap: str  # The white space before it.
    text: str


Tokens = tuple[_Token, ...]


def own_width(text: str) -> int:
    """Return the line length that a file keeps to. One line in a hundred may be a stray."""
    code = sorted(len(line) for line in text.split("\n") if "#" not in line and "://" not in line)
    kept = code[len(code) - 1 - len(code) // 100] if code else 0
    usual = next((each for each in _USUAL_WIDTHS if each >= kept), _USUAL_WIDTHS[-1])
    return max(_USUAL_WIDTHS[0], min(usual, max(code, default=0)))


def wrap_lines(
    text: str, tree: ast.Module, lines: Iterable[int], width: int, indent: str = ""
) -> list[Splice]:
    """Return the splices that bring some lines within a width, where that can be done."""
    source = SourceText(text)
    long_lines: dict[ast.stmt, list[int]] = {}
    for number in sorted(set(lines)):
        line = source.lines[number - 1]
        is_long = len(line) > width and not PRAGMA.search(line)
        if is_long and (statement := _statement_at(tree, number)):
            long_lines.setdefault(statement, []).append(number)
    layout, splices = _Layout(width, indent or source.indent_unit()), []
    for statement, numbers in long_lines.items():
        splices += _wrap_statement(source, statement, numbers, layout)
    return sorted(splices)


def _wrap_statement(
    source: SourceText, statement: ast.stmt, numbers: list[int], layout: "_Layout"
) -> list[Splice]:
    """Break each long line by itself. Only if that is not enough, lay out the whole statement."""
    first, last = statement.lineno, statement.end_lineno or 0
    old = source.lines[first - 1 : last]
    if old[0][: statement.col_offset].strip():
        return []
    broken = {n: _wrapped(old, n - first + 1, layout) or [old[n - first]] for n in numbers}
    widest = max(len(line) for lines in broken.values() for line in lines)
    if widest > layout.width and _can_be_joined(statement, old):
        whole = _wrapped([on_one_line("\n".join(old))], 1, layout)
        if whole and max(map(len, whole)) < widest and _syntax(whole) == _syntax(old):
            return [Splice(first, 0, last, len(old[-1]), "\n".join(whole))]
    new = [line for n in range(first, last + 1) for line in broken.get(n, [old[n - first]])]
    if _syntax(new) != _syntax(old):
        return []
    return [
        Splice(n, 0, n, len(old[n - first]), "\n".join(lines))
        for n, lines in broken.items()
        if max(map(len, lines)) < len(old[n - first])
    ]


def _can_be_joined(statement: ast.stmt, lines: list[str]) -> bool:
    is_fragile = any(re.search(r"#|\\$|\"\"\"|'''", line) for line in lines)
    return len(lines) > 1 and not (hasattr(statement, "body") or is_fragile)


def _syntax(lines: list[str]) -> str:
    """Return a statement's tree. The header lets it be indented, or begin with `elif`."""
    first = lines[0].lstrip()
    indent = lines[0].removesuffix(first)
    header = ("if 1:\n" if indent else "") + (f"{indent}if 1: pass\n" * first.startswith("elif"))
    try:
        return ast.dump(parse_text(header + "\n".join(lines), ""))
    except SourceError:
        return "\n".join(lines)


def _wrapped(statement: list[str], row: int, layout: "_Layout") -> list[str] | None:
    """Break one of a statement's lines, which count from 1."""
    found, width = _tokens_of_line(statement, row), layout.width
    if found is None:
        return None
    tokens, depth, comment = found
    if any(each.text == ";" for each in tokens) or len(tokens) > _MOST_TOKENS:
        return None
    lines = layout.of(tokens, tokens[0].gap, depth > 0, row == 1)
    if comment and len(lines[-1] + comment) > width and len(lines[0] + comment) > width:
        return [tokens[0].gap + comment.strip(), *lines]
    holder = -1 if len(lines[-1] + comment) <= width else 0
    lines = list(lines)
    lines[holder] += comment
    return lines


def _statement_at(tree: ast.Module, line: int) -> ast.stmt | None:
    """Return the innermost statement that holds a line, unless that begins a block as well."""
    node: ast.AST = tree
    while True:
        inner = []
        for block in (getattr(node, name, ()) for name in _BLOCKS):
            first = bisect_left(block, line, key=_last_line)
            inner += [each for each in block[first : first + 2] if _first_line(each) <= line]
        if len(inner) != 1:
            return node if isinstance(node, ast.stmt) and not inner else None
        node = inner[0]


def _first_line(node: ast.stmt | ast.ExceptHandler | ast.match_case) -> int:
    return node.pattern.lineno if isinstance(node, ast.match_case) else node.lineno


def _last_line(node: ast.stmt | ast.ExceptHandler | ast.match_case) -> int:
    return (node.body[-1] if isinstance(node, ast.match_case) else node).end_lineno or 0


def _tokens_of_line(lines: Sequence[str], row: int) -> tuple[Tokens, int, str] | None:
    """Return a line's tokens, how many brackets are open before it, and its comment."""
    line = lines[row - 1]
    feed = iter([each + "\n" for each in lines[:row]])
    tokens: list[_Token] = []
    depth = done = in_string = 0
    try:
        for token in tokenize.generate_tokens(lambda: next(feed, "")):
            name = tokenize.tok_name[token.type]
            if token.start[0] > row or (name == "COMMENT" and token.start[0] == row):
                break
            if token.end[0] < row:
                depth += (token.string in _OPENERS) - (token.string in _CLOSERS)
            elif token.start[0] != token.end[0] and token.string.strip():
                return None  # A string of several lines.
            elif token.string.strip():
                text = line[token.start[1] : token.end[1]]
                if in_string:  # Since Python 3.12, an f-string comes in pieces.
                    text = tokens[-1].text + line[done : token.end[1]]
                    tokens[-1] = tokens[-1]._replace(text=text)
                else:
                    tokens.append(_Token(line[done : token.start[1]], text))
                in_string += name.endswith("STRING_START") - name.endswith("STRING_END")
                done = token.end[1]
    except (tokenize.TokenError, SyntaxError):
        pass  # The statement goes on below this line.
    rest = line[done:]
    if not tokens or (rest.strip() and not rest.lstrip().startswith("#")):
        return None
    return tuple(tokens), depth, rest.rstrip()


class _Layout:
    """Tries the ways in which a line can break, and keeps the one that reads best."""

    def __init__(self, width: int, unit: str) -> None:
        self.width, self._unit = width, unit
        self.of = cache(self._best)

    def _best(self, tokens: Tokens, indent: str, bracketed: bool, whole: bool = False) -> list[str]:
        line = indent + tokens[0].text + "".join(gap + text for gap, text in tokens[1:])
        if len(line) <= self.width:
            return [line]
        if bracketed and (parts := _parts(tokens)):
            return [each for part in parts for each in self.of(part, indent, True)]
        ways = [[line], *self._ways(tokens, indent, bracketed, whole)]
        return min(ways, key=self._cost)

    def _cost(self, lines: list[str]) -> tuple[int, int, int]:
        over = sum(max(len(line) - self.width, 0) for line in lines)
        awkward = sum(cost for line in lines for pattern, cost in _AWKWARD if pattern.search(line))
        return over, len(lines) + awkward, max(map(len, lines))

    def _ways(
        self, tokens: Tokens, indent: str, bracketed: bool, whole: bool
    ) -> Iterator[list[str]]:
        inner = indent + self._unit
        for start, end in _groups(tokens):
            body = tokens[start + 1 : end]
            middle = self.of(body, inner, True)
            if len(middle) > 1 and _takes_last_comma(tokens, start, body):
                middle = self.of((*body, _Token("", ",")), inner, True)
            head = self.of(tokens[: start + 1], indent, bracketed)
            yield [*head, *middle, *self.of(tokens[end:], indent, bracketed)]
        if whole and (span := _value_span(tokens)):
            start, end = span
            head = self.of((*tokens[:start], _Token(" ", "(")), indent, False)
            tail = indent + ")" + "".join(each.text for each in tokens[end:])
            yield [*head, *self.of(tokens[start:end], inner, True), tail]
        for index in _method_calls(tokens) if bracketed else ():
            yield [*self.of(tokens[:index], indent, True), *self.of(tokens[index:], indent, True)]


def _outermost(tokens: Tokens) -> list[int]:
    """Return the places of the tokens that no bracket of this line encloses."""
    depths, depth = [], 0
    for token in tokens:
        depth -= token.text in _CLOSERS
        depths.append(depth)
        depth += token.text in _OPENERS
    lowest = min(depths)
    return [index for index, each in enumerate(depths) if each == lowest]


def _groups(tokens: Tokens) -> Iterator[tuple[int, int]]:
    """Yield the outermost pairs of brackets that hold something, the last one first."""
    opened: list[int] = []
    pairs: list[tuple[int, int]] = []
    for index, token in enumerate(tokens):
        if token.text in _OPENERS:
            opened.append(index)
        elif token.text in _CLOSERS and opened:
            start = opened.pop()
            pairs = [pair for pair in pairs if pair[0] < start] + [(start, index)]
    return (pair for pair in reversed(pairs) if pair[1] > pair[0] + 1)


def _parts(tokens: Tokens) -> list[Tokens]:
    """Split at the commas, or else at the loosest operators."""
    outer = _outermost(tokens)
    texts = [tokens[index].text for index in outer]
    if tokens[0].text in _CLOSERS or texts.count(":") != texts.count("lambda"):
        return []
    cuts, in_parameters = [], False
    for index in outer[:-1] if "for" not in texts else ():
        text = tokens[index].text
        in_parameters = text == "lambda" or (in_parameters and text != ":")
        cuts += [index + 1] * (text == "," and not in_parameters)
    for operators in _BREAKS:
        cuts = cuts or [
            i
            for i in outer[1:]
            if tokens[i].text in operators and _ends_operand(tokens[i - 1].text)
        ]
    bounds = zip([0, *cuts], [*cuts, len(tokens)], strict=True)
    return [tokens[start:end] for start, end in bounds] if cuts else []


def _ends_operand(text: str) -> bool:
    if keyword.iskeyword(text):
        return text in ("None", "True", "False")
    return text in _CLOSERS or text[-1].isalnum() or text[-1] in "_.'\""


def _takes_last_comma(tokens: Tokens, start: int, body: Tokens) -> bool:
    is_call = start > 0 and tokens[start].text == "(" and _ends_operand(tokens[start - 1].text)
    texts = [body[index].text for index in _outermost(body)]
    return is_call and "," in texts and texts[-1] != "," and "for" not in texts


def _value_span(tokens: Tokens) -> tuple[int, int] | None:
    """Return the tokens of a statement's value or test, which may be put in brackets."""
    if sum((each.text in _OPENERS) - (each.text in _CLOSERS) for each in tokens):
        return None
    if tokens[0].text in ("if", "elif", "while"):
        return (1, len(tokens) - 1) if tokens[-1].text == ":" else None
    if tokens[0].text == "return":
        return 1, len(tokens)
    if keyword.iskeyword(tokens[0].text):
        return None
    assigns = (i for i in _outermost(tokens) if re.fullmatch(r"[-+*/@]?=", tokens[i].text))
    return next(((index + 1, len(tokens)) for index in assigns), None)


def _method_calls(tokens: Tokens) -> list[int]:
    return [
        i for i in _outermost(tokens)[1:] if tokens[i].text == "." and tokens[i - 1].text == ")"
    ]
