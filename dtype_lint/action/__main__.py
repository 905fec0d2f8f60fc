"""Annotate a pull request, write its step summary, and decide whether the step fails."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dtype_lint.action import inputs
from dtype_lint.action.event import changes_of_event
from dtype_lint.action.summary import Verification, render_summary
from dtype_lint.cli.console import prepare_streams, say, write
from dtype_lint.lint import collector
from dtype_lint.lint.discovery import find_files
from dtype_lint.lint.runner import Runner
from dtype_lint.lint.scope import build_filter
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.errors import UsageError
from dtype_lint.report import github, sarif
from dtype_lint.report.summary import of_findings
from dtype_lint.source.projects import stays_in
from dtype_lint.source.writing import WriteError, write_atomically

_SEVERITY = {"error": 0, "warning": 1, "note": 2}
_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN", "ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
_LAST_OUTPUT = 5000


def main() -> int:
    prepare_streams()
    try:
        with collector.paused():
            return _run()
    except (UsageError, OSError) as error:
        write(github.annotation("error", str(error), title="dtype-lint"))
        return 2


def _run() -> int:
    inputs.enter_working_directory()
    fail, changed_only = inputs.flag("fail", True), inputs.flag("changed-only", False)
    finder = SettingsFinder(inputs.overrides())
    files = find_files(inputs.paths(), finder)
    not_accepted = build_filter(files, finder) or list
    changes = changes_of_event()

    def keep(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        new = not_accepted(diagnostics)
        return list(filter(changes.touches, new)) if changed_only and changes else new

    runner = Runner(finder, with_edits=True)
    found = runner.run(files, "check", keep=keep).diagnostics
    changed = {each for each in found if changes and changes.touches(each)}
    # GitHub shows only the first ten annotations of each severity.
    found.sort(key=lambda each: (each not in changed, _SEVERITY[each.level]))
    arguments = inputs.verify_arguments()
    annotations = github.render([*map(changes.at_change, found)] if changes else found)
    verification = None if arguments is None else _verify(arguments)
    write(annotations)
    for line in of_findings(found, len(files), "check"):
        say(line)

    fixable = list(dict.fromkeys(each.path for each in found if each.fix == "safe"))
    rewrites = Runner(finder).run(fixable, "fix", keep=keep).rewrites
    _append("GITHUB_STEP_SUMMARY", render_summary(found, changed, rewrites, verification))
    _append("GITHUB_OUTPUT", f"findings={len(found)}\n")
    if path := inputs.text("sarif-file", ""):
        _write_sarif(path, found)
    status = verification.status if verification else 0
    if status not in (0, 1):
        return 2
    return int(fail and bool(found or status))


def _verify(arguments: Sequence[str]) -> Verification:
    """Run the verifier with this copy of the package, which the environment does not have."""
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    search_path = os.pathsep.join(filter(None, [package_parent, os.environ.get("PYTHONPATH")]))
    env = {k: v for k, v in os.environ.items() if k not in _TOKENS and not k.startswith("INPUT_")}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report")
        flags = ["--output-format", "github", "--output-file", str(report)]
        done = subprocess.run(
            [sys.executable, "-m", "dtype_lint", "verify", *flags, *arguments],
            env=env | {"PYTHONPATH": search_path, "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        annotations = report.read_text("utf-8") if report.exists() else ""
    write(annotations)
    for line in done.stdout.splitlines():
        say(f"verify: {line}")  # The prefix keeps a model's own output from being a command.
    messages = [github.message_of(line) for line in annotations.split("\n") if line]
    # A command's exit code is its own, so the annotations say whether it was judged.
    has_fault = any(line.startswith("::error ") for line in annotations.split("\n"))
    status = 1 if has_fault else 2 if done.returncode or "%3A not-run::" in annotations else 0
    return Verification(status, "\n".join([*messages, done.stdout[-_LAST_OUTPUT:]]).strip())


def _write_sarif(path: str, diagnostics: Sequence[Diagnostic]) -> None:
    checkout = github.workspace(path)
    if checkout and (os.path.islink(path) or not stays_in(path, os.path.realpath(checkout))):
        raise UsageError(f"cannot write {path}: a link in the checkout leads it elsewhere")
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    try:
        write_atomically(path, sarif.render(diagnostics).encode())
    except WriteError as error:
        raise UsageError(f"cannot write {path}: {error}") from None


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "ab") as file:
            file.write(text.encode(errors="replace"))


if __name__ == "__main__":
    sys.exit(main())
