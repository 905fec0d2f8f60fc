"""Lint and fix inputs of one size and of ten times that size, in one process with no cache.

The shapes are files in a tree, functions in a file, findings in a function, and the depth of a
call chain. Start-up is included, and the sizes are large enough for it to be the lesser part.

time    the largest growth of CPU time over the shapes, for a lint
memory  the same for peak memory
fix_time, fix_memory  the same for `--fix`
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

from common import TOOL, finish, lint, parser
from speed import Cost, measure

HEAD = "import torch\n"
FUNCTION = """

def attend_{0}(q, k, v, mask):
    scores = (q * 0.125) @ k.transpose(-1, -2)
    scores = scores.masked_fill(mask, -1e9)
    return torch.softmax(scores, dim=-1) @ v
"""


def files(count: int) -> dict[str, str]:
    module = HEAD + "".join(map(FUNCTION.format, range(10)))
    return {f"part_{n // 50}/module_{n}.py": module for n in range(count)}


def functions(count: int) -> dict[str, str]:
    return {"model.py": HEAD + "".join(map(FUNCTION.format, range(count)))}


def findings(count: int) -> dict[str, str]:
    body = "    x = torch.relu(x.masked_fill(mask, -1e9))\n" * count
    return {"model.py": f"{HEAD}\n\ndef masked(x, mask):\n{body}    return x\n"}


def depth(count: int) -> dict[str, str]:
    link = "\n\ndef attend_{0}(q, k, v, mask):\n    return attend_{1}(torch.relu(q), k, v, mask)\n"
    chain = "".join(link.format(n, n + 1) for n in range(count))
    return {"model.py": HEAD + chain + FUNCTION.format(count)}


SHAPES: dict[Callable[[int], dict[str, str]], int] = {
    files: 100,
    functions: 1000,
    findings: 2000,
    depth: 1000,
}


def cost(sources: dict[str, str], flags: list[str], rounds: int) -> Cost:
    """Return the quickest of several runs, each on a fresh copy."""
    costs = []
    for index in range(rounds):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for name, text in sources.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_text(text)
            command = [*TOOL, "--isolated", "--no-cache", "--jobs", "1", *flags, "."]
            costs.append(measure(command, folder))
            # Giving up on a file, or on its fixes, would be quick too.
            if index == 0:
                codes = {row["code"] for row in lint("--statistics", ".", cwd=folder)}
                if "MXP901" in codes or ("MXP202" in codes) == bool(flags):
                    raise SystemExit(f"unexpected findings {sorted(codes)} after {flags}")
    return min(costs)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=2)
    options = arguments.parse_args()
    figures: dict[str, float] = {}
    for prefix, flags in (("", []), ("fix_", ["--fix"])):
        for shape, size in SHAPES.items():
            small, large = (cost(shape(n), flags, options.rounds) for n in (size, 10 * size))
            print(
                f"{prefix}{shape.__name__} {size} -> {10 * size}: {small.cpu:.2f} -> "
                f"{large.cpu:.2f} s CPU, {small.megabytes:.0f} -> {large.megabytes:.0f} MB"
            )
            growth = {"time": large.cpu / small.cpu, "memory": large.megabytes / small.megabytes}
            for name, value in growth.items():
                figures[prefix + name] = max(value, figures.get(prefix + name, 0))
    finish(figures, options)


if __name__ == "__main__":
    main()
