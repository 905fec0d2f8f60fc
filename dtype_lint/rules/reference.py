"""The rule reference, made from the rules' docstrings.

`python -m dtype_lint.rules.reference rules` writes the pages again.
"""

import sys
from importlib import import_module
from pathlib import Path

from dtype_lint.model.catalogue import NOT_CHECKED, RULES

_NOT_CHECKED = """A file could not be read, parsed or analysed. The message names the cause.

## Why

A file that was skipped in silence would look clean. The other files are still checked, and this
one is never rewritten.

## Fix

None. Correct the file, exclude it, or run dtype-lint on a Python that knows its syntax.
"""


def page(code: str) -> str:
    entry = RULES[code]
    module = f"dtype_lint.rules.{entry.name.replace('-', '_')}"
    text = _NOT_CHECKED if code == NOT_CHECKED else import_module(module).__doc__ or entry.summary
    default = "off until selected" if entry.level == "note" else "on by default"
    return f"# {code} {entry.name}\n\nLevel: {entry.level}, {default}.\n\n{text.strip()}\n"


def pages() -> dict[str, str]:
    """Return every page by file name, with an index."""
    rows = [
        f"| [{e.code}]({e.code}.md) | {e.name} | {e.level} | {e.summary} |\n"
        for e in RULES.values()
    ]
    index = (
        "# Rules\n\n"
        "An **error** goes wrong whenever the line runs in half precision, and a **warning** for "
        "some data or weights.\nA **note** is a preference or a silent slowdown. A finding gets a "
        "lower level than its rule where the evidence\nis weaker. Notes are shown only for rules "
        "that you select by name, prefix or `ALL`.\n\n"
        "These pages are generated from the docstrings in `dtype_lint/rules/`.\n\n"
        "| Code | Name | Level | Reports |\n|---|---|---|---|\n"
    )
    return {"README.md": index + "".join(rows), **{f"{code}.md": page(code) for code in RULES}}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
