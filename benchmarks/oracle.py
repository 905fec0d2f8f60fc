"""Let the frameworks say what the analysis gets wrong.

Real models are run in half precision, and the dtype of each floating tensor that a line assigns to
a name is compared with what the analysis infers there. Each place counts once. The runs are made
once and cached. Unlike the other benchmarks, this one reads the analysis from inside.

known   share of the places at which the analysis says half precision, float32, or either
right   share of those at which every dtype that was seen is among those that it says
either  share of those at which it says either
"""

import ast
import json
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from common import BENCHMARKS, CACHE, finish, parser, release
from oracle_runs import SUITES

from dtype_lint.analysis.descriptions import dtype_words
from dtype_lint.analysis.domain.values import Dtype, Value, is_tensor
from dtype_lint.frameworks.ops import ALIASES
from dtype_lint.lint.checker import Checker
from dtype_lint.lint.settings import Policy
from dtype_lint.model.setups import Plan

FLOATS = {"half": "half", "float16": "half", "bfloat16": "half", "float32": "float32"}


def recorded(suite: str, root: Path) -> dict[str, dict[tuple[int, int], set[str]]]:
    out = CACHE / f"oracle-{suite}.json"
    if not out.exists():
        command = [sys.executable, BENCHMARKS / "oracle_runs.py", suite, root, out]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            sys.exit(done.stderr[-2000:])
    by_file = defaultdict(dict)
    for place, dtypes in json.loads(out.read_text()).items():
        path, line, column = place.split(":")
        by_file[path][int(line), int(column)] = set(dtypes)
    return by_file


def construct(node: ast.AST) -> str:
    """Name a kind of expression, without what is particular to one place."""
    if isinstance(node, ast.arg):
        return f"the parameter {node.arg}"
    if isinstance(node, ast.Call):
        return f"{construct(node.func)}()"
    if isinstance(node, ast.Attribute):
        owner = getattr(node.value, "id", "")
        return f"{owner if owner in ('self', 'torch', 'tf', 'jnp', 'F') else '_'}.{node.attr}"
    if isinstance(node, ast.Subscript):
        return f"{construct(node.value)}[]"
    return getattr(node, "id", type(node).__name__)


def lost_at(value: Value, written: ast.AST) -> tuple[ast.AST, str]:
    """Follow an unknown value back to the first expression that is unknown, and its file."""
    path, seen = "", set()
    while value not in seen and is_tensor(value):
        seen.add(value)
        written, path = value.node, value.site.frame.module.path
        for index, source in enumerate(value.inputs):
            is_passed_on = value.api is not None or value.op in ALIASES
            if is_passed_on and source.dtype in (Dtype.UNKNOWN, Dtype.NOT_HALF):
                written = value.nodes[index] if index < len(value.nodes) else written
                value = source
                break
    return written, path


def compared(checker: Checker, path: Path, mode: str, seen: dict) -> Iterator[tuple[str, str, str]]:
    """Yield each place's outcome, with the construct to blame and its line."""
    text = path.read_text()
    tree, policy = ast.parse(text), Policy((), (), Plan(stated_modes=(mode,)))
    with checker.graph(str(path), text, tree, policy, record=True) as graph:
        values_at = graph.values_at()
        for node in (each for each in ast.walk(tree) if isinstance(each, ast.Assign)):
            for name in (n for each in node.targets for n in getattr(each, "elts", [each])):
                if not (real := seen.get((name.lineno, name.col_offset))):
                    continue
                values = values_at.get(name, ())
                said = {FLOATS.get(each) for each in dtype_words(values).split(" | ")} - {None}
                here = f"{path.name}:{name.lineno}"
                if not said and not values:
                    yield "lost", "code that is never run", here
                elif not said:
                    blamed, file = lost_at(values[0], node.value)
                    yield "lost", construct(blamed), f"{Path(file or path).name}:{blamed.lineno}"
                else:
                    outcome = "wrong" if real - said else "either" if len(said) > 1 else "right"
                    yield outcome, f"{' '.join(said)} for {construct(node.value)}", here


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    arguments.add_argument("--top", type=int, default=12, help="how many constructs to list")
    options = arguments.parse_args()
    totals: Counter[str] = Counter()

    def shares(counts: Counter[str]) -> dict[str, float]:
        known = counts.total() - counts["lost"]
        return {
            "places": counts.total(),
            "known": known / counts.total(),
            "right": 1 - counts["wrong"] / known,
            "either": counts["either"] / known,
        }

    for suite in options.suites:
        pin, _, _, mode, _ = SUITES[suite]
        root, checker = release(*pin.split("==")), Checker()
        files = recorded(suite, root).items()
        rows = [row for path, seen in files for row in compared(checker, root / path, mode, seen)]
        counts = Counter(outcome for outcome, _, _ in rows)
        print(suite, " ".join(f"{name}={value:.4g}" for name, value in shares(counts).items()))
        examples = {row[:2]: row[2] for row in rows}
        for outcome in ("lost", "wrong"):
            blamed = Counter(row[:2] for row in rows if row[0] == outcome)
            for key, count in blamed.most_common(options.top):
                print(f"  {outcome} {count}: {key[1]}, as at {examples[key]}")
        totals += counts
    finish(shares(totals), options)


if __name__ == "__main__":
    main()
