"""The demo's jobs, written as a user would write them."""

import json
import os
from http.client import HTTPConnection
from typing import Any

from onward import App, Context, Retry

app = App()


class ServiceError(Exception):
    pass


def call(path: str, key: str = "", **body: object) -> Any:
    connection = HTTPConnection("127.0.0.1", int(os.environ["SHOP_SERVICES_PORT"]), timeout=30)
    try:
        connection.request("POST", path, json.dumps(body), {"Idempotency-Key": key})
        response = connection.getresponse()
        if response.status != 200:
            raise ServiceError(f"{response.status} {response.reason}")
        return json.load(response)
    finally:
        connection.close()


@app.task(name="demo.process_order", retry=Retry.exponential(first=0.3, factor=2, retries=5, jitter=0))
def process_order(ctx: Context, order: int, item: str, cents: int) -> str:
    # The gateway takes no idempotency key, so only a lookup can tell whether a charge went through.
    charge: str = ctx.step(
        "charge",
        lambda: call("/charge", order=order, cents=cents),
        check=lambda: call("/find_charge", order=order),
    )
    ctx.step("stock", lambda: call("/reserve", ctx.idempotency_key("stock"), order=order, item=item))
    ctx.step("email", lambda: call("/mail", ctx.idempotency_key("email"), order=order))
    return charge


@app.task(name="demo.restock", retry=Retry.linear(0.2, retries=2))
def restock(item: str) -> None:
    call("/supply", item=item)
