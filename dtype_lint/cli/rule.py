"""`dtype-lint rule [CODE]`: list the rules, or explain them."""

from collections.abc import Sequence

from dtype_lint.cli.arguments import Parser
from dtype_lint.cli.console import write
from dtype_lint.lint.selection import expand, parse_selectors
from dtype_lint.model.catalogue import RULES
from dtype_lint.model.diagnostics import UNUSED_SUPPRESSION


def main(argv: Sequence[str]) -> int:
    parser = Parser(prog="dtype-lint rule", description="List the rules, or explain one.")
    parser.add_argument("rule", nargs="?", metavar="CODE", help="a code, a prefix, a name or ALL")
    wanted = parser.parse_args(argv).rule
    write(_listing() if wanted is None else _explanation(wanted))
    return 0


def _listing() -> str:
    width = max(len(entry.name) for entry in RULES.values())
    rows = [f"{e.code}  {e.name:<{width}}  {e.level:<7}  {e.summary}\n" for e in RULES.values()]
    return "".join(rows) + "\nNotes are off until selected. `dtype-lint rule CODE` explains one.\n"


def _explanation(wanted: str) -> str:
    code, name, _, summary = UNUSED_SUPPRESSION
    if wanted.lower() in (code.lower(), name):
        return (
            f"# {code} {name}\n\n{summary}. `--unused-noqa` reports it, and `--fix` removes it.\n"
        )
    codes = sorted(expand(parse_selectors([wanted], "`dtype-lint rule`")))
    from dtype_lint.rules.reference import page

    return "\n".join(page(each).rstrip("\n") + "\n" for each in codes)
