"""Load a target as something that can be run in any precision."""

import ast
import functools
import importlib
import inspect
import re
from types import ModuleType
from typing import Any

from dtype_lint.model.errors import suggestion
from dtype_lint.model.targets import Target
from dtype_lint.runtime.failures import CannotRun, definitions_of, not_made
from dtype_lint.runtime.importing import import_file, left_out
from dtype_lint.runtime.jobs import Job
from dtype_lint.runtime.layers import module_types
from dtype_lint.source.python import SourceError, parse_file
from dtype_lint.verifier.worker.subjects.base import Saved, Subject
from dtype_lint.verifier.worker.subjects.classes import load_model
from dtype_lint.verifier.worker.subjects.probe import Probe, names_a_dtype, takes_one_argument


def load_subject(job: Job, saved: Saved | None) -> Subject:
    """With `saved`, nothing is inferred, and nothing runs in float32."""
    target = job.target
    if target.kind == "checkpoint":
        from dtype_lint.verifier.worker.subjects.checkpoints import Checkpoint

        return Checkpoint(job)
    module = import_target(job)
    found = _find(module, target)
    if type(found).__module__.startswith("haiku.") and hasattr(found, "apply"):
        return load_model(found, vars(module), job, saved)
    if not callable(found) or isinstance(found, module_types()):
        raise CannotRun(f"{target.name or 'run'} is neither a function nor a class")
    if inspect.isclass(found) or job.setup.builds_model or not takes_one_argument(found):
        return load_model(found, vars(module), job, saved)
    return Probe(found, job)


def import_target(job: Job) -> ModuleType:
    """Only a probe that the user named is run whole."""
    target = job.target
    load = import_file if target.kind == "file" else importlib.import_module
    path = target.source if target.kind == "file" else None
    if path and not target.is_discovered and _defines_probe(path, target.name or "run"):
        return load(path)
    wanted = re.findall(r"\w+", " ".join((target.name or "run", *job.options.init)))
    with definitions_of(path, wanted):
        return load(target.source)


def _defines_probe(path: str, name: str) -> bool:
    try:
        body = parse_file(path)[1].body
    except SourceError:
        return False
    for node in body:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            first = [each.arg for each in (*node.args.posonlyargs, *node.args.args)][:1]
            return bool(first) and names_a_dtype(first[0])
    return False


def model_classes(module: ModuleType) -> list[str]:
    """Name the model classes that a module defines."""
    return [
        name
        for name, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, module_types())
        if value.__module__ == module.__name__ and value.__name__ == name and _can_be_called(value)
    ]


def _can_be_called(model: type) -> bool:
    roots = ("torch", "keras", "tf_keras", "flax", "equinox", "haiku", "builtins")
    own = [base for base in model.__mro__ if base.__module__.partition(".")[0] not in roots]
    return any({"forward", "call", "__call__"} & vars(base).keys() for base in own)


def _find(module: ModuleType, target: Target) -> Any:
    try:
        return functools.reduce(getattr, (target.name or "run").split("."), module)
    except AttributeError:
        if (name := target.name.partition(".")[0] or "run") in left_out:
            raise CannotRun(not_made(name)) from None
        if target.name:
            hint = suggestion(target.name, vars(module))
            raise CannotRun(f"it has nothing named {target.name}{hint}") from None
    message = "it has no function run(dtype)"
    if classes := model_classes(module):
        message += f"; to verify a class, name it: {target.text}:{classes[-1]}"
    raise CannotRun(message)
