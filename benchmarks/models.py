"""Take real models from published transformers releases through verify, fix and repair.

Every trial works on a copy of the release, and is judged by executing the probe independently.

diagnosed  trials where `verify` gave the true verdict before and after, and an origin in the
           model's source for a run that raises or is not finite
cured      trials that reach their goal in float16 with the float32 result intact; a repair must
           also be short and, in torch, leave most matmul work in float16
"""

import difflib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from common import (
    FIXTURES,
    execute,
    finish,
    lint,
    parser,
    relative_error,
    release,
    tool,
    unchanged,
    verdict,
    working_copy,
)

MOST_REPAIRED_LINES = 25
MOST_FLOAT32_WORK = 0.3
FINITE = float("inf")  # the tolerance for a clamp, which promises no more than that


class Trial(NamedTuple):
    probe: str
    version: str
    models: str
    action: str
    tolerance: float


TRIALS = {
    "fix-deberta": Trial("deberta_tf.py", "4.41.2", "deberta deberta_v2", "fix", 0.05),
    "fix-t5": Trial("t5_unclamped.py", "4.1.1", "t5", "fix", FINITE),
    "fix-longformer": Trial("longformer_gradients.py", "4.41.2", "longformer", "fix", 0.05),
    "fix-flax-t5": Trial("t5_flax.py", "4.41.2", "t5", "fix", FINITE),
    "repair-t5": Trial("t5_clamped.py", "4.41.2", "t5", "repair", 0.01),
    "repair-old-t5": Trial("t5_unclamped.py", "4.1.1", "t5", "repair", 0.01),
    "repair-flax-t5": Trial("t5_flax.py", "4.41.2", "t5", "repair", 0.01),
}


def added_lines(original: Path, tree: Path, folders: list[str]) -> int:
    count = 0
    for path in (p for folder in folders for p in (tree / folder).glob("*.py")):
        before = (original / path.relative_to(tree)).read_text().splitlines()
        diff = difflib.unified_diff(before, path.read_text().splitlines(), n=0)
        count += sum(line.startswith("+") and not line.startswith("+++") for line in diff)
    return count


def float32_share(probe: Path, env: dict[str, str]) -> float:
    command = [sys.executable, str(Path(__file__).with_name("float32_share.py")), str(probe)]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, check=True)
    return float(done.stdout.split()[-1])


def attempt(name: str, trial: Trial, probe: Path, tree: Path) -> tuple[bool, bool]:
    folders = [f"transformers/models/{model}" for model in trial.models.split()]
    env = {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": "1"}
    flags = [str(probe), "--dtype", "float16", "--device", "cpu"]

    def diagnoses(truth: str) -> bool:
        done = tool("verify", *flags, "--output-format", "json", cwd=tree, **env)
        result = json.loads(done.stdout)["results"][0]
        print(f"{name}: {truth}; the verifier says {result['verdict']} at {result['origin']}")
        blamed = any(f"{folder}/" in (result["origin"] or {}).get("path", "") for folder in folders)
        return result["verdict"] == truth and (blamed or truth in ("pass", "inaccurate"))

    before = execute([probe], ["float32", "float16"], **env)[probe]
    if isinstance(before["float32"], str):
        raise SystemExit(f"{name} does not run in float32: {before['float32']}")
    diagnosed = diagnoses(verdict(before["float16"], before["float32"]))
    if trial.action == "fix":
        lint("--fix", *folders, cwd=tree)
    else:
        tool(
            "repair", *flags, "--tolerance", str(trial.tolerance), "--in", *folders, cwd=tree, **env
        )
    after = execute([probe], ["float32", "float16"], **env)[probe]
    diagnosed &= diagnoses(verdict(after["float16"], after["float32"]))

    intact = unchanged(after["float32"], before["float32"], exactly=trial.action == "fix")
    lines = added_lines(release("transformers", trial.version), tree, folders)
    half = after["float16"]
    error = half[:200] if isinstance(half, str) else relative_error(half, before["float32"])
    print(f"{name}: error {error}, float32 intact {intact}, {lines} lines written")
    works = verdict(half, before["float32"], trial.tolerance) == "pass"
    if works and trial.action == "repair" and "import torch" in probe.read_text():
        share = float32_share(probe, env)
        print(f"{name}: {share:.0%} of the matmul work is in float32")
        works = share <= MOST_FLOAT32_WORK
    return diagnosed, works and intact and (trial.action == "fix" or lines <= MOST_REPAIRED_LINES)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("trials", nargs="*", help=f"any of {', '.join(TRIALS)}")
    options = arguments.parse_args()
    outcomes = []
    for name in options.trials or TRIALS:
        trial = TRIALS[name]
        with tempfile.TemporaryDirectory() as scratch:
            tree = working_copy("transformers", trial.version, Path(scratch))
            outcomes.append(attempt(name, trial, FIXTURES / "probes" / trial.probe, tree))
    diagnosed, cured = map(sum, zip(*outcomes, strict=True))
    finish({"trials": len(outcomes), "diagnosed": diagnosed, "cured": cured}, options)


if __name__ == "__main__":
    main()
