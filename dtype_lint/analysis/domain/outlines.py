"""Read from its syntax alone whether code can matter. Comments and docstrings never count."""

import ast
import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from dtype_lint.frameworks import FUNCTIONS, LAYERS, METHODS, NICKNAMES, PACKAGES
from dtype_lint.frameworks.ops import Op

# The operations that start a hazard or are one. Code with none of them only passes values on.
_COMPUTING = frozenset(
    name.rpartition(".")[2]
    for table in (FUNCTIONS, LAYERS, *METHODS.values())
    for name, api in table.items()
    if api.op not in (Op.MOVE, Op.CALL, Op.LOGICAL, Op.RANK)
)
_MAKERS = (
    "zeros", "ones", "full", "fill", "arange", "linspace", "eye", "rand", "randn", "uniform",
    "normal", "tensor", "constant", "array", "cast", "finfo", "float", "_weight", "_buffer",
    "Variable", "Parameter",
)  # fmt: skip
_BLOCK_FIELDS = ("body", "orelse", "handlers", "finalbody", "cases")
_HOLDERS: tuple[type[ast.AST], ...] = (
    ast.Module, ast.ExceptHandler, ast.match_case, *ast.stmt.__subclasses__()
)  # fmt: skip
_BLOCKS = {
    kind: blocks for kind in _HOLDERS if (blocks := [f for f in _BLOCK_FIELDS if f in kind._fields])
}
_CHILDREN: dict[type, tuple[str, ...]] = {
    ast.Call: ("func", "args", "keywords"),
    ast.Dict: ("values",),
    ast.UnaryOp: ("operand",),
    ast.BinOp: ("left", "right"),
    ast.BoolOp: ("values",),
    ast.Try: ("body", "orelse"),
    ast.Match: ("cases",),
    **dict.fromkeys((ast.Tuple, ast.List), ("elts",)),
    **dict.fromkeys((ast.ListComp, ast.GeneratorExp), ("elt",)),
    **dict.fromkeys((ast.If, ast.IfExp, ast.For, ast.While), ("body", "orelse")),
    **dict.fromkeys(
        (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.With, ast.Lambda, ast.match_case),
        ("body",),
    ),
    **dict.fromkeys(
        (
            ast.keyword, ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Expr,
            ast.Attribute, ast.Subscript, ast.DictComp, ast.Yield, ast.Starred,
        ),
        ("value",),
    ),
}  # fmt: skip
_TELLING = frozenset({ast.Attribute, ast.Call, ast.BinOp, ast.AugAssign})
_TRAINERS = ("accelerate", "lightning", "pytorch_lightning", "trl")
_LIBRARY_NAMES = frozenset({*PACKAGES, *NICKNAMES, *_TRAINERS})
_ENTRIES = ("forward", "call")
_OTHER_FRAMEWORKS = ("paddle", "mindspore", "mxnet", "oneflow", "chainer", "jittor", "mlx")
_WORDS = (*PACKAGES, *_TRAINERS, *(f"{name}." for name in NICKNAMES))
_IMPORT = re.compile(
    rf"import(?: [\w., *]*?| \([^)]*?)(?:\b(?:{'|'.join(_LIBRARY_NAMES)})\b|\*)"
    rf"|from (?:{'|'.join((*PACKAGES, *_TRAINERS))})"
)
# The fields that hold text, numbers, operators and contexts, and so nothing to descend into.
_LEAF_FIELDS = frozenset({
    "id", "attr", "arg", "name", "asname", "module", "level", "ctx", "op", "ops", "kind", "rest",
    "type_comment", "conversion", "simple", "is_async", "kwd_attrs", "tag", "str",
})  # fmt: skip


class _NodeFields(dict[type, tuple[str, ...]]):
    def __missing__(self, kind: type) -> tuple[str, ...]:
        is_leaf = kind in (ast.Constant, ast.MatchSingleton, ast.Global, ast.Nonlocal)
        fields = () if is_leaf else getattr(kind, "_fields", ())
        is_alias = kind.__name__ == "TypeAlias"  # Its name is a node.
        self[kind] = tuple(each for each in fields if is_alias or each not in _LEAF_FIELDS)
        return self[kind]


_FIELDS = _NodeFields()


def walk(root: ast.AST, opaque: Container[type] = ()) -> list[ast.AST]:
    """Do as `ast.walk`, but without operators and contexts, and in a fifth of the time.

    Nodes of the `opaque` types are listed without what is in them, unless one is the root.
    """
    nodes = [root]
    for node in nodes:
        kind = type(node)
        if kind in opaque and node is not root:
            continue
        for field in _FIELDS[kind]:
            child = getattr(node, field)
            if type(child) is list:
                nodes += child
            else:
                nodes.append(child)
    return list(filter(None, nodes))


