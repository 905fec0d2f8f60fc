"""Fine-tune flan-t5-small under float16 autocast, and go from the NaN to a run that trains.

It watches `fixtures/training/finetune_t5.py` on a copy of transformers, repairs that copy from the
saved step, and watches the script again.

located   1 if the first run is non-finite, and the blamed line is in T5's source
repaired  1 if `repair` wrote a patch
healthy   1 if the patched run is healthy
first, last, last_float32  the mean loss of five steps at each end, patched and in float32
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import FIXTURES, Record, finish, parser, tool, working_copy

TRAIN = [sys.executable, str(FIXTURES / "training" / "finetune_t5.py")]
ENV = {"USE_TORCH": "1", "PYTHONDONTWRITEBYTECODE": "1", "CUDA_VISIBLE_DEVICES": ""}


def losses(printed: str) -> list[float]:
    return [float(each) for each in re.findall(r"loss (\S+)", printed)] or [float("nan")]


def watch(tree: Path) -> tuple[Record, list[float]]:
    flags = ["--output-format", "json", "--output-file", "report.json", "--stop", "--save-to=steps"]
    done = tool("watch", *flags, "--", *TRAIN, cwd=tree, PYTHONPATH=str(tree), **ENV)
    report = json.loads((tree / "report.json").read_text())
    print(*(report[key] for key in ("verdict", "step", "steps", "skipped", "reason", "origin")))
    return report, losses(done.stdout)


def main() -> None:
    options = parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tree = working_copy("transformers", "4.41.2", Path(scratch))
        fault, _ = watch(tree)
        if not fault["saved"] or not fault["origin"]:
            sys.exit(f"no step was saved, or no line was named: {fault['warnings']}")
        path, start = fault["origin"]["path"], time.monotonic()
        repair = tool("repair", fault["saved"], "--in", path, cwd=tree, **ENV)
        print(repair.stdout, repair.stderr, f"in {time.monotonic() - start:.0f} s", sep="")
        patched, half = watch(tree)
    plain = subprocess.run([*TRAIN, "--full"], env=os.environ | ENV, capture_output=True, text=True)
    figures = {
        "located": fault["verdict"] == "non-finite" and path.endswith("modeling_t5.py"),
        "repaired": repair.returncode == 0 and bool(repair.stdout),
        "healthy": patched["verdict"] == "healthy",
        "first": statistics.fmean(half[:5]),
        "last": statistics.fmean(half[-5:]),
        "last_float32": statistics.fmean(losses(plain.stdout)[-5:]),
    }
    finish(figures, options)


if __name__ == "__main__":
    main()
