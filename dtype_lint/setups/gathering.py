"""Gather a project's set-ups: those of its Python, completed by its settings files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

from dtype_lint.analysis import heuristics
from dtype_lint.model import setups, trainers
from dtype_lint.model.names import Names
from dtype_lint.model.setups import HALF_TYPES
from dtype_lint.model.trainers import OPEN, Request
from dtype_lint.setups import clues, config_files, records
from dtype_lint.setups.config_files import Config
from dtype_lint.setups.records import Definition, SetUp, Summary
from dtype_lint.setups.store import Store

if TYPE_CHECKING:
    from dtype_lint.setups.python_files import PythonFiles

PYTHON = (".py", ".ipynb")
_REQUIREMENTS = ("pyproject.toml", "setup.py", "requirements.txt")
_NEEDS_TRANSFORMERS_5 = re.compile(
    r"""\btransformers(\[[^]]*\])?["'\s]*([>=~]=?|= "[>=^~]+)\s*[5-9]"""
)
_MOST_HELPERS = 200
_MOST_CALLERS = 3
_MUCH_MORE_OFTEN = 3


def is_read(name: str) -> bool:
    return name.lower().endswith((*PYTHON, *config_files.SUFFIXES)) or name in _REQUIREMENTS


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


class Gathered:
    def __init__(self, store: Store, overrides: Names) -> None:
        self._store, self._names = store, overrides
        is_a_package = "__init__.py" in store.paths
        self._package = f"{os.path.basename(store.root)}/" * is_a_package
        self._python = [each for each in store.paths if each.lower().endswith(PYTHON)]
        others = [each for each in store.paths if each.endswith(config_files.SUFFIXES)]
        self._marks = store.table("marks", "", self._python, self._marks_of)
        rows = store.table("configs", "", others, config_files.read)
        self._configs = {path: config_files.config_from([*e]) for path, e in rows.items() if e}
        pins = [each for each in store.paths if each in _REQUIREMENTS]
        self._has_version_5 = bool(
            store.table("pins", "", pins, lambda _, e: bool(_NEEDS_TRANSFORMERS_5.search(_text(e))))
        )
        summaries = self._summaries()
        self.uses = tuple(sorted({use for each in summaries.values() for use in each.uses}))
        read: dict[str, Config | Summary] = {**self._configs, **summaries}
        self.problems = {path: each.problem for path, each in read.items() if each.problem}
        self.setups = self._completed(summaries)

    @cached_property
    def _files(self) -> "PythonFiles":
        from dtype_lint.setups.python_files import PythonFiles

        return PythonFiles(self._store.root, self._python, self._names)

    def free_trees(self) -> None:
        """They would be as large again as those that the check itself keeps."""
        vars(self).pop("_files", None)

    def place(self, found: SetUp) -> str:
        """Name its line in a way that does not depend on the working directory."""
        return f"{self._package}{found.path.replace(os.sep, '/')}:{found.line}"

    def links(self, definition: Definition) -> tuple[list[Definition], bool, bool]:
        """See `PythonFiles.links`."""
        key = f"links {self._names} {definition[0]} {definition[1]}"
        found, is_class, is_open = self._store.memo(key, lambda e: self._files.links(definition, e))
        return [(path, name) for path, name in found], is_class, is_open

    def callers_of(self, path: str) -> list[str]:
        """Return the nearest files of models that may import a function from a file."""
        if clues.HELPERS not in self._marks.get(path, ()):
            return []
        word = clues.IMPORTS + _module_name(path).removesuffix(" __init__").rpartition(" ")[2]
        found = [each for each in self._importers.get(word, ()) if each != path]
        found.sort(key=lambda each: -len(os.path.commonpath([each, path])))
        own = (each for each in found if self._strength([each]) == records.DECIDES)
        return list(islice(own, _MOST_CALLERS))

    @cached_property
    def _importers(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path, marks in self._marks.items():
            for mark in marks:
                found[mark].append(path)
        return found

    def _marks_of(self, path: str, data: bytes) -> list[str]:
        text = _text(data)
        if path.lower().endswith(".ipynb"):  # Its lines are JSON strings.
            text = re.sub(r'(?m)^\s*"|\\n",?$|"$', "", text)
            text = text.replace("\\n", "\n").replace('\\"', '"')
        return clues.marks(text)

    def _summary(self, path: str, helpers: list[str]) -> Summary:
        marks = {*self._marks.get(path, ())} & {clues.SETS_UP, clues.USES, clues.LOADS}
        if helpers or (self._has_version_5 and clues.LOADS in marks):
            marks.add(clues.SETS_UP)
        marks.discard(clues.LOADS)
        if not marks:
            return Summary([], [], [], [])
        key = f"summary {self._names} {path} {sorted(marks)} {helpers}"
        row = self._store.memo(key, lambda seen: self._files.summarise(path, marks, helpers, seen))
        return records.summary_from([*row])

    def _summaries(self) -> dict[str, Summary]:
        """A second round takes the files that call a helper which the first one found."""
        found = {path: self._summary(path, []) for path in self._marks}
        helpers = sorted(
            (name, _module_name(path))
            for path, each in found.items()
            for name in each.helpers
            if self._strength([path]) == records.DECIDES
        )[:_MOST_HELPERS]
        learn = partial(_helpers_called, helpers=helpers)
        callers = self._store.table(
            "callers", repr(helpers), self._python if helpers else (), learn
        )
        return found | {path: self._summary(path, names) for path, names in callers.items()}

    def _strength(self, paths: Iterable[str]) -> str:
        parts = [part for path in paths for part in os.path.splitext(path)[0].split(os.sep)]
        if any(heuristics.VENDORED.fits(each, self._names) for each in parts):
            return records.VENDORED
        is_aside = any(heuristics.SIDE_CODE.fits(each, self._names) for each in parts)
        return records.SIDE_CODE if is_aside else records.DECIDES

    def _graded(self, found: SetUp, *paths: str) -> SetUp:
        strength = self._strength(paths)
        return found if strength == records.DECIDES else found._replace(strength=strength)

    def _completed(self, summaries: dict[str, Summary]) -> list[SetUp]:
        registered = tuple(each for summary in summaries.values() for each in summary.registered)
        written = [self._graded(e, path) for path, own in summaries.items() for e in own.setups]
        called = {e[:2] for e in written if not e.awaits_caller and e.strength == records.DECIDES}
        written = [
            each._replace(subject=records.OWN, classes=registered)
            if each.subject == records.DOWNLOADED and registered
            else each
            for each in written
            if not (each.awaits_caller and each[:2] in called)
        ]
        launches = [each for each in written if each.request]
        found = [*filter(None, (self._loaded(each) for each in written if not each.request))]
        found += [_requested(each, each.request) for each in launches if each.request]
        found += [e for path, each in self._configs.items() for e in self._of(path, each, launches)]
        found = [each for each in found if not each.request or each.request.dtype]
        deciding = (each for each in found if each.strength == records.DECIDES)
        open_types = self._open_types({half for each in deciding for half in each.half_types})
        if any(e.precision.autocast and e.strength == records.DECIDES for e in found):
            found = [*map(_under_autocast, found)]
        spelt = self._spelt_types()
        avoids_float16 = spelt["bfloat16"] > _MUCH_MORE_OFTEN * spelt["float16"]
        typed = (
            each._replace(
                half_types=tuple(sorted({*each.half_types, *open_types})),
                avoids_float16=avoids_float16 and "float16" not in each.half_types,
            )
            if each.is_open
            else each
            for each in found
        )
        return sorted(_merged(typed), key=lambda each: (each.path, each.line))

    def _spelt_types(self) -> Counter[str]:
        """Count the files that spell each half type."""
        words = (*self._marks.values(), *(each.spelt_types for each in self._configs.values()))
        return Counter(word for each in words for word in each if word in HALF_TYPES)

    def _open_types(self, named: set[str]) -> set[str]:
        """A dtype that is chosen at run time is bfloat16, or one that the project spells."""
        return {*named, *self._spelt_types(), "bfloat16"} if named else {*HALF_TYPES}

    def _loaded(self, found: SetUp) -> SetUp | None:
        if not found.follows_checkpoint:
            return found
        if found.follows_checkpoint == records.SINCE_VERSION_5 and not self._has_version_5:
            return None
        saved = {each.checkpoint_dtype for each in self._configs.values()} - {""}
        if not saved:
            return found
        types = tuple(sorted(saved & {*HALF_TYPES}))
        return found._replace(half_types=types, is_open=False) if types else None

    def _of(self, path: str, config: Config, launches: list[SetUp]) -> Iterator[SetUp]:
        """Yield a settings file's set-ups: for each launch that obeys it, or else for any model."""
        for request, line in config.requests:
            obeying = [e for e in launches if e.request and _obeys(e.request, request)]
            for launch in obeying:
                assert launch.request is not None
                is_stated = launch.request.dtype not in ("", OPEN)
                source = launch.request if is_stated or not request.dtype else request
                engine = request.engine or launch.request.engine
                merged = source._replace(library=launch.request.library, engine=engine)
                own = launch._replace(path=path, line=line)
                if merged != launch.request:
                    yield self._graded(_requested(own, merged), path)
                if request.dtype and request.dtype != merged.dtype:
                    yield self._graded(_requested(own, request), path)
            is_used = config.names_its_library or request.library == trainers.DEEPSPEED
            is_used |= any(request.library in each for each in self._marks.values())
            if is_used and not obeying:
                yield self._graded(_requested(SetUp(path, line, setups.FLOAT32), request), path)


