"""Where the report on a command goes. Standard output is the command's own."""

import contextlib
import os
import sys

from dtype_lint.model.errors import UsageError
from dtype_lint.model.phrases import shown
from dtype_lint.source.projects import link_out
from dtype_lint.source.writing import WriteError, write_atomically


def check_paths(page: str | None, output: str | None, command: list[str]) -> None:
    """Refuse a file that could not be written, or would replace the script, before a long run."""
    if page is not None and not page.endswith((".html", ".htm")):
        raise UsageError(f"the page is HTML, so {page!r} must end in .html")
    for path in filter(None, (page, output)):
        if not os.path.isdir(os.path.dirname(path) or "."):
            raise UsageError(f"cannot write {path}: no such folder")
        if os.path.isdir(path):
            raise UsageError(f"cannot write {path}: it is a folder")
        if os.path.realpath(path) in map(os.path.realpath, command):
            raise UsageError(f"the report would replace {path}, which the command uses")


def check_links(*paths: str | None) -> None:
    for given in filter(None, paths):
        if not given.startswith("/dev/") and (link := link_out(given)):
            raise UsageError(f"cannot write {given}: {shown(link)} leads out of the project")


def deliver(text: str, path: str | None) -> None:
    if path:
        _write(path, text)
    else:
        with contextlib.suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)


def _write(path: str, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # Such as /dev/stdout.
            with open(path, "wb") as stream:
                stream.write(data)
        else:
            write_atomically(path, data)
    except (WriteError, OSError) as error:
        print(text if not path.endswith((".html", ".htm")) else "", end="", file=sys.stderr)
        raise UsageError(f"cannot write {path}: {error}") from None
