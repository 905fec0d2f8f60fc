"""Run `dtype-lint verify` on many targets at once, since importing a framework takes seconds."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

from scratch import Project

Result = dict[str, Any]


def write_all(project: Project, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        project.write(name, textwrap.dedent(text).lstrip("\n"))


def verify(project: Project, *arguments: str, **options: Any) -> list[Result]:
    done = project.run("verify", "--device=cpu", "--output-format=json", *arguments, **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["results"]


def by_target(results: list[Result]) -> dict[str, Result]:
    return {result["target"].rpartition(":")[2]: result for result in results}


def blamed_line(project: Project, result: Result) -> str:
    origin = result["origin"]
    assert origin, result
    return project.read(origin["path"]).splitlines()[origin["line"] - 1].strip()
