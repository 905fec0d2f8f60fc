"""A scratch project, and the real commands run inside it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]

BAD = "y = x.masked_fill(m, -1e9)"
HAZARD = f"import torch\n\n\ndef f(x, m):\n    {BAD}\n    return torch.relu(y)\n"
HAZARD_LINE = 5
CLEAN = "import torch\n\n\ndef f(x):\n    return torch.relu(x)\n"

# The caller has a finding only because of what its helper returns.
HELPER = "import torch\n\n\ndef table(n):\n    return torch.ones(n, n, dtype=torch.float32)\n"
NEUTRAL_HELPER = "import torch\n\n\ndef table(n):\n    return torch.arange(n)\n"
CALLER = """\
import torch

from helper import table


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.head(x + table(4))
"""

_GIT_IDENTITY = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
}


def hazards(*names: str) -> str:
    """Return a module with one hazard in each of these functions, four lines to each and a gap."""
    body = "\n\ndef {0}(x, m):\n    {0} = x.masked_fill(m, -1e9)\n    return torch.relu({0})\n"
    return "import torch\n" + "".join(body.format(name) for name in names)


def notebook(*cells: str | dict[str, Any], **layout: Any) -> str:
    """Return a notebook as Jupyter saves it. A string is a code cell."""
    code = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    listed = [
        code | {"source": cell.splitlines(keepends=True)} if isinstance(cell, str) else cell
        for cell in cells
    ]
    document = {"cells": listed, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(document, **{"indent": 1, "ensure_ascii": False} | layout) + "\n"


class Project:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        outer = {k: v for k, v in os.environ.items() if not k.startswith(("GITHUB_", "GIT_"))}
        self.env = outer | _GIT_IDENTITY

    def write(self, name: str, content: str | bytes = HAZARD) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name: str) -> str:
        return (self.folder / name).read_bytes().decode()

    def configure(self, settings: str, folder: str = ".") -> None:
        self.write(f"{folder}/pyproject.toml", f"[tool.dtype-lint]\n{settings}\n")

    def execute(
        self,
        *command: str | Path,
        cwd: str = ".",
        env: dict[str, str] | None = None,
        **options: Any,
    ) -> subprocess.CompletedProcess[Any]:
        defaults = {"capture_output": True, "encoding": "utf-8", "timeout": 600}
        return subprocess.run(
            command, cwd=self.folder / cwd, env=self.env | (env or {}), **defaults | options
        )

    def succeed(self, *command: str | Path, **options: Any) -> str:
        done = self.execute(*command, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[Any]:
        return self.execute(sys.executable, "-m", "dtype_lint", *arguments, **options)

    def run_after(self, prelude: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run the command in a process that `prelude` has prepared for a fault."""
        launch = "from dtype_lint.cli import main\nsys.exit(main())"
        code = f"import os, signal, sys\n{prelude}\n{launch}"
        return self.execute(sys.executable, "-c", code, *arguments)

    def findings(self, *arguments: str, **options: Any) -> list[dict[str, Any]]:
        done = self.run("--output-format", "json", *arguments, **options)
        assert done.returncode in (0, 1), done.stderr
        findings = json.loads(done.stdout)
        assert done.returncode == bool(findings)
        return findings

    def values(self, field: str, *arguments: str, **options: Any) -> list[Any]:
        return [finding[field] for finding in self.findings(*arguments, **options)]

    def usage_error(self, *arguments: str) -> str:
        done = self.run(*arguments)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
        return done.stderr

    def git(self, *arguments: str) -> str:
        return self.succeed("git", *arguments).strip()

    def commit(self) -> str:
        if not (self.folder / ".git").exists():
            self.git("init", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=change")
        return self.git("rev-parse", "HEAD")
