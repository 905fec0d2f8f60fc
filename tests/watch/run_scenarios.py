"""Run scenarios of one file under `dtype_lint.watch()`, in one process, and write the results.

Usage: run_scenarios.py FILE OUTPUT.json NAME...
"""

import contextlib
import dataclasses
import json
import sys
import traceback

import dtype_lint
from dtype_lint.runtime import engines
from dtype_lint.runtime.importing import import_file


def outcome(scenario, keep_going):
    plain = watched = error = None
    if scenario.__name__.startswith("healthy"):
        engines.seed()
        plain = scenario()
    engines.seed()
    try:
        with dtype_lint.watch(keep_going=keep_going) as watch:
            watched = scenario()
    except Exception as raised:
        error = type(raised).__name__
        if not isinstance(raised, FloatingPointError):
            traceback.print_exc()
    result = dataclasses.asdict(watch.result)
    return result | {"plain": plain, "watched": watched, "error": error}


def main(path, output, *names):
    module = import_file(path)
    with contextlib.redirect_stdout(sys.stderr):
        results = {name: outcome(getattr(module, name), True) for name in names}
        for name in (each for each in names if not each.startswith("healthy")):
            results[f"{name}, stopping"] = outcome(getattr(module, name), False)
    with open(output, "w") as file:
        json.dump(results, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
