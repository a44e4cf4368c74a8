"""Ends the running jobs that have returned, and whose ends concern no other row."""

from collections.abc import Callable, Sequence

from onward.model.claims import Success
from onward.store.db.postgres.statements import texts_per_statement
from onward.store.db.sqlite.statements import SQLiteStatements
from onward.store.db.transaction import LaterRows, Transaction, chunks
from onward.store.jobs.unit_of_work import UnitOfWork

# `store/db/sqlite/statements.py` explains OR FAIL.
_SQLITE_SUCCEED = """
UPDATE OR FAIL onward_jobs SET state = 'succeeded', result = column1, started_at = column2,
    ended_at = column3, error = NULL
FROM (VALUES {})
WHERE id = column4 AND token = column5 AND state || '' = 'running' AND linked = 0 AND cancel_reason IS NULL
"""
_SQLITE_COLUMNS = 5
# Starting a statement costs about as much as its update. Each length is a statement that has to be prepared,
# so there are only these.
_SQLITE_SUCCEED_BY_LENGTH = {
    length: _SQLITE_SUCCEED.format(", ".join(["(?, ?, ?, ?, ?)"] * length)) for length in (32, 1)
}

# It does not join its new values: a planner that believes the table empty would read all of it for that.
# Instead `width_bucket` finds a row's position among the sorted ids, which is its position in each array.
_POSITION = "width_bucket(id, $1::uuid[])"
_POSTGRES_SUCCEED = f"""
WITH recorded AS (UPDATE onward_jobs SET state = 'succeeded', error = NULL,
    result = (SELECT string_to_array($3, chr(10)))[{_POSITION}],
    started_at = ($4::bigint[])[{_POSITION}] / 1e6::float8 + $6,
    ended_at = ($5::bigint[])[{_POSITION}] / 1e6::float8 + $6
WHERE id = ANY($1::uuid[]) AND token = ($2::int[])[{_POSITION}] AND state || '' = 'running'
    AND linked = 0 AND cancel_reason IS NULL
RETURNING 1) SELECT count(*) FROM recorded
"""
_MAX_SUCCESSES_PER_STATEMENT = 500  # finding a result takes longer the further into its array it lies


def succeed(
    jobs: UnitOfWork, successes: Sequence[Success], clock_offset: float
) -> Callable[[], list[Success]]:
    """Ends running jobs with their results. Call what it returns for the successes that it could not record.

    Those are the ones whose claim is lost, or whose job has dependents or is being cancelled.
    `clock_offset` turns their times into the database's.
    """
    tx = jobs.for_direct_sql()
    if isinstance(tx, SQLiteStatements):
        recorded = _succeed_on_sqlite(tx, successes, clock_offset)
        return lambda: _unrecorded(tx, successes, recorded)
    counts = _succeed_on_postgres(tx, successes, clock_offset)
    return lambda: _unrecorded(tx, successes, sum(count for rows in counts for (count,) in rows()))


def _unrecorded(tx: Transaction, successes: Sequence[Success], recorded: int) -> list[Success]:
    if recorded == len(successes):
        return []
    claims = [each for each, _, _, _ in successes]
    sql = "SELECT id, token FROM onward_jobs WHERE id IN (?ids) AND state || '' = 'succeeded'"
    stored = set(tx.query(sql, [each.id for each in claims]))
    return [
        success
        for success, each in zip(successes, claims, strict=True)
        if (each.id, each.token) not in stored
    ]


def _succeed_on_sqlite(tx: SQLiteStatements, successes: Sequence[Success], clock_offset: float) -> int:
    values: list[object] = []
    for each, result, started, ended in successes:
        values += result, started + clock_offset, ended + clock_offset, each.id, each.token
    recorded = 0
    for length, sql in _SQLITE_SUCCEED_BY_LENGTH.items():
        size = length * _SQLITE_COLUMNS
        if whole := len(values) - len(values) % size:
            recorded += tx.execute_many(sql, map(tuple, chunks(values[:whole], size)))
            del values[:whole]
    return recorded


def _succeed_on_postgres(
    tx: Transaction, successes: Sequence[Success], clock_offset: float
) -> list[LaterRows]:
    counts = []
    size = min(_MAX_SUCCESSES_PER_STATEMENT, texts_per_statement([result for _, result, _, _ in successes]))
    for chunk in chunks(sorted(successes, key=_job_id), size):
        claims, results, starts, ends = zip(*chunk, strict=True)
        count = tx.query_later(
            _POSTGRES_SUCCEED,
            "{" + ",".join([each.id for each in claims]) + "}",
            _integer_array([each.token for each in claims]),
            "\n".join(results),
            _integer_array([int(moment * 1e6) for moment in starts]),
            _integer_array([int(moment * 1e6) for moment in ends]),
            clock_offset,
        )
        counts.append(count)
    return counts


def _job_id(success: Success) -> str:
    succeeded, _, _, _ = success
    return succeeded.id


def _integer_array(numbers: list[int]) -> str:
    """The numbers as a PostgreSQL array. `repr` is the fastest way to join them."""
    return "{" + repr(numbers).strip("[]") + "}"
