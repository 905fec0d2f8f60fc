"""Run `--fix` on transformers 4.41.2, then `repair` on each architecture that is still broken.

The zoo's own runner judges each one afterwards, in a process that knows nothing of the CLI.

left      architectures that fail in float16 both before and after `--fix`
repaired  share of them that pass after `repair`, with float32 outputs and gradients bit-identical
changed   those whose float32 outputs or gradients `repair` changed at all
"""

import json
import tempfile
import time
from pathlib import Path

from common import BENCHMARKS, CACHE, Record, finish, lint, parser, release, tool, working_copy
from zoo import run_all

ARCHITECTURES = BENCHMARKS / "architectures"
SCRIPT = str(ARCHITECTURES / "zoo_run.py")
PROBE = """\
import sys

sys.path.insert(0, {folder!r})
import zoo_probe

run = zoo_probe.probe({tree!r}, {framework!r}, {name!r})
"""


def measure(names: list[str], tree: Path, scratch: str) -> dict[str, Record]:
    """Run some architectures, each named as `framework:model type`."""
    runners = []
    for framework in ("tf", "torch"):
        if own := [name.partition(":")[2] for name in names if name.startswith(f"{framework}:")]:
            runners.append((SCRIPT, "--framework", framework, "--only", ",".join(own)))
    return run_all(runners, tree, Path(tempfile.mkdtemp(dir=scratch)))


def repair(name: str, tree: Path, budget: str, verbose: bool) -> None:
    framework, _, model_type = name.partition(":")
    probe = tree / "probe.py"
    places = {"folder": str(ARCHITECTURES), "tree": str(tree)}
    probe.write_text(PROBE.format(**places, framework=framework, name=model_type))
    flags = ["--device", "cpu", "--budget", budget, "--output-format", "json"]
    start = time.monotonic()
    done = tool("repair", probe.name, *flags, "--in", "transformers/models", cwd=tree)
    found = json.loads(done.stdout)
    counts = f"{len(found['edits'])} edits, {len(found['tried'])} trials"
    print(f"{name}: {counts}, {time.monotonic() - start:.0f} s", *found["notes"], flush=True)
    if verbose:
        print(found["diff"] or json.dumps(found["tried"], indent=1), flush=True)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--framework", choices=["tf", "torch"])
    arguments.add_argument("--only", help="comma-separated model types")
    arguments.add_argument("--budget", default="900", help="seconds for each repair")
    arguments.add_argument("--verbose", action="store_true", help="print each patch")
    options = arguments.parse_args()
    frameworks = [options.framework] if options.framework else ["tf", "torch"]
    runners = [(SCRIPT, "--framework", framework) for framework in frameworks]
    original = run_all(runners, release("transformers", "4.41.2"), CACHE)
    broken = [
        name
        for name, record in original.items()
        if record["float32"] == "ok" and record["half"] != "ok"
        if not options.only or record["name"] in options.only.split(",")
    ]
    with tempfile.TemporaryDirectory() as scratch:
        tree = working_copy("transformers", "4.41.2", Path(scratch))
        lint("--fix", ".", cwd=tree)
        fixed = measure(broken, tree, scratch)
        left = [name for name in broken if fixed[name]["half"] != "ok"]
        print("left broken by --fix:", *left, flush=True)
        for name in left:
            repair(name, tree, options.budget, options.verbose)
        after = measure(left, tree, scratch)
    digests = ("digest", "train_digest")
    changed = {name for name in left if any(after[name][d] != fixed[name][d] for d in digests)}
    failing = {name for name in left if after[name]["half"] != "ok"}
    for name in sorted(failing):
        print("still broken", name, "{half} {where} {message}".format(**after[name]))
    cured = len(set(left) - failing - changed)
    share = cured / len(left) if left else 1.0
    finish({"left": len(left), "repaired": share, "changed": len(changed)}, options)


if __name__ == "__main__":
    main()
