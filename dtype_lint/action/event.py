"""Which lines the event that started the workflow changed."""

import json
import os
import re
from typing import Any

from dtype_lint.cli.console import say
from dtype_lint.lint.changes import Changes
from dtype_lint.lint.git import GitError, git

_FETCH_SECONDS = 120


def changes_of_event() -> Changes | None:
    """Return None for an event with no base, or a base that cannot be had."""
    try:
        base = _base_commit()
        if base is None:
            return None
        _fetch_if_missing(base)
        return Changes(base, os.getcwd())
    except GitError as error:
        say(f"warning: cannot tell which lines changed, so every finding counts: {error}")
        return None


def payload() -> dict[str, Any]:
    try:
        with open(os.environ["GITHUB_EVENT_PATH"], "rb") as file:
            return dict(json.load(file))
    except (KeyError, OSError, ValueError):
        return {}


def _base_commit() -> str | None:
    event = payload()
    if pull_request := event.get("pull_request"):
        # The checkout is usually a merge of the head into today's base, which may be newer
        # than the one in the event. Its header names its parents even in a shallow clone.
        header = git(".", "cat-file", "commit", "HEAD").partition(b"\n\n")[0]
        parents = re.findall(r"(?m)^parent (\w+)$", header.decode(errors="replace"))
        is_merge = parents[1:] == [pull_request["head"]["sha"]]
        base = parents[0] if is_merge else pull_request["base"]["sha"]
    else:
        base = event.get("merge_group", {}).get("base_sha") or event.get("before")
    is_commit = isinstance(base, str) and re.fullmatch("[0-9a-f]{40,64}", base) and base.strip("0")
    return str(base) if is_commit else None


def _fetch_if_missing(commit: str) -> None:
    try:
        git(".", "cat-file", "-e", commit)
    except GitError:
        # A depth would turn a full clone into a shallow one for the steps that follow.
        shallow = git(".", "rev-parse", "--is-shallow-repository").strip() == b"true"
        depth = ["--depth=1"] if shallow else []
        git(".", "fetch", "--quiet", "--no-tags", *depth, "origin", commit, timeout=_FETCH_SECONDS)
