"""`dtype-lint verify`."""

import argparse
import os
from collections.abc import Sequence

from dtype_lint.cli.arguments import Parser, split_command
from dtype_lint.cli.console import say, write
from dtype_lint.cli.delivery import check_links, check_paths, deliver
from dtype_lint.cli.verify_arguments import (
    TARGET_HELP,
    add_run_flags,
    command_settings,
    given_options,
    with_options,
)
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.errors import UsageError
from dtype_lint.model.verdicts import Result, Verification
from dtype_lint.report import verdicts
from dtype_lint.runtime.launching import as_shell_would
from dtype_lint.runtime.progress import StatusLine
from dtype_lint.source.writing import WriteError, write_atomically
from dtype_lint.verifier.commands.running import run_command
from dtype_lint.verifier.linking import linked
from dtype_lint.verifier.running import verify_targets

_USAGE = """\
dtype-lint verify [OPTIONS] -- COMMAND ...
       dtype-lint verify [OPTIONS] [TARGET ...]"""
_EPILOG = f"""\
A COMMAND runs once and unchanged, with a float32 twin beside each half-precision operation:
  dtype-lint verify -- python serve.py
  dtype-lint verify --dtype float16 -- pytest    what a bfloat16 run would do in float16
Its output passes through, and the report goes to standard error. It takes --dtype, --tolerance,
--eager and the two --output flags. The exit code is 1 for a fault, and otherwise its own.

{TARGET_HELP}
With no TARGET, it runs `targets` of [tool.dtype-lint.verify] in pyproject.toml.
Exit codes: 0 every target passed, 1 one failed, 2 a usage error, or one was not run."""


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="dtype-lint verify",
        usage=_USAGE,
        description="Compare half precision with float32, and name the line at fault.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    add_run_flags(parser)
    parser.add_argument("--output-format", choices=verdicts.FORMATS, default="full")
    parser.add_argument("--output-file", metavar="FILE", help="write the report here")
    argv, command = split_command(argv)
    flags = parser.parse_intermixed_args(argv)
    check_paths(None, flags.output_file, command or flags.targets)
    check_links(flags.output_file)
    if command:
        return _verify_command(command, flags)
    configured = SettingsFinder().for_folder(os.getcwd()).verify_targets
    targets = with_options(flags.targets, configured, given_options(flags))
    if not targets:
        parser.error("no TARGET or `-- COMMAND` was given, and pyproject.toml lists no target")
    check_page_path(flags.report)
    with StatusLine() as status:
        report = verify_targets(targets, profile=bool(flags.report), progress=status)
    text = verdicts.render(report, flags.output_format)
    if flags.output_file:
        deliver(text, flags.output_file)
    else:
        write(text)
    if flags.report:
        write_page(flags.report, report)
    if any(result.failed for result in report.results):
        return 1
    return 0 if is_answered(report.results) else 2


def _verify_command(command: list[str], flags: argparse.Namespace) -> int:
    if flags.targets:
        raise UsageError(f"give a TARGET or a command, and not both {flags.targets[0]} and `--`")
    settings = command_settings(flags)
    run = run_command(command, settings)
    report = Verification(linked(run.results), settings.tolerance)
    deliver(verdicts.render(report, flags.output_format), flags.output_file)
    return 1 if run.faults else as_shell_would(run.exit_code)


def is_answered(results: Sequence[Result]) -> bool:
    """A target that did not run may be wrong, so the passes of others do not make up for it."""
    return all(result.verdict != "not-run" for result in results)


def check_page_path(path: str | None) -> None:
    """Refuse a page that could not be written, or would replace a model, before a long run."""
    if path is None:
        return
    if not path.endswith((".html", ".htm")):
        raise UsageError(f"--report writes HTML, so {path!r} must end in .html")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise UsageError(f"--report {path}: no such folder")


def write_page(path: str, report: Verification) -> None:
    from dtype_lint.report.verdicts.html import render

    try:
        write_atomically(path, render(report).encode(errors="backslashreplace"))
    except WriteError as error:
        raise UsageError(f"cannot write {path}: {error}") from None
    say(f"Wrote {path}")
