"""Lint and fix the small cases, then execute what the fixes produced.

The linter sees each case as a project of its own, without its name, comments, docstring or `run`.

found         share of hazards reported by the rule for their kind
false_alarms  safe or cured files with a default finding
cured         share of hazards that pass in both half types after `--fix`
cured_unsafe  the same after `--fix --unsafe-fixes --select ALL`
harmed        files where a fix changed float32, or broke a dtype that worked
unsettled     files that a second identical fix run changes again
silenced      hazards that raised, and after `--fix` give a wrong answer with nothing reported
"""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import FIXTURES, Output, execute, finish, harmed, lint, parser, verdict

DTYPES = ["float32", "float16", "bfloat16"]
NO_RULE = "none"
RULES = {
    "hardcoded-float32": "MXP101",
    "variable-dtype": "MXP101",
    "upcast-not-restored": "MXP101 MXP102",
    "default-float32": "MXP102",
    "silent-promotion": "MXP104 MXP102",
    "strong-float32": "MXP101 MXP102",
    "where-scalar": "MXP103 MXP102",
    "sigmoid-bce": "MXP105",
    "linalg-lacks-half": "MXP105",
    "fft-lacks-half": "MXP105",
    "numpy-of-bfloat16": "MXP105",
    "one-half-only": "MXP106",
    "mask-neg-inf": "MXP201",
    "mask-out-of-range": "MXP202",
    "finfo-wrong-dtype": "MXP202",
    "mask-add-overflow": "MXP203",
    "residual-overflow": "MXP301",
    "square-overflow": "MXP302",
    "exp-overflow": "MXP303",
    "sum-overflow": "MXP304",
    "qk-overflow": "MXP305",
    "softmax-in-half": "MXP306",
    "eps-underflow": "MXP401",
    "one-minus-eps": "MXP401",
    "half-positions": "MXP402",
    "undone-by-autocast": "MXP403",
    "numpy-bfloat16": "MXP105",
    "layer-added-after-cast": "MXP102",
    "hardcoded-half": "MXP107",
    "autocast-index-put": "MXP108",
    "autocast-off-without-cast": "MXP108",
    "backward-outside-autocast": "MXP109",
    "schedule-in-half": "MXP404",
    "log-probs-in-half": "MXP405",
    "sampling-in-half": "MXP405",
    "scaler-protocol": "MXP501",
    "loss-not-scaled": "MXP502",
    "half-master-weights": "MXP503",
    "ema-in-half": "MXP504",
    "accumulator-in-half": "MXP504",
    "stale-autocast-cache": "MXP505",
    "adapter-promotes": "MXP102",
    "autocast-mismatch": "MXP108",
    "dtype-setting-lost": "MXP101",
    "op-lacks-half": "MXP105",
    "quantized-compute-dtype": "MXP101",
    "stale-dtype": "MXP110",
    "fp8-unscaled": "MXP111",
    "fp8-arithmetic": "MXP111",
    "bias-positions-in-half": "MXP402",
    "rank-in-half": "MXP406",
    "index-in-half": "MXP406",
    "bin-in-half": "MXP406",
    "integers-cast-to-half": "MXP406",
    "cancellation": "MXP407",
    "chunks-in-half": "MXP408",
    "scatter-in-half": "MXP408",
    "state-in-half": "MXP408",
    "float32-signature": NO_RULE,
    "gated-product-overflow": NO_RULE,
}
WRONG = ("non-finite", "inaccurate")
OPT_IN = {"MXP104", "MXP304", "MXP305", "MXP306"}
CORE = {"MXP101", "MXP102", "MXP103", "MXP201", "MXP202", "MXP203", "MXP301"}


@dataclass(frozen=True)
class Case:
    path: Path
    alias: str
    model: str
    harness: str
    rules: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"

    def inside(self, folder: Path) -> Path:
        return folder / Path(self.alias).stem / self.alias


def read_case(path: Path, index: int) -> Case:
    model, separator, harness = path.read_text().partition("\ndef run(")
    kind = re.search(r"# hazard: (\S+)", model)
    model = re.sub(r'\A""".*|  # .*|^FAILS_IN = .*', "", model, flags=re.MULTILINE)
    rules = tuple(RULES[kind[1]].split()) if kind else ()
    return Case(path, f"module_{index}.py", model, separator + harness, rules)


def lay_out(cases: list[Case], scratch: str) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for case in cases:
        case.inside(folder).parent.mkdir()
        case.inside(folder).with_name("pyproject.toml").touch()
        case.inside(folder).write_text(case.model)
    return folder


