"""The error that ends a run with one clear line and exit code 2."""

from collections.abc import Iterable


class UsageError(Exception):
    """A flag, a setting or a path is wrong. The message is written for the user."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return "; did you mean ...?" for the choice nearest to `word`, or nothing."""
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    return f"; did you mean {by_lower[close[0]]!r}?" if close else ""
