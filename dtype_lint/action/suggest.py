"""Post each safe fix on a changed line as a suggested change, all in one review.

It is a step of its own, so that the process which runs the repository's code never has the token.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any

from dtype_lint.action import event, inputs
from dtype_lint.action.hunks import hunks_in
from dtype_lint.action.pulls import PullRequest, Refused
from dtype_lint.cli.console import prepare_streams, say, write
from dtype_lint.lint import collector
from dtype_lint.lint.discovery import find_files
from dtype_lint.lint.runner import Runner
from dtype_lint.lint.scope import build_filter
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.diagnostics import Diagnostic
from dtype_lint.model.errors import UsageError
from dtype_lint.model.phrases import plural
from dtype_lint.report import github
from dtype_lint.report.links import rule_in_html
from dtype_lint.report.markdown import fenced, in_html
from dtype_lint.report.replacements import Replacement, Replacer

_MARK = re.compile(r"<!-- dtype-lint:(\w+) -->")
_MOST_COMMENTS = 50  # A larger review risks GitHub's limit on making content.
_LONGEST_COMMENT = 65_536


def main() -> int:
    token = os.environ.pop("INPUT_TOKEN", "").strip()  # git and ruff have no need of it.
    prepare_streams()
    try:
        if inputs.flag("suggest", False):
            inputs.enter_working_directory()
            with collector.paused():
                _suggest(token)
    except Refused as error:
        text = f"No suggestions were posted, so the fixes are only in the annotations: {error}"
        write(github.annotation("warning", text, title="dtype-lint"))
    except (UsageError, OSError) as error:
        write(github.annotation("error", str(error), title="dtype-lint"))
        return 2
    return 0


def _suggest(token: str) -> None:
    details = event.payload().get("pull_request")
    if not details:
        say("suggest: this run is not for a pull request")
        return
    if not token:
        raise Refused("the input `token` is empty")
    api, head = os.environ.get("GITHUB_API_URL", "https://api.github.com"), details["head"]["sha"]
    pull = PullRequest(api, os.environ.get("GITHUB_REPOSITORY", ""), details["number"], token)
    changed = [each for each in pull.listed("files") if each.get("status") != "removed"]
    commits = (re.search(r"\?ref=(\w+)$", each.get("contents_url", "")) for each in changed)
    if any(each and each[1] != head for each in commits):
        raise Refused("the pull request has a newer commit, whose run will post them")
    patches = {each["filename"]: each.get("patch", "") for each in changed}
    comments = dict(_comments(_findings(patches), patches))
    posted = (mark for each in pull.listed("comments") for mark in _MARK.findall(each["body"]))
    for mark in posted if comments else ():
        comments.pop(mark, None)
    if new := list(comments.values())[:_MOST_COMMENTS]:
        more = len(comments) - len(new)
        body = f"dtype-lint suggests {plural(len(new), 'safe fix')} for half precision."
        pull.review(head, body + f" The next run will post {more} more." * bool(more), new)
    say(f"suggest: posted {plural(len(new), 'new suggestion')}")


def _findings(patches: dict[str, str]) -> list[Diagnostic]:
    finder = SettingsFinder(inputs.overrides())
    files = [e for e in find_files(inputs.paths(), finder) if github.workspace_path(e) in patches]
    keep = build_filter(files, finder)
    return Runner(finder, with_edits=True).run(files, "check", keep=keep).diagnostics


def _comments(found: Sequence[Diagnostic], patches: dict[str, str]) -> Iterator[tuple[str, Any]]:
    """Yield each with a mark that outlasts a push which only moves its lines."""
    replacer, seen, done = Replacer(), Counter[str](), set()
    for each in found:
        fix = replacer.whole(each) if each.fix == "safe" and each.generated_from is None else None
        if fix is None or (key := repr((each.path, fix))) in done:
            continue
        done.add(key)
        path, lines = github.workspace_path(each.path), replacer.lines_of(each.path)
        content = ascii((path, lines[fix.line - 1 : fix.end_line], fix.lines))
        seen[content] += 1
        mark = sha256(f"{content}{seen[content]}".encode()).hexdigest()[:20]
        touched = {*range(each.line, each.end_line + 1), *range(fix.line, fix.end_line + 1)}
        body = _body(each, fix, mark)
        for hunk in hunks_in(patches[path], lines):
            fits = fix.line in hunk.lines and fix.end_line in hunk.lines
            if fits and touched & hunk.added and len(body) <= _LONGEST_COMMENT:
                start = {"start_line": fix.line + hunk.shift, "start_side": "RIGHT"}
                place = {"path": path, "line": fix.end_line + hunk.shift, "side": "RIGHT"}
                yield mark, place | (start if fix.line < fix.end_line else {}) | {"body": body}


def _body(diagnostic: Diagnostic, fix: Replacement, mark: str) -> str:
    rule = rule_in_html(diagnostic.code)
    text = in_html(diagnostic.message).replace("@", "@&#8203;")  # It must mention nobody.
    suggestion = fenced("\n".join(fix.lines), "suggestion")
    return f"<p><b>{rule}</b> {text}</p>\n\n{suggestion}<!-- dtype-lint:{mark} -->"


if __name__ == "__main__":
    sys.exit(main())
