"""The files in fixtures/cases, field and recent, each linted, fixed and executed once.

Importing the frameworks costs more than running a case, so every step handles all cases together.
The linter sees a case without its name, comments, docstring or `run` function.
"""

import re
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from cases import DTYPES, Case, lay_out, read_case
from common import FIXTURES, Output, Record, execute, lint, verdict

Outputs = dict[str, Output]

PATHS = [
    p for name in ("cases", "field", "recent") for p in sorted(FIXTURES.glob(f"{name}/*/*.py"))
]
CASES = [read_case(path, n) for n, path in enumerate(PATHS)]
HAZARDS, CURED, SAFE, WRONG = (
    [case for case in CASES if case.path.parent.name == folder]
    for folder in ("hazard", "cured", "safe", "wrong")
)
FIX_FLAGS = {"safe": (), "unsafe": ("--unsafe-fixes", "--select", "ALL")}


class Fixed(NamedTuple):
    """A case after one run of `--fix`."""

    text: str
    findings: list[Record]  # with the default rules
    text_after_second_run: str


def each(cases: Iterable[Case]) -> Callable:
    """Run a test once for each of these cases."""
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.label)


def fails_in(case: Case) -> str:
    return re.findall(r'^FAILS_IN = "(\w+)"', case.path.read_text(), flags=re.MULTILINE)[0]


def failures(outputs: Outputs) -> dict[str, str]:
    """Say what went wrong in each dtype that does not pass."""
    verdicts = {dtype: verdict(outputs[dtype], outputs["float32"]) for dtype in DTYPES}
    return {
        dtype: outputs[dtype] if isinstance(outputs[dtype], str) else word
        for dtype, word in verdicts.items()
        if word != "pass"
    }


def describe(findings: list[Record]) -> list[str]:
    return ["line {line}: {code} {message}".format(**finding) for finding in findings]


def _lint_by_case(folder: Path, *flags: str) -> dict[Case, list[Record]]:
    found = lint(*flags, ".", cwd=folder)
    return {case: [f for f in found if Path(f["path"]).name == case.alias] for case in CASES}


@cache
def findings(*flags: str) -> dict[Case, list[Record]]:
    with tempfile.TemporaryDirectory() as scratch:
        return _lint_by_case(lay_out(CASES, scratch), *flags)


@cache
def fixed(mode: str) -> dict[Case, Fixed]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = lay_out(CASES, scratch)
        lint("--fix", *FIX_FLAGS[mode], ".", cwd=folder)
        texts = {case: case.inside(folder).read_text() for case in CASES}
        remaining = _lint_by_case(folder)
        lint("--fix", *FIX_FLAGS[mode], ".", cwd=folder)
        return {
            case: Fixed(texts[case], remaining[case], case.inside(folder).read_text())
            for case in CASES
        }


@cache
def original_outputs() -> dict[Case, Outputs]:
    outputs = execute([case.path for case in CASES], DTYPES)
    return {case: outputs[case.path] for case in CASES}


@cache
def fixed_outputs() -> dict[tuple[Case, str], Outputs]:
    """Execute hazards and look-alikes after each mode of fixing, each distinct text once."""
    texts = {(case, mode): fixed(mode)[case].text for case in HAZARDS + SAFE for mode in FIX_FLAGS}
    results = {(case, case.model): outputs for case, outputs in original_outputs().items()}
    with tempfile.TemporaryDirectory() as scratch:
        paths = {
            (case, text): Path(scratch, f"{mode}_{case.alias}")
            for (case, mode), text in texts.items()
            if text != case.model
        }
        for (case, text), path in paths.items():
            path.write_text(text + case.harness)
        outputs = execute(list(paths.values()), DTYPES)
    results |= {key: outputs[path] for key, path in paths.items()}
    return {(case, mode): results[case, text] for (case, mode), text in texts.items()}
