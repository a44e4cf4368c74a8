"""Leaves every kind of deferred work and cascade in the database, as if all who were doing them had died.

The store runs as it always does, but with batches of two jobs, and nobody goes on to the next batch.
"""

from contextlib import closing, suppress
from functools import partial

from onward import App, ErrorInfo, chain, group
from onward.model.claims import AttemptResult
from onward.model.passed_secrets import NextRun
from onward.model.records import Record
from onward.model.states import Cause
from onward.store.concurrency import gates
from onward.store.engine.batches import runner
from onward.store.jobs import deferred, receipts
from onward.store.jobs.deferred import DeferredKind
from onward.store.workflows import cancellation, cascades, follow_ups
from tests.support.driving import StoreDriver

LONG_AGO = 1_600_000_000.0  # so that the work is due whenever a test runs
MEMBERS = range(5)
_UNDOS = """SELECT 1 FROM onward_jobs WHERE args LIKE '%"undo _"%'"""


class Died(Exception):
    """Stands for the death of a client after its action's first commit."""


def die(database, owners):
    raise Died


class Driver(StoreDriver):
    """Acts as a worker for the shop, and does deferred work only while `finishes` is true."""

    def __init__(self, app):
        self.app, self.now, self.finishes = app, LONG_AGO, True
        self.database.clock = lambda: self.now

    def cycle(self, **options):
        return super().cycle(**options | {"timers": False})

    def run_deferred(self):
        if self.finishes:
            super().run_deferred()

    def take(self, queue, count=1):
        return self.claim(count, queues=[queue])

    def fail_together(self, claims):
        error = ErrorInfo("RuntimeError", "broken")
        self.cycle(attempt_results=[AttemptResult(*claim[:2], Cause.RAISED, error=error) for claim in claims])


def act_as_operator(shop, job):
    """Does what leaves rows for a worker to find. `job` gives a job by its label."""
    job("resolved").resolve("wire", True, "wired")
    job("chat").send("words", "goodbye", key="second")
    job("chat").send("words", "unread")
    job("values").run_again()
    shop.labelled(shop.carry, "cancelled").enqueue().cancel()
    with closing(App()) as without_code:
        without_code.enqueue_json("shop.do", ["untyped"])
    shop.app.breakers.open("hooks", key="better")
    shop.app.schedules.backfill("daily", shop.DAYS[2], shop.DAYS[2])[0].cancel()

    def leave_receipt(tx):  # as a runner does that dies between its step's commit and its record
        row = job("receipt").id, "book", receipts.owner(tx), '"booked"'
        tx.insert("onward_receipts", "job_id, step, owner, result", [row])

    shop.app.database.write(leave_receipt)


