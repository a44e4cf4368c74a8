"""Describes the breakers: each that a task declares, and each key of one that is not closed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from onward.model.breaker_rules import Circuit
from onward.model.breakers import BreakerInfo, BreakerState
from onward.model.durations import utc
from onward.model.task_spec import TaskSpec
from onward.model.values import readable
from onward.store.concurrency import gates
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs.state_sql import IN_LINE_ORDER
from onward.store.queries.limits import key_in
from onward.store.queries.summaries import load_summaries

MAX_WAITING = 10_000  # counting the jobs that one breaker or key holds stops here
UNKNOWN_KEY = "[unknown]"  # shown for a key that is None, or that no stored job tells

_LINE = "FROM onward_jobs j WHERE j.gate = b.gate"
_STATES = f"""
SELECT key, (SELECT count(*) FROM (SELECT 1 {_LINE} LIMIT {MAX_WAITING}) capped),
    (SELECT id {_LINE} {IN_LINE_ORDER} LIMIT 1), {gates.CIRCUIT_COLUMNS}
FROM ({{}}) b ORDER BY gate
"""
_IS_WHOLE = f"gate = '{gates.BREAKER}' || name"
# A key that was opened by hand has a row for each type that it may have. Only one of those has its text.
_IS_LISTED_KEY = f"state <> 'closed' AND NOT {_IS_WHOLE} AND (key IS NOT NULL OR failures > 0 OR wait > 0)"
_WHOLES = _STATES.format("SELECT * FROM onward_breakers WHERE gate IN (?names)")
_KEYS = _STATES.format(
    f"SELECT * FROM onward_breakers WHERE gate > ? AND {_IS_LISTED_KEY} ORDER BY gate LIMIT ? OFFSET ?"
)
_COUNTS = f"""
SELECT name, state, count(*), min(probe_at) FROM onward_breakers
WHERE state <> 'closed' AND ({_IS_WHOLE} OR {_IS_LISTED_KEY}) GROUP BY name, state
"""


class BreakerCount(NamedTuple):
    """How many of a breaker's keys are in one state. A breaker without `per` counts as one."""

    name: str
    state: str
    keys: int
    next_probe_at: float | None


def tasks_by_breaker(specs: Iterable[TaskSpec]) -> dict[str, list[TaskSpec]]:
    """Returns the tasks that name each breaker, in the order of their names."""
    found = defaultdict(list)
    for _, spec in sorted({spec.name: spec for spec in specs}.items()):
        if spec.breaker is not None:
            found[spec.breaker.name].append(spec)
    return dict(found)


def count_not_closed(tx: Transaction) -> list[BreakerCount]:
    """Counts the breakers and keys that are open or recovering."""
    return list(map(BreakerCount._make, tx.query(_COUNTS)))


def count_each(tx: Transaction, specs: Iterable[TaskSpec]) -> list[BreakerCount]:
    """Like `count_not_closed`, with zeros for the other states and breakers, so that a gauge has no gap."""
    zeros = {
        (name, str(state)): BreakerCount(name, str(state), 0, None)
        for name in tasks_by_breaker(specs)
        for state in (BreakerState.OPEN, BreakerState.RECOVERING)
    }
    return list((zeros | {(count.name, count.state): count for count in count_not_closed(tx)}).values())


def list_wholes(tx: Transaction, tasks: Mapping[str, list[TaskSpec]]) -> list[BreakerInfo]:
    """Describes each breaker as a whole, also one that is not closed and that no task declares any more."""
    names = sorted({*tasks, *(count.name for count in count_not_closed(tx))})
    stored = _describe(tx, tasks, tx.query(_WHOLES, [gates.BREAKER + name for name in names]))
    return [stored.get(gates.BREAKER + name) or _info(Circuit("", name), tasks, None, 0) for name in names]


def list_keys(
    tx: Transaction, tasks: Mapping[str, list[TaskSpec]], count: int, after: str = "", skip: int = 0
) -> dict[str, BreakerInfo]:
    """Describes `count` of the keys that are not closed, by their gates, from after a gate or a position."""
    return _describe(tx, tasks, tx.query(_KEYS, after, count, skip))


def _describe(
    tx: Transaction, tasks: Mapping[str, list[TaskSpec]], rows: list[Row]
) -> dict[str, BreakerInfo]:
    circuits = [(gates.load_circuit(tuple(rest)), key, waiting, job) for key, waiting, job, *rest in rows]
    # Only a digest of a key is stored, so its value is read from one of its jobs.
    samples = {
        circuit.gate: job_id
        for circuit, key, _, next_job in circuits
        if key is None and circuit.gate != gates.BREAKER + circuit.name
        if (job_id := next_job or next(reversed(circuit.failed_jobs), None))
    }
    jobs = {job.id: job for job in load_summaries(tx, list(samples.values()))}
    found = {}
    for circuit, stored_key, waiting, _ in circuits:
        key = stored_key and readable(stored_key)
        if (job := jobs.get(samples.get(circuit.gate, ""))) is not None:
            for task in tasks.get(circuit.name, ()):
                if task.breaker is not None and job.task in (task.name, *task.aliases):
                    key = key_in(job, task, task.breaker)
        if key is None and circuit.gate != gates.BREAKER + circuit.name:
            key = UNKNOWN_KEY
        found[circuit.gate] = _info(circuit, tasks, key, waiting)
    return found


def _info(circuit: Circuit, tasks: Mapping[str, list[TaskSpec]], key: Any, waiting: int) -> BreakerInfo:
    own = tasks.get(circuit.name, [])
    return BreakerInfo(
        name=circuit.name,
        key=key,
        state=circuit.state,
        per=next((task.breaker.per for task in own if task.breaker), None),
        tasks=tuple(task.name for task in own),
        waiting=waiting,
        failures=circuit.failures,
        error=circuit.error,
        opened_at=None if circuit.opened_at is None else utc(circuit.opened_at),
        next_probe_at=None if circuit.probe_at is None else utc(circuit.probe_at),
        by_hand=circuit.by_hand,
        allowed=circuit.allowed if circuit.state is BreakerState.RECOVERING else None,
    )
