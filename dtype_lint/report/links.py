"""The address of a rule's page, which is known wherever the Action has been checked out from."""

import os
import re
from urllib.parse import quote

from dtype_lint.report.markdown import in_html


def rule_url(code: str) -> str | None:
    variables, folder = os.environ, os.environ.get("ACTION_PATH", "").replace(os.sep, "/")
    if found := re.search(r"/_actions/([^/]+/[^/]+)/(.+?)/?$", folder):
        page = f"{found[1]}/blob/{found[2]}"
    elif folder and variables.get("GITHUB_ACTION_REPOSITORY"):
        revision = variables.get("GITHUB_ACTION_REF") or "HEAD"
        page = f"{variables['GITHUB_ACTION_REPOSITORY']}/blob/{revision}"
    elif folder and variables.get("GITHUB_REPOSITORY"):  # It is a part of the checkout.
        inner = os.path.relpath(folder, variables.get("GITHUB_WORKSPACE")).replace(os.sep, "/")
        page = (
            f"{variables['GITHUB_REPOSITORY']}/blob/{variables.get('GITHUB_SHA', 'HEAD')}/{inner}"
        )
    else:
        return None
    server = variables.get("GITHUB_SERVER_URL", "https://github.com")
    return f"{server}/{quote(page.removesuffix('/.'))}/rules/{code}.md"


def rule_pointer(code: str) -> str:
    return rule_url(code) or f"dtype-lint rule {code}"


def rule_in_html(code: str) -> str:
    url = rule_url(code)
    return f'<a href="{in_html(url)}">{code}</a>' if url else code
