"""Generate a translation with flan-t5-base in float32 and float16, before and after `repair`.

same_before  frameworks, of torch and Flax, in which float16 writes the same text as float32
same_after   the same after the repair
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from common import FIXTURES, finish, parser, release, tool, working_copy

PROBES = {"torch": "t5_clamped.py", "flax": "t5_flax.py"}
MOST_TOKENS = 12


def generate(framework: str, dtype: str) -> str:
    probe = runpy.run_path(str(FIXTURES / "probes" / PROBES[framework]))
    transformers, checkpoint = probe["transformers"], probe["CHECKPOINT"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    prompt = tokenizer(probe["PROMPTS"][0], return_tensors="pt" if framework == "torch" else "np")
    if framework == "torch":
        model = transformers.T5ForConditionalGeneration.from_pretrained(checkpoint)
        ids = model.to(getattr(probe["torch"], dtype)).generate(**prompt, max_length=MOST_TOKENS)
    else:
        config = transformers.T5Config.from_pretrained(checkpoint)
        flax_class = transformers.FlaxT5ForConditionalGeneration
        model = flax_class(config, dtype=probe["jnp"].dtype(dtype), _do_init=False)
        ids = model.generate(
            **prompt, params=probe["parameters"](), max_length=MOST_TOKENS
        ).sequences
    return tokenizer.decode(ids[0], skip_special_tokens=True)


def agreements(tree: Path, label: str) -> int:
    count = 0
    for framework in PROBES:
        command = [sys.executable, __file__, "--generate", framework]
        environment = os.environ | {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr[-2000:])
        wide, half = json.loads(done.stdout.splitlines()[-1])
        print(f"{framework} {label}: float32 {wide!r}, float16 {half!r}", flush=True)
        count += wide == half
    return count


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--repaired", type=Path, help="a release that is already repaired")
    arguments.add_argument("--generate", choices=PROBES, help="only print one framework's texts")
    options = arguments.parse_args()
    if options.generate:
        print(json.dumps([generate(options.generate, each) for each in ("float32", "float16")]))
        return
    with tempfile.TemporaryDirectory() as scratch:
        tree = options.repaired or working_copy("transformers", "4.41.2", Path(scratch))
        for probe in () if options.repaired else PROBES.values():
            flags = ["--device", "cpu", "--tolerance", "0.01", "--in", "transformers/models/t5"]
            tool("repair", str(FIXTURES / "probes" / probe), *flags, cwd=tree, PYTHONPATH=str(tree))
        after = agreements(tree, "after")
    before = agreements(release("transformers", "4.41.2"), "before")
    finish({"same_before": before, "same_after": after}, options)


if __name__ == "__main__":
    main()
