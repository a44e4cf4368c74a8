"""What `onward doctor` reads. Nothing here creates, migrates or writes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from onward.store.db.open import open_database
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl

_PAGE = 200
_LOWEST_ID = "00000000-0000-0000-0000-000000000000"

# A finished job still matters while its workflow may yet roll back.
_JOBS_IN_PLAY = f"""
SELECT * FROM (
    SELECT id, task, queue, state, args, options, EXISTS (
        SELECT 1 FROM onward_workflows w WHERE w.id = j.workflow AND w.phase IN ('open', 'unwinding')
    ) AS may_roll_back FROM onward_jobs j WHERE id > ?
) jobs WHERE state NOT IN ('succeeded', 'cancelled') OR may_roll_back ORDER BY id LIMIT {_PAGE}
"""

_RECORDS = """
SELECT job_id, kind, value FROM onward_records WHERE job_id IN (?ids) AND status = 'done'
    AND kind IN ('step_undo', 'call_undo', 'handler', 'step', 'receive', 'join', 'signal', 'metadata')
"""

_SETTINGS = ("fsync", "synchronous_commit", "full_page_writes", "autovacuum", "default_transaction_read_only")

# One that has written holds back the clean-up of dead rows in every database of the server.
_OPEN_TRANSACTIONS = """
SELECT 'process ' || pid, concat_ws(', ', usename, nullif(application_name, ''), state),
    date_part('epoch', clock_timestamp() - xact_start)
FROM pg_stat_activity
WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND xact_start IS NOT NULL
    AND (datname = current_database() OR backend_xid IS NOT NULL)
UNION ALL
SELECT 'prepared transaction ' || gid, owner::text, date_part('epoch', clock_timestamp() - prepared)
FROM pg_prepared_xacts
ORDER BY 3 DESC
"""


class StoredJob(NamedTuple):
    id: str
    task: str
    queue: str
    state: str
    args: str
    options: str | None
    may_roll_back: bool


class StoredSchedule(NamedTuple):
    name: str
    app: str
    timetable: str
    anchor: float
    call: str


class OpenTransaction(NamedTuple):
    name: str
    who: str
    age: float


@contextmanager
def looking_at(location: DatabaseUrl) -> Iterator[Transaction]:
    """Each statement stands alone, so a long look holds no snapshot open."""
    if location.dialect == "sqlite":
        from onward.store.db.sqlite.readonly import ReadOnlyConnection

        with closing(ReadOnlyConnection(location)) as onlooker:
            yield onlooker
    else:
        with closing(open_database(location, migrate=False).connect()) as connection:
            yield connection


def jobs_in_play(tx: Transaction) -> Iterator[tuple[StoredJob, list[tuple[str, str]]]]:
    """Each with the kind and value of its records."""
    after = _LOWEST_ID
    while page := [StoredJob(*row) for row in tx.query(_JOBS_IN_PLAY, after)]:
        records: dict[str, list[tuple[str, str]]] = {job.id: [] for job in page}
        for job_id, kind, value in tx.query(_RECORDS, list(records)):
            records[job_id].append((kind, value or "null"))
        yield from ((job, records[job.id]) for job in page)
        after = page[-1].id


def schedules(tx: Transaction) -> list[StoredSchedule]:
    sql = "SELECT name, app, timetable, anchor, call FROM onward_schedules WHERE retired = 0 ORDER BY name"
    return [StoredSchedule(*row) for row in tx.query(sql)]


def journal_mode(tx: Transaction) -> str:
    return str(tx.value("PRAGMA journal_mode"))


def server_settings(tx: Transaction) -> dict[str, str]:
    """As a new session finds them, after those of the role, the database and the URL."""
    sql = "SELECT name, reset_val FROM pg_settings WHERE name IN (?names)"
    return dict(tx.query(sql, ["server_version", *_SETTINGS]))


def is_standby(tx: Transaction) -> bool:
    return bool(tx.value("SELECT pg_is_in_recovery()"))


def unlogged_tables(tx: Transaction) -> list[str]:
    return tx.column(
        "SELECT relname::text FROM pg_class WHERE relkind = 'r' AND relpersistence = 'u' "
        "AND starts_with(relname, 'onward_') AND pg_table_is_visible(oid) ORDER BY 1"
    )


def open_transactions(tx: Transaction) -> list[OpenTransaction]:
    """Oldest first, and without their statements, which may hold anyone's data."""
    return [OpenTransaction(*row) for row in tx.query(_OPEN_TRANSACTIONS)]


def hidden_transactions(tx: Transaction) -> int:
    """Those of other roles, whose age this role may not see."""
    sql = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL "
        "AND backend_type IS NULL AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL)"
    )
    return int(tx.value(sql))
