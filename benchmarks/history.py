"""Would the linter have caught the half-precision bugs that maintainers later fixed?

A site is caught when a finding (or one of its first three related locations) lies on it in the
buggy release, and the same rule is silent on the corrected statement in the fixed release.
Sites are averaged within a group, then groups are averaged. The labels are model-labelled from
release diffs and are not exhaustive, so they measure recall only.

caught          with `--select ALL`
caught_default  without notes
"""

from collections import defaultdict
from pathlib import Path
from statistics import mean

from common import BENCHMARKS, Record, finish, lint, parser, read_lines, release

# These two rules fire on ordinary code, so they count only for their own kinds.
BROAD = {
    "MXP301": {"residual-overflow", "activation-overflow"},
    "MXP305": {"intermediate-overflow", "activation-overflow"},
}


def lint_releases(sites: list[Record]) -> dict[tuple[str, str], list[Record]]:
    paths = defaultdict(set)
    for site in sites:
        paths[site["package"], site["version"]].add(site["path"])
        paths[site["package"], site["fixed_in"]].add(site["fixed_path"])
    return {
        key: lint("--select", "ALL", *sorted(files), cwd=release(*key))
        for key, files in paths.items()
    }


def touching(findings: list[Record], path: str, lines: set[int]) -> list[Record]:
    return [
        finding
        for finding in findings
        if any(
            Path(place["path"]) == Path(path) and place["line"] in lines
            for place in [finding, *finding["related"][:3]]
        )
    ]


def catches(site: Record, findings: dict[tuple[str, str], list[Record]]) -> list[Record]:
    lines = {*range(site["line"], site["end_line"] + 1), *site["also_lines"]}
    before = touching(findings[site["package"], site["version"]], site["path"], lines)
    fixed = set(range(site["fixed_line"], site["fixed_end_line"] + 1)) if site["fixed_line"] else ()
    after = touching(findings[site["package"], site["fixed_in"]], site["fixed_path"], set(fixed))
    remaining = {finding["code"] for finding in after} | {"MXP901"}
    return [
        finding
        for finding in before
        if finding["code"] not in remaining
        and site["kind"] in BROAD.get(finding["code"], {site["kind"]})
    ]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--labels", type=Path, default=BENCHMARKS / "history.jsonl")
    options = arguments.parse_args()
    sites = read_lines(options.labels)
    findings = lint_releases(sites)
    caught, by_default = defaultdict(list), defaultdict(list)
    for site in sites:
        hits = catches(site, findings)
        caught[site["group"]].append(bool(hits))
        by_default[site["group"]].append(any(hit["level"] != "note" for hit in hits))
        if not hits:
            print("missed {kind}: {package} {version} {path}:{line}".format(**site))
    finish(
        {
            "groups": len(caught),
            "caught": mean(map(mean, caught.values())),
            "caught_default": mean(map(mean, by_default.values())),
        },
        options,
    )


if __name__ == "__main__":
    main()
