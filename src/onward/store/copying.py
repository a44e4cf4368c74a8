"""Copies every table from a SQLite database to an empty PostgreSQL one, and reads it all back."""

from collections.abc import Iterator
from typing import NamedTuple

from onward.model.errors import ConfigurationError, InvalidState, OnwardError
from onward.store import actions, overview
from onward.store.database import Database
from onward.store.transaction import Row, Transaction

PAGE = 500

_TABLES = (
    "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'onward_*' "
    "AND name <> 'onward_receipts' ORDER BY name"  # those belong with the user's own tables
)


class Copied(NamedTuple):
    rows: dict[str, int]  # by table
    paused: list[str]  # the queues that were paused in the source


class _Table(NamedTuple):
    name: str
    columns: list[str]
    key: list[str]

    def page(self, tx: Transaction, after: Row) -> list[Row]:
        key = ", ".join(self.key)
        beyond = f"WHERE ({key}) > ({', '.join('?' * len(after))})" if after else ""
        sql = f"SELECT {', '.join(self.columns)} FROM {self.name} {beyond} ORDER BY {key} LIMIT {PAGE}"
        return tx.query(sql, *after)

    def key_of(self, row: Row) -> Row:
        return tuple(row[self.columns.index(column)] for column in self.key)


def copy(source: Database, destination: Database) -> Copied:
    """All or nothing. The source stays locked throughout, so nothing can be added to it unseen."""
    if (source.location.dialect, destination.location.dialect) != ("sqlite", "postgres"):
        raise ConfigurationError(
            f"jobs are copied from SQLite to PostgreSQL, not from {source.location} to {destination.location}"
        )

    def copy_from(old: Transaction) -> Copied:
        _refuse_live_workers(old, source)
        rows = destination.write(lambda new: _copy_into(new, old, destination), coordinated=True)
        return Copied(rows, _pause_everything(old))

    return source.write(copy_from, coordinated=True)


def _copy_into(new: Transaction, old: Transaction, destination: Database) -> dict[str, int]:
    _refuse_live_workers(new, destination)
    tables = list(_tables(old))
    new.execute(f"LOCK TABLE {', '.join(table.name for table in tables)} IN EXCLUSIVE MODE")
    if new.query("SELECT 1 FROM onward_jobs UNION ALL SELECT 1 FROM onward_schedules LIMIT 1"):
        raise InvalidState(
            f"{destination.location} has jobs or schedules already. Copy into an empty database."
        )
    return {table.name: _copy_table(table, old, new) for table in tables}


def _tables(tx: Transaction) -> Iterator[_Table]:
    for name in tx.column(_TABLES):
        columns = tx.query("SELECT name, pk FROM pragma_table_info(?) ORDER BY pk, cid", name)
        yield _Table(name, [column for column, _ in columns], [column for column, pk in columns if pk])


def _copy_table(table: _Table, old: Transaction, new: Transaction) -> int:
    new.execute(f"DELETE FROM {table.name}")
    count, after = 0, Row()
    while True:
        rows = table.page(old, after)
        new.insert(table.name, ", ".join(table.columns), rows)
        if table.page(new, after) != rows:
            raise OnwardError(f"{table.name} did not read back as it was written, so nothing was copied")
        if not rows:
            new.execute(f"ANALYZE {table.name}")
            return count
        count, after = count + len(rows), table.key_of(rows[-1])


def _refuse_live_workers(tx: Transaction, database: Database) -> None:
    if live := [worker for worker in overview.workers(tx) if worker.live]:
        raise InvalidState(
            f"{database.location} has live workers, such as pid {live[0].pid} on {live[0].host}. Stop them "
            "first. One that was killed counts as live until its lease has run out."
        )


def _pause_everything(tx: Transaction) -> list[str]:
    """A worker that still has the old URL must not run the same jobs again."""
    queues = tx.column("SELECT DISTINCT queue FROM onward_jobs ORDER BY queue")
    return [queue for queue in queues if actions.pause(tx, queue)]
