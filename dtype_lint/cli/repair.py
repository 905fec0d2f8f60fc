"""`dtype-lint repair`."""

import argparse
import contextlib
import math
import os
from collections.abc import Mapping

from dtype_lint.cli.arguments import Parser, split_command
from dtype_lint.cli.console import say, write
from dtype_lint.cli.verify import check_page_path, is_answered, write_page
from dtype_lint.cli.verify_arguments import (
    TARGET_HELP,
    add_run_flags,
    command_settings,
    given_options,
    with_options,
)
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.errors import UsageError
from dtype_lint.model.phrases import shown
from dtype_lint.model.verdicts import Verification
from dtype_lint.repair.repairing import Budget, find_command_repair, find_repair
from dtype_lint.report import repairs
from dtype_lint.runtime.progress import StatusLine
from dtype_lint.source.writing import WriteError, write_atomically

_EPILOG = f"""\
A COMMAND judges each patch as `dtype-lint verify -- COMMAND` would. It runs many times, with no
input and its output hidden, and must end with exit code 0 once it is mended.

{TARGET_HELP}
The diff goes to standard output, and its explanation to standard error. For a checkpoint, it first
looks for lines to paste after loading, which keep the fewest modules in float32.
Exit codes: 0 a patch was found or none is needed, 1 none was found, 2 a usage error or a target
that cannot be run."""


def main(argv: list[str]) -> int:
    argv, command = split_command(argv)
    flags = _parser().parse_args(argv)
    if bool(command) == bool(flags.target):
        raise UsageError("give one TARGET, or a command after `--`; see `dtype-lint repair --help`")
    if not 0 < flags.budget < math.inf:
        raise UsageError(f"--budget must be a positive number of seconds, not {flags.budget}")
    if not 0 <= flags.max_float32_share <= 1:
        raise UsageError(f"--max-float32-share must be from 0 to 1, not {flags.max_float32_share}")
    if not flags.roots and not (flags.target or "").startswith("hf:"):
        raise UsageError("--in must name the files or folders that may be changed")
    for path in flags.roots:
        if not os.path.exists(path):
            raise UsageError(f"--in {path}: no such file or folder")
    check_page_path(flags.report)
    roots = [os.path.realpath(path) for path in flags.roots]
    limits = Budget(flags.budget, flags.max_float32_share)
    with StatusLine() as status:
        if command:
            repair = find_command_repair(command, roots, command_settings(flags), limits, status)
        else:
            configured = SettingsFinder().for_folder(os.getcwd()).verify_targets
            target, options = with_options([flags.target], configured, given_options(flags))[0]
            repair = find_repair(target, roots, options, limits, status, profile=bool(flags.report))
    written = bool(repair.files) and not flags.diff
    try:
        if written:
            _write_all(repair.files)
    except UsageError:
        write(repairs.diff(repair))  # The search was not for nothing.
        raise
    if flags.output_format == "json":
        write(repairs.document(repair, written))
    else:
        if repair.offer and flags.roots:  # Standard output is for the diff alone.
            for line in repair.offer.kept.source().splitlines():
                say(line)
        write(
            repair.offer.kept.source() if repair.offer and not flags.roots else repairs.diff(repair)
        )
        for line in repairs.summary(repair, written):
            say(line)
    if flags.report:
        write_page(flags.report, Verification(repair.for_page(), options.tolerance))
    if not repair.needed:
        return 0 if is_answered(repair.wanted) else 2
    return 0 if repair.files or repair.offer else 1


def _parser() -> Parser:
    parser = Parser(
        prog="dtype-lint repair",
        usage="dtype-lint repair --in PATH [PATH ...] [OPTIONS] -- COMMAND ...\n"
        "       dtype-lint repair TARGET --in PATH [PATH ...] [OPTIONS]\n"
        "       dtype-lint repair hf:NAME [OPTIONS]",
        description="Search for a small patch that makes half precision agree with float32.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("target", metavar="TARGET", nargs="?")
    add(
        "--in",
        dest="roots",
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="the files and folders that may be changed; a checkpoint needs none",
    )
    add("--diff", action="store_true", help="print the patch, and write nothing")
    add(
        "--budget",
        type=float,
        default=Budget.seconds,
        metavar="SECONDS",
        help="stop after this long (default: %(default)g)",
    )
    add(
        "--max-float32-share",
        type=float,
        default=Budget.float32_share,
        metavar="SHARE",
        help="the most matmul work that a patch may move to float32 (default: %(default)g)",
    )
    add_run_flags(parser)
    add("--output-format", choices=("full", "json"), default="full")
    return parser


def _write_all(files: Mapping[str, tuple[bytes, bytes]]) -> None:
    """Write every file or none: half of a patch has not been verified."""
    started = []
    try:
        for path, (old, new) in files.items():
            started.append(path)
            write_atomically(path, new, expected=old)
    except BaseException as error:
        for path in started:
            with contextlib.suppress(WriteError):  # It never got its new content.
                write_atomically(path, files[path][0], expected=files[path][1])
        if isinstance(error, WriteError):
            message = f"cannot write {shown(started[-1])}: {error}; no file was changed"
            raise UsageError(message) from None
        raise
