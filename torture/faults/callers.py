"""A caller that uses Onward inside its own transaction, leaves that open, and then commits or rolls back.

The transaction also writes a row of its own. That tells the checker whether it committed, even if the reply
to the commit was lost.
"""

import itertools
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from random import Random
from typing import Any

import psycopg

from onward import DatabaseUnavailable, InvalidState, Job, JobNotFound
from torture.client.scripts import retry_through_outage
from torture.cluster import connect
from torture.faults.log import LONG_SHARE, FaultLog, duration
from torture.workload.operated import reader, replaceable
from torture.world import ledger

USES = ("replace", "send", "key", "unique")
OUTAGES = (DatabaseUnavailable, psycopg.OperationalError, sqlite3.OperationalError)


class Caller:
    """While the transaction is open, a rival uses the same key or topic, or the replaced job falls due."""

    def __init__(self, url: str, log: FaultLog) -> None:
        self._url, self._log = url, log
        self._is_sqlite = url.startswith("sqlite")
        self._numbers = itertools.count()
        # In turn and not at random, so that even a short run has each use with each ending.
        self._endings = itertools.cycle(("COMMIT", "ROLLBACK") * 2 + ("ROLLBACK", "COMMIT") * 2)

    def leave_open(self, rng: Random) -> None:
        number = next(self._numbers)
        case, use = f"caller-{number}", USES[number % len(USES)]
        if use == "replace":
            self._replace(case, rng)
        elif use == "send":
            self._send(case, rng)
        else:
            self._enqueue(case, use, rng)

    def _replace(self, case: str, rng: Random) -> None:
        task = replaceable.using(replace=case)
        with suppress(DatabaseUnavailable):
            earlier = task.using(delay=rng.uniform(0.05, 0.5)).enqueue(case, "earlier")
            ledger.note(case, "acknowledged", job=earlier.id)
            self._hold(case, "replace", lambda db: task.using(connection=db).enqueue(case, "caller"), rng)

    def _send(self, case: str, rng: Random) -> None:
        job = retry_through_outage(partial(reader.using(key=case).enqueue, case))
        ledger.note(case, "acknowledged", job=job.id)

        def send(connection: Any) -> Job[Any]:
            job.send("work", "caller", connection=connection)
            return job

        with suppress(InvalidState):  # kills have made it fail
            self._hold(case, "send", send, rng, rival=partial(_send, job, "rival"))
        _send(job, "end")

    def _enqueue(self, case: str, use: str, rng: Random) -> None:
        task, jobs = reader.using(**{use: case}), set[Job[Any]]()

        def enqueue(connection: Any) -> Job[Any]:
            jobs.add(job := task.using(connection=connection).enqueue(case))
            return job

        def rival() -> None:
            jobs.add(job := retry_through_outage(partial(task.enqueue, case)))
            ledger.note(case, "acknowledged", job=job.id)

        self._hold(case, use, enqueue, rng, rival)
        for job in jobs:
            with suppress(JobNotFound):  # it was rolled back
                _send(job, "end")

    def _hold(
        self,
        case: str,
        use: str,
        action: Callable[[Any], Job[Any]],
        rng: Random,
        rival: Callable[[], None] = lambda: None,
    ) -> None:
        """Does `action` in a transaction, and `rival` beside it. Returns when both have ended."""
        rivals = []
        with ThreadPoolExecutor(1) as thread, suppress(*OUTAGES), closing(connect(self._url)) as connection:
            connection.execute("BEGIN IMMEDIATE" if self._is_sqlite else "BEGIN")
            job = action(connection)
            connection.execute(f"INSERT INTO postings VALUES ('{case}', '{use}', '{job.id}')")
            ledger.note(case, "opened", use, job=job.id)
            with self._log.recording("open transaction"):
                rivals.append(thread.submit(rival))
                # On SQLite it holds up every writer, so there it is seldom long.
                time.sleep(duration(rng, LONG_SHARE / 3 if self._is_sqlite else 0.4))
                ledger.note(case, "ending")
                connection.execute(next(self._endings))
        for started in rivals:
            started.result()


def _send(job: Job[Any], value: str) -> None:
    with suppress(InvalidState):
        retry_through_outage(partial(job.send, "work", value, key=value))