def leave_cascades(shop, job, monkeypatch):
    """Begins each kind of cascade, on jobs in a queue of its own."""
    driver = Driver(shop.app)

    def echo(queue, value=None, label=None):
        return shop.echo.using(queue=queue, labels=[label] if label else []).bind(value)

    def ending_in(label, members):
        return echo("default", group(*members).output, label).enqueue()

    # First what must be over before the batches become small.
    root = echo("edges", 1)
    ending_in("edges", [echo("default", root.output) for _ in MEMBERS])
    retried = ending_in("retried", [echo("default", number) for number in MEMBERS])
    retried.cancel()
    deleted = ending_in("deleted", [echo("default") for _ in MEMBERS])
    deleted.cancel()
    stopped = ending_in("stopped", [shop.do.using(queue="stop").bind("never") for _ in MEMBERS])
    writes = [echo("undo", number).undo(shop.do.bind(f"undo {number}")) for number in MEMBERS]
    chain(*writes, echo("undo", label="rolled back")).enqueue()
    for _ in MEMBERS:
        driver.succeed(*driver.take("undo"))
    source = echo("given", "given")
    failing = echo("given", label="given").on_failure(shop.do.using(queue="paused").bind(source.output))
    chain(source, failing).enqueue()
    chain(echo("default"), echo("default", "in turn", "workflow lock")).enqueue(lock="l")
    driver.succeed(*driver.take("given"), result='"given"')
    driver.fail(*driver.take("given"))
    source = echo("large")
    handler = shop.labelled(shop.do, "too large").bind(source.output)
    chain(source, echo("large").on_failure(handler)).enqueue()
    driver.succeed(*driver.take("large"))
    with monkeypatch.context() as patch:
        patch.setattr(follow_ups, "MAX_BYTES", 1)
        driver.fail(*driver.take("large"))
    handled = [echo("handlers").on_failure(shop.do.bind(f"handler {number}")) for number in range(2)]
    group(*handled, allow_failures=True).enqueue()
    shop.labelled(shop.long_run, "restarted", queue="long").enqueue(1)
    removed = shop.long_run.using(queue="long").enqueue(1)
    restarting, removing = driver.take("long", 2)
    for claim in (restarting, removing):
        driver.record(claim, *(Record("step", str(number), value='"run 1"') for number in range(45)))
    driver.succeed(removing)

    driver.finishes = False
    monkeypatch.setattr(runner, "finish", die)
    monkeypatch.setattr(cascades, "BATCH_SIZE", 2)
    driver.succeed(*driver.take("edges"), result="1")
    driver.fail(*driver.take("undo"))
    for _ in range(20):
        if len(driver.sql(_UNDOS)) < 2:
            driver.database.write(partial(runner._run_for, {job("rolled back").id}))
    with monkeypatch.context() as patch:
        patch.setattr(cascades, "BATCH_BYTES", 1)
        driver.fail_together(driver.take("handlers", 2))
    next_run = NextRun(shop.long_run.bind(2).stored_args, []).dump()
    driver.end(restarting, Cause.RESTARTED, error=None, result=next_run)
    for action in (removed.delete, deleted.delete, retried.retry, stopped.cancel, job("nest").cancel):
        with suppress(Died):
            action()
    assert driver.take("stop") == []  # It parks one that the cancellation has yet to reach.


def leave_what_contention_leaves(shop, job):
    """Stores the work that a transaction puts off only when another holds a lock at that moment."""
    held, limited, gather = (job(label).id for label in ("held child", "limited", "gather"))
    parent = job("nest").id

    def store(tx):
        subjects = {
            DeferredKind.FIND_DEADLOCKS: [("job", gather)],
            DeferredKind.CHECK_JOINED: tx.column("SELECT target FROM onward_joins WHERE joiner = ?", gather),
            DeferredKind.WAKE_PARKED: [(limited, "limit:desk")],
            DeferredKind.WAKE_AT_GATES: ["limit:desk"],
            DeferredKind.WAKE_NEXT_RUNS: tx.column("SELECT id FROM onward_schedules WHERE name = 'daily'"),
            DeferredKind.WAKE_AT_KEYS: gates.key_range("rate:exports"),
        }
        for kind, some in subjects.items():
            deferred.add(tx, kind, some)
        cancellation._leave_held(tx, [cancellation.HeldChild(held, parent, "its parent was cancelled")])
        # These columns have such values only for moments, too.
        tx.execute("UPDATE onward_workers SET problem = 'the database did not answer'")
        tx.execute("UPDATE onward_schedules SET catching_up = 1 WHERE name = 'daily'")
        tx.execute("UPDATE onward_undelivered SET isolated = 1 WHERE listener = 'shop:see'")
        tx.execute(
            "UPDATE onward_undelivered SET retry_at = 0, worker = (SELECT id FROM onward_workers) "
            "WHERE listener = 'shop:tell'"
        )
        recovering = "state = 'recovering', allowed = 2, key = NULL"
        tx.execute(f"UPDATE onward_breakers SET {recovering} WHERE key LIKE '%better%'")

    shop.app.database.write(store)
