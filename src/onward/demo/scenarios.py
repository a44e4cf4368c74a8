"""What the demo does, and the figures by which it judges itself."""

import os
import random
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from onward import Job, JobFailed, JobInfo, State
from onward.demo import shop
from onward.demo.narrator import Stage
from onward.demo.services import Services, dollars
from onward.demo.three_stores import jobs as catalogue
from onward.demo.three_stores.stores import Product, read_all
from onward.model.errors import ConfigurationError
from onward.model.task_spec import GROUP_TASK

ORDERS = {1001: ("teapot", 2400), 1002: ("lamp", 5950), 1003: ("bicycle", 41900)}
MAIL_FAILURES = 3
KETTLE = Product("Copper kettle", 3500)
WORDY_KETTLE = Product("Copper kettle, hand-hammered, with a whistle and a beech handle", 4900)


class Figure(NamedTuple):
    source: str
    what: str
    found: object
    expected: object


def refuse_a_database_in_use() -> None:
    """The demo's workers would prune another app's jobs by the demo's rules, and fire its schedules."""
    ours = {*shop.app.tasks, *catalogue.app.tasks, GROUP_TASK}
    served = (task for worker in shop.app.workers() for task in worker.tasks)
    stored = (job.task for job in shop.app.jobs(limit=None))
    if other := next((task for tasks in (served, stored) for task in tasks if task not in ours), None):
        raise ConfigurationError(
            f"{shop.app.location} is in use by the task {other!r}. Give the demo an empty database."
        )


class Play:
    def __init__(self, stage: Stage, services: Services) -> None:
        self._stage, self._services = stage, services
        # What an interrupted run left in the database must not mix with this one.
        self._queue = f"demo-{os.urandom(3).hex()}"
        self._product = random.randrange(10_000, 100_000)
        self._figures: list[Figure] = []

    def perform(self) -> list[Figure]:
        self._worker = self._stage.start_worker(shop.__name__, self._queue)
        self._an_order()
        self._mail_fails()
        self._worker_is_killed()
        keeper = self._stage.start_worker(catalogue.__name__, "default")
        self._hopeless_job()
        self._three_stores()
        keeper.stop()
        self._worker.stop()
        return [*self._books(), *self._figures]

    def _order(self, number: int) -> Job[str]:
        return shop.process_order.using(queue=self._queue).enqueue(number, *ORDERS[number])

    def _an_order(self) -> None:
        self._stage.screen.scene("An order is charged, stocked and emailed")
        self._stage.say("demo", f"started a worker, pid {self._worker.pid}")
        self._stage.follow(self._order(1001), "order 1001")

    def _mail_fails(self) -> None:
        self._stage.screen.scene(
            "The mail service goes down", "The waits grow, and the steps that are done do not run again."
        )
        self._services.mail_failures_left = MAIL_FAILURES
        self._stage.follow(self._order(1002), "order 1002")

    def _worker_is_killed(self) -> None:
        stage, services = self._stage, self._services
        stage.screen.scene(
            "The worker is killed at the worst moment",
            "The card is charged, nothing has recorded that yet, and this gateway",
            "takes no idempotency key. Simply running the job again would charge twice.",
        )
        services.replying.clear()
        job = self._order(1003)
        stage.wait(lambda: 1003 in dict(services.charges), "the charge")
        self._worker.kill()
        services.replying.set()
        stage.say("demo", f"kill -9 {self._worker.pid}, and its runners", "grave")
        recorded = len(job.info().steps)
        stage.say("demo", f"the database has {recorded} of the job's 3 steps on record")
        self._figures.append(Figure("Onward", "steps on record at the kill", recorded, 0))
        self._worker = stage.start_worker(shop.__name__, self._queue)
        stage.say("demo", f"started a new worker, pid {self._worker.pid}")
        stage.follow(job, "order 1003")

    def _hopeless_job(self) -> None:
        self._stage.screen.scene(
            "A hopeless job runs out of retries",
            "It stays, with its arguments and tracebacks, to be retried.",
        )
        info = self._stage.follow(shop.restock.using(queue=self._queue).enqueue("teapot"), "restock")
        tracebacks = sum(bool(attempt.error and attempt.error.traceback) for attempt in info.attempts)
        kept = f"{info.state}, {tracebacks} tracebacks"
        self._figures.append(Figure("Onward", "the hopeless job", kept, "failed, 3 tracebacks"))

    def _three_stores(self) -> None:
        self._stage.screen.scene(
            "Three stores change together, or not at all",
            "A workflow writes to a SQL table, a folder of files and a search index.",
        )
        self._change(KETTLE, f"add a kettle at {dollars(KETTLE.cents)}")
        self._change(WORDY_KETTLE, f"raise it to {dollars(WORDY_KETTLE.cents)}, with a far longer title")
        for store, held in read_all(self._product).items():
            self._figures.append(Figure(store, "the kettle", _label(held), _label(KETTLE)))

    def _change(self, product: Product, words: str) -> None:
        self._stage.say("demo", words)
        job = catalogue.change(self._product, product)
        told: set[str] = set()

        def settled() -> bool:
            done = _has_settled(job)
            flow = job.workflow()
            for member in flow.members if flow else ():
                if member.state.finished and member.id not in told:
                    told.add(member.id)
                    self._tell_of(catalogue.app.job(member.id).info())
            return done

        self._stage.wait(settled, "the three stores")
        try:
            job.result()
            self._stage.say("onward", "all three have changed", "good")
        except JobFailed as failure:
            self._stage.say("onward", "rolled back" if failure.rolled_back else "the rollback failed", "good")

    def _tell_of(self, info: JobInfo) -> None:
        if info.task not in (catalogue.write.name, catalogue.restore.name):
            return
        store, _, product = info.args
        if info.state is State.FAILED and info.error:
            self._stage.say(store, f"refused: {info.error.message}", "grave")
        elif info.state is State.SUCCEEDED and info.undoes:
            self._stage.say(store, "undo: put the old kettle back", "bad")
        elif info.state is State.SUCCEEDED:
            self._stage.say(store, f"wrote the kettle at {dollars(product.cents)}")

    def _books(self) -> list[Figure]:
        def each(orders: Any) -> str:
            counts = Counter(orders)
            return ", ".join(str(counts[order]) for order in sorted({*ORDERS, *counts}))

        services, once = self._services, each(list(ORDERS))
        taken, owed = (sum(cents for _, cents in pairs) for pairs in (services.charges, ORDERS.values()))
        return [
            Figure("gateway", "charges per order", each(order for order, _ in services.charges), once),
            Figure("gateway", "money taken", dollars(taken), dollars(owed)),
            Figure("stock", "reservations per order", each(services.reservations.values()), once),
            Figure("mail", "receipts per order", each(services.mails.values()), once),
        ]


def _has_settled(job: Job[Any]) -> bool:
    try:
        with suppress(JobFailed):
            job.result(timeout=0)
    except TimeoutError:
        return False
    return True


def _label(product: Product | None) -> str:
    return f"{product.title}, {dollars(product.cents)}" if product else "missing"
