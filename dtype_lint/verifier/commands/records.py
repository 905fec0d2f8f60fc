"""What each process of a command is told, and what it leaves behind."""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from dtype_lint.model.verdicts import Origin, Result, SourceLine
from dtype_lint.verifier.commands.outputs import Output

SUFFIX = ".verify.json"


class Settings(NamedTuple):
    folder: str | None = None
    tolerance: float = 0.05
    forecast: str | None = None
    eager: bool = False
    on_trial: bool = False  # It judges an edit, and so gets no input and prints nothing.
    guest: str | None = None  # "module:argument". The module's `Guest` joins each session.
    overlay: dict[str, str] | None = None  # Real path -> the copy to run in its place.


@dataclass
class Record:
    faults: list[Result] = field(default_factory=list)
    judged: int = 0
    worst: float = 0.0
    work: Counter[str] = field(default_factory=Counter)
    results: Counter[str] = field(default_factory=Counter)
    untwinned: Counter[str] = field(default_factory=Counter)
    failure: str = ""
    device: str = "cpu"
    rank: int | None = None
    ended: bool = False
    imported: list[str] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)  # On trial, up to the first fault.


def write(folder: str, name: str, record: Record) -> None:
    fields = vars(record) | {"faults": [asdict(each) for each in record.faults]}
    scratch = os.path.join(folder, f"{name}.tmp")
    with open(scratch, "w", encoding="utf-8") as file:
        json.dump(fields, file)
    os.replace(scratch, os.path.join(folder, name + SUFFIX))


def read_all(folder: str) -> list[Record]:
    found = []
    for name in sorted(each for each in os.listdir(folder) if each.endswith(SUFFIX)):
        with open(os.path.join(folder, name), encoding="utf-8") as file:
            fields = json.load(file)
        counts = {each: Counter(fields[each]) for each in ("work", "results", "untwinned")}
        fields["outputs"] = [Output(*each) for each in fields["outputs"]]
        found.append(Record(**fields | counts | {"faults": list(map(_result, fields["faults"]))}))
    return found


def _result(fields: dict[str, Any]) -> Result:
    places = {each: _origin(fields[each]) for each in ("origin", "surfaced")}
    lists = {name: tuple(each) for name, each in fields.items() if isinstance(each, list)}
    parsed: dict[str, Any] = fields | lists | places
    return Result(**parsed)


def _origin(fields: dict[str, Any] | None) -> Origin | None:
    if fields is None:
        return None
    fields["callers"] = tuple(SourceLine(*each) for each in fields["callers"])
    return Origin(**fields)
