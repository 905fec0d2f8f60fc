"""Choose a fix, as plain data. `fixers` spells it, and only when edits are asked for."""

import ast
import warnings
from collections.abc import Callable
from functools import cached_property

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain.frames import Frame, Site
from dtype_lint.analysis.domain.modules import Module
from dtype_lint.analysis.domain.objects import External
from dtype_lint.analysis.graph import Graph
from dtype_lint.fixers import imports
from dtype_lint.frameworks import PACKAGES, canonical
from dtype_lint.frameworks.arrays import JAX, KERAS, TF, TORCH
from dtype_lint.model import uses
from dtype_lint.model.edits import AddKeyword, Define, Edit, InsertBefore, Replace, Span, Wrap
from dtype_lint.model.intents import CastLike, Dialect, Fix, Intent, MakeLike

Way = Callable[["Rewrite"], None]

_NEED = {"jax": ("flax", "equinox", "haiku", "optax"), "tensorflow": ("tf_keras", "sonnet")}
_FOR_THOSE_WHO_SCRIPT = ("is_scripting", "jit.ignore", "jit.unused", "jit.export", "script_method")


class Unfixable(Exception):
    """No edit is known to be right here."""


def span(node: ast.AST) -> Span:
    try:
        return Span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)  # type: ignore[attr-defined]
    except AttributeError:
        raise Unfixable from None


def is_plain(node: ast.AST) -> bool:
    """Tell whether an expression only reads a name, its attributes and fixed items."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Constant):
            return False
        node = node.value
    return isinstance(node, ast.Name)


class Rewrite:
    """Collects the changes of one fix. It is safe until something gives it a doubt."""

    def __init__(self, graph: Graph, names: frozenset[str] = frozenset()) -> None:
        self.graph = graph
        self.changes: dict[object, Intent | Edit] = {}
        self.doubt = ""
        self.names = names  # Those that it has brought in.
        self.dialect = Dialect()

    def doubts(self, reason: str) -> None:
        """Say what could break, in words that follow "unsafe, as"."""
        self.doubt = self.doubt or reason

    def add(self, change: Intent | Edit) -> None:
        """Add one, unless another context has already asked for one of its kind there."""
        is_placed = not isinstance(change, Define | InsertBefore)
        self.changes.setdefault((type(change), change[0] if is_placed else change), change)

    def intend(self, intent: Intent, site: Site) -> None:
        if intent.framework not in (TORCH, TF, KERAS, JAX):
            raise Unfixable
        is_a_cast = isinstance(intent, MakeLike | CastLike) and intent.framework != JAX
        if is_a_cast and intent.like and intent.like.may_be_integer:
            self.doubts(f"`{intent.like.text}` may hold integers")
            intent = intent._replace(like=intent.like._replace(may_be_integer=False))
        module = self.graph.module
        has_ops = intent.framework == KERAS and imports.uses_keras_3(
            module.imported_names, module.spells
        )
        namespace = JAX.namespace if intent.framework == JAX else intent.framework
        known = self._imports(f"{namespace}.any", site)
        used = self.dialect.uses | {each for each in uses.USES if self.is_used(each, site)}
        self.dialect = Dialect(tuple(known.items()), has_ops or self.dialect.has_keras_ops, used)
        self.add(intent)

    def is_used(self, use: str, site: Site) -> bool:
        shown = self.graph.scenario.uses
        return use in shown or (use == uses.TORCHSCRIPT and _is_scripted(site.frame, shown))

    def best_way(self, *ways: Way) -> "Rewrite | None":
        """Return the first way that is safe, or else the first that works."""
        fallback = None
        for way in ways:
            trial = Rewrite(self.graph, self.names)
            try:
                way(trial)
            except Unfixable:
                continue
            if trial.changes and not trial.doubt:
                return trial
            fallback = fallback or (trial if trial.changes else None)
        return fallback

    def take(self, other: "Rewrite | None") -> None:
        if other is None:
            raise Unfixable
        for change in other.changes.values():
            self.add(change)
        self.names |= other.names
        mine, theirs = self.dialect, other.dialect
        self.dialect = Dialect(
            theirs.imports or mine.imports,
            theirs.has_keras_ops or mine.has_keras_ops,
            theirs.uses | mine.uses,
        )
        self.doubts(other.doubt)

    def editable(self, node: ast.AST, site: Site) -> Span:
        """Return the span of an expression of this file that yields exactly one value."""
        written = isinstance(getattr(node, "ctx", None), ast.Store)
        if written or isinstance(node, ast.Starred) or not isinstance(node, ast.expr):
            raise Unfixable
        if site.frame.module is not self.graph.module:
            raise Unfixable
        return span(node)

    def source(self, node: ast.AST) -> str:
        """Return an expression as it is written, if that takes one line."""
        line, column, end_line, end_column = span(node)
        if line != end_line:
            return ast.unparse(node)
        return self.graph.module.lines[line - 1].encode()[column:end_column].decode()

    def around(self, node: ast.AST, site: Site, prefix: str, suffix: str) -> None:
        self.add(Wrap(self.editable(node, site), prefix, suffix))

    def replace(self, node: ast.AST, site: Site, text: str) -> None:
        self.add(Replace(self.editable(node, site), text))

    def method_of(self, call: ast.AST, site: Site, with_arguments: bool = True) -> Span:
        """Return the span of what follows the dot in a method's call."""
        function = getattr(call, "func", None)
        if not isinstance(function, ast.Attribute):
            raise Unfixable
        _, _, line, column = self.editable(function, site)
        return Span(
            line, column - len(function.attr), *span(call if with_arguments else function)[2:]
        )

    def call_without(self, keyword: str, node: ast.AST, site: Site) -> Span:
        if not isinstance(node, ast.Call) or any(k.arg in (keyword, None) for k in node.keywords):
            raise Unfixable
        return self.editable(node, site)

    def keyword(self, node: ast.AST, site: Site, name: str, text: str) -> None:
        self.add(AddKeyword(self.call_without(name, node, site), name, text))

    def builtin(self, name: str, site: Site) -> str:
        if _is_bound(name, site) or name in self.graph.module.bindings:
            raise Unfixable
        return name

    def library_name(self, dotted: str, site: Site) -> str:
        """Return how this file says a dotted name, importing its package if it must."""
        spelling = imports.spell(dotted, self._imports(dotted, site))
        if spelling.package:
            line = getattr(site.statement, "lineno", 1)
            self.add(imports.new_import(spelling, self.graph.module.tree, line))
        return spelling.text

    def _imports(self, needed: str, site: Site) -> dict[str, str]:
        """Return the frameworks' names here. It must be possible to say `needed` with them."""
        known = {
            dotted: name
            for dotted, name in self.graph.module.imported_names.items()
            if (dotted.partition(".")[0] in PACKAGES or name == "keras")
            and not _is_bound(name, site)
        }
        known |= {v.name: name for name, v in site.scope.items() if isinstance(v, External)}
        spelling = imports.spell(needed, known)
        bound = self.graph.definitions.resolve_name(spelling.alias) if spelling.package else None
        if isinstance(bound, External) and bound.name == canonical(spelling.package):
            known[spelling.package] = spelling.alias
        elif spelling.package and (bound is not None or _is_bound(spelling.alias, site)):
            raise Unfixable
        elif spelling.package and not _imports_at_top(self.graph.module, spelling.package):
            self.doubts(f"the file would then need `{spelling.package}` to be installed")
        return known


