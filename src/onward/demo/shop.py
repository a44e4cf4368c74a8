"""The demo shop's app and its jobs, written as a user would write them.

`onward demo` runs these jobs. `onward demo --dashboard` adds more to the same app, in dashboard/workload.py.
"""

import json
import os
from http import HTTPStatus
from http.client import HTTPConnection
from typing import Any

from onward import App, Context, Retry

app = App(name="shop")


class ServiceError(Exception):
    """A service answered with an error."""


class CardDeclined(ServiceError):
    """The gateway refused the card, so a retry cannot help."""


class GatewayTimeout(ServiceError):
    """The gateway or the bank did not answer in time."""


_ERROR_BY_STATUS: dict[int, type[ServiceError]] = {
    HTTPStatus.PAYMENT_REQUIRED: CardDeclined,
    HTTPStatus.GATEWAY_TIMEOUT: GatewayTimeout,
}


def call_service(path: str, idempotency_key: str = "", **body: object) -> Any:
    """Posts `body` to one of the stand-ins in services.py, and returns its answer."""
    connection = HTTPConnection("127.0.0.1", int(os.environ["SHOP_SERVICES_PORT"]), timeout=30)
    try:
        connection.request("POST", path, json.dumps(body), {"Idempotency-Key": idempotency_key})
        response = connection.getresponse()
        answer = json.load(response)
        if response.status != HTTPStatus.OK:
            raise _ERROR_BY_STATUS.get(response.status, ServiceError)(answer)
        return answer
    finally:
        connection.close()


def charge_and_reserve(ctx: Context, order: int, item: str, cents: int) -> str:
    """Runs the two steps with which every order starts, and returns the id of the charge."""
    # The gateway takes no idempotency key, so only a lookup can tell whether a charge went through.
    charge: str = ctx.step(
        "charge",
        lambda: call_service("/charge", order=order, cents=cents),
        check=lambda: call_service("/find_charge", order=order),
    )
    ctx.step("stock", lambda: call_service("/reserve", ctx.idempotency_key("stock"), order=order, item=item))
    return charge


@app.task(name="demo.process_order", retry=Retry.exponential(first=0.3, factor=2, retries=5, jitter=0))
def process_order(ctx: Context, order: int, item: str, cents: int) -> str:
    """Charges the card, reserves the item and emails a receipt, each exactly once."""
    charge = charge_and_reserve(ctx, order, item, cents)
    ctx.step("email", lambda: call_service("/mail", ctx.idempotency_key("email"), order=order))
    return charge


@app.task(name="demo.restock", retry=Retry.linear(0.2, retries=2))
def restock(item: str) -> None:
    """Orders more of an item from the supplier, which always fails."""
    call_service("/supply", item=item)
