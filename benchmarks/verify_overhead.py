"""Time `dtype-lint verify` on a probe that passes against a script that makes the same two runs.

The two take turns, and the quickest of each counts.

plain_seconds   the script
verify_seconds  the verifier
ratio           the second over the first
"""

import time
from collections.abc import Callable
from pathlib import Path

from common import FIXTURES, execute, finish, parser, tool, verdict


def seconds(action: Callable[[], None]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--probe", type=Path, default=FIXTURES / "probes" / "t5_clamped.py")
    arguments.add_argument("--dtype", default="bfloat16")
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    probe, dtype = options.probe.resolve(), options.dtype

    def plain() -> None:
        outputs = execute([probe], ["float32", dtype], CUDA_VISIBLE_DEVICES="")[probe]
        if verdict(outputs[dtype], outputs["float32"]) != "pass":
            raise SystemExit(f"{probe.name} does not pass in {dtype}")

    def verified() -> None:
        tool(
            "verify", str(probe), "--dtype", dtype, "--device", "cpu", cwd=probe.parent
        ).check_returncode()

    rounds = [(seconds(plain), seconds(verified)) for _ in range(options.rounds)]
    script, verifier = map(min, zip(*rounds, strict=True))
    finish(
        {"plain_seconds": script, "verify_seconds": verifier, "ratio": verifier / script}, options
    )


if __name__ == "__main__":
    main()
