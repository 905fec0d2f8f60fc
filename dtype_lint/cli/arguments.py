"""The flags of the lint command."""

import argparse
import os
from collections.abc import Sequence
from typing import NoReturn

from dtype_lint import __version__
from dtype_lint.lint.selection import Selection, parse_selectors
from dtype_lint.lint.settings import Overrides, parse_dtypes, parse_modes
from dtype_lint.model.errors import UsageError, suggestion
from dtype_lint.report import FORMATS

_USAGE = """\
dtype-lint [OPTIONS] [PATH ...]
       dtype-lint rule [CODE]
       dtype-lint setups [PATH ...]
       dtype-lint server
       dtype-lint verify (-- COMMAND ... | TARGET ...)
       dtype-lint repair --in PATH ... (-- COMMAND ... | TARGET)
       dtype-lint watch -- COMMAND ..."""
_DESCRIPTION = """\
Find and fix float16 and bfloat16 bugs in PyTorch, TensorFlow/Keras and JAX/Flax code.
Checking never imports or runs that code; verify, repair, watch, --verify and --check-with do.

commands (each has its own --help):
  rule      list the rules, or explain one
  setups    list where the project chooses a precision, which decides what is checked
  server    show findings and fixes in an editor, as a language server
  verify    compare any command, or a model, with float32, and name the line at fault
  repair    search for a patch that makes half precision agree with float32
  watch     run a training script, and name the line where it goes NaN or stalls"""
_EPILOG = """\
RULES are codes, prefixes, names or ALL, with commas between: MXP101,MXP2,eps-underflow
Suppress a finding with `# noqa: MXP101` or `# dtype-lint: ignore[MXP101]` on its line.
Settings are read from [tool.dtype-lint] in the nearest pyproject.toml.
Exit codes: 0 nothing to report, 1 findings or a diff, 2 a usage error or a crash."""
_CONFLICTS = {
    "write_baseline": ("prune_baseline", "fix", "diff", "add_noqa", "unused_noqa", "changed_since"),
    "prune_baseline": ("fix", "diff", "add_noqa", "unused_noqa", "changed_since"),
    "add_noqa": ("fix", "unused_noqa"),
    "unused_noqa": ("changed_since",),
    "verify": ("diff", "unused_noqa"),
    "check_with": ("diff", "unused_noqa"),
    "statistics": ("diff",),
}


class Parser(argparse.ArgumentParser):
    """Reports a usage error as one line."""

    def error(self, message: str) -> NoReturn:
        unknown = message.partition("unrecognized arguments: ")[2].split()
        hint = (
            suggestion(unknown[0].partition("=")[0], self._option_string_actions) if unknown else ""
        )
        raise UsageError(message + (hint or f"; see `{self.prog} --help`"))


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    command: Sequence[str] = ()
    if "--" in argv and "--verify" in argv[: argv.index("--")]:
        argv, command = split_command(argv)
    argv = _with_files_as_paths(argv, parser)
    # Paths may stand between flags, but after "--" everything is a path.
    options = parser.parse_args(argv) if "--" in argv else parser.parse_intermixed_args(argv)
    options.command = command
    for name, others in _CONFLICTS.items():
        for other in others:
            if getattr(options, name) and getattr(options, other):
                raise UsageError(f"{_flag(name)} cannot be used with {_flag(other)}")
    if options.verify and not options.fix:
        raise UsageError("--verify needs --fix; to run a model as it is, use `dtype-lint verify`")
    for name in ("device", "timeout"):
        if getattr(options, name) and not options.verify:
            raise UsageError(f"--{name} needs --fix --verify")
    for name in ("device", "check_with") if command else ():
        if getattr(options, name):
            raise UsageError(f"{_flag(name)} cannot be used with a command after `--`")
    if options.check_with is not None and not (options.fix and options.check_with.strip()):
        raise UsageError('--check-with needs --fix and a command: --fix --check-with "pytest -x"')
    if options.statistics and options.output_format not in ("full", "concise", "json"):
        raise UsageError(f"--statistics has no {options.output_format} format")
    if options.stdin_filename and not options.paths:
        options.paths = ["-"]
    if "-" in options.paths or options.stdin_filename:
        if options.paths != ["-"]:
            raise UsageError("standard input cannot be checked together with other paths")
        for name in ("verify", "check_with", "write_baseline", "prune_baseline", "changed_since"):
            if getattr(options, name):
                raise UsageError(f"{_flag(name)} cannot be used with standard input")
    return options


