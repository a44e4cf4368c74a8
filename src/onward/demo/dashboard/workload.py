"""The jobs, schedules and traffic that `onward demo --dashboard` adds to the demo shop.

Between them they reach every state and kind of failure that the dashboard can show.
"""

import logging
import random
import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from onward import Abort, Context, Limit, Rate, Retry, chain, cron, every, group
from onward.demo.services import DECLINE_EVERY
from onward.demo.shop import CardDeclined, GatewayTimeout, app, call_service, charge_and_reserve

log = logging.getLogger("shop")
log.setLevel(logging.INFO)

MERCHANTS = ("acme", "globex", "initech")
STORES = ("warehouse", "search", "cache")


def _simulate_request(seconds: float, failure_rate: float = 0, error: Exception | None = None) -> str:
    """Stands in for a service that services.py lacks: waits about `seconds`, and sometimes raises."""
    time.sleep(random.uniform(0.5, 1.5) * seconds)
    if error is not None and random.random() < failure_rate:
        raise error
    return f"ref_{random.getrandbits(32):08x}"


@app.task(
    name="orders.process",
    queue="orders",
    retry=Retry.linear(2, retries=3, stop_on=CardDeclined),
    redact="card",
)
def process_card_order(ctx: Context, order_id: int, total: Decimal, card: str) -> dict[str, Any]:
    """Charges for an order and reserves its stock, then sends the receipt from a child job."""
    log.info("processing order %d, for %s", order_id, total)
    receipt = charge_and_reserve(ctx, order_id, "teapot", int(total * 100))
    ctx.save("receipt", receipt)
    ctx.spawn("send receipt", send_email.bind(f"customer{order_id}@example.com", "receipt", order_id))
    return {"receipt": receipt, "total": total}


@app.task(
    name="email.send", queue="mail", retry=Retry.fixed(3, retries=2), rate=Rate(4, 1, name="mail provider")
)
def send_email(ctx: Context, to: str, template: str, order_id: int = 0) -> None:
    """Sends an email under a rate limit. A bad address fails at once, with no retry."""
    if "@" not in to:
        raise Abort(f"{to!r} is not an email address")
    call_service("/mail", ctx.idempotency_key("email"), order=order_id)


@app.task(
    name="webhooks.deliver",
    retry=Retry.exponential(1, 2, retries=2),
    limit=Limit(1, per="merchant"),
    timeout=3,
)
def deliver_webhook(merchant: str, event: str) -> str:
    """Calls a merchant's webhook, one at a time for each merchant. One merchant's often fails."""
    failure_rate = 0.45 if merchant == "initech" else 0.03
    return _simulate_request(
        0.4, failure_rate, ConnectionError(f"https://{merchant}.example/hooks answered 503")
    )


@app.task(name="payouts.send", queue="orders")
def send_payout(ctx: Context, merchant: str, amount: Decimal, bank_answers: bool = True) -> str:
    """Wires money at most once, so the job ends in doubt if the bank does not answer."""
    ctx.step("check balance", lambda: _simulate_request(0.1))
    log.info("asking the bank to wire %s to %s", amount, merchant)
    timeout = GatewayTimeout("the bank took the request, and then the connection dropped")
    return ctx.step(
        "wire transfer", lambda: _simulate_request(0.3, 0 if bank_answers else 1, timeout), once=True
    )


@app.task(name="refunds.approve", queue="orders")
def approve_refund(ctx: Context, order_id: int) -> Any:
    """Waits for a person to send the signal "approval"."""
    ctx.step("ask a manager", lambda: _simulate_request(0.1))
    return ctx.receive("approval")


@app.task(name="reports.export", queue="reports", limit=Limit(1, name="exports"))
def export_report(ctx: Context, name: str, pages: int = 60) -> str:
    """Writes a report slowly, with progress and log lines."""
    for page in range(1, pages + 1):
        _simulate_request(0.6)
        ctx.progress(page, pages)
        if page % 5 == 0:
            log.info("wrote page %d of %d", page, pages)
    return f"{name}.csv"


