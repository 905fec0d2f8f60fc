"""Findings follow the editor's buffers, and the settings on disk."""

import json
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from lsp_client import codes, lines, span
from scratch import BAD, CALLER, CLEAN, HAZARD, HELPER, NEUTRAL_HELPER, hazards


def nothing(found):
    return not found


def test_a_buffer_gets_what_the_command_reports(project, editor):
    project.write("helper.py", HELPER)
    found = editor.open("net.py", CALLER) + editor.open("model.py", HAZARD)
    project.write("net.py", CALLER)
    project.write("model.py")
    for shown, record in zip(found, reversed(project.findings("model.py", "net.py")), strict=True):
        where = span(record["line"] - 1, record["column"] - 1, end=record["end_column"] - 1)
        assert (shown["code"], shown["message"]) == (record["code"], record["message"])
        assert (shown["range"], shown["source"]) == (where, "dtype-lint")
        assert shown["severity"] == {"error": 1, "warning": 2}[record["level"]]
        page = Path(unquote(urlparse(shown["codeDescription"]["href"]).path))
        assert page.read_text() == project.run("rule", record["code"]).stdout
    other_ends = [each["location"] for each in found[0]["relatedInformation"]]
    assert {"uri": editor.uri("helper.py"), "range": span(4, 4, end=48)} in other_ends


def test_findings_come_and_go_with_edits_and_nothing_is_written(project, editor):
    project.write("model.py", CLEAN)
    assert editor.open("model.py", CLEAN) == []
    assert codes(editor.change("model.py", HAZARD)) == ["MXP202"]
    assert editor.change("model.py", "4", span(4, 28, end=29)) == []
    assert codes(editor.change("model.py", "9", span(4, 28, end=29))) == ["MXP202"]
    assert editor.change("model.py", "  # noqa: MXP202", span(4, 30)) == []
    assert codes(editor.open("untitled:Untitled-1", HAZARD)) == ["MXP202"]
    assert editor.close("untitled:Untitled-1") == []
    assert [path.name for path in project.folder.iterdir()] == ["model.py"]
    assert project.read("model.py") == CLEAN


def test_an_unsaved_helper_updates_its_importers(project, editor):
    project.write("helper.py", NEUTRAL_HELPER)
    assert editor.open("net.py", CALLER) == []
    editor.open("helper.py", NEUTRAL_HELPER)
    editor.change("helper.py", "# é\n" + HELPER)
    [found] = editor.diagnostics("net.py", until=bool)
    ends = [each["location"] for each in found["relatedInformation"]]
    [where] = [each["range"] for each in ends if each["uri"] == editor.uri("helper.py")]
    assert editor.marked("helper.py", where) == HELPER.splitlines()[-1].strip()
    editor.change("helper.py", HELPER + "def (")
    assert codes(editor.change("net.py", CALLER + "\n")) == [found["code"]]
    editor.close("helper.py")
    editor.diagnostics("net.py", until=nothing)


def test_a_helper_may_come_change_and_go(project, editor):
    assert editor.open("net.py", CALLER) == []
    editor.open("helper.py", HELPER)
    editor.diagnostics("net.py", until=bool)
    editor.close("helper.py")
    editor.diagnostics("net.py", until=nothing)
    project.write("helper.py", HELPER)
    editor.diagnostics("net.py", until=bool)
    project.write("helper.py", NEUTRAL_HELPER)
    editor.diagnostics("net.py", until=nothing)


def test_code_that_stops_parsing_keeps_its_findings_in_their_places(editor):
    editor.open("model.py", hazards("a", "b"))
    editor.change("model.py", "def (\n\n", span(6, 0))
    found = editor.change("model.py", "if (", span(4, 4))
    assert codes(found) == ["MXP202"] * 2 and lines(found) == [5, 12]
    assert [editor.marked("model.py", each["range"]) for each in found] == ["-1e9"] * 2
    assert editor.actions("model.py", 5) == {}
    assert codes(editor.change("model.py", "(")) == ["MXP202"] * 2
    assert editor.change("model.py", CLEAN) == []


def test_code_that_never_parsed_does_not_look_clean(editor):
    found = editor.open("model.py", HAZARD + "def (\n")
    assert (codes(found), lines(found)) == (["MXP901"], [7])
    assert lines(editor.change("model.py", "\n", span(0, 0))) == [8]
    assert codes(editor.change("model.py", HAZARD)) == ["MXP202"]


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-32"])
def test_positions_count_as_the_editor_does(connect, encoding):
    editor = connect(
        capabilities={"general": {"positionEncodings": [encoding]}} if encoding else {}
    )
    assert editor.capabilities["positionEncoding"] == (encoding or "utf-16")
    text = "# coding: latin-1 \f \u2028\n" + HAZARD.replace(BAD, f'print("é日😀"); {BAD}')
    [found] = editor.open("é dir/model.py", text.replace("\n", "\r\n"))
    assert editor.marked("é dir/model.py", found["range"]) == "-1e9"
    [found] = editor.change("é dir/model.py", "-2e10", found["range"])
    assert editor.marked("é dir/model.py", found["range"]) == "-2e10"
    assert editor.hover("é dir/model.py", "|x.masked_fill").startswith("half precision")
    for action in editor.actions("é dir/model.py", 6).values():
        fixed = editor.result_of(action, "é dir/model.py")
        assert 'print("é日😀"); y = ' in fixed and "\n" not in fixed.replace("\r\n", "")
        assert editor.open("fixed.py", fixed) == []


