"""Wakes the jobs that are parked at a gate, one for each free slot. `limits` explains the terms.

It takes three round trips, however many gates there are, and one more if tenants take turns at any.
"""

from collections.abc import Callable, Collection
from itertools import islice
from typing import NamedTuple

from onward.model.turns import Front, Pick, Turn, TurnOrder, Turns
from onward.store.concurrency import gates, tenant_fronts
from onward.store.concurrency.gates import GateSize
from onward.store.concurrency.limits import RECHECK_AFTER, rate_lead
from onward.store.concurrency.tenant_fronts import WantedLine
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Transaction
from onward.store.jobs import deferred, state_sql
from onward.store.jobs.deferred import DeferredKind
from onward.store.jobs.unit_of_work import UnitOfWork

NEXT_DUE = "SELECT check_at FROM onward_gates WHERE check_at IS NOT NULL ORDER BY check_at LIMIT 1"

_MAX_DUE_GATES = 200
_RETRY_BUSY_AFTER = 0.25
# Where a free slot was not taken, this many more jobs are woken, in case their limit no longer applies.
_EXTRA_WAKES = 100
_MAX_WAKES = 2000  # at one gate. If more may start, it is checked again at once
_MAX_WAKES_IN_ALL = 10_000  # many gates share this
_MIN_WAKES = 20
_MAX_FRONT = 128  # how many tenants are read at a gate, and how many jobs of each

_HOLDS = "FROM onward_holds WHERE gate = g.name"
_GATES = f"""
SELECT name, size, check_at, (SELECT count(*) {_HOLDS} AND (until IS NULL OR until > ?)),
    (SELECT min(until) {_HOLDS} AND until > ?), (SELECT 1 {_HOLDS} AND until <= ? LIMIT 1), turns
FROM onward_gates g WHERE name IN (?names)
"""
# A job that outlasts its rate's window may be ending just now, in a transaction that will want the gate.
_DELETE_EXPIRED = """
DELETE FROM onward_holds WHERE (job_id, token, gate) IN (
    SELECT job_id, token, gate FROM onward_holds WHERE gate IN (?names) AND until <= ? FOR UPDATE SKIP LOCKED
)
"""
_PARKED = f"SELECT id FROM onward_jobs WHERE gate = ? {state_sql.IN_LINE_ORDER} LIMIT ?"
_STILL_PARKED = "SELECT id FROM onward_jobs WHERE id IN (?ids) AND gate || '' = ? FOR UPDATE SKIP LOCKED"


class _Gate(NamedTuple):
    """A gate at which jobs wait."""

    name: str
    check_at: float | None
    taken: int
    next_free: float | None  # when the next slot of a rate becomes free
    has_expired_holds: int | None
    turns: str | None  # set once a job with a tenant has waited here
    current: GateSize
    horizon: float  # what is due by this time counts as due
    max_wakes: int

    @property
    def free(self) -> int:
        """How many slots are free."""
        return max(0, self.current.size - self.taken)

    @property
    def wakes(self) -> int:
        """How many jobs to wake."""
        is_recheck = (
            self.check_at is not None and (self.current.probe_at or 0.0) < self.check_at <= self.horizon
        )
        was_not_taken = is_recheck and not self.has_expired_holds
        return min(self.free + _EXTRA_WAKES if self.free and was_not_taken else self.free, self.max_wakes)

    def next_check(self, now: float, is_cut_short: bool) -> float | None:
        """When to look again, given that jobs still wait."""
        if is_cut_short or self.free > self.max_wakes:
            return now
        probe_at = None if self.current.size else self.current.probe_at
        times = [self.next_free, probe_at, now + RECHECK_AFTER if self.free else None]
        return min(filter(None, times), default=None)


class _Choice(NamedTuple):
    """The jobs to wake at a gate where tenants take turns."""

    job_ids: list[str]
    turns: Turns
    is_cut_short: bool  # the front that was read did not have all the jobs that may start


def note_due(jobs: UnitOfWork) -> None:
    """Adds to `jobs.freed_gates` the gates whose time for another check has come."""
    sql = f"SELECT name FROM onward_gates WHERE check_at <= ? ORDER BY check_at LIMIT {_MAX_DUE_GATES}"
    jobs.freed_gates |= dict.fromkeys(jobs.tx.column(sql, jobs.tx.now + rate_lead(jobs.tx)), True)


def check_keys_later(tx: Transaction, whole: str) -> None:
    """Has the gates of all keys of a limit, rate or breaker checked, a batch at a time after the commit."""
    deferred.add(tx, DeferredKind.WAKE_AT_KEYS, gates.key_range(whole))


