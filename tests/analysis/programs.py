"""Programs in Markdown. Each section is one test, and its comments say what must be found.

    x = x.float()  # error: MXP101     a finding at that level; there must be no other
    x  # dtype: half | float32          the dtype of the statement's value

A block fenced as `python torch`, `python tf` or `python jax` gets that framework's usual imports.
One with `file=NAME` is another file of the project, and `toml` is the body of [tool.dtype-lint].
`diff` holds the lines that `--fix` removes and adds, and `diff unsafe` those of `--unsafe-fixes`.
Notes count only for the rules that the section's settings select.
"""

import ast
import difflib
import re
from pathlib import Path
from typing import NamedTuple

from dtype_lint.analysis.descriptions import dtype_words
from dtype_lint.lint.checker import Checker
from dtype_lint.lint.engine import Engine, FileJob
from dtype_lint.lint.settings import SettingsFinder

IMPORTS = {
    "": "",
    "torch": "import math\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n",
    "tf": "import tensorflow as tf\nimport tf_keras as keras\n",
    "jax": "import flax.linen as nn\nimport jax\nimport jax.numpy as jnp\n",
}
_BLOCK = re.compile(r"^```(\w+) ?(.*)\n((?s:.*?))^```$", re.MULTILINE)


class Program(NamedTuple):
    title: str
    text: str
    files: dict[str, str]
    diffs: dict[str, list[str]]  # By action.

    def save(self, folder: Path, text: str | None = None) -> Path:
        for name, content in (self.files | {"model.py": text or self.text}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)
        return folder / "model.py"

    def marked(self, pattern: str) -> list[tuple[int, str]]:
        lines = enumerate(self.text.splitlines(), 1)
        return sorted((n, mark) for n, line in lines for mark in re.findall(pattern, line))


def read(page: Path) -> list[Program]:
    programs = []
    for section in re.split(r"^## ", page.read_text(), flags=re.MULTILINE)[1:]:
        text, files, diffs = "", {"pyproject.toml": "[tool.dtype-lint]\n"}, {}
        for language, option, body in _BLOCK.findall(section):
            if option.startswith("file="):
                files[option.removeprefix("file=")] = body
            elif language == "toml":
                files["pyproject.toml"] += body
            elif language == "diff":
                diffs["fix-unsafe" if option else "fix"] = body.splitlines()
            else:
                text += IMPORTS[option] + body
        programs.append(Program(f"{page.stem}: {section.splitlines()[0]}", text, files, diffs))
    return programs


PROGRAMS = [each for page in sorted(Path(__file__).parent.glob("*.md")) for each in read(page)]


def policy_of(path: Path):
    return SettingsFinder().for_file(str(path)).policy_for(str(path))


def run(path: Path, action="check"):
    length = SettingsFinder().line_length(str(path))
    result = Engine().run(FileJob(str(path), policy_of(path), action, line_length=length))
    assert result.warnings == ()
    return result


def findings(path: Path) -> list[tuple[int, str]]:
    return sorted({(each.line, f"{each.level}: {each.code}") for each in run(path).diagnostics})


def dtypes(path: Path, lines: set[int]) -> list[tuple[int, str]]:
    text = path.read_text()
    tree = ast.parse(text)
    with Checker().graph(str(path), text, tree, policy_of(path), record=True) as graph:
        values = graph.values_at()
        return sorted(
            (node.lineno, dtype_words(values.get(node.value, ())))
            for node in ast.walk(tree)
            if isinstance(node, ast.Expr | ast.Assign | ast.Return) and node.lineno in lines
        )


def changed_lines(path: Path, action: str) -> list[str]:
    def code(data: bytes) -> list[str]:
        return [line.partition("  # ")[0] for line in data.decode().splitlines()]

    rewrite = run(path, action).rewrite
    diff = difflib.unified_diff(code(rewrite.old), code(rewrite.new), n=0) if rewrite else ()
    return [line for line in diff if not line.startswith(("---", "+++", "@@"))]
