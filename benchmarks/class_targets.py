"""Verify every model class of the small hazards, with no --init and no --input.

classes  classes with a `forward`, `call` or `__call__` of their own
ran      share of them that got a verdict other than not-run
"""

import ast
import json
from pathlib import Path

from common import FIXTURES, finish, parser, tool


def model_classes(path: Path) -> list[str]:
    return [
        node.name
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
        if {"forward", "call", "__call__"} & {getattr(each, "name", "") for each in node.body}
    ]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--cases", type=Path, default=FIXTURES / "cases")
    options = arguments.parse_args()
    folder = options.cases.resolve() / "hazard"
    paths = sorted(folder.glob("*.py"))
    targets = [f"{path.name}:{name}" for path in paths for name in model_classes(path)]
    done = tool("verify", "--device", "cpu", "--output-format", "json", *targets, cwd=folder)
    results = json.loads(done.stdout)["results"]
    not_run = [result for result in results if result["verdict"] == "not-run"]
    for result in not_run:
        print("{target}: {reason}".format(**result))
    finish({"classes": len(results), "ran": 1 - len(not_run) / len(results)}, options)


if __name__ == "__main__":
    main()
