"""Finding and counting jobs. None of it needs a task's code."""

from dataclasses import dataclass

from onward.model.states import State
from onward.store.transaction import Transaction


@dataclass(frozen=True, slots=True)
class JobFilter:
    states: tuple[State, ...] = ()
    task: str | None = None
    queue: str | None = None
    label: str | None = None


def state_is(state: State) -> str:
    """As literals, in the very words of the partial indexes, or neither database would use them."""
    return "state = 'queued'" if state is State.QUEUED else f"state = '{state.value}' AND state <> 'queued'"


def find_ids(tx: Transaction, wanted: JobFilter, limit: int, before: str | None = None) -> list[str]:
    """Newest first."""
    found = [
        job_id for state in wanted.states or (None,) for job_id in _find(tx, wanted, state, limit, before)
    ]
    return sorted(set(found), reverse=True)[:limit]


def _find(
    tx: Transaction, wanted: JobFilter, state: State | None, limit: int, before: str | None
) -> list[str]:
    source, order = "onward_jobs", "id"
    if wanted.label is not None:
        source, order = "onward_labels JOIN onward_jobs ON id = job_id", "job_id"
    given = {
        "task = ?": wanted.task,
        "queue = ?": wanted.queue,
        "label = ?": wanted.label,
        f"{order} < ?": before,
    }
    terms = {term: value for term, value in given.items() if value is not None}
    where = " AND ".join([*terms, state_is(state) if state else "1 = 1"])
    return tx.column(
        f"SELECT id FROM {source} WHERE {where} ORDER BY {order} DESC LIMIT ?", *terms.values(), limit
    )


def counts(tx: Transaction) -> dict[State, int]:
    rows = tx.query(
        "SELECT state, count(*) FROM onward_jobs WHERE state <> 'queued' GROUP BY state "
        "UNION ALL SELECT 'queued', count(*) FROM onward_jobs WHERE state = 'queued'"
    )
    return dict.fromkeys(State, 0) | {State(state): count for state, count in rows}


def exists(tx: Transaction, job_id: str) -> bool:
    return bool(tx.query("SELECT 1 FROM onward_jobs WHERE id = ?", job_id))


def running_lanes(tx: Transaction) -> list[tuple[str, str, str]]:
    return tx.query(f"SELECT DISTINCT task, queue, worker FROM onward_jobs WHERE {state_is(State.RUNNING)}")


def lanes_awaiting_a_rate(tx: Transaction) -> list[tuple[str, str]]:
    first = "SELECT {} FROM onward_jobs WHERE gate = g.name ORDER BY priority DESC, due_at, id LIMIT 1"
    columns = f"({first.format('task')}), ({first.format('queue')})"
    return tx.query(f"SELECT {columns} FROM onward_gates g WHERE check_at IS NOT NULL")
