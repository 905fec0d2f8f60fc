"""The expressions and statements of the files that may be changed, numbered once for a repair."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from dtype_lint.analysis import certainty
from dtype_lint.analysis.domain.modules import Module
from dtype_lint.lint.checker import Checker
from dtype_lint.lint.settings import Policy, SettingsFinder
from dtype_lint.model.edits import Span
from dtype_lint.model.halves import BOTH, Halves
from dtype_lint.rules.support import likes
from dtype_lint.source.python import Source

FunctionDefinition = ast.FunctionDef | ast.AsyncFunctionDef
_WATCHED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp, ast.IfExp)
_CLOSED = (ast.JoinedStr, ast.Await, ast.Yield, ast.YieldFrom, ast.pattern, ast.arguments)
# These look at their caller's frame or at their own spelling, so they cannot pass through a hook.
_MAGIC = frozenset({"super", "locals", "vars", "eval", "exec", "dir", "range", "len", "isinstance"})
_COMPILED = ("script", "script_method", "njit", "constexpr")


def span_of(node: ast.expr | ast.stmt) -> Span:
    assert node.end_lineno is not None and node.end_col_offset is not None
    return Span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


class Known(NamedTuple):
    """What holds at a statement in every run that works, and not only in the one that was seen."""

    arrays: set[str]
    floating: set[str]
    in_keras_layer: bool


@dataclass(eq=False)
class Statement:
    number: int
    file: "File"
    node: ast.stmt
    function: FunctionDefinition
    top_line: int  # Where the top-level definition that holds it begins.
    expressions: list["Expression"] = field(default_factory=list)  # Operands before their users.

    @property
    def value(self) -> "Expression | None":
        """The expression that it assigns or returns."""
        return self.file.by_node.get(getattr(self.node, "value", None))

    @cached_property
    def known(self) -> Known:
        file = self.file
        with Checker().graph(
            file.path, file.source.text, file.tree, Policy((), ()), record=True
        ) as graph:
            if (site := graph.site_of(self.node)) is None:
                return Known(set(), set(), False)
            arrays = {n: v for n, v in site.scope.items() if certainty.is_array(v, site)}
            floating = {name for name, each in arrays.items() if certainty.is_floating(each, site)}
            layer = likes.layer_at(site)
            return Known({*arrays}, floating, layer is not None and layer.cls.declared)

    @property
    def last_line(self) -> int:
        own = [each.span.end_line for each in self.expressions]
        return max([self.node.lineno, *own]) if hasattr(self.node, "body") else self.span.end_line

    @property
    def span(self) -> Span:
        return span_of(self.node)


@dataclass(eq=False)
class Expression:
    number: int
    node: ast.expr
    statement: Statement

    @property
    def file(self) -> "File":
        return self.statement.file

    @property
    def span(self) -> Span:
        return span_of(self.node)

    @cached_property
    def text(self) -> str:
        return ast.unparse(self.node)

    @property
    def written(self) -> str:
        """Its source as it stands, if that takes one line."""
        is_one_line = self.span.line == self.span.end_line
        return (
            is_one_line and ast.get_source_segment(self.file.source.text, self.node)
        ) or self.text

    def shows_floating(self, dtype: str) -> bool:
        """Tell whether source text surely gives a floating dtype here."""
        tensor = dtype.removesuffix(".dtype")
        return (
            tensor == dtype or dtype.startswith("self.") or tensor in self.statement.known.floating
        )

    @property
    def callee(self) -> "Expression | None":
        return self.file.by_node.get(self.node.func) if isinstance(self.node, ast.Call) else None

    @cached_property
    def operands(self) -> list["Expression"]:
        """What it computes with: for a method call, the receiver and the arguments."""
        match self.node:
            case ast.Call(func=func, args=args, keywords=keywords):
                receiver = [func.value] if isinstance(func, ast.Attribute) else []
                parts = [*receiver, *args, *(each.value for each in keywords)]
            case ast.BinOp(left=left, right=right) | ast.IfExp(body=left, orelse=right):
                parts = [left, right]
            case ast.UnaryOp(operand=only) | ast.Subscript(value=only) | ast.Attribute(value=only):
                parts = [only]
            case _:
                parts = []
        return self.file.among(parts)


class File:
    def __init__(self, source: Source, first_number: int) -> None:
        self.source, self.path = source, source.path
        self.tree = source.parse()
        self.statements: list[Statement] = []
        self.by_node: dict[object, Expression] = {}
        self.next_number = first_number
        self.module = Module(source.path, source.text, self.tree)
        for top in self.tree.body:
            decorators = getattr(top, "decorator_list", ())
            self._add(top, None, min(each.lineno for each in (top, *decorators)))

    @cached_property
    def uses(self) -> frozenset[str]:
        return frozenset(uses_at(self.path))

    def among(self, nodes: list[ast.expr]) -> list[Expression]:
        """Return the numbered expressions among some nodes, looking into lists and tuples."""
        found = []
        for node in nodes:
            if isinstance(node, ast.List | ast.Tuple):
                found += self.among(node.elts)
            elif node in self.by_node:
                found.append(self.by_node[node])
        return found

    def statement_at(self, line: int) -> Statement | None:
        holding = [s for s in self.statements if s.node.lineno <= line <= s.last_line]
        return holding[-1] if holding else None

    def _number(self) -> int:
        self.next_number += 1
        return self.next_number - 1

    def _add(self, node: ast.AST, function: FunctionDefinition | None, top_line: int) -> None:
        if isinstance(node, FunctionDefinition):
            if any(ast.unparse(each).endswith(_COMPILED) for each in node.decorator_list):
                return  # Its source is compiled by something other than Python.
            function = node
        elif isinstance(node, ast.ClassDef):
            function = None
        elif isinstance(node, ast.stmt) and function is not None:
            statement = Statement(self._number(), self, node, function, top_line)
            annotation = getattr(node, "annotation", None)
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr) and child is not annotation:
                    for each in self._watched(child):
                        self.by_node[each] = Expression(self._number(), each, statement)
                        statement.expressions.append(self.by_node[each])
            self.statements.append(statement)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                self._add(child, function, top_line)

    def _watched(self, node: ast.AST) -> Iterator[ast.expr]:
        if isinstance(node, _CLOSED) or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return
        if isinstance(node, ast.Name) and node.id in _MAGIC:
            return
        if not self._is_imported(node):
            for child in ast.iter_child_nodes(node):
                if not (
                    isinstance(node, ast.Call) and child is node.func and self._is_imported(child)
                ):
                    yield from self._watched(child)
        is_number = isinstance(node, ast.Constant) and type(node.value) in (int, float)
        is_dtype = isinstance(node, ast.Constant) and "float" in str(node.value)[:8]
        if isinstance(node, ast.expr) and (is_number or is_dtype or isinstance(node, _WATCHED)):
            yield node

    def _is_imported(self, node: ast.AST) -> bool:
        """Tell whether it is a dotted name such as `tf.nn.softmax`, whose parts say nothing."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self.module.imported_names.values()


class Program:
    """The files that a repair may change."""

    def __init__(self, sources: list[Source]) -> None:
        self.halves: Halves = BOTH  # Those that a step widens.
        self.files: dict[str, File] = {}
        self.expressions: dict[int, Expression] = {}
        number = 0
        for source in sources:
            file = self.files[source.path] = File(source, number)
            self.expressions |= {each.number: each for each in file.by_node.values()}
            number = file.next_number

    def keep_only(self, paths: set[str]) -> None:
        self.files = {path: file for path, file in self.files.items() if path in paths}
        self.expressions = {n: e for n, e in self.expressions.items() if e.file.path in paths}

    def statement_at(self, path: str, line: int) -> Statement | None:
        return self.files[path].statement_at(line) if path in self.files else None


@cache
def uses_at(path: str) -> tuple[str, ...]:
    return SettingsFinder().for_file(path).policy_for(path).plan.uses
