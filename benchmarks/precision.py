"""Draw 20 default findings of each rule on mature libraries, and score them by `precision.tsv`.

The labels are model-labelled. An error is good when it is real, a warning when a maintainer would
want to see it, and MXP301 when it is a pre-norm stream with no clamp. The sample is the findings
whose place hashes lowest, so it stays the same while the findings do.

errors, warnings, residual  the share that is good, over the samples of all rules
unlabelled                  sampled findings that have no label yet; they are printed
"""

import csv
import hashlib
from collections import defaultdict
from statistics import mean

from common import BENCHMARKS, finish, lint, parser, release
from noise import RELEASES

SAMPLE_SIZE = 20


def samples() -> dict[str, list[tuple[str, str]]]:
    """Return each rule's sample, as places with their levels."""
    found = defaultdict(list)
    for pin in RELEASES:
        for finding in lint(".", cwd=release(*pin.split("=="))):
            place = "{path}:{line}:{column}".format(**finding)
            found[finding["code"]].append((place, finding["level"]))
    return {
        code: sorted(each, key=lambda pair: hashlib.sha256(pair[0].encode()).digest())[:SAMPLE_SIZE]
        for code, each in sorted(found.items())
    }


def main() -> None:
    options = parser(__doc__).parse_args()
    with (BENCHMARKS / "precision.tsv").open(newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        labels = {(row["code"], row["place"]): row["good"] == "yes" for row in rows}
    totals, unlabelled = defaultdict(list), 0
    for code, sample in samples().items():
        by_level = defaultdict(list)
        for place, level in sample:
            if (code, place) in labels:
                by_level[f"{level}s"].append(labels[code, place])
            else:
                print("unlabelled", code, level, place)
                unlabelled += 1
        for level, good in sorted(by_level.items()):
            print(f"{code}: {sum(good)} of {len(good)} {level}")
            totals["residual" if code == "MXP301" else level] += good
    figures = {name: mean(good) for name, good in sorted(totals.items())}
    finish({**figures, "unlabelled": unlabelled}, options)


if __name__ == "__main__":
    main()
