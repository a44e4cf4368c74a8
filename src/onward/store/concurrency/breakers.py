"""Stores the states of breakers: moves them by the ends of attempts, and opens and closes them by hand.

A breaker that is not closed is a gate whose size its state gives, so `limits` parks its jobs and
`gate_wakeups` wakes them. One that is closed and has seen no failure has no row, and its jobs take no lock.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from typing import NamedTuple

from onward.model import tenants
from onward.model.breaker_rules import Circuit
from onward.model.breakers import BreakerReport, BreakerState, pass_of
from onward.model.claims import AttemptResult, Success
from onward.model.failure import dump_error
from onward.model.states import Cause, State
from onward.model.task_spec import BreakerSpec, TaskSpec
from onward.store.concurrency import gate_wakeups, gates
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Transaction
from onward.store.jobs import events, state
from onward.store.jobs.events import NewEvent
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork

OPENED, CLOSED = "breaker_opened", "breaker_closed"  # the events
KEYS_PER_BATCH = 200

_COLUMNS = f"{gates.CIRCUIT_COLUMNS}, changed_at"
_OVERWRITE = "ON CONFLICT (gate) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in _COLUMNS.split(", ")[1:]
)
_WITH_WAITERS = """
SELECT name FROM onward_gates g
WHERE name IN (?names) AND (SELECT 1 FROM onward_jobs WHERE gate = g.name LIMIT 1) = 1
"""


class _Ending(NamedTuple):
    """The end of an attempt whose task has a breaker."""

    at: float
    report: BreakerReport
    spec: BreakerSpec
    event: NewEvent  # about its job, and still without a kind
    failed: tuple[JobRow, AttemptResult] | None  # None for a success


class BreakerUpdate:
    """What one batch of attempts does to their breakers. Making it starts the read of their states."""

    def __init__(
        self,
        tx: Transaction,
        tasks: Mapping[str, TaskSpec],
        successes: Iterable[Success],
        results: Iterable[AttemptResult],
    ) -> None:
        self._tasks = tasks
        self._successes = [(claim, given, at) for claim, _, _, at in successes if (given := pass_of(claim))]
        self._failures = {(each.job_id, each.token): each for each in results if each.breaker}
        named = {given.gate for _, given, _ in self._successes}
        named.update(BreakerReport(*each.breaker or ()).gate for each in self._failures.values())
        self._stored = gates.ask_circuits(tx, named)
        self._spared: set[tuple[str, int]] = set()
        self._failed_probes: dict[str, str] = {}  # the gate of each job

    def apply(self, jobs: UnitOfWork, ended: list[AttemptResult]) -> list[AttemptResult]:
        """Moves the breakers, and returns `ended` with a further attempt for the jobs that spend no retry.

        Call it before the claims of `ended` end, and `hold_failed_probes` after.
        """
        stored = self._stored()
        if stored or self._failures:
            self._move(jobs, stored, self._endings(jobs, stored))
        return [
            each._replace(delay=0.0, is_spared=True) if (each.job_id, each.token) in self._spared else each
            for each in ended
        ]

    def _endings(self, jobs: UnitOfWork, stored: Mapping[str, Circuit]) -> list[_Ending]:
        """The ends that can change a breaker, in their order. That of a lost claim cannot."""
        endings = []
        for job in jobs.load(job_id for job_id, _ in self._failures):
            result, spec = self._failures.get((job.id, job.token)), self._breaker_of(job.task)
            if result is not None and spec is not None and job.state is State.RUNNING:
                error = dump_error(result.error)
                event = NewEvent("", job.id, job.task, job.queue, job.attempt, error, job.shown_queue)
                report = BreakerReport(*result.breaker or ())
                endings.append(_Ending(result.ended or 0.0, report, spec, event, (job, result)))
        for claim, given, at in self._successes:
            if (spec := self._breaker_of(claim.task)) is not None:
                event = NewEvent(
                    "", claim.id, claim.task, claim.queue, claim.attempt, None, claim.shown_queue
                )
                endings.append(
                    _Ending(at, BreakerReport(given.gate, given.is_probe, False), spec, event, None)
                )
        affected = stored.keys() | {each.report.gate for each in endings if each.report.counts}
        return sorted((each for each in endings if each.report.gate in affected), key=lambda each: each.at)

    def _breaker_of(self, task: str) -> BreakerSpec | None:
        return self._tasks[task].breaker if task in self._tasks else None

    def _move(self, jobs: UnitOfWork, stored: dict[str, Circuit], endings: list[_Ending]) -> None:
        if not endings:
            return
        tx, named = jobs.tx, {each.report.gate for each in endings}
        locked = tx.lock_unless_busy(LockKind.GATE, named)
        current = gates.ask_circuits(tx, locked)
        with_waiters = set(tx.column(_WITH_WAITERS, list(locked)))
        # A busy breaker is not changed, but it spares its jobs if it was seen open.
        circuits = {gate: stored[gate] for gate in stored.keys() - locked} | current()
        before = {gate: astuple(circuit) for gate, circuit in circuits.items()}
        happened = []
        for ending in endings:
            gate = ending.report.gate
            circuit = circuits.setdefault(gate, Circuit(gate, ending.spec.name))
            was_closed = circuit.state is BreakerState.CLOSED
            self._note(tx, circuit, ending, gate in with_waiters)
            if gate not in locked:
                self._failed_probes.pop(ending.event.job_id or "", None)
            elif was_closed != (circuit.state is BreakerState.CLOSED):
                happened.append(ending.event._replace(kind=OPENED if was_closed else CLOSED))
        changed = [gate for gate in locked if astuple(circuits[gate]) != before.get(gate)]
        _save(tx, [circuits[gate] for gate in changed])
        jobs.freed_gates |= dict.fromkeys(with_waiters.intersection(changed), True)
        events.store(tx, happened)

    def _note(self, tx: Transaction, circuit: Circuit, ending: _Ending, has_waiters: bool) -> None:
        gate, is_probe, counts = ending.report
        if ending.failed is None:
            circuit.note_success(is_probe)
        elif not counts:
            circuit.end_streak()
        else:
            job, result = ending.failed
            repeats = is_probe and circuit.was_last_probe(ending.spec, job.id)
            if repeats and not has_waiters and not _any_unfinished(tx, circuit.failed_jobs[:-1]):
                circuit.close()  # it is the only job left, and one job must not keep a breaker open
            is_spared = circuit.note_failure(ending.spec, job.id, result.summary, is_probe, tx.now)
            if is_spared and result.cause in (Cause.RAISED, Cause.TIMED_OUT):
                job.failures -= 1  # the end of its claim adds one
                self._spared.add((job.id, job.token))
                if is_probe:
                    self._failed_probes[job.id] = gate
        if circuit.state is BreakerState.RECOVERING and not has_waiters:
            circuit.close()

    def hold_failed_probes(self, jobs: UnitOfWork) -> None:
        """Parks the probes that have failed, as one that is queued could be the next probe too."""
        tenant_by_gate = {}
        for job_id, gate in self._failed_probes.items():
            if (job := jobs.runnable.get(job_id)) is not None and job.cancel_reason is None:
                state.park(jobs, job, gate)
                tenant_by_gate[gate] = job.options.get("tenant", tenants.NAMELESS)
        gates.keep_rows(jobs.tx, tenant_by_gate)
        jobs.freed_gates |= dict.fromkeys(tenant_by_gate, True)


def _any_unfinished(tx: Transaction, job_ids: list[str]) -> bool:
    return bool(tx.query("SELECT 1 FROM onward_jobs WHERE id IN (?ids) AND ended_at IS NULL", job_ids))


def _save(tx: Transaction, circuits: Sequence[Circuit]) -> None:
    healthy = {each.gate for each in circuits if each.state is BreakerState.CLOSED and not each.failures}
    if healthy:
        tx.execute_later("DELETE FROM onward_breakers WHERE gate IN (?names)", list(healthy))
    rows = [
        (gate, name, str(circuit_state), failures, json.dumps(failed_jobs), *rest, tx.now)
        for gate, name, circuit_state, failures, failed_jobs, *rest in map(astuple, circuits)
        if gate not in healthy
    ]
    tx.insert("onward_breakers", _COLUMNS, rows, _OVERWRITE)


def lock_circuits(tx: Transaction, names: list[str]) -> list[Circuit]:
    """Locks these gates of a breaker, and returns the states that are stored for them."""
    tx.lock(LockKind.GATE, names)
    sql = f"SELECT {gates.CIRCUIT_COLUMNS} FROM onward_breakers WHERE gate IN (?names)"
    return list(map(gates.load_circuit, tx.query(sql, names)))


def open_by_hand(
    jobs: UnitOfWork, name: str, names: list[str], shown_key: str | None, task: TaskSpec
) -> bool:
    """Holds the jobs at these gates until `close`. Returns False if they were held so already.

    `task` is one that has the breaker. Its listeners hear of the change.
    """
    tx, earlier = jobs.tx, lock_circuits(jobs.tx, names)
    if any(circuit.by_hand for circuit in earlier):
        return False
    _save(tx, [Circuit(gate, name, BreakerState.OPEN, opened_at=tx.now) for gate in names])
    tx.update("onward_breakers", "gate, key", [(names[0], shown_key)])
    jobs.freed_gates |= dict.fromkeys(names, True)  # so that no probe stays planned
    if all(circuit.state is BreakerState.CLOSED for circuit in earlier):
        _announce(tx, OPENED, task)
    return True


def close(jobs: UnitOfWork, names: list[str], task: TaskSpec | None) -> bool:
    """Lets the jobs at these gates through, and forgets their failures. False if all were closed."""
    tx, earlier = jobs.tx, lock_circuits(jobs.tx, names)
    tx.execute_later("DELETE FROM onward_breakers WHERE gate IN (?names)", names)
    jobs.freed_gates |= dict.fromkeys(names, True)
    for circuit in earlier:
        if circuit.by_hand and circuit.gate == gates.whole_of(circuit.gate):
            gate_wakeups.check_keys_later(tx, circuit.gate)
    changed = any(circuit.state is not BreakerState.CLOSED for circuit in earlier)
    if changed and task is not None:
        _announce(tx, CLOSED, task)
    return changed


def stored_gates(tx: Transaction, name: str, after: str) -> list[str]:
    """The next batch of a breaker's gates that have a stored state, in order."""
    sql = f"SELECT gate FROM onward_breakers WHERE name = ? AND gate > ? ORDER BY gate LIMIT {KEYS_PER_BATCH}"
    return tx.column(sql, name, after)


def _announce(tx: Transaction, kind: str, task: TaskSpec) -> None:
    events.store(tx, [NewEvent(kind, None, task.name, task.queue, 0, None)])


def prune(tx: Transaction, cutoff: float) -> None:
    """Forgets a batch of the states that no attempt has changed since `cutoff`, and at which no job waits."""
    sql = """
    DELETE FROM onward_breakers WHERE gate IN (
        SELECT gate FROM onward_breakers b WHERE changed_at < ? AND (state <> 'open' OR probe_at < ?)
        AND NOT EXISTS (SELECT 1 FROM onward_gates WHERE name = b.gate) LIMIT 10000 FOR UPDATE SKIP LOCKED
    )"""
    tx.execute_later(sql, cutoff, cutoff)
