"""Finding and counting jobs. None of it needs a task's code."""

import json
import re
from dataclasses import dataclass
from datetime import datetime

from onward.model import names
from onward.model.durations import timestamp
from onward.model.ids import parse_id
from onward.model.states import State
from onward.store.db.transaction import Transaction

_AFTER_EVERY_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"


@dataclass(frozen=True, slots=True)
class JobFilter:
    states: tuple[State, ...] = ()
    task: str | None = None
    queue: str | None = None
    label: str | None = None
    error: str | None = None  # text within the error's type, message or traceback; A to Z in either case
    since: datetime | None = None  # by when the job was enqueued
    until: datetime | None = None
    id: str | None = None

    def __post_init__(self) -> None:
        for name in ("task", "queue", "label", "error"):
            if getattr(self, name) is not None:
                names.checked(getattr(self, name), name)

    def terms(self) -> dict[str, object]:
        """SQL conditions, each with its parameter, but for the states and the label."""
        given = {
            "task = ?": self.task,
            "queue = ?": self.queue,
            "id = ?": None if self.id is None else parse_id(self.id),
            "created_at >= ?": self.since and timestamp(self.since, "since"),
            "created_at < ?": self.until and timestamp(self.until, "until"),
            "lower(error) LIKE ? ESCAPE '!'": self.error and _pattern(self.error),
        }
        return {term: value for term, value in given.items() if value is not None}


def _pattern(text: str) -> str:
    stored = json.dumps(text)[1:-1].lower()  # errors are stored as JSON
    return f"%{re.sub('[%_!]', lambda special: '!' + special[0], stored)}%"


def state_is(state: State) -> str:
    """As literals, in the very words of the partial indexes, or neither database would use them."""
    return "state = 'queued'" if state is State.QUEUED else f"state = '{state.value}' AND state <> 'queued'"


def find_ids(tx: Transaction, wanted: JobFilter, limit: int, before: str | None = None) -> list[str]:
    """Newest first."""
    found = [
        job_id for state in wanted.states or (None,) for job_id in _find(tx, wanted, state, limit, before)
    ]
    return sorted(set(found), reverse=True)[:limit]


def _matching(wanted: JobFilter, state: State | None, more: dict[str, object]) -> tuple[str, list[object]]:
    source = "onward_jobs" if wanted.label is None else "onward_labels JOIN onward_jobs ON id = job_id"
    terms = wanted.terms() | {
        term: v for term, v in (("label = ?", wanted.label), *more.items()) if v is not None
    }
    return f"{source} WHERE {' AND '.join([*terms, state_is(state) if state else '1 = 1'])}", list(
        terms.values()
    )


def _find(
    tx: Transaction, wanted: JobFilter, state: State | None, limit: int, before: str | None
) -> list[str]:
    # With ranges for equals, only the index made for it gives the order, however the statistics stand.
    terms, before = wanted.terms(), before or _AFTER_EVERY_ID
    matches = " AND ".join([*terms, "1 = 1"])
    if wanted.label is not None:
        job = (
            f"SELECT 1 FROM onward_jobs WHERE id = job_id AND {matches} AND state || '' = coalesce(?, state)"
        )
        sql = (
            f"SELECT job_id FROM onward_labels WHERE ({job}) = 1 AND (label, job_id) < (?, ?) AND label >= ? "
            "ORDER BY label DESC, job_id DESC LIMIT ?"
        )
        return tx.column(
            sql, *terms.values(), state and state.value, wanted.label, before, wanted.label, limit
        )
    if state in (None, State.QUEUED):
        rest = f"{state_is(state) if state else '1 = 1'} AND id < ? ORDER BY id DESC"
    else:
        rest = f"state <> 'queued' AND (state, id) < ('{state}', ?) AND state >= '{state}' "
        rest += "ORDER BY state DESC, id DESC"
    return tx.column(
        f"SELECT id FROM onward_jobs WHERE {matches} AND {rest} LIMIT ?", *terms.values(), before, limit
    )


def still_matching(tx: Transaction, wanted: JobFilter, ids: list[str]) -> list[str]:
    rows, params = _matching(wanted, None, {"id IN (?ids)": ids})
    found = tx.query(f"SELECT id, state FROM {rows} ORDER BY id", *params)
    return [job_id for job_id, state in found if not wanted.states or state in wanted.states]


def count_matching(tx: Transaction, wanted: JobFilter, cap: int = 2**31 - 1) -> int:
    total = 0
    for state in set(wanted.states) or (None,):
        rows, params = _matching(wanted, state, {})
        total += tx.value(f"SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT ?) capped", *params, cap - total)
    return total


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
