"""Wakes the jobs that are parked at a limit or rate, one for each free slot. `limits` explains the terms.

It takes three round trips, however many gates there are.
"""

from collections.abc import Collection
from typing import NamedTuple

from onward.store.concurrency.limits import rate_lead
from onward.store.db.lock_order import LockKind
from onward.store.jobs import deferred, state_sql
from onward.store.jobs.deferred import DeferredKind
from onward.store.jobs.unit_of_work import UnitOfWork

NEXT_DUE = "SELECT check_at FROM onward_gates WHERE check_at IS NOT NULL ORDER BY check_at LIMIT 1"

_MAX_DUE_GATES = 200
# A woken job may never be claimed, if it is cancelled or its queue paused, so its gate is checked again.
_RECHECK_AFTER = 1.0
_RETRY_BUSY_AFTER = 0.25
# Where a free slot was not taken, this many more jobs are woken, in case their limit no longer applies.
_EXTRA_WAKES = 100

_HOLDS = "FROM onward_holds WHERE gate = g.name"
_GATES = f"""
SELECT name, size, check_at, (SELECT count(*) {_HOLDS} AND (until IS NULL OR until > ?)),
    (SELECT min(until) {_HOLDS} AND until > ?), (SELECT 1 {_HOLDS} AND until <= ? LIMIT 1)
FROM onward_gates g WHERE name IN (?names)
"""
# A job that outlasts its rate's window may be ending just now, in a transaction that will want the gate.
_DELETE_EXPIRED = """
DELETE FROM onward_holds WHERE (job_id, token, gate) IN (
    SELECT job_id, token, gate FROM onward_holds WHERE gate IN (?names) AND until <= ? FOR UPDATE SKIP LOCKED
)
"""
_PARKED = "SELECT id FROM onward_jobs WHERE gate = ? ORDER BY priority DESC, due_at, id LIMIT ?"


class _Gate(NamedTuple):
    """A limit or rate at which jobs wait."""

    name: str
    size: int
    check_at: float | None
    taken: int
    next_free: float | None  # when the next slot of a rate becomes free
    has_expired_holds: int | None

    @property
    def free(self) -> int:
        """How many slots are free."""
        return max(0, self.size - self.taken)

    def wakes(self, now: float) -> int:
        """How many jobs to wake."""
        was_not_taken = self.check_at is not None and self.check_at <= now and not self.has_expired_holds
        return self.free + _EXTRA_WAKES if self.free and was_not_taken else self.free


def note_due(jobs: UnitOfWork) -> None:
    """Adds to `jobs.freed_gates` the gates whose time for another check has come."""
    sql = f"SELECT name FROM onward_gates WHERE check_at <= ? ORDER BY check_at LIMIT {_MAX_DUE_GATES}"
    jobs.freed_gates |= dict.fromkeys(jobs.tx.column(sql, jobs.tx.now + rate_lead(jobs.tx)), True)


def wake_where_awaited(jobs: UnitOfWork) -> None:
    """Wakes jobs at the freed gates where some were seen waiting. A cycle does so before it claims."""
    if any(jobs.freed_gates.values()):
        wake_at_freed(jobs)


def wake_at_freed(jobs: UnitOfWork) -> None:
    """Wakes jobs at all the freed gates.

    Where none was seen waiting, another transaction may have been parking one, and only the lock shows that.
    """
    has_rivals = jobs.tx.dialect.capabilities.advisory_locks
    names = [name for name, has_waiters in jobs.freed_gates.items() if has_waiters or has_rivals]
    jobs.freed_gates.clear()
    locked = jobs.tx.lock_unless_busy(LockKind.GATE, names)
    if busy := set(names) - locked:
        deferred.add(jobs.tx, DeferredKind.WAKE_AT_GATES, busy, _RETRY_BUSY_AFTER)
    if locked:
        _wake(jobs, locked)


def _wake(jobs: UnitOfWork, names: Collection[str]) -> None:
    tx, now = jobs.tx, jobs.tx.now
    horizon = now + rate_lead(tx)
    gates = list(map(_Gate._make, tx.query(_GATES, horizon, horizon, horizon, list(names))))
    if with_expired := [gate.name for gate in gates if gate.has_expired_holds]:
        tx.execute_later(_DELETE_EXPIRED, with_expired, now)
    answers = [
        (
            tx.query_later(f"{_PARKED} FOR UPDATE SKIP LOCKED", gate.name, gate.wakes(horizon)),
            tx.query_later(f"SELECT count(*) FROM ({_PARKED}) parked", gate.name, gate.wakes(horizon) + 1),
        )
        for gate in gates
    ]
    woken: list[str] = []
    emptied, checks = [], []
    for gate, (first, counted) in zip(gates, answers, strict=True):
        job_ids, ((waiting,),) = [job_id for (job_id,) in first()], counted()
        woken += job_ids
        if waiting <= len(job_ids):
            emptied.append(gate.name)
        else:
            times = [gate.next_free, now + _RECHECK_AFTER if gate.free else None]
            checks.append((gate.name, min(filter(None, times), default=None)))
    if woken:
        state_sql.queue(jobs, woken)
    if emptied:
        tx.execute_later("DELETE FROM onward_gates WHERE name IN (?names)", emptied)
    tx.update("onward_gates", "name, check_at", checks)
