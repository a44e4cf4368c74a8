"""The queries of `onward doctor`. Nothing here creates, migrates or writes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from onward.store.db.open import open_database
from onward.store.db.sizes import Scan
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl

_PAGE_SIZE = 1000

# A finished job still matters while its workflow may yet roll back.
_JOBS_TO_CHECK = Scan(
    """(
        SELECT id, task, queue, state, args, options, EXISTS (
            SELECT 1 FROM onward_workflows w WHERE w.id = j.workflow AND w.phase IN ('open', 'unwinding')
        ) AS may_roll_back FROM onward_jobs j
    ) jobs WHERE (state NOT IN ('succeeded', 'cancelled') OR may_roll_back)""",
    ("id", "task", "queue", "state", "args", "options", "may_roll_back"),
    key=("id",),
)

_RECORDS = Scan(
    """onward_records WHERE job_id IN (?ids) AND status = 'done'
    AND kind IN ('step_undo', 'call_undo', 'handler', 'step', 'receive', 'join', 'signal', 'metadata')""",
    ("job_id", "kind", "name", "value"),
    key=("job_id", "kind", "name"),
)

_SCHEDULES = Scan(
    "onward_schedules WHERE retired = 0", ("name", "app", "timetable", "anchor", "call"), key=("name", "app")
)

_SETTINGS = (
    "fsync",
    "synchronous_commit",
    "synchronous_standby_names",
    "full_page_writes",
    "autovacuum",
    "default_transaction_read_only",
)

# Transactions in other databases count too if they have written, because those hold back the clean-up of dead
# rows across the server.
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
    """A job whose stored call the doctor checks against the code."""

    id: str
    task: str
    queue: str
    state: str
    args: str
    options: str | None
    may_roll_back: bool


class StoredRecord(NamedTuple):
    """Something that a job has recorded, such as a step's result or an undo, in its encoded form."""

    job: StoredJob
    kind: str
    value: str


class StoredSchedule(NamedTuple):
    """A schedule whose stored timetable and call the doctor checks against the code."""

    name: str
    app: str
    timetable: str
    anchor: float
    call: str


class OpenTransaction(NamedTuple):
    """A transaction that is open on the PostgreSQL server."""

    name: str
    who: str  # Its role, application and state.
    age: float  # In seconds.


@contextmanager
def connect_read_only(location: DatabaseUrl) -> Iterator[Transaction]:
    """Opens a connection for inspecting the database, whatever its schema version.

    It begins no transaction, so a long inspection holds no snapshot open.
    """
    if location.dialect.capabilities.local_file:
        from onward.store.db.sqlite.readonly import ReadOnlyConnection

        with closing(ReadOnlyConnection(location)) as read_only:
            yield read_only
    else:
        with closing(open_database(location, migrate=False).connect()) as connection:
            yield connection


def jobs_to_check(tx: Transaction) -> Iterator[StoredJob | StoredRecord]:
    """Yields the jobs that may still run or be rolled back, and their records. It reads them in pages."""
    for rows in _JOBS_TO_CHECK.pages(tx, ("args", "options"), _PAGE_SIZE):
        jobs = {job.id: job for job in map(StoredJob._make, rows)}
        yield from jobs.values()
        for records in _RECORDS.pages(tx, ("value",), 5 * _PAGE_SIZE, list(jobs)):
            yield from (
                StoredRecord(jobs[job_id], kind, value or "null") for job_id, kind, _, value in records
            )


def schedules(tx: Transaction) -> Iterator[StoredSchedule]:
    """Yields the schedules that are not retired, ordered by name."""
    for rows in _SCHEDULES.pages(tx, ("call",), _PAGE_SIZE):
        yield from map(StoredSchedule._make, rows)


def journal_mode(tx: Transaction) -> str:
    """Returns a SQLite file's journal mode, such as "wal"."""
    return str(tx.value("PRAGMA journal_mode"))


def server_settings(tx: Transaction) -> dict[str, str]:
    """Returns PostgreSQL's version and the settings that the doctor checks.

    The values are those that a new session starts with, after the overrides of the role, the database and the
    URL.
    """
    sql = "SELECT name, reset_val FROM pg_settings WHERE name IN (?names)"
    return dict(tx.query(sql, ["server_version", *_SETTINGS]))


def is_standby(tx: Transaction) -> bool:
    """Whether the PostgreSQL server is a standby, which takes no writes."""
    return bool(tx.value("SELECT pg_is_in_recovery()"))


def has_standby(tx: Transaction) -> bool:
    """Whether a standby is following the PostgreSQL server. A logical subscriber does not count."""
    sql = (
        "SELECT 1 FROM pg_stat_replication r WHERE NOT EXISTS "
        "(SELECT 1 FROM pg_replication_slots s WHERE s.active_pid = r.pid AND s.slot_type = 'logical')"
    )
    return bool(tx.query(sql))


def unlogged_tables(tx: Transaction) -> list[str]:
    """Returns the names of Onward's tables that are unlogged, and that a server crash would empty."""
    return tx.column(
        "SELECT relname::text FROM pg_class WHERE relkind = 'r' AND relpersistence = 'u' "
        "AND starts_with(relname, 'onward_') AND pg_table_is_visible(oid) ORDER BY 1"
    )


def missing_rights(tx: Transaction) -> list[tuple[str, str]]:
    """Returns each table of Onward's on which the role lacks a right that it needs, with those rights."""
    return tx.query(
        "SELECT relname::text, string_agg(needed, ', ') FROM pg_class, "
        "unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) needed WHERE relkind = 'r' "
        "AND starts_with(relname, 'onward_') AND pg_table_is_visible(oid) "
        "AND NOT has_table_privilege(oid, needed) AND (relname <> 'onward_schema' OR needed = 'SELECT') "
        "GROUP BY 1 ORDER BY 1"
    )


def open_transactions(tx: Transaction) -> list[OpenTransaction]:
    """Returns the open transactions, oldest first. It leaves out their SQL, which may hold anyone's data."""
    return [OpenTransaction(*row) for row in tx.query(_OPEN_TRANSACTIONS)]


def hidden_transactions(tx: Transaction) -> int:
    """Counts the open transactions of other roles whose age this role may not see."""
    sql = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL "
        "AND backend_type IS NULL AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL)"
    )
    return int(tx.value(sql))
