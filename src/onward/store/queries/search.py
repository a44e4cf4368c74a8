"""Finds the ids of the jobs that match a filter, newest first.

A search walks one index and tests the rest of the filter on each row. `find_ids` walks as far as it must.
`find_page` does the same search a window of rows at a time and stops early, so that a dashboard request has
a bounded cost although most filters have no index.
"""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import NamedTuple
from uuid import UUID

from onward.model import names
from onward.model.durations import timestamp, utc
from onward.model.ids import first_id_at, parse_id
from onward.model.states import State
from onward.store.db.database import Database
from onward.store.db.transaction import Transaction
from onward.store.queries import causes
from onward.store.queries.indexes import FIRST_ID, LAST_ID, newest_in, state_is

WINDOW = 2500  # how many rows of an index `find_page` reads at a time
PAGE_TIMEOUT = 0.06  # seconds after which `find_page` starts no further window
MAX_CLOCK_SKEW = 300.0  # an id holds the time by the enqueuer's clock, and `created_at` by the database's

MAX_QUEUED_READ = 20_000  # the most queued jobs of one task or queue that a search reads whole

_BEGUN_STEP = "SELECT 1 FROM onward_records WHERE job_id = id AND status IN ('intent', 'unproven') LIMIT 1"

# The tasks that have queued jobs, at the cost of one look into the index for each.
_QUEUED_TASKS = """
WITH RECURSIVE tasks (name) AS (
    SELECT min(task) FROM onward_jobs WHERE state = 'queued'
    UNION ALL
    SELECT (SELECT min(task) FROM onward_jobs WHERE state = 'queued' AND task > name) FROM tasks
    WHERE name IS NOT NULL
)
SELECT name FROM tasks WHERE name IS NOT NULL
"""

Conditions = dict[str, object]  # SQL conditions, each with the value of its one parameter


@dataclass(frozen=True, slots=True)
class JobFilter:
    """Which jobs to list or act on. A job must match every field that is set."""

    states: tuple[State, ...] = ()  # any of these
    task: str | None = None
    queue: str | None = None
    label: str | None = None
    error: str | None = None  # text within the error's type, message or traceback; A to Z in either case
    since: datetime | None = None  # enqueued at or after this time
    until: datetime | None = None  # enqueued before this time
    id: str | None = None
    id_part: str | None = None  # lower-case hex digits and hyphens, anywhere in the id
    error_type: str | None = None
    worker: str | None = None
    workflow: str | None = None  # the id of the workflow that it is a member of
    cause: str | None = None  # as a `FailureGroup` gives it
    open_doubt: bool = False  # it has begun a `once` step whose outcome is not known

    def __post_init__(self) -> None:
        for name in ("task", "queue", "label", "error"):
            if getattr(self, name) is not None:
                names.checked(getattr(self, name), name)
        if self.cause is not None:
            if not re.fullmatch("[0-9a-f]{12}", cause := self.cause.strip().lower()):
                raise ValueError(
                    f"a cause is 12 hex digits, as the list of failures gives it, not {cause[:60]!r}"
                )
            object.__setattr__(self, "cause", cause)

    def conditions(self) -> Conditions:
        """Returns the conditions on `onward_jobs` for every field but `states`, `label` and `cause`."""
        # An error is stored as a JSON list that starts with its type.
        error_prefix = self.error_type and json.dumps([self.error_type]).removesuffix("]")
        values = {
            "task = ?": self.task,
            "queue = ?": self.queue,
            "id = ?": None if self.id is None else parse_id(self.id),
            "created_at >= ?": self.since and timestamp(self.since, "since"),
            "created_at < ?": self.until and timestamp(self.until, "until"),
            "lower(error) LIKE ? ESCAPE '!'": self.error and _error_pattern(self.error),
            f"substr(error, 1, {len(error_prefix or '')}) = ?": error_prefix,
            "CAST(id AS text) LIKE ?": self.id_part and f"%{self.id_part}%",
            "worker = ?": self.worker,
            "CAST(workflow AS text) || '' = ?": self.workflow and parse_id(self.workflow),
            f"({_BEGUN_STEP}) = ?": 1 if self.open_doubt else None,
        }
        return {condition: value for condition, value in values.items() if value is not None}


class IdPage(NamedTuple):
    """Some of the ids that match a filter, and where the search would continue."""

    ids: list[str]  # newest first
    older: str | None  # the `before` of the next search; None if nothing is left to search


