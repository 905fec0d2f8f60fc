"""Settings from `[tool.dtype-lint]`, found from each file upward, under the command line's."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from dtype_lint.lint import flake8_settings
from dtype_lint.lint.flake8_settings import Flake8
from dtype_lint.lint.inference import Inference, Projects, Shelf
from dtype_lint.lint.patterns import Patterns, user_patterns
from dtype_lint.lint.selection import Selection, expand, parse_selectors, resolve, split_words
from dtype_lint.lint.verify_targets import ConfiguredTarget, read_targets, read_timeout
from dtype_lint.model.errors import UsageError, suggestion
from dtype_lint.model.modes import MODES
from dtype_lint.model.names import Names
from dtype_lint.model.setups import HALF_TYPES, Plan
from dtype_lint.model.uses import USES
from dtype_lint.setups.gathering import is_read
from dtype_lint.source.toml import parse_toml

_KEYS = (
    "select",
    "extend-select",
    "ignore",
    "per-file-ignores",
    "exclude",
    "respect-gitignore",
    "mode",
    "target-dtype",
    "extend-safe-fixes",
    "extend-unsafe-fixes",
    "unfixable",
    "baseline",
    "names",
    "uses",
    "verify",
)
_VERIFY_KEYS = ("targets", "timeout")


class Policy(NamedTuple):
    """Everything in the settings that decides one file's findings."""

    codes: tuple[str, ...]
    named_codes: tuple[str, ...]  # Only these show findings of level "note".
    plan: Plan = Plan()
    safe_fixes: tuple[str, ...] = ()
    unsafe_fixes: tuple[str, ...] = ()
    unfixable: tuple[str, ...] = ()
    names: Names = ()
    muted: tuple[str, ...] = ()  # The codes that flake8's settings mute, which get no fix.

    def widest(self) -> "Policy":
        return self._replace(named_codes=self.codes, plan=self.plan.widest())


class Overrides(NamedTuple):
    """What the command line says."""

    choice: Selection = Selection()
    target_dtypes: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    baseline: str | None = None
    isolated: bool = False
    modes: tuple[str, ...] | None = None  # Empty for `auto`, here and in `target_dtypes`.


class Settings(NamedTuple):
    """The settings in force under one folder. Paths are absolute."""

    root: str  # The folder of the pyproject.toml, or the working directory if there is none.
    policy: Policy  # Before inference.
    projects: Projects
    flake8: Flake8 | None
    per_file_ignores: tuple[tuple[Patterns, frozenset[str]], ...]
    excludes: tuple[Patterns, ...]
    respect_gitignore: bool
    baseline: str | None
    verify_targets: tuple[ConfiguredTarget, ...]
    verify_timeout: float | None

    def policy_for(self, path: str) -> Policy:
        codes = self.policy.codes
        for patterns, ignored in self.per_file_ignores:
            if patterns.covers(path):
                codes = tuple(code for code in codes if code not in ignored)
        stated, shown = self.policy.plan, self.inference(os.path.dirname(path)).plan(path)
        uses = tuple(sorted({*stated.uses, *shown.uses}))
        return self.policy._replace(
            codes=codes,
            plan=shown._replace(
                uses=uses, stated_modes=stated.stated_modes, stated_types=stated.stated_types
            ),
            muted=self.flake8.muted(path) if self.flake8 else (),
        )

    def inference(self, folder: str) -> Inference:
        return self.projects.around(folder, self.policy.names, self.root)

    def is_excluded(self, path: str, is_folder: bool = False) -> bool:
        return any(patterns.covers(path, is_folder) for patterns in self.excludes)