class Outline(NamedTuple):
    calls: frozenset[str]  # The last part of each name that is called.
    makes_tensors: bool  # Or a dtype, or a layer.
    reads_data: bool  # As an input pipeline of TensorFlow's does.


def _nodes(definition: ast.AST) -> Iterator[ast.AST]:
    """Yield the calls, attributes and arithmetic whose values may be kept."""
    queue = [definition]
    for node in queue:
        if (kind := type(node)) in _CHILDREN:
            if kind in _TELLING:
                yield node
            for field in _CHILDREN[kind]:
                child = getattr(node, field)
                if type(child) is list:
                    queue += child
                else:
                    queue.append(child)


def outline(function: ast.AST) -> Outline:
    calls, makes, reads = set(), False, False
    for node in _nodes(function):
        if type(node) is ast.Attribute:
            inner, name = node.value, node.attr
            if type(inner) is ast.Attribute:
                parent = inner.attr
                reads |= parent in ("io", "data") or (parent == "image" and name != "resize")
            else:
                parent = inner.id if type(inner) is ast.Name else ""
            makes |= name in ("range", "param") or (parent in ("nn", "layers") and name < "a")
        elif type(node) is ast.Call:
            calls.add(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
    return Outline(frozenset(calls), makes or any(each.endswith(_MAKERS) for each in calls), reads)


def computes(definition: ast.AST, own_names: Container[str]) -> bool:
    """Tell whether there is arithmetic, or a call of a framework or of one of `own_names`."""
    for node in _nodes(definition):
        kind = type(node)
        if kind is ast.BinOp or kind is ast.AugAssign:
            if not _is_bookkeeping(node):
                return True
        elif isinstance(node, ast.Call):
            name = getattr(node.func, "id", "")
            if getattr(node.func, "attr", "") in _COMPUTING or name in ("float", "abs"):
                return True
            if name in own_names:
                return True
    return False


def _is_bookkeeping(operation: ast.AST) -> bool:
    """Recognise arithmetic on strings and lists."""
    for field in ("left", "right", "value"):
        side = getattr(operation, field, None)
        if isinstance(side, ast.JoinedStr | ast.List | ast.Tuple) or _is_string(side):
            return True
    return False


def _is_string(node: object) -> bool:
    return type(node) is ast.Constant and type(node.value) is str


def _statements(parent: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements that do something, with those in them."""
    queue = [parent]
    for node in queue:
        for field in _BLOCKS[type(node)]:
            for inner in getattr(node, field):
                kind = type(inner)
                if kind in _BLOCKS:
                    queue.append(inner)
                elif kind is ast.Pass or (kind is ast.Expr and _is_string(inner.value)):
                    continue
                yield inner


def size(function: ast.AST) -> int:
    return 0 if type(function) is ast.Lambda else len([*_statements(function)])


def may_use_a_framework(text: str) -> bool:
    """Rule a file out without its tree. `uses_a_framework` has the last word on the others."""
    if any(f"def {name}(" in text for name in _ENTRIES):
        return True
    return any(word in text for word in _WORDS) and bool(_IMPORT.search(text))


def uses_a_framework(tree: ast.Module) -> bool:
    """Tell whether a file imports a framework, perhaps through its project, or defines a layer."""
    has_star = has_entry = is_foreign = False
    for node in _statements(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            dotted = [getattr(node, "module", None) or "", *(each.name for each in node.names)]
            if any(each.partition(".")[0] in _LIBRARY_NAMES for each in dotted):
                return True
            has_star |= "*" in dotted
            is_foreign |= any(each.partition(".")[0] in _OTHER_FRAMEWORKS for each in dotted)
        elif isinstance(node, ast.FunctionDef) and node.name in _ENTRIES:
            has_entry = True
    if has_entry and not is_foreign:
        return True
    return has_star and any(getattr(each, "id", "") in _LIBRARY_NAMES for each in walk(tree))


def spellings(tree: ast.AST) -> frozenset[str]:
    """Return the names, attributes, keywords and short strings in a node, and `name.attribute`."""
    found, docstrings = set(), set()
    for node in walk(tree):
        if type(node) is ast.Name:
            found.add(node.id)
        elif type(node) is ast.Attribute:
            parent = getattr(node.value, "id", None) or getattr(node.value, "attr", "")
            found.add(f"{parent}.{node.attr}")
        elif type(node) is ast.Expr:
            docstrings.add(node.value)
        elif type(node) is ast.Constant:
            if type(node.value) is str and node not in docstrings:
                found.add(node.value[:40])
        elif type(name := getattr(node, "arg", None) or getattr(node, "name", None)) is str:
            found.add(name)
    return frozenset(found)
