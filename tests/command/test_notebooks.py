"""Notebooks: magics, cell positions, and fixes that leave the rest of the JSON alone."""

import ast
import json

import pytest
from in_process import lint_paths
from scratch import BAD, HAZARD, notebook

from dtype_lint.model.edits import Splice
from dtype_lint.source.loading import load_source
from dtype_lint.source.magics import python_lines
from dtype_lint.source.python import SourceError

FUNCTION = HAZARD.removeprefix("import torch\n\n\n")
MARKDOWN = {"cell_type": "markdown", "metadata": {}, "source": [BAD]}
CELLS = ("%matplotlib inline\n!echo 'é\nimport torch", MARKDOWN, "%%time\n" + FUNCTION)


def cell_sources(data: bytes) -> list[str]:
    return ["".join(cell["source"]) for cell in json.loads(data)["cells"]]


def test_a_finding_names_its_cell_and_an_annotation_its_real_line(project):
    path = project.write("n.ipynb", notebook(*CELLS))
    [finding] = project.findings()
    assert (finding["cell"], finding["line"], finding["column"]) == (3, 3, 26)
    rows = path.read_text().split("\n")
    line = max(number for number, row in enumerate(rows, 1) if BAD in row)
    annotation = project.run("--output-format", "github").stdout
    assert f"::{finding['level']} file=n.ipynb,line={line},endLine={line},title=" in annotation
    assert "n.ipynb:cell 3:3:26" in annotation


@pytest.mark.parametrize(
    "layout", [{}, {"indent": None}, {"indent": "\t", "ensure_ascii": True}, {"sort_keys": True}]
)
def test_a_fix_changes_only_the_bytes_of_its_cell(project, layout):
    cells = (*CELLS[:2], CELLS[2].replace(BAD, f'print("\\t\U0001f600é"); {BAD}'))
    original = "\ufeff" + notebook(*cells, **layout).replace("\n", "\r\n")
    project.write("n.ipynb", original)
    project.write("plain.py")
    assert project.findings("--fix") == []
    fixed = project.read("plain.py").splitlines()[4].strip()
    assert project.read("n.ipynb") == original.replace(f"; {BAD}", f"; {fixed}")


@pytest.mark.parametrize(
    ("splice", "expected"),
    [
        (Splice(1, 0, 1, 0, "import os\n"), ["import os\na = 1\nb = 2", "c = 3\n"]),
        (Splice(2, 5, 2, 5, '\nd = "é"'), ['a = 1\nb = 2\nd = "é"', "c = 3\n"]),
        (Splice(3, 0, 3, 0, "d = 4\n"), ["a = 1\nb = 2\nd = 4", "c = 3\n"]),
        (Splice(4, 0, 4, 0, "import os\n"), ["a = 1\nb = 2", "import os\nc = 3\n"]),
        (Splice(1, 4, 2, 4, ""), ["a = 2", "c = 3\n"]),
    ],
)
def test_new_lines_are_saved_as_jupyter_would(splice, expected):
    source = load_source("n.ipynb", notebook("a = 1\nb = 2", "c = 3\n").encode())
    assert source.apply([splice]).data.decode() == notebook(*expected)


def test_a_source_may_be_one_string_with_any_line_end():
    cell = {"cell_type": "code", "source": "a = 1\r\nb = 2"}
    source = load_source("n.ipynb", notebook(cell).encode())
    edited = source.apply([Splice(2, 0, 2, 0, "c = 3\n")])
    assert json.loads(edited.data)["cells"][0]["source"] == "a = 1\r\nc = 3\r\nb = 2"


def test_an_edit_inside_a_magic_is_refused():
    source = load_source("n.ipynb", notebook("%time a = 1").encode())
    with pytest.raises(SourceError, match="without changing other text"):
        source.apply([Splice(1, 0, 1, 4, "b = 2")])


@pytest.mark.parametrize(
    "cell",
    [
        "!pip install a \\\n    b\nx = 1",
        "for f in files:\n    !cp {f} out/",
        "files = !ls\nout = %time f()",
        "torch.relu??\n?torch",
        "pip install torch\ncd ../data\nls -la",
        "%%bash\nif [ -e x ]; then ls; fi",
        "# @title Set-up\n%%capture\n!ls",
        "  import os\n  os.getcwd()",
        "await f()",
    ],
)
def test_ipython_syntax_parses(cell):
    source = load_source("n.ipynb", notebook(cell, "last = 1").encode())
    assert ast.unparse(source.parse().body[-1]) == "last = 1"
    assert source.locate(source.parse().body[-1].lineno) == (2, 1)


