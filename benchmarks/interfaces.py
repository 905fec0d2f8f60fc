"""Time each way in, on a small input, a usual one, and ten times that. It prints a table.

The source is a release that no rule was tuned on: one file of it, all of it, and ten copies. The
programs train a small bfloat16 model for 20, 200 and 2,000 steps. `repair` mends one overflow in
a script that makes as many forward passes. Times are wall seconds, with no cache.

growth  the worst ratio of a time on the tenfold input to that on the usual one
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import TOOL, finish, parser, release
from latency import Server

PACKAGE, VERSION = "segmentation_models_pytorch", "0.5.0"
ONE_FILE = "decoders/segformer/decoder.py"
SIZES = {"small": 20, "usual": 200, "tenfold": 2000}
TRAIN = """\
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 8))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range({steps}):
    x = torch.randn(64, 128)
    with torch.autocast("cpu", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(x), x[:, :8].argmax(-1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
SERVE = """\
import torch


def normalise(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)


torch.manual_seed(0)
for _ in range({steps}):
    normalise((300 * torch.randn(4, 64)).half()).tolist()
"""
PYTHON = sys.executable
ON_SOURCE = {
    "pyflakes, to compare": [PYTHON, "-m", "pyflakes", "."],
    "The command, text": [*TOOL, "."],
    "The command, JSON": [*TOOL, "--output-format=json", "."],
    "The command, SARIF": [*TOOL, "--output-format=sarif", "."],
    "`--fix`": [*TOOL, "--fix", "."],
    "The lint hook": [*TOOL, "--force-exclude", "FILES"],
    "The fix hook": [*TOOL, "--force-exclude", "--fix", "FILES"],
    "flake8 without the plugin, to compare": [PYTHON, "-c", "WITHOUT", "."],
    "flake8 with the plugin": [PYTHON, "-m", "flake8", "."],
    "The Action's check step": [PYTHON, "-m", "dtype_lint.action"],
}
WITHOUT = """\
from flake8.main import cli
from flake8.plugins import finder
found = finder.find_plugins
finder.find_plugins = lambda *a: [each for each in found(*a) if each.entry_point.name != "MXP"]
cli.main()
"""
ON_PROGRAMS = {
    "The training script, to compare": [PYTHON, "train.py"],
    "`watch`": [*TOOL, "watch", "--", PYTHON, "train.py"],
    "`verify`": [*TOOL, "verify", "--", PYTHON, "train.py"],
    "`repair`": [*TOOL, "repair", "--diff", "--in", "serve.py", "--", PYTHON, "serve.py"],
}


def lay_out(folder: Path, size: str) -> None:
    source = release(PACKAGE, VERSION) / PACKAGE
    (folder / "pyproject.toml").touch()
    if size == "small":
        shutil.copy(source / ONE_FILE, folder)
    for copy in range({"small": 0, "usual": 1, "tenfold": 10}[size]):
        shutil.copytree(source, folder / f"copy{copy}" / PACKAGE)


def write_programs(folder: Path, size: str) -> None:
    for name, text in (("train.py", TRAIN), ("serve.py", SERVE)):
        (folder / name).write_text(text.format(steps=SIZES[size]))


def running(command: list[str]) -> Callable[[Path], None]:
    def run(folder: Path) -> None:
        files = [str(each.relative_to(folder)) for each in folder.rglob("*.py")]
        words = {"FILES": files, "WITHOUT": [WITHOUT]}
        whole = [word for each in command for word in words.get(each, [each])]
        env = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(whole, cwd=folder, env=env, capture_output=True, text=True)
        if done.returncode not in (0, 1) or "Traceback" in done.stderr:
            sys.exit(f"{done.stderr[-2000:]}\n{command} exited {done.returncode}")

    return run


def open_in_server(folder: Path) -> None:
    path, server = min(folder.rglob(Path(ONE_FILE).name)), Server(folder)
    item = {"uri": path.as_uri(), "languageId": "python", "version": 0, "text": path.read_text()}
    server.send("textDocument/didOpen", {"textDocument": item})
    server.codes(0)
    server.process.kill()
    server.process.communicate()


def seconds(prepare: Callable[[Path, str], None], run: Callable[[Path], None], size: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch), size)
        start = time.perf_counter()
        run(Path(scratch))
        return time.perf_counter() - start


def main() -> None:
    options = parser(__doc__).parse_args()
    ways = [(name, lay_out, running(command)) for name, command in ON_SOURCE.items()]
    ways += [("The server, to its first diagnostics", lay_out, open_in_server)]
    ways += [(name, write_programs, running(command)) for name, command in ON_PROGRAMS.items()]
    growth = 0.0
    for name, prepare, run in ways:
        times = [seconds(prepare, run, size) for size in SIZES]
        growth = max(growth, times[2] / times[1])
        print(f"| {name} | {' | '.join(f'{each:.2g}' for each in times)} |", flush=True)
    finish({"growth": growth}, options)


if __name__ == "__main__":
    main()