def note_keys(jobs: UnitOfWork, after: str, before: str) -> None:
    """Adds the first batch of the gates between two names to `jobs.freed_gates`, and defers the rest."""
    sql = f"SELECT name FROM onward_gates WHERE name > ? AND name < ? ORDER BY name LIMIT {_MAX_DUE_GATES}"
    names = jobs.tx.column(sql, after, before)
    jobs.freed_gates |= dict.fromkeys(names, True)
    if len(names) == _MAX_DUE_GATES:
        deferred.add(jobs.tx, DeferredKind.WAKE_AT_KEYS, [names[-1], before])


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
        _wake(jobs, _load(jobs.tx, locked))


def _load(tx: Transaction, names: Collection[str]) -> list[_Gate]:
    horizon = tx.now + rate_lead(tx)
    rows = tx.query_later(_GATES, horizon, horizon, horizon, list(names))
    sizes = gates.ask_sizes(tx, names)()
    found = rows()
    max_wakes = max(_MIN_WAKES, min(_MAX_WAKES, _MAX_WAKES_IN_ALL // max(1, len(found))))
    return [
        _Gate._make((name, *rest, sizes.get(name, GateSize(size)), horizon, max_wakes))
        for name, size, *rest in found
    ]


def _wake(jobs: UnitOfWork, found: list[_Gate]) -> None:
    tx, now = jobs.tx, jobs.tx.now
    if with_expired := [gate.name for gate in found if gate.has_expired_holds]:
        tx.execute_later(_DELETE_EXPIRED, with_expired, now)
    choices = _choose_in_turn(tx, found)
    answers = [_lock_next(tx, gate, choices.get(gate.name)) for gate in found]
    woken: list[str] = []
    emptied, checks = [], []
    for gate, answer in zip(found, answers, strict=True):
        (job_ids, others_wait), choice = answer(), choices.get(gate.name)
        woken += job_ids
        if others_wait:
            check_at = gate.next_check(now, bool(job_ids and choice and choice.is_cut_short))
            checks.append((gate.name, check_at, choice.turns.dump() if choice else gate.turns))
        else:
            emptied.append(gate.name)
    if woken:
        state_sql.queue(jobs, woken)
        jobs.woken += woken
    if emptied:
        tx.execute_later("DELETE FROM onward_gates WHERE name IN (?names)", emptied)
    tx.update("onward_gates", "name, check_at, turns", checks)


def _lock_next(tx: Transaction, gate: _Gate, choice: _Choice | None) -> Callable[[], tuple[list[str], bool]]:
    """Starts locking the jobs to wake. Call the result for them, and for whether others still wait."""
    if choice is None:
        count = gate.wakes
        first = tx.query_later(f"{_PARKED} FOR UPDATE SKIP LOCKED", gate.name, count)
    else:
        count = len(choice.job_ids)
        first = tx.query_later(_STILL_PARKED, choice.job_ids, gate.name)
    counted = tx.query_later(f"SELECT count(*) FROM ({_PARKED}) parked", gate.name, count + 1)

    def answer() -> tuple[list[str], bool]:
        job_ids = [job_id for (job_id,) in first()]
        in_order = job_ids if choice is None else list(filter(set(job_ids).__contains__, choice.job_ids))
        return in_order, counted()[0][0] > len(job_ids)

    return answer


def _choose_in_turn(tx: Transaction, found: list[_Gate]) -> dict[str, _Choice]:
    """Chooses the jobs to wake at the gates where that is not simply the oldest."""
    chosen = [gate for gate in found if gate.free and (gate.turns or gate.current.failed_jobs)]
    lines = [WantedLine(gate.name, "", Turns.load(gate.turns)) for gate in chosen]
    most = max((gate.wakes + len(gate.current.failed_jobs) for gate in chosen), default=0)
    reach = min(most + 1, _MAX_FRONT)
    fronts = tenant_fronts.ask(tx, lines, reach, reach, at_gates=True)()
    return {
        gate.name: _choose(gate, line.turns, front)
        for gate, line, front in zip(chosen, lines, fronts, strict=True)
    }


def _choose(gate: _Gate, turns: Turns, front: Front) -> _Choice:
    # The jobs that have failed lately come last, and of those first the one that failed longest ago.
    failed = {job_id: place for place, job_id in enumerate(gate.current.failed_jobs, 1)}
    order, count = TurnOrder(turns, {gate.name: front}), gate.wakes
    candidates: list[Pick[str]] = list(islice(order, count + len(failed)))
    picks = sorted(candidates, key=lambda pick: failed.get(pick.job_id, 0))[:count]
    for pick in picks:
        turns.move_to(pick.priority, Turn(pick.tenant, pick.used))
    # Paused tenants' jobs leave the line without a slot. A claim parks them at their tenants' gates.
    of_paused = [job_id for share in front.shares if not share.weight for _, job_id in share.jobs]
    job_ids = [*(pick.job_id for pick in picks), *of_paused]
    return _Choice(job_ids, turns, len(picks) < count and order.shortage is not None)
