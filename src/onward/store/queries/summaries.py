"""Paging through jobs at a bounded cost. Most filters have no index, so it reads a window at a time."""

import json
import re
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from onward.model.durations import utc
from onward.model.failure import HIDDEN, ErrorInfo, load_error, storable_text
from onward.model.ids import first_id_at
from onward.model.info import Progress
from onward.model.redaction import Redactor
from onward.model.states import State
from onward.model.task_spec import JobOptions, Redaction, TaskSpec, load_options
from onward.store.db.database import Database
from onward.store.db.transaction import Transaction
from onward.store.jobs import results, task_specs
from onward.store.queries.search import JobFilter, state_is

WINDOW = 2500
PATIENCE = 0.06
CLOCK_SKEW = 300.0  # an id tells the time by the enqueuer's clock, and `created_at` by the database's
LONGEST_ARGUMENTS = 4000
ERROR_HEAD = "substr(error, 1, 700)"
FIRST_ID, LAST_ID = str(UUID(int=0)), str(UUID(int=2**128 - 1))

_JSON_TEXT = r'((?:[^"\\]|\\u[0-9a-f]{4}|\\[^u])*)'
_ERROR_HEAD = re.compile(rf'\["{_JSON_TEXT}(?:", ?"{_JSON_TEXT})?')


@dataclass(frozen=True, slots=True)
class Search(JobFilter):
    error_type: str | None = None
    id_part: str | None = None  # lower-case hex digits and hyphens
    worker: str | None = None

    def terms(self) -> dict[str, object]:
        opening = self.error_type and json.dumps([self.error_type])[:-1]
        given = {
            f"substr(error, 1, {len(opening or '')}) = ?": opening,
            "CAST(id AS text) LIKE ?": self.id_part and f"%{self.id_part}%",
            "worker = ?": self.worker,
        }
        return JobFilter.terms(self) | {term: value for term, value in given.items() if value is not None}


class Found(NamedTuple):
    ids: list[str]  # newest first
    older: str | None  # the `before` with which to go on; None if nothing is left to search


@dataclass(frozen=True, slots=True)
class Summary:
    id: str
    task: str
    state: State
    queue: str
    priority: int
    attempt: int
    args: tuple[Any, ...] | None  # None if they are too large for a list
    kwargs: dict[str, Any] | None
    labels: tuple[str, ...]
    error: ErrorInfo | None  # the start of it
    cancel_reason: str | None
    progress: Progress | None
    created_at: datetime
    due_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    workflow_id: str | None


def find(database: Database, wanted: Search, limit: int, before: str | None = None) -> Found:
    """Gives up after `PATIENCE`. Each window is a read of its own, so none holds back a checkpoint."""
    if wanted.id is not None:
        return Found(database.read(lambda tx: _by_id(tx, wanted, before)), None)
    floor = first_id_at(wanted.since.timestamp() - CLOCK_SKEW) if wanted.since else FIRST_ID
    ceiling = first_id_at(wanted.until.timestamp() + CLOCK_SKEW) if wanted.until else LAST_ID
    cursor: str | None = min(before or LAST_ID, ceiling)
    ids: list[str] = []
    deadline = time.monotonic() + PATIENCE

    def read_window(tx: Transaction) -> Found:
        return _window(tx, wanted, floor, str(cursor), limit + 1 - len(ids))

    while cursor is not None:
        more, cursor = database.read(read_window, snapshot=True)
        ids += more
        if len(ids) > limit:
            return Found(ids[:limit], ids[limit - 1])
        if time.monotonic() > deadline:
            break
    return Found(ids, cursor)


def _by_id(tx: Transaction, wanted: Search, before: str | None) -> list[str]:
    terms = wanted.terms()
    if wanted.label is not None:
        terms["EXISTS (SELECT 1 FROM onward_labels WHERE label = ? AND job_id = id)"] = wanted.label
    rows = tx.query(f"SELECT id, state FROM onward_jobs WHERE {' AND '.join(terms)}", *terms.values())
    return [job for job, state in rows if state in (wanted.states or [state]) and job < (before or LAST_ID)]


def _window(tx: Transaction, wanted: Search, floor: str, before: str, limit: int) -> Found:
    states = (None,) if wanted.label is not None or not wanted.states else wanted.states
    parts = [_scan(tx, wanted, state, floor, before, limit) for state in states]
    edge = max((part.older for part in parts if part.older), default=None)
    ids = {job for part in parts for job in part.ids if job >= (edge or floor)}
    return Found(sorted(ids, reverse=True)[:limit], edge)


def _scan(tx: Transaction, wanted: Search, state: State | None, floor: str, before: str, limit: int) -> Found:
    """Walks one index: that of the labels, of the states, or else the primary key."""
    terms = wanted.terms()
    if wanted.states:
        terms["state || '' IN (?names)"] = [str(each) for each in ([state] if state else wanted.states)]
    if state is State.QUEUED and (few := _few_queued(tx, wanted)) is not None:
        terms["id IN (?ids)"] = [job for job in few if floor <= job < before]
        ids = tx.column(f"SELECT id FROM onward_jobs WHERE {' AND '.join(terms)}", *terms.values())
        return Found(ids, None)
    columns = "id, state, task, queue, created_at, worker" + ", error" * bool(
        wanted.error or wanted.error_type
    )
    key, table, joined, params = "id", "onward_jobs", "", [before]
    if wanted.label is not None:
        key, table, joined = "job_id", "onward_labels", "JOIN onward_jobs ON id = job_id"
        walk = "(label, job_id) < (?, ?) AND label >= ? ORDER BY label DESC, job_id DESC"
        params = [wanted.label, before, wanted.label]
    elif state is None or state is State.QUEUED:
        walk = "id < ? ORDER BY id DESC"
    else:
        walk = newest_in(state)
    edge = tx.value(f"SELECT {key} FROM {table} WHERE {walk} LIMIT 1 OFFSET {WINDOW - 1}", *params)
    window = f"(SELECT {key if joined else columns} FROM {table} WHERE {walk} LIMIT {WINDOW}) w"
    sql = f"SELECT id FROM {window} {joined} WHERE {' AND '.join([*terms, '1 = 1'])} ORDER BY id DESC LIMIT ?"
    return Found(tx.column(sql, *params, *terms.values(), limit), edge if edge and edge > floor else None)


