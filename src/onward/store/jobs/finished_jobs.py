"""Reads the results of many jobs at once, for the job that joins them."""

from typing import NamedTuple

from onward.model.states import State
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Transaction

MAX_RESULT_BYTES = 4 * 1024 * 1024  # a read ends with the result that reaches this size
_SMALL_RESULT_BYTES = 1024  # a result up to this size comes with its job's state

# A stored result is ASCII, and PostgreSQL counts bytes without fetching the text.
_SIZE = {Dialect.SQLITE: "length(result)", Dialect.POSTGRES: "octet_length(result)"}

# The last job of a workflow has its outcome only once no rollback is under way.
_STATES = f"""
SELECT id, state, ended_at, {{size}}, CASE WHEN {{size}} <= {_SMALL_RESULT_BYTES} THEN result END,
    (SELECT 1 FROM onward_workflows WHERE id = j.id AND phase IN ('unwinding', 'undoing'))
FROM onward_jobs j WHERE id IN (?ids)
"""


class Success(NamedTuple):
    """A job's stored result, and when the job ended."""

    result: str
    ended_at: float


class Lookup(NamedTuple):
    """What was read of some jobs. One that is in none of the fields has failed, was cancelled or is gone."""

    succeeded: dict[str, Success]
    unfinished: set[str]
    left_out: set[str]  # they have succeeded, and their results did not fit in this read


def look_up(tx: Transaction, ids: list[str]) -> Lookup:
    """Reads these jobs' states, and their results in the order of `ids` up to `MAX_RESULT_BYTES`."""
    rows = {job_id: fields for job_id, *fields in tx.query(_STATES.format(size=_SIZE[tx.dialect]), ids)}
    lookup, large, total = Lookup({}, set(), set()), [], 0
    for job_id in (job_id for job_id in ids if job_id in rows):
        state, ended_at, size, small_result, is_rolling_back = rows[job_id]
        if is_rolling_back or not State(state).finished:
            lookup.unfinished.add(job_id)
        elif state != State.SUCCEEDED:
            continue
        elif small_result is not None:
            lookup.succeeded[job_id] = Success(small_result, ended_at)
        elif total < MAX_RESULT_BYTES:
            large.append(job_id)
            total += size or 0
        else:
            lookup.left_out.add(job_id)
    sql = "SELECT id, result, ended_at FROM onward_jobs WHERE id IN (?ids) AND result IS NOT NULL"
    for job_id, result, ended_at in tx.query(sql, large) if large else ():
        lookup.succeeded[job_id] = Success(result, ended_at)
    return lookup
