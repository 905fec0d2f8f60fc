"""Take the imports, definitions and constants of a script, and leave out what it does.

A training script often has no main guard. Running it to get at a class would train again, and
replace its checkpoints.
"""

import ast
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
# Calls that train, write or launch. They are matched against the end of a dotted name.
_WORK = re.compile(
    r"(?:^|\.)(?:save\w*|\w+_save|dump|write|write_(?:text|bytes)|imwrite|imsave"
    r"|to_(?:csv|json|parquet|pickle|hdf|excel|sql)|rmtree|unlink|rmdir"
    r"|os\.(?:remove|rename|replace|system)|shutil\.(?:move|copy\w*)|subprocess\.(?!check_output)\w+"
    r"|backward|step|fit|apply_gradients|train|(?:train|run)_\w+(?<!split)|main|launch|spawn"
    r"|push_to_hub|upload\w*|init_process_group|SummaryWriter|FileHandler|wandb\.init|exit)$"
)
# Calls that set the process up, and so decide what a model is.
_SETTING = re.compile(
    r"(?:^|\.)_?(?:(?:set|register|enable|disable|patch)\w*|\w*seed|load_dotenv|filterwarnings"
    r"|(?:path|environ|config|modules)\.\w+)$"
)
# And those that complete an object that they are given.
_PREPARATION = re.compile(r"(?:^|\.)_?(?:load|init|apply|update|freeze|configure)\w*$")
_MODEL_METHODS = {"forward", "call", "__call__"}


class Definitions(NamedTuple):
    tree: ast.Module
    left_out: dict[str, int]  # The names that are then missing, each with the line that makes it.


def definitions(
    tree: ast.Module, wanted: Iterable[str] | None, *, is_script: bool = False
) -> Definitions | None:
    """Keep what the `wanted` names and the file's models need, or with None, what any name does.

    Returns None for a library, which is run whole. It does no work, and is not known as a script.
    """
    script = _Script(tree)
    if not is_script and not any(each.does_work for each in script.statements):
        return None
    kept = script.needed_for(wanted)
    bound = {name for each in kept for name in each.binds}
    left_out = {name: each.node.lineno for each in script.statements for name in each.binds - bound}
    return Definitions(ast.Module(_only(tree.body, {each.node for each in kept}), []), left_out)


@dataclass(eq=False)
class _Statement:
    """One at the top level, or under its `if`s. For an `if` itself, only the test counts."""

    node: ast.stmt
    under: tuple["_Statement", ...]
    binds: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    reads: set[str] = field(default_factory=set)  # As it runs.
    calls: list[str] = field(default_factory=list)
    does_work: bool = False

    @cached_property
    def mentions(self) -> set[str]:
        """Return the global names that it reads, now or when what it defines is called."""
        return self.reads | _free_names(self.node) if _defines(self.node) else self.reads


class _Script:
    def __init__(self, tree: ast.Module) -> None:
        self._bodies: dict[str, list[ast.FunctionDef]] = {}  # What a call of each name may run.
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                self._bodies.setdefault(node.name, []).append(node)
            elif isinstance(node, ast.ClassDef):
                methods = (each for each in node.body if isinstance(each, ast.FunctionDef))
                made_by = [each for each in methods if each.name.endswith("init__")]
                self._bodies.setdefault(node.name, []).extend(made_by)
        self.statements = list(self._flatten(tree.body, ()))
        self._imported = {n for e in self.statements if type(e.node) in _IMPORTS for n in e.binds}

    def _flatten(self, body: list[ast.stmt], under: tuple[_Statement, ...]) -> Iterator[_Statement]:
        for node in body:
            yield (statement := _Statement(node, under))
            self._note(statement, node.test if isinstance(node, ast.If) else node)
            if isinstance(node, ast.If):
                branches = node.orelse if _is_main_guard(node) else node.body + node.orelse
                yield from self._flatten(branches, (*under, statement))

    def _note(self, statement: _Statement, first: ast.AST) -> None:
        """Follow it into the functions of this file that it calls."""
        statement.binds = _bound_names([first])
        pending: list[ast.AST] = [first]
        for each in pending:
            local = set() if each is first else _local_names(each)
            for node in _running([each] if each is first else getattr(each, "body", [])):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                    statement.reads |= {node.id} - local
                elif isinstance(node, ast.Global):
                    statement.binds.update(node.names)
                elif changed := _changed_name(node):
                    statement.changes |= {changed} - local
                elif isinstance(node, ast.Call):
                    statement.calls.append(name := _dotted(node.func))
                    statement.does_work |= bool(_WORK.search(name)) or _opens_to_write(node)
                    if not name.startswith("super."):
                        called = self._bodies.get(name.rpartition(".")[2], ())
                        pending += [body for body in called if body not in pending]
        # A file cannot be without its classes, whatever their bodies seem to do.
        statement.does_work &= not _defines(first)

    def needed_for(self, wanted: Iterable[str] | None) -> list[_Statement]:
        possible = self._runnable(lambda each: not each.does_work)
        names = {name for each in possible for name in each.binds} if wanted is None else {*wanted}
        # What comes before the first library is imported prepares for it.
        needed = set(takewhile(_imports_no_library, self.statements)).intersection(possible)
        if all(map(_imports_no_library, self.statements)):
            needed.clear()
        while new := [e for e in possible if e not in needed and self._is_needed(e, names)]:
            needed.update(new, *(each.under for each in new))
            names.update(*(each.mentions for each in needed))
        return self._runnable(lambda each: each in needed or _is_inert(each))

    def _is_needed(self, statement: _Statement, names: set[str]) -> bool:
        node = statement.node
        if type(node) in _IMPORTS or _is_model(node) or getattr(node, "decorator_list", None):
            return True
        if (statement.binds | statement.changes - self._imported) & names:
            return True
        if isinstance(node, ast.Expr) and statement.calls:
            prepares = (
                _PREPARATION.search(statement.calls[0]) and statement.reads & names - self._imported
            )
            return bool(prepares or _SETTING.search(statement.calls[0]))
        sets_up = isinstance(node, ast.Assign | ast.Try) and not statement.binds - self._imported
        return sets_up and bool(statement.changes & self._imported)

    def _runnable(self, is_chosen: Callable[[_Statement], bool]) -> list[_Statement]:
        """Return the chosen ones, apart from those that need what another would have made."""
        kept: dict[_Statement, None] = {}
        bound, missing = set[str](), set[str]()
        for each in self.statements:
            is_reached = all(outer in kept for outer in each.under)
            if is_reached and is_chosen(each) and missing.isdisjoint(each.reads - each.binds):
                kept[each] = None
                bound |= each.binds
                missing -= each.binds
            else:
                missing |= each.binds - bound
        return list(kept)


