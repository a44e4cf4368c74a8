"""Measures how long work paused in a failover, and how much of that came after the database was back."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import psycopg

from torture.failover.cluster import SETTLE_TIMEOUT, Member
from torture.ledger import Entry

PROBE_INTERVAL = 0.05


class Failover(NamedTuple):
    """The moments of one failover, by the ledger's clock."""

    fault: str
    began_at: float
    writable_at: float  # when another member first committed a write
    ended_at: float  # when the cluster was whole again


def wait_for_new_primary(candidates: Sequence[Member]) -> float:
    """Returns the time at which one of them first commits a write. Onward has no part in this."""
    found = threading.Event()

    def probe(member: Member) -> float:
        while not found.wait(PROBE_INTERVAL):
            with suppress(psycopg.Error), psycopg.connect(member.admin_url, autocommit=True) as connection:
                while not found.wait(PROBE_INTERVAL):
                    if connection.execute("SELECT NOT pg_is_in_recovery()").fetchone() == (True,):
                        connection.execute("INSERT INTO shop.probes DEFAULT VALUES")
                        return time.time()
        return 0.0

    with ThreadPoolExecutor(len(candidates)) as threads:
        probes = [threads.submit(probe, member) for member in candidates]
        done, _ = wait(probes, SETTLE_TIMEOUT, FIRST_COMPLETED)
        found.set()
    if not done:
        raise TimeoutError(f"Patroni made no new primary in {SETTLE_TIMEOUT} s")
    return done.pop().result()


def _longest_gap(times: Iterable[float], failover: Failover) -> tuple[float, float]:
    """The start and end of the longest stretch of the failover without one of these times."""
    during = sorted(moment for moment in times if failover.began_at < moment < failover.ended_at)
    gaps = itertools.pairwise([failover.began_at, *during, failover.ended_at])
    return max(gaps, key=lambda gap: gap[1] - gap[0])


def describe(failover: Failover, entries: Sequence[Entry]) -> str:
    """A row of the table: Patroni's part of the pause, and how much later each kind of work went on."""
    senders: dict[str, list[float]] = defaultdict(list)
    workers: dict[int, list[float]] = defaultdict(list)
    for entry in entries:
        if entry.kind == "acknowledged":
            senders[entry.name].append(entry.time)
        elif entry.kind == "start":
            workers[entry.supervisor].append(entry.time)
    enqueues = [_longest_gap(times, failover) for times in senders.values()]
    starts = [_longest_gap(times, failover) for times in workers.values()]
    stopped_at = min(failover.writable_at, max(began for began, _ in enqueues))
    under_way = {entry.job for entry in entries if entry.kind == "start" and entry.time < stopped_at}
    ends = [entry.time for entry in entries if entry.kind == "end" and entry.job in under_way]
    resumed_at = (
        max(ended for _, ended in enqueues),
        min(ended for _, ended in starts),
        max(ended for _, ended in starts),
        max(ends),
    )
    seconds = [failover.writable_at - stopped_at, *(max(0.0, at - failover.writable_at) for at in resumed_at)]
    return f"| {failover.fault} | " + " | ".join(f"{part:.1f} s" for part in seconds) + " |"


HEADER = (
    "| Fault | Patroni's part | Then, until enqueues work | Until jobs start | Until all workers start jobs "
    "| Until the jobs that were running end |\n|---|--:|--:|--:|--:|--:|"
)
