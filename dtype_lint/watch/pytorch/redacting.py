"""Leave out of a saved step every string that it runs as well without."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from dtype_lint.watch.pytorch.encoding import Text

_MOST_TRIALS = 64


def redacted(step: Any, runs_alike: Callable[[Any], bool]) -> Any:
    """Bisect for the strings that are needed. Past a limit, it raises `ValueError`."""
    blanked: set[str] = set()
    pending, trials = [sorted(set(_texts(step)))], 0
    while pending:
        group, trials = pending.pop(), trials + 1
        if trials > _MOST_TRIALS:
            raise ValueError("it needs too many strings to tell which of them could be secrets")
        if runs_alike(_without(step, blanked | set(group))):
            blanked.update(group)
        elif group[1:]:
            pending += group[: len(group) // 2], group[len(group) // 2 :]
    return _without(step, blanked)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Text):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _without(value: Any, blanked: Collection[str]) -> Any:
    if isinstance(value, Text):
        return "" if value in blanked else str(value)
    if isinstance(value, dict):
        return {key: _without(each, blanked) for key, each in value.items()}
    return [_without(each, blanked) for each in value] if isinstance(value, list) else value