def codes(cases: list[Case], scratch: str, *flags: str) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {case.alias: set() for case in cases}
    for finding in lint(*flags, ".", cwd=lay_out(cases, scratch)):
        found[Path(finding["path"]).name].add(finding["code"])
    return found


def fix_and_run(
    cases: list[Case], scratch: str, *flags: str
) -> tuple[dict[Case, dict[str, Output]], set[Case]]:
    """Return the outputs of the cases that a fix changed, and the cases that never settle."""
    folder = lay_out(cases, scratch)
    lint("--fix", *flags, ".", cwd=folder)
    fixed = {case: case.inside(folder).read_text() for case in cases}
    lint("--fix", *flags, ".", cwd=folder)
    unsettled = {case for case in cases if case.inside(folder).read_text() != fixed[case]}
    changed = [case for case in cases if fixed[case] != case.model]
    for case in changed:
        case.inside(folder).write_text(fixed[case] + case.harness)
    outputs = execute([case.inside(folder) for case in changed], DTYPES)
    return {case: outputs[case.inside(folder)] for case in changed}, unsettled


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--cases", type=Path, default=FIXTURES / "cases")
    arguments.add_argument("--core", action="store_true", help=f"only {sorted(CORE)}")
    options = arguments.parse_args()
    root = options.cases.resolve()
    paths = [p for kind in ("hazard", "safe", "cured") for p in sorted((root / kind).glob("*.py"))]
    cases = [read_case(path, index) for index, path in enumerate(paths)]
    cases = [c for c in cases if not (options.core and c.rules and c.rules[0] not in CORE)]
    hazards = [case for case in cases if case.rules]
    fixable = [case for case in cases if case.path.parent.name != "cured"]
    before = execute([case.path for case in fixable], DTYPES)

    with tempfile.TemporaryDirectory() as scratch:
        default, everything = codes(cases, scratch), codes(cases, scratch, "--select", "ALL")
        remaining = lint("--fix", ".", cwd=lay_out(fixable, scratch))
        still_reported = {Path(finding["path"]).name for finding in remaining}
        safe, unsettled = fix_and_run(fixable, scratch)
        unsafe, more = fix_and_run(fixable, scratch, "--unsafe-fixes", "--select", "ALL")

    def reported(case: Case) -> bool:
        return bool((default[case.alias] | everything[case.alias] & OPT_IN) & set(case.rules))

    def works(outputs: dict[str, Output]) -> bool:
        return all(verdict(outputs[d], outputs["float32"]) == "pass" for d in DTYPES)

    def intact(case: Case, outputs: dict[str, Output], exactly: bool) -> bool:
        return not harmed(outputs, before[case.path], exactly)

    def left(fixed: dict[Case, dict[str, Output]], exactly: bool) -> set[Case]:
        return set(hazards) - {c for c, o in fixed.items() if intact(c, o, exactly) and works(o)}

    def silenced(case: Case) -> bool:
        old, new = before[case.path], safe[case]
        return case.alias not in still_reported and any(
            isinstance(old[d], str) and verdict(new[d], new["float32"]) in WRONG for d in DTYPES
        )

    problems = {
        "missed": {case for case in hazards if not reported(case)},
        "false alarm": {case for case in cases if not case.rules and default[case.alias]},
        "not cured by --fix": left(safe, True),
        "not cured by --unsafe-fixes": left(unsafe, False),
        "harmed": {c for c, o in safe.items() if not intact(c, o, True)}
        | {c for c, o in unsafe.items() if not intact(c, o, False)},
        "unsettled": unsettled | more,
        "silenced": {case for case in safe if silenced(case)},
    }
    for problem, members in problems.items():
        for case in sorted(members, key=lambda member: member.label):
            print(f"{problem}: {case.label} {sorted(default[case.alias])}")
    finish(
        {
            "hazards": len(hazards),
            "found": 1 - len(problems["missed"]) / len(hazards),
            "false_alarms": len(problems["false alarm"]),
            "cured": 1 - len(problems["not cured by --fix"]) / len(hazards),
            "cured_unsafe": 1 - len(problems["not cured by --unsafe-fixes"]) / len(hazards),
            "harmed": len(problems["harmed"]),
            "unsettled": len(problems["unsettled"]),
            "silenced": len(problems["silenced"]),
        },
        options,
    )


if __name__ == "__main__":
    main()
