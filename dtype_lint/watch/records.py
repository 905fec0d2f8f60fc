"""Each process writes its record as JSON into a folder, which several machines may share."""

import json
import os
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from dtype_lint.model.verdicts import Origin, SourceLine
from dtype_lint.model.watching import Fault, Point, Record

SUFFIX, _STOP = ".watch.json", ".watch.stop"


def write(folder: str, name: str, record: Record) -> None:
    fields = asdict(replace(record, history=())) | {"history": record.history}
    os.makedirs(folder, 0o700, exist_ok=True)  # Many machines clear out old temporary files.
    scratch = os.path.join(folder, f".{name}-{os.urandom(4).hex()}.tmp")
    try:
        with open(scratch, "x", encoding="utf-8") as file:
            file.write(json.dumps(fields))
        os.replace(scratch, os.path.join(folder, name + SUFFIX))
    except OSError:
        os.unlink(scratch)
        raise


def ask_to_stop(folder: str, name: str) -> None:
    open(os.path.join(folder, name + _STOP), "x").close()


def stop_requests(folder: str) -> set[str]:
    return set(names(folder, _STOP))


def names(folder: str, suffix: str = SUFFIX) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name.endswith(suffix))
    except OSError:
        return []


def read_all(folder: str, earlier: Collection[str] = ()) -> tuple[list[Record], list[str]]:
    """Return the records of this run, and a warning for each that cannot be read."""
    records, warnings = [], []
    for name in (each for each in names(folder) if each not in earlier):
        try:
            with open(os.path.join(folder, name), encoding="utf-8") as file:
                records.append(_record(json.load(file)))
        except (OSError, ValueError, TypeError, KeyError) as error:
            warnings.append(f"the record {name} cannot be read: {error!r}")
    return records, warnings


def _record(fields: Any) -> Record:
    fault = fields["fault"]
    if fault and (origin := fault["origin"]):
        callers = tuple(SourceLine(*each) for each in origin["callers"])
        fault["origin"] = Origin(**origin | {"callers": callers})
    parsed = {
        "steps": int(fields["steps"]),
        "fault": fault and Fault(**fault),
        "warnings": tuple(fields["warnings"]),
        "history": tuple(Point(*each) for each in fields["history"]),
    }
    return Record(**fields | parsed)
