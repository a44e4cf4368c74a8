"""An operator who cancels and retries jobs, and backfills a schedule, while the other faults go on."""

import itertools
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from random import Random
from typing import Any

from onward import Call, InvalidState, Job, State, chain, cron, every
from torture.client.scripts import Script, Scripts, retry_through_outage
from torture.faults.log import FaultLog
from torture.workload import app, light, mixed, operated
from torture.world import ledger

BACKFILLED = "backfilled"
SCHEDULES = {
    "every-slot": (every(1), {"overlap": "allow", "missed": "all"}),
    "in-turn": (every(2), {"overlap": "queue", "missed": "all"}),
    "skipping": (cron("* * * * * *"), {}),
    BACKFILLED: (cron("* * * * * *"), {"missed": "skip"}),
}
POLL_SECONDS = 0.2


class Operations:
    """Each fault is a script, so that waiting for a job to stop holds up no other."""

    def __init__(self, scripts: Scripts, log: FaultLog) -> None:
        self._scripts, self._log = scripts, log
        self._numbers = itertools.count()
        self._schedules_stopped = False

    def start_schedules(self) -> None:
        for name, (trigger, options) in SCHEDULES.items():
            app.schedules.put(name, mixed.tick.bind(name), trigger, **options)

    def stop_schedules(self) -> None:
        """Pauses them on the thread of the scripts, so that no backfill's script resumes one afterwards."""

        def stop() -> None:
            self._schedules_stopped = True
            for name in SCHEDULES:
                retry_through_outage(partial(app.schedules.pause, name))

        self._scripts.call_later(0, stop)

    def cancel(self, rng: Random) -> None:
        self._scripts.add(self._cancel_and_retry(f"errand-{next(self._numbers)}", rng))

    def retry(self, rng: Random) -> None:
        self._scripts.add(self._retry_failed_chain(f"errand-{next(self._numbers)}"))

    def backfill(self, rng: Random) -> None:
        self._scripts.add(self._pause_and_backfill(rng))

    def _cancel_and_retry(self, case: str, rng: Random) -> Script:
        job = _enqueue(case, operated.errand.bind(case, False))
        if rng.random() < 0.8:  # mostly while it runs, however long the queue is
            while not any(entry.kind == "start" for entry in ledger.of(case)):
                yield POLL_SECONDS / 4
        yield rng.uniform(0, 0.2)
        with self._log.recording("cancel"):
            try:
                state = retry_through_outage(job.cancel)
            except InvalidState:  # it has finished, perhaps through a cancel whose reply was lost
                state = _state_of(job)
        while not state.finished:
            yield POLL_SECONDS
            state = _state_of(job)
        if state is State.CANCELLED:
            ledger.note(case, "stopped")
            yield rng.uniform(0.2, 1)
            self._retry(case, job)

    def _retry_failed_chain(self, case: str) -> Script:
        job = _enqueue(case, chain(operated.errand.bind(case, True), light.link.bind(case, "after")))
        while not _state_of(job).finished:
            yield POLL_SECONDS
        self._retry(case, job)

    def _retry(self, case: str, job: Job[Any]) -> None:
        ledger.note(case, "retrying")
        with self._log.recording("retry"), suppress(InvalidState):  # the reply to a first try was lost
            retry_through_outage(job.retry)

    def _pause_and_backfill(self, rng: Random) -> Script:
        """The range overlaps earlier backfills, and slots that have run, are running or were skipped."""
        retry_through_outage(partial(app.schedules.pause, BACKFILLED))
        yield rng.uniform(0, 3)
        if not self._schedules_stopped:
            retry_through_outage(partial(app.schedules.resume, BACKFILLED))
        last = int(time.time()) - rng.randint(0, 2)
        first = last - rng.randint(2, 8)
        start, end = (datetime.fromtimestamp(moment, UTC) for moment in (first, last))
        with self._log.recording("backfill"):
            retry_through_outage(partial(app.schedules.backfill, BACKFILLED, start, end))
        ledger.note(BACKFILLED, "backfilled", value=[first, last])


def _enqueue(case: str, call: Call[Any]) -> Job[Any]:
    job = retry_through_outage(partial(call.enqueue, key=case))
    ledger.note(case, "acknowledged", job=job.id)
    return job


def _state_of(job: Job[Any]) -> State:
    return retry_through_outage(job.status).state
