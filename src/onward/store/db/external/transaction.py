"""The store's `Transaction` interface, implemented on a caller's own connection."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, assert_never
from uuid import UUID

from onward.store.db.dialect import Dialect
from onward.store.db.external.adapters import Adapter, Reply
from onward.store.db.postgres import statements as postgres
from onward.store.db.sqlite import statements as sqlite
from onward.store.db.transaction import Row, Transaction


class ExternalTransaction(Transaction):
    """A `Transaction` that runs its statements through an `Adapter`."""

    def __init__(self, adapter: Adapter) -> None:
        super().__init__()
        self.adapter = adapter

    @abstractmethod
    def _run(self, sql: str, params: Row) -> Reply: ...

    def query(self, sql: str, *params: object) -> list[Row]:
        """Runs a statement and returns its rows as plain tuples."""
        return [tuple(map(_normalize_value, row)) for row in self._run(sql, params).rows]

    def execute(self, sql: str, *params: object) -> int:
        """Runs a statement and returns how many rows it changed."""
        return self._run(sql, params).changed


class ExternalSQLite(ExternalTransaction, sqlite.SQLiteStatements):
    """Statements on a caller's SQLite connection."""

    def _run(self, sql: str, params: Row) -> Reply:
        text = sqlite.translate(sql).replace("?", self.adapter.placeholder)
        return self.adapter.run(text, tuple(sqlite.bind(params)))

    def execute_many(self, sql: str, rows: Iterable[Row]) -> int:
        """Runs a statement once for each row, and returns how many rows changed in all."""
        return self.adapter.run_many(sql.replace("?", self.adapter.placeholder), list(rows))

    def begin_as_the_driver_would(self) -> None:
        """Begins now the transaction that sqlite3 would begin at the first write.

        Without it, releasing a savepoint would commit.
        """
        if not self.adapter.in_transaction() and self.adapter.begins_before_writing():
            self.adapter.control("BEGIN IMMEDIATE")

    def take_write_lock(self) -> None:
        """Takes SQLite's own write lock. Call it before reading anything.

        SQLite waits for the lock only in a transaction that has not read yet. The pragma is the one write
        that needs no table and changes no row.
        """
        self.query("PRAGMA main.incremental_vacuum(1)")


class ExternalPostgres(ExternalTransaction, postgres.PostgresStatements):
    """Statements on a user's PostgreSQL connection, whose settings stay the user's.

    Never read a float through it: `extra_float_digits` may round it on the way.
    """

    def _run(self, sql: str, params: Row) -> Reply:
        if self.adapter.placeholder == "$1":
            return self.adapter.run(_for_asyncpg(sql), params)
        texts = tuple(map(postgres.as_text, params))
        if all(text is None or text.isascii() for text in texts) or self.adapter.encodes_any_text():
            return self.adapter.run(_for_psycopg(sql), texts)
        with self.setting("client_encoding", "UTF8"):
            return self.adapter.run(_for_psycopg(sql), texts)

    @contextmanager
    def setting(self, name: str, value: str | None) -> Iterator[None]:
        """Changes a setting for the block, inside a transaction. After an error, the rollback restores it."""
        change = "SELECT set_config(?, ?, true)"
        previous = self.value("SELECT current_setting(?)", name)
        self.query(change, name, value)
        yield
        self.query(change, name, previous)


def transaction_on(adapter: Adapter) -> ExternalSQLite | ExternalPostgres:
    """Returns the `Transaction` for the adapter's dialect. It begins nothing."""
    match adapter.dialect:
        case Dialect.SQLITE:
            return ExternalSQLite(adapter)
        case Dialect.POSTGRES:
            return ExternalPostgres(adapter)
        case _:
            assert_never(adapter.dialect)


@lru_cache(maxsize=128)
def _for_psycopg(sql: str) -> str:
    return re.sub(r"\$\d+", "%s", postgres.translate(sql))


@lru_cache(maxsize=128)
def _for_asyncpg(sql: str) -> str:
    """Translates SQL for asyncpg. JSON is sent as text, or a caller's codec would encode it again."""
    return re.sub(r"json_populate_recordset\(NULL::\w+, \$\d+", r"\g<0>::text::json", postgres.translate(sql))


def _normalize_value(value: Any) -> Any:
    """Returns ids and bytes as text, as Onward's own connections do."""
    if isinstance(value, UUID):
        return str(value)
    return value.decode() if isinstance(value, bytes) else value
