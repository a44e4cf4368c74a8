"""A project in the middle of an incident, with something for every page to show.

Each job that holds `SECRET` has it from an argument that `redact` names, in its own call or another job's.
"""

from onward import chain, group
from tests.support.waiting import wait_until

SECRET = "canary-4242"
DEFAULT_SECRET = "canary-pin"  # the default of a redacted parameter
CANARY = "canary-"  # what both start with

TASKS = """
    from datetime import date
    from onward import Breaker

    PIN = "canary" + "-pin"
    log = logging.getLogger("shop")

    @app.on("failed", task="jobs.pay_by_card")
    def page_someone(event):
        raise OSError(f"the pager refused {event.error.message}")

    def tell(event):
        note("heard", repr((event, event.args, event.kwargs, event.labels, event.headers, event.result)))

    for name in ("enqueued", "starting", "succeeded", "failed", "cancelled", "breaker_opened"):
        for task in ("jobs.use", "jobs.refund"):
            app.on(name, task=task)(tell)

    @app.on("succeeded", queue="to can*-4242")
    def by_queue(event):
        note("heard by its real queue", event.queue)

    @app.task(redact=["card", "pin"], breaker=Breaker("gateway", failures=1, per="card", probe_after=3600))
    def refund(ctx: Context, card: str, fails: bool, pin: str = PIN):
        log.warning("refunding with %s", pin)
        ctx.step("sign", lambda: f"signed with {pin}")
        if fails:
            raise ConnectionError(f"the gateway refused {card} and {pin}")
        return pin

    @app.task(redact="pin", limit=Limit(2, per="pin"))
    def unlock(pin: str = PIN):
        return pin

    @app.task(breaker=Breaker("hooks", failures=1, per="host", probe_after=3600))
    def deliver(host: str):
        raise ConnectionError(f"{host} does not answer")

    @app.task(retry=None, queue="mail", aliases=["mail.send"])
    def send(to: str, copies: int = 1, on: date | None = None, *attachments: str):
        raise ConnectionError(f"HTTP {503 if copies == 1 else 402} from https://mail.example/{to}")

    @app.task
    def write(store: str):
        return store

    @app.task(retry=None)
    def withdraw(store: str):
        if store == "cache":
            raise TimeoutError("the cache is in maintenance")

    @app.task(retry=Retry.fixed(0, retries=1))
    def ship(ctx: Context, order: dict):
        def book():
            raise LookupError("no courier is free")
        try:
            ctx.step("book the express courier", book)
        except LookupError:
            ctx.step("book the post", lambda: {"parcel": list(range(60))})
        ctx.save("weight", 2.5)
        ctx.step("print the label", lambda: order["postcode"])

    @app.task
    def pay(ctx: Context, amount: Decimal):
        ctx.step("wire", lambda: 1 / 0, once=True)

    @app.task
    def approve(ctx: Context):
        return ctx.receive("discount"), ctx.receive("refund_amount")

    @app.task(redact="card")
    def chat(ctx: Context, card: str, turn: int = 0):
        if turn == 0:
            ctx.restart(card, 1)
        ctx.progress(1, 2, f"thinking about {card}")
        for word in ("Your", "card", card, {"tool": "refund", "amount": 12}):
            ctx.emit(word)
        ctx.message(f"chat {card}")

    @app.task(redact="card")
    def tokenize(card: str, memo: str = ""):
        return f"token of {card}"

    @app.task(retry=None)
    def use(ctx: Context, token, ending="return"):
        log.warning("using %s", token)
        ctx.step(f"check {token}", lambda: [token])
        ctx.save(f"seen {token}", token)
        if ending == "fail":
            raise ValueError(f"refused {token.split()[-1]}")
        if ending == "doubt":
            ctx.step(f"wire {token}", lambda: 1 / 0, once=True)
        return ctx.receive(f"answer {token}") if ending == "wait" else token

    @app.task(redact="card", retry=None)
    def pay_by_card(ctx: Context, card: str, ending: str):
        child = use.using(labels=[f"card:{card}"], lock=f"child {ending} {card}")
        ctx.spawn("use", child.bind(f"card {card}", ending))
        if ending == "fail":
            raise ValueError(f"declined {card}")

    @app.task(limit=Limit(1, per="account"), redact="card")
    def export(ctx: Context, account: str, card: str = ""):
        ctx.progress(1, 4)
        wait_at("exported")

    ledger = chain(write.bind("ledger"), send.bind("cfo"), write.bind("sent"))
    app.schedule("nightly ledger", ledger, cron("30 2 * * *", tz="Europe/Berlin"))
"""


