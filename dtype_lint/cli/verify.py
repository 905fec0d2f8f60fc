"""`dtype-lint verify`."""

import argparse
import os
from collections.abc import Sequence

from dtype_lint.cli.arguments import Parser
from dtype_lint.cli.console import say, write
from dtype_lint.cli.verify_arguments import TARGET_HELP, add_run_flags, given_options, with_options
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.errors import UsageError
from dtype_lint.model.verdicts import Result, Verification
from dtype_lint.report import verdicts
from dtype_lint.runtime.progress import StatusLine
from dtype_lint.source.writing import WriteError, write_atomically
from dtype_lint.verifier.running import verify_targets

_EPILOG = f"""\
{TARGET_HELP}
With no TARGET, it runs `targets` of [tool.dtype-lint.verify] in pyproject.toml.
Exit codes: 0 every target passed, 1 one failed, 2 a usage error, or one was not run."""


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="dtype-lint verify",
        description="Run each target in float32 and in half precision, and compare.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    add_run_flags(parser)
    parser.add_argument("--output-format", choices=verdicts.FORMATS, default="full")
    flags = parser.parse_intermixed_args(argv)
    configured = SettingsFinder().for_folder(os.getcwd()).verify_targets
    targets = with_options(flags.targets, configured, given_options(flags))
    if not targets:
        parser.error("no TARGET was given, and pyproject.toml lists none")
    check_page_path(flags.report)
    with StatusLine() as status:
        report = verify_targets(targets, profile=bool(flags.report), progress=status)
    write(verdicts.render(report, flags.output_format))
    if flags.report:
        write_page(flags.report, report)
    if any(result.failed for result in report.results):
        return 1
    return 0 if is_answered(report.results) else 2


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