@pytest.mark.parametrize(
    "code",
    [
        "x = (1\n% 2\n!= 3)",
        'x = """\n%d\n!\nwhy?\n"""',
        "x = 1 \\\n% 2",
        "x = 1  # why?",
        "x %= 2\nx != 2",
        "env = 1\nrun (1)\nls if a else b",
    ],
)
def test_python_that_looks_like_a_magic_is_kept(code):
    assert python_lines(code.split("\n")) == code.split("\n")


def test_other_languages_are_skipped_and_broken_notebooks_named(project):
    in_r = json.loads(notebook("x <- c(1, 2)$y")) | {"metadata": {"kernelspec": {"language": "R"}}}
    project.write("r.ipynb", json.dumps(in_r))
    project.write("a_cut.ipynb", notebook(*CELLS)[:-40])
    project.write("b_old.ipynb", '{"worksheets": []}')
    project.write("c_typo.ipynb", notebook("x = 1", "y = 1\ndef (:"))
    cut, old, typo = project.findings()
    assert "not valid JSON" in cut["message"] and "format 4" in old["message"]
    assert (typo["code"], typo["cell"], typo["line"]) == ("MXP901", 2, 2)


def test_noqa_can_be_added_in_a_cell(project):
    path = project.write("N.IPYNB", notebook(*CELLS))
    assert project.findings("--add-noqa") == project.findings() == []
    assert f"{BAD}  # noqa: MXP202\n" in cell_sources(path.read_bytes())[2]


@pytest.mark.parametrize("cell", ["%sql\nSELECT * FROM t", "%md\n# It's", "%sh\nls -l", "ls -l"])
def test_a_cell_in_another_language_is_skipped(project, cell):
    path = project.write("n.ipynb", notebook(cell, HAZARD))
    assert [(each.cell, each.code) for each in lint_paths([str(path)])] == [(2, "MXP202")]


def test_a_cell_that_cannot_be_read_costs_only_itself(project):
    path = project.write("n.ipynb", notebook("def (:", HAZARD))
    found = [(each.cell, each.code) for each in lint_paths([str(path)])]
    assert found == [(1, "MXP901"), (2, "MXP202")]


def test_a_pyspark_notebook_is_python(project):
    kernel = '"metadata": {"language_info": {"name": "pyspark"}}, "nbformat"'
    text = notebook(HAZARD, indent=None).replace('"metadata": {}, "nbformat"', kernel)
    assert "pyspark" in text
    assert [each.code for each in lint_paths([str(project.write("n.ipynb", text))])] == ["MXP202"]


@pytest.mark.parametrize("kernel", ["py3", "pypy3", "cpython", "sage", "conda-env", "xeus"])
def test_a_notebook_in_an_unusual_python_is_checked(project, kernel):
    metadata = {"kernelspec": {"language": kernel}, "language_info": {"name": "python"}}
    project.write("n.ipynb", json.dumps(json.loads(notebook(HAZARD)) | {"metadata": metadata}))
    assert project.values("code") == ["MXP202"]


def test_shell_output_may_be_assigned_to_any_target(project):
    cells = ["files: list = !ls", 'found["a=b"] = !ls', "first, *rest = !ls"]
    project.write("n.ipynb", notebook(*cells, HAZARD))
    assert project.values("code") == ["MXP202"]


@pytest.mark.parametrize("flag", ["--fix", "--add-noqa"])
def test_a_cell_with_prompts_is_placed_and_edited_as_it_is_written(project, flag):
    lines = [">>> def f(x, m):", "...     return x.masked_fill(m, -1e9)"]
    project.write("n.ipynb", notebook("import torch", "\n".join(lines)))
    (found,) = project.findings()
    assert lines[1][found["column"] - 1 : found["end_column"] - 1] == "-1e9"
    assert project.findings(flag) == project.findings() == []
    written = json.loads(project.read("n.ipynb"))["cells"][1]["source"]
    assert all(each[:4] in (">>> ", "... ") for each in written)


def test_noqa_is_added_beside_a_cell_that_cannot_be_read(project):
    project.write("n.ipynb", notebook(HAZARD, "x = = 1"))
    assert project.values("code", "--add-noqa") == project.values("code") == ["MXP901"]