def split_command(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the words before `--`, and the command after it."""
    at = argv.index("--") if "--" in argv else len(argv)
    if at == len(argv) - 1:
        raise UsageError("no command follows `--`; write `-- python serve.py`")
    return list(argv[:at]), list(argv[at + 1 :])


def _with_files_as_paths(argv: Sequence[str], parser: Parser) -> list[str]:
    """pre-commit and a shell's `*` pass names as they are, and a name may look like a flag."""
    marked: list[str] = []
    for index, word in enumerate(argv):
        is_file = word.startswith("-") and word != "-" and os.path.lexists(word)
        if is_file and (word == "--" or word in parser._option_string_actions):
            raise UsageError(f"{word} is both a flag and a file here; rename the file")
        if word == "--":
            return [*marked, *argv[index:]]
        marked.append(os.path.join(os.curdir, word) if is_file else word)
    return marked


def overrides(options: argparse.Namespace) -> Overrides:
    return Overrides(
        choice=Selection(
            None if options.select is None else parse_selectors(options.select, "--select"),
            parse_selectors(options.extend_select or (), "--extend-select"),
            parse_selectors(options.ignore or (), "--ignore"),
        ),
        target_dtypes=options.target_dtype and parse_dtypes(options.target_dtype, "--target-dtype"),
        exclude=tuple(
            part.strip() for value in options.exclude or () for part in value.split(",") if part
        ),
        baseline=os.path.abspath(options.baseline) if options.baseline else None,
        isolated=options.isolated,
        modes=options.mode and parse_modes(options.mode, "--mode"),
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number over 0")
    return int(text)


def _seconds(text: str) -> float:
    if not (text.isascii() and text.replace(".", "", 1).isdigit() and float(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds over 0")
    return float(text)


def _parser() -> Parser:
    parser = Parser(
        prog="dtype-lint",
        usage=_USAGE,
        description=_DESCRIPTION,
        epilog=_EPILOG,
        # A fixed width also spares the import that measures the terminal.
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, 2, 30, 96),
        allow_abbrev=False,
    )
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="Python files, notebooks or folders (default: .), or - for standard input",
    )
    parser.add_argument("--version", action="version", version=f"dtype-lint {__version__}")

    def switch(flag: str, text: str) -> None:
        group.add_argument(flag, action="store_true", help=text)

    def value(flag: str, name: str, text: str) -> None:
        group.add_argument(flag, metavar=name, help=text)

    def values(flag: str, name: str, text: str) -> None:
        group.add_argument(flag, metavar=name, action="append", help=text)

    group = parser.add_argument_group("fixing")
    switch("--fix", "apply the safe fixes, then report what remains")
    switch("--unsafe-fixes", "with --fix or --diff, also those that are not proved harmless")
    switch("--diff", "print the changes as a patch, and write nothing")
    switch("--verify", "with --fix, run `-- COMMAND` or the changed models, and undo harmful fixes")
    group.add_argument(
        "--timeout", type=_seconds, metavar="SECONDS", help="for all of --verify (default: 300)"
    )
    group.add_argument("--device", choices=("auto", "cpu", "cuda"), help="where --verify runs them")
    value("--check-with", "COMMAND", "with --fix, undo the fixes that make a shell command fail")

    group = parser.add_argument_group("rules")
    values("--select", "RULES", "check only these (default: all errors and warnings)")
    values("--extend-select", "RULES", "check these too; a note shows only if it is selected")
    values("--ignore", "RULES", "do not check these")
    values("--target-dtype", "DTYPE", "float16, bfloat16 or both (default: auto, from the source)")
    values("--mode", "MODE", "cast, autocast or both (default: auto, from the source)")

    group = parser.add_argument_group("existing code")
    value("--baseline", "FILE", "neither report nor fix the findings that FILE lists")
    switch("--write-baseline", "list today's findings in the baseline")
    switch("--prune-baseline", "drop from the baseline the findings that are gone")
    value("--changed-since", "REV", "only findings on lines changed since this git revision")
    switch("--add-noqa", "add a `# noqa` comment for each finding")
    switch("--unused-noqa", "report suppressions that hide nothing; --fix removes them")

    group = parser.add_argument_group("files")
    values("--exclude", "PATTERNS", "skip these too, in .gitignore syntax, with commas between")
    switch("--force-exclude", "apply excludes even to files named on the command line")
    value("--stdin-filename", "PATH", "the path that standard input stands for")
    switch("--isolated", "ignore every pyproject.toml")

    group = parser.add_argument_group("output and speed")
    group.add_argument(
        "--output-format",
        choices=FORMATS,
        default="full",
        metavar="FORMAT",
        help=f"{', '.join(FORMATS)} (default: full)",
    )
    switch("--statistics", "count the findings of each rule instead of listing them")
    switch("--exit-zero", "exit with 0 even if there are findings")
    switch("--no-cache", "neither read nor write .dtype_lint_cache")
    group.add_argument(
        "--jobs", type=_positive, metavar="N", help="processes at most (default: one for each core)"
    )
    return parser
