"""What every benchmark needs: releases on disk, the CLI as a black box, and a verdict."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

BENCHMARKS = Path(__file__).resolve().parent
FIXTURES = BENCHMARKS.parent / "fixtures"
CACHE = Path(os.environ.get("BENCH_CACHE", Path.home() / ".cache" / "dtype-lint-bench"))
TOOL = shlex.split(os.environ.get("DTYPE_LINT", "dtype-lint"))
TOLERANCE = 0.05

Record = dict[str, Any]
Output = np.ndarray | str  # an array, or the text of the exception that was raised


def release(package: str, version: str) -> Path:
    """Return a folder with the Python files of a published wheel. Copy it before fixing."""
    folder = CACHE / f"{package.lower()}-{version}"
    if folder.exists():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        flags = ["--quiet", "--no-deps", "--only-binary=:all:", "--ignore-requires-python"]
        command = [sys.executable, "-m", "pip", "download", *flags, "-d", scratch]
        subprocess.run([*command, f"{package}=={version}"], check=True, capture_output=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            sources = [name for name in wheel.namelist() if name.endswith(".py")]
            wheel.extractall(Path(scratch, "tree"), sources)
        Path(scratch, "tree").rename(folder)
    return folder


def working_copy(package: str, version: str, parent: Path) -> Path:
    """Copy a release into `parent`, where a fix may rewrite it."""
    target = Path(tempfile.mkdtemp(dir=parent))
    shutil.copytree(release(package, version), target, dirs_exist_ok=True)
    return target


def tool(*args: str, cwd: Path, **env: str) -> subprocess.CompletedProcess[str]:
    """Run the CLI. Exit codes other than 0 and 1 end the benchmark."""
    done = subprocess.run(
        [*TOOL, *args], cwd=cwd, env=os.environ | env, capture_output=True, text=True
    )
    if done.returncode not in (0, 1):
        sys.exit(f"{done.stderr[-2000:]}\ndtype-lint {args[0]} exited {done.returncode}")
    return done


def lint(*args: str, cwd: Path) -> list[Record]:
    """Return the findings that remain after a run with these arguments."""
    flags = ["--isolated", "--no-cache", "--output-format", "json"]
    findings: list[Record] = json.loads(tool(*flags, *args, cwd=cwd).stdout)
    return findings


def execute(probes: list[Path], dtypes: list[str], **env: str) -> dict[Path, dict[str, Output]]:
    """Call each probe's `run(dtype)` in a fresh process that knows nothing of the CLI."""
    with tempfile.TemporaryDirectory() as out:
        worker = [sys.executable, str(Path(__file__).with_name("probe_worker.py"))]
        command = [*worker, out, ",".join(dtypes), *map(str, probes)]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stderr[-2000:]}\nthe probe worker exited {done.returncode}")

        def read(stem: Path) -> Output:
            array = stem.with_suffix(".npy")
            return np.load(array) if array.exists() else stem.with_suffix(".txt").read_text()

        return {
            probe: {dtype: read(Path(out, f"{index}-{dtype}")) for dtype in dtypes}
            for index, probe in enumerate(probes)
        }


def relative_error(output: np.ndarray, reference: np.ndarray) -> float:
    """Return the L2 norm of the difference over that of the reference, where that is finite."""
    finite = np.isfinite(reference)
    wanted = reference[finite].astype("f8")
    return float(np.linalg.norm(output[finite] - wanted) / np.linalg.norm(wanted))


def verdict(output: Output, reference: Output, tolerance: float = TOLERANCE) -> str:
    """Judge a half-precision output as the verifier must."""
    if isinstance(reference, str):
        return "not-run"
    if isinstance(output, str):
        return "raises"
    if output.shape != reference.shape:
        return "inaccurate"
    if not (np.isfinite(output) | (output == reference)).all():
        return "non-finite"
    return "pass" if relative_error(output, reference) <= tolerance else "inaccurate"


def unchanged(after: Output, before: Output, exactly: bool) -> bool:
    """Tell whether every float32 value that was finite survived a fix."""
    if isinstance(after, str) or isinstance(before, str) or after.shape != before.shape:
        return False
    finite = np.isfinite(before)
    if exactly:
        return bool(np.array_equal(after[finite], before[finite]))
    return bool(np.allclose(after[finite], before[finite], rtol=1e-4, atol=1e-5))


def harmed(after: dict[str, Output], before: dict[str, Output], exactly: bool) -> bool:
    """Tell whether a rewrite changed float32, or broke a dtype that worked."""
    return not unchanged(after["float32"], before["float32"], exactly) or any(
        verdict(before[dtype], before["float32"]) == "pass" != verdict(output, after["float32"])
        for dtype, output in after.items()
    )


def read_lines(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser that already takes the bounds which `finish` checks."""
    result = argparse.ArgumentParser(description=description)
    result.formatter_class = argparse.RawDescriptionHelpFormatter
    for flag in ("--min", "--max"):
        result.add_argument(flag, nargs="+", default=[], metavar="FIGURE=BOUND")
    return result


def finish(figures: dict[str, float], options: argparse.Namespace) -> None:
    """Print the figures as the last line, and exit 1 if one is outside its bound."""
    short = []
    for bounds, sign, word in ((options.min, 1, "at least"), (options.max, -1, "at most")):
        for name, _, bound in (text.partition("=") for text in bounds):
            if not sign * figures[name] >= sign * float(bound):
                short.append(f"{name} should be {word} {bound}")
    for line in short:
        print(line)
    print(" ".join(f"{name}={value:.4g}" for name, value in figures.items()))
    sys.exit(bool(short))
