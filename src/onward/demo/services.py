"""Stand-ins for a payment gateway, a warehouse, a mail service and a supplier, over loopback HTTP.

They keep their own records, and know nothing of Onward.
"""

import json
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

LATENCY = 0.05  # seconds that each request takes
DECLINE_EVERY = 97  # `UnreliableServices` declines the orders whose number is a multiple of this


def dollars(cents: int) -> str:
    """Formats an amount in cents, such as `$24.00`."""
    return f"${cents / 100:,.2f}"


class RequestFailed(Exception):
    """Makes a service answer with an error status and a message."""

    def __init__(self, status: HTTPStatus, message: str = "") -> None:
        super().__init__(message or f"{status.value} {status.phrase}")
        self.status = status


class Charge(NamedTuple):
    """One payment that the gateway took."""

    order: int
    cents: int


class Services:
    """The four services and their records. Each public method is the endpoint of that name.

    `report` is told the name of the service and a line of text for each thing that a service does.
    """

    def __init__(self, report: Callable[[str, str], None] = lambda source, text: None) -> None:
        self._report = report
        self.charges: list[Charge] = []
        self.reservations: dict[str, int] = {}  # orders, by idempotency key
        self.mails: dict[str, int] = {}  # orders, by idempotency key
        self.mail_failures_left = 0
        self.replying = threading.Event()  # while clear, the gateway charges and then hangs
        self.replying.set()

    def charge(self, idempotency_key: str, order: int, cents: int) -> str:
        """Charges a card. It ignores the idempotency key: asked twice, it charges twice."""
        self._report("gateway", f"order {order}: charged {dollars(cents)}")
        self.charges.append(Charge(order, cents))
        self.replying.wait()
        return f"ch_{order}"

    def find_charge(self, idempotency_key: str, order: int) -> str | None:
        """Returns the id of the order's charge, or None if it was never charged."""
        if order not in dict(self.charges):
            return None
        self._report("gateway", f"order {order}: asked about the charge, and has it already")
        return f"ch_{order}"

    def reserve(self, idempotency_key: str, order: int, item: str) -> None:
        """Reserves an item in the warehouse, once for each idempotency key."""
        self.reservations[idempotency_key] = order
        self._report("stock", f"order {order}: reserved a {item}")

    def mail(self, idempotency_key: str, order: int) -> None:
        """Sends a receipt, once for each idempotency key. It fails while `mail_failures_left` is above 0."""
        if self.mail_failures_left:
            self.mail_failures_left -= 1
            raise RequestFailed(HTTPStatus.SERVICE_UNAVAILABLE)
        self.mails[idempotency_key] = order
        self._report("mail", f"order {order}: sent the receipt")

    def supply(self, idempotency_key: str, item: str) -> None:
        """Takes an order for the supplier, and always fails."""
        raise RequestFailed(HTTPStatus.INTERNAL_SERVER_ERROR)


class UnreliableServices(Services):
    """The same services, failing at random, so that the dashboard has failures and retries to show."""

    def charge(self, idempotency_key: str, order: int, cents: int) -> str:
        """Declines some cards, and times out now and then."""
        if order % DECLINE_EVERY == 0:
            raise RequestFailed(
                HTTPStatus.PAYMENT_REQUIRED, f"the issuer declined order {order}: insufficient funds"
            )
        if random.random() < 0.12:
            raise RequestFailed(HTTPStatus.GATEWAY_TIMEOUT, "the payment gateway did not answer within 5 s")
        return super().charge(idempotency_key, order, cents)

    def reserve(self, idempotency_key: str, order: int, item: str) -> None:
        """Fails now and then."""
        if random.random() < 0.08:
            raise RequestFailed(HTTPStatus.BAD_GATEWAY, "the stock service hung up")
        super().reserve(idempotency_key, order, item)

    def mail(self, idempotency_key: str, order: int) -> None:
        """Fails now and then."""
        if random.random() < 0.05:
            raise RequestFailed(HTTPStatus.TOO_MANY_REQUESTS, "421 too many connections, try again later")
        super().mail(idempotency_key, order)


class _ServicesServer(ThreadingTCPServer):
    """An HTTP server that holds the `Services` for its handlers."""

    daemon_threads = True
    services: Services

    def handle_error(self, *_: object) -> None:
        """Prints nothing: a reply fails to send whenever the demo has killed the caller."""


class _ServicesHandler(BaseHTTPRequestHandler):
    """Turns a POST into a call of the `Services` method that its path names."""

    server: _ServicesServer

    def do_POST(self) -> None:
        """Calls the method with the JSON body as its arguments, and answers in JSON."""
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
        except RequestFailed as failure:
            status, answer = failure.status, str(failure)
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


@contextmanager
def serving(services: Services) -> Iterator[None]:
    """Serves on a free port, which workers that start in the block find in $SHOP_SERVICES_PORT."""
    with _ServicesServer(("127.0.0.1", 0), _ServicesHandler) as server:
        server.services = services
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        os.environ["SHOP_SERVICES_PORT"] = str(server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