def _imports_no_library(statement: _Statement) -> bool:
    names = (
        getattr(node, "module", None) or alias.name
        for node in ast.walk(statement.node)
        if isinstance(node, _IMPORTS)
        for alias in node.names
    )
    return all(each.partition(".")[0] in sys.stdlib_module_names for each in names)


def _is_inert(statement: _Statement) -> bool:
    is_simple = not isinstance(statement.node, ast.For | ast.While | ast.With | ast.Raise)
    return _defines(statement.node) or (is_simple and not statement.calls)


def _is_model(node: ast.stmt) -> bool:
    if not isinstance(node, ast.ClassDef):
        return False
    methods = {getattr(each, "name", "") for each in node.body}
    return node.name.endswith("Config") or bool(methods & _MODEL_METHODS)


def _defines(node: ast.AST) -> bool:
    return isinstance(node, _DEFINITIONS)


def _is_main_guard(node: ast.If) -> bool:
    test = ast.unparse(node.test)
    return re.search(r"__name__ (==|in) .*__main__|__main__' == __name__", test) is not None


def _running(nodes: Iterable[ast.AST], into_classes: bool = True) -> Iterator[ast.AST]:
    """Yield what runs when these do, outermost first. The body of a function does not."""
    pending = list(nodes)
    for node in pending:
        yield node
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        is_skipped = is_function or (isinstance(node, ast.ClassDef) and not into_classes)
        body = getattr(node, "body", ()) if is_skipped else ()
        pending += [each for each in ast.iter_child_nodes(node) if each not in body]


def _bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    found = list(_running(nodes, into_classes=False))
    loops = [each.target for each in found if isinstance(each, ast.comprehension)]
    inner = {part for each in loops for part in ast.walk(each)}
    for node in found:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in inner:
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, _DEFINITIONS):
            names.add(node.name)
    return names


def _local_names(function: ast.AST) -> set[str]:
    names, shared = set[str](), set[str]()
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Global):
            shared.update(node.names)
    return names - shared


def _free_names(node: ast.AST) -> set[str]:
    if isinstance(node, ast.ClassDef):
        return {name for each in node.body for name in _free_names(each)}
    local = _local_names(node) if _defines(node) else set()
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - local


def _changed_name(node: ast.AST) -> str:
    """Return `a` for `a.b = c`, `a[b] = c`, and a statement `a.b(c)`."""
    if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "func", 0), ast.Attribute):
        return _dotted(node.value).partition(".")[0]
    is_part = isinstance(node, ast.Attribute | ast.Subscript)
    is_store = is_part and not isinstance(getattr(node, "ctx", None), ast.Load)
    return _dotted(node).partition(".")[0] if is_store else ""


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Call | ast.Subscript):
        return _dotted(node.func if isinstance(node, ast.Call) else node.value)
    return getattr(node, "id", "")


def _opens_to_write(call: ast.Call) -> bool:
    if not re.search(r"(^|\.)(open|File)$", _dotted(call.func)):
        return False
    given = (getattr(each, "value", "") for each in (*call.args, *(k.value for k in call.keywords)))
    return any(re.fullmatch(r"[bt]?([wax]|r[bt]?\+)[bt+]*", str(each)) for each in given)


def _only(body: list[ast.stmt], kept: set[ast.stmt]) -> list[ast.stmt]:
    chosen = [node for node in body if node in kept]
    for node in chosen:
        if isinstance(node, ast.If):
            node.body = _only(node.body, kept) or [ast.copy_location(ast.Pass(), node)]
            node.orelse = _only(node.orelse, kept)
    return chosen
