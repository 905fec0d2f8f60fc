"""Describe a fix in the file's own names. The result is plain data; `fixers` applies it."""

import ast
from bisect import bisect_left
from collections.abc import Callable

from dtype_lint.analysis import names
from dtype_lint.analysis.frames import Flow, Site
from dtype_lint.analysis.objects import Library
from dtype_lint.analysis.values import Operand
from dtype_lint.edits import AddKeyword, Define, Edit, Fix, Replace, Span, Wrap
from dtype_lint.frameworks.api import JAX, KERAS, TF, TORCH

_CONVENTIONAL = {"tensorflow": "tf", "jax.numpy": "jnp"}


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


def _is_cast_to_a_dtype(node: ast.AST, dtype: str) -> bool:
    """Recognise `y.to(x.dtype)` and its relatives, as a fix writes them."""
    if not (isinstance(node, ast.Call) and node.args):
        return False
    name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
    target = ast.unparse(node.args[-1]) if isinstance(node.args[-1], ast.Attribute) else ""
    # In Keras `self.dtype` is float32, and is what a fix has to undo.
    adaptive = target.endswith("dtype") and (target != "self.dtype" or dtype == target)
    return name in ("to", "astype", "cast") and adaptive


class Rewrite:
    """Collects the edits of one fix."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.edits: dict[object, Edit] = {}
        self.safe = True

    def add(self, edit: Edit) -> None:
        """Add an edit, unless another context has already asked for one of its kind there."""
        self.edits.setdefault(edit if isinstance(edit, Define) else (type(edit), edit.span), edit)

    def try_ways(self, *ways: Callable[["Rewrite"], None]) -> bool:
        """Take the edits of the first way that works."""
        for way in ways:
            trial = Rewrite(self.flow)
            try:
                way(trial)
            except Unfixable:
                continue
            if trial.edits:
                for edit in trial.edits.values():
                    self.add(edit)
                self.safe &= trial.safe
                return True
        return False

    def editable(self, node: ast.AST, site: Site) -> Span:
        """Return the span of an expression of this file that yields exactly one value."""
        written = isinstance(getattr(node, "ctx", None), ast.Store)
        if written or isinstance(node, ast.Starred) or not isinstance(node, ast.expr):
            raise Unfixable
        if site.frame.module is not self.flow.module:
            raise Unfixable
        return span(node)

    def wrap(self, node: ast.AST, site: Site, prefix: str, suffix: str) -> None:
        self.add(Wrap(self.editable(node, site), prefix, suffix))

    def replace(self, node: ast.AST, site: Site, text: str) -> None:
        self.add(Replace(self.editable(node, site), text))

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

    def is_taken(self, name: str, site: Site) -> bool:
        frame = site.frame
        while frame.outer is not None and name not in frame.scope:
            frame = frame.outer
        return name in frame.scope

    def builtin(self, name: str, site: Site) -> str:
        if self.is_taken(name, site) or name in self.flow.module.bindings:
            raise Unfixable
        return name

    def spell(self, package: str, member: str, site: Site, top_level: bool = False) -> str:
        """Return how this file says `package.member`, importing the package if it must."""
        dotted = f"{package}.{member}"
        known = self.flow.module.imported_names
        if not top_level:
            known = {d: n for d, n in known.items() if not self.is_taken(n, site)}
            local = site.scope.items()
            known = known | {
                value.name: name for name, value in local if isinstance(value, Library)
            }
        prefix = dotted
        while prefix:
            if prefix in known:
                return known[prefix] + dotted[len(prefix) :]
            prefix = prefix.rpartition(".")[0]
        alias = _CONVENTIONAL.get(package, package)
        bound = names.global_value(self.flow, self.flow.module, alias)
        if not top_level and self.is_taken(alias, site):
            raise Unfixable
        if bound is None:
            statement = f"import {package}" + (f" as {alias}" if alias != package else "")
            self.add(Define(self._import_line(site), statement + "\n"))
        elif not (isinstance(bound, Library) and bound.name == package):
            raise Unfixable
        return f"{alias}.{member}"

    def _import_line(self, site: Site) -> int:
        """Return the line before which an import goes: that of the first framework import."""
        imports = [
            n for n in self.flow.module.tree.body if isinstance(n, ast.Import | ast.ImportFrom)
        ]
        imports = [n for n in imports if getattr(n, "module", "") != "__future__"]
        earlier = [n for n in imports if n.lineno < getattr(site.statement, "lineno", 0)]
        if not earlier:
            return top_level_line(self.flow, site)
        frameworks = ("torch", "tensorflow", "tf_keras", "keras", "jax", "flax")
        for node in earlier:
            module = getattr(node, "module", None) or node.names[0].name
            if module.partition(".")[0] in frameworks and node.col_offset == 0:
                return node.lineno
        return earlier[-1].lineno

    def cast(self, node: ast.AST, site: Site, framework: str, dtype: str) -> None:
        if dtype.endswith("dtype") and _is_cast_to_a_dtype(node, dtype):
            raise Unfixable  # callers disagree about it, so casting again would never end
        if framework == TORCH:
            self.wrap(node, site, "", f".to({dtype})")
        elif framework == JAX:
            self.wrap(node, site, "", f".astype({dtype})")
        elif framework in (TF, KERAS):
            package, member = ("tensorflow", "cast") if framework == TF else ("keras", "ops.cast")
            self.wrap(node, site, self.spell(package, member, site) + "(", f", {dtype})")
        else:
            raise Unfixable

    def float32(self, framework: str, site: Site) -> str:
        package = {TORCH: "torch", TF: "tensorflow", JAX: "jax.numpy"}.get(framework)
        return self.spell(package, "float32", site) if package else '"float32"'

    def upcast(self, operand: Operand, framework: str) -> None:
        if framework == TORCH:
            self.wrap(operand.node, operand.site, "", ".float()")
        else:
            self.cast(operand.node, operand.site, framework, self.float32(framework, operand.site))

    def limit(self, framework: str, dtype: str, name: str, site: Site, python: bool = True) -> str:
        """Return `finfo(dtype).name`; with `python`, as a float that compares with any other."""
        if framework == TORCH:
            return f"{self.spell('torch', 'finfo', site)}({dtype}).{name}"
        if framework == JAX:
            text = f"{self.spell('jax.numpy', 'finfo', site)}({dtype}).{name}"
        elif framework == TF and name != "tiny":
            is_name = not dtype.endswith(".dtype") or dtype == "self.dtype"
            text = f"{self.spell('tensorflow', 'as_dtype', site)}({dtype})" if is_name else dtype
            text += f".{name}"
        elif framework == KERAS:
            if dtype != "self.compute_dtype":
                dtype = f"{self.spell('keras', 'backend.standardize_dtype', site)}({dtype})"
            text, python = f"{self.spell('ml_dtypes', 'finfo', site)}({dtype}).{name}", True
        else:
            raise Unfixable
        return f"{self.builtin('float', site)}({text})" if python else text


def top_level_line(flow: Flow, site: Site) -> int:
    """Return the first line of the top-level statement that holds a site."""
    line = getattr(site.statement, "lineno", 1)
    body = flow.module.tree.body
    index = bisect_left(body, line, key=lambda node: node.end_lineno or 0)
    if index == len(body):
        raise Unfixable
    return min(each.lineno for each in (body[index], *getattr(body[index], "decorator_list", ())))


def attempt(flow: Flow, summary: str, *ways: Callable[[Rewrite], None]) -> Fix | None:
    """Return the fix from the first way that works."""
    rewrite = Rewrite(flow)
    if not rewrite.try_ways(*ways):
        return None
    return Fix(tuple(rewrite.edits.values()), rewrite.safe, summary)
