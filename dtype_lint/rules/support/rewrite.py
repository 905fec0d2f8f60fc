"""Describe a fix in the file's own names. The result is plain data; `fixers` applies it."""

import ast
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count

from dtype_lint.analysis.domain.frames import Frame, Site
from dtype_lint.analysis.domain.objects import External
from dtype_lint.analysis.graph import Graph
from dtype_lint.analysis.proofs import statement_room
from dtype_lint.analysis.proofs.points import Point
from dtype_lint.fixers import imports
from dtype_lint.fixers.spelling import Around, Speller, needs_brackets
from dtype_lint.frameworks import canonical
from dtype_lint.frameworks.arrays import JAX, KERAS, TF, TORCH, Framework
from dtype_lint.model.edits import (
    AddKeyword,
    Define,
    Edit,
    Fix,
    InsertAfter,
    InsertBefore,
    Lift,
    Prefer,
    Replace,
    Span,
    Wrap,
)

Way = Callable[["Rewrite"], None]


class Unfixable(Exception):
    """No edit is known to be right here."""


def span(node: ast.AST) -> Span:
    try:
        return Span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)  # type: ignore[attr-defined]
    except AttributeError:
        raise Unfixable from None


def required(text: str | None) -> str:
    if text is None:
        raise Unfixable
    return text


