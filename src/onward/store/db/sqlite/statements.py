"""SQLite's form of the statements that differ between the databases."""

import json
import re
import sqlite3
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache

from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Row, Transaction


@lru_cache(maxsize=512)
def translate(sql: str) -> str:
    """Turns the store's SQL into SQLite's: a list is read from JSON, and row locks are left out."""
    sql = re.sub(r"\(\?(ids|names)\)", "(SELECT value FROM json_each(?))", sql)
    # To take back one failed statement, SQLite would keep in memory every row that it has changed, with its
    # arguments. Onward rolls back after any error, so it needs no such copy. A call of a function in the
    # statement would bring the copy back.
    sql = sql.replace("UPDATE onward_jobs ", "UPDATE OR FAIL onward_jobs ")
    if sqlite3.sqlite_version_info < (3, 43):  # stored values are ASCII, so this gives the same more slowly
        sql = sql.replace("octet_length(", "length(")
    return re.sub(r"\bFOR UPDATE( SKIP LOCKED)?", "", sql)


@lru_cache(maxsize=128)
def _insert_sql(table: str, columns: str, count: int, on_conflict: str) -> str:
    return f"INSERT INTO {table} ({columns}) VALUES ({', '.join('?' * count)}) {on_conflict}"


def bind(params: Sequence[object]) -> list[object]:
    """Prepares parameters for the driver, with each list as the JSON that `translate` expects."""
    return [json.dumps(param) if type(param) is list else param for param in params]


class SQLiteStatements(Transaction):
    """The part of a `Transaction` that is the same for every kind of SQLite connection."""

    dialect = Dialect.SQLITE

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Row]) -> int:
        """Runs a statement once for each row of parameters, and returns how many rows it changed."""

    def _read_clock(self) -> float:
        return time.time()

    def has_table(self, name: str) -> bool:
        """Looks the table up in `sqlite_master`."""
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", name))

    def insert(self, table: str, columns: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """Inserts the rows with one prepared statement."""
        if rows:
            self.execute_many(_insert_sql(table, columns, len(rows[0]), on_conflict), rows)

    def update(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        """Updates the rows with one prepared statement."""
        if rows:
            key, *others = columns.split(", ")
            changes = ", ".join(f"{column} = ?" for column in others)
            key_last = [(*values, key_value) for key_value, *values in rows]
            self.execute_many(f"UPDATE {table} SET {changes} WHERE {key} = ?", key_last)
