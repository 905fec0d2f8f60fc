"""Find in a file the uses of a model that decide how a fix may be spelt."""

import ast
import re
from collections.abc import Collection, Iterator

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain.modules import Module
from dtype_lint.analysis.domain.outlines import walk
from dtype_lint.model import uses

_BY_CALL = {
    uses.FX: r"symbolic_trace|\bfx\.Tracer|prepare(_qat)?_fx|create_feature_extractor",
    uses.TRACE: r"jit\.trace|\b(torch|onnx)\.(dynamo_)?export\b|^export\.export",
    uses.QUANTIZATION: r"quantize_(dynamic|fx)?$|quantization\.(conv|quant|prep)|4bit$|8bitLt",
    uses.NESTED: r"nested\.(as_)?nested_tensor",
    uses.LOSS_SCALER: r"GradScaler$",
}
_SCRIPT = re.compile(r"jit\.script(_if_tracing)?$|to_torchscript$")
_TESTS = frozenset({"isnan", "isinf", "isneginf", "isfinite", "nan_to_num", "nan_to_num_"})
_CASTS = frozenset({"half", "bfloat16", "float", "to"})
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def uses_in(module: Module, lines: Collection[int]) -> set[str]:
    """Only the definitions that have one of the lines are read, or all if an import has one."""
    tree, found = module.tree, set[str]()
    marked = [
        e for e in tree.body if any(_first_line(e) <= n <= (e.end_lineno or 0) for n in lines)
    ]
    is_renamed = any(isinstance(each, ast.Import | ast.ImportFrom) for each in marked)
    for top in tree.body if is_renamed else marked:
        nodes = walk(top)
        imported = {name: dotted for dotted, name in module.imported_names.items()} | {
            alias.asname or alias.name: f"{node.module}.{alias.name}"
            for node in nodes
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        calls = [each for each in nodes if isinstance(each, ast.Call)]
        for call in calls:
            found.update(_of_call(call, _dotted(call.func, imported), tree))
        found.update(
            _parts_cast_apart(nodes, getattr(top, "name", "")), _scripted_classes(nodes, imported)
        )
        if any(heuristics.callee_name(each) in _TESTS for each in calls):
            called = {heuristics.callee_name(each) for each in calls}
            found.update(
                uses.INSPECTED + imported[n].rpartition(".")[2] for n in called & {*imported}
            )
            found.update(_retries(nodes))
    return found


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _dotted(node: ast.expr, imported: dict[str, str]) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value, imported)}.{node.attr}"
    return imported.get(name := getattr(node, "id", ""), name)


def _of_call(call: ast.Call, name: str, tree: ast.Module) -> Iterator[str]:
    yield from (use for use, pattern in _BY_CALL.items() if re.search(pattern, name))
    if any(each.arg in ("load_in_8bit", "load_in_4bit") for each in call.keywords):
        yield uses.QUANTIZATION
    if _SCRIPT.search(name):
        given = getattr(next(iter(call.args), None), "id", "")
        is_function = any(isinstance(e, ast.FunctionDef) and e.name == given for e in tree.body)
        yield uses.SCRIPTED + given if is_function else uses.TORCHSCRIPT


def _scripted_classes(nodes: list[ast.AST], imported: dict[str, str]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            marks = (_dotted(each, imported) for each in (*node.bases, *node.decorator_list))
            if any(each.endswith(("jit.ScriptModule", "jit.script")) for each in marks):
                yield uses.TORCHSCRIPT


def _parts_cast_apart(nodes: list[ast.AST], owner: str) -> Iterator[str]:
    """Recognise `model.head.float()`, and `self.head = nn.Linear(8, 2).float()`."""
    for node in nodes:
        call = node.value if isinstance(node, ast.Expr | ast.Assign) else None
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
            continue
        if call.func.attr not in _CASTS or (call.func.attr == "to" and not _names_a_dtype(call)):
            continue
        part = node.targets[0] if isinstance(node, ast.Assign) else call.func.value
        if isinstance(part, ast.Attribute):
            is_own = getattr(part.value, "id", "") == "self"
            yield uses.CAST_APART + f"{owner}." * is_own + part.attr


def _names_a_dtype(call: ast.Call) -> bool:
    names = (heuristics.spelt_name(each) for each in walk(call))
    return any(re.search(r"dtype$|^b?float(16|32)?$|^half$", each) for each in names)


def _retries(nodes: list[ast.AST]) -> Iterator[str]:
    """Recognise code that tests a result, and runs a model again in float32."""
    for function in (each for each in nodes if isinstance(each, ast.FunctionDef)):
        inner = walk(function, _DEFINITIONS)
        tests = (part for each in inner if isinstance(each, ast.If) for part in walk(each.test))
        if any(heuristics.callee_name(each) in _TESTS for each in tests) and any(
            map(_widens_a_model, inner)
        ):
            yield uses.OVERFLOW_CHECKS


def _widens_a_model(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return False
    given = {getattr(each, "attr", "") for each in (*node.args, *(k.value for k in node.keywords))}
    widens = node.func.attr == "float" or (node.func.attr == "to" and "float32" in given)
    is_off = node.func.attr == "autocast" and any(
        getattr(each.value, "value", None) is False for each in node.keywords
    )
    return is_off or (widens and heuristics.MODEL.fits(heuristics.spelt_name(node.func.value), ()))
