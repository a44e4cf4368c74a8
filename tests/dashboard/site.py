"""A real dashboard on a loopback port of its own, and a client that follows no redirect."""

import http.client
import itertools
import json
import re
import socket
import threading
from contextlib import closing, contextmanager
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import urlencode

import uvicorn

from onward.dashboard import routes
from tests.support.project import ONWARD

PAGES = [
    path
    for path in routes.PAGES
    if "{" not in path and path not in ("/search", "/bulk", "/schedule", "/backfill")
]
READS = [path[1:] for path in routes.READS if "{" not in path and path != "/backfill"]


def routes_without(paths, table, prefix=""):
    """The routes of a table in `routes` to which none of these paths leads."""
    patterns = {route: re.sub(r"\{.*?\}", "[^/]+", prefix + route) + r"(\?.*)?" for route in table}
    return [route for route in table if not any(re.fullmatch(patterns[route], path) for path in paths)]


class Reply(NamedTuple):
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def page(self):
        return Page(self.text)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self._texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self._texts.append(text)

    @property
    def words(self):
        return " ".join(" ".join(self._texts).split())

    def values(self, *names):
        return [found[name] for _, found in self.tags for name in names if name in found]


class Site:
    def __init__(self, port, headers=None):
        self.port, self.headers = port, headers or {}
        self.address = f"http://127.0.0.1:{port}"

    def request(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            given = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method, path, body, self.headers | given)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())

    def get(self, path, **query):
        return self.request("GET", path + (f"?{urlencode(query, doseq=True)}" if query else ""))

    def follow(self, path, **query):
        """Gets the page to which an address redirects."""
        return self.get(self.get(path, **query).headers["location"])

    def submit(self, shown, action):
        """Posts the first form with this action on a page loaded earlier, as its script does."""
        tags = iter(shown.page.tags)
        next(found for tag, found in tags if tag == "form" and found.get("action") == action)
        inside = itertools.takewhile(lambda each: each[0] != "button", tags)
        fields = [(found["name"], found["value"]) for _, found in inside if found.get("type") == "hidden"]
        return self.request("POST", action, urlencode(fields), accept="application/json")

    def read(self, path, **query):
        reply = self.get(f"/api/{path}", **query)
        assert reply.status == 200, reply.text
        return reply.json

    def post(self, path, **fields):
        return self.request("POST", f"/api/{path}", json.dumps(fields))

    def send_form(self, path, **fields):
        return self.request("POST", path, urlencode(fields, doseq=True))

    def found(self, **query):
        """The ids of a whole search, through all its continuations."""
        ids = []
        while True:
            page = self.read("jobs", **query)
            ids += [job["id"] for job in page["jobs"]]
            if not page["next"]:
                return ids
            query["before"] = page["next"]

    def crawl(self, *starts):
        """Each kind of page that links lead to, by its address."""
        seen, pending = {}, list(starts)
        while pending:
            path = pending.pop().partition("#")[0]
            kind = re.sub(r"=[^&]*", "", path)
            if path.startswith("/") and kind not in seen:
                seen[kind] = path, (reply := self.get(path))
                assert reply.status == 200, (path, reply.text)
                pending += reply.page.values("href", "src") if "html" in reply.headers["content-type"] else []
        return dict(seen.values())


@contextmanager
def serving(asgi):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(asgi, log_config=None, ws="none", lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Site(listener.getsockname()[1])
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


def launch(project, *command, env=None):
    """Runs a command that prints a sign-in address. Returns its process, a signed-in `Site` and the token."""
    process = project.start(*ONWARD, *command, "--port", "0", env=env)
    output = process.wait_for_output("?token=", timeout=90)
    port, token = re.search(r"http://127\.0\.0\.1:(\d+)/\?token=(\S+)", output).groups()
    return process, Site(int(port), {"authorization": f"Bearer {token}"}), token