class SettingsFinder:
    """Finds the nearest pyproject.toml that has our table. Raises `UsageError` for a bad one."""

    def __init__(
        self,
        overrides: Overrides | None = None,
        on_read: Callable[[str], None] | None = None,
        shelf: Shelf | None = None,
    ) -> None:
        self.overrides = overrides or Overrides()
        self._projects = Projects(self._files_under, on_read, shelf)
        self._default = _build(os.getcwd(), _Table({}, ""), self.overrides, self._projects)
        self._by_folder: dict[str, Settings] = {}
        self._flake8: dict[str, Flake8 | None] = {}

    def _files_under(self, root: str) -> Iterator[list[str]]:
        from dtype_lint.lint.discovery import files_by_folder

        return files_by_folder(root, self._readable_settings, is_read)

    def _readable_settings(self, folder: str) -> Settings:
        """Another folder's bad settings are reported when that is checked."""
        try:
            return self.for_folder(folder)
        except UsageError:
            parent = os.path.dirname(folder)
            return self._default if parent == folder else self._readable_settings(parent)

    def line_length(self, path: str) -> int | None:
        """Return the length that a file's project has set for its formatter or its linter."""
        from dtype_lint.lint.line_length import configured_line_length

        return configured_line_length(os.path.dirname(path))

    def for_file(self, path: str) -> Settings:
        return self.for_folder(os.path.dirname(path))

    def for_folder(self, folder: str) -> Settings:
        """Return the settings for an absolute folder."""
        if self.overrides.isolated:
            return self._default
        if folder not in self._by_folder:
            table = _read_table(os.path.join(folder, "pyproject.toml"))
            parent = os.path.dirname(folder)
            if table is not None:
                settings = _build(folder, table, self.overrides, self._projects)
            else:
                settings = self._default if parent == folder else self.for_folder(parent)
            flake8 = self._flake8_above(folder)
            is_same = settings.flake8 is flake8
            self._by_folder[folder] = settings if is_same else settings._replace(flake8=flake8)
        return self._by_folder[folder]

    def _flake8_above(self, folder: str) -> Flake8 | None:
        if folder not in self._flake8:
            parent, found = os.path.dirname(folder), flake8_settings.in_folder(folder)
            is_top = parent == folder or os.path.exists(os.path.join(folder, ".git"))
            self._flake8[folder] = found if found or is_top else self._flake8_above(parent)
        return self._flake8[folder]


def parse_dtypes(values: Iterable[str], where: str) -> tuple[str, ...]:
    return _parse_choice(values, HALF_TYPES, "dtype", where)


def parse_modes(values: Iterable[str], where: str) -> tuple[str, ...]:
    return _parse_choice(values, MODES, "mode", where)


def _parse_choice(
    values: Iterable[str], pair: tuple[str, ...], kind: str, where: str
) -> tuple[str, ...]:
    """Return one or both of a pair, or neither for `auto`."""
    words = split_words(values) or [""]
    if [word.lower() for word in words] == ["auto"]:
        return ()
    for word in words:
        if word.lower() not in (*pair, "both"):
            options = f"auto, {pair[1]}, {pair[0]} or both"
            raise UsageError(f"unknown {kind} {word!r} in {where}; use {options}")
    return tuple(each for each in pair if {each, "both"} & {word.lower() for word in words})


