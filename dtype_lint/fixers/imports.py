"""Spell a dotted name through a file's own imports, and add one where there is none."""

import ast
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import NamedTuple

from dtype_lint.frameworks import PACKAGES
from dtype_lint.model.edits import Define

_CONVENTIONAL = {"tensorflow": "tf", "jax.numpy": "jnp"}


class Spelling(NamedTuple):
    text: str
    package: str = ""  # What must be imported for it, if anything.
    alias: str = ""


def spell(dotted: str, imported: Mapping[str, str]) -> Spelling:
    """`imported` has the local name for each dotted name that is imported."""
    dotted = in_own_keras(dotted, imported)
    if text := _through_imports(dotted, imported):
        return Spelling(text)
    package, alias = _package_of(dotted)
    return Spelling(alias + dotted.removeprefix(package), package, alias)


def new_import(spelling: Spelling, tree: ast.Module, used_on: int) -> Define:
    """Import a package beside the others, or else above the top-level statement that needs it."""
    index = min(
        bisect_left(tree.body, used_on, key=lambda n: n.end_lineno or 0), len(tree.body) - 1
    )
    top = tree.body[index]
    start = min(each.lineno for each in (top, *getattr(top, "decorator_list", ())))
    line = _import_line(tree, start) or start
    return Define(line, _import_statement(spelling.package, spelling.alias))


def _through_imports(dotted: str, imported: Mapping[str, str]) -> str | None:
    prefix = dotted
    while prefix:
        if prefix in imported:
            return imported[prefix] + dotted[len(prefix) :]
        prefix = prefix.rpartition(".")[0]
    return None


def _package_of(dotted: str) -> tuple[str, str]:
    """Return what to import for a dotted name, and the name that it usually gets."""
    package = "jax.numpy" if dotted.startswith("jax.numpy.") else dotted.partition(".")[0]
    return package, _CONVENTIONAL.get(package, package)


def _import_statement(package: str, alias: str) -> str:
    return f"import {package}" + (f" as {alias}" if alias != package else "") + "\n"


def in_own_keras(dotted: str, imported: Mapping[str, str]) -> str:
    """Move a name into the Keras that a file builds its models with. A process can hold two."""
    root, dot, member = dotted.partition(".")
    if root != "keras" or (member.startswith("ops.") and "keras.ops" in imported):
        return dotted
    for package in ("tf_keras", "tensorflow.keras", "keras"):
        if package in imported or any(each.startswith(f"{package}.layers") for each in imported):
            return package + dot + member
    if "keras" in imported.values():  # The project chooses one, and hands it on.
        return dotted
    roots = {each.partition(".")[0] for each in imported}
    if "tf_keras" in roots:
        return "tf_keras" + dot + member
    return f"tensorflow.{dotted}" if "tensorflow" in roots else dotted


def uses_keras_3(imported: Mapping[str, str], spells: Callable[..., bool]) -> bool:
    """`import keras` may be Keras 2 as well. Only a use of what Keras 3 added tells."""
    if any(re.match(r"(tensorflow\.)?keras\.(ops|src\.ops)\b", each) for each in imported):
        return True
    alias = imported.get("keras", "keras")
    return spells(f"{alias}.ops", f"{alias}.random", f"{alias}.Layer")


def _import_line(tree: ast.Module, before: int) -> int | None:
    """Return the line of the first framework import above a line, or else of the last import."""
    imports = [
        node
        for node in tree.body
        if isinstance(node, ast.Import | ast.ImportFrom)
        if getattr(node, "module", "") != "__future__" and node.lineno < before
    ]
    for node in imports:
        module = getattr(node, "module", None) or node.names[0].name
        if module.partition(".")[0] in PACKAGES and node.col_offset == 0:
            return node.lineno
    return imports[-1].lineno if imports else None
