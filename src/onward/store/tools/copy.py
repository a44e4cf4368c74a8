"""Copies every table from a SQLite database to an empty PostgreSQL one, and reads it all back.

The source is sealed before the destination commits. So wherever a copy is cut off, at most one of the two
can run its jobs, and running the copy again finishes it.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from onward.model.errors import ConfigurationError, InvalidState, OnwardError
from onward.model.ids import new_id
from onward.store.db import sealing
from onward.store.db.database import Database
from onward.store.db.dialect import Dialect
from onward.store.db.sealing import Seal
from onward.store.db.sizes import Scan
from onward.store.db.transaction import Row, Transaction
from onward.store.db.url import DatabaseUrl
from onward.store.jobs import receipts
from onward.store.queries.workers import live_workers

PAGE_SIZE = 500

# The URL options that say where a database is. Others may be secret.
_ADDRESS_OPTIONS = ("host=", "hostaddr=", "port=", "dbname=", "service=", "options=")


class Copied(NamedTuple):
    """What a copy moved."""

    rows: dict[str, int]  # The number of rows, by table.
    already_copied: bool  # Whether an earlier run had already committed the copy.


class _Table(NamedTuple):
    """A table to copy."""

    name: str
    rows: Scan
    text_columns: list[str]


def copy(source: Database, destination: Database) -> Copied:
    """Copies everything and leaves the source sealed, or finishes a copy that was cut off."""
    if (source.location.dialect, destination.location.dialect) != (Dialect.SQLITE, Dialect.POSTGRES):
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
        """Seals the source in one transaction, and then transfers its rows in a second."""
        seal = self._source.write(self._seal_source)
        try:
            outcome = self._source.write(lambda source_tx: self._transfer(source_tx, seal))
        except OnwardError as error:
            raise OnwardError(
                f"{str(error).rstrip('.')}. {self._source.location} takes no writes until you run this "
                "copy again, or give it up with `onward reopen`."
            ) from error
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _seal_source(self, source_tx: Transaction) -> Seal:
        seal = sealing.current(source_tx)
        self._resumed = seal is not None
        if seal is None:
            _refuse_live_workers(source_tx, self._source)
            self._destination.read(self._require_empty)
            identity = self._destination.read(receipts.owner)
            seal = Seal(new_id(), _url_without_secrets(self._destination.location), identity, finished=False)
            sealing.seal(source_tx, self._source.location, seal)
        return seal

    def _transfer(self, source_tx: Transaction, seal: Seal) -> Copied | Exception:
        """Writes the destination while holding the source's write lock, so that nobody reopens the source.

        An error after which the source is unsealed is returned, because raising it would roll the unsealing
        back.
        """
        if (found := sealing.current(source_tx)) is None or found.id != seal.id:
            return InvalidState(f"{self._source.location} was reopened meanwhile, so nothing was copied")
        try:
            copied = self._destination.write(
                lambda destination_tx: self._write_destination(destination_tx, source_tx, found),
                with_global_lock=True,
            )
        except Exception as error:
            if self._surely_not_committed and not self._resumed:
                sealing.unseal(source_tx)
                return error
            if self._resumed and isinstance(error, InvalidState):
                return error
            raise
        sealing.seal(source_tx, self._source.location, seal._replace(finished=True))
        return copied

    def _write_destination(self, destination_tx: Transaction, source_tx: Transaction, seal: Seal) -> Copied:
        """Copies every table, unless an earlier run has.

        It runs under the destination's global lock, and so after any earlier run's commit that was still on
        its way.
        """
        self._surely_not_committed = False
        tables = list(_tables(source_tx))
        if destination_tx.query("SELECT 1 FROM onward_copies WHERE id = ?", seal.id):
            counts = {table.name: source_tx.value(f"SELECT count(*) FROM {table.name}") for table in tables}
            return Copied(counts, already_copied=True)
        if seal.finished or receipts.owner(destination_tx) != seal.destination_id:
            cause = sealing.describe_cause(seal, self._source.location)
            raise InvalidState(
                f"{cause}, and this destination is another database "
                "or was made anew. To copy the file here, make sure that nothing uses the earlier copy, "
                "and run `onward reopen` first."
            )
        self._surely_not_committed = True
        destination_tx.execute(f"LOCK TABLE {', '.join(table.name for table in tables)} IN EXCLUSIVE MODE")
        self._require_empty(destination_tx)
        counts = {table.name: _copy_table(table, source_tx, destination_tx) for table in tables}
        self._surely_not_committed = False
        return Copied(counts, already_copied=False)

    def _require_empty(self, destination_tx: Transaction) -> None:
        _refuse_live_workers(destination_tx, self._destination)
        if destination_tx.query("SELECT 1 FROM onward_jobs UNION ALL SELECT 1 FROM onward_schedules LIMIT 1"):
            raise InvalidState(
                f"{self._destination.location} has jobs or schedules already. Copy into an empty database."
            )


def _url_without_secrets(location: DatabaseUrl) -> str:
    """The URL without its password, and with the options that it takes to find the database."""
    _, _, full_query = location.target.partition("?")
    options = full_query.split("&")
    query = "&".join(option for option in options if option.startswith(_ADDRESS_OPTIONS))
    return f"{location}?{query}" if query else str(location)


def _tables(tx: Transaction) -> Iterator[_Table]:
    for name in sealing.tables(tx):
        found = tx.query("SELECT name, pk, type FROM pragma_table_info(?) ORDER BY pk, cid", name)
        columns, key = [column for column, _, _ in found], [column for column, pk, _ in found if pk]
        texts = [column for column, _, column_type in found if column_type == "TEXT"]
        yield _Table(name, Scan(f"{name} WHERE 1 = 1", columns, key), texts)


def _copy_table(table: _Table, source_tx: Transaction, destination_tx: Transaction) -> int:
    """Copies a table page by page, checks that each page reads back the same, and counts the rows."""
    destination_tx.execute(f"DELETE FROM {table.name}")
    count, after = 0, Row()
    for rows in chain(table.rows.pages(source_tx, table.text_columns, PAGE_SIZE), [[]]):
        destination_tx.insert(table.name, ", ".join(table.rows.columns), rows)
        if table.rows.page(destination_tx, after, PAGE_SIZE) != rows:
            raise OnwardError(f"{table.name} did not read back as it was written, so nothing was copied")
        if rows:
            count, after = count + len(rows), table.rows.key_of(rows[-1])
    destination_tx.execute(f"ANALYZE {table.name}")
    return count


def _refuse_live_workers(tx: Transaction, database: Database) -> None:
    if live := live_workers(tx):
        raise InvalidState(
            f"{database.location} has live workers, such as pid {live[0].pid} on {live[0].host}. Stop them "
            "first. One that was killed counts as live until its lease has run out."
        )