def _imports_at_top(module: Module, package: str) -> bool:
    """Tell whether the file cannot be imported without a package, or one that brings it along."""
    root = package.partition(".")[0]
    tops = (each for each in module.tree.body if isinstance(each, ast.Import | ast.ImportFrom))
    names = (getattr(top, "module", None) or each.name for top in tops for each in top.names)
    return any(each.partition(".")[0] in (root, *_NEED.get(root, ())) for each in names)


def _is_bound(name: str, site: Site) -> bool:
    frame: Frame | None = site.frame
    while frame is not None and name not in frame.scope and name not in frame.older:
        frame = frame.outer
    return frame is not None


def _is_scripted(frame: Frame, shown: tuple[str, ...]) -> bool:
    """A function is scripted with any function that calls it."""
    module: Module = frame.module
    if "script" not in module.text and not any(each.startswith(uses.SCRIPTED) for each in shown):
        return module.spells(*_FOR_THOSE_WHO_SCRIPT)
    functions = {e.name: e for e in module.tree.body if isinstance(e, ast.FunctionDef)}
    scripted = [
        node
        for node in {*functions.values(), frame.node}
        if uses.SCRIPTED + getattr(node, "name", "") in shown
        or any("script" in heuristics.spelt_name(e) for e in getattr(node, "decorator_list", ()))
    ]
    for node in scripted:
        called = (functions[name] for name in module.outline(node).calls & functions.keys())
        scripted += [each for each in called if each not in scripted]
    return frame.node in scripted or module.spells(*_FOR_THOSE_WHO_SCRIPT)


class Attempt:
    """A fix that is chosen only if its finding is kept."""

    def __init__(self, graph: Graph, summary: str, *ways: Way) -> None:
        self._graph, self._summary, self._ways = graph, summary, ways

    @cached_property
    def fix(self) -> Fix | None:
        try:
            rewrite = Rewrite(self._graph).best_way(*self._ways)
        except Exception as error:  # It must not cost the file its findings.
            warnings.warn(f"no fix in {self._graph.module.path}: {error!r}", RuntimeWarning, 1)
            return None
        if rewrite is None:
            return None
        summary = self._summary + (f"; unsafe, as {rewrite.doubt}" if rewrite.doubt else "")
        return Fix(tuple(rewrite.changes.values()), not rewrite.doubt, summary, rewrite.dialect)
