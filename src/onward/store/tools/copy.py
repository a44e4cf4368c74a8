"""Copies every table from a SQLite database to an empty PostgreSQL one, and reads it all back.

The source is sealed before the destination commits. So wherever a copy is cut off, at most one of the two
can run its jobs, and running the copy again finishes it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from onward.model.errors import ConfigurationError, InvalidState, OnwardError
from onward.model.ids import new_id
from onward.store.db import sealing
from onward.store.db.database import Database
from onward.store.db.sealing import Seal
from onward.store.db.transaction import Row, Transaction
from onward.store.db.url import DatabaseUrl
from onward.store.jobs import receipts
from onward.store.queries.workers import live_workers

PAGE = 500

# The URL options that say where a database is. Others may be secret.
_ADDRESS_OPTIONS = ("host", "hostaddr", "port", "dbname", "service", "options")


class Copied(NamedTuple):
    """What a copy moved."""

    rows: dict[str, int]  # by table
    already_copied: bool  # an earlier run had committed it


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
    """Copies everything and leaves the source sealed, or finishes a copy that was cut off."""
    if (source.location.dialect, destination.location.dialect) != ("sqlite", "postgres"):
        raise ConfigurationError(
            f"jobs are copied from SQLite to PostgreSQL, not from {source.location} to {destination.location}"
        )
    return _Copy(source, destination).run()


def reopen(database: Database) -> Seal | None:
    """Lets a file that was copied take writes again, and returns the seal that it had."""
    return database.write(sealing.unseal)


class _Copy:
    """One run of `onward copy`."""

    def __init__(self, source: Database, destination: Database) -> None:
        self._source, self._destination = source, destination
        self._resumed = False
        self._surely_not_committed = False

    def run(self) -> Copied:
        seal = self._source.write(self._seal_source)
        try:
            outcome = self._source.write(lambda old: self._transfer(old, seal))
        except OnwardError as error:
            raise OnwardError(
                f"{str(error).rstrip('.')}. {self._source.location} takes no writes until you run this "
                "copy again, or give it up with `onward reopen`."
            ) from error
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _seal_source(self, old: Transaction) -> Seal:
        seal = sealing.current(old)
        self._resumed = seal is not None
        if seal is None:
            _refuse_live_workers(old, self._source)
            self._destination.read(self._require_empty)
            identity = self._destination.read(receipts.owner)
            seal = Seal(new_id(), _address(self._destination.location), identity, finished=False)
            sealing.seal(old, self._source.location, seal)
        return seal

    def _transfer(self, old: Transaction, seal: Seal) -> Copied | Exception:
        """Holds the source's write lock, so that it cannot be reopened meanwhile.

        An error that leaves the source open again is returned, because raising it would roll that back.
        """
        if (found := sealing.current(old)) is None or found.id != seal.id:
            return InvalidState(f"{self._source.location} was reopened meanwhile, so nothing was copied")
        try:
            copied = self._destination.write(lambda new: self._fill(new, old, found), with_global_lock=True)
        except Exception as error:
            if self._surely_not_committed and not self._resumed:
                sealing.unseal(old)
                return error
            if self._resumed and isinstance(error, InvalidState):
                return error
            raise
        sealing.seal(old, self._source.location, seal._replace(finished=True))
        return copied

    def _fill(self, new: Transaction, old: Transaction, seal: Seal) -> Copied:
        """Runs under the global lock, and so after any earlier run's commit that was still on its way."""
        self._surely_not_committed = False
        tables = list(_tables(old))
        if new.query("SELECT 1 FROM onward_copies WHERE id = ?", seal.id):
            counts = {table.name: old.value(f"SELECT count(*) FROM {table.name}") for table in tables}
            return Copied(counts, already_copied=True)
        if seal.finished or receipts.owner(new) != seal.destination_id:
            raise InvalidState(
                f"{sealing.cause(seal, self._source.location)}, and this destination is another database "
                "or was made anew. To copy the file here, make sure that nothing uses the earlier copy, "
                "and run `onward reopen` first."
            )
        self._surely_not_committed = True
        new.execute(f"LOCK TABLE {', '.join(table.name for table in tables)} IN EXCLUSIVE MODE")
        self._require_empty(new)
        counts = {table.name: _copy_table(table, old, new) for table in tables}
        self._surely_not_committed = False
        return Copied(counts, already_copied=False)

    def _require_empty(self, new: Transaction) -> None:
        _refuse_live_workers(new, self._destination)
        if new.query("SELECT 1 FROM onward_jobs UNION ALL SELECT 1 FROM onward_schedules LIMIT 1"):
            raise InvalidState(
                f"{self._destination.location} has jobs or schedules already. Copy into an empty database."
            )


def _address(location: DatabaseUrl) -> str:
    """The URL without its password, and with the options that it takes to find the database."""
    options = location.target.partition("?")[2].split("&")
    query = "&".join(option for option in options if option.partition("=")[0] in _ADDRESS_OPTIONS)
    return f"{location}?{query}" if query else str(location)


def _tables(tx: Transaction) -> Iterator[_Table]:
    for name in sealing.tables(tx):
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
    if live := live_workers(tx):
        raise InvalidState(
            f"{database.location} has live workers, such as pid {live[0].pid} on {live[0].host}. Stop them "
            "first. One that was killed counts as live until its lease has run out."
        )