@app.task(name="catalog.load")
def load_product(sku: int) -> dict[str, int]:
    """Loads a product, as the first job of a workflow."""
    _simulate_request(0.3)
    return {"sku": sku}


@app.task(name="catalog.publish", retry=Retry.fixed(1, retries=1))
def publish(store: str, product: dict[str, int], rejected: bool = False) -> str:
    """Writes a product to one store, or fails if `rejected`."""
    error = ValueError(f"the {store} store rejected product {product['sku']}: no title")
    return _simulate_request(0.8, 1 if rejected else 0, error)


@app.task(name="catalog.withdraw", retry=None)
def withdraw(store: str, sku: int, failure_rate: float = 0) -> str:
    """Undoes `publish`. If it fails, the rollback is stuck."""
    return _simulate_request(0.5, failure_rate, ConnectionError(f"the {store} store is in maintenance"))


@app.task(name="catalog.announce")
def announce(references: list[str]) -> int:
    """Counts the results of a group, as the last job of a workflow."""
    return len(references)


@app.task(name="images.resize")
def resize_image(number: int) -> str:
    """Resizes one image of an album, as a member of a large group."""
    return _simulate_request(0.1)


@app.task(name="sessions.sweep")
def sweep_sessions() -> int:
    """Removes old sessions on a schedule, and returns how many."""
    return random.randrange(200)


app.schedule("sweep sessions", sweep_sessions.bind(), every(20))
app.schedule("sales export", export_report.bind("sales"), cron("* * * * *"))
app.schedule("nightly ledger", export_report.bind("ledger", 20), cron("30 2 * * *", tz="Europe/Berlin"))


def _publish_product(sku: int, rejected: bool = False, undo_failure_rate: float = 0) -> None:
    product = load_product.bind(sku)
    writes = [
        publish.bind(store, product.output, rejected and store == "search").undo(
            withdraw.bind(store, sku, undo_failure_rate if store == "warehouse" else 0)
        )
        for store in STORES
    ]
    announce.bind(group(*writes).output).enqueue()


def _resize_album(size: int) -> None:
    resized = group(*(resize_image.bind(number) for number in range(size)))
    announce.bind(chain(load_product.bind(size), resized).output).enqueue()


def _place_order(order_id: int) -> None:
    labelled = process_card_order.using(labels=[f"merchant:{random.choice(MERCHANTS)}"])
    labelled.enqueue(order_id, Decimal(random.randrange(500, 20000)) / 100, "4242 4242 4242 4242")


def enqueue_examples() -> None:
    """Enqueues one of each kind of job that needs a person, so that there is something to fix at once."""
    _place_order(10 * DECLINE_EVERY)
    send_payout.enqueue("globex", Decimal("1840.00"), bank_answers=False)
    send_email.enqueue("no-address-given", "welcome")
    send_email.using(delay=6 * 3600).enqueue("customer970@example.com", "reminder")
    approve_refund.enqueue(512)
    export_report.enqueue("customers")
    _publish_product(7, rejected=True)
    _publish_product(8, rejected=True, undo_failure_rate=1)
    _resize_album(40)


def simulate_customers(tick: int) -> None:
    """Enqueues, at random, the jobs that customers cause in one tick."""
    actions: list[tuple[float, Callable[[], object]]] = [
        (0.9, lambda: _place_order(1000 + tick)),
        (0.5, lambda: deliver_webhook.enqueue(random.choice(MERCHANTS), "order.paid")),
        (0.03, lambda: send_payout.enqueue(random.choice(MERCHANTS), Decimal(random.randrange(100, 900)))),
        (0.03, lambda: _publish_product(tick, rejected=random.random() < 0.1)),
        (0.004, lambda: _resize_album(random.randrange(50, 200))),
    ]
    traffic = 0.35 + 0.65 * abs(tick % 1200 - 600) / 600  # falls and rises again every 1,200 ticks
    for chance, action in actions:
        if random.random() < chance * traffic:
            action()