def find_ids(tx: Transaction, job_filter: JobFilter, limit: int, before: str | None = None) -> list[str]:
    """Returns the newest `limit` matching ids below `before`. Fewer means that there are no more."""
    if job_filter.cause is None:
        return _search(tx, job_filter, limit, before or LAST_ID, window=None).ids
    page = IdPage([], before or LAST_ID)
    while page.older is not None and len(page.ids) < limit:
        found = _search(tx, job_filter, limit - len(page.ids), page.older, WINDOW)
        page = IdPage(page.ids + found.ids, found.older)
    return page.ids


def find_page(database: Database, job_filter: JobFilter, limit: int, before: str | None = None) -> IdPage:
    """Returns up to `limit` matching ids below `before`: those that it finds within `PAGE_TIMEOUT`.

    Each window is a transaction of its own, so that no long read holds back a SQLite checkpoint.
    """
    since, until = job_filter.since, job_filter.until
    oldest, cursor = FIRST_ID, before or LAST_ID
    if job_filter.id is None:  # ids sort by time, so the filter's times bound the ids worth reading
        oldest = first_id_at(since.timestamp() - MAX_CLOCK_SKEW) if since else oldest
        cursor = min(cursor, first_id_at(until.timestamp() + MAX_CLOCK_SKEW)) if until else cursor
    ids: list[str] = []
    deadline = time.monotonic() + PAGE_TIMEOUT
    while True:
        missing = limit + 1 - len(ids)  # one extra shows whether there is another page
        read_window = partial(_search, job_filter=job_filter, limit=missing, before=cursor, window=WINDOW)
        found = database.read(read_window, snapshot=True)
        ids += [job_id for job_id in found.ids if job_id >= oldest]
        if len(ids) > limit:
            return IdPage(ids[:limit], ids[limit - 1])
        if found.older is None or found.older <= oldest:
            return IdPage(ids, None)
        if time.monotonic() > deadline:
            return IdPage(ids, found.older)
        cursor = found.older


def still_matching(tx: Transaction, job_filter: JobFilter, ids: list[str]) -> list[str]:
    """Returns those of `ids` that match the filter now, oldest first."""
    source, params = _matching_rows(job_filter, ids)
    rows = tx.query(f"SELECT id, state FROM {source} ORDER BY id", *params)
    in_state = [job_id for job_id, state in rows if not job_filter.states or state in job_filter.states]
    return _with_cause(tx, job_filter, in_state)


def matching_sql(job_filter: JobFilter) -> tuple[str, list[object]]:
    """Returns a condition on `onward_jobs` for all of a filter but its `cause`, and the parameters."""
    conditions = job_filter.conditions()
    if job_filter.states:
        conditions["state || '' IN (?names)"] = list(map(str, job_filter.states))
    if job_filter.label is not None:
        conditions["(SELECT 1 FROM onward_labels WHERE label = ? AND job_id = id) = 1"] = job_filter.label
    return _all_of(conditions), list(conditions.values())


def exists(tx: Transaction, job_id: str) -> bool:
    """Returns whether a job with this id is stored."""
    return bool(tx.query("SELECT 1 FROM onward_jobs WHERE id = ?", job_id))


def time_of_id(job_id: str) -> datetime:
    """Returns when an id was made. Its first 48 bits are milliseconds since the epoch."""
    return utc(min(UUID(job_id).int >> 80, 2**47) / 1000)


def _search(tx: Transaction, job_filter: JobFilter, limit: int, before: str, window: int | None) -> IdPage:
    """Walks each index that the filter calls for, by at most `window` rows, and merges what they give."""
    if job_filter.id is not None:
        matching = still_matching(tx, job_filter, [parse_id(job_filter.id)])
        return IdPage([job_id for job_id in matching if job_id < before], None)
    wanted = limit
    if job_filter.cause is not None:  # it is tested afterwards, on every row of a window
        limit = window = min(window or WINDOW, causes.WINDOW)
    by_state = job_filter.states and job_filter.label is None
    walks = [
        _walk_index(tx, job_filter, state, limit, before, window)
        for state in (job_filter.states if by_state else (None,))
    ]
    pages = [finish() for finish in walks]
    # The result is complete only down to the id that every walk has reached.
    reached = max((page.older for page in pages if page.older), default=None)
    ids = {job_id for page in pages for job_id in page.ids if job_id >= (reached or FIRST_ID)}
    return IdPage(_with_cause(tx, job_filter, sorted(ids, reverse=True))[:wanted], reached)


def _with_cause(tx: Transaction, job_filter: JobFilter, ids: list[str]) -> list[str]:
    """Returns those of `ids` that have the filter's cause, if it names one."""
    if job_filter.cause is None or not ids:
        return ids
    found = causes.causes_of(tx, ids)
    return [job_id for job_id in ids if found.get(job_id) == job_filter.cause]