def _merged(found: Iterable[SetUp]) -> Iterable[SetUp]:
    """Make one of those that differ only in their classes, or in who calls them."""
    merged: dict[SetUp, SetUp] = {}
    for each in found:
        first = merged.setdefault(
            key := each._replace(classes=(), holders=(), awaits_caller=False), each
        )
        merged[key] = first._replace(
            classes=tuple(dict.fromkeys(first.classes + each.classes)),
            holders=tuple(dict.fromkeys(first.holders + each.holders)),
        )
    return merged.values()


def _under_autocast(found: SetUp) -> SetUp:
    """A project that shards in one function and has autocast in another does both at once."""
    is_sharded = found.request is not None and found.request.library == trainers.FSDP
    return found._replace(precision=setups.CAST_UNDER_AUTOCAST) if is_sharded else found


def _obeys(launch: Request, settings: Request) -> bool:
    return settings.library in trainers.OBEYS[launch.library]


def _requested(launch: SetUp, request: Request) -> SetUp:
    """Until now, a launch's precision has been that of the weights which it is given."""
    if request.dtype == trainers.FLOAT32:
        return launch._replace(precision=setups.FLOAT32, request=request)
    return launch._replace(
        precision=request.precision(launch.precision.half_weights),
        half_types=(request.dtype,) * (request.dtype in HALF_TYPES),
        is_open=request.dtype == OPEN,
        request=request,
    )


def _module_name(path: str) -> str:
    """Return a word that any import of a module has, or of the package that hands it on."""
    return os.path.splitext(path)[0].replace(os.sep, " ")


def _helpers_called(path: str, data: bytes, helpers: list[tuple[str, str]]) -> list[str]:
    text = _text(data)
    present = {
        name
        for name, words in helpers
        if name in text and words != _module_name(path)
        if any(word in text for word in words.split()[-2:])
    }
    return clues.calls(text, sorted(present))
