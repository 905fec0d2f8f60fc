"""A server on loopback that keeps the rules of GitHub's API for reviews."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "ghs_secret_of_the_test"
PAGE = 2  # A server may give less than is asked for.


class Reviews(HTTPServer):
    """`patches` are by file name. `refusal` is the status and message that a review then gets."""

    def __init__(self, head, patches):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.head, self.patches, self.refusal = head, patches, None
        self.comments = [{"body": f"A remark, number {n}"} for n in range(3)]
        self.reviews = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def complaint(self, review):
        if review.get("commit_id") != self.head or review.get("event") != "COMMENT":
            return "The commit is not part of the pull request, or the review is pending"
        if not review.get("body"):
            return "Body is required"
        for comment in review["comments"]:
            first, last = comment.get("start_line"), comment["line"]
            if first is not None and (first >= last or comment.get("start_side") != "RIGHT"):
                return "Start line must precede the end line"
            headers = re.findall(
                r"(?m)^@@ \S+ \+(\d+)(?:,(\d+))?", self.patches.get(comment["path"], "")
            )
            hunks = [range(int(start), int(start) + int(count or 1)) for start, count in headers]
            if not any(last in each and (first or last) in each for each in hunks):
                return "Line must be part of the diff, in the same hunk as the start line"
            if comment["side"] != "RIGHT" or len(comment["body"]) > 65_536:
                return "Invalid comment"
        return None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, status, content, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def _is_allowed(self):
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self._reply(401, {"message": "Bad credentials"})
        if not self.path.startswith("/repos/team/models/pulls/7/"):
            return self._reply(404, {"message": "Not Found"})
        return True

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        files = [
            {"filename": name, "patch": patch, "contents_url": f"{server.url}/c?ref={server.head}"}
            for name, patch in server.patches.items()
        ]
        items = files if url.path.endswith("/files") else server.comments
        page = int(parse_qs(url.query).get("page", [1])[0])
        link = f'<{server.url}{url.path}?page={page + 1}>; rel="next"' * (page * PAGE < len(items))
        if self._is_allowed():
            self._reply(200, items[(page - 1) * PAGE : page * PAGE], Link=link)

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self._is_allowed():
            return
        if self.server.refusal:
            self._reply(self.server.refusal[0], {"message": self.server.refusal[1]})
        elif complaint := self.server.complaint(review):
            self._reply(422, {"message": "Unprocessable Entity", "errors": [complaint]})
        else:
            self.server.reviews.append(review)
            self.server.comments += review["comments"]
            self._reply(200, {"id": len(self.server.reviews)})
