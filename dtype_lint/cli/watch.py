"""`dtype-lint watch`."""

import argparse
import json
import os
import tempfile

from dtype_lint.cli.arguments import Parser
from dtype_lint.cli.console import say
from dtype_lint.cli.delivery import check_links, check_paths, deliver
from dtype_lint.model.errors import UsageError
from dtype_lint.model.watching import WatchResult
from dtype_lint.report import watching
from dtype_lint.runtime import launching
from dtype_lint.runtime.attaching import WATCH_VARIABLE
from dtype_lint.watch import records
from dtype_lint.watch.merging import merge

_USAGE = """\
dtype-lint watch [OPTIONS] -- COMMAND ...
       dtype-lint watch [OPTIONS] --records FOLDER"""
_EPILOG = """\
examples:
  dtype-lint watch -- python train.py --lr 3e-3
  dtype-lint watch --report run.html -- torchrun --nproc-per-node 2 train.py

The command's output passes through unchanged, and the report goes to standard error.
Exit codes: 1 a fault was found, 2 a usage error, and otherwise the command's own."""


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    command = flags.command[1:] if flags.command[:1] == ["--"] else flags.command
    if not command and not flags.records:
        raise UsageError("no command was given; write `dtype-lint watch -- python train.py`")
    check_paths(flags.report, flags.output_file, command)
    for given in filter(None, (flags.records, flags.save_to)):
        if os.path.exists(given) and not os.path.isdir(given):
            raise UsageError(f"{given} is not a folder")
    check_links(flags.records, flags.save_to, flags.report, flags.output_file)
    code = None
    with tempfile.TemporaryDirectory(
        prefix="dtype-lint-watch-", ignore_cleanup_errors=True
    ) as scratch:
        folder = os.path.abspath(flags.records or scratch)
        earlier: list[str] = []
        if command:
            os.makedirs(folder, exist_ok=True)
            earlier = records.names(folder)
            settings = {
                "records": folder,
                "keep_going": not flags.stop,
                "peaks": bool(flags.report or flags.records),
                "save_to": None
                if flags.no_save
                else flags.save_to and os.path.abspath(flags.save_to),
                "earlier": earlier,
                "launcher": os.getpid(),
            }
            asked = records.stop_requests(folder)
            should_stop = (lambda: records.stop_requests(folder) > asked) if flags.stop else None
            code = launching.run(command, {WATCH_VARIABLE: json.dumps(settings)}, should_stop)
        elif not os.path.isdir(folder) or not records.names(folder):
            raise UsageError(f"--records {flags.records}: no records are there")
        seen, warnings = records.read_all(folder, earlier)
    result = merge(seen, code, warnings)
    text = watching.render(result, flags.output_format)
    deliver(text, flags.output_file)
    if flags.report:
        write_page(flags.report, result)
    if result.failed:
        return 1
    return launching.as_shell_would(code or 0)


def _parser() -> Parser:
    parser = Parser(
        prog="dtype-lint watch",
        usage=_USAGE,
        description="Run a training script, and find the line where it goes NaN or stalls.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--output-format", choices=watching.FORMATS, default="full")
    add("--output-file", metavar="FILE", help="write the report here")
    add("--report", metavar="FILE.html", help="also write a page with plots of the run")
    ending = parser.add_mutually_exclusive_group().add_argument
    ending("--stop", action="store_true", help="end the run at a confirmed fault")
    ending("--keep-going", action="store_true", help="let it go on to its end (the default)")
    add(
        "--records",
        metavar="FOLDER",
        help="keep each rank's record here; with no command, report from those that are there",
    )
    add(
        "--save-to",
        metavar="FOLDER",
        help="save a failing step there, with its weights and batch, for verify and repair",
    )
    add("--no-save", action="store_true", help="save no step, even with --save-to")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def write_page(path: str, result: WatchResult) -> None:
    from dtype_lint.report.watching.html import render

    deliver(render(result), path)
    say(f"Wrote {path}")
