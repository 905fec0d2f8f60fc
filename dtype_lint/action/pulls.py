"""The part of GitHub's REST API that reviews a pull request."""

import json
import urllib.error
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from itertools import count
from typing import Any

from dtype_lint import __version__

_PAGE, _SECONDS = 100, 30
_NO_RIGHT = (
    "the token may not write to pull requests. A fork's pull request never gets that right; "
    "otherwise give the job `permissions: pull-requests: write`"
)


class Refused(Exception):
    """The message says why, for the user. It never holds the token."""


class PullRequest:
    def __init__(self, api: str, repository: str, number: int, token: str) -> None:
        self._url, self._token = f"{api.rstrip('/')}/repos/{repository}/pulls/{number}", token

    def listed(self, what: str) -> Iterator[dict[str, Any]]:
        """Pages go by number, so that the token is sent to no address that a reply names."""
        for page in count(1):
            items, links = self._ask(f"{what}?per_page={_PAGE}&page={page}")
            yield from items
            if not items or 'rel="next"' not in links:
                return

    def review(self, commit: str, body: str, comments: list[dict[str, Any]]) -> None:
        review = {"commit_id": commit, "event": "COMMENT", "body": body, "comments": comments}
        self._ask("reviews", json.dumps(review).encode())

    def _ask(self, what: str, data: bytes | None = None) -> tuple[Any, str]:
        headers = {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": f"dtype-lint/{__version__}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        try:
            request = urllib.request.Request(f"{self._url}/{what}", data, headers)
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
            with urllib.request.urlopen(request, timeout=_SECONDS) as reply:
                if reply.url != request.full_url:
                    raise Refused("GitHub says that the repository has moved")
                return json.load(reply), reply.headers.get("Link", "")
        except urllib.error.HTTPError as error:
            reason = _reason(error)
        except (OSError, HTTPException) as error:
            reason = f"GitHub could not be reached: {getattr(error, 'reason', error)}"
        except ValueError:  # Its message may quote a header.
            reason = "the token is malformed, or the reply is not JSON"
        raise Refused(reason.replace(self._token, "***"))


def _reason(error: urllib.error.HTTPError) -> str:
    text = error.read(2000).decode(errors="replace")
    is_limited = error.headers.get("X-RateLimit-Remaining") == "0" or "rate limit" in text.lower()
    if error.code == 429 or (error.code == 403 and is_limited):
        return "GitHub's rate limit was reached; the next run will post them"
    if error.code == 401:
        return "GitHub does not accept the token"
    return _NO_RIGHT if error.code in (403, 404) else f"GitHub answered {error.code}: {text[:500]}"