def newest_in(state: State) -> str:
    """A condition and order, for any state but `queued`, that take the id to start below as their parameter.

    With a range for the equals, only the index of states gives this order. Otherwise PostgreSQL may walk
    the primary key, and pass every newer job on its way.
    """
    below = f"(state, id) < ('{state}', ?) AND state >= '{state}'"
    return f"state <> 'queued' AND {below} ORDER BY state DESC, id DESC"


def _few_queued(tx: Transaction, wanted: Search) -> list[str] | None:
    """The claim index is not in the order of ids, so it helps only where it can be read whole."""
    task, params = ("AND task = ?", [wanted.task]) if wanted.task else ("", [])
    rows = f"FROM onward_jobs WHERE {state_is(State.QUEUED)} {task}"
    if tx.query(f"SELECT 1 {rows} LIMIT 1 OFFSET {WINDOW}", *params):
        return None
    return tx.column(f"SELECT id {rows}", *params)


def beyond_newest(tx: Transaction) -> str:
    """A `before` that takes in every job that is stored now."""
    newest = tx.value("SELECT id FROM onward_jobs ORDER BY id DESC LIMIT 1") or FIRST_ID
    return str(UUID(int=UUID(newest).int + 1))


def made_at(job_id: str) -> datetime:
    return utc(min(UUID(job_id).int >> 80, 2**47) / 1000)


def error_from_head(head: str | None) -> ErrorInfo | None:
    """The type and message in the first part of a stored error."""
    if (found := _ERROR_HEAD.match(head or "")) is None:
        return None
    return ErrorInfo(*(storable_text(json.loads(f'"{part}"', strict=False)) for part in found.groups("")))


def summaries(tx: Transaction, ids: list[str]) -> list[Summary]:
    """In the order of `ids`. Unlike a job's whole story, this reads large values only to redact."""
    rows = tx.query(
        f"SELECT id, task, state, queue, priority, attempt, substr(args, 1, {LONGEST_ARGUMENTS + 1}), "
        f"options, {ERROR_HEAD}, cancel_reason, workflow, created_at, due_at, started_at, ended_at "
        "FROM onward_jobs WHERE id IN (?ids)",
        ids,
    )
    specs = task_specs.load(tx, {row[1] for row in rows})
    sql = "SELECT job_id, value FROM onward_records WHERE job_id IN (?ids) AND kind = 'progress'"
    progress = {job: Progress(*json.loads(value)) for job, value in tx.query(sql, ids)}
    found = {}
    for job, task, state, queue, priority, attempt, args, stored, error, reason, flow, *times in rows:
        options = load_options(stored)
        large = len(args) > LONGEST_ARGUMENTS
        redaction = _redaction(options, specs.get(task))
        redactor = redactor_of(tx, job) if large and redaction else Redactor(args, redaction)
        shown = (None, None) if large else redactor.arguments()
        found[job] = Summary(
            *(job, task, State(state), queue, priority, attempt),
            args=shown[0],
            kwargs=shown[1],
            labels=tuple(map(redactor.text, options.get("labels", ()))),
            error=_redacted_error(tx, job, redactor) if redaction and error else error_from_head(error),
            cancel_reason=reason and redactor.text(reason),
            progress=progress.get(job),
            created_at=utc(times[0]),
            due_at=utc(times[1]),
            started_at=None if times[2] is None else utc(times[2]),
            ended_at=None if times[3] is None else utc(times[3]),
            workflow_id=flow,
        )
    return [found[job] for job in ids if job in found]


def _redacted_error(tx: Transaction, job_id: str, redactor: Redactor) -> ErrorInfo | None:
    """Read whole, as its head may end within a secret."""
    error = load_error(tx.value("SELECT error FROM onward_jobs WHERE id = ?", job_id))
    return error and ErrorInfo(error.type, redactor.text(error.message)[:700])


def _redaction(options: JobOptions, spec: TaskSpec | None) -> Redaction:
    return [*options.get("redact", ()), *(spec.redact if spec else ())]


def redactor_of(tx: Transaction, job_id: str) -> Redactor:
    if not (rows := tx.query("SELECT task, args, options FROM onward_jobs WHERE id = ?", job_id)):
        raise results.not_found(job_id)
    task, args, options = rows[0]
    return Redactor(args, _redaction(load_options(options), task_specs.load(tx, [task]).get(task)))


def stored_name(tx: Transaction, job_id: str, shown: str) -> str:
    """The name of the open step or wait that a page has shown with a secret taken out."""
    if HIDDEN not in shown:
        return shown
    sql = "SELECT name FROM onward_records WHERE job_id = ? AND status IN ('intent', 'unproven', 'waiting')"
    redactor = redactor_of(tx, job_id)
    if len(names := [name for name in tx.column(sql, job_id) if redactor.text(name) == shown]) != 1:
        raise ValueError(
            f"{shown!r} has a part hidden, and fits {len(names)} open steps. Give the whole name"
        )
    return str(names[0])