def stage(project, preamble=""):
    """Runs the jobs, leaves a worker on those that block, and returns the module and the pages to look at."""
    jobs = project.write(preamble + TASKS)

    def undoable(store):
        return jobs.write.bind(store).undo(jobs.withdraw.bind(store))

    def passed_on(ending):
        token = jobs.tokenize.using(labels=[SECRET], headers={"card": SECRET}).bind(
            SECRET, f"pay with {SECRET}"
        )
        call = jobs.use.bind(token.output, ending)
        return call.undo(jobs.use.bind(token.output, "fail")) if ending == "fail" else call

    labelled = jobs.send.using(labels=["merchant:acme", "campaign:spring-2030"])
    jobs.app.enqueue_many([labelled.bind(f"customer{number}", 1 + number % 2) for number in range(7)])
    shown = [
        jobs.ship.using(headers={"locale": "de"}).enqueue({"id": 7, "city": "Oslo"}),
        jobs.pay.enqueue(1840),
        jobs.approve.enqueue(),
        talking := jobs.chat.enqueue(SECRET),
        jobs.write.using(delay=86400).enqueue("later"),
    ]
    flows = [
        chain(
            undoable("warehouse"), undoable("cache"), undoable("search"), jobs.send.bind("buyer")
        ).enqueue(),
        chain(jobs.write.bind("a"), group(*(jobs.send.bind(str(number)) for number in range(12)))).enqueue(),
        chain(undoable("warehouse"), jobs.send.bind("buyer")).enqueue(),
    ]
    for ending in ("return", "fail", "doubt", "wait"):
        passed_on(ending).enqueue(
            lock=f"a lock with a long name, for the workflow that is to {ending}: {SECRET}"
        )
        parent = jobs.pay_by_card.using(key=f"{ending} {SECRET}").enqueue(SECRET, ending)
    refund = jobs.refund.using(queue=f"to {SECRET}", tenant=f"of {SECRET}")
    chain(refund.bind(SECRET, False), jobs.write.using(queue=f"after {SECRET}").bind("done")).enqueue()
    jobs.use.bind(jobs.unlock.bind().output).enqueue()
    jobs.app.enqueue_many(jobs.deliver.bind("hooks.a-customer-with-a-long-name.example") for _ in range(3))
    project.drain("--json-logs")
    jobs.app.enqueue_many(refund.bind(SECRET, True) for _ in range(2))
    talking.send("other", {"about": SECRET})
    shown[1].resolve("wire", happened=False)
    shown[0].run_again()
    parent.delete()  # its child must go on hiding the card
    jobs.app.schedules.run_now("nightly ledger")
    project.drain()
    refund.enqueue(SECRET, False)
    jobs.app.limits.set("jobs.unlock", 0)
    jobs.app.limits.set("jobs.export", 1, key="a-customer-with-a-long-name")
    jobs.unlock.enqueue()
    jobs.app.tenants.pause("a-customer-with-a-long-name-that-has-not-paid")
    jobs.app.tenants.set("acme", 5)
    for tenant in ("acme", "acme", "globex", "a-customer-with-a-long-name-that-has-not-paid"):
        jobs.write.using(queue="reports", tenant=tenant).enqueue("report")
    jobs.write.using(queue="reports").enqueue("nobody")
    blocked = [jobs.export.enqueue(account, SECRET) for account in ("acme", SECRET) for _ in range(2)]
    project.worker("--queues", "default", "--processes", "3")
    project.wait_for("exported", 2)
    wait_until(
        lambda: (
            {job.info().state for job in blocked} == {"running", "waiting"}
            and blocked[-1].info().state == "waiting"
        )
    )
    return jobs, [
        *(f"/jobs/{job.id}" for job in shown),
        *(f"/workflows/{flow.id}" for flow in flows),
        f"/bulk?action=delete&ids={flows[2].id}",
        "/bulk?action=retry&state=failed",
        "/tenants?name=acme",
        "/limits?id=limit:jobs.export",
        "/search?q=courier",
        "/schedule?name=nightly+ledger",
        "/backfill?name=nightly+ledger&start=2024-03-29T00:00&end=2024-04-02T00:00",
        "/enqueue?task=jobs.send",
        "/jobs/none",
    ]
