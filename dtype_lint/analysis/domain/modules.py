"""A parsed module, and its top-level names."""

import ast
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from dtype_lint.analysis.domain import outlines
from dtype_lint.analysis.domain.outlines import Outline
from dtype_lint.frameworks import ENTRY_POINTS, PACKAGES
from dtype_lint.frameworks.arrays import KERAS, NO_FRAMEWORK, TF, Framework

CONSTRUCTORS = ("__init__", "__post_init__", "build", "setup")
_NOT_HELPERS = frozenset(ENTRY_POINTS + CONSTRUCTORS)
_LARGEST_IMPORTED_HELPER = 60  # statements
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


class Binding(NamedTuple):
    """A top-level statement that gives a name its value."""

    statement: ast.stmt
    alias: ast.alias | None
    conditional: bool


class Members(NamedTuple):
    methods: dict[str, ast.FunctionDef]
    fields: dict[str, ast.expr | None]


class Module:
    """One file. It holds only syntax, so that many checks can share it."""

    def __init__(self, path: str, text: str, tree: ast.Module) -> None:
        self.path, self.tree, self.text, self.size = path, tree, text, len(text)
        self._outlines: dict[ast.AST, Outline] = {}
        self._sizes: dict[ast.AST, int] = {}
        self._spelt: dict[str, bool] = {}
        self._members: dict[ast.ClassDef, Members] = {}
        self.bindings: dict[str, list[Binding]] = {}
        self.star_imports: list[ast.ImportFrom] = []
        self.frameworks: set[Framework] = set()
        self._index(tree.body, conditional=False)
        if TF in self.frameworks:
            self.frameworks.discard(KERAS)
        self.framework = next(iter(self.frameworks)) if len(self.frameworks) == 1 else NO_FRAMEWORK

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def float32_layers(self) -> list[str]:
        """The layers that stay float32 in a half-precision model, as Hugging Face lists them."""
        return [
            item.value
            for node in self.tree.body
            if isinstance(node, ast.ClassDef)
            for name, listed in self.members(node).fields.items()
            if name.startswith("_keep_in_fp32")
            for item in getattr(listed, "elts", ())
            if isinstance(item, ast.Constant) and isinstance(item.value, str)
        ]

    @cached_property
    def imported_names(self) -> dict[str, str]:
        """This file's top-level name for each dotted name that it imports."""
        found: dict[str, str] = {}
        for name, bindings in self.bindings.items():
            node, alias, _ = next((each for each in bindings if each.alias), bindings[0])
            if alias is None or not (bindings[-1].alias or bindings[-1].conditional):
                continue
            if isinstance(node, ast.ImportFrom):
                found.setdefault(f"{'.' * node.level}{node.module}.{alias.name}", name)
            else:
                found.setdefault(alias.name if alias.asname else name, name)
        return found

    def top_level_name(self, line: int) -> str:
        """Return the name of the class or function around a line, or "" for the script."""
        node = next((each for each in self.tree.body if line <= (each.end_lineno or 0)), None)
        return node.name if isinstance(node, _DEFINITIONS) else ""

    def outline(self, function: ast.AST) -> Outline:
        if function not in self._outlines:
            self._outlines[function] = outlines.outline(function)
        return self._outlines[function]

    def size_of(self, function: ast.AST) -> int:
        if function not in self._sizes:
            self._sizes[function] = outlines.size(function)
        return self._sizes[function]

    def is_long_helper(self, function: ast.AST) -> bool:
        is_helper = getattr(function, "name", "") not in _NOT_HELPERS
        return is_helper and self.size_of(function) > _LARGEST_IMPORTED_HELPER

    def spells(self, *words: str) -> bool:
        """Tell whether the code, as opposed to its comments, has any of some words."""
        return any(map(self._spells, words))

    def _spells(self, word: str) -> bool:
        if word not in self._spelt:
            ends = [0, *(node.end_lineno or 0 for node in self.tree.body)]
            self._spelt[word] = word in self.text and any(
                word in spelling
                for node, start, end in zip(self.tree.body, ends, ends[1:], strict=False)
                if word in "".join(self.lines[max(start - 1, 0) : end])
                for spelling in outlines.spellings(node)
            )
        return self._spelt[word]

    def members(self, definition: ast.ClassDef) -> Members:
        """Return a class's own methods, and its fields with their defaults."""
        if definition not in self._members:
            methods, fields = self._members[definition] = Members({}, {})
            for node in definition.body:
                if isinstance(node, ast.FunctionDef):
                    if not (node.decorator_list and _is_a_setter(node)):
                        methods[node.name] = node
                elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                    fields[node.target.id] = node.value
                elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                    fields[node.targets[0].id] = node.value
        return self._members[definition]

    def drop_long_helpers(self) -> None:
        """Free the bodies that no importer follows. They are most of a base class."""
        dropped = 0
        for top in self.tree.body:
            for node in top.body if isinstance(top, ast.ClassDef) else [top]:
                lines = (node.end_lineno or 0) - node.lineno
                may_be_long = lines > _LARGEST_IMPORTED_HELPER
                if may_be_long and isinstance(node, ast.FunctionDef) and self.is_long_helper(node):
                    dropped += lines
                    node.body = [ast.copy_location(ast.Pass(), node)]
        self.size -= self.size * dropped // (self.text.count("\n") + 1)

    def _bind(self, name: str, binding: Binding) -> None:
        self.bindings.setdefault(name, []).append(binding)

    def _note_package(self, dotted: str) -> None:
        if framework := PACKAGES.get(dotted.partition(".")[0]):
            self.frameworks.add(framework)

    def _index(self, body: Iterable[ast.stmt], conditional: bool) -> None:
        for node in body:
            if isinstance(node, _DEFINITIONS):
                self._bind(node.name, Binding(node, None, conditional))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                self._index_import(node, conditional)
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    for name in target.elts if isinstance(target, ast.Tuple) else [target]:
                        if isinstance(name, ast.Name) and node.value:
                            self._bind(name.id, Binding(node, None, conditional))
            elif isinstance(node, ast.If):
                self._index(node.body + node.orelse, True)
            elif isinstance(node, ast.Try):
                handlers = [inner for handler in node.handlers for inner in handler.body]
                self._index(node.body + node.orelse + handlers, True)
            elif isinstance(node, ast.With):
                self._index(node.body, conditional)

    def _index_import(self, node: ast.Import | ast.ImportFrom, conditional: bool) -> None:
        if isinstance(node, ast.ImportFrom) and not node.level:
            self._note_package(node.module or "")
        for alias in node.names:
            if isinstance(node, ast.Import):
                self._note_package(alias.name)
            elif alias.name == "*":
                self.star_imports.append(node)
                continue
            name = alias.asname or alias.name.partition(".")[0]
            self._bind(name, Binding(node, alias, conditional))


def _is_a_setter(method: ast.FunctionDef) -> bool:
    return any(getattr(each, "attr", "") in ("setter", "deleter") for each in method.decorator_list)
