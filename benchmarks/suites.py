"""Run `--fix` on published libraries, then run their own tests for the files that it changed.

A changed file's tests are its doctests and the files named `NAME_test.py` or `test_NAME.py`;
`also` in suites.json adds others. A test that fails counts only if it passes on the original.

changed   files that the fix changed
tests     tests that ran on them
broken    tests that pass before the fix and fail after it
overlong  files in which a fix wrote a line wider than any that the file had, and than 79 columns
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from common import BENCHMARKS, CACHE, Record, finish, lint, parser

PIP = [sys.executable, "-m", "pip", "--quiet"]
PYTEST = "-m pytest -p no:cacheprovider -o addopts= -q -rA --tb=no -W ignore --timeout 120"
PYTEST += " --doctest-modules --continue-on-collection-errors --import-mode=importlib"


def prepare(library: Record) -> Path:
    """Return a folder that holds the library in `tree` and what its tests import in `needs`."""
    folder = CACHE / f"suite-{library['pin'].replace('==', '-')}"
    if folder.exists():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=CACHE))
    install = [*PIP, "install", "--no-deps", "--no-compile", "--target"]
    needs = ["pytest", "pytest-timeout", "pluggy", "iniconfig", *library.get("needs", [])]
    subprocess.run([*install, scratch / "needs", *needs], check=True, capture_output=True)
    subprocess.run([*install, scratch / "tree", library["pin"]], check=True, capture_output=True)
    for pattern in library.get("remove", []):  # extensions that need CUDA's libraries to load
        for path in (scratch / "needs").glob(pattern):
            path.unlink()
    if tests := library.get("sdist_tests"):
        download = [*PIP, "download", "--no-deps", "--no-binary", library["pin"].split("==")[0]]
        subprocess.run([*download, "-d", scratch, library["pin"]], check=True, capture_output=True)
        shutil.unpack_archive(next(scratch.glob("*.tar.gz")), scratch / "sdist")
        source = next((scratch / "sdist").iterdir()) / tests
        shutil.copytree(source, scratch / "tree" / tests, dirs_exist_ok=True)
    return scratch.rename(folder)


def outcomes(tree: Path, needs: Path, library: Record, targets: list[str]) -> dict[str, bool]:
    """Return whether each test passed."""
    env = os.environ | library.get("env", {}) | {"PYTHONPATH": f"{tree}{os.pathsep}{needs}"}
    command = [sys.executable, *PYTEST.split(), "-k", library.get("only", ""), *targets]
    done = subprocess.run(command, cwd=tree, env=env, capture_output=True, text=True)
    lines = re.findall(r"^(PASSED|FAILED|ERROR) (\S+\.py.*?)(?: - .*)?$", done.stdout, re.MULTILINE)
    return {name: word == "PASSED" for word, name in lines}


def widest(path: Path) -> int:
    return max(79, *map(len, path.read_text(encoding="utf-8").splitlines()))


def score(library: Record, scratch: Path) -> dict[str, float]:
    folder = prepare(library)
    original, needs, fixed = folder / "tree", folder / "needs", scratch / folder.name
    shutil.copytree(original, fixed)
    skipped = ["--exclude", "*_test.py", "--exclude", "test_*.py"]
    lint("--fix", *skipped, library["package"], cwd=fixed)
    files = [path.relative_to(fixed) for path in sorted(fixed.rglob("*.py"))]
    changed = [f for f in files if (fixed / f).read_bytes() != (original / f).read_bytes()]
    stems = [f.stem.lstrip("_") for f in changed]
    names = {name for stem in stems for name in (f"{stem}_test.py", f"test_{stem}.py")}
    names.update(library.get("also", []))
    targets = [str(f) for f in files if f in changed or f.name in names]
    after = outcomes(fixed, needs, library, targets) if targets else {}
    failing = [name for name, passed in after.items() if not passed]
    again = sorted({name.split("::")[0] for name in failing})
    before = outcomes(original, needs, library, again) if again else {}
    broken = [t for t, passed in before.items() if passed and not after.get(t, False)]
    for name in broken:
        print("broken:", library["pin"], name)
    figures = {
        "changed": len(changed),
        "tests": sum(after.values()) + len(broken),
        "broken": len(broken),
        "overlong": sum(widest(fixed / f) > widest(original / f) for f in changed),
    }
    print(library["pin"], figures, flush=True)
    return dict(figures)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--libraries", type=Path, default=BENCHMARKS / "suites.json")
    arguments.add_argument("--only", help="one package name")
    options = arguments.parse_args()
    libraries = json.loads(options.libraries.read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as scratch:
        chosen = [each for each in libraries if options.only in (None, each["package"])]
        scores = [score(library, Path(scratch)) for library in chosen]
    finish({name: sum(each[name] for each in scores) for name in scores[0]}, options)


if __name__ == "__main__":
    main()
