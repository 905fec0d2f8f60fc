"""A unified diff of a file's own bytes, which `git apply` and `patch -p1` accept."""

import os
import re
from difflib import diff_bytes, unified_diff

from dtype_lint.model.phrases import relative_path

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


def unified(path: str, old: bytes, new: bytes, start: str | None = None) -> bytes:
    name = os.fsencode(relative_path(path, start))
    rows = diff_bytes(
        unified_diff,
        _LINE.findall(old),
        _LINE.findall(new),
        _label(b"a/" + name),
        _label(b"b/" + name),
    )
    return b"".join(
        row if row.endswith(b"\n") else row + b"\n\\ No newline at end of file\n" for row in rows
    )


def _label(name: bytes) -> bytes:
    """Quote a name as git does."""
    quoted = re.sub(rb'[\x00-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], name)
    if quoted != name:
        return b'"' + quoted + b'"'
    return name + b"\t" if b" " in name else name
