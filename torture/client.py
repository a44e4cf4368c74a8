"""The program that uses Onward: it enqueues, sends, signals, cancels, holds jobs, and resolves doubts."""

import contextlib
import heapq
import itertools
import random
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from onward import Call, DatabaseUnavailable, InvalidState, Job, JobInfo, cron, every
from tests.support.processes import live_processes
from torture import settings, workload
from torture.workload import app
from torture.world import ledger

MAX_QUEUED, MAX_WAITING = 3000, 200
SCHEDULES = {
    "every-slot": (every(1), {"overlap": "allow", "missed": "all"}),
    "in-turn": (every(2), {"overlap": "queue", "missed": "all"}),
    "skipping": (cron("* * * * * *"), {}),
}


def retry_through_outage(action: Callable[[], Any], on_outage: Callable[[], None] = lambda: None) -> Any:
    while True:
        try:
            return action()
        except DatabaseUnavailable:
            on_outage()
            time.sleep(0.05)


class DelayedAction(NamedTuple):
    """Something that the client does to a job, such as signalling it, some time after the enqueue."""

    due: float
    case: str
    run: Callable[[], None]


class WorkloadClient:
    """Enqueues a seeded mix of jobs, and notes in the ledger each one that Onward acknowledged."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(f"work {seed}")
        self._numbers, self._plain_numbers = itertools.count(), itertools.count()
        self._delayed_actions: list[DelayedAction] = []
        self._lock, self._holding = threading.Lock(), threading.Event()
        self._plain_batches = 0
        self.acknowledged = 0  # plain jobs

    def start_schedules(self) -> None:
        for name, (trigger, options) in SCHEDULES.items():
            app.schedules.put(name, workload.tick.bind(name), trigger, **options)

    def stop_schedules(self) -> None:
        for name in SCHEDULES:
            retry_through_outage(partial(app.schedules.pause, name))

    def enqueue_plain(self, count: int) -> None:
        cases = [f"plain-{next(self._plain_numbers)}" for _ in range(count)]
        # Every other batch has tenants, so that workers claim both with and without turns.
        names = (None, "x", "y") if self._plain_batches % 2 else (None,)
        tasks = itertools.cycle([workload.plain.using(tenant=name) for name in names])
        calls = [task.bind(case) for case, task in zip(cases, tasks, strict=False)]
        self._plain_batches += 1
        with contextlib.suppress(DatabaseUnavailable):  # not acknowledged, so they may or may not exist
            for case, job in zip(cases, app.enqueue_many(calls), strict=True):
                ledger.note(case, "acknowledged", job=job.id)
            self.acknowledged += len(cases)

    def enqueue_another(self) -> None:
        """Enqueues one case under a key, retrying until it gets an answer. Now and then it enqueues twice."""
        (kind,) = self._random.choices(list(settings.MIX), list(settings.MIX.values()))
        case = f"{kind}-{next(self._numbers)}"
        tenant = self._random.choice(settings.TENANTS)
        call, lock = self._call(case, kind, tenant)
        if kind in ("tenanted", "guarded") and self._random.random() < settings.HOLD_CHANCE:
            self._hold(case, kind, tenant)
        for _ in range(2 if self._random.random() < 0.1 else 1):
            job = retry_through_outage(lambda: call.enqueue(key=case, lock=lock))
            ledger.note(case, "acknowledged", job=job.id)
        actions = {"listener": _signal, "booking": _cancel, "mailbox": _send, "repeated": _run_again}
        if action := actions.get(kind):
            self._soon(case, partial(action, case, job))

    def _soon(self, case: str, action: Callable[[], None]) -> None:
        due = time.monotonic() + self._random.uniform(0, 1.5)
        with self._lock:
            heapq.heappush(self._delayed_actions, DelayedAction(due, case, action))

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

        self._soon(case, end)

    def _call(self, case: str, kind: str, tenant: str) -> tuple[Call[Any], str | None]:
        choose, slow = self._random.choice, self._random.random() < 0.04
        if kind == "saga":
            return workload.saga(case, choose([None, None, "do 2b", "do 3"]), slow), None
        task = app.tasks[kind]
        if kind == "payment":
            return task.bind(
                case, choose(["keyed", "checked", "once", "once checked"]) if slow else None
            ), None
        if kind in ("limited", "rated"):
            return task.bind(case, kind, slow and kind == "limited"), None
        if kind == "tenanted":
            return task.bind(case, tenant, slow), None
        if kind == "guarded":
            return task.bind(case, tenant), None
        if kind in ("mutex", "locked"):
            resource = f"{kind} {choose('ab')}"
            return task.bind(case, resource, slow), resource if kind == "locked" else None
        return task.bind(case), None

    def is_backlogged(self) -> bool:
        """Whether to pause the costly jobs, so that on a slow machine the backlog can drain in time."""
        counts = retry_through_outage(app.counts)
        return counts["queued"] > MAX_QUEUED or counts["waiting"] > MAX_WAITING

    @property
    def has_delayed_actions(self) -> bool:
        return bool(self._delayed_actions)

    def run_delayed_actions(self) -> None:
        while self._delayed_actions and self._delayed_actions[0].due <= time.monotonic():
            with self._lock:
                action = heapq.heappop(self._delayed_actions)
            action.run()

    def read_streams(self) -> None:
        """Notes the items that stand in the streams of the jobs that have succeeded."""
        for info in app.jobs(state="succeeded", task="mailbox", limit=None):
            items = [item.value for item in Job(app, info.id).stream() if not item.superseded]
            ledger.note(info.args[0], "streamed", value=items)

    def resolve_doubts(self) -> None:
        with contextlib.suppress(DatabaseUnavailable):
            for info in app.jobs(state="in_doubt"):
                _resolve(info)
            for info in app.jobs(state="failed", task="undo"):  # three kills in a row hit it
                with contextlib.suppress(InvalidState):
                    Job(app, info.id).retry()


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


def _resolve(info: JobInfo) -> None:
    """Resolves a job's steps in doubt.

    It says that a step did not happen only once no earlier attempt can still make it happen.
    """
    case, alive = info.args[0], live_processes()
    entries = ledger.of(case)
    left = {entry.run for entry in entries if entry.kind == "left"}
    in_flight = any(
        e.kind == "start" and e.run not in left and alive.get(e.pid) == e.supervisor for e in entries
    )
    for step in (step for step in info.steps if step.status == "in_doubt"):
        if (receipt := ledger.look_up(case, step.name)) or not in_flight:
            with contextlib.suppress(InvalidState):
                Job(app, info.id).resolve(step.name, receipt is not None, receipt)
                ledger.note(case, "resolved", step.name, receipt)
