"""`dtype-lint setups [PATH]`: show how a project was found to run."""

import os
from collections.abc import Sequence

from dtype_lint.cli.arguments import Parser
from dtype_lint.cli.console import say, write
from dtype_lint.lint.cache_files import DiskShelf
from dtype_lint.lint.discovery import find_files
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.report import setups


def main(argv: Sequence[str]) -> int:
    parser = Parser(
        prog="dtype-lint setups",
        description="List the places where a project chooses a precision, and the classes that "
        "each reaches. They decide what the code is checked for.",
    )
    parser.add_argument("paths", nargs="*", metavar="PATH", help="in the project (default: .)")
    parser.add_argument("--output-format", choices=("text", "json"), default="text")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    options = parser.parse_args(argv)
    shelf = DiskShelf()
    finder = SettingsFinder(shelf=None if options.no_cache else shelf)
    folders = dict.fromkeys(map(os.path.dirname, find_files(options.paths or ["."], finder)))
    projects = list(dict.fromkeys(finder.for_folder(each).inference(each) for each in folders))
    write((setups.as_json if options.output_format == "json" else setups.as_text)(projects))
    for problem in (line for each in projects for line in setups.problems(each)):
        say(problem)
    shelf.flush()
    return 0
