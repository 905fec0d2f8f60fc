"""Every format says the same, and the user's text stays text in each."""

import json
from html.parser import HTMLParser

import pytest
from scratch import Project
from verifying import write_all

from dtype_lint.report.verdicts import FORMATS

NASTY = "<script>alert(1)</script>\\n::error::x\\x1b[2J"
FILES = {
    "loud.py": f"""
    def run(dtype):
        if dtype != "float32":
            raise ValueError("{NASTY}")
        return 1.0
    """,
    "doubtful.py": "import numpy\ndef run(dtype):\n    return numpy.ones(1, dtype), iter([2.0])\n",
    "model.py": """
    import torch
    from torch import nn

    class Grow(nn.Module):
        def forward(self, x):
            return x * 300  # <b>

    def run(dtype):
        model = nn.Sequential(Grow(), Grow(), nn.Softmax(0))
        return model(torch.ones(2, dtype=getattr(torch, dtype)))
    """,
}


class Page(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reports"))
    write_all(project, FILES)
    return project


def test_the_table_and_the_page(models):
    done = models.run("verify", "--device=cpu", "model.py", "loud.py", "--report=out.html")
    assert "x * 300" in done.stdout
    assert "float32 reaches 90,000" in done.stdout
    assert "Device: cpu" in done.stdout
    assert "\x1b" not in done.stdout

    page = Page(models.read("out.html"))
    names = [tag for tag, _ in page.tags]
    assert not {"script", "b", "link", "img"} & set(names)
    assert all(attrs.get("href", "#").startswith("#") for _, attrs in page.tags)
    assert "<script>alert(1)</script>" in page.text
    assert "return x * 300  # <b>" in page.text
    assert names.count("svg") == 2
    assert names.count("circle") == 4 * 3  # Four layers: two peaks and an error for each.


def test_json(models):
    document = json.loads(models.run("verify", "loud.py", "--output-format=json").stdout)
    (result,) = document["results"]
    assert document["device"] == "cpu"
    assert (result["target"], result["dtype"], result["mode"]) == ("loud.py", "float16", None)
    assert (result["origin"]["path"], result["origin"]["line"]) == ("loud.py", 3)


def test_github(models):
    error, notice = models.run("verify", "loud.py", "--output-format=github").stdout.splitlines()
    assert error.startswith("::error file=loud.py,line=3,")
    assert "Device: cpu" in notice


def test_concise(models):
    (line,) = models.run("verify", "loud.py", "--output-format=concise").stdout.splitlines()
    assert line.startswith("loud.py (float16 on cpu): raises at loud.py:3: ValueError")


def test_sarif(models, validate_sarif):
    document = json.loads(models.run("verify", "loud.py", "--output-format=sarif").stdout)
    validate_sarif(document)
    (result,) = document["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["region"]["startLine"] == 3


@pytest.mark.parametrize("output_format", FORMATS)
def test_every_format_shows_the_warnings_of_a_pass(models, output_format):
    done = models.run("verify", "doubtful.py", f"--output-format={output_format}")
    assert done.returncode == 0
    assert "not compared: the result[1] (list_iterator)" in done.stdout