class _Table:
    """A TOML table whose errors name the key and the file."""

    def __init__(self, values: Any, file: str, name: str = "tool.dtype-lint") -> None:
        if not isinstance(values, dict):
            raise UsageError(f"{name} of {file} must be a table")
        self.values: dict[str, Any] = values
        self._file = file
        self._name = name

    def where(self, key: str) -> str:
        return f"{self._name}.{key} of {self._file}"

    def allow_only(self, keys: tuple[str, ...]) -> None:
        for key in self.values:
            if key not in keys:
                hint = suggestion(key, keys) or f"; the keys are {', '.join(keys)}"
                raise UsageError(f"unknown key {key!r} in [{self._name}] of {self._file}{hint}")

    def table(self, key: str) -> "_Table":
        return _Table(self.values.get(key, {}), self._file, f"{self._name}.{key}")

    def strings(self, key: str) -> tuple[str, ...]:
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise UsageError(f"{self.where(key)} must be a list of strings")
        return tuple(items)

    def string(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and not (isinstance(value, str) and value):
            raise UsageError(f"{self.where(key)} must be a string that is not empty")
        return value

    def flag(self, key: str, default: bool) -> bool:
        value = self.values.get(key, default)
        if not isinstance(value, bool):
            raise UsageError(f"{self.where(key)} must be true or false")
        return value

    def selectors(self, key: str) -> tuple[str, ...]:
        return parse_selectors(self.strings(key), self.where(key))

    def codes(self, key: str) -> tuple[str, ...]:
        return tuple(sorted(expand(self.selectors(key))))


def _read_table(file: str) -> _Table | None:
    if not os.path.isfile(file):
        return None
    try:
        with open(file, "rb") as stream:
            data = stream.read()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    # Another project's file may be broken or huge, and is no concern of ours.
    if not re.search(rb"(?i)dtype[-_]?lint", data.replace(b"\0", b"")):
        return None
    try:
        tools = parse_toml(data).get("tool")
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not valid UTF-8, which TOML requires") from None
    except ValueError as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    for name in tools if isinstance(tools, dict) else ():
        if name != "dtype-lint" and re.fullmatch(r"(?i)dtype[-_]?lint", name):
            raise UsageError(f"unknown table [tool.{name}] in {file}; write [tool.dtype-lint]")
    if isinstance(tools, dict) and "dtype-lint" in tools:
        return _Table(tools["dtype-lint"], file)
    return None


def _build(root: str, table: _Table, overrides: Overrides, projects: Projects) -> Settings:
    table.allow_only(_KEYS)
    verify = table.table("verify")
    verify.allow_only(_VERIFY_KEYS)
    ignores = table.table("per-file-ignores")
    excludes = (
        (root, table.strings("exclude"), table.where("exclude")),
        (os.getcwd(), overrides.exclude, "--exclude"),
    )
    policy = _policy(table, overrides)
    baseline = table.string("baseline")
    dtypes = _chosen(table, "target-dtype", parse_dtypes, overrides.target_dtypes)
    modes = _chosen(table, "mode", parse_modes, overrides.modes)
    return Settings(
        root=root,
        policy=policy._replace(
            plan=Plan(uses=_uses(table), stated_modes=modes or (), stated_types=dtypes or ())
        ),
        projects=projects,
        flake8=None,
        per_file_ignores=tuple(
            (
                _patterns(root, (key,), table.where("per-file-ignores")),
                frozenset(ignores.codes(key)),
            )
            for key in ignores.values
        ),
        excludes=tuple(_patterns(*each) for each in excludes if each[1]),
        respect_gitignore=table.flag("respect-gitignore", True),
        baseline=overrides.baseline or (baseline and os.path.abspath(os.path.join(root, baseline))),
        verify_timeout=read_timeout(verify.values.get("timeout"), verify.where("timeout")),
        verify_targets=read_targets(
            verify.values.get("targets", []), root, verify.where("targets")
        ),
    )


def _chosen(
    table: _Table,
    key: str,
    parse: Callable[[Iterable[str], str], tuple[str, ...]],
    flag: tuple[str, ...] | None,
) -> tuple[str, ...]:
    configured = parse(table.strings(key), table.where(key)) if key in table.values else ()
    return configured if flag is None else flag


def _policy(table: _Table, overrides: Overrides) -> Policy:
    choice = Selection(
        table.selectors("select") if "select" in table.values else None,
        table.selectors("extend-select"),
        table.selectors("ignore"),
    )
    codes, named = resolve([choice, overrides.choice])
    return Policy(
        codes=tuple(sorted(codes)),
        named_codes=tuple(sorted(named)),
        safe_fixes=table.codes("extend-safe-fixes"),
        unsafe_fixes=table.codes("extend-unsafe-fixes"),
        unfixable=table.codes("unfixable"),
        names=_names(table.table("names")),
    )


def _uses(table: _Table) -> tuple[str, ...]:
    for use in (named := table.strings("uses")):
        if use not in USES:
            hint = suggestion(use, USES) or f"; the uses are {', '.join(USES)}"
            raise UsageError(f"unknown use {use!r} in {table.where('uses')}{hint}")
    return named


def _names(table: _Table) -> Names:
    if table.values:
        from dtype_lint.analysis.heuristics import GUESSES

        table.allow_only(tuple(GUESSES))
    return tuple((key, pattern) for key in table.values for pattern in table.strings(key))


def _patterns(folder: str, patterns: tuple[str, ...], where: str) -> Patterns:
    try:
        return user_patterns(folder, patterns)
    except (ValueError, re.error) as error:
        raise UsageError(f"bad pattern in {where}: {error}") from None
