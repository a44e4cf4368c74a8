"""Stand-ins for a payment gateway, a warehouse, a mail service and a supplier, over loopback HTTP.

They keep their own records, and know nothing of Onward.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

LATENCY = 0.05


def dollars(cents: int) -> str:
    return f"${cents / 100:,.2f}"


class Failing(Exception):
    def __init__(self, status: HTTPStatus) -> None:
        self.status = status


class Services:
    def __init__(self, tell: Callable[[str, str], None]) -> None:
        self._tell = tell
        self.charges: list[tuple[int, int]] = []  # order and cents
        self.reservations: dict[str, int] = {}  # orders, by idempotency key
        self.mails: dict[str, int] = {}
        self.mail_failures_left = 0
        self.replying = threading.Event()  # while clear, the gateway charges and then hangs
        self.replying.set()

    def charge(self, key: str, order: int, cents: int) -> str:
        """Ignores the key: asked twice, it charges twice."""
        self._tell("gateway", f"order {order}: charged {dollars(cents)}")
        self.charges.append((order, cents))
        self.replying.wait()
        return f"ch_{order}"

    def find_charge(self, key: str, order: int) -> str | None:
        if order not in dict(self.charges):
            return None
        self._tell("gateway", f"order {order}: asked about the charge, and has it already")
        return f"ch_{order}"

    def reserve(self, key: str, order: int, item: str) -> None:
        self.reservations[key] = order
        self._tell("stock", f"order {order}: reserved a {item}")

    def mail(self, key: str, order: int) -> None:
        if self.mail_failures_left:
            self.mail_failures_left -= 1
            raise Failing(HTTPStatus.SERVICE_UNAVAILABLE)
        self.mails[key] = order
        self._tell("mail", f"order {order}: sent the receipt")

    def supply(self, key: str, item: str) -> None:
        raise Failing(HTTPStatus.INTERNAL_SERVER_ERROR)


class _Server(ThreadingTCPServer):
    daemon_threads = True
    services: Services

    def handle_error(self, *_: object) -> None:
        """A caller that was killed takes no reply."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        services = self.server.services
        calls: list[Callable[..., Any]] = [
            services.charge,
            services.find_charge,
            services.reserve,
            services.mail,
            services.supply,
        ]
        action = {f"/{call.__name__}": call for call in calls}[self.path]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(LATENCY)
        try:
            status, answer = HTTPStatus.OK, action(self.headers["Idempotency-Key"], **body)
        except Failing as failure:
            status, answer = failure.status, None
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


@contextmanager
def serving(services: Services) -> Iterator[int]:
    """Yields the port."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.services = services
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
