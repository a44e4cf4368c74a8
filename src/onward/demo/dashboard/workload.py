"""A small shop whose outside world is a random number generator, so that every kind of trouble turns up."""

import logging
import random
import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from onward import Abort, App, Context, Limit, Rate, Retry, chain, cron, every, group

app = App(name="shop")
log = logging.getLogger("shop")
log.setLevel(logging.INFO)

MERCHANTS = ("acme", "globex", "initech")
STORES = ("warehouse", "search", "cache")


class CardDeclined(Exception):
    pass


class GatewayTimeout(Exception):
    pass


def _call(seconds: float, risk: float = 0, error: Exception | None = None) -> str:
    """A request to the outside world."""
    time.sleep(random.uniform(0.5, 1.5) * seconds)
    if error is not None and random.random() < risk:
        raise error
    return f"ref_{random.getrandbits(32):08x}"


@app.task(
    name="orders.process",
    queue="orders",
    retry=Retry.linear(2, retries=3, stop_on=CardDeclined),
    redact="card",
)
def process_order(ctx: Context, order_id: int, total: Decimal, card: str) -> dict[str, Any]:
    def charge() -> str:
        log.info("charging %s for order %d", total, order_id)
        if order_id % 97 == 0:
            raise CardDeclined(f"the issuer declined order {order_id}: insufficient funds")
        return _call(0.1, 0.12, GatewayTimeout("the payment gateway did not answer within 5 s"))

    receipt = ctx.step("charge", charge)
    ctx.save("receipt", receipt)
    ctx.step("reserve stock", lambda: _call(0.05, 0.08, ConnectionError("the stock service hung up")))
    ctx.spawn("send receipt", send_email.bind(f"customer{order_id}@example.com", "receipt"))
    return {"receipt": receipt, "total": total}


@app.task(
    name="email.send", queue="mail", retry=Retry.fixed(3, retries=2), rate=Rate(4, 1, name="mail provider")
)
def send_email(to: str, template: str) -> str:
    if "@" not in to:
        raise Abort(f"{to!r} is not an email address")
    return _call(0.04, 0.05, ConnectionError("421 too many connections, try again later"))


@app.task(
    name="webhooks.deliver",
    retry=Retry.exponential(1, 2, retries=2),
    limit=Limit(1, per="merchant"),
    timeout=3,
)
def deliver_webhook(merchant: str, event: str) -> str:
    risk = 0.45 if merchant == "initech" else 0.03
    return _call(0.4, risk, ConnectionError(f"https://{merchant}.example/hooks answered 503"))


@app.task(name="payouts.send", queue="orders")
def send_payout(ctx: Context, merchant: str, amount: Decimal, bank_answers: bool = True) -> str:
    ctx.step("check balance", lambda: _call(0.1))
    log.info("asking the bank to wire %s to %s", amount, merchant)
    silence = GatewayTimeout("the bank took the request, and then the connection dropped")
    return ctx.step("wire transfer", lambda: _call(0.3, not bank_answers, silence), once=True)


@app.task(name="refunds.approve", queue="orders")
def approve_refund(ctx: Context, order_id: int) -> Any:
    ctx.step("ask a manager", lambda: _call(0.1))
    return ctx.receive("approval")


@app.task(name="reports.export", queue="reports", limit=Limit(1, name="exports"))
def export_report(ctx: Context, name: str, pages: int = 60) -> str:
    for page in range(1, pages + 1):
        _call(0.6)
        ctx.progress(page, pages)
        if page % 5 == 0:
            log.info("wrote page %d of %d", page, pages)
    return f"{name}.csv"


@app.task(name="catalog.load")
def load_product(sku: int) -> dict[str, int]:
    _call(0.3)
    return {"sku": sku}


@app.task(name="catalog.publish", retry=Retry.fixed(1, retries=1))
def publish(store: str, product: dict[str, int], rejected: bool = False) -> str:
    return _call(0.8, rejected, ValueError(f"the {store} store rejected product {product['sku']}: no title"))


@app.task(name="catalog.withdraw", retry=None)
def withdraw(store: str, sku: int, risk: float = 0) -> str:
    return _call(0.5, risk, ConnectionError(f"the {store} store is in maintenance"))


@app.task(name="catalog.announce")
def announce(references: list[str]) -> int:
    return len(references)


@app.task(name="images.resize")
def resize_image(number: int) -> str:
    return _call(0.1)


@app.task(name="sessions.sweep")
def sweep_sessions() -> int:
    return random.randrange(200)


app.schedule("sweep sessions", sweep_sessions.bind(), every(20))
app.schedule("sales export", export_report.bind("sales"), cron("* * * * *"))
app.schedule("nightly ledger", export_report.bind("ledger", 20), cron("30 2 * * *", tz="Europe/Berlin"))


def _publish_product(sku: int, rejected: bool = False, undo_risk: float = 0) -> None:
    product = load_product.bind(sku)
    writes = [
        publish.bind(store, product.output, rejected and store == "search").undo(
            withdraw.bind(store, sku, undo_risk if store == "warehouse" else 0)
        )
        for store in STORES
    ]
    announce.bind(group(*writes).output).enqueue()


def _resize_album(size: int) -> None:
    resized = group(*(resize_image.bind(number) for number in range(size)))
    announce.bind(chain(load_product.bind(size), resized).output).enqueue()


def _order(order_id: int) -> None:
    labelled = process_order.using(labels=[f"merchant:{random.choice(MERCHANTS)}"])
    labelled.enqueue(order_id, Decimal(random.randrange(500, 20000)) / 100, "4242 4242 4242 4242")


def open_shop() -> None:
    """One of each thing that needs a person, so that there is something to put right at once."""
    _order(970)
    send_payout.enqueue("globex", Decimal("1840.00"), bank_answers=False)
    send_email.enqueue("no-address-given", "welcome")
    send_email.using(delay=6 * 3600).enqueue("customer970@example.com", "reminder")
    approve_refund.enqueue(512)
    export_report.enqueue("customers")
    _publish_product(7, rejected=True)
    _publish_product(8, rejected=True, undo_risk=1)
    _resize_album(40)


def trade(tick: int) -> None:
    """What customers do in one tick."""
    odds: list[tuple[float, Callable[[], object]]] = [
        (0.9, lambda: _order(1000 + tick)),
        (0.5, lambda: deliver_webhook.enqueue(random.choice(MERCHANTS), "order.paid")),
        (0.03, lambda: send_payout.enqueue(random.choice(MERCHANTS), Decimal(random.randrange(100, 900)))),
        (0.03, lambda: _publish_product(tick, rejected=random.random() < 0.1)),
        (0.004, lambda: _resize_album(random.randrange(50, 200))),
    ]
    bustle = 0.35 + 0.65 * abs(tick % 1200 - 600) / 600
    for chance, act in odds:
        if random.random() < chance * bustle:
            act()
