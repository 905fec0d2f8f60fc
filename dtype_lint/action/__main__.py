"""Annotate a pull request, write its step summary, and decide whether the step fails."""

import os
import subprocess
import sys
from collections.abc import Sequence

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


def main() -> int:
    prepare_streams()
    try:
        with collector.paused():
            return _run()
    except (UsageError, OSError) as error:
        write(github.annotation("error", str(error), title="dtype-lint"))
        return 2


def _run() -> int:
    os.chdir(os.path.join(os.environ.get("GITHUB_WORKSPACE", ""), inputs.text("working-directory")))
    fail, changed_only = inputs.flag("fail", True), inputs.flag("changed-only", False)
    finder = SettingsFinder(inputs.overrides())
    files = find_files(inputs.paths(), finder)
    not_accepted = build_filter(files, finder) or list
    changes = changes_of_event()

    def keep(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        new = not_accepted(diagnostics)
        return list(filter(changes.touches, new)) if changed_only and changes else new

    runner = Runner(finder, with_edits=bool(inputs.text("sarif-file", "")))
    found = runner.run(files, "check", keep=keep).diagnostics
    changed = {each for each in found if changes and changes.touches(each)}
    # GitHub shows only the first ten annotations of each severity.
    found.sort(key=lambda each: (each not in changed, _SEVERITY[each.level]))
    arguments = inputs.verify_arguments()
    verification = None if arguments is None else _verify(arguments)
    write(github.render(found))
    for line in of_findings(found, len(files), "check"):
        say(line)

    fixable = list(dict.fromkeys(each.path for each in found if each.fix == "safe"))
    rewrites = runner.run(fixable, "fix", keep=keep).rewrites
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
    done = subprocess.run(
        [sys.executable, "-m", "dtype_lint", "verify", "--output-format", "github", *arguments],
        env=os.environ | {"PYTHONPATH": search_path, "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    write(done.stdout)
    for line in done.stderr.splitlines():
        say(f"verify: {line}")  # The prefix keeps a model's own output from being a command.
    messages = [github.message_of(line) for line in done.stdout.split("\n") if line]
    return Verification(done.returncode, "\n".join([*messages, done.stderr]).strip())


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
