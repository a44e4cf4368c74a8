"""Enqueues the jobs whose calls take time, and signals, cancels and holds them."""

import contextlib
import itertools
import random
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from onward import Call, DatabaseUnavailable, InvalidState, Job
from torture import settings
from torture.client.scripts import Scripts, retry_through_outage
from torture.workload import app, mixed
from torture.world import ledger

SUBSCRIPTIONS_A_DEPLOY = 9


class MixedClient:
    """Enqueues a seeded mix of jobs, and notes in the ledger each one that Onward acknowledged."""

    def __init__(self, seed: int, scripts: Scripts) -> None:
        self._random, self._scripts = random.Random(f"work {seed}"), scripts
        self._numbers = itertools.count()
        self._plans = itertools.cycle([{"plan": "gold"}, {}, {}])  # only the newer tasks have that parameter
        self._holding = threading.Event()
        self._bursts = {kind: rate / settings.BURSTS.get(kind, 1) for kind, rate in settings.MIX.items()}
        self.bursts_a_second = sum(self._bursts.values())
        self.featured_jobs = 0

    def enqueue_burst(self) -> None:
        (kind,) = self._random.choices(list(self._bursts), list(self._bursts.values()))
        for _ in range(settings.BURSTS.get(kind, 1)):
            self._enqueue(kind)

    def enqueue_subscriptions(self) -> None:
        """Adds some jobs of the task that a deploy changes, so that they are under way during one."""
        for _ in range(SUBSCRIPTIONS_A_DEPLOY):
            self._enqueue("subscription")

    def _enqueue(self, kind: str) -> None:
        """Enqueues one case under a key, retrying until it gets an answer. Now and then it enqueues twice."""
        case = f"{kind}-{next(self._numbers)}"
        tenant = self._random.choice(settings.TENANTS)
        call, lock = self._call(case, kind, tenant)
        if kind in ("tenanted", "guarded") and self._random.random() < settings.HOLD_CHANCE:
            self._hold(case, kind, tenant)
        for _ in range(2 if self._random.random() < 0.1 else 1):
            job = retry_through_outage(lambda: call.enqueue(key=case, lock=lock))
            ledger.note(case, "acknowledged", job=job.id)
        self.featured_jobs += kind not in settings.PLAIN_TASKS
        actions = {"listener": _signal, "booking": _cancel, "mailbox": _send, "repeated": _run_again}
        if action := actions.get(kind):
            self._soon(partial(action, case, job))

    def _soon(self, action: Callable[[], None]) -> None:
        self._scripts.call_later(self._random.uniform(0, 1.5), action)

    def _hold(self, case: str, kind: str, tenant: str) -> None:
        """Pauses the tenant, sets the limit to 0 or opens the breaker, and takes that back a little later."""
        hold, lift = self._random.choice(
            [
                (partial(app.tenants.pause, tenant), partial(app.tenants.resume, tenant)),
                (partial(app.limits.set, kind, 0), partial(app.limits.reset, kind))
                if kind == "tenanted"
                else (partial(app.breakers.open, "gateway"), partial(app.breakers.close, "gateway")),
            ]
        )
        if self._holding.is_set():  # one at a time, or one's end would lift another
            return
        self._holding.set()
        retry_through_outage(partial(app.tenants.set, tenant, self._random.randint(1, 3)))
        retry_through_outage(hold)
        ledger.note(case, "held")

        def end() -> None:
            ledger.note(case, "lifted")
            retry_through_outage(lift)
            self._holding.clear()

        self._soon(end)

    def _call(self, case: str, kind: str, tenant: str) -> tuple[Call[Any], str | None]:
        choose, slow = self._random.choice, self._random.random() < 0.04
        if kind == "saga":
            return mixed.saga(case, choose([None, None, "do 2b", "do 3"]), slow), None
        task = app.tasks[kind]
        if kind == "payment":
            return task.bind(
                case, choose(["keyed", "checked", "once", "once checked"]) if slow else None
            ), None
        if kind in ("limited", "rated"):
            return task.bind(case, kind, slow and kind == "limited"), None
        if kind == "tenanted":
            return task.bind(case, tenant, slow), None
        if kind == "subscription":
            return task.bind(case, self._random.uniform(0.1, 6), **next(self._plans)), None
        if kind == "guarded":
            return task.bind(case, tenant), None
        if kind in ("mutex", "locked"):
            resource = f"{kind} {choose('ab')}"
            return task.bind(case, resource, slow), resource if kind == "locked" else None
        return task.bind(case), None

    def read_streams(self) -> None:
        """Notes the items that stand in the streams of the jobs that have succeeded."""
        for info in app.jobs(state="succeeded", task="mailbox", limit=None):
            items = [item.value for item in Job(app, info.id).stream() if not item.superseded]
            ledger.note(info.args[0], "streamed", value=items)


def _signal(case: str, job: Job[Any]) -> None:
    with contextlib.suppress(InvalidState):
        for value in (f"first for {case}", "second"):
            retry_through_outage(partial(job.signal, "go", value))


def _send(case: str, job: Job[Any]) -> None:
    with contextlib.suppress(InvalidState):  # it has closed the topic
        for number in range(settings.MESSAGES_SENT):
            retry_through_outage(partial(job.send, "work", number, key=str(number)))
            ledger.note(case, "sent", value=number)


def _run_again(case: str, job: Job[Any]) -> None:
    with contextlib.suppress(InvalidState, DatabaseUnavailable):
        ledger.note(case, "copied", value=job.run_again().id)


def _cancel(case: str, job: Job[Any]) -> None:
    try:
        answer = retry_through_outage(job.cancel, lambda: ledger.note(case, "cancel", value="unknown"))
    except InvalidState:
        answer = "refused"
    ledger.note(case, "cancel", value=answer)