class Rewrite:
    """Collects the edits of one fix. It is safe until something gives it a doubt."""

    def __init__(self, graph: Graph, names_taken: Iterable[tuple[ast.AST, str]] = ()) -> None:
        self.graph = graph
        self.edits: dict[object, Edit] = {}
        self.doubt = ""
        self.layer_guards = 0  # Each is four lines that ask one layer for its dtype.
        self._names = set(names_taken)  # With the function of each.

    def doubts(self, reason: str) -> None:
        """Say what could break, in words that follow "unsafe, as"."""
        self.doubt = self.doubt or reason

    def add(self, edit: Edit) -> None:
        """Add an edit, unless another context has already asked for one of its kind there."""
        is_placed = not isinstance(edit, Define | InsertBefore)
        self.edits.setdefault((type(edit), edit[0] if is_placed else edit), edit)

    def best_way(self, *ways: Way) -> "Rewrite | None":
        """Return the first way that is safe, or else the first that works."""
        fallback = None
        for way in ways:
            trial = Rewrite(self.graph, self._names)
            try:
                way(trial)
            except Unfixable:
                continue
            if trial.edits and not trial.doubt:
                return trial
            fallback = fallback or (trial if trial.edits else None)
        return fallback

    def take(self, other: "Rewrite | None") -> None:
        if other is None:
            raise Unfixable
        for edit in other.edits.values():
            self.add(edit)
        self._names |= other._names
        self.layer_guards += other.layer_guards
        self.doubts(other.doubt)

    def editable(self, node: ast.AST, site: Site) -> Span:
        """Return the span of an expression of this file that yields exactly one value."""
        written = isinstance(getattr(node, "ctx", None), ast.Store)
        if written or isinstance(node, ast.Starred) or not isinstance(node, ast.expr):
            raise Unfixable
        if site.frame.module is not self.graph.module:
            raise Unfixable
        return span(node)

    def point(self, node: ast.AST, site: Site) -> Point:
        """Return what is proved of an expression of this file."""
        point = self.graph.proofs.at(node) if site.frame.module is self.graph.module else None
        if point is None:
            raise Unfixable
        return point

    def source(self, node: ast.AST) -> str:
        """Return an expression as it is written, if that takes one line."""
        line, column, end_line, end_column = span(node)
        if line != end_line:
            return ast.unparse(node)
        return self.graph.module.lines[line - 1].encode()[column:end_column].decode()

    def around(self, node: ast.AST, site: Site, text: Around) -> None:
        self.add(Wrap(self.editable(node, site), *text))

    def replace(self, node: ast.AST, site: Site, text: str) -> None:
        self.add(Replace(self.editable(node, site), text))

    def prefer(self, node: ast.AST, site: Site, text: str, test: str) -> None:
        """Use `text` if a test holds, and otherwise the expression as it is."""
        self.add(
            Prefer(
                self.editable(node, site),
                f"{text} if {test} else ",
                needs_brackets(node, site.statement),
            )
        )

    def as_operand(self, node: ast.AST, site: Site, conditional: str) -> str:
        """Return a conditional expression, in brackets if it needs them in a node's place."""
        return f"({conditional})" if needs_brackets(node, site.statement) else conditional

    def replace_method(
        self, call: ast.AST, site: Site, text: str, keep_arguments: bool = False
    ) -> None:
        """Write another method, or a whole other method call, on the same receiver."""
        function = getattr(call, "func", None)
        if not isinstance(function, ast.Attribute):
            raise Unfixable
        _, _, line, column = self.editable(function, site)
        end = span(function if keep_arguments else call)
        self.add(Replace(Span(line, column - len(function.attr), *end[2:]), text))

    def keyword(self, node: ast.AST, site: Site, name: str, text: str) -> None:
        if not isinstance(node, ast.Call) or any(k.arg in (name, None) for k in node.keywords):
            raise Unfixable
        self.add(AddKeyword(self.editable(node, site), name, text))

    def scratch_name(self, point: Point, wanted: str) -> str:
        """Return a name for a variable that is dead before the next edit of this fix."""
        taken = statement_room.names_in_use(point)
        taken |= {name for root, name in self._names if root is point.unit.root}
        candidates = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
        return next(each for each in candidates if each not in taken)

    def fresh_name(self, point: Point, wanted: str) -> str:
        name = self.scratch_name(point, wanted)
        self._names.add((point.unit.root, name))
        return name

    def before(self, point: Point, lines: str) -> None:
        if not statement_room.has_own_lines(point):
            raise Unfixable
        self.add(InsertBefore(span(point.statement), lines))

    def lift(self, point: Point, name: str, then: str = "", use: str = "") -> None:
        """Give an expression a name, on the line above its statement."""
        if isinstance(point.node, ast.Starred) or not statement_room.can_lift(point):
            raise Unfixable
        self.add(
            Lift(span(point.node), span(point.statement), name, then and f"\n{then}", use or name)
        )

    def follow(
        self, point: Point, wanted: str, lines: Callable[[str], str], reads: str = ""
    ) -> None:
        """Add lines that get the value in a variable, and may change it before it is used.

        `reads` is an expression that the lines need as it was before the statement.
        """
        name = statement_room.assigned_name(point)
        if name and name != reads.partition(".")[0] and statement_room.has_own_lines(point):
            self.add(InsertAfter(span(point.statement), lines(name)))
        elif isinstance(point.node, ast.Name) and statement_room.can_rebind(point):
            self.before(point, lines(point.node.id))
        else:
            name = self.fresh_name(
                point, f"{point.node.id}_cast" if isinstance(point.node, ast.Name) else wanted
            )
            self.lift(point, name, lines(name))

    def is_taken(self, name: str, site: Site) -> bool:
        frame: Frame | None = site.frame
        while frame is not None and name not in frame.scope and name not in frame.older:
            frame = frame.outer
        return frame is not None

    def builtin(self, name: str, site: Site) -> str:
        if self.is_taken(name, site) or name in self.graph.module.bindings:
            raise Unfixable
        return name

    def speller(self, framework: Framework, site: Site) -> Speller:
        if framework not in (TORCH, TF, KERAS, JAX):
            raise Unfixable
        module = self.graph.module
        has_ops = framework == KERAS and imports.uses_keras_3(module.imported_names, module.spells)
        return Speller(framework, partial(self._spell, site=site), has_ops)

    def _spell(self, dotted: str, site: Site) -> str:
        """Return how this file says a dotted name, importing its package if it must."""
        module = self.graph.module
        known = {d: n for d, n in module.imported_names.items() if not self.is_taken(n, site)}
        local = {v.name: name for name, v in site.scope.items() if isinstance(v, External)}
        spelling = imports.spell(dotted, known, local)
        if spelling.package:
            bound = self.graph.definitions.resolve_name(spelling.alias)
            is_same = isinstance(bound, External) and bound.name == canonical(spelling.package)
            if self.is_taken(spelling.alias, site) or not (bound is None or is_same):
                raise Unfixable
            if bound is None:
                line = getattr(site.statement, "lineno", 1)
                self.add(imports.new_import(spelling, module.tree, line))
        return spelling.text


def attempt(graph: Graph, summary: str, *ways: Way) -> Fix | None:
    """Return the fix from the first way that is safe, or else from the first that works."""
    rewrite = Rewrite(graph).best_way(*ways)
    if rewrite is None:
        return None
    summary += f"; unsafe, as {rewrite.doubt}" if rewrite.doubt else ""
    return Fix(tuple(rewrite.edits.values()), not rewrite.doubt, summary)