def test_settings_are_honoured_and_reloaded(project, editor):
    assert editor.open("src/model.py", HAZARD)
    for settings, is_reported in [
        ('ignore = ["MXP202"]', False),
        ('ignore = ["MXP101"]', True),
        ('exclude = ["src"]', False),
        ("", True),
    ]:
        project.configure(settings)
        editor.diagnostics("src/model.py", until=bool if is_reported else nothing)
    project.configure('select = ["MXP1"]', "src")
    assert editor.change("src/model.py", HAZARD + "\n") == []


def test_a_precision_that_changes_on_disk_is_noticed(project, editor):
    serve = "import torch\ndef serve(model, x):\n    return model.{0}()(x.{0}())\n"
    project.write("train.py", serve.format("bfloat16"))
    assert editor.open("model.py", HAZARD) == []
    project.write("train.py", serve.format("half"))
    editor.diagnostics("model.py", until=bool)


def test_bad_settings_are_named_once_and_the_last_good_ones_stay(project, editor):
    project.configure('ignore = ["MXP202"]')
    assert editor.open("model.py", HAZARD) == []
    project.configure('ignroe = ["MXP202"]')
    assert editor.change("model.py", HAZARD + "\n") == editor.change("model.py", HAZARD) == []
    [message] = editor.messages
    assert "ignroe" in message and "pyproject.toml" in message
    assert codes(editor.open("other.py", HAZARD)) == ["MXP202"]


def test_the_baseline_is_honoured_and_reloaded(project, editor):
    project.configure('baseline = "accepted.json"')
    project.write("model.py", hazards("a"))
    assert lines(editor.open("model.py", hazards("b", "a"))) == [5, 10]
    assert "no such baseline" in editor.messages[0]
    project.run("--write-baseline")
    assert lines(editor.diagnostics("model.py", until=lambda found: len(found) == 1)) == [5]
    [fix_all] = editor.actions("model.py", 1).values()
    assert editor.result_of(fix_all, "model.py").endswith(hazards("a").removeprefix("import torch"))


CRASH = """
from dtype_lint.lint import checker
run = checker._findings
def crash(codes, graph, *rest):
    print("stray output")
    return 1 / 0 if "crash" in graph.module.text else run(codes, graph, *rest)
checker._findings = crash
"""


def test_nothing_in_one_file_ends_the_server(connect):
    editor = connect(prelude=CRASH)
    [found] = editor.open("bad.py", HAZARD + "# crash")
    assert found["code"] == "MXP901" and "ZeroDivisionError" in found["message"]
    for text in ["\0", "x = '\ud800'", "x = " + "1 + " * 50_000 + "1", "#" * 5_000_001]:
        assert codes(editor.open("odd.py", text)) == ["MXP901"]
        assert editor.actions("odd.py", 1) == {}
    editor.send(b"{not json", b"[]")
    editor.notify("textDocument/didChange", textDocument={"uri": "file:///never/opened.py"})
    assert editor.actions("unopened.py", 1) == {}
    assert codes(editor.change("bad.py", HAZARD)) == ["MXP202"]


def test_a_burst_of_edits_is_checked_once(editor):
    editor.open("model.py", CLEAN)
    bodies = []
    for change in ({"text": HAZARD + "\n" * count} for count in range(10)):
        params = {"textDocument": editor.next_version("model.py", change)}
        message = {"method": "textDocument/didChange", "jsonrpc": "2.0"}
        bodies.append(json.dumps(message | {"params": params | {"contentChanges": [change]}}))
    editor.send(*map(str.encode, bodies))
    assert codes(editor.diagnostics("model.py")) == ["MXP202"] and editor.publications == 2


def test_memory_stays_flat_over_a_thousand_edits(project, editor):
    def megabytes_after(numbers):
        for number in numbers:
            text = CALLER.replace("x", f"x{number}") + hazards(f"a{number}", "b", "c")
            assert len(editor.change("net.py", text)) == 4
            if number % 10 == 0:
                editor.change("helper.py", f"{HELPER}# {number}")
                assert editor.actions("net.py", 12) and editor.hover("net.py", "|table(4)")
        pages = Path(f"/proc/{editor.process.pid}/statm").read_text().split()[1]
        return int(pages) * 4096 / 2**20

    editor.open("helper.py", HELPER)
    editor.open("net.py", CALLER)
    settled = megabytes_after(range(200))
    assert megabytes_after(range(200, 1200)) < settled + 3


def test_it_ends_as_the_protocol_says(editor):
    editor.open("model.py", HAZARD)
    assert editor.request("shutdown") is None
    editor.send(b'{"jsonrpc": "2.0", "method": "exit"}')
    assert editor.process.wait(120) == 0


def test_without_the_extra_the_command_says_how_to_get_it(project):
    done = project.run_after("sys.modules['pygls'] = None", "server")
    assert done.returncode == 2 and 'pip install ".[lsp]"' in done.stderr
