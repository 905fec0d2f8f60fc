"""Users' text in GitHub's Markdown, where it must stay text."""

import html
import re

from dtype_lint.model.phrases import printable


def in_html(text: str) -> str:
    """Escape one line for an HTML block, inside which Markdown is not read."""
    return html.escape(printable(text))


def fenced(text: str, language: str) -> str:
    """The fence is longer than any that the text could close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}\n\n"
