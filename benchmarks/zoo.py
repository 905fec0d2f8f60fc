"""Run `--fix` on all of transformers 4.41.2, then execute its architectures in half precision.

The unfixed run is made once and cached, because float32 digests differ between processors.
torch takes about 2 minutes a run and TensorFlow about 9; `--only` picks model types.
architectures/cures.tsv lists lines that are known to cure each broken architecture.

broken        architectures that fail in float16 before the fix
cured         those that pass after it with float32 outputs and gradients bit-identical
regressed     architectures that passed before and fail after
changed       architectures whose float32 outputs or gradients changed
false_errors  MXP101 to MXP103 errors whose whole flow ran, in working architectures only
"""

import hashlib
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import (
    BENCHMARKS,
    CACHE,
    Record,
    finish,
    lint,
    parser,
    read_lines,
    release,
    working_copy,
)

CLASHES = {"MXP101", "MXP102", "MXP103"}
Runner = tuple[str, ...]  # a script and its arguments, without --source and --out


def run(runner: Runner, source: Path, out: Path) -> list[Record]:
    if not out.exists():
        partial = out.with_suffix(".part")
        command = [sys.executable, *runner, "--source", str(source), "--out", str(partial)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stderr[-2000:]}\nthe zoo runner exited {done.returncode}")
        partial.rename(out)
    return read_lines(out)


def run_all(runners: list[Runner], source: Path, folder: Path) -> dict[str, Record]:
    def one(runner: Runner) -> list[Record]:
        script = Path(runner[0])
        inputs = [path.read_bytes() for path in [script, *sorted(script.parent.glob("*.json"))]]
        # The script counts by its content, so that every checkout shares one cached run.
        key = hashlib.sha256(repr((runner[1:], inputs)).encode()).hexdigest()
        return run(runner, source, folder / f"zoo-{key[:12]}.jsonl")

    with ThreadPoolExecutor() as pool:
        return {f"{r['framework']}:{r['name']}": r for rs in pool.map(one, runners) for r in rs}


def false_errors(findings: list[Record], before: dict[str, Record]) -> list[Record]:
    ran: dict[bool, set[tuple[str, int]]] = {True: set(), False: set()}
    for record in before.values():
        for path, lines in record["executed"].items():
            ran[record["half"] == "ok"].update((path, line) for line in lines)
    harmless = ran[True] - ran[False]
    return [
        finding
        for finding in findings
        if finding["code"] in CLASHES and finding["level"] == "error"
        if all((p["path"], p["line"]) in harmless for p in [finding, *finding["related"]])
    ]


def score(package: str, version: str, runners: list[Runner]) -> dict[str, float]:
    before = run_all(runners, release(package, version), CACHE)
    before = {name: record for name, record in before.items() if record["float32"] == "ok"}
    with tempfile.TemporaryDirectory() as scratch:
        tree = working_copy(package, version, Path(scratch))
        wrong = false_errors(lint(".", cwd=tree), before)
        lint("--fix", ".", cwd=tree)
        after = run_all(runners, tree, Path(scratch))
    broken = {name for name, record in before.items() if record["half"] != "ok"}
    failing = {name for name in before if after[name]["half"] != "ok"}
    changed = {
        name
        for name, record in before.items()
        if any(record[key] != after[name][key] for key in ("digest", "train_digest"))
    }
    for name in sorted(failing):
        label = "still broken" if name in broken else "regressed"
        print(label, name, "{half} {where} {message}".format(**after[name]))
    for name in sorted(changed):
        print("float32 changed:", name)
    for finding in wrong:
        print("false error: {path}:{line} {code}".format(**finding))
    return {
        "architectures": len(before),
        "broken": len(broken),
        "cured": len(broken - failing - changed),
        "regressed": len(failing - broken),
        "changed": len(changed),
        "false_errors": len(wrong),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--framework", choices=["tf", "torch"])
    arguments.add_argument("--only", help="comma-separated model types")
    options = arguments.parse_args()
    script = str(BENCHMARKS / "architectures" / "zoo_run.py")
    only = ("--only", options.only) if options.only else ()
    frameworks = [options.framework] if options.framework else ["tf", "torch"]
    runners = [(script, "--framework", framework, *only) for framework in frameworks]
    finish(score("transformers", "4.41.2", runners), options)


if __name__ == "__main__":
    main()