def _walk_index(
    tx: Transaction, job_filter: JobFilter, state: State | None, limit: int, before: str, window: int | None
) -> Callable[[], IdPage]:
    """Walks the index of labels if the filter has one, else that of `state`, else the primary key.

    It returns the function that gives the page, so that several walks share a round trip.
    """
    conditions = job_filter.conditions()
    if job_filter.states:
        # The `|| ''` keeps the planner from choosing an index for this condition.
        conditions["state || '' IN (?names)"] = list(map(str, [state] if state else job_filter.states))
    if state is State.QUEUED and (queued := _all_queued_if_few(tx, job_filter, window)) is not None:
        ids = sorted((job_id for job_id in queued if job_id < before), reverse=True)
        reached = ids[window - 1] if window is not None and len(ids) > window else None
        page = IdPage(still_matching(tx, replace(job_filter, cause=None), ids[:window]), reached)
        return lambda: page

    matches = _all_of(conditions)
    if job_filter.label is not None:
        table, key, columns = "onward_labels", "job_id", "job_id"
        # A range instead of `=`, and a subquery instead of a join, leave the planner only the label index.
        walk = "(label, job_id) < (?, ?) AND label >= ? ORDER BY label DESC, job_id DESC"
        walk_params = [job_filter.label, before, job_filter.label]
        matches = f"(SELECT 1 FROM onward_jobs WHERE id = job_id AND {matches}) = 1"
    else:
        table, key, columns = "onward_jobs", "id", "id, state, task, queue, created_at, worker, workflow"
        if job_filter.error is not None or job_filter.error_type is not None:
            columns += ", error"
        walk = "id < ? ORDER BY id DESC" if state is None or state is State.QUEUED else newest_in(state)
        walk_params = [before]

    if window is None:
        sql = f"SELECT {key} FROM {table} WHERE {matches} AND {walk} LIMIT ?"
        found = tx.query_later(sql, *conditions.values(), *walk_params, limit)
        return lambda: IdPage([job_id for (job_id,) in found()], None)
    last = tx.query_later(f"SELECT {key} FROM {table} WHERE {walk} LIMIT 1 OFFSET {window - 1}", *walk_params)
    rows = f"(SELECT {columns} FROM {table} WHERE {walk} LIMIT {window}) w"
    sql = f"SELECT {key} FROM {rows} WHERE {matches} ORDER BY {key} DESC LIMIT ?"
    found = tx.query_later(sql, *walk_params, *conditions.values(), limit)
    return lambda: IdPage([job_id for (job_id,) in found()], next((job_id for (job_id,) in last()), None))


def _all_queued_if_few(tx: Transaction, job_filter: JobFilter, window: int | None) -> list[str] | None:
    """Returns the ids of the queued jobs of the filter's task and queue, or None if they are too many.

    The index of queued jobs is not in the order of ids, so it helps only where it can be read whole.
    """
    conditions: Conditions = {}
    if job_filter.task or job_filter.queue:
        conditions["task IN (?names)"] = [job_filter.task] if job_filter.task else tx.column(_QUEUED_TASKS)
    if job_filter.queue:
        conditions["queue = ?"] = job_filter.queue
    rows = f"FROM onward_jobs WHERE {state_is(State.QUEUED)} AND {_all_of(conditions)}"
    most = MAX_QUEUED_READ if conditions and window is not None else WINDOW
    if tx.query(f"SELECT 1 {rows} LIMIT 1 OFFSET {most}", *conditions.values()):
        return None
    return tx.column(f"SELECT id {rows}", *conditions.values())


def _matching_rows(job_filter: JobFilter, ids: list[str]) -> tuple[str, list[object]]:
    """Returns what follows FROM to select those of `ids` that match in all but state, and its parameters."""
    tables, conditions = "onward_jobs", job_filter.conditions()
    if job_filter.label is not None:
        tables = "onward_labels JOIN onward_jobs ON id = job_id"
        conditions["label = ?"] = job_filter.label
    conditions["id IN (?ids)"] = ids
    return f"{tables} WHERE {_all_of(conditions)}", list(conditions.values())


def _all_of(conditions: Conditions) -> str:
    return " AND ".join(conditions) or "1 = 1"


def _error_pattern(text: str) -> str:
    """Returns a LIKE pattern for a stored error that contains `text`. Errors are stored as JSON."""
    as_stored = json.dumps(text)[1:-1].lower()
    escaped = re.sub("[%_!]", r"!\g<0>", as_stored)
    return f"%{escaped}%"
