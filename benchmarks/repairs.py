"""Run `dtype-lint repair` on each small hazard, then execute what it wrote.

The model and its `run` function are put in separate files, and only the model may change.

repaired  share of hazards that pass in the half type in which they failed
harmed    hazards where it changed float32, broke a dtype that worked, or edited the probe
"""

import re
import tempfile
from pathlib import Path

from cases import DTYPES, read_case
from common import FIXTURES, execute, finish, harmed, parser, tool, verdict


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--cases", type=Path, default=FIXTURES / "cases")
    options = arguments.parse_args()
    paths = sorted((options.cases.resolve() / "hazard").glob("*.py"))
    before = execute(paths, DTYPES)
    with tempfile.TemporaryDirectory() as scratch:
        folder, trials = Path(scratch), {}
        for index, path in enumerate(paths):
            case, probe = read_case(path, index), folder / f"probe_{index}.py"
            dtype = re.findall(r'FAILS_IN = "(\w+)"', path.read_text())[0]
            (folder / case.alias).write_text(case.model)
            harness = f"from {Path(case.alias).stem} import *\n\n{case.harness}"
            probe.write_text(harness)
            flags = ["--dtype", dtype, "--device", "cpu", "--in", case.alias]
            tool("repair", probe.name, *flags, cwd=folder, PYTHONPATH=scratch)
            trials[path] = probe, dtype, probe.read_text() == harness
        probes = [probe for probe, _, _ in trials.values()]
        after = execute(probes, DTYPES, PYTHONPATH=scratch)

    repaired = damaged = 0
    for path, (probe, dtype, untouched) in trials.items():
        intact = untouched and not harmed(after[probe], before[path], exactly=False)
        outcome = verdict(after[probe][dtype], before[path]["float32"])
        repaired += intact and outcome == "pass"
        damaged += not intact
        if not intact or outcome != "pass":
            print(f"{path.name}: {outcome} in {dtype}, intact {intact}")
    finish({"hazards": len(paths), "repaired": repaired / len(paths), "harmed": damaged}, options)


if __name__ == "__main__":
    main()
