"""The scenarios that `onward demo` runs, and the checks that decide whether it passed."""

import os
import random
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from onward import Job, JobFailed, JobInfo, State
from onward.demo import shop
from onward.demo.narrator import Narrator
from onward.demo.services import Services, dollars
from onward.demo.three_stores import jobs
from onward.demo.three_stores.stores import Product, read_all
from onward.model.errors import ConfigurationError
from onward.model.task_spec import GROUP_TASK

ORDERS = {1001: ("teapot", 2400), 1002: ("lamp", 5950), 1003: ("bicycle", 41900)}  # item and cents, by number
MAIL_FAILURES = 3
KETTLE = Product("Copper kettle", 3500)
LONG_TITLED_KETTLE = Product("Copper kettle, hand-hammered, with a whistle and a beech handle", 4900)


class Check(NamedTuple):
    """One figure that the demo reads back at the end, with the value that it must have."""

    source: str
    what: str
    found: object
    expected: object


def refuse_a_database_in_use() -> None:
    """Raises `ConfigurationError` if the database has jobs or workers of any other app.

    The demo's workers would prune that app's jobs by the demo's rules, and fire its schedules.
    """
    ours = {*shop.app.tasks, *jobs.app.tasks, GROUP_TASK}
    served = (task for worker in shop.app.workers() for task in worker.tasks)
    stored = (job.task for job in shop.app.jobs(limit=None))
    if other := next((task for tasks in (served, stored) for task in tasks if task not in ours), None):
        raise ConfigurationError(
            f"{shop.app.location} is in use by the task {other!r}. Give the demo an empty database."
        )


class Scenarios:
    """One run of the demo: five scenarios in order, on real workers."""

    def __init__(self, narrator: Narrator, services: Services) -> None:
        self._narrator, self._services = narrator, services
        # What an interrupted run left in the database must not mix with this one.
        self._queue = f"demo-{os.urandom(3).hex()}"
        self._product_number = random.randrange(10_000, 100_000)
        self._checks: list[Check] = []

    def run(self) -> list[Check]:
        """Runs every scenario, and returns the checks."""
        self._worker = self._narrator.start_worker(shop.__name__, self._queue)
        self._order_succeeds()
        self._mail_fails()
        self._worker_is_killed()
        stores_worker = self._narrator.start_worker(jobs.__name__, "default")
        self._retries_run_out()
        self._three_stores()
        stores_worker.stop()
        self._worker.stop()
        return [*self._check_service_records(), *self._checks]

    def _order(self, number: int) -> Job[str]:
        return shop.process_order.using(queue=self._queue).enqueue(number, *ORDERS[number])

    def _order_succeeds(self) -> None:
        self._narrator.display.start_scenario("An order is charged, stocked and emailed")
        self._narrator.say("demo", f"started a worker, pid {self._worker.pid}")
        self._narrator.follow(self._order(1001), "order 1001")

    def _mail_fails(self) -> None:
        self._narrator.display.start_scenario(
            "The mail service goes down", "The waits grow, and the steps that are done do not run again."
        )
        self._services.mail_failures_left = MAIL_FAILURES
        self._narrator.follow(self._order(1002), "order 1002")

    def _worker_is_killed(self) -> None:
        narrator, services = self._narrator, self._services
        narrator.display.start_scenario(
            "The worker is killed at the worst moment",
            "The card is charged, nothing has recorded that yet, and this gateway",
            "takes no idempotency key. Simply running the job again would charge twice.",
        )
        services.replying.clear()
        job = self._order(1003)
        narrator.wait(lambda: 1003 in dict(services.charges), "the charge")
        self._worker.kill()
        services.replying.set()
        narrator.say("demo", f"kill -9 {self._worker.pid}, and its runners", "error")
        recorded = len(job.info().steps)
        narrator.say("demo", f"the database has {recorded} of the job's 3 steps on record")
        self._checks.append(Check("Onward", "steps on record at the kill", recorded, 0))
        self._worker = narrator.start_worker(shop.__name__, self._queue)
        narrator.say("demo", f"started a new worker, pid {self._worker.pid}")
        narrator.follow(job, "order 1003")

    def _retries_run_out(self) -> None:
        self._narrator.display.start_scenario(
            "A hopeless job runs out of retries",
            "It stays, with its arguments and tracebacks, to be retried.",
        )
        info = self._narrator.follow(shop.restock.using(queue=self._queue).enqueue("teapot"), "restock")
        tracebacks = sum(bool(attempt.error and attempt.error.traceback) for attempt in info.attempts)
        kept = f"{info.state}, {tracebacks} tracebacks"
        self._checks.append(Check("Onward", "the hopeless job", kept, "failed, 3 tracebacks"))

    def _three_stores(self) -> None:
        self._narrator.display.start_scenario(
            "Three stores change together, or not at all",
            "A workflow writes to a SQL table, a folder of files and a search index.",
        )
        self._change(KETTLE, f"add a kettle at {dollars(KETTLE.cents)}")
        self._change(
            LONG_TITLED_KETTLE, f"raise it to {dollars(LONG_TITLED_KETTLE.cents)}, with a far longer title"
        )
        for store, stored_product in read_all(self._product_number).items():
            self._checks.append(Check(store, "the kettle", _label(stored_product), _label(KETTLE)))

    def _change(self, product: Product, description: str) -> None:
        self._narrator.say("demo", description)
        job = jobs.change(self._product_number, product)
        shown: set[str] = set()

        def ended() -> bool:
            done = _has_ended(job)
            flow = job.workflow()
            for member in flow.members if flow else ():
                if member.state.finished and member.id not in shown:
                    shown.add(member.id)
                    self._describe_write(jobs.app.job(member.id).info())
            return done

        self._narrator.wait(ended, "the three stores")
        try:
            job.result()
            self._narrator.say("onward", "all three have changed", "success")
        except JobFailed as failure:
            self._narrator.say(
                "onward", "rolled back" if failure.rolled_back else "the rollback failed", "success"
            )

    def _describe_write(self, info: JobInfo) -> None:
        if info.task not in (jobs.write.name, jobs.restore.name):
            return
        store, _, product = info.args
        if info.state is State.FAILED and info.error:
            self._narrator.say(store, f"refused: {info.error.message}", "error")
        elif info.state is State.SUCCEEDED and info.undoes:
            self._narrator.say(store, "undo: put the old kettle back", "warning")
        elif info.state is State.SUCCEEDED:
            self._narrator.say(store, f"wrote the kettle at {dollars(product.cents)}")

    def _check_service_records(self) -> list[Check]:
        def count_per_order(orders: Any) -> str:
            counts = Counter(orders)
            return ", ".join(str(counts[order]) for order in sorted({*ORDERS, *counts}))

        services, once = self._services, count_per_order(list(ORDERS))
        taken, owed = (sum(cents for _, cents in pairs) for pairs in (services.charges, ORDERS.values()))
        return [
            Check(
                "gateway", "charges per order", count_per_order(order for order, _ in services.charges), once
            ),
            Check("gateway", "money taken", dollars(taken), dollars(owed)),
            Check("stock", "reservations per order", count_per_order(services.reservations.values()), once),
            Check("mail", "receipts per order", count_per_order(services.mails.values()), once),
        ]


def _has_ended(job: Job[Any]) -> bool:
    """Returns whether the job has finished, and any rollback of its workflow too."""
    try:
        with suppress(JobFailed):
            job.result(timeout=0)
    except TimeoutError:
        return False
    return True


def _label(product: Product | None) -> str:
    return f"{product.title}, {dollars(product.cents)}" if product else "missing"
