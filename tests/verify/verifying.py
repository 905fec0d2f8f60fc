"""Run `dtype-lint verify` on many targets at once, since importing a framework takes seconds."""

import importlib.metadata
import json
import textwrap
from collections.abc import Mapping
from typing import Any

import pytest
from scratch import Project

Result = dict[str, Any]


def skip_unless_autocast_is_emulated() -> None:
    if importlib.metadata.version("torch").startswith("2.3."):
        pytest.skip("torch 2.3 does not list CUDA's autocast policy")


def write_all(project: Project, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        project.write(name, textwrap.dedent(text).lstrip("\n"))


def verify(project: Project, *arguments: str, device: str = "cpu", **options: Any) -> list[Result]:
    flags = [f"--device={device}", "--output-format=json"]
    done = project.run("verify", *flags, *arguments, **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["results"]


def by_target(results: list[Result]) -> dict[str, Result]:
    return {result["target"].rpartition(":")[2]: result for result in results}


def blamed_line(project: Project, result: Result) -> str:
    origin = result["origin"]
    assert origin, result
    return project.read(origin["path"]).splitlines()[origin["line"] - 1].strip()
