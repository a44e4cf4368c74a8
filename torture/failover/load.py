"""The client: a thread for each kind of job, which notes in the ledger each enqueue that returned."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from onward import DatabaseUnavailable, Job, chain
from torture.failover import workload
from torture.failover.checks import STAGES

RETRY_PAUSE = 0.25


def _plain(case: str, number: int) -> Job[Any]:
    return workload.plain.enqueue(case)


def _payment(case: str, number: int) -> Job[Any]:
    return workload.payment.using(key=case).enqueue(case)


def _chain(case: str, number: int) -> Job[Any]:
    return chain(*(workload.stage.bind(case, stage) for stage in range(STAGES))).enqueue()


def _locked(case: str, number: int) -> Job[Any]:
    lock = f"lock {number % 3}"
    return workload.locked.using(lock=lock).enqueue(case, lock)


# How each kind is enqueued, and how often in a second.
KINDS = {"plain": (_plain, 60), "payment": (_payment, 10), "chain": (_chain, 5), "locked": (_locked, 10)}


def _send(kind: str, enqueue: Callable[[str, int], Job[Any]], rate: int, stop: threading.Event) -> None:
    """Enqueues until `stop`. A payment has a key, so it is tried until two enqueues of it have returned."""
    has_key = kind == "payment"
    for number in itertools.count():
        case, due_at, remaining = f"{kind} {number}", time.monotonic() + 1 / rate, 2 if has_key else 1
        while remaining and not stop.is_set():
            try:
                workload.ledger.note(case, "acknowledged", kind, job=enqueue(case, number).id)
                remaining -= 1
            except DatabaseUnavailable:
                workload.ledger.note(case, "refused", kind)
                stop.wait(RETRY_PAUSE)
                if not has_key:
                    break
        if stop.wait(max(0.0, due_at - time.monotonic())):
            return


@contextmanager
def running() -> Iterator[None]:
    """Enqueues during the block. Any error but `DatabaseUnavailable` is raised at its end."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(KINDS)) as threads:
        senders = [threads.submit(_send, kind, *how, stop) for kind, how in KINDS.items()]
        try:
            yield
        finally:
            stop.set()
    for sender in senders:
        sender.result()
