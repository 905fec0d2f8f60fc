"""Import the user's code as Python would, with scratch copies standing in for some files."""

import ast
import hashlib
import importlib
import importlib.machinery
import importlib.util
import marshal
import os
import random
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from dtype_lint.model.phrases import shown
from dtype_lint.runtime import guarding, scripts
from dtype_lint.runtime.jobs import FRAMEWORKS, Import, Job
from dtype_lint.runtime.overlays import real_paths
from dtype_lint.runtime.places import is_framework_path, is_installed

framework_imports: list[Import] = []  # Those that the target asked for itself, in order.
left_out: dict[str, str] = {}  # Names that a script would have made, and the lines that make them.
_wanted: dict[str, Collection[str]] = {}  # By the real path of a file that is being taken apart.
_PACKAGES = {"tf_keras": "tf-keras", "sklearn": "scikit-learn", "PIL": "pillow"}
_PACKAGES |= {"haiku": "dm-haiku", "accelerate": "accelerate"}


class _FrameworkWatcher:
    """A finder that finds nothing. It notes the environment in which a framework is imported."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)

    def find_spec(self, name: str, *_: object) -> None:
        if name not in (*FRAMEWORKS, "flax.linen", "flax.nnx") or _asked_by_framework():
            return
        changed = sorted(os.environ.items() - self._environment.items())
        framework_imports.append(Import(name, tuple(changed)))


def _asked_by_framework() -> bool:
    frame: Any = sys._getframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in FRAMEWORKS:
            return True
        if frame.f_code.co_name == "find_spec" and frame.f_globals is vars(importlib.util):
            return True  # A look at whether it is installed, not an import.
        frame = frame.f_back
    return False


def watch_frameworks() -> None:
    sys.meta_path.insert(0, _FrameworkWatcher())


class _AfterImport:
    """A finder that lets the others find one module, and calls back once it has been executed."""

    def __init__(self, name: str, callback: Callable[[Any], object]) -> None:
        self._name, self._callback = name, callback

    def find_spec(self, name: str, *where: Any) -> Any:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, *where) for each in later)), None)
        if spec is not None and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                with _same_random_numbers():
                    execute(module)
                    self._callback(sys.modules[name])

            vars(spec.loader)["exec_module"] = exec_module
        return spec


@contextmanager
def _same_random_numbers() -> Iterator[None]:
    """The target draws the same numbers whether or not a framework was imported ahead of it."""
    numpy = sys.modules.get("numpy.random")
    states = random.getstate(), numpy and numpy.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        if numpy:
            numpy.set_state(states[1])


def when_imported(name: str, callback: Callable[[Any], object]) -> None:
    """Call back with a module: now, or before the code that imports it can use it."""
    if sys.modules.get(name) is not None:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, callback))


def prepare(job: Job) -> None:
    """Compile each copy in place of its file. `__file__` stays real, so data files are found."""
    sys.dont_write_bytecode = True
    sys.path[:0] = [path for path in (*job.search_path, os.getcwd()) if path]
    real_paths.update({copy: path for path, copy in job.overlay.items()})
    if job.target.kind == "checkpoint":  # Its files must not stand in for any module.
        folder = os.path.realpath(job.target.source)
        sys.path[:] = [path for path in sys.path if os.path.realpath(path) != folder]
    if cache := job.cache:
        when_imported("jax", lambda jax: _cache_compiled_code(jax, cache))
    original = importlib.machinery.SourceFileLoader.get_code

    def get_code(self: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
        path = os.path.realpath(self.path)
        is_compiled = os.path.exists(importlib.util.cache_from_source(self.path))
        if path not in job.overlay and is_installed(path) and is_compiled:
            return original(self, name)
        return _code_of(path, job.overlay.get(path, self.path), job.cache)

    importlib.machinery.SourceFileLoader.get_code = get_code  # type: ignore[assignment]


def _code_of(path: str, copy: str, cache: str | None) -> CodeType:
    """The cache goes by content. Two versions of a file may share their size and their second."""
    data = Path(copy).read_bytes()
    may_be_script = guarding.is_guarded() and not is_installed(path)
    wanted = _wanted.get(path)
    key = hashlib.sha256(repr((copy, may_be_script, wanted)).encode() + data).hexdigest()
    entry = Path(cache, key) if cache else None
    code: CodeType
    if entry and entry.exists():
        code, missing = marshal.loads(entry.read_bytes())
    else:
        is_loose = not os.path.exists(os.path.join(os.path.dirname(path), "__init__.py"))
        is_script = wanted is not None and is_loose
        tree = ast.parse(data, copy) if may_be_script else None
        source, missing = (tree and scripts.definitions(tree, wanted, is_script=is_script)) or (
            data,
            {},
        )
        code = compile(source, copy, "exec", dont_inherit=True)
        with suppress(OSError), guarding.own_work():
            if entry:
                entry.parent.mkdir(exist_ok=True)
                (partial := entry.with_suffix(f".{os.getpid()}")).write_bytes(
                    marshal.dumps((code, missing))
                )
                partial.replace(entry)
    left_out.update({name: f"{shown(path)}:{line}" for name, line in missing.items()})
    return code


@contextmanager
def only_definitions(path: str | None, wanted: Collection[str]) -> Iterator[None]:
    """Inside it, no script is run by importing it, and no file of the user's is changed.

    Of the file at `path`, only what the `wanted` names and its models need is run.
    """
    if path:
        _wanted[os.path.realpath(path)] = sorted(wanted)
    when_imported("torch", guarding.guard_torch)
    with guarding.files_unchanged():
        yield


def _cache_compiled_code(jax: Any, folder: str) -> None:
    jax.config.update("jax_compilation_cache_dir", os.path.join(folder, "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)


def real_path(path: str) -> str:
    return real_paths.get(path, path)


def import_file(path: str) -> ModuleType:
    """Import a file under its package's name, so that its relative imports work."""
    file = Path(path)
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    name = ".".join(parts)
    if root != file.parent and "." not in file.stem:
        module = importlib.import_module(name)
        if os.path.realpath(module.__file__ or "") == os.path.realpath(path):
            return module
    if name in sys.modules or not name.isidentifier():
        name = "dtype_lint_target"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def imported_files() -> frozenset[str]:
    modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    # Going round `getattr` keeps lazy modules asleep.
    paths = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    own = [path for path in paths if isinstance(path, str) and not is_framework_path(path)]
    return frozenset(map(os.path.realpath, own))


def missing_module_advice(error: ModuleNotFoundError) -> str:
    name = (error.name or "").partition(".")[0]
    if not name or name != error.name:
        return f"ModuleNotFoundError: {error}"
    if name in (*FRAMEWORKS, "numpy", "transformers", "safetensors", *_PACKAGES):
        package = _PACKAGES.get(name, name)
        return f"{name} is not installed beside dtype-lint; run: pip install {package}"
    return f"No module named {name!r}; install it, or put its folder on PYTHONPATH"
